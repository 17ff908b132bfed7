"""A quantized graph in float: constants hold real values, and activations are rounded to grids."""

from dataclasses import replace

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import FLOAT32
from tensorlab._core.editing import with_input
from tensorlab._core.errors import FormatError
from tensorlab._core.graph import Graph, Key, MXDetails, Operator, Subgraph
from tensorlab._core.keys import mention
from tensorlab._core.quantization import Quantization, accumulator_scale
from tensorlab._formats.constants import load
from tensorlab._formats.packings import encode
from tensorlab._ops.operators import rule_of
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.formulas import Formula
from tensorlab._runtime.support import grid_of, is_encoded, is_small_float, reads_codes

MX_BLOCK = 32


def simulate(graph: Graph) -> Graph:
    """The float twin of a graph. Every tensor keeps its index, and holds its real values."""
    numbers = range(len(graph.subgraphs))
    return replace(graph, subgraphs=tuple(_Simulation(graph, n).build() for n in numbers))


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


class _Simulation:
    def __init__(self, graph: Graph, number: int) -> None:
        self.graph, self.number, self.editor = graph, number, Editor(graph, number)
        self.original, self.tensors = self.editor.original, self.editor.tensors
        self._encoded = {i for i in range(len(self.tensors)) if is_encoded(graph, (number, i))}
        self._widened: set[int] = set()

    def build(self) -> Subgraph:
        editor, nodes = self.editor, self.editor.nodes()
        for index in self._encoded:
            self._widen(index)
        start = Formula(editor, nodes[0] if nodes else None, inherit=False)
        editor.inputs = [self._feed(start, index) for index in editor.inputs]
        for node in nodes:
            self._rewrite(node)
        return editor.finish().subgraphs[self.number]

    def _widen(self, index: int, data: TensorData | None = None) -> None:
        """Make a tensor float32, if it is not yet."""
        if index not in self._widened:
            self._widened.add(index)
            if data is None and self.tensors[index].is_constant:
                data = load(self.graph, (self.number, index))
            blob = None if data is None else encode(data.dequantized(np.float32))
            self.editor.update(index, dtype=FLOAT32, quant=None, data=blob)

    def _feed(self, f: Formula, index: int) -> int:
        """Inputs arrive on their grid, but for MX ones, whose scales depend on the values."""
        if self.original.tensors[index].dtype.kind != "mx":
            return index
        unrounded = self.editor.add(self.tensors[index])
        self._round(f, unrounded, index)
        return unrounded

    def _rewrite(self, node: Node) -> None:
        f = Formula(self.editor, node)
        op = self._with_real_options(self._with_real_operands(node.op))
        is_conversion = op.type in ("QUANTIZE", "DEQUANTIZE")
        if not (is_conversion and self._convert(f, op.inputs[0], op.outputs[0])):
            exact = {i: self.editor.add(self.tensors[i]) for i in op.outputs if i in self._encoded}
            f.put(replace(op, outputs=tuple(exact.get(index, index) for index in op.outputs)))
            for index, unrounded in exact.items():
                self._round(f, unrounded, index)
        self.editor.remove(node)

    def _convert(self, f: Formula, source: int, output: int) -> bool:
        """Stand in for a change of type, unless it is one between two types of float."""
        if output in self._encoded:
            self._round(f, source, output)
        elif source not in self._widened:
            return False
        elif self.tensors[source].is_constant:
            self.editor.update(output, dtype=FLOAT32, data=self.tensors[source].data)
        else:
            f.times(source, 1)
            f.deliver(output)
        return True

    def _with_real_operands(self, op: Operator) -> Operator:
        for position, index in enumerate(op.inputs):
            if index in self._encoded and reads_codes(self.graph, self.number, op, index):
                codes = self.editor.add(replace(self.original.tensors[index], quant=None))
                op = with_input(op, position, codes)
            elif index >= 0 and self._needs_widening(op, index):
                self._widen(index)
        self._widen_unscaled_bias(op)
        return op

    def _with_real_options(self, op: Operator) -> Operator:
        options = dict(op.options or {})
        if "quantized_bias_type" in options:
            options["quantized_bias_type"] = "float32"
        if op.type in ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM") and op.input(19) in self._encoded:
            # The cell state never leaves the kernel, where it saturates at the end of its grid.
            grid = activation_grid(self.graph, (self.number, op.input(19)))
            reach = float(grid.scale) * np.iinfo(np.int16).max if grid else np.inf
            options["cell_clip"] = min(options.get("cell_clip") or reach, reach)
        return replace(op, options=options or op.options, intermediates=None)

    def _needs_widening(self, op: Operator, index: int) -> bool:
        is_constant = self.original.tensors[index].is_constant
        return is_constant and is_small_float(self.original, op, index)

    def _widen_unscaled_bias(self, op: Operator) -> None:
        """Integer kernels never read a bias's scale, so some files leave it out."""
        x, weight, bias = map(op.input, rule_of(op).affine or (len(op.inputs),) * 3)
        if bias < 0 or self.tensors[bias].dtype.kind != "int" or not self.tensors[bias].is_constant:
            return
        first, second = (grid_of(self.graph, (self.number, index)) for index in (x, weight))
        if first and second:
            unit = accumulator_scale(first.scale, second.scale).astype(np.float32)
            self._widen(bias, TensorData.of(self.editor.data(bias).stored() * unit))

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
