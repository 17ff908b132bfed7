"""Running both sides on a sample, and telling the error a layer adds from the error it inherits.

For that, one model runs a third time, cut apart: each layer reads the *other* side's values of its
inputs. What then still differs from the other side's output was added by that layer alone.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from operator import add
from typing import NamedTuple, Self

from tensorlab._analysis.compare.cutting import CutModel, Values
from tensorlab._analysis.compare.dumps import Dump, comparable
from tensorlab._analysis.compare.masks import without_mask
from tensorlab._analysis.compare.matching import Pair
from tensorlab._analysis.compare.metrics import PairErrors, distance, measure
from tensorlab._core.data import TensorData
from tensorlab._core.errors import TensorlabError
from tensorlab._core.graph import Graph, Key
from tensorlab._runtime.samples import Sample
from tensorlab._runtime.session import Session
from tensorlab._runtime.support import grid_of

Side = Graph | Dump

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


class PairedRun(NamedTuple):
    """What both sides gave for one sample."""

    both: Sequence[tuple[TensorData, TensorData] | str]
    """The values of each pair, or why they cannot be compared."""
    crossed: Values
    remarks: dict[str, None]
    """What the user should know about how the models ran."""


class ErrorReducer:
    def __init__(self, job: Comparison) -> None:
        self._job = job
        self.measured: list[PairErrors] = []
        self.remarks: dict[str, None] = {}

    def add(self, run: PairedRun) -> None:
        measured = [
            PairErrors(note=both)
            if isinstance(both, str)
            else self._measure(pair, *both, run.crossed)
            for pair, both in zip(self._job.pairs, run.both, strict=True)
        ]
        self._take(measured, run.remarks)

    def empty(self) -> Self:
        return type(self)(self._job)

    def merge(self, later: Self) -> None:
        self._take(later.measured, later.remarks)

    def _take(self, measured: list[PairErrors], remarks: dict[str, None]) -> None:
        self.measured = list(map(add, self.measured, measured)) if self.measured else measured
        self.remarks |= remarks

    def _measure(self, pair: Pair, a: TensorData, b: TensorData, crossed: Values) -> PairErrors:
        key = pair.b if self._job.lead else pair.a
        between = [found] if (found := crossed.get(key)) and found.shape == a.shape else []
        if key in self._job.softmax_inputs:
            a, b, *between = without_mask(a, b, *between)
        errors = measure(a, b, is_output=key in self._job.outputs)
        if (a.quantization is None) != (b.quantization is None):
            errors = replace(errors, rounding=errors.rounding + _ROUNDED_WEIGHTS * errors.peak)
        if errors.whole is None or not between:
            return errors
        near_a, near_b = distance(between[0], a), distance(b, between[0])
        added, inherited = (near_a, near_b) if self._job.lead else (near_b, near_a)
        return replace(errors, added=added, inherited=inherited)


class PairRunner(ExitStack):
    """The sessions of both sides, and of the leading one cut apart."""

    def __init__(self, job: Comparison, a: Side, b: Side) -> None:
        super().__init__()
        self._sides, self._job, self._lead = (a, b), job, job.lead
        self._dumped = (isinstance(a, Dump), isinstance(b, Dump))
        self._sessions: dict[int, Session] = {}
        self._cut: CutModel | None = None
        self._remarks: dict[str, None] = {}

    def __call__(self, sample: Sample) -> PairedRun:
        a, b = self._values(0, sample), self._values(1, sample)
        both = [comparable(a[pair.a], b[pair.b], dumped=self._dumped) for pair in self._job.pairs]
        return PairedRun(both, self._crossed(sample, both), self._remarks)

    def _values(self, number: int, sample: Sample) -> Values:
        side = self._sides[number]
        if isinstance(side, Dump):
            return side.tensors
        if number not in self._sessions:
            keep = [pair.b if number else pair.a for pair in self._job.pairs]
            session = Session(side, keep, self._job.signatures[number], self._job.kernels)
            self._sessions[number] = self.enter_context(session)
        session = self._sessions[number]
        if number != self._lead:
            sample = session.inputs.fit(self._for_b(sample))
        values = session(sample)
        if session.reason:
            self._remarks[f"{side.name} was simulated in float: {session.reason}"] = None
        return values

    def _for_b(self, sample: Sample) -> Sample:
        """Codes that were given for `a` mean nothing on the grid of `b`."""
        session, real = self._sessions[0], []
        for key, array in zip(session.entry.inputs, sample, strict=True):
            grid = grid_of(session.graph, key) if array.dtype.kind in "iu" else None
            real.append(TensorData.of(array, quantization=grid).real() if grid else array)
        return [real[position] for position in self._job.feeds]

    def _crossed(
        self, sample: Sample, both: Sequence[tuple[TensorData, TensorData] | str]
    ) -> Values:
        """The leading model's layers applied to the other side's values."""
        if all(self._dumped) or _NO_SPLIT in self._remarks:
            return {}
        theirs = {
            pair.b if self._lead else pair.a: values[1 - self._lead]
            for pair, values in zip(self._job.pairs, both, strict=True)
            if not isinstance(values, str)
        }
        try:
            if self._cut is None:
                self._cut = CutModel(
                    self._sessions[self._lead], theirs, self._job.signatures[self._lead]
                )
                self.callback(self._cut.session.close)
            return self._cut.run(sample, theirs)
        except TensorlabError as error:
            self._remarks |= dict.fromkeys([_NO_SPLIT, str(error)])
            return {}
