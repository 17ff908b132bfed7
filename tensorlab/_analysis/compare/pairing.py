"""A growing set of pairs between two topologies, in which each pair vouches for its neighbours."""

import re
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import TypeVar

from tensorlab._analysis.compare.topology import Topology, Vertex, shape_key
from tensorlab._core.graph import Subgraph, Tensor

T = TypeVar("T")


def alike(
    left: Iterable[tuple[Hashable, T]],
    right: Iterable[tuple[Hashable, T]],
    *,
    in_order: bool = False,
) -> Iterator[tuple[T, T]]:
    """Items whose key is unique on both sides; `in_order`, also those that are equally common."""
    groups: dict[Hashable, tuple[list[T], list[T]]] = {}
    for side, items in enumerate([left, right]):
        for key, item in items:
            groups.setdefault(key, ([], []))[side].append(item)
    for ones, others in groups.values():
        if len(ones) == len(others) and (in_order or len(ones) == 1):
            yield from zip(ones, others, strict=True)


@dataclass(frozen=True)
class PairingSide:
    """One side of a pairing, and how much of it has been accounted for."""

    topology: Topology
    paired: set[int] = field(default_factory=set)
    fused: set[int] = field(default_factory=set)
    """Tensors in front of an activation function that the other side has built into its layer."""
    layers: set[Vertex] = field(default_factory=set)

    @property
    def subgraph(self) -> Subgraph:
        return self.topology.subgraph

    def is_free(self, index: int) -> bool:
        return index not in self.paired and index not in self.fused

    def free_readers(self, index: int) -> Iterator[tuple[Hashable, Vertex]]:
        for layer, position in self.topology.readers.get(index, ()):
            if layer not in self.layers:
                yield (layer.label, layer.place(position)), layer

    def results(self, layer: Vertex, twin: Vertex, other: "PairingSide") -> tuple[int, ...]:
        """A layer's outputs; but its follower's, if the twin has that activation built in."""
        follower = self.topology.follower(layer)
        own, fused = (x.op.option("fused_activation_function", "NONE") for x in (layer, twin))
        if not follower or own != "NONE" or len(layer.op.outputs) != 1:
            return layer.op.outputs
        # An integer layer needs no RELU where the range of its output ends at zero.
        is_integer = other.subgraph.tensors[twin.op.outputs[0]].dtype.kind == "int"
        is_clamped = is_integer and follower.op.type != "TANH" and not other.topology.follower(twin)
        if fused != follower.op.type and not is_clamped:
            return layer.op.outputs
        self.layers.add(follower)
        self.fused.add(layer.op.outputs[0])
        return follower.op.outputs


class Pairing:
    def __init__(
        self, a: Topology, b: Topology, namesakes: Mapping[int, int], needs_names: bool
    ) -> None:
        self.a, self.b = PairingSide(a), PairingSide(b)
        self.namesakes, self._needs_names = namesakes, needs_names
        self.pairs: dict[tuple[int, int], str] = {}
        self.callees: list[tuple[int, int]] = []
        """The subgraphs that paired layers call."""
        self.how = "structure"
        """What new pairs are put down to."""
        self._proposed: deque[tuple[Vertex, Vertex]] = deque()

    def propose(self, one: Vertex | None, other: Vertex | None) -> None:
        if one and other and one.label == other.label:
            self._proposed.append((one, other))

    def spread(self) -> None:
        """Accept the proposed layers, and those that they lead to, until there are no more."""
        while self._proposed:
            one, other = self._proposed.popleft()
            if one not in self.a.layers and other not in self.b.layers:
                self._accept(one, other)

    def link(self, i: int, j: int) -> None:
        """Pair what two tensors in like places stand for, behind operators that one side added."""
        a, b = self.a.topology, self.b.topology
        walks = product(enumerate(a.upstream(i)), enumerate(b.upstream(j)))
        for (steps_a, x), (steps_b, y) in sorted(walks, key=lambda walk: walk[0][0] + walk[1][0]):
            if a.label_of(x) == b.label_of(y):
                self.propose(a.makers.get(x), b.makers.get(y))
                if x not in a.makers:
                    self.pair(x, y)
                if bool(steps_a) != bool(steps_b):
                    return
                break
        self.pair(i, j)

    def pair(self, i: int, j: int) -> None:
        a, b = self.a, self.b
        if not (a.subgraph.has(i) and b.subgraph.has(j)) or (i, j) in self.pairs:
            return
        one, other = a.subgraph.tensors[i], b.subgraph.tensors[j]
        if self._needs_names and self.namesakes.get(i) != j and not _is_copy(one, other):
            return
        if not _fit(one, other) or not (one.is_constant or (a.is_free(i) and b.is_free(j))):
            return
        self.pairs[i, j] = self.how
        a.paired.add(i)
        b.paired.add(j)
        self.propose(a.topology.makers.get(i), b.topology.makers.get(j))
        if i not in a.topology.fixed:
            self._proposed.extend(alike(a.free_readers(i), b.free_readers(j)))

    def _accept(self, one: Vertex, other: Vertex) -> None:
        self.a.layers.add(one)
        self.b.layers.add(other)
        results = self.a.results(one, other, self.b), self.b.results(other, one, self.a)
        for i, j in [*zip(*results, strict=True), *zip(one.inner, other.inner, strict=False)]:
            self.pair(i, j)
        operands = other.op.inputs
        if one.is_commutative:
            operands = max(operands, operands[::-1], key=self._likeness_to(one.op.inputs))
        for i, j in zip(one.op.inputs, operands, strict=False):
            self.link(i, j)
        for name, callee in (one.op.options or {}).items():
            if name.endswith("subgraph_index"):
                self.callees.append((callee, other.op.option(name, -1)))

    def _likeness_to(self, ones: tuple[int, ...]) -> Callable[[tuple[int, ...]], list[int]]:
        """Ranks an order of operands by kinds of evidence, the strongest first."""
        a, b = self.a.topology, self.b.topology
        tests: list[Callable[[int, int], bool]] = [
            lambda i, j: (i, j) in self.pairs,
            lambda i, j: a.upstream_hash.get(i) == b.upstream_hash.get(j),
            lambda i, j: self.namesakes.get(i) == j,
            lambda i, j: a.downstream_hash.get(i) == b.downstream_hash.get(j),
            lambda i, j: a.label_of(i) == b.label_of(j),
            lambda i, j: (i in a.fixed) == (j in b.fixed),
        ]
        return lambda others: [sum(map(test, ones, others)) for test in tests]


def _is_copy(one: Tensor, other: Tensor) -> bool:
    """Whether both are constants whose names differ at most by the number that a copy gets."""
    names = {re.sub(r"(_\d+)+$", "", tensor.name) for tensor in (one, other)}
    return one.is_constant and len(names) == 1


def _fit(one: Tensor, other: Tensor) -> bool:
    if one.is_constant and other.is_constant:
        return squeezed(one.shape) == squeezed(other.shape)
    return one.is_constant == other.is_constant and shape_key(one) == shape_key(other)


def squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
