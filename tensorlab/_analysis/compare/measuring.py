"""Measuring every pair, here or on an executor."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

from tensorlab._analysis.compare.activations import ErrorReducer, PairRunner, Side
from tensorlab._analysis.compare.alignment import Alignment
from tensorlab._analysis.compare.dumps import Dump, comparable
from tensorlab._analysis.compare.matching import Pair
from tensorlab._analysis.compare.metrics import PairErrors, measure
from tensorlab._core.data import TensorData
from tensorlab._core.errors import FormatError, warn
from tensorlab._core.graph import Key
from tensorlab._formats.constants import load
from tensorlab._formats.workers import run_shared
from tensorlab._ops.inference import role_of
from tensorlab._runtime.loop import reduce_samples
from tensorlab._runtime.samples import Sample

Sides = tuple[Side, Side]

_PAIRS_PER_TASK = 32


def measure_activations(
    aligned: Alignment,
    stream: Iterable[Sample] | None,
    total: int | None,
    kernels: str | None,
    executor: Executor | None,
) -> dict[Pair, PairErrors]:
    if stream is None or not aligned.computed:
        return {}
    job, sides = aligned.job(kernels), (aligned.a.side, aligned.b.side)
    found = ErrorReducer(job)
    reduce_samples(partial(PairRunner, job), sides, stream, found, "Comparing", total, executor)
    if found.remarks:
        warn(". ".join(found.remarks))
    return dict(zip(job.pairs, found.measured, strict=True))


def measure_weights(aligned: Alignment, executor: Executor | None) -> dict[Pair, PairErrors]:
    sides, stored = (aligned.a.side, aligned.b.side), aligned.stored
    size = 1 if executor is None else _PAIRS_PER_TASK
    tasks = [stored[at : at + size] for at in range(0, len(stored), size)]
    done = run_shared(_weigh, sides, tasks, "Comparing weights", executor)
    return {pair: errors for found in done for pair, errors in found.items()}


def _weigh(a: Side, b: Side, pairs: Sequence[Pair]) -> dict[Pair, PairErrors]:
    return {pair: _weigh_pair((a, b), pair) for pair in pairs}


def _weigh_pair(sides: Sides, pair: Pair) -> PairErrors:
    try:
        a, b = _constant(sides[0], pair.a), _constant(sides[1], pair.b)
    except FormatError as damage:
        return PairErrors(note=str(damage))
    found = comparable(a, b, dumped=(isinstance(sides[0], Dump), isinstance(sides[1], Dump)))
    return PairErrors(note=found) if isinstance(found, str) else measure(*found)


def _constant(side: Side, key: Key) -> TensorData:
    if isinstance(side, Dump):
        return side.tensors[key]
    data = load(side, key)
    # Exporters leave scales on sizes and axes, where they mean nothing.
    is_plain = role_of(side, key) == "parameter" and data.dtype.bits > 16
    return replace(data, quantization=None) if is_plain else data
