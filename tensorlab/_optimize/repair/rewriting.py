"""Trying the exact rewrites of the float model, which may ask what its channels hold."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from tensorlab._analysis.sensitivity.metrics import noise_of
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import FLOAT32, Array
from tensorlab._core.graph import Key
from tensorlab._core.schemes import Scheme
from tensorlab._numerics.arithmetic import frozen
from tensorlab._optimize.integer_model import integer_request, measure_ranges
from tensorlab._optimize.repair.candidate import Build, Candidate, Recipe
from tensorlab._optimize.repair.search import Scored, Search
from tensorlab._passes.context import Channels, Context, IntegerRequest, Pass, Precision, run_passes
from tensorlab._passes.editor import Editor
from tensorlab._passes.rewrites import REWRITES
from tensorlab._runtime.loop import reduce_samples
from tensorlab._runtime.session import Session

_FREE_GROWTH = 1.05


class ChannelMoments:
    """The reducer that sums up tensors along their last axis."""

    def __init__(self, indices: Sequence[int]) -> None:
        self._indices = indices
        self._found: dict[int, Array] = {}
        """Rows of minima, maxima, sums, sums of squares and counts."""

    def add(self, tensors: Mapping[Key, TensorData]) -> None:
        from tensorlab._compute.stats_loops import column_moments

        for index in self._indices:
            values = np.atleast_1d(tensors[0, index].real(dtype=np.float32))
            rows = frozen(values).reshape(-1, values.shape[-1] or 1)
            moments = np.full((5, rows.shape[1]), len(rows), np.float32)
            column_moments(rows, moments)
            self._join(index, moments.astype(np.float64))

    def empty(self) -> Self:
        return type(self)(self._indices)

    def merge(self, later: Self) -> None:
        for index, moments in later._found.items():
            self._join(index, moments)

    def channels(self) -> dict[int, Channels]:
        with np.errstate(all="ignore"):
            return {i: Channels(*m[:2], *m[2:4] / m[4]) for i, m in self._found.items()}

    def _join(self, index: int, moments: Array) -> None:
        total = self._found.setdefault(index, moments)
        if total is not moments and total.shape == moments.shape:  # a last axis may be dynamic
            total[0], total[1] = np.minimum(total[0], moments[0]), np.maximum(total[1], moments[1])
            total[2:] += moments[2:]


def try_rewrites(search: Search, build: Build = Recipe.build) -> None:
    """A larger fault can hide what a rewrite gains, so it is tried again once others are kept."""

    def attempt(name: str, note: str = "") -> bool:
        make = partial(_rewritten_best, search, build, REWRITES[name], note)
        return search.attempt(name, make, partial(_is_worthwhile, search))

    rejected: dict[str, Scored] = {}
    for name in REWRITES:
        if not attempt(name) and search.steps[-1].sqnr != search.best.score.sqnr:
            rejected[name] = search.best
    for name, rival in rejected.items():
        if search.best is not rival:
            attempt(name, ", tried again")


def _is_worthwhile(search: Search, found: Scored) -> bool:
    """A rewrite that makes the file larger must cut the noise by a larger factor."""
    best, growth = search.best, found.nbytes / search.best.nbytes
    is_paid = growth <= _FREE_GROWTH or noise_of(found.score.sqnr) * growth < noise_of(
        best.score.sqnr
    )
    return search.is_better(found) and (is_paid or len(found.breaches) < len(best.breaches))


def rewritten(search: Search, recipe: Recipe, *rewrites: Pass) -> Recipe | None:
    """The recipe after some passes, calibrated again. None if they find nothing to change."""
    result = recipe
    for rewrite in rewrites:
        editor, observe = Editor(result.source), partial(_observe, search, result)
        context = Context(search.target, _request(search, result), observe=observe)
        run_passes([rewrite], editor, context)
        if editor.changes:
            result = Recipe(editor.finish(), result.options, [*result.changes, *editor.changes])
    return None if result is recipe else calibrated(search, result)


def calibrated(search: Search, recipe: Recipe, method: str | None = None) -> Recipe:
    """The recipe with the ranges that `quantize` would find on all the samples."""
    if not recipe.options.is_integer:
        return recipe
    options = replace(recipe.options, data=search.in_time(search.samples), calibration=method)
    source, changes, ranges = measure_ranges(recipe.source, options, search.target)
    return Recipe(source, replace(recipe.options, ranges=ranges), [*recipe.changes, *changes])


def _rewritten_best(
    search: Search, build: Build, rewrite: Pass, note: str = ""
) -> Candidate | None:
    before = search.current.recipe
    if not (recipe := rewritten(search, before, rewrite)):
        return None
    touched = {change.id for change in recipe.changes[len(before.changes) :]}
    return build(recipe, f"{len(touched)} tensors changed{note}")


def _request(search: Search, recipe: Recipe) -> IntegerRequest:
    if recipe.options.is_integer:
        return integer_request(recipe.source, recipe.options, search.target)
    return IntegerRequest(Precision(FLOAT32, recipe.options.weights or Scheme.parse("int8")))


def _observe(search: Search, recipe: Recipe, indices: Sequence[int]) -> dict[int, Channels]:
    runner, samples = partial(Session, keep=[(0, index) for index in indices]), search.learning
    job = ChannelMoments(indices), "Observing channels", len(samples), recipe.options.executor
    return reduce_samples(runner, [recipe.source], search.in_time(samples), *job).channels()
