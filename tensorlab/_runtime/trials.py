"""Many runs of one float model on the same data, each with a few tensors altered.

Loading a model takes far longer than a run, so the model is cut into stages. A trial loads only
the stages that it alters. What comes before them was computed once, and what comes after them
stays loaded for the next trial. That pays when trials come in the order of `Trials.position`.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import TargetName
from tensorlab._core.errors import RunError, UnsupportedError
from tensorlab._core.extraction import callees, extract
from tensorlab._core.graph import Graph, Key, Operator, Subgraph
from tensorlab._core.keys import mention
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._ops.entry import entry_of
from tensorlab._passes.editor import Editor
from tensorlab._passes.wiring import WeightWiring
from tensorlab._runtime.frames import Sample, frame_of
from tensorlab._runtime.samples import batches
from tensorlab._runtime.session import Session
from tensorlab._runtime.simulation import round_activations
from tensorlab._targets import TARGETS

Outputs = list[TensorData]
_Values = dict[int, TensorData]

BYTES_PER_OPERATOR = 100_000
"""So many bytes of weights take as long to load as one more operator."""
_HANDED_OVER_PER_OPERATOR = 200_000
"""And so many bytes of activations to get from one stage to the next."""
LEAST_STAGE = 8
"""In operators. Smaller stages would save less than it costs to go from one to the next."""
MAX_KEPT_BYTES = 256 << 20
"""No trial starts at a cut where the values of all samples take more room than this."""


class Alterations(NamedTuple):
    """Other values for some constants, and grids that some activations are rounded to."""

    weights: Mapping[Key, TensorData] = {}
    grids: Mapping[Key, TensorGrid] = {}

    def differences(self, other: "Alterations") -> list[Key]:
        ours, theirs = ({**each.weights, **each.grids} for each in (self, other))
        return [key for key in ours | theirs if ours.get(key) is not theirs.get(key)]


class Trials(ExitStack):
    """`samples` are checked ones, held in memory. `expected` is about how many trials will come."""

    def __init__(
        self,
        graph: Graph,
        samples: Iterable[Sample],
        signature: str | None = None,
        usual: Alterations | None = None,
        expected: int = 128,
    ) -> None:
        super().__init__()
        self._graph, self._signature, self._samples = graph, signature, list(samples)
        self._usual, self._number = usual or Alterations(), entry_of(graph, signature).subgraph
        self._whole = whole = graph.subgraphs[self._number]
        self._kernels: str | None = None
        self.baseline = self._run_whole(self._usual, None)
        """Each sample's outputs with the `usual` alterations."""
        can_be_cut = _can_be_cut(whole) and not any(map(frame_of, self._samples))
        self._costs = [1 + _weight_bytes(whole, op) / BYTES_PER_OPERATOR for op in whole.operators]
        self._cuts = _cuts(whole, self._costs, stages=math.sqrt(2 * expected)) if can_be_cut else []
        self._reached, self._kept = 0, self._inputs()
        self._tail: _Stage | None = None
        self.callback(self._drop_tail)

    def position(self, keys: Iterable[Key]) -> tuple[int, int]:
        """The cuts around the operators that altering these tensors changes."""
        return span_of(self._graph, keys, self._cuts)

    def run(self, altered: Alterations, hybrid: TargetName | None = None) -> list[Outputs]:
        """Each sample's outputs with these alterations in place of the usual ones.

        Only the real values of weights count, so they can be in any scheme. With `hybrid`, those
        that this target's hybrid kernels read are given to them, which rounds their inputs too.
        """
        if not (keys := altered.differences(self._usual)):
            return self.baseline
        if len(self._cuts) > 2 and all(key[0] == self._number for key in keys):
            try:
                return self._run_stages(*self.position(keys), altered, hybrid)
            except RunError:  # uncut, it may yet run; if not, the error names the right operator
                self._cuts = []
        return self._run_whole(altered, hybrid)

    def _run_whole(self, altered: Alterations, hybrid: TargetName | None) -> list[Outputs]:
        graph = _altered(self._graph, altered, hybrid)
        with Session(graph, None, self._signature, self._kernels) as session:
            results = _run_all(session, self._samples)
            if altered is self._usual and session.kernels == "simulated":
                self._kernels = session.kernels  # or a stage might get other kernels than the whole
            return [[_as_real(graph, key, each) for key in session.outputs] for each in results]

    def _run_stages(
        self, start: int, stop: int, altered: Alterations, hybrid: TargetName | None
    ) -> list[Outputs]:
        self._advance(start)
        if not self._pays_to_stop(stop):
            stop = self._cuts[-1]
        with self._stage(self._reached, stop, altered, hybrid) as stage:
            values = stage.run(self._kept)
        if not (self._tail and self._tail.start == stop):
            self._drop_tail()
            self._tail = self._stage(stop, self._cuts[-1], self._usual)
        return [[each[index] for index in self._whole.outputs] for each in self._tail.run(values)]

    def _pays_to_stop(self, cut: int) -> bool:
        """Whether handing all samples' values over at a cut beats loading the rest again."""
        handed_over = len(self._samples) * _live_bytes(self._whole, cut)
        return handed_over < _HANDED_OVER_PER_OPERATOR * sum(self._costs[cut:])

    def _advance(self, wanted: int) -> None:
        """Keep the usual values at the last cut up to `wanted` where there is room for them."""
        room = MAX_KEPT_BYTES // len(self._samples)
        earlier = (cut for cut in reversed(self._cuts) if cut <= wanted)
        cut = next((cut for cut in earlier if _live_bytes(self._whole, cut) <= room), 0)
        if cut < self._reached:
            self._reached, self._kept = 0, self._inputs()
        if cut > self._reached:
            with self._stage(self._reached, cut, self._usual) as stage:
                self._reached, self._kept = cut, stage.run(self._kept)

    def _inputs(self) -> list[_Values]:
        inputs = self._whole.inputs
        return [dict(zip(inputs, map(TensorData.of, each), strict=True)) for each in self._samples]

    def _stage(
        self, start: int, stop: int, altered: Alterations, hybrid: TargetName | None = None
    ) -> "_Stage":
        whole, number = self._whole, self._number
        part = _part(whole, start, stop)
        if not part.outputs:
            return _Stage(start, part, _live(whole, stop), None)
        rounded = {*part.producers, *set(part.inputs).intersection(whole.inputs)}
        own = Alterations(
            {k: v for k, v in altered.weights.items() if k[0] == number and k[1] in part.uses},
            {k: v for k, v in altered.grids.items() if k[0] == number and k[1] in rounded},
        )
        graph = _altered(
            replace(self._graph.with_subgraph(number, part), signatures=()), own, hybrid
        )
        ends = ([(number, index) for index in end] for end in (part.inputs, part.outputs))
        session = Session(extract(graph, *ends), None, None, self._kernels)
        return _Stage(start, part, _live(whole, stop), session)

    def _drop_tail(self) -> None:
        if self._tail:
            self._tail.close()
        self._tail = None


