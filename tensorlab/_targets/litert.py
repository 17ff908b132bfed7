"""LiteRT, formerly TensorFlow Lite, on a desktop or a phone.

The encodings listed are known to work. Many others run too and are silently wrong: blocks in a
convolution, any integer table in GATHER, float16 in EMBEDDING_LOOKUP, and zero points in a hybrid
kernel. Integer comparisons are left out: they go wrong at very fine or coarse scales.
"""

import math

from tensorlab._core.graph import ABSENT, Operator
from tensorlab._ops import lstm
from tensorlab._ops.operators import by_type, fused_activation
from tensorlab._ops.weights import StoredWeight
from tensorlab._targets.description import Support, Target

DEQUANTIZED = ("int2", "int4", "uint4", "int8", "uint8")
"""The integer types that DEQUANTIZE reads with any scales and zero points."""

_PLAIN = ("int8/tensor", "int8/channel", "int4/channel")
_INT2, _INT4, _INT8 = ((f"int{n}/tensor", f"int{n}/channel") for n in (2, 4, 8))
_AFFINE = ("tensor", "channel", "tensor/asym", "channel/asym")
_ANY_SCALES = {"int16": {"pot_scale_int16": False}}  # or it takes scales for powers of two
_ZERO_TO_ONE = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (1 / 32768, 0)}
_AROUND_ZERO = {"int8": (1 / 128, 0), "uint8": (1 / 128, 128), "int16": (1 / 32768, 0)}


def _since(int8: int, int16: int | None = None) -> dict[str, int]:
    return {"int8": int8} if int16 is None else {"int8": int8, "int16": int16}


def _has_groups_and_one_scale(weight: StoredWeight) -> bool:
    depths = {weight.subgraph.tensors[index].shape[-1:] for index in weight.op.inputs[:2]}
    return len(depths) > 1 and weight.encoding.endswith("/tensor")


def _splits_a_byte(weight: StoredWeight) -> bool:
    return math.prod(weight.shape[1:]) * weight.dtype.bits % 8 != 0


def _dense_version(op: Operator) -> int:
    return 6 if len(op.inputs) == 2 else 5 if op.option("keep_num_dims") else 1


def _transposed_version(op: Operator) -> int:
    return 4 if fused_activation(op) != "NONE" else 3 if op.input(3) != ABSENT else 1


def _resize_version(op: Operator) -> int:
    aligns = op.type == "RESIZE_NEAREST_NEIGHBOR" and op.option("align_corners")
    return 3 if aligns or op.option("half_pixel_centers") else 1


_OPERATORS = {
    # Layers with weights
    "CONV_2D": Support(
        _since(3, 4),
        int4_versions=_since(7),
        hybrid=_PLAIN,
        also_reads={"float32": _INT4, "int16": _INT4},
        trap=_has_groups_and_one_scale,
    ),
    "DEPTHWISE_CONV_2D": Support(_since(3, 5), int4_versions=_since(7), hybrid=("int8/channel",)),
    "TRANSPOSE_CONV": Support(
        _since(2, 2), option_version=_transposed_version, also_reads={"float32": _INT8}
    ),
    "FULLY_CONNECTED": Support(
        _since(4, 7),
        int4_versions=_since(10, 13),
        option_version=_dense_version,
        hybrid=(*_PLAIN, "int4/block"),
        also_reads={"float32": _INT2 + _INT4, "int8": _INT2, "int16": _INT2},
    ),
    "BATCH_MATMUL": Support(
        _since(2, 3), also_reads={"float32": _INT8}, trap=lambda weight: weight.position == 0
    ),
    "EMBEDDING_LOOKUP": Support(
        _since(1),
        weight_only=(*_PLAIN, "int4/block"),
        also_reads={"float32": _INT2 + _INT4},
        trap=_splits_a_byte,
    ),
    "GATHER": Support(_since(2, 4), also_reads={"float32": ("float16",)}),
    "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM": Support(
        _since(1), refuses=lstm.integer_obstacle, also_reads={"float32": ("int8/tensor",)}
    ),
    """BIDIRECTIONAL_SEQUENCE_LSTM RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN
    SVDF""": Support(also_reads={"float32": ("int8/tensor",)}),
    "DEQUANTIZE": Support(
        weight_only=("float16", "int16/tensor", *(f"{n}/{a}" for n in DEQUANTIZED for a in _AFFINE))
    ),
    # Operators with a rule for their scales
    "ADD": Support(_since(2, 3), options=_ANY_SCALES, limits_multiplier=True),
    "SUB": Support(_since(2, 5), options=_ANY_SCALES, limits_multiplier=True),
    "LOGISTIC SOFTMAX": Support(_since(2, 3), fixed_output=_ZERO_TO_ONE),
    "TANH": Support(_since(2, 3), fixed_output=_AROUND_ZERO),
    "L2_NORMALIZATION": Support(_since(2), fixed_output=_AROUND_ZERO),
    "LOG_SOFTMAX": Support(_since(2), fixed_output={"int8": (1 / 16, 127), "uint8": (1 / 16, 255)}),
    "AVERAGE_POOL_2D": Support(_since(2, 3), keeps_scale=True),
    "RESIZE_BILINEAR": Support(_since(2, 4), option_version=_resize_version, keeps_scale=True),
    "RESIZE_NEAREST_NEIGHBOR": Support(_since(2, 4), option_version=_resize_version),
    "CONCATENATION": Support(_since(2, 3), rescales=("uint8",)),
    # The rest, by version
    "EXPAND_DIMS RANK RESHAPE SELECT_V2 SHAPE SQUEEZE": Support(_since(1, 1)),
    "LEAKY_RELU": Support(_since(1, 2)),
    "GATHER_ND": Support(_since(1, 3)),
    "EXP LOG SELECT SPLIT_V STRIDED_SLICE SUM": Support(_since(2, 2)),
    """ABS MAX_POOL_2D MEAN MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RELU RELU6 RSQRT
    TOPK_V2""": Support(_since(2, 3)),
    """BATCH_TO_SPACE_ND MAXIMUM MINIMUM MUL SLICE SPACE_TO_BATCH_ND SPLIT
    UNPACK""": Support(_since(2, 4)),
    "TRANSPOSE": Support(_since(2, 5)),
    "BROADCAST_TO": Support(_since(3, 3)),
    "ELU HARD_SWISH PRELU RELU_0_TO_1 RELU_N1_TO_1": Support(_since(1)),
    "ARG_MAX ARG_MIN DEPTH_TO_SPACE GELU SPACE_TO_DEPTH SQUARED_DIFFERENCE": Support(_since(2)),
    "REVERSE_V2 TILE": Support(_since(3)),
}

LITERT = Target(
    name="litert",
    title="LiteRT",
    format="tflite",
    operators=by_type(_OPERATORS),
    weights=dict.fromkeys(
        ("int8", "int16"), ("int8/channel", "int8/tensor", "int4/channel", "int4/tensor")
    ),
    legacy_weights={"uint8": ("uint8/tensor",)},
    edge_types=("float32", "int8", "uint8", "int16"),
    requantizes=frozenset({("int8", "uint8"), ("uint8", "int8"), ("int16", "int8")}),
    # An int64 bias could be larger, but the kernels round a multiplier under 2**-31 to zero.
    bias_bits={"int8": 30, "int16": 30},
    usual_schemes={
        None: ("int4", "int4/block32", "int8", "float16"),
        **dict.fromkeys(("int8", "int16"), ("int4", "int8")),
    },
    offered_activations=("dynamic", "int8", "int16"),
    variable_types=("int8", "int16"),
    unfusable=("TANH", "SIGN_BIT"),
)
