"""`Model.optimize(like=...)`: the result can take the place of a shipped file."""

from dataclasses import replace

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.editing import operator
from tensorlab._core.graph import Signature
from tensorlab._passes.editor import Editor
from tests.builders import Builder
from tests.integer import grid, interpreter_of, noise
from tests.optimize.test_optimize import DATA, HARD, quality, saved, uneven

pytest.importorskip("ai_edge_litert")


@pytest.fixture(scope="module")
def model():
    return uneven()


@pytest.mark.parametrize(
    "options",
    [
        {**HARD, "input_type": "uint8", "output_type": "uint8", "data": DATA[:8] * 1.1},
        {"activations": "int8", "overrides": {"deep/weight": "int8/tensor"}, "data": DATA * 1.1},
        {"scheme": "int4", "activations": "dynamic"},
    ],
)
def test_like_can_take_the_place_of_a_shipped_file(model, options, tmp_path):
    size = len(saved(model.quantize(**options), tmp_path, "shipped.tflite"))
    shipped = tl.open(tmp_path / "shipped.tflite")
    better = model.optimize(DATA, like=tmp_path / "shipped.tflite")
    assert quality(model, better) > quality(model, shipped) + 0.5
    runners = interpreter_of(better), interpreter_of(shipped)
    ends = ([*r.get_input_details(), *r.get_output_details()] for r in runners)
    for own, theirs in zip(*ends, strict=True):
        assert (own["dtype"], own["quantization"]) == (theirs["dtype"], theirs["quantization"])
    for name in ("conv/weight", "deep/weight", "mix/weight"):
        own, theirs = better.info(name), shipped.info(name)
        assert (own.dtype, own.quantization.axis) == (theirs.dtype, theirs.quantization.axis)
    assert set(better.operators.type) <= set(shipped.operators.type)
    assert (
        better.steps.query("kept")["nbytes"].iloc[-1] == len(saved(better, tmp_path)) <= 1.01 * size
    )


def test_like_gives_up_the_record_of_gains_before_the_gains(tmp_path):
    b, sizes = Builder(), np.logspace(-2, 1, 16, dtype="f4")
    first = b.add_constant("w", b.rng.normal(size=(16, 8)).astype("f4") * sizes[:, None])
    second = b.add_constant("v", b.rng.normal(size=(4, 16)).astype("f4") / sizes)
    x = b.op("FULLY_CONNECTED", [b.input("x", (4, 8)), first, -1], "h", (4, 16))
    model, data = b.model(b.op("FULLY_CONNECTED", [x, second, -1], "y", (4, 4))), noise((4, 8), 16)
    shipped = model.quantize(activations="int8", data=data, check=False)
    with pytest.warns(tl.TensorlabWarning, match="leave out the record of rescaled channels"):
        better = model.optimize(data, like=shipped)
    assert quality(model, better, data) > quality(model, shipped, data) + 15
    assert tl.compare(model, better, data[:2]).sqnr.min() > 15
    assert len(saved(better, tmp_path)) <= 1.01 * len(saved(shipped, tmp_path))


def test_like_takes_the_order_and_the_signature_of_the_shipped_ends():
    b = Builder()
    left, right = b.input("left", (1, 8)), b.input("right", (1, 8))
    y = b.op("FULLY_CONNECTED", [left, b.weight("w", 8, 8), b.weight("b", 8)], "y", (1, 8))
    z = b.op("SUB", [y, right], "z", (1, 8))
    model, data = b.model(y, z), list(zip(noise((1, 8), 12), noise((1, 8), 12, 1) * 3, strict=True))
    graph = model.quantize(activations="int8", data=data)._graph
    graph = graph.with_subgraph(
        0, replace(graph.subgraphs[0], inputs=(right, left), outputs=(z, y))
    )
    signature = Signature("serve", 0, (("a", left), ("b", right)), (("c", z), ("d", y)))
    shipped = tl.Model(replace(graph, signatures=(signature,)))
    better = model.optimize(data, like=shipped)
    assert [end.name for end in better.inputs + better.outputs] == ["right", "left", "z", "y"]
    assert better.signatures == shipped.signatures
    assert all(grid(better, name) == grid(shipped, name) for name in ("left", "right", "y", "z"))


