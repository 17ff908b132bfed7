"""One row per operator: what its operands are for, and how layouts and scales pass through it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from tensorlab._core.graph import Operator, Role

Row = TypeVar("Row")


@dataclass(frozen=True, slots=True)
class Operand:
    role: Role = "constant"
    """What a constant in this position is."""
    layout: str = ""
    """The names of the axes. A leading `...` names the last axes of a tensor of any rank."""
    channel_axis: int | None = None
    """The axis that per-channel scales must run along; negative counts from the end."""


@dataclass(frozen=True, slots=True)
class OneRule:
    """What ONE's circle-quantizer does with an operator."""

    quantizes: bool = False
    backward: bool = False
    """Whether inputs that nothing else reads take the output's parameters."""
    forward: bool = False
    """Whether the outputs take the input's parameters."""
    fixed_output: Mapping[str, tuple[float, int]] = field(default_factory=dict)
    whole_scale: bool = False
    """Whether the output's scale is rounded to a whole number."""
    scale_per_value: bool = False
    """Whether, per channel, each value of a constant is stored as its own scale."""


@dataclass(frozen=True, slots=True)
class OperatorRule:
    inputs: tuple[Operand, ...] = ()
    rest: Operand = Operand()
    """The operand at every position beyond `inputs`."""
    output_layout: str = ""
    flow: Literal["none", "broadcast", "same_rank", "permute"] = "none"
    """How axis names pass between the operands that are not parameters and the outputs."""
    affine: tuple[int, int, int] | None = None
    """The positions of input, weight and bias, where bias scale = input scale * weight scale."""
    keeps_scale: bool = False
    """Whether the TFLite specification wants the same parameters in and out."""
    fixed_output: Mapping[str, tuple[float, int]] = field(default_factory=dict)
    """The output's scale and zero point that the TFLite specification fixes, by type."""
    copies: bool = False
    """Whether each output value is one of the input values, so that kernels just move codes."""
    merges: bool = False
    """Whether the copied values come from several inputs."""
    versions: Mapping[str, int] = field(default_factory=dict)
    """LiteRT's integer kernels: the operator version that each type of activation needs."""
    int4_versions: Mapping[str, int] = field(default_factory=dict)
    """The same, for the kernels that take int4 weights."""
    one: OneRule = OneRule()

    def operand(self, position: int) -> Operand:
        return self.inputs[position] if position < len(self.inputs) else self.rest


_DATA = Operand()
_PARAMETER = Operand("parameter")
_WEIGHT = Operand("weight")
_IMAGE = Operand(layout="NHWC")
_VOLUME = Operand(layout="NDHWC")
_BIAS = Operand("bias", "...O", -1)
_MATRIX = Operand("weight", "OI", 0)
_FILTER = Operand("weight", "OHWI", 0)
_GAIN = Operand("weight", "...C", -1)
_TABLE = Operand("weight", "", 0)
_LSTM_CELL = (*[_MATRIX] * 8, *[_GAIN] * 3, *[_BIAS] * 4, _MATRIX, _BIAS)

RULES: dict[str, OperatorRule] = {}


def _rule(types: str, *inputs: Operand, like: OperatorRule | None = None, **fields: object) -> None:
    rule = replace(like or OperatorRule(inputs), **fields)  # type: ignore[arg-type]
    RULES.update(dict.fromkeys(types.split(), rule))


def _amend(types: str, **fields: object) -> None:
    for name in types.split():
        RULES[name] = replace(RULES.get(name, OperatorRule()), **fields)  # type: ignore[arg-type]


def _one(types: str, **fields: object) -> None:
    for name in types.split():
        rule = RULES.get(name, OperatorRule()).one
        _amend(name, one=replace(rule, quantizes=True, **fields))  # type: ignore[arg-type]


def _litert(types: str, **versions: int) -> None:
    _amend(types, versions=versions)


_ELEMENTWISE = OperatorRule(flow="broadcast")
_SPATIAL = OperatorRule((_IMAGE,), _PARAMETER, "NHWC")
_AXES_KEPT = OperatorRule((_DATA,), _PARAMETER, flow="same_rank")
_AXES_LOST = OperatorRule((_DATA,), _PARAMETER)

