"""Many runs of one model on the same data, each with a tensor or two changed.

LiteRT's fast kernels repack all weights when they start, which takes far longer than a run. So
the model is cut into stages. A trial rebuilds only the stages that it changes, and starts at the
first of them, from values that were kept from the unchanged run.
"""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array, TargetName
from tensorlab._core.errors import RunError, UnsupportedError
from tensorlab._core.extraction import extract
from tensorlab._core.graph import Graph, Key, Subgraph
from tensorlab._core.keys import mention
from tensorlab._formats.scales import params_of
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._ops.entry import entry_of
from tensorlab._passes.editor import Editor
from tensorlab._passes.wiring import WeightWiring
from tensorlab._runtime.frames import Sample, frame_of, like
from tensorlab._runtime.loop import R, feed
from tensorlab._runtime.lowering import isolate
from tensorlab._runtime.session import Session, choose_kernels
from tensorlab._targets import TARGETS

STAGES = 16
MIN_STAGE_BYTES = 2 << 20
MAX_KEPT_BYTES = 256 << 20
"""Samples whose values at the cuts no longer fit are run from the start in each trial."""


class _Baseline(NamedTuple):
    """One sample's run with nothing changed."""

    sample: Sample
    values: dict[int, Array]
    outputs: list[TensorData]


class Trials(ExitStack):
    """`samples` are checked ones, as `samples.samples` gives them; they are held in memory."""

    def __init__(
        self, graph: Graph, samples: Iterable[list[Array]], signature: str | None = None
    ) -> None:
        super().__init__()
        self._graph, self._signature = graph, signature
        self._entry = entry = entry_of(graph, signature)
        subgraph = graph.subgraphs[entry.subgraph]
        isolated = isolate(graph, entry.subgraph)
        is_simulated = choose_kernels(isolated, None)[0] == "simulated"
        self._kernels = "simulated" if is_simulated else None
        self._samples = list(samples)
        try:
            can_be_cut = len(isolated.subgraphs) == 1 and not any(map(frame_of, self._samples))
            self._start(_stages(subgraph) if can_be_cut else [subgraph])
        except RunError:  # uncut, it may yet run; if not, the error has the right operator index
            self._start([subgraph])

    def _start(self, stages: list[Subgraph]) -> None:
        self.close()
        self._stages = stages
        self._baselines: list[_Baseline] = []
        opened = (self._session(self._graph, stage, self._kernels) for stage in stages)
        self._sessions = list(map(self.enter_context, opened))
        room = MAX_KEPT_BYTES
        for sample in self._samples:
            fed = {key[1]: array for key, array in zip(self._entry.inputs, sample, strict=True)}
            values = dict(fed)
            outputs = self._run(self._sessions, 0, _Baseline(sample, values, []))
            room -= sum(array.nbytes for array in values.values())
            self._baselines.append(_Baseline(sample, values if room >= 0 else fed, outputs))

    def run(
        self,
        reducer: R,
        *,
        weights: Mapping[Key, TensorData] | None = None,
        activations: Mapping[Key, TensorGrid] | None = None,
        hybrid: TargetName | None = None,
    ) -> R:
        """Feed `reducer` each sample's outputs before and after some tensors are changed.

        Only the real values of `weights` count, so they can be in any scheme. With `hybrid`, those
        that this target's hybrid kernels read are given to them, which rounds their inputs too.
        """
        weights, activations = weights or {}, activations or {}
        changed, rest = _on_hybrid_kernels(self._graph, weights, hybrid)
        changed = _changed(changed, rest, activations)
        touched = [self._touches(stage, [*weights, *activations]) for stage in self._stages]
        sessions = list(self._sessions)
        with ExitStack() as temporary:
            for at, stage in enumerate(self._stages):
                if touched[at]:
                    sessions[at].engine.unload()  # or its weights would be in memory twice
                    kernels = "simulated" if self._touches(stage, activations) else self._kernels
                    sessions[at] = temporary.enter_context(self._session(changed, stage, kernels))
            first = touched.index(True) if any(touched) else len(sessions)
            needed = {index for stage in self._stages[first:] for index in stage.inputs}

            def run(before: _Baseline) -> list[list[TensorData]]:
                start, values = first if needed <= before.values.keys() else 0, dict(before.values)
                return [before.outputs, self._run(sessions, start, before._replace(values=values))]

            return feed(run, self._baselines, reducer)

    def _session(self, graph: Graph, stage: Subgraph, kernels: str | None) -> Session:
        if len(self._stages) == 1:
            return Session(graph, None, self._signature, kernels)
        ends = ([(self._entry.subgraph, i) for i in end] for end in (stage.inputs, stage.outputs))
        return Session(extract(graph, *ends), None, None, kernels)

    def _touches(self, stage: Subgraph, keys: Iterable[Key]) -> bool:
        return any(
            number != self._entry.subgraph
            or any(index in group for group in (stage.uses, stage.producers, stage.outputs))
            for number, index in keys
        )

    def _run(
        self,
        sessions: list[Session],
        first: int,
        start: _Baseline,
    ) -> list[TensorData]:
        """Run the stages from `first` on, adding what they give to the values of `start`."""
        sample, values, baseline = start
        whole = self._graph.subgraphs[self._entry.subgraph]
        found = dict(zip(whole.outputs, baseline, strict=False))
        for stage, session in zip(self._stages[first:], sessions[first:], strict=True):
            results = session(like(sample, [values[index] for index in stage.inputs]))
            for index, key in zip(stage.outputs, session.outputs, strict=True):
                data = results[key]
                if whole.tensors[index].dtype.kind == "float" and data.quantization:
                    data = data.dequantized(np.float32)
                found[index], values[index] = data, data.stored()
        return [found[index] for index in whole.outputs]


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


