"""Equalization, smoothing and gains in a MUL."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.graph import Metadata
from tensorlab._core.storage import MemoryBlob
from tensorlab._formats.rescalings import ENTRY, Rescaling, rescalings_of
from tensorlab._numerics.balance import Noise, Norm, least_noise_gains
from tensorlab._passes.rewrites.gains import equalize_outputs, smooth_inputs
from tests.passes.rewrites.harness import (
    WINDOW,
    Net,
    assert_exact,
    kinds,
    quantized_sqnr,
    rewritten,
    samples_for,
)

SHAPE = (1, 4, 4, 4)
POOL = WINDOW | {"filter_width": 2, "filter_height": 2}


def gated(n, x):
    gate = n.layer(n.layer(n.reduce("MEAN", x, 1, 2), 2, fused="RELU"), 4)
    return n.do("MUL", n.do("LOGISTIC", gate), x)


def padded(n, x, *filler, front=(0, 1, 0, 0)):
    shape, padding = np.add(SHAPE, front).tolist(), n.ints("padding", [[k, 0] for k in front])
    x = n.do("PADV2" if filler else "PAD", x, padding, *filler, shape=shape)
    return n.do("SLICE", x, n.axes(0, 0, 0, 0), n.axes(*SHAPE), shape=SHAPE)


def joined(n, x):
    both = n.do("CONCATENATION", x, n.layer(x, 2, "CONV_2D"), shape=(1, 4, 4, 6), axis=-1)
    return n.layer(both, 4, "CONV_2D")


def reversed_channels(n, x):
    bounds = n.axes(0, 0, 0, 0), n.axes(0, 0, 0, 0), n.axes(1, 1, 1, -1)
    return n.do("STRIDED_SLICE", x, *bounds, shape=SHAPE, begin_mask=15, end_mask=15)


PASSING = {
    "relu": lambda n, x: n.do("RELU", x),
    "leaky": lambda n, x: n.do("LEAKY_RELU", x, alpha=0.1),
    "prelu": lambda n, x: n.do("PRELU", x, n.uneven(4)),
    "pool": lambda n, x: n.do("MAX_POOL_2D", x, **POOL),
    "depthwise": lambda n, x: n.layer(n.layer(x, 8, "DEPTHWISE_CONV_2D", "RELU"), 4),
    "transposed": lambda n, x: n.layer(x, 4, "TRANSPOSE_CONV"),
    "residual": lambda n, x: n.do("ADD", x, n.layer(x, 4, "CONV_2D"), fused="RELU"),
    "gate": gated,
    "pad": padded,
    "join": joined,
    "shift": lambda n, x: n.do("SUB", n.uneven(4), x),
    "gain": lambda n, x: n.do("MUL", x, n.uneven(4)),
    "nchw": lambda n, x: n.transpose(n.do("RELU", n.transpose(x, 0, 3, 1, 2)), 0, 2, 3, 1),
    "flat": lambda n, x: n.reshape(n.layer(n.reshape(x, 1, 64), 64), *SHAPE),
    "values": lambda n, x: n.do("BATCH_MATMUL", n.do("TANH", n.inputs[0]), x),
}
STOPPING = {
    "relu6": lambda n, x: n.do("RELU6", x),
    "fused relu6": lambda n, x: n.do("MAX_POOL_2D", x, fused="RELU6", **POOL),
    "swish": lambda n, x: n.do("MUL", x, n.do("LOGISTIC", x)),
    "square": lambda n, x: n.do("MUL", x, x),
    "scalar": lambda n, x: n.do("ADD", x, 1.5),
    "floor": lambda n, x: n.do("MAXIMUM", x, 0.5),
    "filler": lambda n, x: padded(n, x, 2.0),
    "shifted": lambda n, x: padded(n, x, front=(0, 0, 0, 1)),
    "reversed": reversed_channels,
    "swapped": lambda n, x: n.transpose(x, 0, 1, 3, 2),
    "mean": lambda n, x: n.do("SUB", x, n.reduce("MEAN", x, 3)),
    "input": lambda n, x: n.do("ADD", x, n.inputs[0]),
}
BLOCKS = PASSING | STOPPING


def between_layers(*blocks, seed=0, fused=None):
    n = Net(seed)
    x = n.layer(n.input("x", SHAPE), 4, "CONV_2D", fused)
    for block in blocks:
        x = BLOCKS[block](n, x)
    return n.model(n.layer(x, 4, "CONV_2D", gains=np.ones(4)))


@pytest.mark.parametrize("block", BLOCKS)
def test_gains_pass_only_where_that_is_exact(block):
    model = between_layers(block)
    better, sites = rewritten(model, "equalize")
    first = model._graph.subgraphs[0].operators[0].outputs[0]
    assert (first in sites) == (block in PASSING) and kinds(better) == kinds(model)
    if block in PASSING:
        assert len(better.changes)
        assert_exact(model, better, sizes=[300])


@pytest.mark.parametrize("seed", range(8))
def test_random_networks_stay_exact(seed):
    mild = sorted(set(BLOCKS) - {"square"})
    model = between_layers(*np.random.default_rng(seed).choice(mild, 5), seed=seed, fused="RELU")
    for step in ("equalize", "smooth", "gains in a MUL"):
        assert_exact(model, rewritten(model, step)[0], sizes=[1, 100], floor=70)


def lopsided(fused, type="FULLY_CONNECTED"):
    """The second layer makes up for the first one's gains, so faint channels matter."""
    n, gains = Net(), np.geomspace(0.004, 2, 16)
    x = n.layer(n.input("x", (1, 4, 4, 16)), 16, type, fused, gains)
    weight = n.rng.normal(size=(16, 16)) / gains
    return n.model(n.do("FULLY_CONNECTED", x, weight, np.zeros(16), shape=(16, 16)))


