"""TFLite Micro, with its portable kernels. It ignores operator versions."""

from tensorlab._ops.lstm import integer_obstacle, variants
from tensorlab._targets import limits as say
from tensorlab._targets.calls import OUTPUT, Call
from tensorlab._targets.description import Target
from tensorlab._targets.limits import AVOIDED, REWRITTEN, constant, most_axes, refused, wrong
from tensorlab._targets.specification import Extras, kernels

_TYPES = {
    "float32 int8 uint8 int16 int32 int64 bool": "BROADCAST_TO RESHAPE REVERSE_V2 SHAPE SQUEEZE",
    "float32 int8 uint8 int16 int32": "QUANTIZE",
    "float32 int8 int16 int32 int64 bool": "CONCATENATION",
    "float32 int8 int16 int32 int64": "GREATER MAXIMUM MINIMUM PACK",
    "float32 int8 int16 int32 bool uint32": "CAST",
    "float32 int8 int16 int32 bool": "SLICE STRIDED_SLICE",
    "float32 int8 int16 int32": """ADD DYNAMIC_UPDATE_SLICE MUL PAD PADV2 SPLIT SPLIT_V
        SQUARED_DIFFERENCE SUB UNPACK""",
    "float32 int8 int16": """ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS
        FULLY_CONNECTED LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN RELU RELU6 RESIZE_NEAREST_NEIGHBOR
        RSQRT SELECT_V2 SOFTMAX SUM TANH TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM""",
    "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL",
    "float32 int8 int32 int64": "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE",
    "float32 int8 int32": "DIV FILL",
    "float32 int8": """ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU
        EMBEDDING_LOOKUP GATHER GATHER_ND HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD PRELU
        REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SPACE_TO_BATCH_ND SPACE_TO_DEPTH SVDF""",
    "float32": "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE",
    "int8 uint8 int16": "DEQUANTIZE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
}

_EXTRAS: Extras = {
    "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED": {"int4": ("int8",)},
    "EMBEDDING_LOOKUP": {"weight_only": ("int8/tensor",)},
    "DEQUANTIZE": {
        "weight_only": ("int8/tensor", "int8/tensor/asym", "uint8/tensor/asym", "int16/tensor"),
        "also_reads": {"float32": ("uint8/tensor",)},
    },
    # Its kernel only clamps the codes. Clamping the input's grid too loses nothing.
    "RELU6": {"keeps_scale": True, "backward": True},
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {"refuses": integer_obstacle},
    "SVDF": {"avoided": "its state would have to be calibrated"},
}

_ANY_TYPE = "ASSIGN_VARIABLE BROADCAST_ARGS CALL_ONCE IF READ_VARIABLE VAR_HANDLE WHILE"
_CUSTOM = """BasicClassifier CIRCULAR_BUFFER SignalDelay SignalEnergy SignalFftAutoScale
    SignalFilterBank SignalFilterBankLog SignalFilterBankSpectralSubtraction
    SignalFilterBankSquareRoot SignalFramer SignalIrfft SignalOverlapAdd SignalPCAN SignalRfft
    SignalStacker SignalWindow TFLM_DECODE TFLite_Detection_PostProcess ethos-u"""

_QUANTIZES = {
    "float32": ("int8", "int16"),
    "int8": ("int8", "uint8", "int16", "int32"),
    "uint8": ("int8",),
    "int16": ("int8", "int16", "int32"),
    "int32": ("int8", "int16"),
}
_BY_CHANNEL = ("int8/channel", "uint8/channel", "int16/channel")


def _is_misdeclared(c: Call) -> bool:
    """It never resizes, so the placeholder in a dynamic axis must be the real size."""
    if c.op.type == "RESHAPE":
        return c.tensor(0).count != c.tensor(OUTPUT).count and -1 not in c.shape(OUTPUT)
    sides = zip(c.shape(0), c.values(1)[::2], c.values(1)[1::2], strict=True)
    return tuple(map(sum, sides)) != c.shape(OUTPUT)


def _pads_codes(c: Call) -> bool:
    """The quantizer's grids have a zero point, as a rule."""
    is_shifted = c.planned or c.zero_point(OUTPUT)
    return c.dtype == "int8" and bool(is_shifted) and (c.is_computed(2) or any(c.values(2)))


