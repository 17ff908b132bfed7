"""Seeing a tensor, a piece at a time, as matrices in which each row shares a scale."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tensorlab._compute.threads import scratch
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.quantization import Quantization
from tensorlab._core.storage import PIECE

Span = tuple[int, int]
"""A run of the flattened tensor."""

# Each piece costs some thirty NumPy calls under the GIL, which a smaller one would not repay.
_PIECE = 4 * PIECE


@dataclass(frozen=True)
class Groups:
    """Which values share a scale. This base class is the whole tensor as one group."""

    shape: tuple[int, ...]

    @property
    def count(self) -> int:
        return 1

    @property
    def unit(self) -> int:
        """Spans start and stop at multiples of this."""
        return 1

    @property
    def are_local(self) -> bool:
        """Whether each group lies inside one span."""
        return False

    def within(self, span: Span) -> slice:
        """The groups that a span touches."""
        return slice(0, self.count)

    def rows(self, flat: Array) -> Array:
        """A span's values, a row per group."""
        return flat.reshape(1, -1)

    def flat(self, rows: Array) -> Array:
        """The inverse of `rows`."""
        return rows.reshape(-1)

    def quantization(self, scale: Array, zero_point: Array, offset: Array | None) -> Quantization:
        return Quantization(scale, zero_point=zero_point, offset=offset)

    def spans(self, between: Span | None = None) -> list[Span]:
        """Pieces that cover the tensor or a run of it, overhanging to whole units."""
        start, stop = between or (0, math.prod(self.shape))
        if start >= stop:
            return []
        start, stop = start - start % self.unit, stop + -stop % self.unit
        units = (stop - start) // self.unit
        count = -(-units // max(1, _PIECE // self.unit))
        if count > 1:  # an even number of equal pieces, so that threads finish together
            count += count % 2
        step = -(-units // count) * self.unit
        return [(at, min(at + step, stop)) for at in range(start, stop, step)]


@dataclass(frozen=True)
class Channels(Groups):
    axis: int

    @property
    def count(self) -> int:
        return self.shape[self.axis]

    @property
    def unit(self) -> int:
        return math.prod(self.shape[self.axis + self.are_local :])

    @property
    def are_local(self) -> bool:
        return math.prod(self.shape[: self.axis]) == 1

    def within(self, span: Span) -> slice:
        if self.are_local:
            return slice(span[0] // self.unit, span[1] // self.unit)
        return slice(0, self.count)

    def rows(self, flat: Array) -> Array:
        if self.are_local:
            return flat.reshape(-1, self.unit)
        stacked = flat.reshape(-1, self.count, self.unit // self.count).swapaxes(0, 1)
        return np.ascontiguousarray(stacked).reshape(self.count, -1)

    def flat(self, rows: Array) -> Array:
        if self.are_local:
            return rows.reshape(-1)
        return rows.reshape(self.count, -1, self.unit // self.count).swapaxes(0, 1).reshape(-1)

    def quantization(self, scale: Array, zero_point: Array, offset: Array | None) -> Quantization:
        return Quantization(scale, zero_point=zero_point, axis=self.axis, offset=offset)


@dataclass(frozen=True)
class Blocks(Groups):
    """Runs of `size` along the last axis, the last of which may be short."""

    size: int

    @property
    def count(self) -> int:
        return math.prod(self._table)

    @property
    def unit(self) -> int:
        return self.shape[-1] if self._tail else self.size

    @property
    def are_local(self) -> bool:
        return True

    @property
    def _tail(self) -> int:
        return self.shape[-1] % self.size

    @property
    def _table(self) -> tuple[int, ...]:
        return (*self.shape[:-1], -(-self.shape[-1] // self.size))

    def within(self, span: Span) -> slice:
        per_unit = self._table[-1] if self._tail else 1
        return slice(span[0] // self.unit * per_unit, span[1] // self.unit * per_unit)

    def rows(self, flat: Array) -> Array:
        if not self._tail or self.size > self.unit:
            return flat.reshape(-1, self.unit)
        # A short block repeats itself, which keeps its range and nearly its distribution.
        whole = self.unit - self._tail
        columns = np.r_[:whole, whole + np.arange(self.size) % self._tail]
        padded: Array = flat.reshape(-1, self.unit).take(columns, 1)
        return padded.reshape(-1, self.size)

    def flat(self, rows: Array) -> Array:
        if not self._tail:
            return rows.reshape(-1)
        padded: Array = rows.reshape(-1, self._table[-1] * rows.shape[1])
        return padded[:, : self.unit].reshape(-1)

    def quantization(self, scale: Array, zero_point: Array, offset: Array | None) -> Quantization:
        return Quantization(
            scale.reshape(self._table),
            zero_point=zero_point.reshape(self._table) if zero_point.ndim else zero_point,
            block_shape=(*[1] * (len(self.shape) - 1), self.size),
            offset=None if offset is None else offset.reshape(self._table),
        )


class _Nesting(threading.local):
    depth = 0


_nesting = _Nesting()


@contextmanager
def floats_of(data: TensorData, span: Span) -> Iterator[Array]:
    """A span's real values as float32, in a buffer that is valid inside the block."""
    _nesting.depth += 1  # reading a lazily quantized source comes back here for its own buffer
    try:
        size = span[1] - span[0]
        spare = scratch(f"floats {_nesting.depth}", size, np.float32) if size <= _PIECE else None
        yield data.dequantized(np.float32).values.read(*span, spare)
    finally:
        _nesting.depth -= 1
