"""One row per operator: what its operands are for, and how layouts and values pass through it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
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

    def axis_in(self, shape: tuple[int, ...]) -> int | None:
        """The channel axis counted from 0, if a tensor of this shape has it."""
        axis, rank = self.channel_axis, len(shape)
        return axis % rank if axis is not None and -rank <= axis < rank else None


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
    keeps_type: bool = False
    """Whether all inputs and the output have one type."""
    copies: bool = False
    """Whether each output value is one of the input values, so that kernels just move codes."""
    merges: bool = False
    """Whether the copied values come from several inputs."""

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

_LAYER = OperatorRule(output_layout="NHWC", affine=(0, 1, 2))
_ELEMENTWISE = OperatorRule(flow="broadcast")
_SPATIAL = OperatorRule((_IMAGE,), _PARAMETER, "NHWC")
_AXES_KEPT = OperatorRule((_DATA,), _PARAMETER, flow="same_rank")
_AXES_LOST = OperatorRule((_DATA,), _PARAMETER)
_MERGE = OperatorRule(copies=True, merges=True, keeps_type=True)

_ROWS = {
    # Layers with weights
    "CONV_2D": replace(_LAYER, inputs=(_IMAGE, _FILTER, _BIAS)),
    "DEPTHWISE_CONV_2D": replace(_LAYER, inputs=(_IMAGE, Operand("weight", "IHWO", 3), _BIAS)),
    "TRANSPOSE_CONV": OperatorRule(
        (_PARAMETER, _FILTER, _IMAGE, _BIAS), output_layout="NHWC", affine=(2, 1, 3)
    ),
    "FULLY_CONNECTED": OperatorRule((_DATA, _MATRIX, _BIAS), affine=(0, 1, 2)),
    "CONV_3D": OperatorRule((_VOLUME, Operand("weight", "DHWIO", 4), _BIAS), output_layout="NDHWC"),
    "CONV_3D_TRANSPOSE": OperatorRule(
        (_PARAMETER, Operand("weight", "DHWOI", 3), _VOLUME, _BIAS), output_layout="NDHWC"
    ),
    "BATCH_MATMUL": OperatorRule((_WEIGHT, Operand("weight", "...IO", -1))),
    "EMBEDDING_LOOKUP": OperatorRule((_PARAMETER, _TABLE), copies=True),
    "GATHER": OperatorRule((_TABLE, _PARAMETER), copies=True),
    "PRELU": OperatorRule((_DATA, _GAIN), flow="broadcast"),
    "INSTANCE_NORM": OperatorRule((_IMAGE, _GAIN, Operand("bias", "...C", -1)), flow="same_rank"),
    "RMS_NORM": OperatorRule((_DATA, _GAIN), flow="same_rank"),
    "BCQ_FULLY_CONNECTED": OperatorRule((_DATA, _WEIGHT, _WEIGHT, _BIAS, _PARAMETER)),
    "BCQ_GATHER": OperatorRule((_WEIGHT, _WEIGHT, _PARAMETER, _PARAMETER)),
    # Recurrent layers
    "GRU": OperatorRule((_DATA, _MATRIX, _BIAS, _MATRIX, _BIAS)),
    "SVDF": OperatorRule((_DATA, _MATRIX, _WEIGHT, _BIAS)),
    "RNN UNIDIRECTIONAL_SEQUENCE_RNN": OperatorRule((_DATA, _MATRIX, _MATRIX, _BIAS)),
    "BIDIRECTIONAL_SEQUENCE_RNN": OperatorRule(
        (_DATA, *[_MATRIX, _MATRIX, _BIAS, _DATA] * 2, _DATA), _MATRIX
    ),
    "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM": OperatorRule((_DATA, *_LSTM_CELL, _DATA, _DATA), _GAIN),
    "BIDIRECTIONAL_SEQUENCE_LSTM": OperatorRule((_DATA, *_LSTM_CELL * 2, *[_DATA] * 5), _MATRIX),
    # Element by element
    """ABS ATAN2 BITWISE_XOR CAST CEIL COMPLEX_ABS COS DENSIFY DEQUANTIZE ELU EQUAL EXP FAKE_QUANT
    FLOOR FLOOR_DIV FLOOR_MOD GELU GREATER GREATER_EQUAL HARD_SWISH IMAG L2_NORMALIZATION LEAKY_RELU
    LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX NEG NOT_EQUAL POW
    QUANTIZE REAL RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RIGHT_SHIFT ROPE ROUND RSQRT SIGN SIN SOFTMAX
    SQRT SQUARE TANH ZEROS_LIKE""": _ELEMENTWISE,
    "ADD ADD_N DIV MUL SQUARED_DIFFERENCE SUB": replace(_ELEMENTWISE, keeps_type=True),
    "MAXIMUM MINIMUM": replace(_MERGE, flow="broadcast"),
    "SELECT SELECT_V2": replace(_ELEMENTWISE, copies=True, merges=True),
    # Images
    "AVERAGE_POOL_2D L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION RESIZE_BILINEAR": _SPATIAL,
    """BATCH_TO_SPACE_ND DEPTH_TO_SPACE MAX_POOL_2D RESIZE_NEAREST_NEIGHBOR SPACE_TO_BATCH_ND
    SPACE_TO_DEPTH""": replace(_SPATIAL, copies=True),
    # Moving values about
    "CONCATENATION": replace(_MERGE, flow="same_rank"),
    "PACK": _MERGE,
    "UNPACK": OperatorRule(copies=True),
    "PADV2": replace(_AXES_KEPT, copies=True, merges=True),
    "TRANSPOSE": OperatorRule((_DATA, _PARAMETER), flow="permute", copies=True),
    "SPLIT": OperatorRule((_PARAMETER, _DATA), flow="same_rank", copies=True),
    """MIRROR_PAD PAD REDUCE_MAX REDUCE_MIN REVERSE_V2 SLICE SPLIT_V
    TILE""": replace(_AXES_KEPT, copies=True),
    """BROADCAST_TO EXPAND_DIMS GATHER_ND RESHAPE SQUEEZE STRIDED_SLICE
    TOPK_V2""": replace(_AXES_LOST, copies=True),
    # Reducing, and the rest
    "CUMSUM MEAN REDUCE_ALL REDUCE_ANY REDUCE_PROD REVERSE_SEQUENCE SUM": _AXES_KEPT,
    """ARG_MAX ARG_MIN DILATE MULTINOMIAL REDUCE_WINDOW RFFT2D SEGMENT_SUM UNSORTED_SEGMENT_MAX
    UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM""": _AXES_LOST,
    """DYNAMIC_UPDATE_SLICE NON_MAX_SUPPRESSION_V4
    NON_MAX_SUPPRESSION_V5""": OperatorRule((_DATA, _DATA), _PARAMETER),
    "SCATTER_ND": OperatorRule((_PARAMETER, _DATA, _PARAMETER)),
    """BROADCAST_ARGS FILL ONE_HOT RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RANGE
    SPARSE_TO_DENSE""": OperatorRule(rest=_PARAMETER),
}


def by_type(rows: Mapping[str, Row]) -> dict[str, Row]:
    """A row for each operator, from a table whose keys list the operators that share one."""
    table = {name: row for names, row in rows.items() for name in names.split()}
    assert len(table) == len(" ".join(rows).split()), "an operator has two rows"
    return table


RULES = by_type(_ROWS)
_UNKNOWN = OperatorRule()
_ADJOINT_MATMUL = replace(RULES["BATCH_MATMUL"], inputs=(_WEIGHT, Operand("weight", "...OI", -2)))


def fused_activation(op: Operator) -> str:
    return str(op.option("fused_activation_function", "NONE"))


def rule_of(op: Operator) -> OperatorRule:
    """The operator's row; an operator without one says nothing about its operands."""
    if op.type == "BATCH_MATMUL" and op.option("adjoint_rhs"):
        return _ADJOINT_MATMUL
    return RULES.get(op.type, _UNKNOWN)
