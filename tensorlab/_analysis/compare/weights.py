"""The errors of paired constants, which need no run."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from itertools import chain

from tensorlab._analysis.compare.activations import Side
from tensorlab._analysis.compare.alignment import Alignment
from tensorlab._analysis.compare.dumps import Dump, comparable
from tensorlab._analysis.compare.matching import Pair
from tensorlab._analysis.compare.metrics import PairErrors, measure
from tensorlab._analysis.compare.units import Units
from tensorlab._core.data import TensorData
from tensorlab._core.errors import FormatError
from tensorlab._core.graph import Key
from tensorlab._formats.constants import load
from tensorlab._formats.workers import run_shared
from tensorlab._ops.inference import role_of

_PAIRS_PER_TASK = 32


def measure_weights(aligned: Alignment, executor: Executor | None) -> dict[Pair, PairErrors]:
    sides, stored = (aligned.a.side, aligned.b.side, aligned.units), aligned.stored
    size = 1 if executor is None else _PAIRS_PER_TASK
    tasks = [stored[at : at + size] for at in range(0, len(stored), size)]
    done = run_shared(_measure_pairs, sides, tasks, "Comparing weights", executor)
    return dict(chain.from_iterable(done))


def _measure_pairs(
    a: Side, b: Side, units: Units, pairs: Sequence[Pair]
) -> list[tuple[Pair, PairErrors]]:
    return [(pair, _measure_pair(a, b, units, pair)) for pair in pairs]


def _measure_pair(a: Side, b: Side, units: Units, pair: Pair) -> PairErrors:
    dumped = isinstance(a, Dump), isinstance(b, Dump)
    try:
        found = comparable(_constant(a, pair.a), _constant(b, pair.b), dumped=dumped)
    except FormatError as damage:
        return PairErrors(note=str(damage))
    if isinstance(found, str):
        return PairErrors(note=found)
    return measure(units.forward(pair.b, found[0]), found[1])


def _constant(side: Side, key: Key) -> TensorData:
    if isinstance(side, Dump):
        return side.tensors[key]
    data = load(side, key)
    # Exporters leave scales on sizes and axes, where they mean nothing.
    is_plain = role_of(side, key) == "parameter" and data.dtype.bits > 16
    return replace(data, quantization=None) if is_plain else data
