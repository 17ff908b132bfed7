"""LiteRT, formerly TensorFlow Lite, on a desktop or a phone.

A kernel is listed if it is right with XNNPACK, with the optimized kernels and with the reference
ones. Many encodings of weights that are not listed run too, and are silently wrong: blocks in a
convolution, any integer table in GATHER, float16 in EMBEDDING_LOOKUP, and zero points in a hybrid
kernel.
"""

import math

from tensorlab._core.graph import Operator
from tensorlab._core.schema import enum_values
from tensorlab._ops.lstm import integer_obstacle
from tensorlab._ops.weights import StoredWeight
from tensorlab._targets import limits as say
from tensorlab._targets.calls import OUTPUT, Call
from tensorlab._targets.description import Target
from tensorlab._targets.limits import REWRITTEN, refused, wrong
from tensorlab._targets.specification import Extras, kernels

DEQUANTIZED = ("int2", "int4", "uint4", "int8", "uint8")
"""The integer types that DEQUANTIZE reads with any scales and zero points."""

_PLAIN = ("int8/tensor", "int8/channel", "int4/channel")
_INT2, _INT4, _INT8 = ((f"int{n}/tensor", f"int{n}/channel") for n in (2, 4, 8))
_AFFINE = ("tensor", "channel", "tensor/asym", "channel/asym")
_SAFE_PRODUCTS = 2**31 // (32768 * 127)

_TYPES = {
    "float32 int8 uint8 int16 int32 int64 bool": """BATCH_TO_SPACE_ND BROADCAST_TO CAST
        CONCATENATION DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP EQUAL EXPAND_DIMS FILL GATHER GATHER_ND
        MIRROR_PAD NOT_EQUAL PAD PADV2 RANK RESHAPE REVERSE_V2 SELECT SELECT_V2 SHAPE SLICE
        SPACE_TO_BATCH_ND SQUEEZE STRIDED_SLICE TILE TRANSPOSE""",
    "float32 int8 uint8 int16 int32 int64": """ADD GREATER GREATER_EQUAL LESS LESS_EQUAL MAXIMUM
        MEAN MINIMUM MUL PACK REDUCE_MAX REDUCE_MIN SPLIT SPLIT_V SUB SUM TOPK_V2""",
    "float32 int8 uint8 int16 int32 bool": "RESIZE_NEAREST_NEIGHBOR UNPACK",
    "float32 int8 uint8 int16 int32": "DIV QUANTIZE",
    "float32 int8 uint8 int16": """AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED GELU
        LEAKY_RELU LOGISTIC MAX_POOL_2D PRELU RELU RELU6 RESIZE_BILINEAR SOFTMAX TANH
        TRANSPOSE_CONV""",
    "float32 int8 uint8 int32 int64": "DEPTH_TO_SPACE SPACE_TO_DEPTH",
    "float32 int8 uint8 int32 bool": "ARG_MAX ARG_MIN",
    "float32 int8 uint8": "HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX RELU_0_TO_1 RELU_N1_TO_1",
    "float32 int8 int16 int32 int64": "FLOOR_MOD NEG REDUCE_PROD",
    "float32 int8 int16 int32": "ABS FLOOR_DIV",
    "float32 int8 int16": "BATCH_MATMUL EXP LOG RSQRT SQRT",
    "float32 int8 int32": "SQUARED_DIFFERENCE",
    "float32 int8": "ELU LSTM UNIDIRECTIONAL_SEQUENCE_LSTM",
    "float32 uint8 int16 int32 int64": "REVERSE_SEQUENCE",
    "float32 int32 int64": "CUMSUM ZEROS_LIKE",
    "float32 int32": "ADD_N POW SIGN",
    "float32": """ATAN2 CEIL CONV_3D COS FAKE_QUANT FLOOR L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION
        ROUND SIN SQUARE""",
    "int8 uint8 int16": "DEQUANTIZE",
}

_CUSTOM = """AudioSpectrogram Convolution2DTransposeBias MaxPoolingWithArgmax2D MaxUnpooling2D Mfcc
    NumericVerify TFLite_Detection_PostProcess"""
_STABLEHLO = """ADD AND CASE COMPOSITE GATHER MAXIMUM MINIMUM MULTIPLY PAD REDUCE_WINDOW
    RNG_BIT_GENERATOR SCATTER SHIFT_LEFT"""


def _is_registered(op: Operator) -> bool:
    """Circle's own operators have negative codes. One newer than our schema may be there."""
    if op.type == "CUSTOM":
        return op.custom_code in _CUSTOM.split()
    if op.type.startswith("STABLEHLO_"):
        return op.type.removeprefix("STABLEHLO_") in _STABLEHLO.split()
    is_retired = op.type in ("CALL", "CONCAT_EMBEDDINGS", "DELEGATE")
    return not is_retired and enum_values("BuiltinOperator").get(op.type, 0) >= 0


def _has_groups_and_one_scale(weight: StoredWeight) -> bool:
    depths = {weight.subgraph.tensors[index].shape[-1:] for index in weight.op.inputs[:2]}
    return len(depths) > 1 and weight.encoding.endswith("/tensor")


def _splits_a_byte(weight: StoredWeight) -> bool:
    return math.prod(weight.shape[1:]) * weight.dtype.bits % 8 != 0


