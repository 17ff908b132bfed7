"""The errors of many plain pairs, in arrays. Objects for each would cost more than a run."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tensorlab._analysis.compare.metrics import RANGE_FLOOR, Distance, Mean, PairErrors
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._numerics.arithmetic import frozen
from tensorlab._numerics.error import ErrorSums

_COUNT, _SIGNAL, _NOISE, _ABSOLUTE, _LARGEST, _FIELDS = 0, 1, 4, 5, 6, 9
_MEANS = ("mpeir", "mse", "tae", "steps")
_TYPES = ("float32", "int8", "uint8", "int16")
_FLOATS = np.array([1, 0, -np.inf, np.inf, -np.inf, np.inf], np.float32)
_FAINTEST = 1e-24
"""Below this mean square, float32 sums lose digits."""


def loop_grid(a: TensorData, b: TensorData, visible: tuple[float, float]) -> Array | None:
    """What the loop needs to know of a pair; None if the pair is not a plain one."""
    q = b.quantization
    if a.dtype.name != "float32" or a.quantization or b.dtype.name not in _TYPES:
        return None
    if q is None:
        return _FLOATS if b.dtype.kind == "float" else None
    if q.granularity != "tensor" or not q.scale > 0:
        return None
    lowest, highest = b.dtype.limits  # narrow ranges stop one code early
    return np.array([q.scale, q.zero_point, lowest + 1, highest, *visible], np.float32)


class SampleSums:
    """One sample's sums, with a row for each pair: whole, added and inherited."""

    def __init__(self, pairs: int) -> None:
        from tensorlab._compute.compare_loops import compare_values

        self._loop = compare_values
        self.table = np.zeros((3, pairs, _FIELDS))
        self.steps, self.widths = np.full((2, pairs), np.nan)

    def measure(self, at: int, a: Array, b: Array, between: Array | None, grid: Array) -> bool:
        """Whether that worked: huge, tiny and non-finite values take more care than this."""
        loop, rows, a, b = self._loop, self.table[:, at], frozen(a).ravel(), frozen(b).ravel()
        loop(b, a, grid, rows[0])
        if between is not None:
            between = frozen(between).ravel()
            loop(b, between, grid, rows[1])
            is_cut = math.isfinite(grid[4]) or math.isfinite(grid[5])
            clamped = frozen(between.clip(*grid[4:])) if is_cut else between
            loop(clamped, a, np.concatenate([_FLOATS[:4], grid[4:]]), rows[2])
        if grid is not _FLOATS:
            self.steps[at] = grid[0]
        if math.isfinite(rows.sum()) and rows[0, _SIGNAL] > _FAINTEST * a.size:
            self.widths[at] = min(a.max(), grid[5]) - max(a.min(), grid[4])
            return True
        rows[:] = 0
        return False


@dataclass
class BatchTotals:
    """What `PairErrors` holds, for all the plain pairs. `merge` takes in further samples."""

    sums: Array
    means: Array
    """The total, the number, the least and the most of each mean of each pair."""

    @classmethod
    def of(cls, sample: SampleSums) -> Self:
        whole = sample.table[0].T
        with np.errstate(all="ignore"):
            mse = whole[_NOISE] / whole[_COUNT]
            mpeir = whole[_LARGEST] / (sample.widths + RANGE_FLOOR)
            each = np.array([mpeir, mse, whole[_ABSOLUTE], mse / sample.steps**2])
        known = np.isfinite(each) & (whole[_COUNT] > 0)
        filled = (np.where(known, each, blank) for blank in (0, np.inf, -np.inf))
        return cls(sample.table, np.array([next(filled), known, *filled]))

    def merge(self, later: Self) -> None:
        largest = np.maximum(self.sums[..., _LARGEST], later.sums[..., _LARGEST])
        self.sums = self.sums + later.sums
        self.sums[..., _LARGEST] = largest
        ours, theirs = self.means, later.means
        ends = np.minimum(ours[2], theirs[2]), np.maximum(ours[3], theirs[3])
        self.means = np.array([*(ours[:2] + theirs[:2]), *ends])

    def errors(self) -> Iterator[tuple[int, PairErrors]]:
        """By the pair's position, for those that were measured."""
        for at in np.flatnonzero(self.sums[0, :, _COUNT]).tolist():
            whole, added, inherited = (
                Distance(ErrorSums(row[:, None])) if row[_COUNT] else None
                for row in self.sums[:, at]
            )
            each = (
                Mean(t, int(n), low, high) for t, n, low, high in self.means[..., at].T.tolist()
            )
            yield at, PairErrors(whole, added, inherited, dict(zip(_MEANS, each, strict=True)))
