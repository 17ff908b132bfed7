"""One-operator models: every operator plainly, and then in the forms that kernels get wrong."""

from typing import NamedTuple

import numpy as np

SHAPE = (1, 4, 4, 8)


class Real(NamedTuple):
    """An operand that has the type under test, with values drawn between two ends."""

    shape: tuple = SHAPE
    low: float = -3
    high: float = 4
    is_constant: bool = False
    power: int = 1
    """A higher one crowds the values around zero."""


class Fed(NamedTuple):
    """A parameter that is an input of the model. Lists and arrays are constant ones."""

    values: object


class Omitted(NamedTuple):
    """An optional bias that is left out."""

    size: int


class Case(NamedTuple):
    type: str
    operands: list
    options: dict
    results: tuple
    """The type of each output, with None for the type under test."""
    answer: object
    """A NumPy function of the real operands, where LiteRT's float kernel cannot give the answer."""


CASES = {}


def case(types, form, *operands, results=(None,), answer=None, **options):
    for type in types.split():
        name = f"{type} {form}".strip()
        assert name not in CASES
        CASES[name] = Case(type, list(operands), options, results, answer)


def const(*shape, low=-1, high=1):
    return Real(shape, low, high, is_constant=True)


def x(*shape, low=-3, high=4):
    return Real(shape, low, high)


X, Y, POSITIVE = Real(), Real(SHAPE, -2, 1), Real(SHAPE, 1, 4)
FINE, COARSE = Real(SHAPE, -3e-4, 4e-4), Real(SHAPE, -3e3, 4e3)
RANK5, RANK6, RANK7 = x(2, 2, 3, 2, 4), x(2, 2, 2, 3, 2, 4), x(2, 2, 2, 2, 3, 2, 4)
BATCH, MATRIX, CUBE = x(2, 4, 4, 8), x(4, 8), x(2, 4, 8)
LARGE = x(1, 320, 320, 2, low=3, high=4)
CHOICE = Fed(np.arange(128).reshape(SHAPE) % 3 == 0)
STEP = {"stride_w": 1, "stride_h": 1}
RELU, TANH = ({"fused_activation_function": name} for name in ("RELU", "TANH"))
BOOL, INT32, INT64 = ("bool",), ("int32",), ("int64",)


def strides(height, width=None):
    return {"stride_h": height, "stride_w": width or height}


def window(size, stride, padding="VALID"):
    return {"filter_width": size, "filter_height": size, "padding": padding, **strides(stride)}


# Element by element
CURVES = """ABS ELU GELU HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 SQUARE TANH"""
case(CURVES + " CEIL COS EXP FLOOR ROUND SIGN SIN ZEROS_LIKE", "", X)
case(CURVES, "fine", FINE)
case(CURVES, "coarse", COARSE)
case(CURVES, "rank 5", RANK5)
case("GELU", "approximate", X, approximate=True)
case("LOG RSQRT SQRT", "", POSITIVE)
case("LOG RSQRT SQRT", "fine", Real(SHAPE, 1e-4, 4e-4))
case("LOG RSQRT SQRT", "coarse", Real(SHAPE, 1e3, 4e3))
for form, operand in {"": X, "fine": FINE, "coarse": COARSE, "rank 5": RANK5}.items():
    case("LEAKY_RELU", form, operand, alpha=0.2)
    case("SOFTMAX", form, operand, beta=1.0)
    case("LOG_SOFTMAX L2_NORMALIZATION", form, operand)
    case("PRELU", form, operand, const(8 if operand.shape == SHAPE else 4))
case("LOGISTIC TANH", "vast", x(64, 64, low=-1e7, high=1e7))
case("SOFTMAX", "vast", x(8, 8, low=-1e7, high=1e7), beta=1.0)
case("SOFTMAX", "minute", x(8, 8, low=-1e-6, high=1e-6), beta=1.0)
case("RELU6", "inside", x(8, 8, low=0, high=5))
case("RELU6", "wide", x(8, 8, low=-8, high=9))
case("SOFTMAX", "long", x(2, 3000, low=-9, high=9), beta=1.0)
case("LOG_SOFTMAX L2_NORMALIZATION", "matrix", MATRIX)
case("PRELU", "computed", X, x(1, 1, 8))
case("CAST", "", X, results=("float32",))
case("FAKE_QUANT", "", X, min=-3.0, max=4.0, num_bits=8)

