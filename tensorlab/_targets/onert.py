"""onert, ONE's own runtime, with its CPU backend. Most of its integer kernels are for uint8."""

from tensorlab._ops.lstm import OUTPUT_STATE
from tensorlab._ops.weights import StoredWeight
from tensorlab._targets import limits as say
from tensorlab._targets.calls import OUTPUT, Call
from tensorlab._targets.description import Target
from tensorlab._targets.limits import AVOIDED, REWRITTEN, constant, most_axes, refused, wrong
from tensorlab._targets.one import GGML, ONE
from tensorlab._targets.specification import Extras, kernels

_TYPES = {
    "float32 int8 uint8 int16 int32 int64 bool": "RANK SHAPE",
    "float32 int8 uint8 int32 int64 bool": "EXPAND_DIMS MUL RESHAPE SQUEEZE",
    "float32 int8 uint8 int32 int64": "ADD CONCATENATION DEPTH_TO_SPACE SUB",
    "float32 int8 uint8 int32": "ARG_MAX ARG_MIN",
    "float32 int8 uint8": """AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D PAD PADV2 QUANTIZE
        RESIZE_BILINEAR SOFTMAX""",
    "float32 uint8 int32 int64 bool": f"CAST {say.COMPARISONS}",
    "float32 uint8 int32 int64": "SPLIT SPLIT_V",
    "float32 uint8 int32": "GATHER MINIMUM SUM TRANSPOSE",
    "float32 uint8": """BATCH_TO_SPACE_ND FULLY_CONNECTED L2_NORMALIZATION LOGISTIC LOG_SOFTMAX
        MAXIMUM MAX_POOL_2D MEAN SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH TANH""",
    "float32 int32 int64": "FILL NEG STRIDED_SLICE",
    "float32 int32": """ADD_N BROADCAST_TO FLOOR_DIV PACK RANGE REDUCE_MAX REDUCE_PROD UNPACK
        ZEROS_LIKE""",
    "float32 int64": "FLOOR_MOD",
    "float32": """ABS BATCH_MATMUL COS DIV ELU EXP FLOOR GELU LEAKY_RELU LOG ONE_HOT POW RELU RELU6
        REVERSE_V2 RMS_NORM ROPE ROUND RSQRT SELECT SELECT_V2 SIN SQRT SQUARE SQUARED_DIFFERENCE
        TILE UNIDIRECTIONAL_SEQUENCE_LSTM""",
    "int8 uint8": "DEQUANTIZE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL REDUCE_ANY",
}


def _has_a_batch(weight: StoredWeight) -> bool:
    """A hybrid convolution of more than one image usually crashes."""
    call = Call(weight.op, weight.subgraph.tensors)
    return call.has(0) and call.shape(0)[:1] != (1,)


_EXTRAS: Extras = {
    "CONV_2D DEPTHWISE_CONV_2D": {
        "hybrid": ("int8/channel",),
        "trap": _has_a_batch,
        "also_reads": {"int8": ("int8/tensor", "int8/channel")},
    },
    "FULLY_CONNECTED": {"hybrid": ("int8/tensor",), "weight_only": GGML},
    "GATHER": {"weight_only": GGML},
    "DEQUANTIZE": {
        "weight_only": ("int8/tensor", "int8/tensor/asym", "uint8/tensor", "uint8/tensor/asym")
    },
    "LOGISTIC LOG_SOFTMAX SOFTMAX TANH": {"rescales": ("int8", "uint8")},
}

_CUSTOM = ("Erf", "TFLite_Detection_PostProcess")
_REDUCTIONS = "MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_PROD SUM"
_LAYERS = "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED"


def _drops_odd_axes(c: Call) -> bool:
    """From four axes to fewer, it checks for a few shapes. It takes no more than four."""
    before, after = c.shape(0), c.shape(OUTPUT)
    if len(before) != 4 or len(after) == 4:
        return len(before) > 4 or len(after) > len(before)
    batch, height, width, depth = before
    if len(after) == 3:
        flat = ((batch, height, 1), (batch, width, 1)) if depth == 1 else ()
        return after not in ((batch, height, width), *flat)
    return len(after) == 2 and after != (batch, depth)


def _reads_as_float(c: Call) -> bool:
    return c.dtype == "float32" and c.type(1) in ("int16", "float16")


