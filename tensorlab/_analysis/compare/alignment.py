"""Deciding what to compare with what, for any two sides."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from tensorlab._analysis.compare.activations import Comparison, Side
from tensorlab._analysis.compare.dumps import Dump, Listing, match_in_order, match_listings
from tensorlab._analysis.compare.masks import softmax_inputs
from tensorlab._analysis.compare.matching import Matching, Pair, match_graphs
from tensorlab._analysis.compare.units import Units
from tensorlab._analysis.tables import operator_at
from tensorlab._core.data import TensorData
from tensorlab._core.errors import ArgumentError
from tensorlab._core.graph import Graph, Key, Tensor
from tensorlab._core.keys import mention
from tensorlab._formats.grids import grid_of
from tensorlab._ops.entry import Entry, entry_of
from tensorlab._ops.inference import role_of
from tensorlab._passes.editor import Editor
from tensorlab._passes.integer.visible import visible_ranges


@dataclass(frozen=True)
class ComparedSide:
    """One side of a comparison, and where a run enters it."""

    side: Side
    signature: str | None = None

    @cached_property
    def entry(self) -> Entry | None:
        return entry_of(self.side, self.signature) if isinstance(self.side, Graph) else None

    @cached_property
    def constants(self) -> list[Key]:
        if isinstance(self.side, Dump):
            return []
        return [key for key, _ in self.side.constants() if role_of(self.side, key) != "scales"]

    @cached_property
    def steps(self) -> dict[Key, int]:
        """What a run computes, or a dump holds, with each tensor's place in the order."""
        if isinstance(self.side, Dump):
            return {key: step for step, key in enumerate(self.side.tensors)}
        assert self.entry
        computed = (
            key for key in self.entry.activations() if not self.side.tensor(key).is_constant
        )
        return {key: step for step, key in enumerate(computed)}

    def tensor(self, key: Key) -> Tensor | TensorData:
        return self.side.tensors[key] if isinstance(self.side, Dump) else self.side.tensor(key)

    def operator(self, key: Key) -> str:
        return "" if isinstance(self.side, Dump) else operator_at(self.side, key)

    def kind(self, key: Key) -> str:
        if isinstance(self.side, Dump):
            return "activation"
        role = role_of(self.side, key)
        if self.side.tensor(key).is_constant:
            return "parameter" if role == "parameter" else "weight"
        return role if role in ("input", "output") else "activation"

    def listing(self, keys: Iterable[Key]) -> Listing:
        return {key: (self.tensor(key).name, self.tensor(key).count) for key in keys}


@dataclass(frozen=True)
class Alignment:
    a: ComparedSide
    b: ComparedSide
    matching: Matching

    @classmethod
    def of(cls, a: Side, b: Side, signature: str | None) -> "Alignment":
        if not (isinstance(a, Graph) and isinstance(b, Graph)):
            one, other = ComparedSide(a, signature), ComparedSide(b, signature)
            return cls(one, other, Matching(_match_dump(one, other), {}, ({}, {})))
        matching = match_graphs(a, b)
        # Conversion may have dropped the signatures of either side.
        own = signature if a.signatures or not b.signatures else None
        theirs = signature if b.signatures else None
        return cls(ComparedSide(a, own), ComparedSide(b, theirs), matching)

    @property
    def lead(self) -> ComparedSide:
        """The side whose graph says what each tensor is."""
        return self.b if isinstance(self.a.side, Dump) and self.b.entry else self.a

    @property
    def has_dump(self) -> bool:
        return isinstance(self.a.side, Dump) or isinstance(self.b.side, Dump)

    def lead_key(self, pair: Pair) -> Key:
        return pair.a if self.lead is self.a else pair.b

    @cached_property
    def stored(self) -> list[Pair]:
        constants = set(self.lead.constants)
        return [pair for pair in self.matching.pairs if self.lead_key(pair) in constants]

    @cached_property
    def computed(self) -> list[Pair]:
        pairs = [p for p in self.matching.pairs if p.a in self.a.steps and p.b in self.b.steps]
        return sorted(pairs, key=lambda pair: self.lead.steps[self.lead_key(pair)])

    def job(self, kernels: str | None) -> Comparison:
        entry, lead = self.lead.entry, 0 if self.a.entry else 1
        outputs = frozenset(entry.outputs if entry else ())
        scores = softmax_inputs(entry.graph) if entry else frozenset()
        signatures = (self.a.signature, self.b.signature)
        feeds, known = self.feeds(), (self.units, self._cut_grids())
        return Comparison(self.computed, lead, outputs, scores, feeds, signatures, kernels, *known)

    @cached_property
    def units(self) -> Units:
        a, b = self.a.side, self.b.side
        if not (isinstance(a, Graph) and isinstance(b, Graph)):
            return Units()
        return Units.between(a, b, {pair.b: pair.a for pair in self.matching.pairs})

    def _cut_grids(self) -> dict[Key, tuple[float, float]]:
        """The ends at which grids of `b` clip only what no reader in `a` would notice."""
        one, other, found = self.a.entry, self.b.entry, {}
        windows = visible_ranges(Editor(one.graph, one.subgraph)) if one and other else {}
        for pair in (pair for pair in self.computed if pair.a[1] in windows):
            assert other
            grid, dtype = grid_of(other.graph, pair.b), other.graph.tensor(pair.b).dtype
            if grid and grid.granularity == "tensor" and dtype.kind == "int":
                step, (floor, ceiling) = float(grid.scale), windows[pair.a[1]]
                low, high = ((limit - int(grid.zero_point)) * step for limit in dtype.limits)
                low = low if low <= floor + step else -math.inf
                found[pair.b] = low, high if high >= ceiling - step else math.inf
        return found

    def feeds(self) -> list[int]:
        """For each input of `b`, its position among the inputs of `a`, if both are models."""
        one, other = self.a.entry, self.b.entry
        if not (one and other):
            return []
        for key in other.inputs:
            if self.matching.inputs.get(key) not in one.inputs:
                raise ArgumentError(
                    f"{mention(other.graph, key)} is an input that matches none of "
                    f"{one.graph.name}, so the two cannot run on the same data; "
                    "without `data`, compare() can still compare weights only"
                )
        return [one.inputs.index(self.matching.inputs[key]) for key in other.inputs]


def _match_dump(a: ComparedSide, b: ComparedSide) -> list[Pair]:
    """By name; and the rest in order, if the runs have the same sizes and no name contradicts."""
    named = match_listings(*(view.listing([*view.steps, *view.constants]) for view in (a, b)))
    whole = match_in_order(a.listing(a.steps), b.listing(b.steps))
    # A simulator may dump only what its layers write.
    written = (view.listing(k for k in view.steps if view.kind(k) != "input") for view in (a, b))
    ordered = {(pair.a, pair.b): pair for pair in whole or match_in_order(*written)}
    if all(ordered.pop((pair.a, pair.b), None) for pair in named):
        return named + list(ordered.values())
    return named
