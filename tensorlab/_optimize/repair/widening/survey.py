"""A quantized model as units that can be widened, with what each width would cost and gain.

Cost is counted in 8-bit MACs. Its factors are those of small devices, in round numbers.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tensorlab._analysis.calibration.ranges import read_ranges
from tensorlab._core.dtypes import DType
from tensorlab._formats.grids import grid_of
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._ops.entry import entry_of
from tensorlab._ops.macs import macs_of
from tensorlab._ops.operators import rule_of
from tensorlab._optimize.integer_model import integer_request
from tensorlab._optimize.repair.rounding import measure_rounding
from tensorlab._optimize.repair.search import Search
from tensorlab._optimize.repair.widening.groups import INT16, group_operators, spell_for_int16
from tensorlab._optimize.repair.widening.order import ByWidth, Link, Network, Unit, Width, Widths
from tensorlab._passes.context import Context, IntegerRequest, Precision
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.integer.outputs import starved_parts
from tensorlab._passes.integer.precisions import assign_precisions
from tensorlab._runtime.frames import state_positions

_PER_MAC = 1, 4, 8
_PER_BYTE = 4
"""Of constants, and of activations that are written or converted."""
_BYTES = 1, 2, 4
_NOTICEABLE = 0.01
_ENOUGH_STEPS = 32
"""What int16 must give the smallest part of an output, or float is used if it is allowed."""


class End(NamedTuple):
    """An input or an output of the model, or the two ends of a state."""

    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()


class _Grids(NamedTuple):
    written: TensorGrid
    """As its operator writes it, but for what a join imposes."""
    converted: TensorGrid
    wide: TensorGrid


class Survey:
    """Of the search's present model. Units are numbered: the groups first, and then the ends."""

    def __init__(self, search: Search, allow: str) -> None:
        self._search, self._quantized = search, search.current.graph
        self.recipe = search.current.recipe
        self._options, self._target = self.recipe.options, search.target
        self.editor = editor = Editor(self.recipe.source)
        self._default = integer_request(editor.graph, self._options, search.target).default
        self._allows_float = allow == "float"
        ranges = read_ranges(editor.graph, self._options.ranges)
        self._ranges = {index: ends for (number, index), ends in ranges.items() if not number}
        self.groups, self.ends = group_operators(editor), list(self._find_ends())
        self._unit_of = {node: at for at, nodes in enumerate(self.groups) for node in nodes}
        self._int16 = self._with_int16_kernels()
        self._grids = {i: self._grids_of(i) for i in self._ranges if editor.activations([i])}
        self._noise = measure_rounding(search, editor, self._grids)
        self._layers = {layer.node: layer for layer in editor.layers()}
        units = [*map(self._group_unit, self.groups), *map(self._end_unit, self.ends)]
        self.network = Network(units, list(self._links()))

    def starved_outputs(self) -> Iterator[Widths]:
        """For each output that joins small values to large ones, the move that gives them room."""
        editor = self.editor
        grids = {index: grid for index in self._grids if (grid := self._present_grid(index))}
        context = Context(self._target, IntegerRequest(self._default), grids=grids)
        context.ranges = self._ranges
        for at, end in enumerate(self.ends, len(self.groups)):
            for output in end.outputs:
                if parts := list(starved_parts(editor, context, output)):
                    joins = {node for _, _, join in parts for node in self._down_to(join, output)}
                    units = [at, *(self._unit_of[node] for node in joins)]
                    spans = (self._ranges[i].high - self._ranges[i].low for _, i, _ in parts)
                    is_enough = min(spans) >= _ENOUGH_STEPS * self._grids[output].wide.scale
                    able = set.intersection(*(self._at_least_as_wide(unit) for unit in units))
                    if width := (min if is_enough else max)(able, default=None):
                        yield {u: width for u in units if width in self.network.units[u].widths[1:]}

    def noisy_layer_inputs(self, widths: Widths) -> dict[int, Width]:
        """What only layers read, and is worth computing wide in order to be smoothed for them."""
        least, found = _NOTICEABLE * self.network.estimate(widths).noise, {}
        for at, (node, *others) in enumerate(self.groups):
            unit, index = self.network.units[at], node.op.outputs[0]
            is_free = not (others or at in widths or unit.is_last_resort) and unit.widths[1:]
            readers = set(self.editor.readers(index))
            if is_free and unit.noises[0] > least and readers and readers <= self._layers.keys():
                found[index] = unit.widths[1]
        return found

    def _at_least_as_wide(self, unit: int) -> set[Width]:
        """The widths that a unit can have, or has exceeded already."""
        present, *others = self.network.units[unit].widths
        allowed = (Width.INT16, Width.FLOAT)[: 1 + self._allows_float]
        return {width for width in allowed if width <= present or width in others}

    def _down_to(self, join: Node, output: int) -> set[Node]:
        """A join, and the copies between it and an output."""
        after = set(join.op.outputs)
        for node in self.editor.nodes():
            if rule_of(node.op).copies and after.intersection(node.op.inputs):
                after.update(node.op.outputs)
        found, pending = set[Node](), [output]
        while pending:
            maker = self.editor.producer(index := pending.pop())
            if maker and index in after and maker not in found:
                found.add(maker)
                pending += maker.op.inputs
        return found

    def _find_ends(self) -> Iterator[End]:
        editor = self.editor
        positions = state_positions(entry_of(editor.graph), self._search.samples[0])
        states = {editor.inputs[fed]: editor.outputs[given] for fed, given in positions}
        for index in editor.activations(editor.inputs):
            yield End((index,), (states[index],) if index in states else ())
        for index in dict.fromkeys(editor.activations(editor.outputs)):
            if index not in states.values():
                yield End((), (index,))

    def _with_int16_kernels(self) -> set[int]:
        """The tensors that an int16 kernel can write."""
        if self._default.activations.bits > 8 or INT16.name not in self._target.weights:
            return set()
        editor = Editor(self.editor.graph)
        context = Context(self._target, IntegerRequest(Precision.of(self._target, INT16)))
        spell_for_int16(editor, context, range(len(editor.tensors)))
        assign_precisions(editor, context)
        return {index for node in context.precisions for index in node.op.outputs}

    def _present_grid(self, index: int) -> TensorGrid | None:
        if (q := grid_of(self._quantized, (0, index))) is None or q.axis is not None:
            return None
        dtype = self._quantized.tensor((0, index)).dtype
        return TensorGrid(dtype, q.scale.item(), q.zero_point.item())

    def _grids_of(self, index: int) -> _Grids:
        """The present grid may be finer than the range, which was cut, or imposed and coarser."""
        low, high, _ = self._ranges[index]
        dtype, maker = self._default.activations, self.editor.producer(index)
        converted = TensorGrid.of_range(low, high, dtype, self._target)
        present = self._present_grid(index) or converted
        if present.scale < converted.scale:
            converted = present
            low, high = (
                (code - present.zero_point) * present.scale for code in present.dtype.limits
            )
        is_imposed = maker and (
            self._target.fixed_output(maker.op, dtype) or self._target.support(maker.op).keeps_scale
        )
        wide = TensorGrid.of_range(low, high, INT16, self._target)
        return _Grids(present if is_imposed else converted, converted, wide)

    def _widths(self, present: DType, has_int16: bool) -> tuple[Width, ...]:
        if present.kind == "float":
            return (Width.FLOAT,)
        return (Width.NARROW, *[Width.INT16] * has_int16, *[Width.FLOAT] * self._allows_float)

    def _noises(self, index: int, grid_name: str) -> ByWidth:
        if not (grids := self._grids.get(index)):
            return 0, 0, 0
        narrow, wide = getattr(grids, grid_name), grids.wide
        return self._noise.of_activation(index, narrow), self._noise.of_activation(index, wide), 0

    def _group_unit(self, nodes: list[Node]) -> Unit:
        editor, tensors = self.editor, self.editor.tensors
        written = [index for node in nodes for index in editor.activations(node.op.outputs)]
        made = [node for node in nodes if not self._copies(node)]
        noises = [
            self._noises(i, "written") for n in made for i in editor.activations(n.op.outputs)
        ]
        macs = sum(macs_of(node.op, tensors) for node in nodes)
        values = sum(tensors[index].count for index in written)
        stored = sum(tensors[i].count for n in nodes for i in editor.float_constants(n).values())
        growth: ByWidth = 0, stored, 3 * stored
        if layer := self._layers.get(nodes[-1]):
            weights = self._default.weights
            noise = self._noise.of_weight(editor, layer, weights)
            stays = INT16.name not in self._target.weights or self._target.takes(
                INT16, weights.dtype
            )
            noises.append((noise, noise * stays, 0))
            growth = 0, stored * (not stays), 3 * stored
        types = (self._quantized.tensor((0, index)).dtype for index in written)
        return Unit(
            self._widths(min(types, key=lambda dtype: dtype.bits), written[-1] in self._int16),
            _each(
                lambda w: macs * _PER_MAC[w] + _PER_BYTE * (values * _BYTES[w] + stored + growth[w])
            ),
            _each(lambda w: sum(each[w] for each in noises)),
            growth,
            copies=not made,
            is_last_resort=macs > 0,
        )

    def _copies(self, node: Node) -> bool:
        """A join rounds its inputs to one grid, and a lookup its table."""
        return rule_of(node.op).copies and len(self.editor.activations(node.op.inputs)) == 1

    def _end_unit(self, end: End) -> Unit:
        """A type that the user gave is kept."""
        whole, editor = self._quantized.subgraphs[0], self.editor
        index = (*end.inputs, *end.outputs)[0]
        own, theirs = (
            (editor.inputs, whole.inputs) if end.inputs else (editor.outputs, whole.outputs)
        )
        present = whole.tensors[theirs[own.index(index)]].dtype
        widths = self._widths(present, bool(self._int16) and INT16.name in self._target.edge_types)
        if present.bits == 16 and self._default.activations.bits == 8:
            widths = (Width.INT16, *widths[2:])
        given = {"input_type": end.inputs, "output_type": end.outputs}
        if self._options.given(*filter(given.get, given)):
            widths = widths[:1]
        costs = _each(lambda w: _PER_BYTE * editor.tensors[index].count * _BYTES[w])
        noises = self._noises(index, "converted") if end.inputs else (0, 0, 0)
        return Unit(widths, costs, noises, is_last_resort=True)

    def _links(self) -> Iterator[Link]:
        editor, ends = self.editor, list(enumerate(self.ends, len(self.groups)))
        writers = {index: at for at, end in ends for index in end.inputs}
        writers |= {i: at for node, at in self._unit_of.items() for i in node.op.outputs}
        callers = {index: at for at, end in ends for index in end.outputs}
        for index in editor.activations(writers):
            nodes = [node for node in editor.readers(index) if node in self._unit_of]
            shares = self._noise.shares(index, [node.op.outputs[0] for node in nodes])
            readers = [(self._unit_of[n], share) for n, share in zip(nodes, shares, strict=True)]
            readers += [(callers[index], 1.0)] if index in callers else []
            if others := tuple(each for each in readers if each[0] != writers[index]):
                size = _PER_BYTE * editor.tensors[index].count / 2
                costs = size * _BYTES[0], size * _BYTES[1], size * _BYTES[2]
                yield Link(writers[index], others, self._noises(index, "converted"), costs)


def _each(value: Callable[[Width], float]) -> ByWidth:
    return value(Width.NARROW), value(Width.INT16), value(Width.FLOAT)
