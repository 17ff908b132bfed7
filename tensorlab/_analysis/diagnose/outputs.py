"""How far the model's outputs are from the reference's, on all the data and on a held part."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tensorlab._analysis.compare.activations import sample_for_b
from tensorlab._analysis.compare.alignment import Alignment
from tensorlab._analysis.compare.matching import Pair
from tensorlab._analysis.rankings import RankedTensor, in_matching_order, ranked_outputs
from tensorlab._analysis.sensitivity.metrics import energies, mean_sqnr, metric_for
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError
from tensorlab._core.graph import Graph
from tensorlab._ops.entry import Entry
from tensorlab._runtime.frames import Sample, frame_of, output_ends, refuse_nan
from tensorlab._runtime.session import Session

MAX_HELD = 64
MAX_HELD_FRAMES = 256
MAX_HELD_BYTES = 256 << 20
_LEAST_HELD = 4
WORST_NOISE = 100.0
"""A sample's noise counts as at most so many times the usual signal, which NaN does too."""


class Run(NamedTuple):
    """One sample on both models."""

    given: Sample
    """As the reference takes it."""
    sample: Sample
    """As the model takes it, in real values."""
    wanted: list[Array]
    """The reference's judged outputs."""
    got: list[TensorData]
    """All the model's outputs."""


class Part(NamedTuple):
    """Values that are judged together: one of the judged outputs, or some places in it."""

    output: int
    places: Array | None = None

    def of(self, arrays: Sequence[Array]) -> Array:
        values = arrays[self.output]
        return values if self.places is None else values.reshape(-1)[self.places]


class Yardstick(NamedTuple):
    """Measures the model's outputs as noise relative to the signal. Each part counts the same."""

    positions: Sequence[int]
    """Where the judged outputs are among the model's."""
    parts: Sequence[Part]
    ranked: Mapping[int, RankedTensor]
    """By their place among the judged outputs."""

    @classmethod
    def of(cls, model: Entry, positions: Sequence[int]) -> "Yardstick":
        ranked = ranked_outputs(model.graph, [model.outputs[at] for at in positions])
        return cls(positions, list(map(Part, range(len(positions)))), ranked)

    def judged(self, outputs: Sequence[TensorData], wanted: Sequence[Array] = ()) -> list[Array]:
        """Ranked lists get the order of `wanted`."""
        chosen: Sequence[TensorData] = [outputs[at] for at in self.positions]
        if self.ranked:
            chosen = in_matching_order(self.ranked, list(map(TensorData.of, wanted)), chosen)
        return [data.real() for data in chosen]

    def noises(self, wanted: Sequence[list[Array]], got: Iterable[Sequence[TensorData]]) -> Array:
        """A row for each sample and a column for each part. A column's sum is the part's noise."""
        table = np.array(
            [
                [energies(part.of(right), part.of(arrays)) for part in self.parts]
                for right, arrays in zip(wanted, map(self.judged, got, wanted), strict=True)
            ]
        )
        signal = np.maximum(table[..., 0].sum(0), np.finfo(np.float32).tiny)
        return np.asarray(np.minimum(table[..., 1] / signal, WORST_NOISE / len(table)))

    def noise(self, wanted: Sequence[list[Array]], got: Iterable[Sequence[TensorData]]) -> float:
        return float(self.noises(wanted, got).sum(0).mean())


class BothModels(ExitStack):
    """The runner that gives a `Run`."""

    def __init__(self, aligned: Alignment, kernels: str | None, first: Sample) -> None:
        super().__init__()
        one, other = aligned.a.entry, aligned.b.entry
        assert one and other
        self.feeds = aligned.feeds()
        self._wanted, self.positions = _judged_outputs(one, other, aligned.computed, first)
        self.reference = self.enter_context(Session(one.graph, None, aligned.a.signature))
        self.model = self.enter_context(Session(other.graph, None, aligned.b.signature, kernels))

    def __call__(self, given: Sample) -> Run:
        reference, model = self.reference, self.model
        results = reference(given)
        judged = [results[reference.outputs[at]] for at in self._wanted]
        refuse_nan(reference.graph, given, judged)
        sample = sample_for_b(reference, model, self.feeds, given)
        got = list(map(model(sample).__getitem__, model.outputs))
        wanted = []
        for right, at in zip(judged, self.positions, strict=True):
            if right.count != got[at].count:
                raise ArgumentError(
                    f"the output {right.name!r} has the shape {right.shape} in "
                    f"{reference.graph.name} and {got[at].shape} in {model.graph.name}"
                )
            wanted.append(right.real().reshape(got[at].shape))
        return Run(given, sample, wanted, got)


def _judged_outputs(
    one: Entry, other: Entry, pairs: Iterable[Pair], sample: Sample
) -> tuple[list[int], list[int]]:
    """Their positions in each model."""
    judged = list(metric_for(one.graph, one.outputs, "sqnr").without_state(one, sample).judged)
    twins, positions = {pair.a: pair.b for pair in pairs if pair.b in other.outputs}, []
    for at in judged:
        twin = twins.get(one.outputs[at])
        position = (
            other.outputs.index(twin) if twin else output_ends(one)[at].among(output_ends(other))
        )
        if position is None:
            raise ArgumentError(_lacks_output(one.graph, other.graph, one.outputs[at][1]))
        positions.append(position)
    return judged, positions


def _lacks_output(reference: Graph, model: Graph, index: int) -> str:
    return (
        f"{model.name} has nothing like output {index} of {reference.name}: "
        "cut both to the same outputs with extract()"
    )


@dataclass
class Totals:
    """Sums over all samples, and a random few of them that are held for trials."""

    yardstick: Yardstick
    count: int = 0
    held: list[Run] = field(default_factory=list)
    _energies: Array | float = 0.0
    _agreements: int | None = 0
    _random: random.Random = field(default_factory=lambda: random.Random(0))

    def add(self, run: Run) -> None:
        got = self.yardstick.judged(run.got, run.wanted)
        self._energies += np.array(list(map(energies, run.wanted, got)))
        if self._agreements is not None and _are_classes(got):
            self._agreements += int(got[0].argmax() == run.wanted[0].argmax())
        else:
            self._agreements = None
        self.count += 1
        is_frame = frame_of(run.given) is not None
        fitting = MAX_HELD_BYTES // max(sum(array.nbytes for array in _arrays(run)), 1)
        if len(self.held) < max(
            min(MAX_HELD_FRAMES if is_frame else MAX_HELD, fitting), _LEAST_HELD
        ):
            self.held.append(run)
        elif not is_frame and (place := self._random.randrange(self.count)) < len(self.held):
            self.held[place] = run

    @property
    def sqnr(self) -> float:
        """As everywhere else: each output counts the same."""
        return mean_sqnr(np.asarray(self._energies))

    @property
    def agreement(self) -> float | None:
        """How often both pick the same class, if the model looks like a classifier."""
        return None if self._agreements is None else self._agreements / self.count


def _are_classes(outputs: Sequence[Array]) -> bool:
    return len(outputs) == 1 and outputs[0].size > 1 and outputs[0].shape[-1] == outputs[0].size


def _arrays(run: Run) -> Iterator[Array]:
    return iter([*run.given, *run.wanted, *run.wanted, *run.wanted])  # trials keep outputs too
