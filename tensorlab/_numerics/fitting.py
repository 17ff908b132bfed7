"""The pass over a tensor that finds its parameters, whatever hostile values it holds."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tensorlab._compute.threads import stream
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.schemes import family_of
from tensorlab._numerics.arithmetic import frozen
from tensorlab._numerics.codecs import Codec, Tables, largest_float
from tensorlab._numerics.groups import Groups, Span, floats_of

MASK = 1e30
"""A magnitude that no weight or activation has: it stands for infinity, as in attention masks."""

_TOO_FINE_FOR_HALF = 2.0**-18

Clip = tuple[float, float]


class Outliers(NamedTuple):
    """How many values were left out of the ranges."""

    nans: int = 0
    infinities: int = 0
    huge: int = 0

    def __str__(self) -> str:
        kinds = zip(self, ("NaN", "infinite", "huge"), strict=True)
        listed = " and ".join(f"{count} {kind}" for count, kind in kinds if count)
        return f"{listed} value{'s' * (sum(self) > 1)}"


@dataclass(frozen=True)
class Fit:
    """All that encoding needs besides the values. It pickles small."""

    codec: Codec
    groups: Groups
    tables: Tables
    outliers: Outliers = Outliers()  # noqa: RUF009
    peak: float = 0.0
    """The largest magnitude among the other values."""


class _FittedPiece(NamedTuple):
    tables: Tables
    outliers: Outliers
    peak: float


def fit(
    data: TensorData,
    codec: Codec,
    groups: Groups,
    *,
    clip: Clip | None = None,
    codes: Array | None = None,
) -> Fit:
    """Find the parameters, and fill the flat array `codes` if it is given."""
    unscaled = codec.scheme.granularity == "none"
    limit = float(largest_float(codec.dtype)) if unscaled else MASK
    scan = _Scan(data, codec, groups, clip, codes, limit)
    found = scan.run()
    if family_of(codec.scheme) != "integer":
        return found
    if found.outliers.huge and not found.peak:  # a pure mask has no other values to spare
        return replace(scan, limit=float(np.finfo(np.float32).max)).run()
    if codec.scheme.block_size and 0 < found.peak < _TOO_FINE_FOR_HALF * codec.dtype.limits[1]:
        return replace(scan, codec=replace(codec, half_scales=False)).run()
    return found


def encode_span(codec: Codec, groups: Groups, rows: Array, tables: Tables, out: Array) -> None:
    """Write the codes of a span's `rows` to `out`, in the tensor's own order."""
    in_order = (groups.are_local or groups.count == 1) and rows.size == out.size
    codes = out.reshape(rows.shape) if in_order else np.empty(rows.shape, out.dtype)
    with np.errstate(all="ignore"):
        codec.encode(rows, tables, codes)
    if not in_order:
        out[:] = groups.flat(codes)


def encode_run(data: TensorData, found: Fit, span: Span, out: Array) -> None:
    """Read a span and write its codes to `out`."""
    part = found.groups.within(span)
    tables = {name: table[part] if table.ndim else table for name, table in found.tables.items()}
    with floats_of(data, span) as values:
        encode_span(found.codec, found.groups, found.groups.rows(values), tables, out)


@dataclass(frozen=True)
class _Scan:
    data: TensorData
    codec: Codec
    groups: Groups
    clip: Clip | None
    codes: Array | None
    limit: float
    """Larger magnitudes are left out of the ranges."""

    def run(self) -> Fit:
        spans = self.groups.spans()
        if not spans:
            zero = np.zeros((self.groups.count, 1), np.float32)
            return Fit(self.codec, self.groups, self.codec.fit(zero, zero[:, 0], zero[:, 0]))
        if self.groups.are_local or len(spans) == 1:
            return self._join(list(stream(self._fit_whole_groups, spans)))
        if self.codec.needs_values:
            return self._join([self._fit_whole_groups((0, self.data.count))])
        return self._fit_merged_ranges(spans)

    def _fit_whole_groups(self, span: Span) -> _FittedPiece:
        """Encodes at once, while the values are still in the cache."""
        with floats_of(self.data, span) as values:
            rows = self.groups.rows(values)
            tame, low, high, outliers = self._measure(rows)
            tables = self.codec.fit(tame, low, high)
            if self.codes is not None:
                encode_span(self.codec, self.groups, rows, tables, self.codes[slice(*span)])
        return _FittedPiece(tables, outliers, _peak(low, high))

    def _fit_merged_ranges(self, spans: list[Span]) -> Fit:
        def measure(span: Span) -> tuple[Array, Array, Outliers]:
            with floats_of(self.data, span) as values:
                return self._measure(self.groups.rows(values))[1:]

        low, high = np.zeros((2, self.groups.count), np.float32)
        outliers = []
        for piece_low, piece_high, piece_outliers in stream(measure, spans):
            low, high = np.minimum(low, piece_low), np.maximum(high, piece_high)
            outliers.append(piece_outliers)
        tables = self.codec.fit(np.empty((len(low), 0), np.float32), low, high)
        found = Fit(self.codec, self.groups, tables, _total(outliers), _peak(low, high))
        if (codes := self.codes) is not None:
            list(
                stream(lambda span: encode_run(self.data, found, span, codes[slice(*span)]), spans)
            )
        return found

    def _measure(self, rows: Array) -> tuple[Array, Array, Array, Outliers]:
        """The rows with zeros for outliers, their ranges, and what was left out."""
        low, high = _ranges(rows)
        outliers = Outliers()
        if not _peak(low, high) <= self.limit:
            tame = np.abs(rows) <= self.limit
            nans, infinities = int(np.isnan(rows).sum()), int(np.isinf(rows).sum())
            outliers = Outliers(nans, infinities, rows.size - int(tame.sum()) - nans - infinities)
            rows = np.where(tame, rows, np.float32(0))
            low, high = _ranges(rows)
        if self.clip is not None:
            rows = np.clip(rows, *self.clip)
            low, high = _ranges(rows)
            if self.codec.scheme.granularity == "tensor":
                low[:], high[:] = min(self.clip[0], 0), max(self.clip[1], 0)
        return rows, low, high, outliers

    def _join(self, pieces: list[_FittedPiece]) -> Fit:
        tables = {
            name: np.concatenate([piece.tables[name] for piece in pieces]) if first.ndim else first
            for name, first in pieces[0].tables.items()
        }
        outliers = _total([piece.outliers for piece in pieces])
        return Fit(self.codec, self.groups, tables, outliers, max(piece.peak for piece in pieces))


def _ranges(rows: Array) -> tuple[Array, Array]:
    from tensorlab._compute.quantize_loops import extremes

    low, high = np.empty((2, len(rows)), np.uint32)
    extremes(frozen(rows).view(np.uint32), low, high)
    return low.view(np.float32), high.view(np.float32)


def _peak(low: Array, high: Array) -> float:
    below, above = -float(low.min()), float(high.max())
    return math.nan if math.isnan(below + above) else max(below, above)


def _total(counts: list[Outliers]) -> Outliers:
    return Outliers(*map(sum, zip(*counts, strict=True)))
