"""Heatmap tiles: the part of a tensor that is in view, pooled down to the cells on screen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._render.displayed import Reading
from tensorlab._render.pieces import Patch, Region

Span = tuple[int, int]

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Viewport:
    """A window on a plane of a tensor. Several axes on one side are flattened in C order."""

    shape: tuple[int, ...]
    row_axes: tuple[int, ...]
    column_axes: tuple[int, ...]
    index: tuple[int, ...]
    """The position along each axis that is on neither side."""
    rows: Span
    columns: Span

    @classmethod
    def of(
        cls, shape: Sequence[int], row_axes: Sequence[int], column_axes: Sequence[int]
    ) -> "Viewport":
        """The whole plane, at the first position of the other axes."""
        rows, columns = (math.prod(shape[a] for a in axes) for axes in (row_axes, column_axes))
        start = (0,) * len(shape)
        return cls(
            tuple(shape), tuple(row_axes), tuple(column_axes), start, (0, rows), (0, columns)
        )

    @classmethod
    def default(cls, shape: Sequence[int], dims: Sequence[str]) -> "Viewport":
        """A plane that shows every value, with a row for each output or channel; or a picture."""
        sizes = dict(zip(dims, shape, strict=True))
        if sizes.get("C", 5) <= 4 and sizes.get("H", 1) > 1 and sizes.get("W", 1) > 1:
            return cls.of(shape, [dims.index("H")], [dims.index("W")])
        long = [axis for axis, size in enumerate(shape) if size > 1]
        if len(long) < 2:
            return cls.of(shape, (), long or range(len(shape))[-1:])
        row = next((axis for axis in long if dims[axis] in ("O", "C")), long[0])
        return cls.of(shape, [row], [axis for axis in long if axis != row])

    @property
    def extent(self) -> tuple[int, int]:
        """The number of rows and of columns in the whole plane."""
        return math.prod(self._sizes(self.row_axes)), math.prod(self._sizes(self.column_axes))

    @property
    def region(self) -> Region:
        """The smallest region of the tensor that holds the window."""
        parts = [slice(at, at + 1) for at in self.index]
        for axes, (start, stop) in ((self.row_axes, self.rows), (self.column_axes, self.columns)):
            for axis in axes:
                parts[axis] = slice(0, self.shape[axis])
            if axes:
                inner = math.prod(self._sizes(axes[1:]))
                parts[axes[0]] = slice(start // inner, -(-stop // inner))
        return tuple(parts)

    def window(self, rows: Sequence[float], columns: Sequence[float]) -> "Viewport":
        """The same plane through another window, kept inside it."""
        height, width = self.extent
        return replace(self, rows=_inside(rows, height), columns=_inside(columns, width))

    def at(self, index: Sequence[int]) -> "Viewport":
        inside = (min(max(at, 0), size - 1) for at, size in zip(index, self.shape, strict=True))
        return replace(self, index=tuple(inside))

    def locate(self, row: int, column: int) -> tuple[int, ...]:
        """The tensor's index at a place in the plane."""
        index = list(self.index)
        for axes, flat in ((self.row_axes, row), (self.column_axes, column)):
            for axis in reversed(axes):
                flat, index[axis] = divmod(flat, self.shape[axis])
        return tuple(index)

    def crop(self, piece: Patch) -> tuple[Array, Array, list[Array]]:
        """The rows and columns of the window that a piece has, and its layers as matrices."""
        shown = (*self.row_axes, *self.column_axes)
        hidden = [axis for axis in range(len(self.shape)) if axis not in shown]
        # A sample may lack the very position that a slider asks for; its neighbour stands in.
        fixed = tuple(np.abs(piece.positions[a] - self.index[a]).argmin() for a in hidden)
        rows, columns = self._flat(piece, self.row_axes), self._flat(piece, self.column_axes)
        down = slice(*np.searchsorted(rows, self.rows))
        across = slice(*np.searchsorted(columns, self.columns))
        planes = (layer.transpose(*hidden, *shown)[fixed] for layer in piece.layers)
        matrices = [plane.reshape(len(rows), len(columns))[down, across] for plane in planes]
        return rows[down], columns[across], matrices

    def _sizes(self, axes: Sequence[int]) -> list[int]:
        return [self.shape[axis] for axis in axes]

    def _flat(self, piece: Patch, axes: Sequence[int]) -> Array:
        def extend(flat: Array, axis: int) -> Array:
            return np.ravel(flat[:, None] * self.shape[axis] + piece.positions[axis])

        return reduce(extend, axes, np.zeros(1, np.int64))