class _Stage(ExitStack):
    """Some consecutive operators, loaded. Without a session, nothing reads what they write."""

    def __init__(self, start: int, part: Subgraph, live: set[int], session: Session | None) -> None:
        super().__init__()
        self.start, self._part, self._live = start, part, live
        self._session = session and self.enter_context(session)

    def run(self, before: Sequence[_Values]) -> list[_Values]:
        """From the values that are still needed in front of the stage to those behind it."""
        after = [{i: data for i, data in each.items() if i in self._live} for each in before]
        if session := self._session:
            samples = [[each[index].stored() for index in self._part.inputs] for each in before]
            for values, results in zip(after, _run_all(session, samples), strict=True):
                for index, key in zip(self._part.outputs, session.outputs, strict=True):
                    values[index] = _as_real(session.graph, key, results)
        return after


def span_of(graph: Graph, keys: Iterable[Key], cuts: Sequence[int] = ()) -> tuple[int, int]:
    """From the first operator that altering the tensors changes to behind the last, cut to cut."""
    places = []
    for number, index in keys:
        subgraph = graph.subgraphs[number]
        readers = [use.operator for use in subgraph.uses.get(index, ())]
        places += [subgraph.producers[index]] if index in subgraph.producers else readers
    first, last = min(places, default=0), max(places, default=0)
    start = max((cut for cut in cuts if cut <= first), default=first)
    return start, min((cut for cut in cuts if cut > last), default=last + 1)


