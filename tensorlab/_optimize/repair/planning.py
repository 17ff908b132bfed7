"""A goal for a model whose activations stay float: a plan among schemes that GPTQ rounds."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np

from tensorlab._analysis.sensitivity.job import SensitivityJob, held_out_count, prepare_job
from tensorlab._core.errors import collecting_warnings
from tensorlab._core.schemes import Scheme, family_of, stored_type
from tensorlab._ops.macs import macs_of
from tensorlab._optimize.plan import measure_candidates
from tensorlab._optimize.plan.candidates import Candidates
from tensorlab._optimize.plan.sizes import quickest
from tensorlab._optimize.repair.candidate import Build, Candidate, Recipe
from tensorlab._optimize.repair.request import OptimizeRequest
from tensorlab._optimize.repair.search import Search
from tensorlab._passes.weights import layer_outputs

_SWEEP_MACS = 10**12
"""What the trials of one scheme may cost, unless that leaves them too few samples."""
_FEWEST_TRIAL_SAMPLES = 4
_RUNS_TO_SHRINK = 5


def plan_weights(search: Search, request: OptimizeRequest) -> Build:
    """Take the best plan within `max_bytes`, or else the smallest that reaches `min_sqnr`.

    That happens even if `seconds` have passed. Return what builds a rewritten model with the plan.
    """
    started, options = time.monotonic(), search.current.recipe.options
    with collecting_warnings():
        job = prepare_job(
            search.current.recipe.source,
            search.learning,
            metric=request.metric,
            activations=options.activations,
            target=search.target.name,
            executor=options.executor,
        )
        job = replace(job, trial_samples=_trial_samples(job))
        plans = measure_candidates(job, _schemes(job, options.weights), None, request.byte_limit)
    planner = _Planner(search, plans, request.byte_limit)
    if request.byte_limit:
        found = search.measure(planner.build(search.current.recipe, ""))
        search.settle("plan", found, search.is_better(found), started)
    elif (goal := request.sqnr_goal) is not None:
        planner.reach(goal, started)
    return planner.build if request.byte_limit else Recipe.build


class _Planner:
    def __init__(self, search: Search, plans: Candidates, max_bytes: int | None) -> None:
        self._search, self._plans, self._max_bytes = search, plans, max_bytes or 0

    def build(self, recipe: Recipe, note: str) -> Candidate:
        """The best plan that fits. A rewrite may have added to the file, or taken from it."""
        plans, room = self._plans, self._max_bytes
        at = plans.largest_within(room) or 0
        with collecting_warnings():
            rough = self._planned(recipe, at, quickest).build()
        at = plans.largest_within(room + plans.size(at) - self._search.size_of(rough.graph)) or 0
        while True:
            candidate = self._built(recipe, at, note)
            if (excess := self._search.size_of(candidate.graph) - room) <= 0 or not at:
                return candidate
            at = plans.largest_within(plans.size(at) - excess) or 0

    def reach(self, goal: float, started: float) -> None:
        """Bisect, starting where the predictions say."""
        search, recipe = self._search, self._search.current.recipe
        failed, passed = -1, len(self._plans)
        at = min(int(np.searchsorted(self._plans.sqnrs, goal)), passed - 1)
        for run in count():
            found = search.measure(self._built(recipe, at, ""))
            if is_met := found.score.sqnr >= goal:
                is_kept = search.best.score.sqnr < goal or found.nbytes < search.best.nbytes
            else:
                is_kept = search.best.score.sqnr < goal and search.is_better(found)
            search.settle("plan", found, is_kept, started)
            failed, passed = (failed, at) if is_met else (at, passed)
            if passed - failed == 1 or (passed < len(self._plans) and run >= _RUNS_TO_SHRINK):
                return
            search.check_time()
            at, started = (failed + passed) // 2, time.monotonic()

    def _built(self, recipe: Recipe, at: int, note: str) -> Candidate:
        counts = Counter(self._plans.schemes(at).values()).most_common()
        listed = ", ".join(f"{number} in {scheme}" for scheme, number in counts)
        return self._planned(recipe, at, replace).build(note or f"weights: {listed}")

    def _planned(self, recipe: Recipe, at: int, form: Callable[[Scheme], Scheme]) -> Recipe:
        """Rewrites balance layers for the recipe's scheme, which new weights get too."""
        schemes = {key: form(scheme) for key, scheme in self._plans.schemes(at).items()}
        ((usual, _),), present = (
            Counter(schemes.values()).most_common(1),
            layer_outputs(recipe.source),
        )
        overrides = {key: scheme for key, scheme in schemes.items() if key in present}
        return recipe.with_options(scheme=usual, overrides=overrides, data=self._search.learning)


def _schemes(job: SensitivityJob, asked: Scheme | None) -> list[Scheme]:
    """The target's usual ones. One that was asked for replaces those on its side of 8 bits."""
    schemes = job.schemes(None)
    if asked:
        others = [each for each in schemes if _is_small(each) != _is_small(asked)]
        schemes = [asked, *(others[:1] if _is_small(asked) else others)]
    can_learn = len(job.samples) > 1
    return [
        replace(each, method="gptq")
        if can_learn and _is_small(each) and family_of(each) == "integer"
        else each
        for each in schemes
    ]


def _is_small(scheme: Scheme) -> bool:
    return stored_type(scheme).bits < 8


def _trial_samples(job: SensitivityJob) -> int:
    parts = job.graph.subgraphs
    macs = sum(macs_of(op, part.tensors) for part in parts for op in part.operators)
    affordable = max(_SWEEP_MACS // max(macs * len(job.weights), 1), _FEWEST_TRIAL_SAMPLES)
    return min(affordable, held_out_count(len(job.samples)))