def _inside(span: Sequence[float], size: int) -> Span:
    start = min(max(math.floor(span[0]), 0), size - 1)
    return start, min(max(math.ceil(span[1]), start + 1), size)


@dataclass(frozen=True)
class Tile:
    """A matrix of cells per layer: the tensor, then its other version and the error, if any.

    A cell that pools several values holds the one farthest from zero, so that a single outlier
    stays visible. NaN outranks everything.
    """

    step: tuple[int, int]
    """The rows and the columns of the plane that one cell stands for."""
    layers: list[Array]


def tile(reading: Reading, viewport: Viewport, most: tuple[int, int]) -> Tile:
    """Pool a window down to at most `most` rows and columns of cells."""
    (top, bottom), (left, right) = viewport.rows, viewport.columns
    step = -(-(bottom - top) // most[0]), -(-(right - left) // most[1])
    shape = -(-(bottom - top) // step[0]), -(-(right - left) // step[1])
    cells = np.zeros((1 if reading.other is None else 3, *shape), np.float32)
    seen_rows, seen_columns = np.zeros(shape[0], bool), np.zeros(shape[1], bool)
    for piece in reading.pieces(viewport.region):
        rows, columns, matrices = viewport.crop(piece)
        if not (rows.size and columns.size):
            continue
        down, row_starts = _groups((rows - top) // step[0])
        across, column_starts = _groups((columns - left) // step[1])
        seen_rows[down] = seen_columns[across] = True
        where = np.ix_(down, across)
        for layer, matrix in zip(cells, _with_error(matrices), strict=True):
            layer[where] = _farther(layer[where], _pool(matrix, row_starts, column_starts))
    if reading.is_sample:
        cells = cells[:, _nearest_seen(seen_rows)][:, :, _nearest_seen(seen_columns)]
    return Tile(step, list(cells))


def peak(reading: Reading, viewport: Viewport, layer: int) -> tuple[int, ...]:
    """The index of the value that a cell with this window shows in a layer."""
    best, place = -1.0, (viewport.rows[0], viewport.columns[0])
    for piece in reading.pieces(viewport.region):
        rows, columns, matrices = viewport.crop(piece)
        if rows.size and columns.size:
            sizes = np.abs(_with_error(matrices)[layer].astype(np.float64))
            row, column = np.unravel_index(sizes.argmax(), sizes.shape)  # NaN wins here too
            if not (sizes[row, column] <= best or math.isnan(best)):
                best, place = float(sizes[row, column]), (int(rows[row]), int(columns[column]))
    return viewport.locate(*place)


def _with_error(matrices: list[Array]) -> list[Array]:
    if len(matrices) == 1:
        return matrices
    with np.errstate(all="ignore"):
        return [*matrices, matrices[1] - matrices[0]]


def _groups(ascending: Array) -> tuple[Array, Array]:
    """The distinct values, and where each first occurs."""
    starts = np.flatnonzero(np.diff(ascending, prepend=-1))
    return ascending[starts], starts


def _pool(matrix: Array, row_starts: Array, column_starts: Array) -> Array:
    extremes = []
    for keep in (np.minimum, np.maximum):
        pooled = matrix
        if len(row_starts) < len(matrix):  # `reduceat` is several times slower along this axis
            pooled = np.stack([keep.reduce(band) for band in np.split(matrix, row_starts[1:])])
        if len(column_starts) < matrix.shape[1]:
            pooled = keep.reduceat(pooled, column_starts, axis=1)
        extremes.append(pooled)
    farthest = _farther(*extremes)
    if farthest.dtype == np.float32:
        return farthest
    # A huge float64 is still finite, and must not be drawn as an infinity.
    return np.where(np.isinf(farthest), farthest, farthest.clip(-_FLOAT32_MAX, _FLOAT32_MAX))


def _farther(a: Array, b: Array) -> Array:
    return np.where((np.abs(a) > np.abs(b)) | np.isnan(a), a, b)


def _nearest_seen(seen: Array) -> Array:
    """For each place, the last one at or before it that has values."""
    return np.maximum.accumulate(np.where(seen, np.arange(len(seen)), seen.argmax()))


def color_limits(cells: Array) -> tuple[float, float, float]:
    """The least, a high but usual, and the greatest finite magnitude.

    Most of a color ramp goes to the usual range, so that an outlier does not flatten the rest.
    """
    sizes = np.abs(cells[np.isfinite(cells)])
    if not sizes.size:
        return 0.0, 1.0, 1.0
    largest = float(sizes.max())
    usual = float(np.quantile(sizes[:: 1 + sizes.size // 4096], 0.98, method="higher"))
    return float(sizes.min()), usual or largest or 1.0, largest or 1.0