_LIMITS = (
    wrong(
        "DEQUANTIZE EMBEDDING_LOOKUP",
        lambda c: c.type(OUTPUT) == "float32" and c.weights in _BY_CHANNEL,
        "the kernel applies the first channel's scale to all channels",
        REWRITTEN,
    ),
    wrong(
        "GATHER",
        lambda c: c.type(OUTPUT) == "float32" and c.type(0) == "int8",
        "the kernel copies the table's codes into its float output",
    ),
    refused(
        "FULLY_CONNECTED",
        lambda c: c.weights == "int4/channel",
        "its int4 weights can have only one scale",
        AVOIDED,
    ),
    wrong(
        "FULLY_CONNECTED CONV_2D DEPTHWISE_CONV_2D",
        lambda c: c.tensor(1).sparsity,
        "the kernel takes its sparse weights for dense ones",
    ),
    wrong(
        "FULLY_CONNECTED",
        lambda c: c.option("weights_format", "DEFAULT") != "DEFAULT",
        "the kernel does not know that its weights are shuffled",
        REWRITTEN,
    ),
    wrong("FULLY_CONNECTED", say.fuses_a_curve, "the kernel leaves out its activation", REWRITTEN),
    refused("DEPTHWISE_CONV_2D", say.has_no_bias, "the kernel crashes without a bias", REWRITTEN),
    refused(
        "QUANTIZE",
        lambda c: c.type(OUTPUT) not in _QUANTIZES[c.type(0)],
        "the kernel lacks this pair of types",
        "Give the model int8 or int16 inputs and outputs, with input_type= and output_type=.",
    ),
    refused(
        "CAST",
        lambda c: c.type(OUTPUT) not in ("float32", "int8", "int16", "int32", "uint32", "bool"),
        "the kernel cannot give this type",
    ),
    refused("SOFTMAX", lambda c: c.dtype == "int8" and not c.option("beta"), "its beta is 0"),
    wrong("RELU6", lambda c: c.grids_differ(0, OUTPUT), "the kernel does not rescale"),
    wrong(
        "LOGISTIC TANH",
        lambda c: c.dtype == "int8" and c.scale(0) >= 8,
        "its input's scale is too coarse for the int8 kernel",
    ),
    wrong("SPACE_TO_BATCH_ND", _pads_codes, "the kernel pads with code 0, not zero", REWRITTEN),
    wrong(
        "ADD_N CUMSUM ZEROS_LIKE",
        lambda c: c.dtype == "int8" and (c.planned or c.zero_point(OUTPUT) or c.zero_point(0)),
        "the kernel mishandles zero points",
    ),
    refused(
        "ADD_N",
        lambda c: any(c.grids_differ(0, at) for at in range(len(c.op.inputs))),
        "its inputs must have one scale and zero point",
        REWRITTEN,
    ),
    refused(
        "ARG_MAX ARG_MIN",
        lambda c: c.type(OUTPUT) != "int32",
        "the kernel gives only int32",
        REWRITTEN,
    ),
    refused(
        "ARG_MAX ARG_MIN GATHER GATHER_ND PAD PADV2",
        lambda c: c.type(1) != "int32",
        "its second operand must be int32",
        REWRITTEN,
    ),
    refused(
        "CONCATENATION", lambda c: len(c.op.inputs) > 10, "it joins over 10 tensors", REWRITTEN
    ),
    refused(
        "STRIDED_SLICE",
        lambda c: c.option("ellipsis_mask") or c.option("new_axis_mask"),
        "the kernel knows no ellipsis and no new axes",
    ),
    refused(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        lambda c: "no input gate" in variants(c.op) or c.type(0) == "float32" != c.type(2),
        "the kernel needs an input gate, and float weights for a float input",
    ),
    wrong(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        lambda c: variants(c.op),
        "the kernel ignores peepholes, projections and layer normalization",
        say.CHANGE_THE_MODEL,
    ),
    refused(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        lambda c: c.planned == "int16",
        "the quantizer has only an int8 form of it",
    ),
    refused("PRELU", lambda c: c.rank > 4 and c.dtype == "float32", "it has 5 axes", REWRITTEN),
    refused(
        "",
        lambda c: c.op.type != "CUSTOM" and c.op.custom_options is not None,
        "it is a builtin operator with custom options",
        REWRITTEN,
    ),
    refused("PAD PADV2 RESHAPE", _is_misdeclared, "its declared shapes disagree", say.FIX_SIZES),
    *say.EMPTY_OR_TEXT,
    most_axes(4, "L2_NORMALIZATION STRIDED_SLICE"),
    most_axes(5, "BROADCAST_TO SLICE TRANSPOSE"),
    most_axes(6, "CONCATENATION"),
    constant((0,), "axis", "SPLIT"),
    constant((0,), "shape", "FILL"),
    constant((1,), "second operand", "EXPAND_DIMS PAD PADV2 TRANSPOSE"),
    constant((1,), "size", "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"),
    constant((1, 2, 3), "bounds", "STRIDED_SLICE"),
    *say.TFLITE_KERNELS,
)

TFLM = Target(
    name="tflm",
    title="TFLite Micro",
    format="tflite",
    operators=kernels(_TYPES, _EXTRAS),
    limits=_LIMITS,
    also_runs=lambda op: (
        op.custom_code in _CUSTOM.split() if op.type == "CUSTOM" else op.type in _ANY_TYPE.split()
    ),
    weights={
        "int8": ("int8/channel", "int8/tensor", "int4/channel", "int4/tensor"),
        "int16": ("int8/channel", "int8/tensor"),
    },
    edge_types=("float32", "int8", "uint8", "int16"),
    requantizes=frozenset((held, to) for held, types in _QUANTIZES.items() for to in types),
    bias_bits={"int8": 30, "int16": 30},
    usual_schemes={None: ("int8",), "int8": ("int4", "int8"), "int16": ("int8",)},
    offered_activations=("int8", "int16"),
    variable_types=("int8", "int16"),
    unfusable=("TANH", "SIGN_BIT"),
    lowers=True,
    is_device=True,
    micro=True,
    reads_outside_buffers=False,
    kernels="tflm",
    severities={
        "multiplier-too-large": None,
        "operator-version": None,
        "weight-range": "warning",
    },
)
