"""Range search: for each 8-bit activation, the ends that cost the output least.

A narrower range rounds more finely and clips more. Gradients price both for every tensor and
every pair of ends at once, so no trial is needed but the judge's.
"""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, Self, cast

import numpy as np
import pandas as pd

from tensorlab._analysis.calibration.ranges import read_ranges
from tensorlab._analysis.gradients import Backward, Gradients
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Change, Graph, Subgraph
from tensorlab._numerics.arithmetic import TensorGrid, frozen
from tensorlab._ops.operators import rule_of
from tensorlab._optimize.repair.candidate import Candidate, Recipe
from tensorlab._optimize.repair.rewriting import calibrated
from tensorlab._optimize.repair.search import Search
from tensorlab._runtime.loop import reduce_samples
from tensorlab._targets import Target

_BINS = 512
_EDGES = np.arange(_BINS + 1)
_TAIL = 32
"""How many of the outermost values speak for those that other samples will bring."""
_CAUTIONS = {"range search": 1.0, "range search, bolder": 0.3}
"""How much of its estimated cost clipping is charged with."""

_SATURATING = ("LOGISTIC", "TANH", "SOFTMAX", "LOG_SOFTMAX", "EXP", "LOG", "RSQRT", "SQRT")
_FLAT_BELOW = ("HARD_SWISH", "GELU", "ELU")
"""A gradient of 0 far out says nothing of what these would make of a value clipped to near 0."""


class SharedGrid(NamedTuple):
    """Tensors that must have one grid, and the ends of the one that they have."""

    members: list[int]
    low: float
    high: float


@dataclass
class Prices:
    """What errors in one tensor cost, summed over samples. Errors are counted in bins.

    Arrays have a row for below and one for above, and a column for each edge of the bins.
    """

    clipping: Array = field(default_factory=partial(np.zeros, (2, _BINS + 1)))
    noises: Array = field(default_factory=partial(np.zeros, (2, _BINS + 1)))
    """Independent errors of size 1 in the values beyond the edge."""
    counts: Array = field(default_factory=partial(np.zeros, (2, _BINS + 1)))
    present: float = 0.0
    """Rounding to the grid that it has, which for pixels may cost nothing."""

    @classmethod
    def of(cls, values: Array, gradient: Array, low: float, high: float) -> "Prices":
        from tensorlab._compute.gradient_loops import bin_gradients

        sums, values, gradient = np.zeros((_BINS + 1, 6)), frozen(values), frozen(gradient)
        present = bin_gradients(values.ravel(), gradient.ravel(), low, high, sums[1:])
        below = sums.cumsum(0).T
        g, gx, gg, ggx, ggxx, counts = np.stack([below, below[:, -1:] - below], 1)
        # Clipped values err together, which one draw of signs measures only roughly. Their cost as
        # independent errors is steadier, and too low, so both count.
        together, apart = (g * _EDGES - gx) ** 2, (gg * _EDGES - 2 * ggx) * _EDGES + ggxx
        return cls(together + apart, gg, counts, present)

    @property
    def noise(self) -> float:
        return float(self.noises[0, -1])

    def __add__(self, other: "Prices") -> "Prices":
        return Prices(*map(operator.add, vars(self).values(), vars(other).values()))

    def with_unseen(self, lowest: float, highest: float) -> "Prices":
        """With one more value at each extreme of the tensor, which matters like those near it."""
        enough = self.counts >= min(_TAIL, self.counts.max())
        tails = np.where(enough, self.counts, np.inf).argmin(1, keepdims=True)
        noise, count = (np.take_along_axis(x, tails, 1) for x in (self.noises, self.counts))
        cuts = np.stack([_EDGES - lowest, highest - _EDGES]).clip(0)
        return replace(self, clipping=self.clipping + noise / count.clip(1) * cuts**2)


class RangePrices:
    """The reducer, for tensors and the ends that their bins span."""

    def __init__(self, ends: Mapping[int, tuple[float, float]]) -> None:
        self._ends, self.prices = ends, {index: Prices() for index in ends}

    def add(self, run: Backward) -> None:
        for index, gradient in run.gradients:
            if index in self._ends:
                self.prices[index] += Prices.of(run.values[index], gradient, *self._ends[index])

    def empty(self) -> Self:
        return type(self)(self._ends)

    def merge(self, later: Self) -> None:
        for index, prices in later.prices.items():
            self.prices[index] += prices


def search_ranges(search: Search) -> Recipe | None:
    """If no narrowing is kept, return the most cautious, which may pay once layers are fitted."""
    study = _RangeStudy(search)
    kept = [search.attempt(name, partial(study.narrowed, c)) for name, c in _CAUTIONS.items()]
    return None if any(kept) else next(iter(study.tried), None)


