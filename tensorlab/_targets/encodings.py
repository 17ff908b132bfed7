"""Which kernels read which stored weights, and compute the right result from them.

The tables list what is known to work. Much of the rest runs too and is silently wrong: on LiteRT,
blocks in a convolution, any integer table in GATHER, float16 in EMBEDDING_LOOKUP, and zero points
in a hybrid kernel.
"""

from typing import Literal

import numpy as np

from tensorlab._core.data import TensorData, is_narrow
from tensorlab._core.dtypes import DType, Target
from tensorlab._core.graph import Operator, Subgraph
from tensorlab._ops.operators import rule_of

Route = Literal["direct", "lookup", "DEQUANTIZE", "CAST", "BITCAST"]
"""The layer reads the codes itself; it becomes an EMBEDDING_LOOKUP; or operators decode them."""

Kernels = dict[str, set[str]]

_ONE_CHANNELS = {"int4/channel", "int8/channel", "int16/channel"}
_GGML = {"ggml_q4_0/block", "ggml_q4_1/block", "ggml_q8_0/block", "ggml_q8_1/block"}
_PLAIN = {"int8/tensor", "int8/channel", "int4/channel"}

_WEIGHTS_ONLY: dict[Target, Kernels] = {
    "one": {
        "CONV_2D": _ONE_CHANNELS,
        "DEPTHWISE_CONV_2D": _ONE_CHANNELS,
        "FULLY_CONNECTED": _ONE_CHANNELS | _GGML,
        "GATHER": _GGML,
    },
    "litert": {"EMBEDDING_LOOKUP": _PLAIN | {"int4/block"}},
}
_HYBRID: dict[Target, Kernels] = {
    "one": {"FULLY_CONNECTED": {"int8/tensor", "int4/block"}},
    "litert": {
        "CONV_2D": _PLAIN,
        "DEPTHWISE_CONV_2D": {"int8/channel"},
        "FULLY_CONNECTED": _PLAIN | {"int4/block"},
    },
}

# Layers with one weight, which can change its type without the others following.
SINGLE_WEIGHT_LAYERS = frozenset(
    {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "BATCH_MATMUL"}
    | {"GATHER", "EMBEDDING_LOOKUP"}
)

DEQUANTIZED = {"float16", "int2", "int4", "uint4", "int8", "uint8"}
_CAST = (DEQUANTIZED - {"float16"}) | {"bfloat16", "int16", "uint16", "int32", "uint32", "int64"}
_LOOKED_UP = {"float8_e4m3fn", "float8_e5m2"}  # no kernel converts them, but they fit a table
_XNNPACK_BLOCK = 32


def takes_ggml(op: Operator, dtype: DType) -> bool:
    """Only ONE has these types, so its kernels decide whoever the target is."""
    return f"{dtype}/block" in _WEIGHTS_ONLY["one"].get(op.type, ())


def reads_directly(
    subgraph: Subgraph,
    op: Operator,
    position: int,
    data: TensorData,
    target: Target,
    *,
    dynamic: bool,
) -> bool:
    """Whether the target's kernel is right when it is handed these very codes."""
    q, operand = data.quantization, rule_of(op).operand(position)
    if q is None or operand.role != "weight" or operand.channel_axis is None:
        return False
    if data.dtype.kind == "ggml":
        return takes_ggml(op, data.dtype)
    channels = data.shape[operand.channel_axis] if operand.channel_axis < len(data.shape) else 0
    if q.block_shape is not None:
        granularity = "block"
    elif q.axis == operand.channel_axis or (q.axis is None and channels == 1):
        granularity = "channel"
    else:
        granularity = "tensor" if q.axis is None else "other"
    if op.type == "CONV_2D" and granularity == "tensor" and is_grouped(subgraph, op):
        return False
    known = _WEIGHTS_ONLY[target].get(op.type, set())
    known = known | _HYBRID[target].get(op.type, set()) if dynamic else known
    return f"{data.dtype}/{granularity}" in known and _values_suit(op, data, target)


def decoder_for(data: TensorData) -> Route:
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
    plain_int16 = name == "int16" and q.axis is None and not q.zero_point.any()
    return "DEQUANTIZE" if name in DEQUANTIZED or plain_int16 else "CAST"


def can_be_decoded(dtype: DType) -> bool:
    return dtype.name in DEQUANTIZED | _CAST | _LOOKED_UP


def is_grouped(subgraph: Subgraph, conv: Operator) -> bool:
    return len({subgraph.tensors[index].shape[-1:] for index in conv.inputs[:2]}) > 1


def _values_suit(op: Operator, data: TensorData, target: Target) -> bool:
    q = data.quantization
    assert q is not None
    scale = q.scale
    if q.zero_point.any() or not (scale > 0).all():
        return False
    if q.block_shape is not None:
        size = q.block_shape[-1]
        if q.block_shape != (1, size) or size % _XNNPACK_BLOCK or data.shape[1] % size:
            return False
        with np.errstate(over="ignore"):  # LiteRT takes a single row's scales for a tensor's
            return len(scale) > 1 and bool((scale.astype(np.float16) == scale).all())
    if target == "one":
        return True
    if op.type == "EMBEDDING_LOOKUP":  # a row must start on a byte
        return data.dtype.bits == 8 or (len(data.shape) == 2 and data.shape[1] % 2 == 0)
    return is_narrow(data)
