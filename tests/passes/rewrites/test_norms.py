"""Layer and RMS norms, in the spellings that exporters give them."""

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._passes.editor import Editor
from tensorlab._passes.rewrites.norm_finding import find_norms
from tests.passes.rewrites.harness import (
    Net,
    assert_exact,
    kinds,
    quantized_sqnr,
    rewritten,
    samples_for,
)

WIDTH = 32
SHAPE = (1, WIDTH, WIDTH)  # square, so that a mix-up of axes would still run


def keras(n, x, axis=2):
    mean = n.reduce("MEAN", x, axis)
    variance = n.reduce("MEAN", n.do("SQUARED_DIFFERENCE", x, mean), axis)
    factor = n.do("MUL", n.do("RSQRT", n.do("ADD", variance, 1e-3)), n.uneven(WIDTH))
    shift = n.do("SUB", n.uneven(WIDTH), n.do("MUL", mean, factor))
    return n.do("ADD", n.do("MUL", x, factor), shift)


def litert_torch(n, x, rows=(1, WIDTH, 1)):
    mean = n.reduce("MEAN", x, 0, 2, keep=False)
    squares = n.do("SQUARED_DIFFERENCE", x, n.reshape(mean, 1, WIDTH, 1))
    root = n.do("RSQRT", n.do("ADD", n.reduce("MEAN", squares, 0, 2, keep=False), 1e-12))
    shift = n.reshape(n.do("SUB", 0.0, n.do("MUL", root, mean)), *rows)
    return n.do("ADD", n.do("MUL", x, n.reshape(root, *rows)), shift)


def tico(n, x):
    centred = n.do("SUB", x, n.reduce("MEAN", x, 2))
    variance = n.reduce("MEAN", n.do("MUL", centred, centred), 2)
    return n.do("MUL", centred, n.do("RSQRT", n.do("ADD", variance, 1e-5)))


def divided(n, x):
    centred = n.do("SUB", x, n.reduce("MEAN", x, -1))
    variance = n.reduce("MEAN", n.do("POW", centred, 2.0), -1)
    return n.do("DIV", centred, n.do("SQRT", n.do("ADD", variance, 1e-5)))


def summed_rms(n, x, count=WIDTH):
    square = n.do("DIV", n.reduce("SUM", n.do("MUL", x, x), 2, keep=False), float(count))
    return n.do("MUL", x, n.do("RSQRT", n.reshape(n.do("ADD", square, 1e-6), 1, WIDTH, 1)))


def fused_rms(n, x):
    return n.do("RMS_NORM", x, n.uneven(WIDTH), epsilon=1e-5)


SPELLINGS = [keras, litert_torch, tico, divided, summed_rms, fused_rms]


def block(norm, loud=1, count=2):
    """As in BERT: a layer's output and its input are added and normalized."""
    n = Net()
    x = n.input("x", SHAPE)
    for _ in range(count):
        inner = n.layer(x, WIDTH, gains=np.float32([loud] + [1] * (WIDTH - 1)))
        x = norm(n, n.do("ADD", inner, x))
        gains = np.float32([1 / loud] + [1] * (WIDTH - 1))
        x = n.do("ADD", n.do("MUL", x, gains), n.uneven(WIDTH) / 100)
    return n.model(x, format="circle")


@pytest.mark.parametrize("step", ["rewrite norms", "rotate norms"])
@pytest.mark.parametrize("norm", SPELLINGS)
def test_every_spelling_is_found_and_stays_exact(norm, step):
    model = block(norm)
    better, sites = rewritten(model, step)
    assert len(sites) == kinds(better).count("L2_NORMALIZATION") == 2
    assert not {"RSQRT", "SQRT", "RMS_NORM"} & set(kinds(better))
    assert_exact(model, better)
    q = better.quantize(activations="int8", data=samples_for(model, 2), target="litert")
    assert "float32" not in set(q.tensors.query("nbytes > 0").dtype)


@pytest.mark.parametrize("step", ["rewrite norms", "rotate norms"])
@pytest.mark.parametrize("norm", SPELLINGS)
def test_epsilon_still_decides_for_tiny_inputs(norm, step):
    n = Net()
    model = n.model(norm(n, n.input("x", SHAPE)), format="circle")
    assert_exact(model, rewritten(model, step)[0], sizes=[0, 1e-7, 1e-3])


@pytest.mark.parametrize(("dtype", "axis"), [("int16", 2), ("int8", 1)])
def test_without_an_l2_kernel_the_mean_is_subtracted_first(dtype, axis):
    model = block(lambda n, x: keras(n, x, axis), count=1)
    better = rewritten(model, "rewrite norms", dtype=dtype)[0]
    assert kinds(better)[2:9] == ["MEAN", "SUB", "MUL", "MEAN", "ADD", "RSQRT", "MUL"]
    assert_exact(model, better)
    assert rewritten(model, "rotate norms", dtype=dtype)[1] == []


def test_a_target_with_the_kernel_keeps_its_rms_norm():
    assert rewritten(block(fused_rms), "rewrite norms", "uint8", "one", "uint8")[1] == []


def test_a_sum_over_another_count_is_a_norm_with_a_gain():
    model = block(lambda n, x: summed_rms(n, x, 7), count=1)
    better, sites = rewritten(model, "rewrite norms")
    assert len(sites) == 1
    assert_exact(model, better)


def peeked(n, x):
    result = tico(n, x)
    return n.do("ADD", result, n.operators[-2].outputs[0])


def half_centred(n, x):
    variance = n.reduce("MEAN", n.do("SQUARED_DIFFERENCE", x, n.reduce("MEAN", x, 2)), 2)
    return n.do("MUL", x, n.do("RSQRT", n.do("ADD", variance, 1e-5)))


@pytest.mark.parametrize(
    "other", [peeked, half_centred, lambda n, x: litert_torch(n, x, rows=(1, 1, WIDTH))]
)
def test_what_only_looks_like_a_norm_is_left(other):
    assert find_norms(Editor(block(other)._graph)) == []


@pytest.mark.parametrize("step", ["rewrite norms", "rotate norms"])
def test_one_norm_can_be_left_out(step):
    model = block(litert_torch, count=3)
    better = rewritten(model, step, skip={rewritten(model, step)[1][1]})[0]
    assert kinds(better).count("RSQRT") == 1
    assert_exact(model, better)


@pytest.mark.parametrize(("target", "dtype"), [("litert", "int8"), ("one", "uint8")])
def test_rotation_rescues_the_channels_beside_a_loud_one(target, dtype):
    model, scheme = block(litert_torch, loud=100, count=1), f"{dtype}/channel"
    better = rewritten(model, "rotate norms", scheme, target, dtype)[0]
    plain, mended = (
        quantized_sqnr(model, m, scheme, dtype, target=target) for m in (model, better)
    )
    assert mended > plain + 10


def mostly_a_norm(norm):
    n = Net()
    x = n.input("x", SHAPE)
    return n.model(n.layer(norm(n, n.do("ADD", n.layer(x, WIDTH), x)), 8))


@pytest.mark.parametrize("build", [block, mostly_a_norm])
def test_compare_pairs_nothing_across_a_rotation(build, tmp_path):
    model = build(litert_torch)
    rewritten(model, "rotate norms")[0].save(tmp_path / "m.circle")
    reopened = tl.open(tmp_path / "m.circle")
    assert "tensorlab_rescalings" in reopened.metadata
    table = tl.compare(model, reopened, samples_for(model, 1))
    assert table.sqnr.min() > 80
