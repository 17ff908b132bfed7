"""A constant's values just as its buffer lists them, and their mean and spread."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from tensorlab._compute.threads import stream
from tensorlab._core.data import TensorData
from tensorlab._core.dims import unnamed
from tensorlab._core.errors import FormatError
from tensorlab._core.graph import Tensor
from tensorlab._core.storage import Box, boxes
from tensorlab._formats import packings, sparse
from tensorlab._formats.sources import Slice


def stored_count(tensor: Tensor) -> int:
    """How many values a tensor's buffer holds: fewer than its shape says, if it is sparse."""
    with suppress(FormatError):  # a layout that makes no sense is for lint to report
        if tensor.sparsity:
            return sparse.stored_count(tensor.sparsity, tensor.shape)
    return tensor.count


def stored_values(tensor: Tensor) -> TensorData | None:
    """A flat run of codes, without scales; None if the bytes do not make one."""
    dtype, count = tensor.dtype, stored_count(tensor)
    if tensor.data is None or tensor.compression or dtype.kind in ("mx", "opaque") or count < 0:
        return None
    if dtype.kind != "string":
        count = count or tensor.data.nbytes * 8 // dtype.bits  # ONE fills shapes with a 0 in them
        spare = tensor.data.nbytes - dtype.nbytes(count)
        if spare < 0 or (spare and not tensor.sparsity):  # tflchef pads sparse values
            return None
    try:
        values = packings.decode(tensor.data, dtype, (count,))
        values.read(0, min(count, 1))
    except FormatError:
        return None
    return TensorData(tensor.name, dtype, (count,), unnamed(1), values)


def holding(tensor: Tensor, data: TensorData) -> Tensor:
    """The tensor with `data` as its stored values, and nothing else changed."""
    if not data.count:
        return replace(tensor, data=None)
    blob = packings.encode(data)
    # Encoded values are trusted to fit their tensor. Plain bytes get checked, like a file's.
    is_sure = not tensor.sparsity and data.count == tensor.count and tensor.dtype.kind != "ggml"
    return replace(tensor, data=blob if is_sure else Slice(blob, 0, blob.nbytes))


class ValueSummary(NamedTuple):
    """Of the finite real values."""

    size: int = 0
    mean: float = 0.0
    squares: float = 0.0
    low: float = math.inf
    high: float = -math.inf

    @property
    def spread(self) -> float:
        return math.sqrt(self.squares / self.size) if self.low < self.high else 0.0

    def merged(self, other: "ValueSummary") -> "ValueSummary":
        size, step = self.size + other.size, other.mean - self.mean
        share = other.size / max(size, 1)
        squares = self.squares + other.squares + step * step * self.size * share
        low, high = min(self.low, other.low), max(self.high, other.high)
        return ValueSummary(size, self.mean + step * share, squares, low, high)


def moments(data: TensorData) -> ValueSummary:
    def of_box(box: Box) -> ValueSummary:
        real = data.real(box, np.float64).reshape(-1)
        real = real if (finite := np.isfinite(real)).all() else real[finite]
        if not real.size:
            return ValueSummary()
        with np.errstate(over="ignore", invalid="ignore"):
            summary = real.mean(), real.var() * real.size, real.min(), real.max()
        return ValueSummary(real.size, *map(float, summary))

    return reduce(ValueSummary.merged, stream(of_box, boxes(data.shape)), ValueSummary())