@pytest.mark.parametrize(
    ("scheme", "target", "dtype"),
    [
        ("int8/tensor", "litert", "int8"),
        ("int8/channel", "litert", "int8"),
        ("uint8/channel", "one", "uint8"),
        ("int8/channel", "tflm", "int8"),
        ("int8/channel", "ethos-u", "int8"),
    ],
)
def test_equalization_rescues_faint_channels(scheme, target, dtype):
    model = lopsided("RELU")
    better = rewritten(model, "equalize", scheme, target, dtype)[0]
    plain, mended = (
        quantized_sqnr(model, m, scheme, dtype, target=target) for m in (model, better)
    )
    assert plain < 15 and mended > 32


def test_a_channel_that_the_samples_never_woke_is_not_raised():
    n = Net()
    x = n.do(
        "FULLY_CONNECTED",
        n.input("x", (8, 4)),
        np.eye(4),
        [0, 0, 0, -9],
        shape=(8, 4),
        fused="RELU",
    )
    model = n.model(n.do("FULLY_CONNECTED", x, np.ones((4, 4)), shape=(8, 4)))
    better = rewritten(model, "equalize", "int8/channel")[0]
    gains = rescalings_of(better._graph).get((0, x), Rescaling()).apply(np.ones((1, 4)))
    assert gains[0, 3] < 1.5 * gains[0, :3].max()


@pytest.mark.parametrize("shape", [(), (1,), (1, 1, 1)])
def test_a_number_that_is_added_to_a_lone_channel_is_scaled_with_it(shape):
    n = Net()
    x = n.input("x", (1, 4, 4, 4))
    lone = n.do("ADD", n.layer(x, 1, "CONV_2D", "RELU", np.float32([50])), np.full(shape, 2.0))
    both = n.do("CONCATENATION", lone, n.layer(x, 3, "CONV_2D"), shape=(1, 4, 4, 4), axis=3)
    model = n.model(n.layer(both, 4, "CONV_2D"))
    better = rewritten(model, "equalize")[0]
    assert lone in set(better.changes.id)
    assert_exact(model, better, sizes=[1])


def test_a_site_can_be_left_out():
    model = between_layers("relu", "transposed", "relu")
    everywhere, (first, second) = rewritten(model, "equalize")
    partly = rewritten(model, "equalize", skip={first})[0]
    assert {first, second} <= set(everywhere.changes.id)
    assert second in set(partly.changes.id) and first not in set(partly.changes.id)
    assert_exact(model, partly)


def test_an_output_and_a_shared_weight_keep_their_units():
    n = Net()
    weight, x = n.number(np.diag(n.uneven(4))), n.layer(n.input("x", (2, 4)), 4)
    twice = n.do(
        "FULLY_CONNECTED", n.do("FULLY_CONNECTED", x, weight, shape=(2, 4)), weight, shape=(2, 4)
    )
    assert rewritten(n.model(n.layer(twice, 4)), "equalize")[1] == []
    n = Net()
    x = n.layer(n.input("x", (2, 4)), 4)
    assert rewritten(n.model(n.layer(x, 4), x), "equalize")[1] == []


