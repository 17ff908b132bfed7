"""Every integer kernel that the operator table promises, run on LiteRT itself against float."""

from dataclasses import replace

import numpy as np
import pytest

from tensorlab._ops.lstm import LSTMS
from tensorlab._ops.operators import RULES
from tensorlab._targets import LITERT
from tests.builders import Builder
from tests.integer import KERNELS, litert, noise, sqnr

SHAPE = (1, 4, 4, 8)
WINDOW = {"stride_w": 1, "stride_h": 1}
POOL = {"stride_w": 2, "stride_h": 2, "filter_width": 2, "filter_height": 2}
PADDING = [[0, 0], [1, 1], [1, 1], [0, 0]]
UNARY = """ABS ELU EXP GELU HARD_SWISH L2_NORMALIZATION LOGISTIC LOG_SOFTMAX RELU RELU6 RELU_0_TO_1
    RELU_N1_TO_1 TANH"""
X, Y, POSITIVE, CHOICE = "x", "y", "positive", "choice"


class Normal(tuple):
    """The shape of a random float constant."""


# The operands, the shape and type of each output, and the options. Lists are int32 constants.
CASES = {
    **{name: ([X], [SHAPE], {}) for name in UNARY.split()},
    **{name: ([POSITIVE], [SHAPE], {}) for name in ("LOG", "RSQRT")},
    **{
        name: ([X, Y], [SHAPE], {})
        for name in ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")
    },
    **{
        name: ([X, [3]], [((1, 4, 4), "int32")], {"output_type": "int32"})
        for name in ("ARG_MAX", "ARG_MIN")
    },
    **{name: ([X, [1, 2]], [(1, 8)], {}) for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")},
    **{name: ([X], [(1, 2, 2, 8)], POOL) for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D")},
    **{name: ([X, PADDING], [(1, 6, 6, 8)], {}) for name in ("PAD", "MIRROR_PAD")},
    **{
        name: ([X, [8, 8]], [(1, 8, 8, 8)], {})
        for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
    },
    **{name: ([CHOICE, X, Y], [SHAPE], {}) for name in ("SELECT", "SELECT_V2")},
    "BATCH_MATMUL": ([X, Normal((8, 6))], [(1, 4, 4, 6)], {}),
    "BATCH_TO_SPACE_ND": ([X, [1, 1], [[1, 1], [0, 0]]], [(1, 2, 4, 8)], {}),
    "BROADCAST_TO": ([X, [2, 4, 4, 8]], [(2, 4, 4, 8)], {"version": 2}),
    "CONCATENATION": ([X, Y, Normal(SHAPE)], [(3, 4, 4, 8)], {}),
    "CONV_2D": ([X, Normal((5, 3, 3, 8)), Normal((5,))], [(1, 4, 4, 5)], WINDOW),
    "DEPTHWISE_CONV_2D": (
        [X, Normal((1, 3, 3, 8)), Normal((8,))],
        [SHAPE],
        WINDOW | {"depth_multiplier": 1},
    ),
    "DEPTH_TO_SPACE": ([X], [(1, 8, 8, 2)], {"block_size": 2}),
    "EMBEDDING_LOOKUP": ([[2, 0], Normal((3, 8))], [(2, 8)], {}),
    "EXPAND_DIMS": ([X, [0]], [(1, *SHAPE)], {}),
    "FULLY_CONNECTED": ([X, Normal((5, 8)), Normal((5,))], [(16, 5)], {}),
    "GATHER": ([X, [3, 0]], [(1, 2, 4, 8)], {"axis": 1}),
    "GATHER_ND": ([X, [[0, 1]]], [(1, 4, 8)], {}),
    "LEAKY_RELU": ([X], [SHAPE], {"alpha": 0.2}),
    "PACK": ([X, Y], [(2, *SHAPE)], {"values_count": 2}),
    "PADV2": ([X, PADDING, Normal(())], [(1, 6, 6, 8)], {}),
    "PRELU": ([X, Normal((1, 1, 8))], [SHAPE], {}),
    "RANK": ([X], [((), "int32")], {}),
    "RESHAPE": ([X, [16, 8]], [(16, 8)], {}),
    "REVERSE_V2": ([X, [1]], [SHAPE], {}),
    "SHAPE": ([X], [((4,), "int32")], {"out_type": "int32"}),
    "SLICE": ([X, [0, 1, 1, 0], [1, 2, 2, 8]], [(1, 2, 2, 8)], {}),
    "SOFTMAX": ([X], [SHAPE], {"beta": 1.0}),
    "SPACE_TO_BATCH_ND": ([X, [2, 2], [[0, 0], [1, 1]]], [(4, 2, 3, 8)], {}),
    "SPACE_TO_DEPTH": ([X], [(1, 2, 2, 32)], {"block_size": 2}),
    "SPLIT": ([[3], X], [(1, 4, 4, 4)] * 2, {"num_splits": 2}),
    "SPLIT_V": ([X, [3, 5], [3]], [(1, 4, 4, 3), (1, 4, 4, 5)], {"num_splits": 2}),
    "SQUEEZE": ([X], [(4, 4, 8)], {"squeeze_dims": (0,)}),
    "STRIDED_SLICE": ([X, [0] * 4, list(SHAPE), [1, 2, 2, 1]], [(1, 2, 2, 8)], {}),
    "TILE": ([X, [2, 1, 1, 1]], [(2, 4, 4, 8)], {}),
    "TOPK_V2": ([X, [2]], [(1, 4, 4, 2), ((1, 4, 4, 2), "int32")], {}),
    "TRANSPOSE": ([X, [0, 3, 1, 2]], [(1, 8, 4, 4)], {}),
    "TRANSPOSE_CONV": (
        [[1, 4, 4, 5], Normal((5, 3, 3, 8)), X, Normal((5,))],
        [(1, 4, 4, 5)],
        WINDOW,
    ),
    "UNPACK": ([X], [(4, 4, 8)], {"num": 1}),
}


def one_operator(name, spread=1.0):
    """The model, and a sample for it."""
    operands, outputs, options = CASES[name]
    b = Builder()
    x, y = noise(SHAPE, 2)
    feeds = {X: x * spread, Y: y * spread / 2, POSITIVE: np.abs(x) + 0.5, CHOICE: y > 0}

    def add(operand):
        if isinstance(operand, str):
            return b.input(operand, SHAPE, feeds[operand].dtype)
        return b.weight("w", *operand) if isinstance(operand, Normal) else b.ints("p", operand)

    inputs = [add(operand) for operand in operands]
    typed = [out if isinstance(out[0], tuple) else (out, "float32") for out in outputs]
    results = [b.op(name, inputs, "out", *out, **options) for out in typed]
    b.operators = [replace(b.operators[0], outputs=tuple(results))]
    return b.model(*results), [feeds[operand] for operand in operands if isinstance(operand, str)]


def assert_close_to_float(model, quantized, sample, decibels):
    expected = litert(model, sample)
    for kernels in KERNELS:
        for want, got in zip(expected, litert(quantized, sample, kernels), strict=True):
            if want.dtype == np.float32:
                assert sqnr(want, got) > decibels, kernels
            else:
                assert (want == got).mean() > 0.9, kernels


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name, rule in LITERT.operators.items()
        for dtype in rule.versions
        if name not in LSTMS
    ],
)
def test_kernel_runs_and_is_close_to_float(name, dtype):
    model, sample = one_operator(name)
    quantized = model.quantize("int8", activations=dtype, data=[sample])
    assert "kept" not in set(quantized.changes.action)
    assert "float32" not in set(quantized.tensors.dtype)
    assert_close_to_float(model, quantized, sample, 28 if dtype == "int8" else 40)
    assert "error" not in set(quantized.lint().severity)


@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL", "LOGISTIC", "SOFTMAX", "MEAN"])
@pytest.mark.parametrize("spread", [1e-3, 1e3])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_very_fine_and_very_coarse_scales_are_accepted(name, spread, dtype):
    model, sample = one_operator(name, spread)
    quantized = model.quantize("int8", activations=dtype, data=[sample])
    assert_close_to_float(model, quantized, sample, 5)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("scheme", ["int8/tensor", "int4/channel", "int4/tensor"])
@pytest.mark.parametrize("name", [name for name, rule in RULES.items() if rule.affine])
def test_other_weight_schemes(name, scheme, dtype):
    model, sample = one_operator(name)
    quantized = model.quantize(scheme, activations=dtype, data=[sample])
    narrow = scheme.startswith("int4")
    has_kernel = not narrow or dtype in LITERT.operators[name].int4_versions
    assert ("fell back" in set(quantized.changes.action)) != has_kernel
    assert ("int4" in set(quantized.tensors.dtype)) == (narrow and has_kernel)
    assert_close_to_float(model, quantized, sample, 14 if narrow else 30)
