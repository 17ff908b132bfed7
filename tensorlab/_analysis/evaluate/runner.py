"""Running every model on the same samples, and keeping a few numbers for each."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from tensorlab._analysis.evaluate.predictions import ClassOutput
from tensorlab._analysis.rankings import RankedTensor, with_rows_matched
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError
from tensorlab._core.graph import Graph, Key
from tensorlab._core.rearrange import permute
from tensorlab._formats.grids import grid_of
from tensorlab._runtime.frames import Sample, TaggedSample, frame_of, like, refuse_nan
from tensorlab._runtime.inputs import Input
from tensorlab._runtime.session import Session

T = TypeVar("T")
Outputs = dict[Key, TensorData]
"""Under the reference's keys, in its order."""
SampleMetric = Callable[[Sequence[TensorData], Sequence[TensorData], Array | None], float]

_HELD_BYTES = 16 << 20
"""Of one model's outputs, at a time."""
_SCORED_BYTES = 128 << 10
"""Small outputs are scored many samples at a time, as far as they stay in the cache."""


class Contender(NamedTuple):
    signature: str | None
    feeds: Sequence[int]
    """For each input, the position of its array in a sample."""
    outputs: Mapping[Key, Key]
    """From the reference's outputs to its own."""


class Evaluation(NamedTuple):
    """What to measure, small enough to send to a worker."""

    contenders: Sequence[Contender]
    judged: Sequence[Key]
    ranked: Mapping[Key, RankedTensor]
    classes: ClassOutput | None
    metric: SampleMetric | None
    has_labels: bool
    """If so, a sample's last array is its label."""
    kernels: str | None


class Scores(NamedTuple):
    """One model on some samples, which lie along the first axis of each."""

    sums: Array
    """For each judged output: the reference's energy, the error's energy, and the cosine."""
    metric: Array
    prediction: Array
    agreed: Array
    predictions: Array
    hits: Array
    shifted_hits: Array
    """With class 0 taken for a background that the labels do not count."""
    trials: Array


@dataclass
class SampleScores:
    """The scores of a batch, and the reducer that gathers those of many."""

    scores: list[list[Scores]] = field(default_factory=list)
    """By group of samples, and then by model."""
    streams: list[int] = field(default_factory=list)
    """For each sample."""
    simulated: dict[int, str] = field(default_factory=dict)
    """The reason, by model."""

    def column(self, model: int, name: str) -> Array:
        return np.concatenate([getattr(each[model], name) for each in self.scores], dtype=float)

    def merge(self, later: Self, /) -> None:
        self.scores += later.scores
        self.streams += later.streams
        self.simulated |= later.simulated

    add = merge

    def empty(self) -> Self:
        return type(self)()


