"""Values that are a slice or a transpose of other values, worked out when they are read."""

import math
import threading
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.gather import Positions, gather
from tensorlab._core.storage import Box, Values, box_shape, boxes

_BAND_BYTES = 1 << 24
_MOST_BANDS = 16


class BandedValues(Values):
    """Values that cost as much to fetch for one row as for many.

    Kernels read in small consecutive pieces. These are served from a band of rows, which is
    fetched once and let go when it has been read through.
    """

    _bands: dict[range, tuple[Array, int]]
    """The bands at hand, each with the number of its elements that nobody has read yet."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape = shape
        self.dtype = dtype
        self._forget()

    @abstractmethod
    def fetch(self, box: Box) -> Array:
        """The values of a box of any size."""

    @abstractmethod
    def band_edges(self) -> Sequence[int] | None:
        """The rows where bands start, and the row count last; None if pieces are cheap."""

    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        out = np.empty(stop - start, self.dtype) if out is None else out
        edges = self.band_edges() if start < stop else None
        if edges is None:
            at = 0
            for box in boxes(self.shape, max(out.size, 1), between=(start, stop)):
                piece = self.fetch(box)
                out[at : at + piece.size].reshape(piece.shape)[...] = piece
                at += piece.size
            return out
        stride, at = math.prod(self.shape[1:]), start
        while at < stop:
            band = bisect_right(edges, at // stride)
            rows = range(edges[band - 1], edges[band])
            end, origin = min(stop, rows.stop * stride), rows.start * stride
            out[at - start : end - start] = self._band(rows, end - at)[at - origin : end - origin]
            at = end
        return out

    def _band(self, rows: range, wanted: int) -> Array:
        with self._lock:
            if rows in self._bands:
                band, unread = self._bands.pop(rows)
            else:
                box = (slice(rows.start, rows.stop), *(slice(0, size) for size in self.shape[1:]))
                band = self.fetch(box).reshape(-1)
                unread = band.size
            if unread > wanted:
                # Threads read a little out of order, so the band before may still be needed.
                self._bands = {
                    **dict(list(self._bands.items())[-1:]),
                    rows: (band, unread - wanted),
                }
            return band

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._bands = {}

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_lock", "_bands")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()


class ValuesView(BandedValues):
    """`source`, cut down to `picks` along each of its axes, which are then shown as `axes`.

    An axis that is missing from `axes` was indexed away, and has a single pick.
    """

    def __init__(
        self,
        source: Values,
        source_shape: tuple[int, ...],
        dtype: np.dtype[Any],
        picks: tuple[Positions, ...],
        axes: tuple[int, ...],
    ) -> None:
        super().__init__(tuple(len(picks[axis]) for axis in axes), dtype)
        self._source, self._source_shape = source, source_shape
        self._picks, self._axes = picks, axes

    @classmethod
    def of(cls, values: Values, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "ValuesView":
        """All of `values`. A view of a view goes straight to its source."""
        if isinstance(values, ValuesView) and values.shape == shape:
            return values
        return cls(values, shape, dtype, tuple(map(range, shape)), tuple(range(len(shape))))

    @property
    def plain(self) -> Values:
        """The same values with no detour: the source itself, if this is all of it in order."""
        is_whole = all(
            isinstance(pick, range) and pick == range(size)
            for pick, size in zip(self._picks, self._source_shape, strict=True)
        )
        return self._source if is_whole and self._long_axes == sorted(self._long_axes) else self

    def select(self, key: Sequence[int | slice | Array]) -> "ValuesView":
        """Index each axis on its own; an integer removes its axis."""
        picks, axes = list(self._picks), []
        for axis, part in zip(self._axes, key, strict=True):
            picks[axis] = _narrow(picks[axis], part)
            if isinstance(part, slice | np.ndarray):
                axes.append(axis)
        return ValuesView(self._source, self._source_shape, self.dtype, tuple(picks), tuple(axes))

    def transpose(self, order: Sequence[int]) -> "ValuesView":
        axes = tuple(self._axes[axis] for axis in order)
        return ValuesView(self._source, self._source_shape, self.dtype, self._picks, axes)

    def load(self) -> Array:
        """Every value, as a new array in C order."""
        out = np.empty(self.shape, self.dtype)
        dropped = [axis for axis in range(len(self._picks)) if axis not in self._axes]
        widened = out.reshape([*self.shape, *[1] * len(dropped)])
        as_source = widened.transpose(np.argsort([*self._axes, *dropped]))
        gather(self._source, self._source_shape, self._picks, as_source)
        return out

    def fetch(self, box: Box) -> Array:
        return (self if box_shape(box) == self.shape else self.select(box)).load()

    def band_edges(self) -> Sequence[int] | None:
        if not self._long_axes or self._long_axes[0] == min(self._long_axes):
            return None
        # Each row is scattered over the whole source, so every band costs a pass over it.
        rows, nbytes = self.shape[0], math.prod(self.shape) * self.dtype.itemsize
        count = min(-(-nbytes // _BAND_BYTES), _MOST_BANDS, rows)
        return [rows * band // count for band in range(count + 1)]

    @property
    def _long_axes(self) -> list[int]:
        return [axis for axis in self._axes if len(self._picks[axis]) > 1]


def _narrow(positions: Positions, part: int | slice | Array) -> Positions:
    if isinstance(part, slice):
        return positions[part]
    size, index = len(positions), np.asarray(part, np.intp)
    if (outside := index[(index < -size) | (index >= size)]).size:
        raise IndexError(f"index {outside[0]} is out of bounds for an axis of size {size}")
    if not isinstance(part, np.ndarray):
        return range(positions[part], positions[part] + 1)
    if isinstance(positions, range):
        return np.asarray(positions.start + index % max(size, 1) * positions.step)
    return np.asarray(positions[index])
