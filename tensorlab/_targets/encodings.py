"""How a weight that we write reaches its layer: as it is, or through operators that decode it."""

from typing import Literal

import numpy as np

from tensorlab._core.data import TensorData, is_narrow
from tensorlab._core.dtypes import DType, TargetName
from tensorlab._core.graph import Operator, Subgraph
from tensorlab._core.quantization import Quantization
from tensorlab._ops.operators import rule_of
from tensorlab._ops.weights import StoredWeight, encoding_of
from tensorlab._targets import ONE, TARGETS
from tensorlab._targets.litert import DEQUANTIZED

Route = Literal["direct", "lookup", "DEQUANTIZE", "CAST", "BITCAST"]
"""The layer reads the codes itself; it becomes an EMBEDDING_LOOKUP; or operators decode them."""

# Layers with one weight, which can change its type without the others following.
SINGLE_WEIGHT_LAYERS = frozenset(
    {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "BATCH_MATMUL"}
    | {"GATHER", "EMBEDDING_LOOKUP"}
)

_CAST = {*DEQUANTIZED, "bfloat16", "int16", "uint16", "int32", "uint32", "int64"}
_LOOKED_UP = {"float8_e4m3fn", "float8_e5m2"}  # no kernel converts them, but they fit a table
_XNNPACK_BLOCK = 32


def takes_ggml(op: Operator, dtype: DType) -> bool:
    """Only ONE has these types, so its kernels decide whoever the target is."""
    return dtype.name in ONE.support(op).weight_only


def reads_directly(
    subgraph: Subgraph,
    op: Operator,
    position: int,
    data: TensorData,
    target: TargetName,
    *,
    dynamic: bool,
) -> bool:
    """Whether the target's kernel is right when it is handed these very codes."""
    q, operand = data.quantization, rule_of(op).operand(position)
    if q is None or operand.role != "weight" or operand.channel_axis is None:
        return False
    if data.dtype.kind == "ggml":
        return takes_ggml(op, data.dtype)
    weight = StoredWeight(subgraph, op, position, data.dtype, data.shape, q)
    row = TARGETS[target].support(op)
    listed = row.weight_only + row.hybrid if dynamic else row.weight_only
    if not weight.is_among(listed) or row.trap(weight) or not (q.scale > 0).all():
        return False
    if q.block_shape is not None:
        return _suits_xnnpack(q)
    if op.type == "EMBEDDING_LOOKUP":
        return data.dtype.bits == 8 or len(data.shape) == 2
    return not TARGETS[target].narrow_hybrid_weights or is_narrow(data)


def decoder_for(data: TensorData, target: TargetName) -> Route:
    """The operator that starts decoding. For a type that is only tried, it is a stand-in."""
    q, name = data.quantization, data.dtype.name
    if name in _LOOKED_UP and q is None:
        return "BITCAST"
    if name not in _CAST or (q is not None and (q.offset is not None or data.dtype.kind != "int")):
        return "DEQUANTIZE"
    if q is None or q.block_shape is not None:
        return "CAST"
    low, high = data.dtype.limits
    if ((q.zero_point < low) | (q.zero_point > high)).any():  # XNNPACK would refuse the model
        return "CAST"
    if TARGETS[target].is_device and not dequantizes(target, encoding_of(data.dtype, q)):
        return "CAST"
    plain_int16 = name == "int16" and q.axis is None and not q.zero_point.any()
    return "DEQUANTIZE" if name in DEQUANTIZED or plain_int16 else "CAST"


def dequantizes(target: TargetName, encoding: str) -> bool:
    return encoding in TARGETS[target].operators["DEQUANTIZE"].weight_only


def can_be_decoded(dtype: DType) -> bool:
    return dtype.name in {"float16", *_CAST, *_LOOKED_UP}


def _suits_xnnpack(blocks: Quantization) -> bool:
    with np.errstate(over="ignore"):
        are_halves = bool((blocks.scale.astype(np.float16) == blocks.scale).all())
    return are_halves and (blocks.block_size or 0) % _XNNPACK_BLOCK == 0