ARITHMETIC = "ADD SUB MUL MAXIMUM MINIMUM SQUARED_DIFFERENCE"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
case(ARITHMETIC + " ADD_N", "", X, Y)
case(ARITHMETIC, "fine", FINE, FINE)
case(ARITHMETIC, "coarse", COARSE, COARSE)
case(ARITHMETIC, "unequal", COARSE, FINE)
case(ARITHMETIC, "broadcast", BATCH, const(8))
case(ARITHMETIC, "both broadcast", x(1, 4, 1, 8), x(4, 1))
case(ARITHMETIC, "scalar", const(), X)
case(ARITHMETIC, "rank 5", RANK5, RANK5)
case(ARITHMETIC, "rank 5 broadcast", RANK5, x(2, 1, 3, 1, 4))
case(ARITHMETIC, "rank 6 broadcast", RANK6, x(2, 1, 2, 1, 2, 1))
case("ADD SUB MUL", "relu", X, Y, **RELU)
case("ADD", "tanh", X, Y, answer=lambda a, b: np.tanh(a + b), **TANH)
case("DIV FLOOR_DIV FLOOR_MOD ATAN2", "", X, POSITIVE)
case("DIV", "fine", FINE, POSITIVE)
case("DIV", "coarse", COARSE, Real(SHAPE, 1e3, 4e3))
case("DIV", "small divisor", Real(power=9), Real(SHAPE, 0.3, 4))
case("DIV", "negative", X, Real(SHAPE, -4, -1))
case("DIV", "broadcast", X, const(8, low=1, high=4))
case("DIV", "rank 5 broadcast", RANK5, x(2, 1, 3, 1, 4, low=1))
case("POW", "", POSITIVE, Real(SHAPE, 1, 2))
case(COMPARISONS, "", X, Y, results=BOOL)
case("LESS", "fine", FINE, Real(SHAPE, -1e-4, 2e-4), results=BOOL)
case("LESS", "coarse", COARSE, Real(SHAPE, -1e3, 2e3), results=BOOL)
case("LESS", "rank 5 broadcast", RANK5, x(2, 1, 3, 1, 4), results=BOOL)
case("LOGICAL_AND LOGICAL_OR", "", CHOICE, CHOICE, results=BOOL)
case("LOGICAL_NOT", "", CHOICE, results=BOOL)
case("REDUCE_ALL REDUCE_ANY", "", CHOICE, [1, 2], results=BOOL)
case("SELECT_V2", "rank 5", Fed(np.arange(24).reshape(2, 1, 3, 1, 4) % 3 == 0), RANK5, RANK5)
case("SELECT SELECT_V2", "", CHOICE, X, Y)
case("SELECT_V2", "broadcast", CHOICE, X, const())

# Layers with weights
FILTER, DEPTHWISE, BIAS = const(8, 3, 3, 8), const(1, 3, 3, 8), const(8)
DILATED = {"dilation_w_factor": 2, "dilation_h_factor": 2}
for type, weight, more in [
    ("CONV_2D", FILTER, {}),
    ("DEPTHWISE_CONV_2D", DEPTHWISE, {"depth_multiplier": 1}),
]:
    case(type, "", X, weight, BIAS, **STEP, **more)
    case(type, "fine", FINE, weight, const(8, low=-1e-4, high=1e-4), **STEP, **more)
    case(type, "coarse", COARSE, weight, BIAS, **STEP, **more)
    case(type, "relu", BATCH, weight, BIAS, **STEP, **RELU, **more)
    case(type, "no bias", X, weight, Omitted(8), **STEP, **more)
    case(type, "dilated", x(1, 8, 8, 8), weight, BIAS, **STEP, **DILATED, **more)
    case(type, "stride 4", x(1, 12, 12, 8), weight, BIAS, **strides(4), **more)
    case(
        type, "stride 4 valid", x(1, 12, 12, 8), weight, BIAS, **strides(4), padding="VALID", **more
    )
    case(type, "uneven strides", x(1, 8, 8, 8), weight, BIAS, **strides(2, 1), **more)
    case(type, "computed", X, Real(weight.shape), BIAS, **STEP, **more)
