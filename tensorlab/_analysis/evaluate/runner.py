"""Running every model on the same samples, and keeping a few numbers for each."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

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
from tensorlab._runtime.session import Session

Outputs = dict[Key, TensorData]
"""Under the reference's keys, in its order."""
SampleMetric = Callable[[Sequence[TensorData], Sequence[TensorData], Array | None], float]

_HELD_BYTES = 16 << 20
"""Of one model's outputs, at a time."""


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


class SampleScore(NamedTuple):
    """One model on one sample."""

    sums: list[tuple[float, float, float]]
    """For each judged output: the reference's energy, the error's energy, and the cosine."""
    prediction: float = math.nan
    agreed: int = 0
    predictions: int = 0
    hits: int = 0
    shifted_hits: int = 0
    """With class 0 taken for a background that the labels do not count."""
    trials: int = 0
    metric: float = math.nan


@dataclass
class SampleScores:
    """The scores of a batch, and the reducer that gathers those of many."""

    scores: list[list[SampleScore]] = field(default_factory=list)
    """By sample, and then by model."""
    streams: list[int] = field(default_factory=list)
    simulated: dict[int, str] = field(default_factory=dict)
    """The reason, by model."""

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
        self._nbytes = sum(lead.graph.tensor(key).nbytes for key in lead.outputs)

    def __call__(self, batch: Sequence[Sample]) -> SampleScores:
        found, step = SampleScores(), max(1, _HELD_BYTES // max(self._nbytes, 1))
        for samples in (batch[at : at + step] for at in range(0, len(batch), step)):
            results = [self._run(number, samples) for number in range(len(self._sessions))]
            for sample, *outputs in zip(samples, *results, strict=True):
                found.scores.append(list(self._scores(sample, outputs)))
                found.streams.append(frame.stream if (frame := frame_of(sample)) else -1)
        found.simulated = {at: each.reason for at, each in enumerate(self._sessions) if each.reason}
        return found

    def _run(self, number: int, samples: Sequence[Sample]) -> list[Outputs]:
        session, (_, feeds, outputs) = self._sessions[number], self._job.contenders[number]
        if number:
            fitted = (session.inputs.fit([self._real(s, at) for at in feeds]) for s in samples)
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

    def _scores(self, sample: Sample, outputs: Sequence[Outputs]) -> Iterator[SampleScore]:
        job, wanted = self._job, outputs[0]
        refuse_nan(self._reference, sample, wanted.values())
        label = sample[-1] if job.has_labels else None
        reals = [_flat(wanted[key]) for key in job.judged]
        expected = job.classes and job.classes.read(wanted[job.classes.key])
        for given in outputs:
            got = matched = given
            if given is not wanted:
                got = matched = {key: _laid_out_like(given[key], wanted[key]) for key in wanted}
                if job.ranked:
                    matched = with_rows_matched(job.ranked, wanted, wanted, got)
            sums = [
                _sums(real, real if given is wanted else _flat(matched[key]))
                for key, real in zip(job.judged, reals, strict=True)
            ]
            score = SampleScore(sums)
            if expected is not None:
                score = self._with_counts(score, sample, expected, got, matched)
            if job.metric:
                score = score._replace(
                    metric=job.metric([*wanted.values()], [*got.values()], label)
                )
            yield score

    def _with_counts(
        self, score: SampleScore, sample: Sample, expected: Array, got: Outputs, matched: Outputs
    ) -> SampleScore:
        output = self._job.classes
        assert output
        classes = output.read(matched[output.key])
        agreed = np.count_nonzero(classes == expected) if classes.shape == expected.shape else 0
        best = output.best(classes if matched is got else output.read(got[output.key])).reshape(-1)
        prediction = float(best[0]) if best.size == 1 else math.nan
        score = score._replace(prediction=prediction, agreed=int(agreed), predictions=expected.size)
        if not self._job.has_labels or (label := sample[-1].reshape(-1)).dtype.kind == "f":
            return score
        if label.size != best.size:
            assert isinstance(sample, TaggedSample)
            raise ArgumentError(
                f"{sample.title} has {label.size} label(s), but the output "
                f"{got[output.key].name!r} makes {best.size} predictions: pick another with output="
            )
        hits, shifted = (int(np.count_nonzero(best - shift == label)) for shift in (0, 1))
        return score._replace(hits=hits, shifted_hits=shifted, trials=label.size)


def _laid_out_like(data: TensorData, reference: TensorData) -> TensorData:
    if data.dims != reference.dims and sorted(data.dims) == sorted(reference.dims):
        data = permute(data, [data.dims.index(dim) for dim in reference.dims])
    if data.shape != reference.shape and data.count == reference.count:
        return replace(data, shape=reference.shape, dims=reference.dims)
    return data


def _flat(data: TensorData) -> Array:
    """The real values, by a shorter way than `real` for the usual output with one scale."""
    if (grid := data.quantization) is None or grid.granularity != "tensor":
        return data.real(dtype=np.float64).reshape(-1)
    return (data.stored().reshape(-1) - np.float64(grid.zero_point)) * float(grid.scale)


def _sums(wanted: Array, got: Array) -> tuple[float, float, float]:
    """Where the reference is finite. A new NaN or another shape is infinite noise."""
    if wanted.shape != got.shape:
        return 0.0, math.inf, 0.0
    if not math.isfinite(signal := float(wanted @ wanted)):
        finite = np.isfinite(wanted)
        wanted, got = wanted[finite], got[finite]
        signal = float(wanted @ wanted)
    if got is wanted or not (noise := float((error := got - wanted) @ error)):
        return signal, 0.0, 1.0
    if not math.isfinite(noise):
        return signal, math.inf, 0.0
    product = signal + float(wanted @ error)
    lengths = math.sqrt(signal * max(2 * product - signal + noise, 0))
    return signal, noise, product / lengths if lengths else 0.0
