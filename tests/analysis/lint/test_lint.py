"""Each fault, planted in a healthy model, is reported once and on the right tensor."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tensorlab as tl
from tensorlab._analysis.lint.checks import CHECKS
from tensorlab._compute.progress import watching
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import DTYPES
from tensorlab._core.editing import with_input
from tensorlab._core.graph import BlockDetails, CustomDetails, QuantParams, Signature
from tensorlab._core.storage import MemoryBlob
from tensorlab._formats.packings import encode
from tensorlab._passes.editor import Editor
from tensorlab._targets import LITERT, ONE
from tests.builders import Builder, cnn

WINDOW = {"stride_w": 1, "stride_h": 1}
WEIGHT_SCALES = np.float32([0.01, 0.02, 0.03, 0.04])


def params(scale, zero_point=0, **fields):
    scale = np.array(scale, np.float32, ndmin=1)
    return QuantParams(scale, np.full(scale.size, zero_point, np.int64), **fields)


class Net(Builder):
    """x -> conv -> pool -> flat -> logits -> odds, in int8 by the TFLite specification."""

    def __init__(self):
        super().__init__()
        self.fields = {}
        x = self.input("x", (1, 2, 2, 4), "int8", quant=params(0.5, -3))
        w = self.codes("w", np.full((4, 1, 1, 4), 100, np.int8), WEIGHT_SCALES)
        b = self.codes("b", np.int32([1, 2, 3, 4]), 0.5 * WEIGHT_SCALES)
        x = self.layer("CONV_2D", [x, w, b], "conv", (1, 2, 2, 4), **WINDOW)
        x = self.layer(
            "MAX_POOL_2D", [x], "pool", (1, 2, 2, 4), filter_width=1, filter_height=1, **WINDOW
        )
        x = self.layer("RESHAPE", [x, self.ints("shape", [1, 16])], "flat", (1, 16))
        fc = self.codes("fc", np.full((2, 16), 50, np.int8), 0.01)
        x = self.layer("FULLY_CONNECTED", [x, fc], "logits", (1, 2))
        self.results = [self.layer("SOFTMAX", [x], "odds", (1, 2), params(1 / 256, -128))]

    def __getitem__(self, name):
        return [tensor.name for tensor in self.tensors].index(name)

    def codes(self, name, values, scale):
        self.update(index := self.add_constant(name, values), quant=params(scale))
        return index

    def layer(self, type, inputs, name, shape, quant=None, dtype="int8", **options):
        index = self.op(type, inputs, name, shape, dtype, **options)
        self.update(index, quant=None if dtype == "float32" else quant or params(0.25, 5))
        return index

    def set(self, name, values=None, /, **fields):
        if values is not None:
            fields |= {
                "data": MemoryBlob(values),
                "shape": values.shape,
                "dtype": DTYPES[values.dtype.name],
            }
        self.update(self[name], **fields)

    def rewire(self, at, position, index):
        self.operators[at] = with_input(self.operators[at], position, index)

    def branch(self, *args, **options):
        self.results.append(self.layer(*args, **options))
        return self.results[-1]

    def lint(self, **options):
        return tl.Model(replace(self.graph(*self.results), **self.fields)).lint(**options)


def found(frame):
    return list(zip(frame.code, frame.name, strict=True))


def rows(value, dtype=np.int8):
    return np.array([[50] * 16, [value] * 16], dtype)


def float_layer(n, weight, quant=None):
    n.update(index := n.add_constant("k", weight), quant=quant)
    x = n.layer("DEQUANTIZE", [n["flat"]], "real", (1, 16), dtype="float32")
    n.branch("FULLY_CONNECTED", [x, index], "island", (1, 2), dtype="float32")


def ragged(n):
    table = n.add_constant("table", np.ones((2, 2), np.float16))
    n.set("fc", dtype=DTYPES["int4"], data=MemoryBlob(bytes([17] * 16)))
    n.set("fc", quant=QuantParams(details=BlockDetails(table, block_size=12)))


def boxes_and_scores(n):
    scores = n.layer("QUANTIZE", [n["odds"]], "scores", (1, 2))
    n.branch("CONCATENATION", [n["logits"], scores], "both", (1, 4), axis=1)


def masked(n):
    mask = n.layer("QUANTIZE", [n.add_constant("mask", np.float32([0, -np.inf]))], "q", (2,))
    total = n.layer("ADD", [n["logits"], mask], "total", (1, 2))
    n.branch("SOFTMAX", [total], "attention", (1, 2), params(1 / 256, -128))


def int16_layer(n, zero_point=0, code=50):
    x = n.layer("QUANTIZE", [n["flat"]], "wide", (1, 16), params(0.1, zero_point), "int16")
    n.branch("FULLY_CONNECTED", [x, n.codes("k", rows(code), 0.1)], "y", (1, 2), params(1), "int16")


def hybrid(n):
    for name in ("x", "conv", "pool", "flat", "logits", "odds"):
        n.set(name, dtype=DTYPES["float32"], quant=None)
    n.set("b", np.zeros(4, np.float32), quant=None)


def seven_bits():
    return encode(TensorData.of(rows(50), dtype=DTYPES["int7"]))


def spare_buffer(n):
    n.fields.update(buffers=(None, MemoryBlob(b"1")), unused_buffers=(1,))


def joined(type, first, second, shape):
    return lambda n: n.branch(type, [n[first], n[second]], "y", shape)


def rescaled(name, *args):
    return lambda n: n.set(name, quant=params(*args))


def signature(*inputs):
    return {"signatures": (Signature("serve", 0, inputs, (("y", 9),)),)}


CUSTOM = QuantParams(details=CustomDetails(b""))
ORPHANS = [("unused-tensor", "w"), ("unused-tensor", "b")]
ISLAND = [("float-island", "island")]


# The code, the tensor to blame, the fault, and whatever else follows from it.
def too_small(n):
    for name in ("x", "conv", "pool"):
        n.set(name, shape=(1, 1, 1, 4), shape_signature=(1, -1, -1, 4))


FAULTS = [
    ("index-range", "flat", lambda n: n.rewire(2, 1, 99), [("unused-tensor", "shape")]),
    ("missing-operand", "logits", lambda n: n.rewire(3, 1, -1), [("unused-tensor", "fc")]),
    ("several-producers", "odds", lambda n: n.operators.append(n.operators[-1])),
    ("undefined-tensor", "conv", lambda n: n.operators.pop(0), ORPHANS),
    ("operator-order", "logits", lambda n: n.operators.insert(3, n.operators.pop())),
    ("signature", "conv", lambda n: n.fields.update(signature(("x", 3)))),
    ("signature", "x", lambda n: n.fields.update(signature())),
    ("shape-signature", "x", lambda n: n.set("x", shape_signature=(-1, 2))),
    ("damaged-tensor", "w", lambda n: n.set("w", data=MemoryBlob(b"1"))),
    ("operand-shapes", "fc", lambda n: n.set("fc", np.full((2, 5), 50, np.int8))),
    ("operand-shapes", "shape", lambda n: n.set("shape", np.int32([-1, 5]))),
    ("operand-shapes", "logits", joined("ADD", "flat", "logits", (1, 16))),
    ("operand-shapes", "logits", joined("CONCATENATION", "flat", "logits", (2, 16))),
    ("operand-types", "b", lambda n: n.set("b", np.zeros(4, np.float32))),
    ("declared-shape", "x", too_small),
    ("output-shape", "odds", lambda n: n.set("odds", shape=(1, 3))),
    ("output-type", "y", lambda n: n.branch("ADD", [n["flat"]] * 2, "y", (1, 16), dtype="float32")),
    ("unchecked-tensor", "fc", lambda n: n.set("fc", quant=CUSTOM)),
    ("repeated-name", "w", lambda n: n.set("fc", name="w")),
    ("unused-tensor", "spare", lambda n: n.ints("spare", [1])),
    ("unused-buffer", "", spare_buffer),
    ("scale-count", "w", rescaled("w", [1, 2, 3])),
    ("scale-count", "w", lambda n: n.set("w", quant=QuantParams(WEIGHT_SCALES, np.int64([0])))),
    ("scale-axis", "w", lambda n: n.set("w", quant=params(WEIGHT_SCALES, axis=3))),
    ("scale-axis", "b", lambda n: n.set("b", quant=params(0.5 * WEIGHT_SCALES, axis=3))),
    ("scale-axis", "logits", lambda n: n.set("logits", quant=params([1, 2], axis=1))),
    ("block-size", "fc", ragged),
    ("weight-encoding", "k", lambda n: float_layer(n, rows(1, np.float16)), ISLAND),
    *[("scale-value", "w", rescaled("w", [1, v, 1, 1])) for v in (0, -1, np.nan)],
    ("scale-value", "x", rescaled("x", np.inf)),
    ("unstorable-type", "fc", lambda n: n.set("fc", dtype=DTYPES["int7"], data=seven_bits())),
    ("scale-missing", "logits", lambda n: n.set("logits", quant=None)),
    ("multiplier-too-large", "logits", rescaled("logits", 0.0025 / 257)),
    ("multiplier-vanishes", "fc", rescaled("fc", [1, 1e-10])),
    ("zero-point-range", "x", rescaled("x", 0.5, 128)),
    ("zero-point-nonzero", "fc", rescaled("fc", 0.01, 1)),
    ("zero-point-nonzero", "wide", lambda n: int16_layer(n, zero_point=1)),
    ("weight-range", "fc", lambda n: n.set("fc", rows(-128))),
    ("weight-range-int16", "k", lambda n: int16_layer(n, code=-128)),
    *[("same-parameters", t, rescaled(t, 0.5, 5)) for t in ("conv", "pool", "flat")],
    ("same-parameters", "odds", joined("MAXIMUM", "odds", "logits", (1, 2))),
    ("fixed-output", "odds", rescaled("odds", 1 / 255, -128)),
    ("bias-scale", "b", rescaled("b", WEIGHT_SCALES * [0.5, 0.5, 0.50002, 0.5])),
    ("bias-scale", "b", rescaled("b", 0.5 * WEIGHT_SCALES, 1)),
    ("bias-scale", "b", lambda n: n.set("b", quant=None)),
    ("bias-saturated", "b", lambda n: n.set("b", np.int32([0, -(2**31), 2**31 - 1, 0]))),
    ("accumulator-overflow", "b", lambda n: n.set("b", np.int32([0, 2**31 - 400 * 130, 0, 0]))),
    ("starved-branch", "scores", boxes_and_scores),
    ("starved-channel", "fc", lambda n: n.set("fc", rows(7))),
    ("dead-channels", "fc", lambda n: n.set("fc", rows(0))),
    ("nan-values", "k", lambda n: float_layer(n, rows(np.nan, np.float32)), ISLAND),
    ("infinite-weight", "k", lambda n: float_layer(n, rows(np.inf, np.float32)), ISLAND),
    ("quantized-mask", "mask", masked),
    ("float-island", "island", lambda n: float_layer(n, rows(1, np.float32))),
    ("operator-version", "conv", hybrid, [("quantized-weights", "w")]),
]  # fmt: skip


@pytest.mark.parametrize("fault", FAULTS, ids=[f"{code} {name}" for code, name, *_ in FAULTS])
def test_a_planted_fault_is_found_alone(fault):
    code, name, plant, *effects = fault
    plant(net := Net())
    frame = net.lint()
    assert found(frame) == [(code, name), *(effects[0] if effects else [])]
    assert all(text.endswith(".") for text in [*frame.message, *frame.fix])


def test_every_check_is_planted_and_documented():
    codes = {check.code for check in CHECKS}
    elsewhere = {"fixed-output-tflite", "quantized-weights", "on-cpu", "outside-buffers"}
    elsewhere |= {"unsupported-operator", "wrong-result", "wrong-elsewhere"}  # in tests/targets
    elsewhere |= {"dynamic-input"}  # likewise
    elsewhere |= {"dynamic-shape"}  # in tests/analysis/test_cost.py
    assert {fault[0] for fault in FAULTS} == codes - elsewhere
    manual = (Path(__file__).parents[3] / "docs" / "lint.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `([a-z0-9-]+)` \| ([a-z ,]+) \|", manual, re.M)
    severities = {
        c.code: dict.fromkeys(t.severities.get(c.code, c.severity) or "none" for t in (LITERT, ONE))
        for c in CHECKS
    }
    assert dict(rows) == {code: ", ".join(both) for code, both in severities.items()}


def test_healthy_models_and_values_just_inside_the_limits():
    net = Net()
    net.set("b", np.int32([0, 2**31 - 400 * 130 - 1, 0, 0]))
    net.set("fc", rows(8))
    net.set("x", shape_signature=(-1, 2, 2, 4))
    assert net.lint().empty
    assert net.lint(target="one").empty
    assert list(cnn().lint()) == ["severity", "code", "subgraph", "id", "name", "message", "fix"]


def test_a_mask_is_normal_in_a_float_graph():
    b = Builder()
    total = b.op(
        "ADD", [b.input("x", (2,)), b.add_constant("m", np.float32([0, -np.inf]))], "t", (2,)
    )
    assert b.model(b.op("SOFTMAX", [total], "y", (2,))).lint().empty


def test_a_shared_bias_must_suit_every_reader():
    net = Net()
    net.branch("CONV_2D", [net["conv"], net["w"], net["b"]], "again", (1, 2, 2, 4), **WINDOW)
    (row,) = net.lint().itertuples()
    assert (row.severity, row.code, row.subgraph, row.id) == ("error", "bias-scale", 0, net["b"])
    assert "2 times" in row.message
    assert "operator 5" in row.message


@pytest.mark.parametrize(
    ("scale", "litert", "one"),
    [
        (1 / 256, [], ["fixed-output-tflite"]),
        (1 / 255, ["fixed-output"], []),
        (0.1, *[["fixed-output"]] * 2),
    ],
)
def test_each_target_has_its_own_softmax(scale, litert, one):
    b = Builder()
    y = b.op("SOFTMAX", [b.input("x", (2,), "uint8", quant=params(1))], "y", (2,), "uint8")
    b.update(y, quant=params(scale))
    assert b.model(y).lint().code.tolist() == litert
    assert b.model(y, format="circle").lint().code.tolist() == one
    assert b.model(y).lint(target="one").code.tolist() == one


def test_one_lets_a_pool_rescale_but_not_a_reshape():
    net = Net()
    net.set("conv", quant=params(0.5))
    assert net.lint(target="one").empty
    net.set("flat", quant=params(0.5))
    assert found(net.lint(target="one")) == [("same-parameters", "flat")]
    with pytest.raises(tl.ArgumentError, match="target"):
        net.lint(target="tflite2")


def test_any_damage_gives_findings_and_never_an_exception():
    rng = np.random.default_rng(0)
    plants = [fault[2] for fault in FAULTS if fault[0] != "unstorable-type"]  # what files can hold
    for _ in range(150):
        net = Net()
        plants[rng.integers(len(plants))](net)
        for _ in range(3):
            index, at = int(rng.integers(len(net.tensors))), rng.integers(len(net.operators))
            numbers = tuple(rng.integers(-2, 13, rng.integers(5)).tolist())
            op = net.operators[at]
            match rng.integers(5):
                case 0:
                    net.update(index, shape=numbers)
                case 1:
                    net.update(index, dtype=rng.choice(list(DTYPES.values())))
                case 2:
                    net.operators[at] = replace(op, inputs=numbers)
                case 3:
                    net.operators[at] = replace(op, outputs=numbers)
                case 4:
                    net.operators[at] = replace(op, type=str(rng.choice(OTHER_TYPES)))
        assert set(net.lint().severity) <= {"error", "warning", "note"}


OTHER_TYPES = [
    "ADD",
    "PACK",
    "PAD",
    "TRANSPOSE",
    "BATCH_MATMUL",
    "TRANSPOSE_CONV",
    "DEPTHWISE_CONV_2D",
    "GATHER",
]


def test_values_are_measured_across_pieces_with_progress_and_on_workers():
    b, values = Builder(), np.ones((3, 300_000), np.int8)
    values[0, -1], values[1] = 100, 0
    b.update(w := b.add_constant("w", values), quant=params(1))
    model = b.model(b.op("FULLY_CONNECTED", [b.input("x", (1, 300_000)), w], "y", (1, 3)))
    heard = []
    with watching(lambda *step: heard.append(step)):
        frame = model.lint()
    assert heard[-1] == ("lint", 1, 1)
    assert frame.message[0].endswith("in channel 2.")
    assert frame.message[1] == "1 of its 3 channels are all zero."
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        pd.testing.assert_frame_equal(model.lint(executor=executor), frame)


def test_a_wrong_bias_scale_names_the_other_suspects():
    m = tl.sample().quantize(activations="uint8", ranges=dict.fromkeys(range(10, 18), (0, 1)))
    subgraph, index = m._graph.subgraphs[0], m.info("hidden").id
    editor = Editor(m._graph)
    editor.update(index, quant=replace(subgraph.tensors[index].quant, scale=np.float32([0.5])))
    (fix,) = tl.Model(editor.finish()).lint().query("severity == 'error'").fix
    assert fix.endswith("that of 'hidden' or 'logits/weight'.")
