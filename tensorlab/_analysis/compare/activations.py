"""Running both sides on a sample, and telling the error a layer adds from the error it inherits.

For that, one model runs a third time, cut apart: each layer reads the *other* side's values of its
inputs. What then still differs from the other side's output was added by that layer alone.
"""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from tensorlab._analysis.compare.batch import BatchTotals, SampleSums, loop_grid
from tensorlab._analysis.compare.cut import cut_apart
from tensorlab._analysis.compare.dumps import Dump, comparable
from tensorlab._analysis.compare.masks import without_mask
from tensorlab._analysis.compare.matching import Pair
from tensorlab._analysis.compare.metrics import PairErrors, distance, measure
from tensorlab._analysis.compare.units import Units
from tensorlab._analysis.rankings import RankedTensor, ranked_tensors, with_rows_matched
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import RunError, TensorlabError, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.grids import grid_of
from tensorlab._ops.entry import entry_of
from tensorlab._passes.integer.visible import EVERYTHING
from tensorlab._runtime.frames import TaggedSample, frame_of, like, refuse_nan
from tensorlab._runtime.loop import reduce_samples
from tensorlab._runtime.samples import Sample
from tensorlab._runtime.session import Session

Side = Graph | Dump
Values = Mapping[Key, TensorData]

_LARGE_RUN = 4 << 20
_ALWAYS_SPLIT, _SPLIT_EVERY = 2, 8
"""Where a run has more bytes of activations, only some samples get the third run."""

_NO_SPLIT = "Added and inherited errors could not be told apart"
_ROUNDED_WEIGHTS = 0.05
"""The share of a tensor's peak by which a sound integer layer may differ from the float one."""


class Comparison(NamedTuple):
    """What to measure, small enough to send to a worker."""

    pairs: Sequence[Pair]
    lead: int
    """The first side that is a model: samples are made for it, and the keys below are its own."""
    outputs: frozenset[Key]
    softmax_inputs: frozenset[Key]
    feeds: Sequence[int]
    """For each input of `b`, its position among the inputs of `a`, if both are models."""
    signatures: tuple[str | None, str | None]
    kernels: str | None
    units: Units
    visible: Mapping[Key, tuple[float, float]]
    """By the key in `b`, the ends of grids that were cut to what their readers see."""


class _Unsplit(TaggedSample):
    """A sample that gets no third run."""


def measure_activations(
    job: Comparison,
    a: Side,
    b: Side,
    stream: Iterable[Sample],
    total: int | None,
    executor: Executor | None,
) -> dict[Pair, PairErrors]:
    found = ErrorTotals({}, {})
    if isinstance(a, Graph) and sum(a.tensor(p.a).nbytes for p in job.pairs) > _LARGE_RUN:
        stream = (_thinned(number, sample) for number, sample in enumerate(stream))
    reduce_samples(partial(PairRunner, job), [a, b], stream, found, "Comparing", total, executor)
    if found.remarks:
        warn(". ".join(found.remarks))
    plain = {job.pairs[at]: errors for at, errors in found.plain.errors()} if found.plain else {}
    found.merge(ErrorTotals(plain, {}))
    return {pair: found.errors[pair] for pair in job.pairs}


def _thinned(number: int, sample: Sample) -> Sample:
    """A stream's frames all stay, as the third run has a state of its own."""
    is_split = number < _ALWAYS_SPLIT or number % _SPLIT_EVERY == 0 or frame_of(sample)
    return (
        sample
        if is_split or not isinstance(sample, TaggedSample)
        else _Unsplit(sample, sample.title)
    )


@dataclass
class ErrorTotals:
    """The errors of one sample, and the reducer that sums those of many."""

    errors: dict[Pair, PairErrors]
    remarks: dict[str, None]
    """What the user should know about how the models ran."""
    plain: BatchTotals | None = None

    def merge(self, later: Self, /) -> None:
        for pair, errors in later.errors.items():
            self.errors[pair] = self.errors[pair] + errors if pair in self.errors else errors
        self.remarks |= later.remarks
        if self.plain and later.plain:
            self.plain.merge(later.plain)
        self.plain = self.plain or later.plain

    add = merge

    def empty(self) -> Self:
        return type(self)({}, {})