@pytest.mark.parametrize("gain", ["MUL", "RMS_NORM"])
def test_smoothing_moves_loud_channels_from_gains_into_weights(gain):
    n, gains = Net(), np.float32([200] + [1] * 15)
    x = n.do(gain, n.input("x", (8, 16)), gains, **({"epsilon": 1e-5} if gain != "MUL" else {}))
    weight = n.rng.normal(size=(16, 16)) / gains
    model = n.model(n.do("FULLY_CONNECTED", x, weight, shape=(8, 16)), format="circle")
    better = rewritten(model, "smooth", "uint8/channel", "one", "uint8")[0]
    assert_exact(model, better)
    plain, mended = (quantized_sqnr(model, m, "uint8/channel", "uint8") for m in (model, better))
    assert kinds(better) == kinds(model) and plain < 15 and mended > 30


@pytest.mark.parametrize("fused", ["RELU6", None])
def test_a_mul_takes_the_gains_and_is_no_batch_norm(fused):
    n, gains = Net(), np.float32([40] + [0.3] * 15)
    x = n.layer(n.input("x", (1, 4, 4, 16)), 16, "DEPTHWISE_CONV_2D", fused, gains)
    model = n.model(x if fused else n.do("TANH", x))
    better = rewritten(model, "gains in a MUL")[0]
    assert kinds(better)[:2] == ["DEPTHWISE_CONV_2D", "MUL"]
    assert_exact(model, better)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*batch norm")
        q = better.quantize("int8/tensor", activations="int8", data=samples_for(model))
    name = better.changes.name.iloc[-1]
    np.testing.assert_allclose(q[name].tl.real(), better[name], rtol=1e-6)
    with pytest.warns(tl.TensorlabWarning, match="no batch norm"):
        better.fold_batch_norms()
    assert rewritten(model, "gains in a MUL", "int8/channel")[1] == []


def test_muls_for_wide_neighbours_even_out_a_layers_output_and_input():
    model = lopsided(None)
    (middle,) = model._graph.subgraphs[0].operators[0].outputs
    for step, name in ((equalize_outputs, "equalized"), (smooth_inputs, "smoothed")):
        better = rewritten(model, lambda e, c, step=step: step(e, c, [middle]), "int8/channel")[0]
        assert kinds(better) == ["FULLY_CONNECTED", "MUL", "FULLY_CONNECTED"]
        assert_exact(model, better)
        key = f"{model.info(middle).name}/{name}"
        sizes = np.abs(better.run(samples_for(model)[0], keep=key)[key].values).max((0, 1, 2))
        assert sizes.max() / sizes.min() < 20


def test_the_solver_finds_the_known_minimum():
    """`a * g ** 2 + b / g ** 2` is least at the fourth root of `b / a`."""
    a, b, own = np.array([1.0, 16, 1]), np.array([81.0, 1, 5]), np.arange(1, 4)
    noises = [Noise(1, [Norm(2, np.sqrt(a), up=own)]), Noise(1, [Norm(2, np.sqrt(b), down=own)])]
    gains = least_noise_gains(noises, np.array([False, True, True, False]))
    np.testing.assert_allclose(gains, [1, 3, 0.5, 1], rtol=0.01)


@pytest.mark.parametrize("suffix", ["tflite", "circle"])
def test_a_saved_file_remembers_its_units(suffix, tmp_path):
    model, path = between_layers("relu", "transposed", "relu"), tmp_path / f"m.{suffix}"
    better = rewritten(rewritten(model, "fold activations")[0], "equalize")[0]
    better.save(path)  # which moves tensors into the places of the removed ones
    reopened, x = tl.open(path), samples_for(model)[0]
    record = rescalings_of(reopened._graph)
    assert len(record) == len(rescalings_of(better._graph)) == 7
    before, after = (m.run(x, keep="all") for m in (model, reopened))
    for key, rescaling in record.items():
        tensor = reopened._graph.tensor(key)
        old, new = (model, reopened) if tensor.is_constant else (before, after)
        undone = rescaling.undo(new[tensor.name].values)
        np.testing.assert_allclose(undone, old[tensor.name], rtol=1e-4, atol=1e-5)


def test_a_damaged_record_is_set_aside_and_a_cut_model_has_none():
    better, (site,) = rewritten(lopsided("RELU"), "equalize")
    assert ENTRY in better.metadata and ENTRY not in better.extract([0], [site]).metadata
    damaged = replace(better._graph, metadata=(Metadata(ENTRY, MemoryBlob(b"junk")),))
    with pytest.warns(tl.TensorlabWarning, match="rescaled channels"):
        assert rescalings_of(damaged) == {}