_LIMITS = (
    wrong(
        "FULLY_CONNECTED",
        lambda c: c.weights == f"{'uint8' if c.dtype == 'uint8' else 'int8'}/channel",
        "the kernel applies the first channel's scale and zero point to all of its weights",
        f"{say.QUANTIZE_FOR_IT}, which gives this layer one scale.",
    ),
    wrong(
        "DEQUANTIZE",
        lambda c: c.weights in ("int8/channel", "uint8/channel"),
        "the kernel applies the first channel's scale to all channels",
        REWRITTEN,
    ),
    wrong(_LAYERS, _reads_as_float, "the kernel takes its 16-bit weights for float32"),
    wrong(
        "AVERAGE_POOL_2D MAX_POOL_2D RESIZE_BILINEAR",
        lambda c: c.grids_differ(0, OUTPUT),
        "the kernel does not rescale",
    ),
    refused(
        "MAXIMUM MINIMUM PAD PADV2 TRANSPOSE",
        lambda c: c.grids_differ(0, OUTPUT),
        "its input and output must have one scale and zero point",
        AVOIDED,
    ),
    wrong("CONV_2D", lambda c: c.shape(0)[3] != c.shape(1)[3], "it has groups", REWRITTEN),
    refused("CONV_2D DEPTHWISE_CONV_2D", say.has_no_bias, "the kernel needs a bias", REWRITTEN),
    refused("FULLY_CONNECTED", lambda c: len(c.op.inputs) < 3, "it needs 3 operands", REWRITTEN),
    refused(
        "CONV_2D DEPTHWISE_CONV_2D",
        lambda c: c.is_computed(1) and (c.dtype, c.op.type) == ("int8", "CONV_2D"),
        "its weights must be constant",
    ),
    refused(
        "CONV_2D DEPTHWISE_CONV_2D",
        lambda c: c.is_computed(1) and c.weights == "uint8/channel",
        "its weights must be constant",
    ),
    refused(f"ADD SUB MUL DIV {_LAYERS}", say.fuses_a_curve, "it fuses a TANH", REWRITTEN),
    wrong("CONCATENATION", say.fuses_anything, "the kernel leaves out its activation", REWRITTEN),
    wrong("ARG_MAX ARG_MIN", lambda c: c.dtype == "int8", "the kernel takes int8 for uint8"),
    wrong(
        "QUANTIZE",
        lambda c: (c.type(0), c.type(OUTPUT)) == ("float32", "int8"),
        "the kernel writes uint8 codes",
    ),
    refused(
        "QUANTIZE",
        lambda c: c.type(OUTPUT) not in {"int8", "uint8"} - {c.type(0)},
        "the kernel lacks this pair of types",
        AVOIDED,
    ),
    refused(
        "ADD DIV MUL SUB", lambda c: c.type(0) != c.type(OUTPUT), "its output has another type"
    ),
    refused(
        "ARG_MAX ARG_MIN",
        lambda c: c.option("output_type") != c.type(OUTPUT),
        "its options name another type than its output has",
    ),
    refused("FULLY_CONNECTED", lambda c: len(c.shape(0)) < 2, "its input is a vector", REWRITTEN),
    wrong(
        "FULLY_CONNECTED",
        lambda c: len(c.shape(OUTPUT)) > 2,
        "the kernel ignores keep_num_dims, so the operators after it get a matrix",
        REWRITTEN,
    ),
    refused("RESHAPE", lambda c: not c.has(1), "its shape must be an operand", REWRITTEN),
    refused("SELECT", lambda c: len(c.shape(0)) == 1 < c.rank, "its condition is a vector"),
    refused(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        lambda c: c.tensor(OUTPUT_STATE).is_variable or c.is_computed(2),
        "the kernel crashes on states that are variables",
    ),
    *say.OUT_OF_BOUNDS,
    *say.EMPTY_OR_TEXT,
    refused(
        "CAST",
        lambda c: c.type(OUTPUT) not in ("float32", "uint8", "int32", "int64", "bool"),
        "the kernel cannot give this type",
    ),
    say.CASTS_CODES,
    wrong(
        "RESIZE_BILINEAR",
        lambda c: c.dtype == "int8" and c.option("half_pixel_centers"),
        "the int8 kernel misplaces half-pixel centres",
    ),
    wrong("SPLIT_V", lambda c: True, "the kernel leaves its outputs unwritten", REWRITTEN),
    wrong("GATHER", lambda c: c.option("batch_dims"), "it has batch axes", say.CHANGE_THE_MODEL),
    wrong(
        "STRIDED_SLICE",
        lambda c: c.option("ellipsis_mask") or c.option("new_axis_mask"),
        "the kernel knows no ellipsis and no new axes",
        say.CHANGE_THE_MODEL,
    ),
    wrong("SUM", lambda c: c.dtype == "uint8", "a sum beyond the output's range wraps around"),
    refused(_REDUCTIONS, _drops_odd_axes, "it cannot drop these axes", REWRITTEN),
    refused("PAD PADV2", lambda c: c.type(1) != "int32", "its padding must be int32", REWRITTEN),
    refused("REVERSE_V2", lambda c: c.tensor(1).count > 1, "it can reverse only one axis"),
    refused("BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND", lambda c: c.rank != 4, "it needs 4 axes"),
    most_axes(6, ""),
    most_axes(4, "BATCH_MATMUL PAD PADV2 SQUARED_DIFFERENCE"),
    most_axes(4, f"MAXIMUM MINIMUM SELECT_V2 SLICE {say.COMPARISONS}", "wrong"),
    constant((1,), "axes", _REDUCTIONS),
    constant((1, 2, 3), "bounds", "STRIDED_SLICE"),
)

ONERT = Target(
    name="onert",
    title="onert",
    format="circle",
    operators=kernels(_TYPES, _EXTRAS),
    limits=_LIMITS,
    also_runs=lambda op: (
        op.custom_code in _CUSTOM if op.type == "CUSTOM" else op.type in ("IF", "WHILE")
    ),
    weights={"uint8": ("uint8/channel", "uint8/tensor")},
    edge_types=("float32", "uint8"),
    requantizes=frozenset(),
    bias_bits={"uint8": 30},
    usual_schemes={None: ("int8",), "uint8": ("uint8",)},
    offered_activations=("dynamic", "uint8"),
    unfusable=("TANH", "SIGN_BIT"),
    stand_ins={"int8": "uint8"},
    narrow_hybrid_weights=False,
    block_types=ONE.block_types,
    arithmetic=ONE.arithmetic,
    lowers=True,
    is_device=True,
    fixes_batch=True,
    reads_outside_buffers=False,
    severities={
        "dynamic-input": "error",
        "multiplier-too-large": None,
        "operator-order": "warning",
        "weight-range": "warning",
    },
)
