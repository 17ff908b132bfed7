"""Which tensor of one model is which of another, from structure first and names second.

Layers are paired where the evidence is strongest, and those pairs spread through operands and
results before weaker evidence is consulted. No weight is read.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from tensorlab._analysis.compare.pairing import Pairing, PairingSide, alike
from tensorlab._analysis.compare.topology import ACTIVATIONS, Topology, Vertex, shape_key
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.rescalings import ENTRY as RESCALINGS

_AGREEING_NAMES = 0.75
"""Names are evidence only if this share of the common ones is on like tensors."""


class Pair(NamedTuple):
    a: Key
    b: Key
    how: str
    """`structure`, `name` or `order`; for dumps also `key`."""

    def key(self, side: int) -> Key:
        return self.b if side else self.a


class Matching(NamedTuple):
    pairs: list[Pair]
    """One for each activation. A constant has several if one model keeps copies of it."""
    inputs: dict[Key, Key]
    """The input of `a` for each input of `b`."""
    remarks: tuple[dict[Key, str | None], dict[Key, str | None]]
    """For each side, why a tensor has no pair; None if it is just another in a different form."""


def match(a: Graph, b: Graph) -> dict[Key, Key]:
    """The twin in `b` of each tensor of `a` that has one."""
    return {pair.a: pair.b for pair in reversed(match_graphs(a, b).pairs)}


def match_graphs(a: Graph, b: Graph) -> Matching:
    """Subgraphs go together by signature, or by the layers that call them, or else by number."""
    found = Matching([], {}, ({}, {}))
    pending = deque(alike(*([(s.key, s.subgraph) for s in graph.signatures] for graph in (a, b))))
    spare = deque((number, number) for number in range(len(a.subgraphs)))
    left_a, left_b = dict(enumerate(a.subgraphs)), dict(enumerate(b.subgraphs))
    # Our own rewrites move tensors about, but they keep a name only where they keep the meaning.
    by_name_only = any(entry.name == RESCALINGS for graph in (a, b) for entry in graph.metadata)
    while pending or spare:
        one, other = (pending or spare).popleft()
        if one in left_a and other in left_b:
            pairing = _solve(Topology(left_a.pop(one)), Topology(left_b.pop(other)), by_name_only)
            _report(pairing, one, other, found)
            pending.extend(pairing.callees)
    return found


def _solve(a: Topology, b: Topology, by_name_only: bool) -> Pairing:
    namesakes = _trusted_namesakes(a, b, 0 if by_name_only else _AGREEING_NAMES)
    offshoots = _offshoots(a, b) + _offshoots(b, a) if by_name_only else 0
    shares_names = len(namesakes) + offshoots > len(a.layers) / 2
    pairing = Pairing(a, b, namesakes, by_name_only and shares_names)
    for how, stage in _STAGES:
        pairing.how = how
        stage(pairing)
        pairing.spread()
    return pairing


def _offshoots(old: Topology, new: Topology) -> int:
    """How many tensors are new, and named as a rewrite does it: `old_name/rotated/weight`."""
    names = {tensor.name for tensor in old.subgraph.tensors if tensor.name}
    added = {tensor.name for tensor in new.subgraph.tensors} - names
    return sum(any(name.rsplit("/", depth)[0] in names for depth in (1, 2)) for name in added)


def _by_fingerprint(pairing: Pairing) -> None:
    """Layers that alone have their past and their future."""

    def fingerprints(side: Topology) -> Iterator[tuple[Hashable, Vertex]]:
        for layer in side.layers:
            if layer.op.type not in ACTIVATIONS:
                up, down = side.upstream_hash, side.downstream_hash
                yield tuple((up[i], down.get(i)) for i in layer.op.outputs), layer

    for one, other in alike(fingerprints(pairing.a.topology), fingerprints(pairing.b.topology)):
        pairing.propose(one, other)


def _layers_by_name(pairing: Pairing) -> None:
    for i, j in pairing.namesakes.items():
        pairing.propose(pairing.a.topology.makers.get(i), pairing.b.topology.makers.get(j))


def _by_ends(pairing: Pairing) -> None:
    """Inputs with inputs and outputs with outputs: by name, or else by shape and order."""

    def free(side: PairingSide, ends: list[int]) -> list[tuple[Hashable, int]]:
        return [(shape_key(side.subgraph.tensors[i]), i) for i in ends if side.is_free(i)]

    for ones, others in zip(pairing.a.topology.ends, pairing.b.topology.ends, strict=True):
        for i in ones:
            if pairing.namesakes.get(i) in others:
                pairing.link(i, pairing.namesakes[i])
        pairing.spread()
        for i, j in alike(free(pairing.a, ones), free(pairing.b, others), in_order=True):
            pairing.link(i, j)


def _tensors_by_name(pairing: Pairing) -> None:
    for i, j in pairing.namesakes.items():
        if pairing.a.is_free(i) and pairing.b.is_free(j):
            pairing.pair(i, j)


def _by_order(pairing: Pairing) -> None:
    """Between stretches that were rewritten, layers with weights still come in the same order."""
    ones, others = (
        [(x.label, x) for x in side.topology.layers if x.has_weights and x not in side.layers]
        for side in (pairing.a, pairing.b)
    )
    for one, other in alike(ones, others, in_order=True):
        pairing.propose(one, other)


_STAGES: list[tuple[str, Callable[[Pairing], None]]] = [
    ("structure", _by_fingerprint),
    ("name", _layers_by_name),
    ("structure", _by_ends),
    ("name", _tensors_by_name),
    ("order", _by_order),
]


def _trusted_namesakes(a: Topology, b: Topology, needed: float) -> dict[int, int]:
    def named(side: Topology) -> list[tuple[Hashable, int]]:
        tensors = enumerate(side.subgraph.tensors)
        return [
            (t.name, side.root(i))
            for i, t in tensors
            if t.name and side.root(i) not in side.auxiliary
        ]

    def kind(side: Topology, index: int) -> Hashable:
        maker = side.makers.get(index)
        if maker and maker.op.type in ACTIVATIONS:
            maker = side.makers.get(maker.op.input(0))
        return shape_key(side.subgraph.tensors[index]), maker and maker.op.type

    common = list(alike(named(a), named(b)))
    agreeing = sum(kind(a, i) == kind(b, j) for i, j in common)
    return dict(common) if agreeing >= needed * len(common) else {}


def _report(pairing: Pairing, one: int, other: int, into: Matching) -> None:
    a, b = pairing.a.topology, pairing.b.topology
    for (i, j), how in pairing.pairs.items():
        into.pairs.extend(Pair((one, x), (other, y), how) for x, y in _forms(a, i, b, j))
        if i in a.ends[0] and j in b.ends[0]:
            into.inputs[other, j] = (one, i)
    for number, side, remarks in zip(
        (one, other), (pairing.a, pairing.b), into.remarks, strict=True
    ):
        inner = [index for layer in side.topology.layers for index in layer.inner]
        for index in [*side.topology.auxiliary, *inner, *side.paired]:
            remarks[number, index] = None
        for index in side.fused:
            remarks[number, index] = "the other model fuses the activation function after it"


def _forms(a: Topology, i: int, b: Topology, j: int) -> list[tuple[int, int]]:
    """The tensors to compare for a pair to which conversions give several forms."""
    if a.subgraph.tensors[i].is_constant:
        return [(i, j)]
    ones, others = a.conversions(i), b.conversions(j)
    if list(ones.values()) == list(others.values()):
        return [(i, j), *zip(ones, others, strict=True)]
    return [(_compared_form(a, i), _compared_form(b, j))]


def _compared_form(side: Topology, index: int) -> int:
    """An output as the user gets it, an input as the layers get it, or else the layer's result."""
    subgraph, conversions = side.subgraph, side.conversions(index)
    if given := [form for form in (index, *conversions) if form in subgraph.outputs]:
        return given[-1]
    if index not in subgraph.inputs:
        return index
    forms = [index, *(form for form, type in conversions.items() if type != "CAST")]
    return next((form for form in forms if len(subgraph.uses.get(form, ())) > 1), forms[-1])