case("CONV_2D", "grouped", X, const(8, 3, 3, 4), BIAS, **STEP)
case("CONV_2D", "large", x(1, 3, 3, 512, low=2), const(8, 3, 3, 512, low=0.5), BIAS, **STEP)
case("CONV_2D", "huge", x(1, 3, 3, 12000), const(2, 3, 3, 12000, low=0.7), const(2), **STEP)
case("DEPTHWISE_CONV_2D", "multiplier", x(1, 4, 4, 4), DEPTHWISE, BIAS, depth_multiplier=2, **STEP)
case(
    "DEPTHWISE_CONV_2D", "large", x(1, 40, 40, 2, low=3), const(1, 40, 40, 2, low=0.7), const(2),
    depth_multiplier=1, padding="VALID", **STEP,
)  # fmt: skip
case("TRANSPOSE_CONV", "", [1, 8, 8, 8], FILTER, X, BIAS, **strides(2))
case("TRANSPOSE_CONV", "valid", [1, 9, 9, 8], FILTER, X, BIAS, padding="VALID", **strides(2))
case("TRANSPOSE_CONV", "no bias", [1, 4, 4, 8], FILTER, X, **STEP)
case("TRANSPOSE_CONV", "relu", [1, 4, 4, 8], FILTER, X, BIAS, **STEP, **RELU)
case("TRANSPOSE_CONV", "stride 3", [1, 12, 12, 8], FILTER, X, BIAS, **strides(3))
case("CONV_3D", "", x(1, 3, 3, 3, 4), const(2, 2, 2, 4, 8), BIAS, stride_d=1, **STEP)
LONG, ALIKE = x(1, 2048, low=2), const(8, 2048, low=0.5)
case("FULLY_CONNECTED", "", MATRIX, const(8, 8), BIAS)
case("FULLY_CONNECTED", "coarse", COARSE, const(8, 8), BIAS, **RELU)
case("FULLY_CONNECTED", "rank 5", RANK5, const(8, 4), BIAS, keep_num_dims=True)
case("FULLY_CONNECTED", "vector", x(8), const(8, 8), BIAS)
case("FULLY_CONNECTED", "no bias", MATRIX, const(8, 8), Omitted(8))
case("FULLY_CONNECTED", "two operands", MATRIX, const(8, 8))
case("FULLY_CONNECTED", "large", LONG, ALIKE, BIAS)
case("FULLY_CONNECTED", "large, no bias", LONG, ALIKE, Omitted(8))
case("FULLY_CONNECTED", "computed", MATRIX, x(8, 8), Omitted(8))
case("FULLY_CONNECTED", "tanh", MATRIX, const(8, 8), BIAS, **TANH,
     answer=lambda a, w, b: np.tanh(a @ w.T + b))  # fmt: skip
case("BATCH_MATMUL", "", CUBE, x(2, 8, 6))
case("BATCH_MATMUL", "constant", X, const(8, 6))
case("BATCH_MATMUL", "adjoint", x(2, 8, 4), x(2, 6, 8), adjoint_lhs=True, adjoint_rhs=True)
case("BATCH_MATMUL", "large", x(1, 2, 2048, low=2), x(1, 2048, 2, low=2))
case("BATCH_MATMUL", "huge", x(1, 1, 70000, low=3), x(1, 70000, 1, low=3))
case("BATCH_MATMUL", "rank 5", RANK5, x(2, 2, 3, 4, 2))
case("EMBEDDING_LOOKUP", "", Fed([2, 0]), const(3, 8))

# Images
POOLS = "AVERAGE_POOL_2D MAX_POOL_2D"
case(POOLS + " L2_POOL_2D", "", X, **window(2, 2))
case(POOLS, "same", BATCH, **window(3, 1, "SAME"), **RELU)
case(POOLS, "wide same", x(1, 12, 12, 2), **window(9, 1, "SAME"))
case(POOLS, "stride 4", x(1, 12, 12, 2), **window(4, 4))
case(POOLS, "stride 4 same", x(1, 12, 12, 2), **window(5, 4, "SAME"))
case(POOLS, "one step", X, **window(5, 4, "SAME"))
case(POOLS, "global", x(1, 20, 20, 2, low=3), **window(20, 20))
case(POOLS, "large", LARGE, **window(320, 1))
RESIZES = "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"
case(RESIZES, "", X, [8, 8])
case(RESIZES, "batch", BATCH, [8, 8])
case(RESIZES, "by three", X, [12, 12])
case(RESIZES, "uneven", X, [8, 16])
case(RESIZES, "centres", X, [8, 8], half_pixel_centers=True)
case(RESIZES, "centres by four", X, [16, 16], half_pixel_centers=True)
case(RESIZES, "corners", X, [7, 7], align_corners=True)
case(RESIZES, "corners uneven", X, [8, 8], align_corners=True)
case(RESIZES, "one pixel", x(1, 1, 1, 8), [5, 5])
case(RESIZES, "computed", X, Fed([8, 8]))
case("DEPTH_TO_SPACE SPACE_TO_DEPTH", "", X, block_size=2)
case("SPACE_TO_BATCH_ND", "unpadded", X, [2, 2], [[0, 0], [0, 0]])
case("SPACE_TO_BATCH_ND", "", X, [2, 2], [[0, 0], [1, 1]])
case("BATCH_TO_SPACE_ND", "", x(4, 2, 3, 8), [2, 2], [[0, 0], [1, 1]])
case("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", "rank 3", CUBE, [2], [[1, 1]])
case("LOCAL_RESPONSE_NORMALIZATION", "", X, radius=2, bias=1.0, alpha=1e-4, beta=0.75)

