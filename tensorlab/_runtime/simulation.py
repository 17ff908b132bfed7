"""A quantized graph in float: constants hold real values, and activations are rounded to grids."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tensorlab._core.errors import FormatError
from tensorlab._core.graph import Graph, Key, MXDetails, Subgraph
from tensorlab._core.keys import mention
from tensorlab._core.quantization import Quantization
from tensorlab._formats.grids import grid_of
from tensorlab._formats.scales import params_of
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._passes.dequantize import Widening
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.formulas import Formula

MX_BLOCK = 32


def simulate(graph: Graph) -> Graph:
    """The float twin of a graph. Every tensor keeps its index, and holds its real values."""
    numbers = range(len(graph.subgraphs))
    return replace(graph, subgraphs=tuple(_Simulation(graph, n).build() for n in numbers))


def round_activations(editor: Editor, grids: Mapping[int, TensorGrid]) -> None:
    """Make some float activations take the values of their grids. They stay float."""
    first = next(iter(editor.nodes()), None)
    for index, grid in grids.items():
        other = editor.add(editor.tensors[index])
        if maker := editor.producer(index):
            editor.set_outputs(maker, *(other if i == index else i for i in maker.op.outputs))
            _round_quickly(f := Formula(editor, maker.next, inherit=False), other, grid)
            f.deliver(index)
            continue
        for reader in editor.readers(index):
            inputs = tuple(other if i == index else i for i in reader.op.inputs)
            editor.replace(reader, replace(reader.op, inputs=inputs))
        editor.outputs = [other if i == index else i for i in editor.outputs]
        _round_quickly(f := Formula(editor, first, inherit=False), index, grid)
        f.deliver(other)


def _round_quickly(f: Formula, x: int, grid: TensorGrid) -> None:
    """Two operators load faster than five, but only for 8 bits do they have fast kernels."""
    if grid.dtype.name in ("int8", "uint8"):
        codes = f.emit("QUANTIZE", x, dtype=grid.dtype.name)
        f.editor.update(codes, quant=params_of(grid.quantization))
        f.emit("DEQUANTIZE", codes, dtype="float32")
    else:
        _round_affine(f, x, grid.quantization, grid.dtype.limits)


def mx_axis(graph: Graph, key: Key) -> int:
    tensor = graph.tensor(key)
    details = tensor.quant and tensor.quant.details
    return (details.axis if isinstance(details, MXDetails) else -1) % max(len(tensor.shape), 1)


def activation_grid(graph: Graph, key: Key) -> Quantization | None:
    """The grid of a tensor whose values we round ourselves, which must be a usable one."""
    grid = grid_of(graph, key)
    if grid is not None and not (np.isfinite(grid.scale) & (grid.scale > 0)).all():
        raise FormatError(
            f"{mention(graph, key)} has the scale {grid.scale.min()}, on which no value can be "
            "rounded: quantize the model again, and see lint()"
        )
    return grid


def tensor_grid(graph: Graph, key: Key) -> TensorGrid | None:
    """The grid of an integer tensor with a single scale."""
    dtype = graph.tensor(key).dtype
    grid = activation_grid(graph, key) if dtype.kind == "int" else None
    if grid is None or grid.scale.size != 1:
        return None
    return TensorGrid(dtype, grid.scale.item(), grid.zero_point.item())


class _Simulation:
    def __init__(self, graph: Graph, number: int) -> None:
        self.graph, self.number, self.editor = graph, number, Editor(graph, number)
        self.original, self.tensors = self.editor.original, self.editor.tensors
        self._widening = Widening(self.editor)

    def build(self) -> Subgraph:
        editor, nodes = self.editor, self.editor.nodes()
        start = Formula(editor, nodes[0] if nodes else None, inherit=False)
        editor.inputs = [self._feed(start, index) for index in editor.inputs]
        for node in nodes:
            self._rewrite(node)
        return editor.finish().subgraphs[self.number]

    def _feed(self, f: Formula, index: int) -> int:
        """Inputs arrive on their grid, but for MX ones, whose scales depend on the values."""
        if self.original.tensors[index].dtype.kind != "mx":
            return index
        unrounded = self.editor.add(self.tensors[index])
        self._round(f, unrounded, index)
        return unrounded

    def _rewrite(self, node: Node) -> None:
        editor, op, f = self.editor, node.op, Formula(self.editor, node)
        rounded = [index for index in op.outputs if index in self._widening.encoded]
        if node not in self._widening.conversions:
            if not rounded:
                return
            exact = {index: editor.add(self.tensors[index]) for index in rounded}
            f.put(replace(op, outputs=tuple(exact.get(index, index) for index in op.outputs)))
            for index, unrounded in exact.items():
                self._round(f, unrounded, index)
        elif rounded:
            self._round(f, op.inputs[0], op.outputs[0])
        else:
            self._widening.copy(node)
            return
        editor.remove(node)

    def _round(self, f: Formula, x: int, output: int) -> None:
        """Write `x`, rounded to the output's grid, to the output."""
        key, dtype = (self.number, output), self.original.tensors[output].dtype
        if dtype.kind == "mx":
            _round_mx(f, x, dtype.name, mx_axis(self.graph, key))
        else:
            grid = activation_grid(self.graph, key)
            assert grid is not None
            _round_affine(f, x, grid, dtype.limits)
        f.deliver(output)


