"""Gradients agree with central differences of LiteRT's own float kernels."""

import numpy as np
import pytest

from tensorlab._analysis.gradients import Gradients
from tensorlab._numerics.windows import PatchLayer
from tests.builders import Builder
from tests.integer import interpreter_of, invoke

pytest.importorskip("ai_edge_litert")

IMAGE = (2, 5, 6, 4)
X = None
"""Stands for an input of the model, with the shape of IMAGE unless a case gives others."""


def window(stride=(1, 1), padding="SAME", **more):
    return {"stride_h": stride[0], "stride_w": stride[1], "padding": padding, **more}


def pool(size, stride, padding="SAME"):
    return window(stride, padding, filter_height=size[0], filter_width=size[1])


# An operand is X, a shape for a computed input, a set holding a weight's shape, or integers.
LAYERS = {
    "conv": ("CONV_2D", [X, {(3, 3, 2, 4)}, {(3,)}], (2, 3, 6, 3), window((2, 1))),
    "pointwise": ("CONV_2D", [X, {(3, 1, 1, 4)}, {(3,)}], (2, 5, 6, 3), window()),
    "strided pointwise": ("CONV_2D", [X, {(3, 1, 1, 4)}, {(3,)}], (2, 3, 3, 3), window((2, 2))),
    "grouped": ("CONV_2D", [X, {(6, 2, 2, 2)}, {(6,)}], (2, 4, 5, 6), window(padding="VALID")),
    "dilated": ("CONV_2D", [X, {(3, 3, 3, 4)}, {(3,)}], (2, 5, 6, 3), window(dilation_w_factor=2)),
    "depthwise": (
        "DEPTHWISE_CONV_2D",
        [X, {(1, 3, 3, 8)}, {(8,)}],
        (2, 3, 3, 8),
        window((2, 2), depth_multiplier=2),
    ),
    "transposed": (
        "TRANSPOSE_CONV",
        [[2, 10, 12, 3], {(3, 3, 4, 4)}, X],
        (2, 10, 12, 3),
        window((2, 2)),
    ),
    "transposed, valid": (
        "TRANSPOSE_CONV",
        [[2, 11, 8, 3], {(3, 3, 3, 4)}, X],
        (2, 11, 8, 3),
        window((2, 1), "VALID"),
    ),
    "dense": ("FULLY_CONNECTED", [X, {(3, 8)}, {(3,)}], (30, 3), {}),
}
UNARY = """ABS COS ELU EXP GELU HARD_SWISH L2_NORMALIZATION LOG LOGISTIC LOG_SOFTMAX NEG RELU RELU6
    RELU_N1_TO_1 RSQRT SIN SQRT SQUARE TANH"""
BINARY = "ADD DIV MAXIMUM MINIMUM MUL SQUARED_DIFFERENCE SUB"
CASES = {
    **LAYERS,
    **{name: (name, [X], IMAGE, {}) for name in UNARY.split()},
    **{name: (name, [X, (5, 1, 4)], IMAGE, {}) for name in BINARY.split()},
    "fused": ("ADD", [X, X], IMAGE, {"fused_activation_function": "RELU"}),
    "leaky": ("LEAKY_RELU", [X], IMAGE, {"alpha": 0.3}),
    "prelu": ("PRELU", [X, {(4,)}], IMAGE, {}),
    "softmax": ("SOFTMAX", [X], IMAGE, {"beta": 0.5}),
    "average pool": ("AVERAGE_POOL_2D", [X], (2, 3, 3, 4), pool((3, 3), (2, 2))),
    "max pool": ("MAX_POOL_2D", [X], (2, 4, 3, 4), pool((2, 2), (1, 2), "VALID")),
    "bilinear": ("RESIZE_BILINEAR", [X, [9, 4]], (2, 9, 4, 4), {}),
    "corners": ("RESIZE_BILINEAR", [X, [9, 4]], (2, 9, 4, 4), {"align_corners": True}),
    "centres": ("RESIZE_BILINEAR", [X, [9, 4]], (2, 9, 4, 4), {"half_pixel_centers": True}),
    "mean": ("MEAN", [X, [1, -1]], (2, 6), {}),
    "max": ("REDUCE_MAX", [X, [2]], (2, 5, 1, 4), {"keep_dims": True}),
    "product": ("BATCH_MATMUL", [X, (5, 4, 3)], (2, 5, 6, 3), {}),
    "adjoints": (
        "BATCH_MATMUL",
        [X, (3, 6)],
        (2, 5, 4, 3),
        {"adjoint_lhs": True, "adjoint_rhs": True},
    ),
    "transpose": ("TRANSPOSE", [X, [2, 0, 3, 1]], (6, 2, 4, 5), {}),
    "concatenation": ("CONCATENATION", [X, {(2, 5, 1, 4)}, X], (2, 5, 13, 4), {"axis": 2}),
    "pad": ("PADV2", [X, [[0, 0], [1, 2], [0, 0], [0, 0]], {()}], (2, 8, 6, 4), {}),
    "gather": ("GATHER", [X, [3, 0, 3]], (2, 3, 6, 4), {"axis": 1}),
    "slice": ("SLICE", [X, [0, 1, 2, 0], [2, 3, 3, 4]], (2, 3, 3, 4), {}),
}