# Reductions
REDUCTIONS = "MEAN SUM REDUCE_MAX REDUCE_MIN"
case(REDUCTIONS, "", X, [1, 2])
case(REDUCTIONS, "kept", X, [1, 2], keep_dims=True)
case(REDUCTIONS, "batch", BATCH, [1, 2], keep_dims=True)
case(REDUCTIONS, "first", BATCH, [0])
case(REDUCTIONS, "last", X, [-1], keep_dims=True)
case(REDUCTIONS, "last of three", x(1, 4, 8), [2], keep_dims=True)
case(REDUCTIONS, "last of two", MATRIX, [1])
case(REDUCTIONS, "last two", X, [2, 3])
case(REDUCTIONS, "rows", X, [1])
case(REDUCTIONS, "one pixel", x(1, 1, 1, 8), [1, 2])
case(REDUCTIONS, "all", X, [0, 1, 2, 3])
case(REDUCTIONS, "rank 5", RANK5, [1, 3])
case(REDUCTIONS, "rank 6", RANK6, [1, 3])
case(REDUCTIONS, "computed", X, Fed([1, 2]))
case("MEAN SUM", "fine", FINE, [1, 2])
case("MEAN SUM", "coarse", COARSE, [1, 2])
case("MEAN SUM", "many", x(1, 64, 64, 2, low=3), [1, 2], keep_dims=True)
case("MEAN SUM", "long", x(1, 5000, 1, 2, low=3), [1], keep_dims=True)
case("MEAN SUM", "large", LARGE, [1, 2], keep_dims=True)
case("REDUCE_PROD", "", x(4, 2, low=1), [1])
case("CUMSUM", "", X, np.int32(2))
case("ARG_MAX ARG_MIN", "", X, [3], output_type="int32", results=INT32)
case("ARG_MAX ARG_MIN", "int64", X, [3], output_type="int64", results=INT64)
case("ARG_MAX", "rows", X, [1], output_type="int32", results=INT32)
case("ARG_MAX", "deep", x(1, 200), [1], output_type="int32", results=INT32)
case("TOPK_V2", "", x(2, 5), np.int32(2), results=(None, "int32"))

