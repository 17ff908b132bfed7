"""Choosing a scheme for each weight: the best model within a size, or the smallest good enough."""

import math
from numbers import Real

import numpy as np
import pandas as pd

from tensorlab._analysis.gptq import TensorScheme
from tensorlab._analysis.sensitivity import sensitivity, weight_choices
from tensorlab._analysis.sensitivity.job import SensitivityJob, positive
from tensorlab._compute.progress import track
from tensorlab._core.dtypes import Format
from tensorlab._core.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from tensorlab._formats.plans import PlanEntry, PlanRecord, Point, Results
from tensorlab._ops.entry import entry_of
from tensorlab._optimize.pipeline import Built
from tensorlab._optimize.plan.candidates import Candidates, Verified
from tensorlab._optimize.plan.effects import Effects, rows_of, runnable
from tensorlab._optimize.plan.sizes import format_for_target
from tensorlab._optimize.trial_grids import quantized_for_trials
from tensorlab._targets import TARGETS

FRONTIER_POINTS = 24
_RUNS_TO_SHRINK = 5
"""How often a search for `min_sqnr` runs a model before it settles for one that passed."""


def check_goal(max_bytes: object, min_sqnr: object) -> tuple[int | None, float | None]:
    if (max_bytes is None) == (min_sqnr is None):
        raise ArgumentError(
            "a plan needs one goal: either max_bytes=, for the best model of that size, or "
            "min_sqnr=, for the smallest that is that good"
        )
    if min_sqnr is None:
        return positive("max_bytes", max_bytes), None
    if not isinstance(min_sqnr, Real) or isinstance(min_sqnr, bool):
        raise ArgumentTypeError(f"min_sqnr is a number of decibels, not {min_sqnr!r}")
    if not math.isfinite(min_sqnr):
        raise ArgumentError(f"min_sqnr must be finite, not {min_sqnr}")
    return None, float(min_sqnr)


def make_plan(
    job: SensitivityJob,
    schemes: object,
    table: object,
    max_bytes: int | None,
    min_sqnr: float | None,
) -> tuple[PlanRecord, Built]:
    """The plan, and the model that verified it. `table` holds effects measured earlier."""
    candidates = measure_candidates(job, schemes, table, max_bytes)
    marks = _landmarks(candidates)
    if max_bytes is not None:
        chosen = _best_within(candidates, max_bytes, job.original.name)
    else:
        assert min_sqnr is not None
        chosen = _smallest_above(candidates, min_sqnr, job.original.name)
    picked = candidates.schemes(chosen.at)
    results = Results(
        job.metric.name,
        chosen.kernels,
        candidates.predicted(chosen.at),
        chosen.measured,
        tuple(candidates.effects.of(TensorScheme(*pair)) for pair in picked.items()),
        _frontier(candidates, marks, chosen.at),
    )
    graph = job.original
    entries = tuple(
        PlanEntry(graph.tensor(key).name, *key, scheme) for key, scheme in picked.items()
    )
    settings = job.target, job.activations, job.signature, max_bytes, min_sqnr
    return PlanRecord(entries, graph.name, *settings, results), chosen.built


def measure_candidates(
    job: SensitivityJob, schemes: object, table: object, max_bytes: int | None
) -> Candidates:
    _check_activations(job)
    format = format_for_target(job.original, job.target)
    if table is None:
        table = _measure(job, schemes, format, max_bytes)
    elif schemes is not None:
        raise ArgumentError("the sensitivity table decides the schemes: filter its rows instead")
    return _candidates(job, Effects(job, rows_of(job, table)), format)


def _check_activations(job: SensitivityJob) -> None:
    known = TARGETS[job.target].weights
    if job.is_integer and job.activations not in known:
        raise UnsupportedError(
            f"target {job.target!r} has no {job.activations} activations: "
            f"choose {' or '.join(known)}, or another target"
        )
    if job.is_integer and entry_of(job.graph, job.signature).subgraph:
        raise UnsupportedError("a full-integer plan is for the first subgraph: leave out signature")


