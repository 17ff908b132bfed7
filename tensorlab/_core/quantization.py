"""The parameters that turn stored codes into real values."""

import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError
from tensorlab._core.storage import Box, Values

_FORMS = "a tensor takes one number, an axis= a vector, and a block_shape= a table of its rank"


@dataclass(frozen=True)
class LazyTable:
    """Block parameters that stay in the file until they are needed."""

    values: Values
    shape: tuple[int, ...]
    dtype: type = np.float32

    def run(self, start: int, stop: int) -> Array:
        return self.values.read(start, stop).astype(self.dtype, copy=False)

    def rows(self, start: int, stop: int) -> Array:
        stride = math.prod(self.shape[1:])
        return self.run(start * stride, stop * stride).reshape(stop - start, *self.shape[1:])


class Quantization:
    """How stored values become real ones: `real = (stored - zero_point) * scale + offset`.

    `scale` is a float32 scalar for a whole tensor, a vector along `axis` for channels, or, for
    blocks, a table of the tensor's rank with an entry for each block of `block_shape`.
    `zero_point` has the same shape. `offset` is None except in GGML's Q4_1.

    >>> q = tl.Quantization([0.5, 0.25], zero_point=[0, 3], axis=0)
    >>> q.granularity, q.scale.tolist(), q.zero_point.tolist()
    ('channel', [0.5, 0.25], [0, 3])
    """

    __slots__ = ("_axis", "_block_shape", "_offset", "_scale", "_zero_point")

    def __init__(
        self,
        scale: ArrayLike | LazyTable,
        *,
        zero_point: ArrayLike | LazyTable = 0,
        axis: int | None = None,
        block_shape: Sequence[int] | None = None,
        offset: ArrayLike | LazyTable | None = None,
    ) -> None:
        self._axis, self._block_shape = _checked_spread(axis, block_shape)
        rank = int(axis is not None) if self._block_shape is None else len(self._block_shape)
        self._scale = _table("scale", scale, np.float32, None if rank else ())
        if len(shape := self._scale.shape) != rank:
            raise ArgumentError(f"scale has the shape {shape}, but needs rank {rank}: {_FORMS}")
        self._zero_point = _table("zero_point", zero_point, np.int64, shape)
        self._offset = None if offset is None else _table("offset", offset, np.float32, shape)

    @property
    def scale(self) -> Array:
        """The step between neighbouring codes."""
        return self._whole(self._scale)

    @property
    def zero_point(self) -> Array:
        """The code that stands for zero."""
        return self._whole(self._zero_point)

    @property
    def offset(self) -> Array | None:
        """The real value added last, where the format has one."""
        return None if self._offset is None else self._whole(self._offset)

    @property
    def axis(self) -> int | None:
        """The axis that per-channel parameters run along; otherwise None."""
        return self._axis

    @property
    def block_shape(self) -> tuple[int, ...] | None:
        """The extent of a block along each axis, such as `(1, 32)`; otherwise None."""
        return self._block_shape

    @property
    def block_size(self) -> int | None:
        """The number of values that share a scale in a blockwise tensor; otherwise None."""
        return None if self._block_shape is None else math.prod(self._block_shape)

    @property
    def granularity(self) -> str:
        """`"tensor"`, `"channel"` or `"block32"`, as in a scheme."""
        if self._block_shape is not None:
            return f"block{self.block_size}"
        return "tensor" if self._axis is None else "channel"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Quantization):
            return NotImplemented
        return self is other or (
            (self._axis, self._block_shape, self._offset is None)
            == (other._axis, other._block_shape, other._offset is None)
            and np.array_equal(self.scale, other.scale, equal_nan=True)
            and np.array_equal(self.zero_point, other.zero_point)
            and np.array_equal(np.asarray(self.offset), np.asarray(other.offset))
        )

    def __hash__(self) -> int:
        return hash((self._axis, self._block_shape, self._scale.shape))

    def __repr__(self) -> str:
        if self._block_shape is not None:
            return f"Quantization({self.granularity}, {math.prod(self._scale.shape)} scales)"
        if self._axis is not None:
            return f"Quantization(channel, axis={self._axis}, {self._scale.shape[0]} scales)"
        return f"Quantization(tensor, scale={self.scale:.6g}, zero_point={self.zero_point})"

    def _whole(self, table: Array | LazyTable) -> Array:
        if isinstance(table, LazyTable):
            return table.rows(0, table.shape[0])
        return (
            table if table.shape == self._scale.shape else np.broadcast_to(table, self._scale.shape)
        )