# Moving values about
PADDING = [[0, 0], [1, 1], [2, 1], [0, 0]]
case("PAD MIRROR_PAD", "", X, PADDING)
case("PAD MIRROR_PAD", "every axis", BATCH, [[1, 1]] * 4)
case("PAD MIRROR_PAD", "matrix", MATRIX, [[1, 1]] * 2)
case("PAD MIRROR_PAD", "rank 5", RANK5, [[1, 0]] * 5)
case("PAD MIRROR_PAD", "int64", X, np.int64(PADDING))
case("PAD MIRROR_PAD", "computed", X, Fed(PADDING))
case("PADV2", "", X, PADDING, const())
case("PADV2", "rank 5", RANK5, [[1, 0]] * 5, const())
case("CONCATENATION", "", X, Y, const(*SHAPE), axis=3)
case("CONCATENATION", "first", X, Y)
case("CONCATENATION", "many", *[X] * 11, axis=-1)
case("CONCATENATION", "rank 5", RANK5, RANK5, axis=2)
case("CONCATENATION", "rank 7", RANK7, RANK7, axis=2)
case("CONCATENATION", "relu", X, Y, **RELU, answer=lambda *xs: np.concatenate(xs).clip(0))
case("PACK", "", CUBE, CUBE, values_count=2, axis=1)
case("PACK", "rank 5", X, Y, values_count=2, axis=-1)
case("UNPACK", "", CUBE, num=2, results=(None,) * 2)
case("UNPACK", "rank 5", RANK5, num=2, axis=3, results=(None,) * 2)
case("SPLIT", "", np.int32(3), X, num_splits=2, results=(None,) * 2)
case("SPLIT", "rank 5", np.int32(1), RANK5, num_splits=2, results=(None,) * 2)
case("SPLIT", "computed", Fed(3), X, num_splits=2, results=(None,) * 2)
case("SPLIT_V", "", X, [3, 5], np.int32(3), num_splits=2, results=(None,) * 2)
case("RESHAPE", "", X, [16, 8])
case("RESHAPE", "rank 7", RANK7, [2, 2, 2, 2, 2, 3, 4])
case("RESHAPE", "computed", X, Fed([16, 8]))
case("SQUEEZE", "", X, squeeze_dims=(0,))
case("EXPAND_DIMS", "", CUBE, [1])
case("EXPAND_DIMS", "computed", CUBE, Fed([1]))
case("TRANSPOSE", "", X, [0, 3, 1, 2])
case("TRANSPOSE", "batch", BATCH, [2, 0, 3, 1])
case("TRANSPOSE", "matrix", MATRIX, [1, 0])
case("TRANSPOSE", "rank 5", RANK5, [0, 2, 1, 4, 3])
case("TRANSPOSE", "rank 6", RANK6, [0, 1, 3, 2, 5, 4])
case("TRANSPOSE", "rank 7", RANK7, [6, 0, 1, 3, 2, 5, 4])
case("TRANSPOSE", "computed", X, Fed([0, 3, 1, 2]))
case("SLICE", "", X, [0, 1, 1, 0], [1, 2, 2, -1])
case("SLICE", "rank 5", RANK5, [0, 1, 1, 0, 1], [1, 1, 2, 2, 2])
case("SLICE", "rank 6", RANK6, [0] * 6, [1, 2, 1, 2, 1, 2])
case("SLICE", "computed", X, Fed([0, 1, 1, 0]), [1, 2, 2, 8])
case("STRIDED_SLICE", "", X, [0, 1, 1, 0], list(SHAPE), [1, 2, 2, 1])
case("STRIDED_SLICE", "channels", X, [0] * 4, list(SHAPE), [1, 1, 1, 2])
case("STRIDED_SLICE", "backward", X, [0, 3, 0, 0], [1, 0, 4, 8], [1, -1, 1, 1])
case("STRIDED_SLICE", "shrink", X, [0, 1, 0, 0], [1, 2, 4, 8], [1] * 4, shrink_axis_mask=2)
case("STRIDED_SLICE", "new axis", CUBE, [0] * 3, [0, 1, 3], [1] * 3, new_axis_mask=1)
case("STRIDED_SLICE", "ellipsis", X, [0, 1], [0, 5], [1, 1], ellipsis_mask=1)
case("STRIDED_SLICE", "rank 5", RANK5, [0, 1, 1, 0, 1], [1, 2, 3, 2, 3], [1] * 5)
case("STRIDED_SLICE", "computed", X, Fed([0, 1, 1, 0]), list(SHAPE), [1] * 4)
case("GATHER", "", X, [3, 0], axis=1)
case("GATHER", "one", X, np.int32(1), axis=1)
case("GATHER", "table", const(5, 8), Fed([[3, 0]]))
case("GATHER", "int64", X, np.int64([3, 0]), axis=1)
case("GATHER", "batch", CUBE, [[3, 0], [1, 1]], axis=1, batch_dims=1)
case("GATHER_ND", "", X, [[0, 1]])
case("GATHER_ND", "int64", X, np.int64([[0, 1]]))
case("REVERSE_V2", "", X, [1])
case("REVERSE_V2", "channels", X, [3])
case("REVERSE_V2", "two axes", X, [1, 2])
case("REVERSE_SEQUENCE", "", CUBE, [2, 3], seq_dim=1)
case("TILE", "", X, [1, 2, 1, 1])
case("TILE", "several", X, [2, 2, 1, 3])
case("BROADCAST_TO", "", X, [2, 4, 4, 8])
case("BROADCAST_TO", "rank 6", X, [2, 1, 2, 4, 4, 8])
case("FILL", "", [2, 3], x(low=1))
case("FILL", "computed", Fed([2, 3]), x(low=1))
case("DYNAMIC_UPDATE_SLICE", "", MATRIX, x(2, 8), Fed([1, 0]))
case("SHAPE", "", X, out_type="int32", results=INT32)
case("ONE_HOT", "", Fed([2, 0]), np.int32(3), np.float32(1), np.float32(0), results=("float32",))
case("RANGE", "", np.int32(1), np.int32(9), np.int32(2), results=INT32)
case("RANK", "", X, results=INT32)
