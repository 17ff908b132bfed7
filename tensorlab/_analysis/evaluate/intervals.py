"""95% intervals: how far a figure could move on other samples of the same kind."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorlab._core.dtypes import Array

_Z = 1.959964
_RUNS = 10


class Estimate(NamedTuple):
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def within(self, least: float, most: float) -> "Estimate":
        return Estimate(*np.clip(self, least, most).tolist())


def independent_groups(streams: Array) -> Array:
    """A number for each sample, from that of its stream or -1.

    Neighbouring frames are alike, so they count in long runs and not one by one.
    """
    count = len(streams)
    if (streams < 0).all():
        return np.arange(count)
    if len(np.unique(streams)) >= _RUNS:
        return np.asarray(np.unique(streams, return_inverse=True)[1])
    return np.arange(count) * min(_RUNS, count) // count


def jackknife(statistic: Callable[[Array], Array], sums: Array, groups: Array) -> Estimate:
    """For a statistic of totals. `sums` has a row for each sample; it gets rows of totals."""
    count = int(groups.max()) + 1
    parts = np.zeros((count, *sums.shape[1:]))
    np.add.at(parts, groups, sums)
    with np.errstate(all="ignore"):
        total = parts.sum(0, keepdims=True)
        value = float(statistic(total)[0])
        if count < 2:
            return Estimate(value)
        if not math.isfinite(value):
            return Estimate(value, value, value)
        margin = _student(count - 1) * float(np.sqrt((count - 1) * statistic(total - parts).var()))
    return Estimate(value, value - margin, value + margin)


def mean(values: Array, groups: Array) -> Estimate:
    return jackknife(_quotient, np.stack([values, np.ones_like(values)], 1), groups)


def proportion(hits: Array, trials: Array, groups: Array) -> Estimate:
    """Wilson's interval where each sample is one independent trial: it holds up near 0 and 1."""
    if not (count := float(trials.sum())):
        return Estimate()
    if count != groups.max() + 1:
        return jackknife(_quotient, np.stack([hits, trials], 1), groups).within(0, 1)
    share, weight = float(hits.sum()) / count, _Z**2 / count
    centre, margin = share + weight / 2, math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    low, high = (centre - margin) / (1 + weight), (centre + margin) / (1 + weight)
    return Estimate(share, min(low, share), max(high, share)).within(0, 1)


def is_real_change(before: Array, after: Array, trials: Array, groups: Array) -> bool:
    """Whether hits on the same samples differ by more than chance would make them, at 5%."""
    if trials.sum() != groups.max() + 1:
        change = jackknife(_quotient, np.stack([after - before, trials], 1), groups)
        return change.low > 0 or change.high < 0
    won, lost = int((after > before).sum()), int((after < before).sum())  # McNemar's exact test
    flips, ways, tail = won + lost, 1, 0
    for fewer in range(min(won, lost) + 1):
        tail, ways = tail + ways, ways * (flips - fewer) // (fewer + 1)
    return bool(40 * tail < 2**flips)


def _quotient(totals: Array) -> Array:
    return np.asarray(totals[:, 0] / totals[:, 1])


def _student(freedom: int) -> float:
    """The 97.5% point of Student's t, to within 2%."""
    return float(np.polyval([3.0, 2.556, 2.823, 2.372, _Z], 1 / freedom))