def _checked_spread(
    axis: int | None, block_shape: Sequence[int] | None
) -> tuple[int | None, tuple[int, ...] | None]:
    with suppress(TypeError):
        if block_shape is None and (axis is None or operator.index(axis) >= 0):
            return axis, None
        if block_shape is not None and axis is None and min(block_shape, default=1) > 0:
            return None, tuple(map(operator.index, block_shape))
    raise ArgumentError(
        "give either an axis, counted from 0, or a block_shape with a size for each axis, "
        f"not axis={axis!r} and block_shape={block_shape!r}"
    )


def _table(
    name: str, value: ArrayLike | LazyTable, dtype: type, shape: tuple[int, ...] | None
) -> Array | LazyTable:
    """`value` as a read-only array: of `shape`, if that is given, or one number for all of it."""
    if isinstance(value, LazyTable):
        return value
    try:
        table: Array = np.asarray(value, dtype).view()
    except (TypeError, ValueError, OverflowError):
        raise ArgumentError(f"{name} must be a number or an array of numbers") from None
    if dtype is np.int64 and np.asarray(value).dtype.kind == "f" and (table != value).any():
        raise ArgumentError(f"{name} must hold whole numbers")
    if shape is not None and table.shape != shape:
        if table.size != 1:
            raise ArgumentError(f"{name} has the shape {table.shape}, but needs {shape}: {_FORMS}")
        table = table.reshape(())
    table.flags.writeable = False
    return table


def accumulator_scale(input_scale: ArrayLike, weight_scale: ArrayLike) -> Array:
    """The unit of a layer's integer sums, and so of its bias. It is exact, being float64."""
    return np.asarray(np.asarray(input_scale, np.float64) * np.asarray(weight_scale, np.float64))


def parameters_at(
    quantization: Quantization, where: Box | Sequence[slice | Array]
) -> tuple[Array, Array, Array | None]:
    """Scale, zero point and offset for part of a tensor, shaped to broadcast against that part.

    `where` has, for each axis, a slice with explicit bounds or a vector of positions.
    """
    q = quantization

    def pick(table: Array | LazyTable) -> Array:
        if isinstance(table, np.ndarray) and table.ndim == 0:
            return table
        if q.block_shape is not None:
            return _pick_blocks(table, q.block_shape, where)
        assert isinstance(table, np.ndarray) and q.axis is not None
        return table[where[q.axis]].reshape(-1, *[1] * (len(where) - q.axis - 1))

    return pick(q._scale), pick(q._zero_point), None if q._offset is None else pick(q._offset)


def _pick_blocks(
    table: Array | LazyTable, block_shape: tuple[int, ...], where: Sequence[slice | Array]
) -> Array:
    blocks = [
        (np.arange(part.start, part.stop, part.step) if isinstance(part, slice) else part) // size
        for part, size in zip(where, block_shape, strict=True)
    ]
    first, last = (int(blocks[0].min()), int(blocks[0].max()) + 1) if blocks[0].size else (0, 0)
    part = table.rows(first, last) if isinstance(table, LazyTable) else table[first:last]
    for axis, index in enumerate([blocks[0] - first, *blocks[1:]]):
        part = part.take(index, axis)
    return part


def table_run(quantization: Quantization, start: int, stop: int) -> tuple[Array, Array | None]:
    """The scales and offsets of blocks `start:stop`, counted in C order."""

    def run(table: Array | LazyTable) -> Array:
        return table.run(start, stop) if isinstance(table, LazyTable) else table.flat[start:stop]

    scale, offset = quantization._scale, quantization._offset
    if isinstance(offset, np.ndarray):  # one number can stand for every block
        offset = np.broadcast_to(offset, scale.shape)
    return run(scale), None if offset is None else run(offset)


def dequantize(
    stored: Array, quantization: Quantization, where: Box | Sequence[slice | Array], dtype: type
) -> Array:
    """The real values of `stored`, which is the part `where` of its tensor, as a new array."""
    scale, zero_point, offset = parameters_at(quantization, where)
    real: Array = np.array(stored, dtype)
    with np.errstate(all="ignore"):
        if zero_point.any():
            real -= zero_point.astype(dtype)
        real *= scale
        if offset is not None:
            real += offset
    return real
