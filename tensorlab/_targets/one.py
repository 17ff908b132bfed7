"""ONE's toolchain: what its circle-quantizer writes, with the same numbers."""

from tensorlab._ops.operators import by_type
from tensorlab._targets.calls import Call
from tensorlab._targets.description import Arithmetic, Support, Target
from tensorlab._targets.limits import AVOIDED, refused
from tensorlab._targets.litert import LITERT

_BOTH = ("uint8", "int16")
_CHANNELS = ("int4/channel", "int8/channel", "int16/channel")
GGML = ("ggml_q4_0", "ggml_q4_1", "ggml_q8_0", "ggml_q8_1")

_OPERATORS = {
    "CONV_2D DEPTHWISE_CONV_2D": Support(_BOTH, weight_only=_CHANNELS),
    "FULLY_CONNECTED": Support(
        _BOTH, weight_only=_CHANNELS + GGML, hybrid=("int8/tensor", "int4/block")
    ),
    "GATHER": Support(_BOTH, keeps_scale=True, weight_only=GGML),
    "SPLIT SPLIT_V STRIDED_SLICE UNPACK": Support(_BOTH, keeps_scale=True),
    "RESHAPE TRANSPOSE": Support(_BOTH, keeps_scale=True, backward=True),
    "CONCATENATION ONE_HOT PACK PADV2": Support(_BOTH, backward=True),
    "CEIL FLOOR FLOOR_DIV FLOOR_MOD": Support(_BOTH, whole_scale=True),
    "INSTANCE_NORM PRELU RMS_NORM": Support(_BOTH, scale_per_value=True),
    "LOGISTIC": Support(_BOTH, fixed_output={"uint8": (1 / 256, 0), "int16": (1 / 32768, 0)}),
    "SOFTMAX": Support(_BOTH, fixed_output={"uint8": (1 / 255, 0), "int16": (1 / 32767, 0)}),
    "TANH": Support(_BOTH, fixed_output={"uint8": (2 / 256, 128), "int16": (1 / 32768, 0)}),
    """ABS ADD ADD_N ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_TO COS
    CUMSUM DEPTH_TO_SPACE DIV ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS GATHER_ND GELU GREATER
    GREATER_EQUAL HARD_SWISH L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL
    LOCAL_RESPONSE_NORMALIZATION LOG LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG
    NOT_EQUAL PAD POW RANK REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 ROPE ROUND RSQRT SELECT
    SELECT_V2 SHAPE SIN SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SQRT SQUARE SQUARED_DIFFERENCE
    SQUEEZE SUB SUM TILE TOPK_V2 TRANSPOSE_CONV ZEROS_LIKE""": Support(_BOTH),
}


def _is_integer(c: Call) -> bool:
    """Its quantizer takes these operators, so they return to float only after calibration."""
    return c.dtype in _BOTH and bool(c.ranges or not c.planned)


ONE = Target(
    name="one",
    title="ONE",
    format="circle",
    operators=by_type(_OPERATORS),
    limits=(
        refused("LOG ROUND SIN", _is_integer, "ONE's importer takes it only in float", AVOIDED),
    ),
    measured_types=(),
    also_runs=lambda op: True,
    weights={"uint8": ("uint8/channel", "uint8/tensor"), "int16": ("int16/channel",)},
    edge_types=("float32", "uint8", "int16"),
    requantizes=frozenset({("uint8", "int16"), ("int16", "uint8")}),
    bias_bits={"uint8": 30, "int16": 62},
    usual_schemes={
        None: ("int4", "int8", "int16"),
        **dict.fromkeys(("uint8", "int16"), ("uint8", "int16")),
    },
    offered_activations=("uint8", "int16"),
    copies_codes=False,
    conversions_follow_source=True,
    narrow_hybrid_weights=False,
    block_types=("ggml_q4_0", "ggml_q8_0"),
    arithmetic=Arithmetic(scale_floors=(1e-5, 1e-8), nudges=True, by_inverse=True),
    calibration="percentile",
    cuts_ranges=False,
    rounds_before_calibrating=True,
    imports_from=LITERT,
    siblings=("onert",),
    severities={
        "operator-order": "warning",
        "multiplier-too-large": "warning",
        "weight-range": "warning",
        "fixed-output-tflite": "warning",
        "weight-range-int16": None,
        "weight-encoding": None,
    },
)
