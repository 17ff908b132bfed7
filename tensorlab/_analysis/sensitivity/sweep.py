"""Running one trial for each choice of tensor and scheme, here or on an executor."""

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from functools import partial
from itertools import chain
from typing import NamedTuple

from tensorlab._analysis.gptq import TensorScheme
from tensorlab._analysis.sensitivity.grids import repeats
from tensorlab._analysis.sensitivity.metrics import Metric, OutputScore, Scorer
from tensorlab._compute.progress import track
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import TargetName
from tensorlab._core.errors import collecting_warnings
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.constants import load
from tensorlab._formats.workers import run_shared
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._numerics.gptq import uncompensated
from tensorlab._numerics.tensor import quantize
from tensorlab._passes.constants import Constant
from tensorlab._runtime.samples import Sample
from tensorlab._runtime.trials import Alterations, Trials, span_of

_LABEL = "Measuring tensors"
_TASKS = 8
_TRIALS_IN_A_TASK = 16
"""A task starts by running the unchanged model, which this many trials make up for."""


class TrialInputs(NamedTuple):
    """What trials need besides the model."""

    samples: list[Sample]
    signature: str | None
    target: TargetName
    is_dynamic: bool
    compensated: Mapping[TensorScheme, TensorData]
    grids: Mapping[Key, TensorGrid]


class Effect(NamedTuple):
    score: OutputScore
    nbytes: int
    note: str


def sweep(
    graph: Graph,
    given: TrialInputs,
    metric: Metric,
    choices: list[TensorScheme],
    executor: Executor | None,
) -> dict[TensorScheme, Effect]:
    """The effect of each choice alone, in order."""
    same = repeats(graph, given.grids)
    twins = {choice: choice._replace(key=same.get(choice.key, choice.key)) for choice in choices}
    tried = sorted(dict.fromkeys(twins.values()), key=lambda choice: span_of(graph, [choice.key]))
    if executor is None:
        done = [_try_each(metric, graph, given, tried, is_tracked=True)]
    else:
        size = min(math.ceil(len(tried) / _TASKS), _TRIALS_IN_A_TASK)
        tasks = [tried[at : at + size] for at in range(0, len(tried), size)]
        # The metric goes with the task, as Dask can pickle a notebook's functions and we cannot.
        done = list(run_shared(partial(_try_each, metric), [graph, given], tasks, _LABEL, executor))
    effects = dict(zip(tried, chain.from_iterable(done), strict=True))
    for choice, twin in twins.items():
        if twin != choice:
            nbytes = given.grids[choice.key].dtype.nbytes(graph.tensor(choice.key).count)
            effects[choice] = effects[twin]._replace(nbytes=nbytes)
    return {choice: effects[choice] for choice in choices}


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
    metric: Metric,
    graph: Graph,
    given: TrialInputs,
    choices: list[TensorScheme],
    is_tracked: bool = False,
) -> list[Effect]:
    effects = []
    with Trials(graph, given.samples, given.signature, expected=len(choices)) as trials:
        for choice in track(choices, _LABEL) if is_tracked else choices:
            (key, scheme), scorer = choice, Scorer(metric)
            with collecting_warnings() as notes:
                if grid := given.grids.get(key):
                    outputs = trials.run(Alterations(grids={key: grid}))
                    nbytes = grid.dtype.nbytes(graph.tensor(key).count)
                else:
                    plain, axis = uncompensated(scheme), Constant(graph, key).channel_axis
                    data = given.compensated.get(choice)
                    data = data or quantize(load(graph, key), plain, given.target, axis=axis)
                    hybrid = given.target if given.is_dynamic else None
                    outputs = trials.run(Alterations({key: data}), hybrid)
                    nbytes = stored_bytes(data)
            for sides in zip(trials.baseline, outputs, strict=True):
                scorer.add(sides)
            effects.append(Effect(scorer.score, nbytes, "; ".join(notes)))
    return effects