def _round_affine(f: Formula, x: int, grid: Quantization, limits: tuple[int, int]) -> None:
    spread = () if grid.axis is None else (-1, *[1] * (len(f.shape(x)) - grid.axis - 1))
    scale = f.constant(grid.scale.reshape(spread))
    low, high = (f.constant((limit - grid.zero_point).reshape(spread)) for limit in limits)
    steps = f.emit("ROUND", f.emit("DIV", x, scale))
    f.emit("MUL", f.emit("MINIMUM", f.emit("MAXIMUM", steps, low), high), scale)


def _round_mx(f: Formula, x: int, dtype: str, axis: int) -> None:
    """Blocks share a power of two, and elements round halves away from zero, as in TICO."""
    size = f.emit("ABS", x)
    unit = f.clamp(_power_below(f, _block_peaks(f, size, axis)), 2.0**-120, None)
    if dtype == "mxint8":
        step, largest = f.times(unit, 1 / 64), f.times(unit, 127 / 64)
    else:  # E2M1 has two steps to an octave, and below a quarter of the unit they stop shrinking
        octave = f.emit("MAXIMUM", _power_below(f, size), f.times(unit, 1 / 4))
        step, largest = f.times(octave, 1 / 2), f.times(unit, 6 / 4)
    steps = f.emit("FLOOR", f.plus(f.emit("DIV", size, step), 0.5))
    f.emit("MUL", f.emit("MINIMUM", f.emit("MUL", steps, step), largest), f.emit("SIGN", x))


def _block_peaks(f: Formula, x: int, axis: int) -> int:
    """In each element's place, the largest value of its block."""
    length = f.shape(x)[axis]
    blocks = np.arange(length) // MX_BLOCK
    members = np.minimum(np.arange((blocks[-1] + 1) * MX_BLOCK), length - 1).reshape(-1, MX_BLOCK)
    peaks = f.reduce("REDUCE_MAX", f.take(x, members, axis), (axis + 1,))
    return f.emit(
        "SQUEEZE", f.take(peaks, blocks, axis), shape=f.shape(x), squeeze_dims=(axis + 1,)
    )


def _power_below(f: Formula, x: int) -> int:
    """The largest power of two that is at most `x`: its bits without the mantissa."""
    bits = f.emit("BITCAST", x, dtype="int32")
    exponent = f.emit("RIGHT_SHIFT", bits, f.number_like(23, bits))
    return f.emit("BITCAST", f.times(exponent, 1 << 23), dtype="float32")
