"""The method `gptq` for a model: run the data, gather Hessians, and compensate each weight.

Weights are taken in passes whose Hessians fit in `MAX_PASS_BYTES`. Each pass runs the float model
only as far as it must, and is a task of its own for an executor.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from typing import NamedTuple

import numpy as np

from tensorlab._analysis.gptq.hessians import Hessians, LayerInput, layer_inputs, tiles_of
from tensorlab._compute.progress import track
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array, TargetName
from tensorlab._core.errors import ArgumentError, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._core.keys import mention
from tensorlab._core.schemes import Scheme
from tensorlab._formats.constants import load
from tensorlab._formats.workers import run_shared
from tensorlab._numerics.gptq import compensate, is_compensated, uncompensated
from tensorlab._ops.entry import entry_of
from tensorlab._passes.constants import Constant
from tensorlab._passes.weights import SettledWeight, runnable_scheme
from tensorlab._runtime.frames import frame_of
from tensorlab._runtime.loop import reduce_samples
from tensorlab._runtime.samples import Sample
from tensorlab._runtime.session import Session

MAX_PASS_BYTES = 256 << 20


class TensorScheme(NamedTuple):
    """A tensor, and a scheme for it."""

    key: Key
    scheme: Scheme


class _GptqProblem(NamedTuple):
    """Tensors on one buffer get one result, so that they can go on sharing it."""

    keys: list[Key]
    scheme: Scheme
    inputs: list[LayerInput]


def settle(
    graph: Graph, choice: TensorScheme, signature: str | None = None
) -> tuple[Scheme | None, str]:
    """The scheme that a weight gets when it is asked for this one, and why if that is another."""
    scheme, reason = runnable_scheme(graph, choice.key, choice.scheme)
    if scheme is None or not is_compensated(scheme):
        return scheme, reason
    number = entry_of(graph, signature).subgraph
    if _inputs_of(graph, choice.key, number):
        return scheme, reason
    obstacle = "gptq is only for FULLY_CONNECTED and CONV_2D"
    if choice.key[0] != number:
        obstacle = "gptq cannot see the inputs of layers in another subgraph"
    return uncompensated(scheme), ", and ".join(filter(None, (reason, obstacle)))


def settle_weights(
    graph: Graph,
    schemes: Mapping[Key, Scheme | None],
    samples: Sequence[Sample],
    target: TargetName,
    signature: str | None,
    executor: Executor | None,
) -> dict[Key, SettledWeight]:
    """What becomes of each weight whose scheme asks for `gptq`."""
    settled = {}
    for key, asked in schemes.items():
        if asked is not None and is_compensated(asked):
            scheme, reason = settle(graph, TensorScheme(key, asked), signature)
            if scheme is not None:
                settled[TensorScheme(key, scheme)] = reason
    choices = [choice for choice in settled if is_compensated(choice.scheme)]
    if not choices:
        warn(f"gptq suits no weight of {graph.name}: the result's `changes` say why")
    found = compensate_weights(graph, choices, samples, target, signature, executor)
    return {c.key: SettledWeight(c.scheme, reason, found.get(c)) for c, reason in settled.items()}


def compensate_weights(
    graph: Graph,
    choices: Iterable[TensorScheme],
    samples: Sequence[Sample],
    target: TargetName,
    signature: str | None,
    executor: Executor | None,
) -> dict[TensorScheme, TensorData]:
    """The weights for settled `gptq` choices, but for those that hold NaN or the like."""
    passes = list(_passes(_problems(graph, choices, entry_of(graph, signature).subgraph)))
    work = partial(_run_pass, target, signature)
    results: Iterable[dict[TensorScheme, TensorData]] = map(partial(work, graph, samples), passes)
    if executor is not None and passes:  # otherwise each pass shows its own progress
        results = run_shared(work, [graph, samples], passes, "Compensating", executor)
    return {choice: data for result in results for choice, data in result.items()}


def _inputs_of(graph: Graph, key: Key, number: int) -> list[LayerInput]:
    """What a weight meets in subgraph `number`, itself or else through a tensor on its buffer."""
    own = Constant(graph, key)
    if own.channel_axis != 0:
        return []
    twins = (
        Constant(graph, (number, index))
        for index, other in enumerate(graph.subgraphs[number].tensors)
        if other.data is own.tensor.data and other.shape == own.tensor.shape
    )
    return next(filter(None, map(layer_inputs, chain([own] * (key[0] == number), twins))), [])


def _problems(graph: Graph, choices: Iterable[TensorScheme], number: int) -> list[_GptqProblem]:
    weights: dict[object, _GptqProblem] = {}
    for key, scheme in choices:
        tensor, inputs = graph.tensor(key), _inputs_of(graph, key, number)
        identity = tensor.data, tensor.shape, scheme, inputs[0].groups
        each = weights.setdefault(identity, _GptqProblem([], scheme, []))
        each.keys.append(key)
        each.inputs.extend(input for input in inputs if input not in each.inputs)

    def position(each: _GptqProblem) -> int:
        return graph.subgraphs[number].producers.get(each.inputs[0].source, -1)

    return sorted(weights.values(), key=position)


def _passes(weights: list[_GptqProblem]) -> Iterator[list[_GptqProblem]]:
    taken: list[_GptqProblem] = []
    inputs: set[LayerInput] = set()
    for each in weights:
        grown = inputs.union(each.inputs)
        if taken and grown != inputs and sum(input.nbytes for input in grown) > MAX_PASS_BYTES:
            yield taken
            taken, grown = [], set(each.inputs)
        taken.append(each)
        inputs = grown
    if taken:
        yield taken


def _run_pass(
    target: TargetName,
    signature: str | None,
    graph: Graph,
    samples: Sequence[Sample],
    weights: list[_GptqProblem],
) -> dict[TensorScheme, TensorData]:
    sums = _gather(graph, samples, signature, {input for each in weights for input in each.inputs})
    results: dict[TensorScheme, TensorData] = {}
    for keys, scheme, inputs in track(weights, "Compensating"):
        weight = load(graph, keys[0])
        pooled = [reduce(np.add, part) for part in zip(*(sums[i] for i in inputs), strict=True)]
        if not all(np.isfinite(hessian).all() for hessian in pooled):
            raise ArgumentError(
                f"gptq cannot use the data: the inputs of {mention(graph, keys[0])} held NaN or "
                "huge values. Check the data, or look at them with run(keep='all')"
            )
        if data := compensate(weight, scheme, target, tiles_of(inputs[0], pooled, weight.shape[0])):
            results |= {TensorScheme(key, scheme): data for key in keys}
    return results


def _gather(
    graph: Graph, samples: Sequence[Sample], signature: str | None, inputs: set[LayerInput]
) -> dict[LayerInput, list[Array]]:
    number = entry_of(graph, signature).subgraph
    whole, wanted = graph.subgraphs[number], tuple(sorted({input.source for input in inputs}))
    last = max(whole.producers.get(index, 0) for index in wanted)
    head = replace(whole, operators=whole.operators[: last + 1], outputs=wanted)
    session, hessians = partial(Session, signature=signature), Hessians(number, inputs)
    models = [graph.with_subgraph(number, head)]
    if any(map(frame_of, samples)):  # the next frame needs the state that the rest computes
        session, models = partial(session, keep=[(number, index) for index in wanted]), [graph]
    return reduce_samples(session, models, samples, hessians, "Observing layers").finish()