# Layers with weights
_rule("CONV_2D", _IMAGE, _FILTER, _BIAS, output_layout="NHWC", affine=(0, 1, 2))
_rule(
    "DEPTHWISE_CONV_2D", _IMAGE, Operand("weight", "IHWO", 3), _BIAS,
    output_layout="NHWC", affine=(0, 1, 2),
)  # fmt: skip
_rule("TRANSPOSE_CONV", _PARAMETER, _FILTER, _IMAGE, _BIAS, output_layout="NHWC", affine=(2, 1, 3))
_rule("FULLY_CONNECTED", _DATA, _MATRIX, _BIAS, affine=(0, 1, 2))
_rule("CONV_3D", _VOLUME, Operand("weight", "DHWIO", 4), _BIAS, output_layout="NDHWC")
_rule(
    "CONV_3D_TRANSPOSE", _PARAMETER, Operand("weight", "DHWOI", 3), _VOLUME, _BIAS,
    output_layout="NDHWC",
)  # fmt: skip
_rule("BATCH_MATMUL", _WEIGHT, Operand("weight", "...IO", -1))
_rule("EMBEDDING_LOOKUP", _PARAMETER, _TABLE)
_rule("GATHER", _TABLE, _PARAMETER, keeps_scale=True)
_rule("PRELU", _DATA, _GAIN, flow="broadcast")
_rule("INSTANCE_NORM", _IMAGE, _GAIN, Operand("bias", "...C", -1), flow="same_rank")
_rule("RMS_NORM", _DATA, _GAIN, flow="same_rank")
_rule("ROPE", flow="broadcast")
_rule("BCQ_FULLY_CONNECTED", _DATA, _WEIGHT, _WEIGHT, _BIAS, _PARAMETER)
_rule("BCQ_GATHER", _WEIGHT, _WEIGHT, _PARAMETER, _PARAMETER)

# Recurrent layers
_rule("GRU", _DATA, _MATRIX, _BIAS, _MATRIX, _BIAS)
_rule("SVDF", _DATA, _MATRIX, _WEIGHT, _BIAS)
_rule("RNN UNIDIRECTIONAL_SEQUENCE_RNN", _DATA, _MATRIX, _MATRIX, _BIAS)
_rule(
    "BIDIRECTIONAL_SEQUENCE_RNN", _DATA, *[_MATRIX, _MATRIX, _BIAS, _DATA] * 2, _DATA, rest=_MATRIX
)
_rule("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", _DATA, *_LSTM_CELL, _DATA, _DATA, rest=_GAIN)
_rule("BIDIRECTIONAL_SEQUENCE_LSTM", _DATA, *_LSTM_CELL * 2, *[_DATA] * 5, rest=_MATRIX)

