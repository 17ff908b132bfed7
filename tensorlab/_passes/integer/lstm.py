"""LiteRT's integer LSTM: 8-bit weights and outputs, with 16-bit gates and cell state.

A run cannot show the values inside the layer, so their grids come from bounds. Sixteen bits leave
room for that.
"""

import math
from dataclasses import replace

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import DTYPES, FLOAT32, Array
from tensorlab._core.graph import ABSENT, Tensor
from tensorlab._core.quantization import Quantization
from tensorlab._core.schemes import Scheme
from tensorlab._formats.scales import params_of
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._numerics.gptq import uncompensated
from tensorlab._numerics.tensor import quantize, quantize_with
from tensorlab._ops import lstm
from tensorlab._passes.context import Context
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.integer.operands import bias_on, grid_at

_INT8, _INT16, _INT32 = (DTYPES[name] for name in ("int8", "int16", "int32"))
_WIDEST_CELL = 64
"""The kernel's tanh takes at most six integer bits, and does nothing at all with more."""
_NORMALIZED_SCALE = 2.0**-10
"""The unit in which the kernel holds a normalized gate."""


def claim_lstm_states(editor: Editor, context: Context) -> None:
    """Give the states their types early, so that no conversion is put in front of them."""
    for node in editor.nodes(*lstm.LSTMS):
        if node not in context.precisions:
            continue
        for position, dtype in ((lstm.OUTPUT_STATE, _INT8), (lstm.CELL_STATE, _INT16)):
            editor.update(node.op.inputs[position], dtype=dtype, data=None)


def settle_lstm(editor: Editor, context: Context, node: Node) -> None:
    """Quantize the constants, and give the output, the states and the inner values their grids."""
    op, (output,) = node.op, node.op.outputs
    # The output is fed back as the state, so no reader's grid may clip or coarsen it.
    low, high, _ = context.ranges[output]
    context.origins[output] = f"from the range {low:.4g} to {high:.4g}"
    projects = op.input(lstm.PROJECTION) != ABSENT
    if projects and op.option("proj_clip"):  # the kernel clips the codes, around the code 0
        low, high = -max(-low, high), max(-low, high)
        state = TensorGrid.of_range(low, high, _INT8, context.target)._replace(zero_point=0)
    else:
        state = TensorGrid.of_range(low, high, _INT8, context.target)
    context.grids[output] = state
    cell = _cell_grid(op.option("cell_clip"))
    for position, grid, origin in (
        (lstm.OUTPUT_STATE, state, f"with the parameters of {editor.name(output)!r}"),
        (lstm.CELL_STATE, cell, f"with the power of two that holds up to {_reach(cell):g}"),
    ):
        editor.update(op.inputs[position], quant=params_of(grid.quantization))
        editor.report(op.inputs[position], "quantized", f"{grid.dtype}, {origin}")

    constants = _Constants(editor, context, node)
    source = grid_at(context, node, 0)
    inner = {name: constants.gate(gate, source, state, cell) for name, gate in lstm.GATES.items()}
    inner["hidden"] = hidden = TensorGrid(_INT8, 1 / 127, 0) if projects else state
    if projects:
        constants.affine(lstm.PROJECTION, lstm.PROJECTION_BIAS, hidden.scale)
    names = (f"{editor.name(output)}/{name}_intermediate" for name in inner)
    intermediates = tuple(map(editor.add, map(_intermediate, names, inner.values())))
    editor.replace(node, replace(op, intermediates=intermediates))
    editor.drop(*op.intermediates or ())


def _cell_grid(clip: float | None) -> TensorGrid:
    reach = min(max(clip or _WIDEST_CELL, 1), _WIDEST_CELL)
    return TensorGrid(_INT16, 2.0 ** (math.ceil(math.log2(reach)) - 15), 0)


def _reach(grid: TensorGrid) -> float:
    return max(abs(limit - grid.zero_point) for limit in grid.dtype.limits) * grid.scale


def _intermediate(name: str, grid: TensorGrid | None) -> Tensor:
    """A tensor without values, which only carries a grid to the kernel."""
    if grid is None:
        return Tensor(name, FLOAT32, (0,))
    return Tensor(name, grid.dtype, (0,), quant=params_of(grid.quantization))


class _Constants:
    """Quantizes the constants of one LSTM, with a single scale each."""

    def __init__(self, editor: Editor, context: Context, node: Node) -> None:
        self._editor, self._target, self._op = editor, context.target, node.op
        self._asked = uncompensated(context.precisions[node].weights)
        self._found = context.constants[node]

    def gate(
        self, gate: lstm.Gate, source: TensorGrid, state: TensorGrid, cell: TensorGrid
    ) -> TensorGrid | None:
        """Returns the grid of a sum that is normalized. The kernel fixes that of any other."""
        if not self._has(gate.weight):  # with norms, the kernel reads even an absent gate's grid
            return cell if self._has(lstm.GATES["forget"].norm_gain) else None
        terms = {gate.weight: source, gate.recurrent_weight: state}
        self._weight(gate.recurrent_weight, "int8")
        if gate.peephole is not None and self._has(gate.peephole):
            self._weight(gate.peephole, "int16")
            terms[gate.peephole] = cell
        if not self._has(gate.norm_gain):
            self.affine(gate.weight, gate.bias, source.scale)
            return None
        self._weight(gate.weight, "int8")
        self.affine(gate.norm_gain, gate.bias, _NORMALIZED_SCALE, "int16")
        bound = sum(self._row_sums(at) * _reach(grid) for at, grid in terms.items())
        return TensorGrid.of_range(0, float(np.max(bound)), _INT16, self._target)

    def affine(self, weight: int, bias: int, input_scale: float, dtype: str = "int8") -> None:
        """A weight, with a scale that is wide enough for its bias to fit, and that bias."""
        scale = self._weight(weight, dtype)
        if not self._has(bias):
            return
        least = np.abs(self._data(bias).real()).max() / 2.0 ** self._target.bias_bits["int8"]
        if scale * input_scale < least:
            wider = Quantization(scale := least / input_scale)
            self._found[weight] = quantize_with(
                self._data(weight), DTYPES[dtype], wider, self._target.name, narrow=True
            )
        unit = Quantization(scale * input_scale)
        self._found[bias] = bias_on(self._data(bias), _INT32, unit, self._target)

    def _weight(self, position: int, dtype: str) -> float:
        if dtype == "int8" and self._asked.dtype != dtype:
            reason = f"to int8: {self._op.type} has no kernel for {self._asked.dtype} weights"
            self._editor.report(self._op.inputs[position], "fell back", reason)
        scheme = Scheme(dtype, granularity="tensor", symmetric=True, method=self._asked.method)
        self._found[position] = codes = quantize(self._data(position), scheme, self._target.name)
        assert codes.quantization
        return float(codes.quantization.scale)

    def _row_sums(self, position: int) -> Array:
        values = self._data(position).real()
        return np.asarray(np.abs(values).reshape(len(values), -1).sum(axis=1))

    def _has(self, position: int) -> bool:
        return self._op.input(position) != ABSENT

    def _data(self, position: int) -> TensorData:
        return self._editor.data(self._op.inputs[position])