def build(kind, operands, shape, options):
    b = Builder()

    def operand(at, given):
        if isinstance(given, set):
            return b.weight(f"w{at}", *next(iter(given)))
        if isinstance(given, list):
            return b.ints(f"p{at}", given)
        return b.input(f"x{at}", given or IMAGE)

    model = b.model(b.op(kind, [operand(*p) for p in enumerate(operands)], "y", shape, **options))
    sample = [b.rng.normal(0, 2, info.shape).astype(np.float32) for info in model.inputs]
    is_positive = kind in ("LOG", "RSQRT", "SQRT", "DIV")
    return model, [np.abs(x) + 1 if is_positive else x for x in sample]


def gradients_of(model, sample):
    with Gradients(model._graph, {model.outputs[0].id: 1.0}) as run:
        return dict(run(sample).gradients)


@pytest.mark.parametrize("name", CASES)
def test_a_gradient_predicts_the_change_of_the_output(name):
    model, sample = build(*CASES[name])
    found, runner = gradients_of(model, sample), interpreter_of(model, "BUILTIN_REF")
    signs, rng = found[model.outputs[0].id], np.random.default_rng(1)
    for at, info in enumerate(model.inputs):
        step = rng.normal(0, 3e-4, info.shape).astype(np.float32)
        step[np.abs(sample[at] - sample[at].round()) < 0.01] = 0  # where activations bend
        up, down = (
            invoke(runner, [x + sign * step if n == at else x for n, x in enumerate(sample)])[0]
            for sign in (1, -1)
        )
        terms = found[info.id] * step
        assert terms.any()
        assert abs(terms.sum() - (signs * (up - down)).sum() / 2) < 0.01 * np.linalg.norm(terms)


@pytest.mark.parametrize("name", LAYERS)
def test_matrices_times_patches_are_the_layer(name):
    model, (x,) = build(*CASES[name])
    (y,), weight = invoke(interpreter_of(model), [x]), model["w1"].values
    layer = PatchLayer(model._graph.subgraphs[0].operators[0], weight.shape, x.shape, y.shape)
    matrices, positions = layer.matrices(weight), np.arange(len(layer.taps))
    found = matrices @ layer.columns(layer.patches(x, positions))
    rows = y.reshape(len(positions), -1) - (model["w2"].values if "w2" in model else 0)
    np.testing.assert_allclose(found, layer.columns(rows), atol=1e-4)
    np.testing.assert_array_equal(layer.weight(matrices), weight)


def test_an_operator_without_a_rule_passes_on_the_relative_error():
    model, (x,) = build("CUMSUM", [X, [1]], IMAGE, {})
    (y,), found = invoke(interpreter_of(model), [x]), gradients_of(model, [x])
    effect = np.square(found[model.inputs[0].id] * x).sum()
    assert effect == pytest.approx(np.square(y).sum(), rel=1e-3)