def _changed(
    graph: Graph, weights: Mapping[Key, TensorData], activations: Mapping[Key, TensorGrid]
) -> Graph:
    for key in (*weights, *activations):
        if graph.tensor(key).dtype.name != "float32":
            raise UnsupportedError(f"{mention(graph, key)} is not float32: try the float model")
        editor = Editor(graph, key[0])
        if key in weights:
            editor.store(key[1], weights[key].dequantized(np.float32))
        else:
            grid = activations[key]
            editor.update(key[1], dtype=grid.dtype, quant=params_of(grid.quantization))
        graph = editor.finish()
    return graph


def _stages(whole: Subgraph) -> list[Subgraph]:
    """Runs of operators with about equal weights. Each takes and gives what crosses its cuts."""
    if any(tensor.is_variable or tensor.dtype.kind in ("opaque", "mx") for tensor in whole.tensors):
        return [whole]
    stages = []
    for start, stop in pairwise(_cuts(whole)):
        operators = whole.operators[start:stop]
        written = [index for op in operators for index in op.outputs]
        read = dict.fromkeys(index for op in operators for index in op.inputs)
        outputs = [
            index
            for index in written
            if index in whole.outputs or any(at >= stop for at, _ in whole.uses.get(index, []))
        ]
        if stop == len(whole.operators):
            outputs += [index for index in whole.outputs if index not in whole.producers]
        inputs = [
            index
            for index in dict.fromkeys([*read, *outputs])
            if index in whole.inputs or whole.producers.get(index, stop) < start
        ]
        stages.append(replace(whole, operators=operators, inputs=(*inputs,), outputs=(*outputs,)))
    stages = [stage for stage in stages if stage.outputs]
    return stages if len(stages) > 1 else [whole]


def _cuts(whole: Subgraph) -> list[int]:
    """Where to cut: never while something computed from constants alone is still to be read."""
    sizes = [
        sum(whole.tensors[i].nbytes for i in op.inputs if i >= 0 and whole.tensors[i].is_constant)
        for op in whole.operators
    ]
    share = max(sum(sizes) / STAGES, MIN_STAGE_BYTES)
    cuts, filled, blocked_until = [0], 0, 0
    for at, (op, size) in enumerate(zip(whole.operators, sizes, strict=True)):
        if filled and filled + size > share and at > blocked_until:
            cuts.append(at)
            filled = 0
        filled += size
        is_weight = size > MIN_STAGE_BYTES // 16 and all(
            index < 0 or whole.tensors[index].is_constant for index in op.inputs
        )
        if is_weight:
            readers = (use.operator for i in op.outputs for use in whole.uses.get(i, []))
            blocked_until = max(blocked_until, *readers, at)
    return [*cuts, len(whole.operators)]
