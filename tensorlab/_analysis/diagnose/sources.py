"""Everything that makes a model differ from its reference, as things that can be mended apart."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tensorlab._core.data import TensorData
from tensorlab._core.graph import Key, Operator
from tensorlab._formats.constants import load
from tensorlab._formats.grids import CONVERSIONS
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._ops.entry import Entry
from tensorlab._ops.operators import rule_of
from tensorlab._passes.integer.visible import CLAMPS
from tensorlab._runtime.simulation import tensor_grid
from tensorlab._runtime.trials import Alterations
from tensorlab._targets import Target

_SAME_STEP = 0.02


@dataclass(eq=False)
class Source:
    """A constant, or activations that are rounded alike, so that none can be mended alone."""

    key: Key
    """The tensor that the others take their grid from."""
    weights: dict[Key, TensorData] = field(default_factory=dict)
    """The model's own values."""
    grids: dict[Key, TensorGrid] = field(default_factory=dict)
    copies: list[Key] = field(default_factory=list)
    """The activations that only hold the others' codes, and so lose nothing more."""

    @property
    def is_activation(self) -> bool:
        return self.key not in self.weights


def together(sources: Iterable[Source]) -> Alterations:
    weights: dict[Key, TensorData] = {}
    grids: dict[Key, TensorGrid] = {}
    for source in sources:
        weights |= source.weights
        grids |= source.grids
    return Alterations(weights, grids)


def find_sources(
    entry: Entry,
    target: Target,
    weights: Mapping[Key, TensorData],
    states: Iterable[tuple[int, int]],
) -> list[Source]:
    """`weights` are the model's constants that differ from the reference's.

    `states` pair a tensor that reads a stream's state with one that writes it.
    """
    ties = _Ties(entry, target)
    for read, written in states:
        ties.carry(read, written)
    return ties.sources(weights)


def data_inputs(op: Operator) -> list[int]:
    rule = rule_of(op)
    return [i for at, i in enumerate(op.inputs) if i >= 0 and rule.operand(at).role != "parameter"]


class _Ties:
    """Finds the tensors whose rounding repeats that of the one before them."""

    def __init__(self, entry: Entry, target: Target) -> None:
        self._graph, self._number, self._target = entry.graph, entry.subgraph, target
        self._subgraph = entry.graph.subgraphs[entry.subgraph]
        computed = ((i, tensor_grid(entry.graph, (n, i))) for n, i in entry.activations())
        self._grids = {index: grid for index, grid in computed if grid}
        self._groups = {index: [index] for index in self._grids}
        self._copies: set[int] = set()
        self._joins: list[int] = []
        self._holders: dict[int, int] = {}
        """For a float tensor, the integer one whose very values it holds."""
        for op in self._subgraph.operators:
            for index in op.outputs:
                self._follow(op, index)

    def carry(self, read: int, written: int) -> None:
        """On one grid, a state is only rounded where it is written."""
        if written in self._grids and _is_same(self._grids.get(read), self._grids[written]):
            if self._groups[read] is not self._groups[written]:  # or nothing would round it
                self._copies.add(read)
            self._tie(written, read)

    def sources(self, weights: Mapping[Key, TensorData]) -> list[Source]:
        found, free = [], dict(weights)
        for group in {id(group): group for group in self._groups.values()}.values():
            group.sort(key=lambda index: self._subgraph.producers.get(index, -1))
            keys = [(self._number, index) for index in group]
            grids = {k: self._grids[k[1]] for k in keys if k[1] in self._grids}
            copies = [key for key in grids if key[1] in self._copies]
            constants = {key: free.pop(key) for key in keys if key in free}
            rounded = {key: grid for key, grid in grids.items() if key not in copies}
            joins = [(self._number, index) for index in self._joins if index in group]
            if owners := [*joins[-1:], *rounded, *constants] if rounded else [*constants]:
                found.append(Source(owners[0], constants, rounded, copies))
        return found + [Source(key, {key: data}) for key, data in free.items()]

    def _follow(self, op: Operator, result: int) -> None:
        rule, inputs = rule_of(op), [self._holders.get(i, i) for i in data_inputs(op)]
        inputs = [i for i in inputs if self._subgraph.tensors[i].dtype.kind != "bool"]
        only_moves = op.type in CONVERSIONS or rule.copies
        if not (grid := self._grids.get(result)):
            if only_moves and len(inputs) == 1:
                self._holders[result] = inputs[0]
            return
        gain, tiny = self._gain(op, inputs, grid.scale)
        steps = {index: self._grid(index) for index in inputs}
        tied = [
            index
            for index, own in steps.items()
            if own and math.isclose(own.scale * gain, grid.scale, rel_tol=_SAME_STEP)
        ]
        if not only_moves:
            tied = [index for index in tied if index in self._grids]
        for index in [*tied, *tiny] if tied else []:
            self._tie(index, result)
        if only_moves and inputs and all(_is_same(own, grid) for own in steps.values()):
            self._copies.add(result)
        if rule.merges and tied and sum(index in self._grids for index in inputs) > 1:
            self._joins.append(result)

    def _gain(self, op: Operator, inputs: list[int], step: float) -> tuple[float, list[int]]:
        """What an operator does to its input's steps, or NaN; and a term too small to count."""
        row = self._target.support(op)
        if op.type in (*CONVERSIONS, *CLAMPS) or rule_of(op).copies or row.keeps_scale:
            return 1, []
        constants = [i for i in inputs if self._subgraph.tensors[i].is_constant]
        if len(constants) == 1 and self._subgraph.tensors[constants[0]].count == 1:
            size = abs(load(self._graph, (self._number, constants[0])).real().item())
            if op.type == "MUL":
                return size, []
            if op.type in ("ADD", "SUB") and size < step:
                return 1, constants
        return math.nan, []

    def _grid(self, index: int) -> TensorGrid | None:
        if self._subgraph.tensors[index].is_constant:
            return tensor_grid(self._graph, (self._number, index))
        return self._grids.get(index)

    def _tie(self, one: int, other: int) -> None:
        if one not in self._grids and len(self._subgraph.uses[one]) > 1:
            return  # a constant that several layers share belongs to none of them
        first, second = self._groups.setdefault(one, [one]), self._groups[other]
        if first is not second:
            first += second
            self._groups |= dict.fromkeys(second, first)


def ends_of(grid: TensorGrid) -> tuple[float, float]:
    low, high = ((limit - grid.zero_point) * grid.scale for limit in grid.dtype.limits)
    return low, high


def _is_same(one: TensorGrid | None, other: TensorGrid) -> bool:
    return one is not None and ends_of(one) == ends_of(other) and one.scale == other.scale
