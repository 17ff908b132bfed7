"""A quantized graph in float: constants hold real values, and activations are rounded to grids."""

from dataclasses import replace

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import FLOAT32
from tensorlab._core.editing import with_input
from tensorlab._core.errors import FormatError
from tensorlab._core.graph import Graph, Key, MXDetails, Operator, Subgraph
from tensorlab._core.keys import mention
from tensorlab._core.quantization import Quantization
from tensorlab._formats.constants import load
from tensorlab._formats.packings import encode
from tensorlab._ops.operators import rule_of
from tensorlab._passes.builder import Sketch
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


class _Simulation(Sketch):
    def build(self) -> Subgraph:
        self._encoded = {
            index
            for index in range(len(self.tensors))
            if is_encoded(self.graph, (self.number, index))
        }
        self._widened: set[int] = set()
        for index in self._encoded:
            self._widen(index)
        self.inputs = [self._feed(index) for index in self.inputs]
        for op in self.original.operators:
            self.origin = op.origin
            self._add(op)
        return self.finish()

    def _widen(self, index: int, data: TensorData | None = None) -> None:
        """Make a tensor float32, if it is not yet."""
        if index not in self._widened:
            self._widened.add(index)
            if data is None and self.tensors[index].is_constant:
                data = load(self.graph, (self.number, index))
            blob = None if data is None else encode(data.dequantized(np.float32))
            self.update(index, dtype=FLOAT32, quant=None, data=blob)

    def _feed(self, index: int) -> int:
        """Inputs arrive on their grid, but for MX ones, whose scales depend on the values."""
        if self.original.tensors[index].dtype.kind != "mx":
            return index
        unrounded = self.append(self.tensors[index])
        self._round(unrounded, index)
        return unrounded

    def _add(self, op: Operator) -> None:
        op = self._with_real_options(self._with_real_operands(op))
        if op.type in ("QUANTIZE", "DEQUANTIZE") and self._convert(op.inputs[0], op.outputs[0]):
            return
        exact = {i: self.append(self.tensors[i]) for i in op.outputs if i in self._encoded}
        self.keep(replace(op, outputs=tuple(exact.get(index, index) for index in op.outputs)))
        for index, unrounded in exact.items():
            self._round(unrounded, index)

    def _convert(self, source: int, output: int) -> bool:
        """Stand in for a change of type, unless it is one between two types of float."""
        if output in self._encoded:
            self._round(source, output)
        elif source not in self._widened:
            return False
        elif self.tensors[source].is_constant:
            self.update(output, dtype=FLOAT32, data=self.tensors[source].data)
        else:
            self.times(source, 1)
            self.deliver(output)
        return True

    def _with_real_operands(self, op: Operator) -> Operator:
        for position, index in enumerate(op.inputs):
            if index in self._encoded and reads_codes(self.graph, self.number, op, index):
                codes = self.append(replace(self.original.tensors[index], quant=None))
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
            self._widen(bias, TensorData.of(self.values(bias) * (first.scale * second.scale)))

    def _round(self, x: int, output: int) -> None:
        """Write `x`, rounded to the output's grid, to the output."""
        key, dtype = (self.number, output), self.original.tensors[output].dtype
        if dtype.kind == "mx":
            _round_mx(self, x, dtype.name, mx_axis(self.graph, key))
        else:
            grid = activation_grid(self.graph, key)
            assert grid is not None
            _round_affine(self, x, grid, dtype.limits)
        self.deliver(output)


def _round_affine(s: Sketch, x: int, grid: Quantization, limits: tuple[int, int]) -> None:
    spread = () if grid.axis is None else (-1, *[1] * (len(s.shape(x)) - grid.axis - 1))
    scale = s.constant(grid.scale.reshape(spread))
    low, high = (s.constant((limit - grid.zero_point).reshape(spread)) for limit in limits)
    steps = s.emit("ROUND", s.emit("DIV", x, scale))
    s.emit("MUL", s.emit("MINIMUM", s.emit("MAXIMUM", steps, low), high), scale)


def _round_mx(s: Sketch, x: int, dtype: str, axis: int) -> None:
    """Blocks share a power of two, and elements round halves away from zero, as in TICO."""
    size = s.emit("ABS", x)
    unit = s.clamp(_power_below(s, _block_peaks(s, size, axis)), 2.0**-120, None)
    if dtype == "mxint8":
        step, largest = s.times(unit, 1 / 64), s.times(unit, 127 / 64)
    else:  # E2M1 has two steps to an octave, and below a quarter of the unit they stop shrinking
        octave = s.emit("MAXIMUM", _power_below(s, size), s.times(unit, 1 / 4))
        step, largest = s.times(octave, 1 / 2), s.times(unit, 6 / 4)
    steps = s.emit("FLOOR", s.plus(s.emit("DIV", size, step), 0.5))
    s.emit("MUL", s.emit("MINIMUM", s.emit("MUL", steps, step), largest), s.emit("SIGN", x))


def _block_peaks(s: Sketch, x: int, axis: int) -> int:
    """In each element's place, the largest value of its block."""
    length = s.shape(x)[axis]
    blocks = np.arange(length) // MX_BLOCK
    members = np.minimum(np.arange((blocks[-1] + 1) * MX_BLOCK), length - 1).reshape(-1, MX_BLOCK)
    peaks = s.reduce("REDUCE_MAX", s.take(x, members, axis), (axis + 1,))
    return s.emit(
        "SQUEEZE", s.take(peaks, blocks, axis), shape=s.shape(x), squeeze_dims=(axis + 1,)
    )


def _power_below(s: Sketch, x: int) -> int:
    """The largest power of two that is at most `x`: its bits without the mantissa."""
    bits = s.emit("BITCAST", x, dtype="int32")
    exponent = s.emit("RIGHT_SHIFT", bits, s.number_like(23, bits))
    return s.emit("BITCAST", s.times(exponent, 1 << 23), dtype="float32")
