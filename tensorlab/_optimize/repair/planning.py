"""A goal for a model whose activations stay float: a plan among schemes that GPTQ rounds."""

import time
from collections import Counter
from dataclasses import replace

from tensorlab._analysis.sensitivity.job import SensitivityJob, held_out_count, prepare_job
from tensorlab._core.errors import collecting_warnings
from tensorlab._core.schemes import Scheme, family_of, stored_type
from tensorlab._ops.macs import macs_of
from tensorlab._optimize.plan import make_plan
from tensorlab._optimize.repair.candidate import Candidate
from tensorlab._optimize.repair.request import OptimizeRequest
from tensorlab._optimize.repair.search import Search

_SWEEP_MACS = 10**12
"""What the trials of one scheme may cost, unless that leaves them too few samples."""
_FEWEST_TRIAL_SAMPLES = 4


def plan_weights(search: Search, request: OptimizeRequest) -> None:
    """With both goals, the size is planned for. The plan is made even if `seconds` have passed."""
    started, recipe = time.monotonic(), search.current.recipe
    options = recipe.options
    with collecting_warnings() as warnings:
        job = prepare_job(
            recipe.source,
            search.learning,
            metric=request.metric,
            activations=options.activations,
            target=search.target.name,
            executor=options.executor,
        )
        job = replace(job, trial_samples=_trial_samples(job))
        schemes, max_bytes = _schemes(job, options.weights), request.byte_limit
        min_sqnr = None if max_bytes else request.sqnr_goal
        plan, (graph, changes) = make_plan(job, schemes, None, max_bytes, min_sqnr)
    chosen = {(entry.subgraph, entry.id): entry.scheme for entry in plan.weights}
    counts = Counter(chosen.values()).most_common()
    # Rewrites balance a layer for the recipe's scheme.
    recipe = recipe.with_options(scheme=counts[0][0], overrides=chosen, data=search.learning)
    note = ", ".join(f"{count} weights in {scheme}" for scheme, count in counts)
    planned = Candidate(recipe, graph, [*recipe.changes, *changes], note, warnings)
    search.insist("plan", planned, started)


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
