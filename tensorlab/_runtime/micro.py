"""TFLite Micro as an engine: the interpreter and portable kernels that firmware is built with."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, RunError, warn
from tensorlab._core.graph import Graph, Operator
from tensorlab._ops.entry import Entry
from tensorlab._passes.decompositions import REWRITES
from tensorlab._runtime import failures, process
from tensorlab._runtime.engine import RefusalError
from tensorlab._runtime.hosted import HostedEngine
from tensorlab._runtime.lowering import lower
from tensorlab._runtime.placement import placed_operators
from tensorlab._runtime.support import Obstacle
from tensorlab._targets import TARGETS

_NODE = re.compile(r"Node \S+ \(number (\d+)f?\) failed to \w+(?: with status -?\d+)?")
_MISSING = re.compile(r"(?:builtin opcode '|registration from op code )(\w+)")
_LARGEST_ARENA = (1 << 31) - (1 << 20)


class MicroEngine(HostedEngine):
    runtime = process.Runtime("TFLite Micro", "tflite_micro", "tflm", "kernels='tflm'")
    kernels = "tflm"

    def __init__(self, graph: Graph, entry: Entry) -> None:
        lowered = replace(lower(graph, entry.graph, entry.subgraph), outside_buffers=False)
        super().__init__(lowered, entry, arena_bytes=_ample_arena(lowered))
        if lack := _mended_for_the_run(entry.graph):
            warn(
                f"TFLite Micro {lack}, so a mended copy of {entry.graph.name} runs here, and the "
                "file itself would fail on a device: see lint(target='tflm')"
            )

    @classmethod
    def find_obstacle(cls, graph: Graph) -> Obstacle | None:
        """Only what goes wrong silently: the runtime gives its own reasons for a refusal."""
        for number, at, place in placed_operators(graph, TARGETS[cls.kernels]):
            if place.is_wrong:
                label = graph.subgraphs[number].operators[at].label
                reason = f"TFLite Micro's {label} gives wrong values here, as {place.reason}"
                return Obstacle("off the specification", reason)
        return None

    def _request(
        self, samples: Sequence[Sequence[Array] | None], resume: bool
    ) -> list[list[Array]]:
        main = self.graph.subgraphs[0]
        for index, array in (p for x in samples for p in zip(main.inputs, x or (), strict=False)):
            if array.shape != (tensor := main.tensors[index]).shape:
                raise ArgumentError(
                    f"TFLite Micro cannot resize {tensor.name!r} from {tensor.shape}: run "
                    f"with_shapes({{{tensor.name!r}: {array.shape}}}) instead"
                )
        return super()._request(samples, resume)

    def _refusal(self, said: process.InterpreterError) -> RefusalError:
        graph, operators = self.entry.graph, self.graph.subgraphs[0].operators
        nodes = [int(node) for node in _NODE.findall(said.printed)]  # the last is the outermost
        culprit = operators[nodes[-1]] if nodes and nodes[-1] < len(operators) else None
        words = _NODE.sub("", said.printed).strip() or said.message
        cause = f"TFLite Micro says: {failures.gist(words)}"
        if missing := _MISSING.search(said.printed):
            culprit = _first_of_type(operators, missing[1])
            cause = f"TFLite Micro has no kernel for {culprit.label if culprit else missing[1]}"
        cause += ". lint(target='tflm') lists what it lacks"
        if culprit is None or culprit.origin is None:
            return RefusalError(RunError(f"{graph.name} cannot run: {cause}"), cause)
        error = failures.cannot_run(graph, self.entry.subgraph, culprit.origin, cause)
        return RefusalError(error, cause)


def _first_of_type(operators: Sequence[Operator], type: str) -> Operator | None:
    """None if that leaves a doubt: the runtime does not say which custom operator it lacks."""
    found = [op for op in operators if op.type == type]
    return found[0] if len({op.label for op in found}) == 1 else None


def _ample_arena(graph: Graph) -> int:
    """Room for every tensor at once, and for scratch. Pages that stay untouched cost nothing."""
    room = sum(1024 + t.nbytes * (2 if t.is_constant else 8) for _, t in graph.tensors())
    return min(room + (1 << 20), _LARGEST_ARENA)


def _mended_for_the_run(graph: Graph) -> str | None:
    """What TFLite Micro lacks for a TFLite file, and lowering hides."""
    if graph.format != "tflite":
        return None
    if graph.outside_buffers:
        return "does not read weights that lie behind the flatbuffer"
    if any(tensor.sparsity for _, tensor in graph.constants()):
        return "does not read sparse weights"
    operators = (op for subgraph in graph.subgraphs for op in subgraph.operators)
    custom = (op.label for op in operators if op.type == "CUSTOM" and op.label in REWRITES)
    return next((f"has no kernel for {label}" for label in custom), None)