class _RangeStudy:
    def __init__(self, search: Search) -> None:
        self._search, self._start = search, search.current
        self._whole = self._start.recipe.source.subgraphs[0]
        self.tried: list[Recipe] = []

    def narrowed(self, caution: float) -> Candidate | None:
        recipe, changes = self._widest.recipe, []
        table = cast(pd.DataFrame, recipe.options.ranges).copy()
        for shared in self._grids:
            if ends := self._best_ends(shared, caution):
                table.loc[table["id"].isin(shared.members), ["min", "max"]] = ends
                reason = "its range went from {:.4g} to {:.4g}, and is now {:.4g} to {:.4g}".format(
                    shared.low, shared.high, *ends
                )
                names = {index: self._whole.tensors[index].name for index in shared.members}
                changes += [Change(0, *pair, "narrowed", reason) for pair in names.items()]
        if not changes:
            return None
        recipe = replace(recipe.with_options(ranges=table), changes=[*recipe.changes, *changes])
        self.tried.append(recipe)
        return recipe.build(f"{len(changes)} ranges narrowed")

    @cached_property
    def _widest(self) -> Candidate:
        """The search only narrows, so it starts from the extremes."""
        if self._search.target.calibration == "minmax":
            return self._start
        return calibrated(self._search, self._start.recipe, "minmax").build()

    @cached_property
    def _grids(self) -> list[SharedGrid]:
        saturating = _leading_to(self._whole, _SATURATING)
        found = shared_grids(self._whole, self._widest.graph, self._search.target)
        return [shared for shared in found if saturating.isdisjoint(shared.members)]

    @cached_property
    def _prices(self) -> dict[int, Prices]:
        """A copy has its source's errors, and no others."""
        search, recipe, whole = self._search, self._start.recipe, self._whole
        copies = {i for op in whole.operators if rule_of(op).copies for i in op.outputs}
        ends = {i: shared[1:] for shared in self._grids for i in shared.members if i not in copies}
        runner, samples = partial(Gradients, weights=search.judge.weights), search.learning
        job = RangePrices(ends), "Pricing ranges", len(samples), recipe.options.executor
        found = reduce_samples(runner, [recipe.source], search.in_time(samples), *job).prices
        seen = read_ranges(recipe.source, self._widest.recipe.options.ranges)
        return {
            i: found[i].with_unseen(*np.interp(seen[0, i][:2], ends[i], (0, _BINS))) for i in ends
        }

    def _best_ends(self, shared: SharedGrid, caution: float) -> tuple[float, float] | None:
        prices = sum((self._prices[i] for i in shared.members if i in self._prices), Prices())
        edges = np.linspace(shared.low, shared.high, _BINS + 1)
        lows, highs = np.flatnonzero(edges <= 0)[:, None], np.flatnonzero(edges >= 0)
        uses = (use for index in shared.members for use in self._whole.uses.get(index, ()))
        if any(self._whole.operators[use.operator].type in _FLAT_BELOW for use in uses):
            lows = lows[:1]
        below, above = caution * prices.clipping
        costs = below[lows] + above[highs] + prices.noise * ((highs - lows) / 255) ** 2 / 12
        costs[highs == lows] = np.inf
        if not costs.min() < min(prices.present, costs[0, -1]):
            return None
        row, column = np.unravel_index(costs.argmin(), costs.shape)
        return float(edges[row]), float(edges[highs[column]])


def shared_grids(source: Subgraph, quantized: Graph, target: Target) -> Iterator[SharedGrid]:
    """The 8-bit activations of `source`, but for those whose grid an operator fixes."""
    whole, grids = quantized.subgraphs[0], {}
    for index in (*whole.inputs, *whole.producers):
        tensor = whole.tensors[index]
        if (q := tensor.quant) and q.scale is not None and tensor.dtype.bits == 8:
            assert q.zero_point is not None
            grids[index] = TensorGrid(tensor.dtype, q.scale.item(), q.zero_point.item())
    groups, fixed = {index: {index} for index in grids}, set[int]()
    for op in whole.operators:
        ends = [index for index in (*op.outputs, *op.inputs) if index in grids]
        if ends and (target.passes_forward(op) or target.passes_backward(op, imposed=False)):
            joined = set[int]().union(*(groups[i] for i in ends if grids[i] == grids[ends[0]]))
            groups.update(dict.fromkeys(joined, joined))
        elif ends and target.fixed_output(op, grids[ends[0]].dtype):
            fixed.update(op.outputs)
    for index, group in groups.items():
        if index == min(group) and fixed.isdisjoint(group):
            dtype, scale, zero_point = grids[index]
            low, high = ((code - zero_point) * scale for code in dtype.limits)
            yield SharedGrid(sorted(filter(source.has, group)), low, high)


def _leading_to(whole: Subgraph, types: tuple[str, ...]) -> set[int]:
    """What operators of these types read, itself or through sums, products and copies."""
    found: set[int] = set()
    for op in reversed(whole.operators):
        passes = op.type in ("ADD", "SUB", "MUL") or rule_of(op).copies
        if op.type in types or (passes and not found.isdisjoint(op.outputs)):
            found.update(op.inputs)
    return found
