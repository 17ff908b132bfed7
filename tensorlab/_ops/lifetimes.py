"""When each tensor must be in memory, if operators run in the file's order and none in place."""

from collections.abc import Iterable
from itertools import accumulate

from tensorlab._core.extraction import callees
from tensorlab._core.graph import Graph, Key
from tensorlab._core.limits import MAX_CALL_DEPTH

Span = tuple[int, int]
"""The first and the last step."""


class Timeline:
    """One call of a subgraph. A loop's body and each branch take their steps once."""

    def __init__(self, graph: Graph, entry: int) -> None:
        self._graph, self._now = graph, 0
        self.subgraphs: set[int] = set()
        self.tensors: dict[Key, Span] = {}
        self.operators: dict[Key, Span] = {}
        """By subgraph and position. An operator lasts as long as the subgraphs that it calls."""
        self._walk(entry, 0)

    def live_bytes(self) -> dict[Key, int]:
        """For each operator, the most that activations and variables hold while it runs."""
        changes = [0] * (self._now + 2)
        for key, (first, last) in self.tensors.items():
            tensor = self._graph.tensor(key)
            if tensor.is_variable:
                changes[0] += tensor.nbytes
            elif not tensor.is_constant and not tensor.external_buffer:
                changes[first] += tensor.nbytes
                changes[last + 1] -= tensor.nbytes
        held = list(accumulate(changes))
        return {key: max(held[first : last + 1]) for key, (first, last) in self.operators.items()}

    def _walk(self, number: int, depth: int) -> None:
        self.subgraphs.add(number)
        subgraph = self._graph.subgraphs[number]
        self._touch(number, subgraph.inputs)
        for at, op in enumerate(subgraph.operators):
            start = self._now = self._now + 1
            self._touch(number, op.outputs)
            for callee in callees(op):
                is_new = 0 <= callee < len(self._graph.subgraphs) and callee not in self.subgraphs
                if is_new and depth < MAX_CALL_DEPTH:
                    self._now += 1
                    self._walk(callee, depth + 1)
            self._touch(number, (*op.inputs, *op.outputs))
            self.operators[number, at] = start, self._now
        self._touch(number, subgraph.outputs)

    def _touch(self, number: int, indices: Iterable[int]) -> None:
        for index in filter(self._graph.subgraphs[number].has, indices):
            first, _ = self.tensors.get((number, index), (self._now, 0))
            self.tensors[number, index] = first, self._now
