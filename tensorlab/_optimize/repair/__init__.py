"""`Model.optimize`: quantize, and then try each repair in turn."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tensorlab._core.errors import ArgumentError, UnsupportedError, warn
from tensorlab._core.graph import Change, Graph
from tensorlab._core.schemes import Scheme, family_of
from tensorlab._numerics.gptq import uncompensated
from tensorlab._optimize.collapse import COLLAPSED_DB
from tensorlab._optimize.devices import warn_of_the_rest, with_device_defaults
from tensorlab._optimize.options import QuantizeOptions
from tensorlab._optimize.quantize import refuse_unused
from tensorlab._optimize.repair.budget import Budget
from tensorlab._optimize.repair.candidate import Candidate, Recipe
from tensorlab._optimize.repair.judge import Judge
from tensorlab._optimize.repair.layerwise import fit_layers
from tensorlab._optimize.repair.like import Shipped
from tensorlab._optimize.repair.planning import plan_weights
from tensorlab._optimize.repair.ranges import search_ranges
from tensorlab._optimize.repair.request import OptimizeRequest
from tensorlab._optimize.repair.rewriting import calibrated, try_rewrites
from tensorlab._optimize.repair.search import OutOfTimeError, Search
from tensorlab._optimize.repair.splitting import split
from tensorlab._optimize.repair.steps import Step
from tensorlab._optimize.repair.widening import widen
from tensorlab._passes.inheriting import inherit
from tensorlab._passes.rewrites.mediapipe import with_builtin_twins
from tensorlab._runtime.samples import samples
from tensorlab._targets import TARGETS, choose_target

_FEW_SAMPLES = 8


class Optimized(NamedTuple):
    graph: Graph
    changes: Sequence[Change]
    steps: Sequence[Step]


def optimize(graph: Graph, data: object, request: OptimizeRequest) -> Optimized:
    deadline = time.monotonic() + request.time_limit
    _check_source(graph)
    shipped = Shipped(request.like, graph, request.byte_limit) if request.like else None
    if shipped:
        options = shipped.options(request)
    else:
        options = replace(with_device_defaults(graph, replace(request.options, data=())), data=None)
    refuse_unused(options, "input_type", "output_type")
    target = TARGETS[choose_target(options.target, graph.target)]
    request.check_goals(options, target)
    parts = split(graph, list(samples(graph, data, others=[shipped.graph] if shipped else [])))
    with Judge(graph, parts.held_out, request.metric, options.executor) as judge:
        search = Search(graph, target, parts, judge, deadline)
        if shipped:
            search.limits, search.as_saved = [shipped.breaches], shipped.dressed
        search.start(partial(_quantized, search, graph, options))
        with suppress(OutOfTimeError):
            if parts.learning:
                _repair(search, request)
        _check_outcome(search, request)
        if shipped:
            shipped.warn_if_better(judge, search.best.score)
    result = shipped.finish(search.current.graph) if shipped else search.current.graph
    return Optimized(result, search.current.changes, search.steps)


def _check_source(graph: Graph) -> None:
    if types := inherit(graph)[1].types:
        raise UnsupportedError(
            f"{graph.name} is quantized already, with {' and '.join(types)} activations, and "
            "optimize learns from the float model: call it on that, with like= this one. If you "
            "have no float model, start from dequantize()"
        )


def _quantized(search: Search, graph: Graph, options: QuantizeOptions) -> Candidate:
    """What `quantize` gives, but for GPTQ: that must not learn from the held-out samples."""
    note = f"judged on {len(search.judge.samples)} of {len(search.samples)} samples"
    options = replace(options, scheme=options.weights and uncompensated(options.weights))
    if not options.is_integer:
        source, changes = with_builtin_twins(graph)
        return Recipe(source, options, changes).build(note)
    recipe = calibrated(search, Recipe(graph, options))
    if inherit(graph)[0] is graph:
        return recipe.build(note)
    # Ranges from training are not in the recipe, which is for the plain float model.
    return replace(Recipe(graph, replace(options, data=search.samples)).build(note), recipe=recipe)


def _repair(search: Search, request: OptimizeRequest) -> None:
    recipe, budget = search.current.recipe, Budget(search, request.byte_limit)
    if request.like:  # it decides the kinds of weights, so nothing may shrink them
        search.set_limits([*search.limits, budget.breaches])
        budget, request = Budget(search, None), replace(request, max_bytes=None)
    if not recipe.options.is_integer:
        search.set_limits([*search.limits, budget.breaches])
        if request.byte_limit or request.allow:
            try_rewrites(search, plan_weights(search, request))
        else:
            search.attempt("gptq", partial(_compensated, search))
            try_rewrites(search)
        return
    with budget.shrinking_afterwards():
        if not search.target.cuts_ranges:
            search.attempt("cut ranges", recipe.with_options(cut_ranges=True).build)
        try_rewrites(search)
    if search.best.nbytes > budget.max_bytes:
        return
    if request.allow:
        widen(search, request, budget, polish)
    else:
        polish(search)


def polish(search: Search) -> None:
    """The steps that learn from the best recipe's rounding, and so come after any change to it."""
    rejected = search_ranges(search)
    kept = fit_layers(search, search.current.recipe)
    if rejected:
        fit_layers(search, rejected, kept[-1:] or ["gptq"], ", with the ranges of the range search")


def _compensated(search: Search) -> Candidate | None:
    """GPTQ for a model whose activations stay float."""
    recipe = search.current.recipe
    scheme = recipe.options.weights or Scheme.parse("int8")
    if family_of(scheme) != "integer":
        return None
    return recipe.with_options(scheme=replace(scheme, method="gptq"), data=search.learning).build()


def _check_outcome(search: Search, request: OptimizeRequest) -> None:
    count, sqnr = len(search.samples), search.best.score.sqnr
    figure = "an exact output" if sqnr == math.inf else f"{sqnr:.1f} dB"
    if not search.learning:
        raise ArgumentError(
            "optimize needs samples to learn from and others to judge on, and the data has only "
            f"one, on which quantize gives {figure}: pass at least {_FEW_SAMPLES}, better 100"
        )
    if breaches := search.best.breaches:
        raise ArgumentError(
            f"optimize found no model within the limits. The nearest gives {figure}, but "
            f"{'; '.join(breaches)}"
        )
    if (goal := request.sqnr_goal) is not None and not sqnr >= goal:
        _report_miss(search, request, f"{goal:g} dB: the best that it found gives {figure}")
    for message in search.current.warnings:
        warn(message)
    warn_of_the_rest(search.current.graph)
    if goal is None and sqnr < COLLAPSED_DB and search.current.recipe.options.is_integer:
        can_widen = request.allow != "float" and not request.like
        warn(
            f"the output is still collapsed: the best that optimize found gives {figure}. "
            "tl.diagnose(model, result, data) says why"
            + ", and allow='float' lets it widen the layers at fault"
            * can_widen
        )
    if count < _FEW_SAMPLES:
        warn(
            f"{count} samples are too few: the best figure, {figure}, was measured on only "
            f"{len(search.judge.samples)} of them and may not hold on others. Pass about 100"
        )


def _report_miss(search: Search, request: OptimizeRequest, miss: str) -> None:
    """`seconds` promise the best model so far, so then it is only a warning."""
    if search.is_late:
        warn(f"`seconds` passed before optimize reached {miss}")
        return
    remedies = ["Lower min_sqnr", *["raise max_bytes"] * bool(request.byte_limit)]
    if request.allow != "float":
        remedies.append("let layers be widened with allow='float'")
    raise ArgumentError(f"optimize cannot reach {miss}. {', or '.join(remedies)}")