def _needs_scales(c: Call) -> bool:
    is_symmetric = not (c.planned or c.zero_point(0) or c.grids_differ(0, OUTPUT))
    return c.is_quantized and not (c.op.type == "NEG" and is_symmetric)


def _sums_in_32_bits(c: Call) -> bool:
    """Only an int64 bias tells the fast int16 kernel to use a wide accumulator."""
    is_narrow = not c.has(2) or c.type(2) == "int32"
    return c.dtype == "int16" and is_narrow and c.shape(1)[-1] > _SAFE_PRODUCTS


_WEIGHTS: Extras = {
    "CONV_2D": {
        "int4": ("int8",),
        "hybrid": _PLAIN,
        "also_reads": {"float32": _INT4, "int16": _INT4},
        "trap": _has_groups_and_one_scale,
    },
    "DEPTHWISE_CONV_2D": {"int4": ("int8",), "hybrid": ("int8/channel",)},
    "TRANSPOSE_CONV": {"also_reads": {"float32": _INT8}},
    "FULLY_CONNECTED": {
        "int4": ("int8", "int16"),
        "hybrid": (*_PLAIN, "int4/block"),
        "also_reads": {"float32": _INT2 + _INT4, "int8": _INT2, "int16": _INT2},
    },
    "BATCH_MATMUL": {"also_reads": {"float32": _INT8}, "trap": lambda weight: weight.position == 0},
    "EMBEDDING_LOOKUP": {
        "weight_only": (*_PLAIN, "int4/block"),
        "also_reads": {"float32": _INT2 + _INT4},
        "trap": _splits_a_byte,
    },
    "GATHER": {"also_reads": {"float32": ("float16",)}},
    "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM": {
        "has_other_types": True,
        "refuses": integer_obstacle,
        "also_reads": {"float32": ("int8/tensor",)},
    },
    """BIDIRECTIONAL_SEQUENCE_LSTM RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN
    SVDF""": {"also_reads": {"float32": ("int8/tensor",)}},
    "DEQUANTIZE": {
        "weight_only": (
            "float16",
            "int16/tensor",
            *(f"{name}/{form}" for name in DEQUANTIZED for form in _AFFINE),
        )
    },
}

_LIMITS = (
    refused("CONV_2D DEPTHWISE_CONV_2D", say.has_no_bias, "the kernel needs a bias", REWRITTEN),
    refused("FULLY_CONNECTED", say.fuses_a_curve, "the kernel lacks its activation", REWRITTEN),
    refused(
        "FULLY_CONNECTED",
        lambda c: c.option("weights_format") == "SHUFFLED16x1FLOAT32",
        "its weights are shuffled in a way that only ONE knows",
        REWRITTEN,
    ),
    refused(
        "BROADCAST_TO",
        lambda c: c.op.version < 2 and not c.planned,
        "its version 1 was withdrawn",
        REWRITTEN,
    ),
    wrong(
        "FULLY_CONNECTED",
        _sums_in_32_bits,
        "without an int64 bias, the fast kernels add its int16 products in 32 bits, which overflow",
        f"{say.QUANTIZE_FOR_IT}, which gives it such a bias.",
    ),
    refused(
        "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", say.lacks_gate_scales, "it lacks its gates' scales"
    ),
    refused(
        "QUANTIZE",
        lambda c: (c.type(0), c.type(OUTPUT)) == ("int16", "uint8"),
        "the kernel lacks this pair of types",
        say.AVOIDED,
    ),
    refused("FILL", lambda c: c.shape(1), "its value must be a scalar"),
    refused("BATCH_MATMUL", lambda c: c.dtype in ("int4", "uint4"), "its input has four bits"),
    wrong("PRELU", lambda c: c.dtype == "int16", "the int16 kernel overflows", REWRITTEN),
    wrong(
        "FLOOR_DIV FLOOR_MOD NEG", _needs_scales, "the kernel ignores the scales of its operands"
    ),
    refused(
        "CONCATENATION",
        lambda c: c.rank > 6 and c.dtype in ("float32", "int8", "uint8"),
        "XNNPACK takes at most 6 axes",
        say.FEWER_AXES,
    ),
    *say.TFLITE_KERNELS,
)

LITERT = Target(
    name="litert",
    title="LiteRT",
    format="tflite",
    operators=kernels(_TYPES, _WEIGHTS),
    limits=_LIMITS,
    measured_types=("float32", "int8", "uint8", "int16", "int32", "int64", "bool"),
    also_runs=_is_registered,
    weights=dict.fromkeys(
        ("int8", "int16"), ("int8/channel", "int8/tensor", "int4/channel", "int4/tensor")
    ),
    legacy_weights={"uint8": ("uint8/tensor",)},
    edge_types=("float32", "int8", "uint8", "int16"),
    requantizes=frozenset(
        {("int8", "uint8"), ("uint8", "int8"), ("uint8", "int16")}
        | {("int8", "int16"), ("int16", "int8")}
    ),
    # An int64 bias could be larger, but the kernels round a multiplier under 2**-31 to zero.
    bias_bits={"int8": 30, "int16": 30},
    usual_schemes={
        None: ("int4", "int4/block32", "int8", "float16"),
        **dict.fromkeys(("int8", "int16"), ("int4", "int8")),
    },
    offered_activations=("dynamic", "int8", "int16"),
    variable_types=("int8", "int16"),
    unfusable=("TANH", "SIGN_BIT"),
    lowers=True,
    siblings=("tflm",),
)
