"""`Model.optimize`: quantize, and then try each repair in turn."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tensorlab._core.errors import ArgumentError, warn
from tensorlab._core.graph import Change, Graph
from tensorlab._core.schemes import Scheme, family_of
from tensorlab._numerics.gptq import uncompensated
from tensorlab._optimize.options import QuantizeOptions
from tensorlab._optimize.quantize import refuse_unused
from tensorlab._optimize.repair.candidate import Candidate, Recipe
from tensorlab._optimize.repair.judge import Judge
from tensorlab._optimize.repair.layerwise import fit_layers
from tensorlab._optimize.repair.ranges import search_ranges
from tensorlab._optimize.repair.request import OptimizeRequest
from tensorlab._optimize.repair.rewriting import calibrated, try_rewrites
from tensorlab._optimize.repair.search import OutOfTimeError, Search
from tensorlab._optimize.repair.splitting import split
from tensorlab._optimize.repair.steps import Step
from tensorlab._passes.integer.restoring import restore_weights
from tensorlab._passes.rewrites.mediapipe import with_builtin_twins
from tensorlab._runtime.samples import samples
from tensorlab._targets import TARGETS, choose_target

_FEW_SAMPLES = 8


class Optimized(NamedTuple):
    graph: Graph
    changes: Sequence[Change]
    steps: Sequence[Step]


def optimize(graph: Graph, data: object, request: OptimizeRequest) -> Optimized:
    deadline, options = time.monotonic() + request.time_limit, request.options
    refuse_unused(options, "input_type", "output_type")
    target = TARGETS[choose_target(options.target, graph.target)]
    parts = split(graph, list(samples(graph, data)))
    with Judge(graph, parts.held_out, request.metric, None, options.executor) as judge:
        search = Search(graph, target, parts, judge, deadline)
        note = f"judged on {len(parts.held_out)} of {len(parts.samples)} samples"
        search.start(lambda: calibrated(search, _first_recipe(graph, options)).build(note))
        with suppress(OutOfTimeError):
            if parts.learning:
                _repair(search)
    _check_outcome(search, request)
    return Optimized(search.current.graph, search.current.changes, search.steps)


def _first_recipe(graph: Graph, options: QuantizeOptions) -> Recipe:
    """GPTQ is a step of its own, so that it does not learn from the held-out samples."""
    source, changes = with_builtin_twins(graph)
    if options.is_integer:
        source, restored = restore_weights(source, [0])
        changes += restored
    scheme = options.weights and uncompensated(options.weights)
    return Recipe(source, replace(options, scheme=scheme), changes)


def _repair(search: Search) -> None:
    if not search.current.recipe.options.is_integer:
        search.attempt("gptq", partial(_compensated, search))
        try_rewrites(search)
        return
    try_rewrites(search)
    rejected = search_ranges(search)
    fit_layers(search, search.current.recipe)
    if rejected:
        fit_layers(search, rejected, ", with the ranges of the range search")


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
    for message in search.current.warnings:
        warn(message)
    if count < _FEW_SAMPLES:
        warn(
            f"{count} samples are too few: the best figure, {figure}, was measured on only "
            f"{len(search.judge.samples)} of them and may not hold on others. Pass about 100"
        )
