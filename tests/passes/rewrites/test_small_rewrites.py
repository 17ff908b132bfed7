"""Batch norms, lone activations, pools and divisions."""

import pytest

from tests.passes.rewrites.harness import WINDOW, Net, assert_exact, kinds, rewritten

SHAPE = (1, 4, 4, 4)


def after_layer(build):
    n = Net()
    return n.model(build(n, n.layer(n.input("x", SHAPE), 4, "CONV_2D")))


def spelt_out(n, x, *shape):
    mean, deviation, gain, shift = (n.uneven(4).reshape(shape) for _ in range(4))
    x = n.do("DIV", n.do("SUB", x, mean), deviation)
    return n.do("SUB", shift, n.do("MUL", gain, x), fused="RELU6")


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda n, x: spelt_out(n, x, 4), []),
        (lambda n, x: spelt_out(n, n.reshape(x, 1, 16, 4), 1, 1, 4), ["RESHAPE"]),
        (
            lambda n, x: spelt_out(n, n.reshape(n.transpose(x, 0, 3, 1, 2), 1, 4, 16), 4, 1),
            ["TRANSPOSE", "RESHAPE"],
        ),
        (lambda n, x: n.do("DIV", n.uneven(4), n.do("ADD", x, 1e4)), ["DIV"]),
    ],
)
def test_batch_norms_fold_through_rearrangements(build, left):
    model = after_layer(build)
    better = rewritten(model, "fold batch norms")[0]
    assert kinds(better) == ["CONV_2D", *left]
    assert_exact(model, better, sizes=[1, 300])


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda n, x: n.do("RELU", x), []),
        (lambda n, x: n.do("MINIMUM", n.do("MAXIMUM", 0.0, x), 6.0), []),
        (lambda n, x: n.do("MINIMUM", n.do("RELU", x), 5.0), ["MINIMUM"]),
        (lambda n, x: n.do("RELU6", n.do("ADD", n.do("RELU", x), x)), ["RELU", "ADD"]),
    ],
)
def test_lone_activations_are_fused(build, left):
    model = after_layer(build)
    better = rewritten(model, "fold activations")[0]
    assert kinds(better) == ["CONV_2D", *left] and len(better.changes)
    assert_exact(model, better)


@pytest.mark.parametrize(("size", "kind"), [(4, "MEAN"), (3, "AVERAGE_POOL_2D")])
def test_only_a_global_pool_becomes_a_mean(size, kind):
    window = dict.fromkeys([*WINDOW, "filter_width", "filter_height"], size) | {"padding": "VALID"}
    model = after_layer(lambda n, x: n.do("AVERAGE_POOL_2D", x, shape=(1, 1, 1, 4), **window))
    better = rewritten(model, "pool with means")[0]
    assert kinds(better)[-1] == kind
    assert_exact(model, better)


@pytest.mark.parametrize(
    ("target", "dtype", "kind"), [("tflm", "int16", "MUL"), ("one", "uint8", "DIV")]
)
def test_a_division_without_a_kernel_becomes_a_product(target, dtype, kind):
    model = after_layer(lambda n, x: n.do("DIV", x, n.uneven(4), fused="RELU"))
    better = rewritten(model, "divide by multiplying", "int8", target, dtype)[0]
    assert kinds(better)[-1] == kind
    assert_exact(model, better)
