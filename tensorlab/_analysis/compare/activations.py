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

from tensorlab._analysis.compare.dumps import Dump, comparable
from tensorlab._analysis.compare.masks import without_mask
from tensorlab._analysis.compare.matching import Pair
from tensorlab._analysis.compare.metrics import PairErrors, distance, measure
from tensorlab._analysis.compare.topology import Topology
from tensorlab._analysis.rankings import RankedTensor, ranked_tensors, with_rows_matched
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import RunError, TensorlabError, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.grids import grid_of, is_encoded
from tensorlab._ops.entry import entry_of
from tensorlab._passes.editor import Editor
from tensorlab._runtime.frames import like, refuse_nan
from tensorlab._runtime.loop import reduce_samples
from tensorlab._runtime.samples import Sample
from tensorlab._runtime.session import Session

Side = Graph | Dump
Values = Mapping[Key, TensorData]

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


def measure_activations(
    job: Comparison,
    a: Side,
    b: Side,
    stream: Iterable[Sample],
    total: int | None,
    executor: Executor | None,
) -> dict[Pair, PairErrors]:
    found = ErrorTotals({}, {})
    reduce_samples(partial(PairRunner, job), [a, b], stream, found, "Comparing", total, executor)
    if found.remarks:
        warn(". ".join(found.remarks))
    return found.errors


@dataclass
class ErrorTotals:
    """The errors of one sample, and the reducer that sums those of many."""

    errors: dict[Pair, PairErrors]
    remarks: dict[str, None]
    """What the user should know about how the models ran."""

    def merge(self, later: Self, /) -> None:
        for pair, errors in later.errors.items():
            self.errors[pair] = self.errors[pair] + errors if pair in self.errors else errors
        self.remarks |= later.remarks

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
        self._ranked: Mapping[Key, RankedTensor] = {}
        if isinstance(a, Graph) and isinstance(b, Graph):  # a dump has to agree in its order too
            self._ranked = ranked_tensors(a, entry_of(a, job.signatures[0]).subgraph)

    def __call__(self, sample: Sample) -> ErrorTotals:
        a, b = self._values(0, sample), self._values(1, sample)
        found = {p: comparable(a[p.a], b[p.b], dumped=self._dumped) for p in self._job.pairs}
        both = {pair: values for pair, values in found.items() if not isinstance(values, str)}
        theirs = {pair.key(self._lead): values[1 - self._lead] for pair, values in both.items()}
        crossed = self._crossed(sample, theirs)
        if self._ranked:
            ours, outputs = {pair.a: values[0] for pair, values in both.items()}, self._job.outputs
            theirs, crossed = (
                with_rows_matched(self._ranked, outputs, ours, x) for x in (theirs, crossed)
            )
            found |= {pair: (ours[pair.a], theirs[pair.a]) for pair in both}
        errors = {
            pair: PairErrors(note=v) if isinstance(v, str) else self._measure(pair, *v, crossed)
            for pair, v in found.items()
        }
        for pair in (pair for pair in both if pair.a in self._ranked):
            errors[pair] = replace(errors[pair], note=self._ranked[pair.a].note)
        return ErrorTotals(errors, self._remarks)

    def _measure(self, pair: Pair, a: TensorData, b: TensorData, crossed: Values) -> PairErrors:
        key = pair.key(self._lead)
        between = [found] if (found := crossed.get(key)) and found.shape == a.shape else []
        if key in self._job.softmax_inputs:
            a, b, *between = without_mask(a, b, *between)
        errors = measure(a, b, is_output=key in self._job.outputs)
        if (a.quantization is None) != (b.quantization is None):
            errors = replace(errors, rounding=errors.rounding + _ROUNDED_WEIGHTS * errors.peak)
        if errors.whole is None or not between:
            return errors
        near_a, near_b = distance(between[0], a), distance(b, between[0])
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

    def _crossed(self, sample: Sample, theirs: Values) -> Values:
        """The leading model's layers applied to the other side's values."""
        if all(self._dumped) or _NO_SPLIT in self._remarks:
            return {}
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
        self._graph, number = whole.graph, whole.entry.subgraph
        subgraph = self._graph.subgraphs[number]
        # What is computed from weights alone stays, so that the layer that uses it is blamed.
        computed = subgraph.uses.keys() - Topology(subgraph).fixed
        self._keys = [
            key
            for key, data in theirs.items()
            if key[1] in computed and data.count and _holds_reals(self._graph, key)
        ]
        editor = Editor(self._graph, number)
        new = {
            i: editor.add(replace(subgraph.tensors[i], is_variable=False)) for _, i in self._keys
        }
        editor.inputs += new.values()
        for node in editor.nodes():
            inputs = tuple(new.get(index, index) for index in node.op.inputs)
            editor.replace(node, replace(node.op, inputs=inputs))
        self.session = Session(editor.finish(), whole.keys, whole.signature, whole.kernels)

    def run(self, sample: Sequence[Array], theirs: Values) -> Values:
        if any(key not in theirs for key in self._keys):
            raise RunError("The two sides stopped agreeing on a tensor's shape")
        return self.session(like(sample, [*sample, *(self._fed(k, theirs[k]) for k in self._keys)]))

    def _fed(self, key: Key, data: TensorData) -> Array:
        dtype = self._graph.tensor(key).dtype
        if dtype.kind == "float":
            return data.real(dtype=dtype.numpy.type)
        return np.nan_to_num(data.real(dtype=np.float32))  # no code stands for NaN


def _holds_reals(graph: Graph, key: Key) -> bool:
    """Sizes and indices are left to the model: another side's could be out of range."""
    return graph.tensor(key).dtype.kind == "float" or is_encoded(graph, key)