def _run_all(session: Session, samples: Sequence[Sample]) -> list[dict[Key, TensorData]]:
    return [results for batch in batches(samples) for results in session.run_each(batch)]


def _as_real(graph: Graph, key: Key, results: Mapping[Key, TensorData]) -> TensorData:
    data = results[key]
    is_float = graph.tensor(key).dtype.kind == "float"
    return data.dequantized(np.float32) if is_float and data.quantization else data


def _altered(graph: Graph, altered: Alterations, hybrid: TargetName | None) -> Graph:
    for key in (*altered.weights, *altered.grids):
        if graph.tensor(key).dtype.name != "float32":
            raise UnsupportedError(f"{mention(graph, key)} is not float32: try the float model")
    graph, weights = _on_hybrid_kernels(graph, altered.weights, hybrid)
    for number in {key[0] for key in (*weights, *altered.grids)}:
        editor = Editor(graph, number)
        for key, data in weights.items():
            if key[0] == number:
                editor.store(key[1], data.dequantized(np.float32))
        round_activations(
            editor, {i: grid for (n, i), grid in altered.grids.items() if n == number}
        )
        graph = editor.finish()
    return graph


def _on_hybrid_kernels(
    graph: Graph, weights: Mapping[Key, TensorData], target: TargetName | None
) -> tuple[Graph, Mapping[Key, TensorData]]:
    """The graph with the weights that hybrid kernels read, and the other weights."""
    if target is None:
        return graph, weights
    rest = {}
    for key, data in weights.items():
        wiring = WeightWiring(graph, target)
        if "direct" in wiring.put(key, data, dynamic=True):
            graph = wiring.finish()
        else:
            rest[key] = data
    # A circle file's weights would be read by ONE's rules, which have no hybrid kernels.
    return replace(graph, format="tflite") if TARGETS[target].format == "tflite" else graph, rest


def _can_be_cut(whole: Subgraph) -> bool:
    has_state = any(t.is_variable or t.dtype.kind in ("opaque", "mx") for t in whole.tensors)
    writes_outputs = all(index in whole.producers for index in whole.outputs)
    return writes_outputs and not has_state and not any(map(callees, whole.operators))


def _live(whole: Subgraph, cut: int) -> set[int]:
    """The tensors that have their values at a cut, and are still needed there."""
    known = [*whole.inputs, *(index for index, at in whole.producers.items() if at < cut)]
    last_uses = ((i, whole.uses[i][-1].operator if i in whole.uses else -1) for i in known)
    return {index for index, at in last_uses if at >= cut or index in whole.outputs}


def _live_bytes(whole: Subgraph, cut: int) -> int:
    return sum(whole.tensors[index].nbytes for index in _live(whole, cut))


def _part(whole: Subgraph, start: int, stop: int) -> Subgraph:
    """Some consecutive operators, which take and give what crosses their cuts."""
    operators, before = whole.operators[start:stop], _live(whole, start)
    inputs = dict.fromkeys(index for op in operators for index in op.inputs if index in before)
    outputs = sorted(_live(whole, stop) - before)
    return replace(whole, operators=operators, inputs=(*inputs,), outputs=(*outputs,))


def _weight_bytes(whole: Subgraph, op: Operator) -> int:
    operands = (whole.tensors[index] for index in op.inputs if index >= 0)
    return sum(tensor.nbytes for tensor in operands if tensor.is_constant)


def _cuts(whole: Subgraph, costs: Sequence[float], stages: float) -> list[int]:
    """Stages that take about equally long to load. No weight that is computed crosses a cut."""
    fair = sum(costs) / stages  # one huge table gets a stage, and must not set the others' size
    share = max(sum(min(cost, fair) for cost in costs) / stages, LEAST_STAGE)
    cuts, filled, blocked_until = [0], 0.0, 0
    for at, (op, cost) in enumerate(zip(whole.operators, costs, strict=True)):
        if filled and filled + cost > share and at > blocked_until:
            cuts.append(at)
            filled = 0
        filled += cost
        if cost > 2 and all(index < 0 or whole.tensors[index].is_constant for index in op.inputs):
            readers = (use.operator for i in op.outputs for use in whole.uses.get(i, []))
            blocked_until = max(blocked_until, *readers, at)
    return [*cuts, len(whole.operators)]
