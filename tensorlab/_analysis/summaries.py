"""Streaming tensors through the statistics loops: one read, on all cores, in constant memory."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from operator import call, itemgetter
from typing import NamedTuple

import numpy as np

from tensorlab._compute.progress import track
from tensorlab._compute.threads import batched, scratch, share_of, stream
from tensorlab._core.data import BoxValues, TensorData
from tensorlab._core.dtypes import DTYPES, Array
from tensorlab._core.quantization import Quantization, parameters_at
from tensorlab._core.storage import PIECE, Box, Values, box_shape, box_span, boxes

FIELDS = ("finite", "min", "max", "mean", "spread", "zeros", "nans", "infs")
"""The columns of a summary; `spread` is the sum of squared deviations from the mean."""

_MIN, _MAX, _MEAN, _SPREAD, _NANS, _INFS = (
    FIELDS.index(field) for field in ("min", "max", "mean", "spread", "nans", "infs")
)
_SPAN = 4 * PIECE  # plain floats read at once; no temporary array needs to fit the cache
_TASK = 16 * PIECE  # the most that a thread takes at once, so that handing over costs little
_PIECE_OVERHEAD = PIECE // 32  # what a piece costs however small it is, in elements
_TINY = _PIECE_OVERHEAD
_EXACT_INTEGERS = 2.0**53


class StatsRequest(NamedTuple):
    """A tensor to summarize whole, or for each index along `axis`."""

    data: TensorData
    axis: int | None = None

    @property
    def rows(self) -> int:
        return 1 if self.axis is None else self.data.shape[self.axis]


_Placed = tuple[StatsRequest, int]
"""A request, and its first row among the summaries."""
_Parts = list[tuple[int, Array]]
"""Partial summaries, each after its first row."""


class _Piece(NamedTuple):
    row: int
    size: int
    summarize: Callable[[], Array]


def summarize(requests: Sequence[StatsRequest]) -> Array:
    """The summaries of all requests, one below the other."""
    starts = [0, *accumulate(request.rows for request in requests)]
    totals = np.zeros((starts[-1], len(FIELDS)))
    tiny, large, wide = [], [], []
    for request, start in zip(requests, starts, strict=False):
        data, axis = request
        if not (count := data.count):
            continue
        if count <= _TINY and data.quantization is None and not axis:
            tiny.append((request, start))
        else:
            large.append((request, start))
        if data.dtype.name in ("int64", "uint64") and data.quantization is None:
            wide.append((request, start))
    _run([partial(_add_tiny, tiny, totals), *_tasks(large)], totals)
    is_rounded = np.abs(totals[:, [_MIN, _MAX]]).max(1) >= _EXACT_INTEGERS
    for request, start in wide if is_rounded.any() else ():
        if is_rounded[start : start + request.rows].any():
            _refine_spread(request, totals[start : start + request.rows])
    return totals


def _run(tasks: list[Callable[[], _Parts]], totals: Array) -> None:
    from tensorlab._compute.stats_loops import merge

    if len(tasks) > 2:
        results = track(stream(call, tasks), "Statistics", len(tasks))
    else:
        results = map(call, tasks)
    for parts in results:
        for row, part in parts:
            merge(part, totals[row : row + len(part)])


def _add_tiny(placed: list[_Placed], totals: Array) -> _Parts:
    """Most constants are shapes and biases. Alike ones share a call, as rows of one matrix."""
    alike = defaultdict(list)
    for request, start in placed:
        data, rows = request.data, request.rows
        alike[data.dtype.name, data.count // rows].append((data.values, rows, start))
    for (_, width), group in alike.items():
        for batch in batched(group, PIECE // width, itemgetter(1)):
            stack = np.concatenate([values.read(0, rows * width) for values, rows, _ in batch])
            places = [start + row for _, rows, start in batch for row in range(rows)]
            part = np.zeros((len(places), len(FIELDS)))
            _add_floats(_as_rows(stack.reshape(-1, width), 0, _float_for(stack)), part)
            totals[places] = part  # no other task has these rows
    return []


def _tasks(placed: list[_Placed]) -> list[Callable[[], _Parts]]:
    pieces = (piece for request, start in placed for piece in _pieces(request, start))
    limit = share_of(sum(request.data.count for request, _ in placed), PIECE, _TASK)
    batches = batched(pieces, limit, lambda piece: piece.size + _PIECE_OVERHEAD)
    return [partial(_summarize_pieces, batch) for batch in batches]


def _pieces(request: StatsRequest, first_row: int) -> Iterator[_Piece]:
    data, axis = request
    if axis is None and data.quantization is None and data.dtype.name == "float32":
        for at in range(0, data.count, _SPAN):
            count = min(_SPAN, data.count - at)
            yield _Piece(first_row, count, partial(_summarize_floats, data.values, at, count))
    else:
        for box in boxes(data.shape):
            row = first_row if axis is None else first_row + box[axis].start
            yield _Piece(row, math.prod(box_shape(box)), partial(_summarize_box, data, axis, box))


def _summarize_pieces(pieces: list[_Piece]) -> _Parts:
    return [(piece.row, piece.summarize()) for piece in pieces]


def _summarize_floats(values: Values, start: int, count: int) -> Array:
    """Nearly all of a large model, so with the least Python: threads take turns at that."""
    totals = np.zeros((1, len(FIELDS)))
    stored = values.read(start, start + count, scratch("statistics", count, np.float32))
    _add_floats(_as_rows(stored, None, np.float32), totals)
    return totals


def _summarize_box(data: TensorData, axis: int | None, box: Box) -> Array:
    totals = np.zeros((1 if axis is None else box_shape(box)[axis], len(FIELDS)))
    if data.quantization is None and not _is_narrow_integer(data):
        stored = _read(data, box)
        _add_floats(_as_rows(stored, axis, _float_for(stored)), totals)
    elif not _add_codes(data, axis, box, totals):
        _add_floats(_as_rows(data.real(box, np.float64), axis, np.float64), totals)
    return totals


def _is_narrow_integer(data: TensorData) -> bool:
    return data.dtype.numpy.kind in "iu" and data.dtype.numpy.itemsize <= 2


def _float_for(stored: Array) -> type:
    """float32 where it holds these values exactly. Small models then need only one loop."""
    if np.can_cast(stored.dtype, np.float32):
        return np.float32
    small = stored.dtype.kind in "iu" and stored.min() >= -(2**24) and stored.max() <= 2**24
    return np.float32 if small else np.float64


def _read(data: TensorData, box: Box) -> Array:
    start, stop = box_span(box, data.shape)
    return data.stored(box, scratch("statistics", stop - start, data.dtype.numpy))


def _as_rows(values: Array, axis: int | None, dtype: type | None = None) -> Array:
    """A row for each index along `axis`, always read-only: numba compiles each flavour anew."""
    if axis:
        values = np.moveaxis(values, axis, 0)
    rows = np.ascontiguousarray(values, dtype).reshape(1 if axis is None else len(values), -1)
    rows.flags.writeable = False
    return rows


def _add_floats(rows: Array, totals: Array) -> None:
    from tensorlab._compute.stats_loops import add_floats

    size, ends = rows.itemsize, np.empty(2, rows.dtype)
    if not add_floats(rows, rows.view(f"u{size}"), ends, ends.view(f"i{size}"), totals):
        return
    finite = np.isfinite(rows)
    nans = np.count_nonzero(np.isnan(rows), axis=1)
    totals[:, _NANS] = nans
    totals[:, _INFS] = np.count_nonzero(~finite, axis=1) - nans
    for row in np.flatnonzero(finite.any(axis=1) & ~finite.all(axis=1)):
        _add_floats(_as_rows(rows[row, finite[row]], None), totals[row : row + 1])


def _add_codes(data: TensorData, axis: int | None, box: Box, totals: Array) -> bool:
    """Summarize without dequantizing, if the box splits into rows that have one scale each."""
    from tensorlab._compute.stats_loops import add_codes

    quantization = data.quantization or Quantization(1)
    runs = _scale_runs(quantization, axis, box)
    if runs is None or not _is_narrow_integer(data):
        return False
    scale, zero_point, offset = parameters_at(quantization, runs)
    if offset is not None or not np.isfinite(scale).all():
        return False
    lead = quantization.axis if axis is None else axis
    grid = [len(range(part.start, part.stop, part.step or 1)) for part in runs]
    scales = _as_rows(np.broadcast_to(scale, grid), lead, np.float64).ravel()
    zero_points = _as_rows(np.broadcast_to(zero_point, grid), lead, np.int64).ravel()
    codes = _as_rows(_read(data, box), lead).reshape(len(scales), -1)
    add_codes(codes, scales, zero_points, totals)
    return True


def _scale_runs(quantization: Quantization, axis: int | None, box: Box) -> Box | None:
    """The first element of each run of the box that has one scale and one summary."""
    if (blocks := quantization.block_shape) is None:
        kept = {axis, quantization.axis} - {None}
        if len(kept) > 1:
            return None
        return tuple(
            part if at in kept else slice(part.start, part.start + 1) for at, part in enumerate(box)
        )
    last, size = box[-1], blocks[-1]
    if axis == len(box) - 1 or last.start % size or last.stop % size:
        return None
    return (*box[:-1], slice(last.start, last.stop, size))


def _refine_spread(request: StatsRequest, totals: Array) -> None:
    """Measure again around the means, as float64 rounded the integers of the first pass."""
    values = _Deviations(request, totals[:, _MEAN])
    deviations = replace(request.data, dtype=values.dtype, values=values)
    totals[:, _SPREAD] = summarize([StatsRequest(deviations, request.axis)])[:, _SPREAD]


class _Deviations(BoxValues):
    """64-bit integers less their mean, subtracted in two halves that float64 holds exactly."""

    def __init__(self, request: StatsRequest, means: Array) -> None:
        super().__init__(request.data.shape, DTYPES["float64"])
        self._data = request.data
        along = [-1 if at == request.axis else 1 for at in range(len(self.shape))]
        self._means = np.broadcast_to(means.reshape(along), self.shape)

    def compute(self, box: Box) -> Array:
        stored = self._data.stored(box)
        return np.asarray((stored >> 32) * 2.0**32 - self._means[box] + (stored & 0xFFFFFFFF))
