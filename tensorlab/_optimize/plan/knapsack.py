"""The multiple-choice knapsack, solved for every budget at once."""

from collections.abc import Sequence

import numpy as np

from tensorlab._core.dtypes import Array

MAX_POINTS = 8192
_MAX_HISTORY = 1 << 24


class ParetoFront:
    """The ways to take one option from each group that no other beats in both cost and loss.

    Points are sorted from the cheapest, and their losses fall. The front is exact until it
    outgrows `MAX_POINTS`; from then on, of the points of nearly equal cost the best is kept.
    """

    def __init__(self, groups: Sequence[Sequence[tuple[int, float]]]) -> None:
        limit = int(np.clip(_MAX_HISTORY // max(len(groups), 1), 64, MAX_POINTS))
        self.costs: Array = np.zeros(1, np.int64)
        self.losses: Array = np.zeros(1)
        self._steps: list[tuple[int, Array]] = []
        for options in groups:
            costs = np.add.outer(self.costs, [cost for cost, _ in options]).ravel()
            losses = np.add.outer(self.losses, [loss for _, loss in options]).ravel()
            kept = _unbeaten(costs, losses)
            kept = kept[_spread(costs[kept], limit)]
            self.costs, self.losses = costs[kept], losses[kept]
            self._steps.append((len(options), kept.astype(np.int32)))

    def __len__(self) -> int:
        return len(self.costs)

    def picks(self, points: int | Array) -> list[Array]:
        """For each group, the position of the option that these points take."""
        at, found = np.asarray(points), []
        for count, kept in reversed(self._steps):
            at, option = np.divmod(kept[at], count)
            found.append(option)
        return found[::-1]


def _unbeaten(costs: Array, losses: Array) -> Array:
    order = np.lexsort((losses, costs))
    best_so_far = np.minimum.accumulate(losses[order])
    return order[np.r_[True, best_so_far[1:] < best_so_far[:-1]]]


def _spread(costs: Array, limit: int) -> Array:
    """The cheapest point, and the last in each bin. Bins are finest where budgets are tight."""
    if len(costs) <= limit:
        return np.arange(len(costs))
    bins = (np.sqrt((costs - costs[0]) / (costs[-1] - costs[0])) * (limit - 2)).astype(np.int64)
    return np.union1d([0, len(costs) - 1], np.flatnonzero(np.diff(bins)))
