"""Giving each integer activation its scale and zero point, in ONE's order of steps."""

import math

import numpy as np

from tensorlab._core.graph import ABSENT
from tensorlab._core.quantization import accumulator_scale
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._numerics.tensor import quantize_with
from tensorlab._ops.lstm import LSTMS
from tensorlab._ops.operators import rule_of
from tensorlab._passes.context import Context
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.integer import operands
from tensorlab._passes.integer.conversions import convert
from tensorlab._passes.integer.lstm import settle_lstm
from tensorlab._targets.limits import least_dividend_scale

_LARGEST_MULTIPLIER = 255
"""XNNPACK refuses a kernel that would multiply its integer sums by 256 or more."""


def grids_from_ranges(editor: Editor, context: Context) -> None:
    for index, dtype in context.types.items():
        low, high, _ = context.ranges[index]
        grid = TensorGrid.of_range(low, high, dtype, context.target)
        cut = ", cut to what its readers tell apart" if index in context.cut else ""
        _set(context, index, grid, f"from the range {low:.4g} to {high:.4g}{cut}")


def propagate_backward(editor: Editor, context: Context) -> None:
    """Last operator first, hand the output's grid to the inputs that nothing else reads."""
    imposed: set[int] = set()
    for node in reversed(editor.nodes()):
        if not (node in context.precisions and (outputs := editor.activations(node.op.outputs))):
            continue
        if not context.target.passes_backward(node.op, outputs[0] in imposed):
            continue
        if _pads_with_lowest(editor, context, node):
            continue
        for index in editor.activations(node.op.inputs):
            has_siblings = (maker := editor.producer(index)) and len(maker.op.outputs) > 1
            if index in editor.inputs and node.op.type == "RELU6":
                continue  # the caller's values would look clipped
            if editor.sole_reader(index) and not has_siblings:
                _share(editor, context, index, outputs[0], node)
                imposed.add(index)


def keep_inherited_grids(editor: Editor, context: Context) -> None:
    """Put back the grids that the model brought along, whatever their readers would prefer."""
    inherited = context.request.inherited
    for index in context.inherited.intersection(context.types):
        low, high, _ = context.ranges[index] = inherited.ranges[editor.number, index]
        grid = TensorGrid.of_range(low, high, context.types[index], context.target)
        _set(
            context, index, grid, f"with the range {low:.4g} to {high:.4g} from {inherited.origin}"
        )


def propagate_forward(editor: Editor, context: Context) -> None:
    """First operator first, settle the grids of the outputs, and quantize the constants."""
    for node in editor.nodes():
        if node in context.conversions:
            _settle_conversion(editor, context, node)
        elif node in context.precisions and node.op.type in LSTMS:
            settle_lstm(editor, context, node)
        elif node in context.precisions:
            _settle_layer(editor, context, node)


def _set(context: Context, index: int, grid: TensorGrid, origin: str) -> None:
    context.grids[index] = grid._replace(scale=float(np.float32(grid.scale)))
    context.origins[index] = origin


def _share(
    editor: Editor,
    context: Context,
    index: int,
    source: int,
    node: Node,
    grid: TensorGrid | None = None,
) -> None:
    grid = grid or context.grids[source]
    if grid != context.grids.get(index):
        origin = f"with the parameters of {editor.name(source)!r}, across {node.op.type}"
        _set(context, index, grid, origin)


def _pads_with_lowest(editor: Editor, context: Context, node: Node) -> bool:
    filler = editor.float_constants(node).get(2) if node.op.type == "PADV2" else None
    return filler is not None and operands.own_range(editor, context, filler).infinite


def _settle_layer(editor: Editor, context: Context, node: Node) -> None:
    op, outputs = node.op, editor.activations(node.op.outputs)
    forward = context.target.passes_forward(op) or _pads_with_lowest(editor, context, node)
    if forward and not rule_of(op).merges:
        operands.quantize_constants(editor, context, node)
        position = next(at for at, index in enumerate(op.inputs) if editor.is_float(index))
        for output in outputs:
            grid = operands.grid_at(context, node, position)
            _share(editor, context, output, op.inputs[position], node, grid)
    elif context.target.passes_backward(op, imposed=False):
        if forward:
            _align_inputs(editor, context, node, outputs[0])
        operands.quantize_onto(editor, context, node, context.grids[outputs[0]])
    else:
        operands.quantize_constants(editor, context, node)
        for output in outputs:
            if not _apply_own_rule(context, output, node):
                _limit_multiplier(context, output, node)
        if op.type == "DIV" and context.target.lowers:
            _coarsen_dividend(editor, context, node)


