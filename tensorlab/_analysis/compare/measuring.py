"""Measuring every pair, here or on an executor."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from operator import add

from tensorlab._analysis.compare.dumps import Dump, comparable
from tensorlab._analysis.compare.lineup import Lineup
from tensorlab._analysis.compare.matching import Pair
from tensorlab._analysis.compare.metrics import Tally, measure
from tensorlab._analysis.compare.running import Comparison, Outcome, Runner, Side
from tensorlab._compute.progress import run_tasks, track
from tensorlab._core.data import TensorData
from tensorlab._core.errors import FormatError, warn
from tensorlab._core.graph import Key
from tensorlab._formats.constants import load
from tensorlab._formats.workers import Parcel, ship
from tensorlab._ops.inference import role_of
from tensorlab._runtime.samples import Sample, batches

Sides = tuple[Side, Side]
Parcels = tuple[Parcel[Side], Parcel[Side]]

_PAIRS_PER_TASK = 32


def measure_all(
    lineup: Lineup,
    stream: Iterable[Sample] | None,
    *,
    total: int | None,
    kernels: str | None,
    executor: Executor | None,
) -> dict[Pair, Tally]:
    """Activations come first: they are what a wrong argument makes fail."""
    sides, stored = (lineup.a.side, lineup.b.side), lineup.stored
    tallies: dict[Pair, Tally] = {}
    with ExitStack() as stack:
        parcels = None
        if executor is not None:
            parcels = stack.enter_context(ship(sides[0])), stack.enter_context(ship(sides[1]))
        if stream is not None and lineup.computed:
            job = lineup.job(kernels)
            if parcels:
                work = partial(_run_shipped, parcels, job)
                outcomes = run_tasks(work, batches(stream), "Comparing", executor=executor)
            else:
                runner = stack.enter_context(Runner(sides, job))
                outcomes = map(runner.measure, track(stream, "Comparing", total))
            outcome = reduce(add, outcomes)
            tallies.update(zip(job.pairs, outcome.tallies, strict=True))
            if outcome.remarks:
                warn(". ".join(outcome.remarks))
        size = _PAIRS_PER_TASK if parcels else 1
        tasks = [stored[at : at + size] for at in range(0, len(stored), size)]
        weigh = partial(_weigh_shipped, parcels) if parcels else partial(_weigh, sides)
        for found in run_tasks(weigh, tasks, "Comparing weights", executor=executor):
            tallies |= found
    return tallies


def _run_shipped(parcels: Parcels, job: Comparison, batch: list[Sample]) -> Outcome:
    with Runner((parcels[0].open(), parcels[1].open()), job) as runner:
        return reduce(add, map(runner.measure, batch))


def _weigh_shipped(parcels: Parcels, pairs: Sequence[Pair]) -> dict[Pair, Tally]:
    return _weigh((parcels[0].open(), parcels[1].open()), pairs)


def _weigh(sides: Sides, pairs: Sequence[Pair]) -> dict[Pair, Tally]:
    return {pair: _weigh_pair(sides, pair) for pair in pairs}


def _weigh_pair(sides: Sides, pair: Pair) -> Tally:
    try:
        a, b = _constant(sides[0], pair.a), _constant(sides[1], pair.b)
    except FormatError as damage:
        return Tally(note=str(damage))
    found = comparable(a, b, dumped=(isinstance(sides[0], Dump), isinstance(sides[1], Dump)))
    return Tally(note=found) if isinstance(found, str) else measure(*found)


def _constant(side: Side, key: Key) -> TensorData:
    if isinstance(side, Dump):
        return side.tensors[key]
    data = load(side, key)
    # Exporters leave scales on sizes and axes, where they mean nothing.
    is_plain = role_of(side, key) == "parameter" and data.dtype.bits > 16
    return replace(data, quantization=None) if is_plain else data
