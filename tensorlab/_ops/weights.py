"""A stored constant, as the operator that reads it sees it."""

from collections.abc import Collection
from typing import NamedTuple

from tensorlab._core.dtypes import DType
from tensorlab._core.graph import Operator, Subgraph
from tensorlab._core.quantization import Quantization
from tensorlab._ops.operators import rule_of


class StoredWeight(NamedTuple):
    subgraph: Subgraph
    op: Operator
    position: int
    dtype: DType
    shape: tuple[int, ...]
    quantization: Quantization | None

    @property
    def encoding(self) -> str:
        return encoding_of(self.dtype, self.quantization)

    @property
    def usual_axis(self) -> int | None:
        """The axis along which the operator applies per-channel scales."""
        return rule_of(self.op).operand(self.position).axis_in(self.shape)

    def is_among(self, encodings: Collection[str]) -> bool:
        """Whether it has one of these encodings, with its scales where the operator wants them."""
        q, usual = self.quantization, self.usual_axis
        if q is None or self.dtype.kind == "ggml" or self.op.type == "DEQUANTIZE":
            return self.encoding in encodings
        if q.block_shape is not None:  # kernels take a single row's scales for a tensor's
            size = q.block_shape[-1]
            fits = q.block_shape == (1, size) and self.shape[0] > 1 and self.shape[1] % size == 0
            return fits and self.encoding in encodings
        if q.axis is None and usual is not None and self.shape[usual] == 1:
            return bool({self.encoding, self.encoding.replace("tensor", "channel")} & {*encodings})
        return q.axis in (None, usual) and self.encoding in encodings


def encoding_of(dtype: DType, q: Quantization | None) -> str:
    """Such as `float16`, `ggml_q4_0`, `int4/block` or `uint8/tensor/asym`."""
    if q is None or dtype.kind in ("ggml", "mx"):
        return dtype.name
    if q.offset is not None:
        return f"{dtype} with an offset"
    granularity = q.granularity.rstrip("0123456789")
    return f"{dtype}/{granularity}" + ("/asym" if q.zero_point.any() else "")