def _align_inputs(editor: Editor, context: Context, node: Node, output: int) -> None:
    """Give a merge one grid: the one its inputs agree on, or else its output's."""
    inputs, target = editor.activations(node.op.inputs), context.target
    fits = not editor.float_constants(node) or _pads_with_lowest(editor, context, node)
    if fits and len({context.grids[index] for index in inputs}) == 1:
        _share(editor, context, output, inputs[0], node)
        return
    dtype = context.grids[output].dtype
    if dtype.name in target.support(node.op).rescales:
        return
    for position, index in enumerate(node.op.inputs):
        if index in inputs and context.grids[index] != context.grids[output]:
            reader = f"{node.op.type}, whose inputs must agree"
            if target.is_device and (dtype.name, dtype.name) not in target.requantizes:
                index = convert(editor, context, index, None, node, reader)
            copy = convert(editor, context, index, dtype, node, reader)
            _share(editor, context, copy, output, node)
            editor.set_input(node, position, copy)


def _apply_own_rule(context: Context, index: int, node: Node) -> bool:
    """Apply what an operator demands of its output, and say whether it demands anything."""
    grid = context.grids[index]
    if fixed := context.target.fixed_output(node.op, grid.dtype):
        origin = f"with the parameters that {node.op.type} fixes"
        _set(context, index, TensorGrid(grid.dtype, *fixed), origin)
    elif context.target.support(node.op).whole_scale:
        whole = grid._replace(scale=max(1, math.floor(grid.scale + 0.5)))
        _set(context, index, whole, f"with a whole scale, since {node.op.type} gives whole numbers")
    else:
        return False
    return True


def _limit_multiplier(context: Context, output: int, node: Node) -> None:
    """Widen a nearly constant output, whose scale would be too fine for the kernel to reach."""
    if affine := rule_of(node.op).affine:
        weight = context.constants[node][affine[1]].quantization
        assert weight
        source = operands.grid_at(context, node, affine[0])
        unit = float(accumulator_scale(source.scale, weight.scale).max())
    elif context.target.support(node.op).limits_multiplier:
        unit = max(operands.grid_at(context, node, position).scale for position in (0, 1))
    else:
        return
    if context.grids[output].scale < (least := unit / _LARGEST_MULTIPLIER):
        origin = f"with a scale widened to {least:.4g}, the finest that {node.op.type} can give"
        _set(context, output, context.grids[output]._replace(scale=least), origin)


def _coarsen_dividend(editor: Editor, context: Context, node: Node) -> None:
    dividend, divisor = (operands.grid_at(context, node, position) for position in (0, 1))
    reach = max(abs(end - divisor.zero_point) for end in divisor.dtype.limits) * divisor.scale
    least = least_dividend_scale(reach, context.grids[node.op.outputs[0]].scale) * 1.01
    if dividend.scale >= least:
        return
    grid, index = dividend._replace(scale=float(np.float32(least))), node.op.inputs[0]
    if 0 in context.constants[node]:
        data, q, name = editor.data(index), grid.quantization, context.target.name
        context.constants[node][0] = quantize_with(data, grid.dtype, q, name, narrow=False)
    else:
        copy = convert(editor, context, index, grid.dtype, node, "DIV")
        _set(context, copy, grid, "coarse enough that DIV does not saturate its least quotients")
        editor.set_input(node, 0, copy)


def _settle_conversion(editor: Editor, context: Context, node: Node) -> None:
    source, copy = node.op.inputs[0], node.op.outputs[0]
    if source not in context.grids or copy not in context.grids:
        return
    held, wanted = context.grids[source], context.grids[copy].dtype
    if held.dtype.bits == wanted.bits and copy in editor.outputs:
        shifted = held.zero_point + wanted.limits[0] - held.dtype.limits[0]
        _share(editor, context, copy, source, node, TensorGrid(wanted, held.scale, shifted))
    elif context.target.conversions_follow_source:
        while (maker := editor.producer(source)) and context.target.passes_forward(maker.op):
            source = next(filter(editor.is_float, maker.op.inputs), ABSENT)
        if maker and maker in context.precisions:
            _apply_own_rule(context, copy, maker)