# Element by element
_rule(
    """ABS ADD ADD_N ATAN2 BITWISE_XOR CAST CEIL COMPLEX_ABS COS DENSIFY DEQUANTIZE DIV ELU EQUAL
    EXP FAKE_QUANT FLOOR FLOOR_DIV FLOOR_MOD GELU GREATER GREATER_EQUAL HARD_SWISH IMAG LEAKY_RELU
    LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR MUL NEG NOT_EQUAL POW QUANTIZE REAL RELU
    RELU6 RELU_0_TO_1 RELU_N1_TO_1 RIGHT_SHIFT ROUND RSQRT SELECT SELECT_V2 SIGN SIN SQRT SQUARE
    SQUARED_DIFFERENCE SUB ZEROS_LIKE""",
    like=_ELEMENTWISE,
)
_rule("MAXIMUM MINIMUM", like=_ELEMENTWISE, keeps_scale=True)
_rule(
    "LOGISTIC SOFTMAX",
    like=_ELEMENTWISE,
    fixed_output={"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (1 / 32768, 0)},
)
_rule(
    "TANH L2_NORMALIZATION",
    like=_ELEMENTWISE,
    fixed_output={"int8": (1 / 128, 0), "uint8": (1 / 128, 128), "int16": (1 / 32768, 0)},
)
_rule(
    "LOG_SOFTMAX",
    like=_ELEMENTWISE,
    fixed_output={"int8": (16 / 256, 127), "uint8": (16 / 256, 255)},
)

# Images
_rule(
    """AVERAGE_POOL_2D MAX_POOL_2D RESIZE_BILINEAR SPACE_TO_DEPTH SPACE_TO_BATCH_ND
    BATCH_TO_SPACE_ND""",
    like=_SPATIAL,
    keeps_scale=True,
)
_rule(
    "L2_POOL_2D RESIZE_NEAREST_NEIGHBOR DEPTH_TO_SPACE LOCAL_RESPONSE_NORMALIZATION", like=_SPATIAL
)

# Moving and reducing
_rule("TRANSPOSE", _DATA, _PARAMETER, flow="permute", keeps_scale=True)
_rule("CONCATENATION", flow="same_rank", keeps_scale=True)
_rule("PAD PADV2 SLICE", like=_AXES_KEPT, keeps_scale=True)
_rule(
    """MIRROR_PAD TILE REVERSE_V2 REVERSE_SEQUENCE CUMSUM SPLIT_V MEAN SUM REDUCE_MAX REDUCE_MIN
    REDUCE_PROD REDUCE_ANY REDUCE_ALL""",
    like=_AXES_KEPT,
)
_rule("SPLIT", _PARAMETER, _DATA, flow="same_rank")
_rule("RESHAPE SQUEEZE", like=_AXES_LOST, keeps_scale=True)
_rule(
    """STRIDED_SLICE EXPAND_DIMS BROADCAST_TO GATHER_ND ARG_MAX ARG_MIN TOPK_V2 SEGMENT_SUM RFFT2D
    UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN DILATE
    MULTINOMIAL REDUCE_WINDOW""",
    like=_AXES_LOST,
)
_rule(
    "DYNAMIC_UPDATE_SLICE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5",
    _DATA,
    _DATA,
    rest=_PARAMETER,
)
_rule("SCATTER_ND", _PARAMETER, _DATA, _PARAMETER)
_rule(
    "FILL RANGE ONE_HOT SPARSE_TO_DENSE BROADCAST_ARGS RANDOM_UNIFORM RANDOM_STANDARD_NORMAL",
    rest=_PARAMETER,
)

# Operators that only move values about
_amend("CONCATENATION PACK PADV2 MAXIMUM MINIMUM SELECT SELECT_V2", copies=True, merges=True)
_amend(
    """BATCH_TO_SPACE_ND BROADCAST_TO DEPTH_TO_SPACE EMBEDDING_LOOKUP EXPAND_DIMS GATHER GATHER_ND
    MAX_POOL_2D MIRROR_PAD PAD REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_NEAREST_NEIGHBOR REVERSE_V2
    SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TOPK_V2
    TRANSPOSE UNPACK""",
    copies=True,
)

# LiteRT's integer kernels. Comparisons are left out: they go wrong at very fine or coarse scales.
_litert("BROADCAST_TO", int8=3, int16=3)
_litert("CONV_2D", int8=3, int16=4)
_litert("DEPTHWISE_CONV_2D", int8=3, int16=5)
_litert("FULLY_CONNECTED", int8=4, int16=7)
_litert("TRANSPOSE_CONV EXP LOG", int8=2, int16=2)
_litert("SUB TRANSPOSE", int8=2, int16=5)
_litert(
    """BATCH_TO_SPACE_ND GATHER MAXIMUM MINIMUM MUL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE
    SPACE_TO_BATCH_ND SPLIT UNPACK""",
    int8=2,
    int16=4,
)
_litert(
    """ABS ADD AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD PACK
    PAD PADV2 REDUCE_MAX REDUCE_MIN RELU RELU6 RSQRT SOFTMAX TANH TOPK_V2""",
    int8=2,
    int16=3,
)
_litert("SELECT SPLIT_V STRIDED_SLICE SUM", int8=2, int16=2)
_litert("EXPAND_DIMS RANK RESHAPE SELECT_V2 SHAPE SQUEEZE", int8=1, int16=1)
_litert("GATHER_ND", int8=1, int16=3)
_litert("LEAKY_RELU", int8=1, int16=2)
_litert("REVERSE_V2 TILE", int8=3)
_litert(
    """ARG_MAX ARG_MIN DEPTH_TO_SPACE GELU L2_NORMALIZATION LOG_SOFTMAX SPACE_TO_DEPTH
    SQUARED_DIFFERENCE""",
    int8=2,
)
_litert("ELU EMBEDDING_LOOKUP HARD_SWISH PRELU RELU_0_TO_1 RELU_N1_TO_1", int8=1)
_amend("CONV_2D DEPTHWISE_CONV_2D", int4_versions={"int8": 7})
_amend("FULLY_CONNECTED", int4_versions={"int8": 10, "int16": 13})

# ONE's quantizer
_one(" ".join(name for name, rule in RULES.items() if rule.versions))
_one(
    """ADD_N COS CUMSUM DIV EQUAL GREATER GREATER_EQUAL L2_POOL_2D LESS LESS_EQUAL
    LOCAL_RESPONSE_NORMALIZATION NEG NOT_EQUAL POW REDUCE_PROD REVERSE_SEQUENCE ROPE ROUND SIN SQRT
    SQUARE ZEROS_LIKE"""
)
_one("CONCATENATION ONE_HOT PACK PADV2 RESHAPE TRANSPOSE", backward=True)
_one("GATHER RESHAPE SPLIT SPLIT_V STRIDED_SLICE TRANSPOSE UNPACK", forward=True)
_one("CEIL FLOOR FLOOR_DIV FLOOR_MOD", whole_scale=True)
_one("INSTANCE_NORM PRELU RMS_NORM", scale_per_value=True)
_one("LOGISTIC", fixed_output={"uint8": (1 / 256, 0), "int16": (1 / 32768, 0)})
_one("SOFTMAX", fixed_output={"uint8": (1 / 255, 0), "int16": (1 / 32767, 0)})
_one("TANH", fixed_output={"uint8": (2 / 256, 128), "int16": (1 / 32768, 0)})

_UNKNOWN = OperatorRule()
_ADJOINT_MATMUL = replace(RULES["BATCH_MATMUL"], inputs=(_WEIGHT, Operand("weight", "...OI", -2)))


def by_type(rows: Mapping[str, Row]) -> dict[str, Row]:
    """A row for each operator, from a table whose keys list the operators that share one."""
    table = {name: row for names, row in rows.items() for name in names.split()}
    assert len(table) == len(" ".join(rows).split()), "an operator has two rows"
    return table


def fused_activation(op: Operator) -> str:
    return str(op.option("fused_activation_function", "NONE"))


def rule_of(op: Operator) -> OperatorRule:
    """The operator's row; an operator without one says nothing about its operands."""
    if op.type == "BATCH_MATMUL" and op.option("adjoint_rhs"):
        return _ADJOINT_MATMUL
    return RULES.get(op.type, _UNKNOWN)