class PairRunner(ExitStack):
    """The sessions of both sides, and of the leading one cut apart."""

    def __init__(self, job: Comparison, a: Side, b: Side) -> None:
        super().__init__()
        self._sides, self._job, self._lead = (a, b), job, job.lead
        self._dumped = (isinstance(a, Dump), isinstance(b, Dump))
        self._sessions: dict[int, Session] = {}
        self._cut: CutModel | None = None
        self._remarks: dict[str, None] = {}
        self._grids: dict[Pair, Array | None] = {}
        self._ranked: Mapping[Key, RankedTensor] = {}
        if isinstance(a, Graph) and isinstance(b, Graph):  # a dump has to agree in its order too
            self._ranked = ranked_tensors(a, entry_of(a, job.signatures[0]).subgraph)

    def __call__(self, sample: Sample) -> ErrorTotals:
        job, a, b = self._job, self._values(0, sample), self._values(1, sample)
        found = {p: self._comparable(a[p.a], b[p.b]) for p in job.pairs}
        both = {pair: values for pair, values in found.items() if not isinstance(values, str)}
        crossed: Values = {} if isinstance(sample, _Unsplit) else self._crossed(sample, both)
        if self._ranked:
            ones, others = ({pair.a: values[n] for pair, values in both.items()} for n in (0, 1))
            others, crossed = (
                with_rows_matched(self._ranked, job.outputs, ones, x) for x in (others, crossed)
            )
            found |= {pair: (ones[pair.a], others[pair.a]) for pair in both}
        errors, sums = {}, SampleSums(len(job.pairs))
        for at, (pair, values) in enumerate(found.items()):
            if isinstance(values, str):
                errors[pair] = PairErrors(note=values)
                continue
            between = crossed.get(pair.key(self._lead))
            ours = (
                [values[0], between]
                if between and between.shape == values[0].shape
                else [values[0]]
            )
            sides = [job.units.forward(pair.b, data) for data in ours]
            if not self._measure_plain(sums, at, values[1], *sides):
                errors[pair] = self._measure(pair, values[1], *sides)
        return ErrorTotals(errors, self._remarks, BatchTotals.of(sums))

    def _comparable(self, a: TensorData, b: TensorData) -> tuple[TensorData, TensorData] | str:
        is_plain = a.shape == b.shape and a.dims == b.dims and not any(self._dumped)
        return (a, b) if is_plain else comparable(a, b, dumped=self._dumped)

    def _measure_plain(
        self,
        sums: SampleSums,
        at: int,
        b: TensorData,
        a: TensorData,
        between: TensorData | None = None,
    ) -> bool:
        """The quick way, for pairs that need nothing special. Says whether it was taken."""
        job, pair = self._job, self._job.pairs[at]
        if pair not in self._grids:
            special = (job.outputs, job.softmax_inputs, self._ranked)
            is_plain = not any(self._dumped) and not any(pair.a in keys for keys in special)
            visible = job.visible.get(pair.b, EVERYTHING)
            self._grids[pair] = loop_grid(a, b, visible) if is_plain else None
        if (grid := self._grids[pair]) is None or not a.count:
            return False
        crossed = between.stored() if between else None
        return sums.measure(at, a.stored(), b.stored(), crossed, grid)

    def _measure(
        self, pair: Pair, b: TensorData, a: TensorData, *between: TensorData
    ) -> PairErrors:
        key, ours = pair.key(self._lead), [a, *between]
        if ends := self._job.visible.get(pair.b):
            ours = [TensorData.of(data.real().clip(*ends), dims=data.dims) for data in ours]
        if key in self._job.softmax_inputs:
            b, *ours = without_mask(b, *ours)
        errors = measure(a := ours[0], b, is_output=key in self._job.outputs)
        if key in self._ranked:
            errors = replace(errors, note=self._ranked[key].note)
        if (a.quantization is None) != (b.quantization is None):
            errors = replace(errors, rounding=errors.rounding + _ROUNDED_WEIGHTS * errors.peak)
        if errors.whole is None or not between:
            return errors
        near_a, near_b = distance(ours[1], a), distance(b, ours[1])
        added, inherited = (near_a, near_b) if self._lead else (near_b, near_a)
        return replace(errors, added=added, inherited=inherited)

    def _values(self, number: int, sample: Sample) -> Values:
        side = self._sides[number]
        if isinstance(side, Dump):
            return side.tensors
        if number not in self._sessions:
            keep = [pair.key(number) for pair in self._job.pairs]
            session = Session(side, keep, self._job.signatures[number], self._job.kernels)
            self._sessions[number] = self.enter_context(session)
        session = self._sessions[number]
        if number != self._lead:
            sample = sample_for_b(self._sessions[0], session, self._job.feeds, sample)
        values = session(sample)
        if number == 0 and not any(self._dumped):
            refuse_nan(side, sample, map(values.__getitem__, session.outputs))
        if session.reason:
            self._remarks[f"{side.name} was simulated in float: {session.reason}"] = None
        return values

    def _crossed(
        self, sample: Sample, both: Mapping[Pair, tuple[TensorData, TensorData]]
    ) -> Values:
        """The leading model's layers applied to the other side's values."""
        if all(self._dumped) or _NO_SPLIT in self._remarks:
            return {}
        theirs = {
            pair.key(self._lead): self._job.units.backward(pair.b, values[1 - self._lead])
            for pair, values in both.items()
        }
        try:
            if self._cut is None:
                self._cut = CutModel(self._sessions[self._lead], theirs)
                self.callback(self._cut.session.close)
            return self._cut.run(sample, theirs)
        except TensorlabError as error:
            self._remarks |= dict.fromkeys([_NO_SPLIT, str(error)])
            return {}


def sample_for_b(a: Session, b: Session, feeds: Sequence[int], sample: Sample) -> Sample:
    """Codes that were given for `a` mean nothing on the grid of `b`."""
    real = []
    for key, array in zip(a.entry.inputs, sample, strict=True):
        grid = grid_of(a.graph, key) if array.dtype.kind in "iu" else None
        real.append(TensorData.of(array, quantization=grid).real() if grid else array)
    return like(sample, b.inputs.fit([real[position] for position in feeds]))


class CutModel:
    """Computes the same tensors as `whole`, but its layers read the tensors of `theirs`."""

    def __init__(self, whole: Session, theirs: Values) -> None:
        self._graph = whole.graph
        graph, self._keys = cut_apart(whole.entry, (key for key in theirs if theirs[key].count))
        self.session = Session(graph, whole.keys, whole.signature, whole.kernels)

    def run(self, sample: Sequence[Array], theirs: Values) -> Values:
        if any(key not in theirs for key in self._keys):
            raise RunError("The two sides stopped agreeing on a tensor's shape")
        return self.session(like(sample, [*sample, *(self._fed(k, theirs[k]) for k in self._keys)]))

    def _fed(self, key: Key, data: TensorData) -> Array:
        dtype = self._graph.tensor(key).dtype
        if dtype.kind == "float":
            return data.real(dtype=dtype.numpy.type)
        return np.nan_to_num(data.real(dtype=np.float32))  # no code stands for NaN
