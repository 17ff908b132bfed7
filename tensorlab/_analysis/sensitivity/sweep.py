"""Running one trial for each choice of tensor and scheme, here or on an executor."""

import math
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

from tensorlab._analysis.gptq import Choice
from tensorlab._analysis.sensitivity.metrics import Metric, Score, Scorer
from tensorlab._compute.progress import track
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Target
from tensorlab._core.errors import collecting_warnings
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.constants import load
from tensorlab._formats.workers import run_shared
from tensorlab._numerics.gptq import uncompensated
from tensorlab._numerics.tensor import quantize
from tensorlab._passes.layers import Site
from tensorlab._runtime.samples import Sample
from tensorlab._runtime.trials import Grid, Trials

_LABEL = "Measuring tensors"
_TASKS = 8
_TRIALS_IN_A_TASK = 16
"""A task starts by running the unchanged model, which this many trials make up for."""


class Bench(NamedTuple):
    """What trials need besides the model."""

    samples: list[Sample]
    signature: str | None
    target: Target
    is_dynamic: bool
    compensated: Mapping[Choice, TensorData]
    grids: Mapping[Key, Grid]


class Effect(NamedTuple):
    score: Score
    nbytes: int
    note: str


def sweep(
    graph: Graph, bench: Bench, metric: Metric, choices: list[Choice], executor: Executor | None
) -> list[Effect]:
    """The effect of each choice alone, in order."""
    if executor is None:
        return _try_each(metric, graph, bench, track(choices, _LABEL))
    size = min(math.ceil(len(choices) / _TASKS), _TRIALS_IN_A_TASK)
    tasks = [choices[at : at + size] for at in range(0, len(choices), size)]
    # The metric goes with the task, as Dask can pickle a notebook's functions and we cannot.
    done = run_shared(partial(_try_each, metric), [graph, bench], tasks, _LABEL, executor)
    return [effect for effects in done for effect in effects]


def stored_bytes(data: TensorData) -> int:
    """The size of a tensor's codes and parameters, as a model file holds them."""
    q, codes = data.quantization, data.dtype.nbytes(data.count)
    if q is None or data.dtype.kind == "ggml":
        return codes
    if q.block_shape is None:
        return codes + q.scale.size * (4 + 8)
    each = 1 if data.dtype.kind == "mx" else 2 if data.dtype.bits <= 8 else 4
    return codes + q.scale.size * (each + 4 * bool(q.zero_point.any()))


def _try_each(
    metric: Metric, graph: Graph, bench: Bench, choices: Iterable[Choice]
) -> list[Effect]:
    with Trials(graph, bench.samples, bench.signature) as trials:
        return [_try(graph, bench, metric, trials, choice) for choice in choices]


def _try(graph: Graph, bench: Bench, metric: Metric, trials: Trials, choice: Choice) -> Effect:
    (key, scheme), scorer = choice, Scorer(metric)
    with collecting_warnings() as notes:
        if key in bench.grids:
            trials.run(scorer, activations={key: bench.grids[key]})
            nbytes = bench.grids[key][0].nbytes(graph.tensor(key).count)
        else:
            axis = Site(graph, key).channel_axis
            data = bench.compensated.get(choice) or quantize(
                load(graph, key), uncompensated(scheme), bench.target, axis=axis
            )
            hybrid = bench.target if bench.is_dynamic else None
            trials.run(scorer, weights={key: data}, hybrid=hybrid)
            nbytes = stored_bytes(data)
    return Effect(scorer.score, nbytes, "; ".join(notes))