@pytest.fixture(scope="module")
def tiny():
    """Two layers that are both outputs, with long names, and their plain int8 twin."""
    b = Builder()
    x = b.input("x", (1, 32))
    y, z = (
        b.op("FULLY_CONNECTED", [x, b.weight(n * 40, 16, 32), b.weight(n * 41, 16)], n, (1, 16))
        for n in "yz"
    )
    model, data = b.model(y, z), noise((1, 32), 8)
    return model, data, model.quantize(activations="int8", data=data)


def test_like_gives_each_end_its_own_type(tiny):
    model, data, plain = tiny
    b = Editor(plain._graph)
    real = b.add(replace(model._graph.tensor((0, b.outputs[1])), name="real"))
    b.insert(operator("DEQUANTIZE", [b.outputs[1]], [real]))
    b.outputs[1] = real
    better = model.optimize(data, like=tl.Model(b.finish()))
    assert [end.dtype for end in better.outputs] == ["int8", "float32"]


def test_like_replaces_a_stripped_file(tiny, tmp_path):
    model, data, plain = tiny
    whole = plain._graph.subgraphs[0]
    whole = replace(whole, tensors=tuple(replace(each, name="") for each in whole.tensors))
    shipped = tl.Model(plain._graph.with_subgraph(0, whole))
    signature = Signature("serve", 0, (("x", 0),), (("y", whole.outputs[0]),))
    signed = tl.Model(replace(model._graph, signatures=(signature,)))
    with pytest.warns(tl.TensorlabWarning, match="names of inner tensors were left out"):
        better = signed.optimize(data, like=shipped)
    assert len(saved(better, tmp_path)) <= 1.01 * len(saved(shipped, tmp_path))
    assert not better.signatures
    assert {"y", "z", "y" * 40} <= set(tl.compare(model, better, data[:1]).name_a)


def test_like_counts_the_arena_of_the_saved_file(tiny):
    model, data, plain = tiny
    better = model.quantize("float16").optimize(data, like=plain)
    assert better.cost().attrs["arena_bytes"] == plain.cost().attrs["arena_bytes"]


@pytest.mark.parametrize("activations", ["int8", "dynamic"])
def test_like_keeps_the_kinds_of_weights_whatever_max_bytes_is(tiny, activations, tmp_path):
    model, data, plain = tiny
    shipped = plain if activations == "int8" else model.quantize(activations=activations)
    size = len(saved(shipped, tmp_path))
    assert model.optimize(data, like=shipped, max_bytes=3 * size).info("y" * 40).dtype == "int8"
    with pytest.raises(tl.ArgumentError, match="and max_bytes is"):
        model.optimize(data, like=shipped, max_bytes=size - 200)


def test_like_says_when_the_shipped_model_is_still_better(model):
    shipped = model.optimize(DATA[:8], **HARD)
    with pytest.warns(tl.TensorlabWarning, match=r"still better: it gives [\d.]+ dB"):
        model.optimize(DATA[:8], like=shipped, seconds=1e-6)


def test_like_refuses_what_cannot_be_replaced(model):
    shipped = model.quantize(data=DATA[:4], **HARD)
    with pytest.raises(tl.ArgumentError, match="like= decides scheme"):
        model.optimize(DATA, like=shipped, scheme="int4")
    with pytest.raises(tl.ArgumentError, match="only float32 weights"):
        model.optimize(DATA, like=model)
    with pytest.raises(tl.ArgumentError, match="its inputs have the shapes"):
        uneven(side=4).optimize(DATA, like=shipped)
    whole = shipped._graph.subgraphs[0]
    renamed = (*whole.operators[:-1], replace(whole.operators[-1], type="SQUEEZE"))
    other = tl.Model(shipped._graph.with_subgraph(0, replace(whole, operators=renamed)))
    with pytest.raises(tl.ArgumentError, match=r"gives [\d.]+ dB, but it needs RESHAPE"):
        model.optimize(DATA[:8], like=other)