class EvaluationRunner(ExitStack):
    def __init__(self, job: Evaluation, *graphs: Graph) -> None:
        super().__init__()
        self._job, self._reference = job, graphs[0]
        self._sessions = [
            self.enter_context(Session(graph, None, contender.signature, job.kernels))
            for graph, contender in zip(graphs, job.contenders, strict=True)
        ]
        lead = self._sessions[0]
        self._grids = dict(enumerate(grid_of(lead.graph, key) for key in lead.entry.inputs))
        self._nbytes = max(sum(lead.graph.tensor(key).nbytes for key in lead.outputs), 1)

    def __call__(self, batch: Sequence[Sample]) -> SampleScores:
        found = SampleScores(streams=[f.stream if f else -1 for f in map(frame_of, batch)])
        for samples in self._pieces(batch, _HELD_BYTES):
            results = [self._run(number, samples) for number in range(len(self._sessions))]
            for sample, outputs in zip(samples, results[0], strict=True):
                refuse_nan(self._reference, sample, outputs.values())
            for _, alike in groupby(zip(samples, *results, strict=True), _shapes):
                for piece in self._pieces(list(alike), _SCORED_BYTES):
                    found.scores.append(list(self._scores(*zip(*piece, strict=True))))
        found.simulated = {at: each.reason for at, each in enumerate(self._sessions) if each.reason}
        return found

    def _pieces(self, items: Sequence[T], nbytes: int) -> Iterator[Sequence[T]]:
        step = max(nbytes // self._nbytes, 1)
        return (items[at : at + step] for at in range(0, len(items), step))

    def _run(self, number: int, samples: Sequence[Sample]) -> list[Outputs]:
        session, (_, feeds, outputs) = self._sessions[number], self._job.contenders[number]
        if number:
            given = ([self._real(sample, at) for at in feeds] for sample in samples)
            fitted = (list(map(Input.fit, session.inputs.each, arrays)) for arrays in given)
        else:
            fitted = (sample[: len(feeds)] for sample in samples)
        results = session.run_each(list(map(like, samples, fitted)))
        return [{theirs: result[own] for theirs, own in outputs.items()} for result in results]

    def _real(self, sample: Sample, position: int) -> Array:
        """Codes that were given for the reference mean nothing on another grid."""
        array, grid = sample[position], self._grids.get(position)
        return (
            TensorData.of(array, quantization=grid).real()
            if grid and array.dtype.kind != "f"
            else array
        )

    def _scores(self, samples: Sequence[Sample], *sides: Sequence[Outputs]) -> Iterator[Scores]:
        """Of each model in turn. The first is the reference."""
        job, wanted = self._job, sides[0]
        labels = [sample[-1] if job.has_labels else None for sample in samples]
        keys = {*job.judged, *([job.classes.key] if job.classes else [])}
        right = reals = {key: _stacked(wanted, key) for key in keys}
        expected = job.classes and job.classes.read(right[job.classes.key])
        for got in sides:
            if got is not wanted:
                got = matched = list(map(_laid_out_like_all, got, wanted))
                if job.ranked:
                    pairs = zip(wanted, got, strict=True)
                    matched = [with_rows_matched(job.ranked, a, a, b) for a, b in pairs]
                reals = {key: _stacked(matched, key) for key in keys}
            sums = np.stack([_sums(right[key], reals[key]) for key in job.judged], 1)
            metric = [
                job.metric([*a.values()], [*b.values()], label) if job.metric else math.nan
                for a, b, label in zip(wanted, got, labels, strict=True)
            ]
            counts = self._counts(samples, expected, got, reals)
            yield Scores(sums, np.array(metric), *counts)

    def _counts(
        self,
        samples: Sequence[Sample],
        expected: Array | None,
        got: Sequence[Outputs],
        matched: Mapping[Key, Array],
    ) -> Array:
        """A row for each field of `Scores` from `prediction` on."""
        table = np.zeros((6, len(samples)))
        prediction, agreed, predictions, hits, shifted_hits, trials = table
        prediction[:] = math.nan
        if (output := self._job.classes) is None or expected is None:
            return table
        classes = output.read(matched[output.key])
        if classes.shape == expected.shape:
            agreed[:] = _count(classes == expected)
        predictions[:] = expected[0].size
        best = output.best(output.read(_stacked(got, output.key)) if self._job.ranked else classes)
        if best.shape[1] == 1:
            prediction[:] = best[:, 0]
        if not self._job.has_labels or (label := samples[0][-1]).dtype.kind == "f":
            return table
        if label.size != best.shape[1]:
            assert isinstance(samples[0], TaggedSample)
            raise ArgumentError(
                f"{samples[0].title} has {label.size} label(s), but the output "
                f"{got[0][output.key].name!r} makes {best.shape[1]} predictions: pick another "
                "with output="
            )
        labels = np.reshape([sample[-1] for sample in samples], best.shape)
        hits[:], shifted_hits[:] = _count(best == labels), _count(best - 1 == labels)
        trials[:] = label.size
        return table


def _shapes(row: Sequence[Any]) -> list[tuple[int, ...]]:
    """Of every model's outputs, in a row that starts with their sample."""
    return [data.shape for outputs in row[1:] for data in outputs.values()]


def _count(flags: Array) -> list[int]:
    return list(map(np.count_nonzero, flags))


def _laid_out_like_all(outputs: Outputs, reference: Outputs) -> Outputs:
    return {key: _laid_out_like(outputs[key], data) for key, data in reference.items()}


def _laid_out_like(data: TensorData, reference: TensorData) -> TensorData:
    if data.dims != reference.dims and sorted(data.dims) == sorted(reference.dims):
        data = permute(data, [data.dims.index(dim) for dim in reference.dims])
    if data.shape != reference.shape and data.count == reference.count:
        return replace(data, shape=reference.shape, dims=reference.dims)
    return data


def _stacked(outputs: Sequence[Outputs], key: Key) -> Array:
    """The real values of one output on some samples."""
    grid = outputs[0][key].quantization
    if grid is not None and grid.granularity != "tensor":
        return np.array([each[key].real(dtype=np.float64) for each in outputs])
    values = np.array([each[key].stored() for each in outputs], np.float64)
    if grid is not None:
        values -= float(grid.zero_point)
        values *= float(grid.scale)
    return values


def _sums(wanted: Array, got: Array) -> Array:
    """A row for each sample, where the reference is finite.

    A new NaN or another shape is infinite noise.
    """
    is_same = got is wanted
    wanted, got = wanted.reshape(len(wanted), -1), got.reshape(len(got), -1)
    if wanted.shape != got.shape:
        return np.tile([0, math.inf, 0], (len(wanted), 1))
    with np.errstate(all="ignore"):
        if not np.isfinite(signal := _dots(wanted, wanted)).all():
            wanted, got = (np.where(np.isfinite(wanted), side, 0) for side in (wanted, got))
            signal = _dots(wanted, wanted)
        error = got[:, :0] if is_same else got - wanted
        noise = np.nan_to_num(_dots(error, error), nan=math.inf, posinf=math.inf)
        product = signal if is_same else _dots(wanted, got)
        cosine = product / np.sqrt(signal * (2 * product - signal + noise))
    cosine = np.where(noise == 0, 1, np.nan_to_num(cosine, posinf=0, neginf=0))
    return np.stack([signal, noise, cosine], 1)


def _dots(a: Array, b: Array) -> Array:
    return np.asarray(a[:, None] @ b[:, :, None]).reshape(-1)