def _measure(
    job: SensitivityJob, schemes: object, format: Format, max_bytes: int | None
) -> pd.DataFrame:
    """A sweep can take minutes, so a hopeless budget is refused before it."""
    usable = runnable(job, job.schemes(schemes), format)
    if max_bytes is not None:
        unmeasured = ((choice, Point(0, 0.0, 0.0)) for choice in weight_choices(job, usable))
        smallest = _candidates(job, Effects(job, unmeasured), format).size(0)
        if smallest > max_bytes:
            raise _too_small(job.original.name, max_bytes, smallest)
    return sensitivity(job, usable, quantized_for_trials(job, as_planned=True), for_plan=True)


def _candidates(job: SensitivityJob, effects: Effects, format: Format) -> Candidates:
    if not effects.weights:
        raise UnsupportedError(f"no weight of {job.graph.name} was measured, so none to plan for")
    measured = dict.fromkeys(choice.scheme for choice in effects.weights)
    groups = effects.groups(runnable(job, measured, format), format)
    return Candidates(job, effects, groups, format)


def _landmarks(candidates: Candidates) -> list[int]:
    """The candidates that the frontier shows, closest together at the small end; now sized."""
    costs = candidates.costs
    wanted = costs[0] + (costs[-1] - costs[0]) * np.linspace(0, 1, FRONTIER_POINTS) ** 2
    marks = set((np.searchsorted(costs, wanted, "right") - 1).tolist())
    # One large weight leaves gaps in the sizes, whose share goes to the points on either side.
    marks.update(np.linspace(0, len(costs) - 1, FRONTIER_POINTS - len(marks), dtype=int).tolist())
    for at in track(sorted(marks), "Sizing plans"):
        candidates.size(at)
    return sorted(marks)


def _frontier(candidates: Candidates, marks: list[int], chosen: int) -> tuple[Point, ...]:
    """Padding can make a better candidate no larger, and then the worse one is left out."""
    points: list[Point] = []
    for at in sorted({*marks, chosen}, reverse=True):
        point = candidates.predicted(at)
        if not points or point.nbytes < points[-1].nbytes:
            points.append(point)
    return tuple(reversed(points))


def _best_within(candidates: Candidates, max_bytes: int, name: str) -> Verified:
    """The size of the finished model has the last word."""
    while (at := candidates.largest_within(max_bytes)) is not None:
        if (found := candidates.verify(at)).measured.nbytes <= max_bytes:
            return found
    raise _too_small(name, max_bytes, min(candidates.sizes.values()))


def _too_small(name: str, max_bytes: int, smallest: int) -> ArgumentError:
    return ArgumentError(
        f"{name} cannot fit in {max_bytes:,} bytes: the smallest possible with these schemes is "
        f"{smallest} bytes. Raise max_bytes, or list smaller schemes"
    )


def _smallest_above(candidates: Candidates, min_sqnr: float, name: str) -> Verified:
    """Each run shows how far off the predictions are, which corrects the next guess."""
    failed, runs, surprise = -1, 0, 0.0
    best: Verified | None = None
    while failed < len(candidates) - 1:
        promising = np.flatnonzero(candidates.sqnrs[failed + 1 :] + surprise >= min_sqnr)
        at = failed + 1 + int(promising[0]) if promising.size else len(candidates) - 1
        if best is not None and (at >= best.at or runs >= _RUNS_TO_SHRINK):
            return best
        if runs >= _RUNS_TO_SHRINK:  # no more creeping up
            at = max(at, failed + 2 ** (runs - _RUNS_TO_SHRINK + 1))
        found, runs = candidates.verify(min(at, len(candidates) - 1)), runs + 1
        gap = found.measured.sqnr - float(candidates.sqnrs[found.at])
        surprise = gap if math.isfinite(gap) else surprise
        if found.measured.sqnr >= min_sqnr:
            best = found
        else:
            failed = found.at
    raise ArgumentError(
        f"{name} cannot reach {min_sqnr:g} dB: the best possible with these schemes and "
        f"activations is {found.measured.sqnr:.1f} dB. Lower min_sqnr, or allow wider types"
    )
