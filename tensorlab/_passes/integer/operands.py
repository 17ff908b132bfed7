"""Quantizing the constants of one operator: weights, biases and plain operands."""

from dataclasses import replace

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import DTYPES, Array, DType
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.quantization import Quantization, accumulator_scale
from tensorlab._core.schemes import Scheme
from tensorlab._core.storage import ArrayValues, boxes
from tensorlab._numerics.arithmetic import TensorGrid, bias_codes, scale_floor
from tensorlab._numerics.fitting import MASK
from tensorlab._numerics.gptq import uncompensated
from tensorlab._numerics.recoding import recode
from tensorlab._numerics.tensor import quantize, quantize_with
from tensorlab._ops.operators import rule_of
from tensorlab._passes.context import Context, Range
from tensorlab._passes.editor import Editor, Node
from tensorlab._targets import Target

_FINEST_BIAS_SCALE = 1e-30
"""Far enough from float32's smallest number for the product of two scales to stay exact."""


def quantize_constants(editor: Editor, context: Context, node: Node) -> None:
    """Give each float constant of a node its own parameters, by the rule for its position."""
    rule, dtype = rule_of(node.op), context.precisions[node].activations
    _, weight, bias = rule.affine or (None, None, None)
    found = context.constants[node]
    for position, index in editor.float_constants(node).items():
        if position == weight:
            found[position] = rounded_weight(editor, context, node)
        elif position == bias:
            _add_bias(editor, context, node)
        elif _has_scale_per_value(editor, context, node, index):
            found[position] = _scale_per_value(editor.data(index), dtype, context.target)
        else:
            # LiteRT's fast matrix kernels need a zero point of 0 in their constants.
            symmetric = dtype.bits > 8 or (dtype.name, node.op.type) == ("int8", "BATCH_MATMUL")
            scheme = Scheme(dtype.name, granularity="tensor", symmetric=symmetric)
            found[position] = _rounded(editor, context, index, scheme, None)


def quantize_onto(editor: Editor, context: Context, node: Node, grid: TensorGrid) -> None:
    """Put the float constants of a node on a given grid, saturating what lies beyond it."""
    dtype, q, target = grid.dtype, grid.quantization, context.target.name
    for position, index in editor.float_constants(node).items():
        codes = quantize_with(editor.data(index), dtype, q, target, narrow=dtype.bits > 8)
        context.constants[node][position] = codes


def rounded_weight(editor: Editor, context: Context, node: Node) -> TensorData:
    """The weight of a layer, before its bias has had a say."""
    rule = rule_of(node.op)
    assert rule.affine
    index, scheme = node.op.inputs[rule.affine[1]], uncompensated(context.precisions[node].weights)
    settled = context.request.settled.get((editor.number, index))
    if settled and settled.data and settled.data.dtype.name == scheme.dtype:
        return settled.data
    axis = rule.operand(rule.affine[1]).channel_axis
    recoded = _recoded(editor, context, index, scheme, axis)
    return recoded or _rounded(editor, context, index, scheme, axis)


def grid_at(context: Context, node: Node, position: int) -> TensorGrid:
    """The grid of an input, be it an activation or a constant with one scale."""
    if (constant := context.constants[node].get(position)) is None:
        return context.grids[node.op.inputs[position]]
    q = constant.quantization
    assert q
    return TensorGrid(constant.dtype, q.scale.item(), q.zero_point.item())


def own_range(editor: Editor, context: Context, index: int) -> Range:
    """The range of a constant's ordinary values, and zero."""
    if index not in context.ranges:
        data, found = editor.data(index), Range(0.0, 0.0)
        for box in boxes(data.shape):
            values = data.real(box)
            ordinary = np.abs(values) <= MASK
            found = Range(
                float(values.min(where=ordinary, initial=found.low)),
                float(values.max(where=ordinary, initial=found.high)),
                found.infinite or not ordinary.all(),
            )
        context.ranges[index] = found
    return context.ranges[index]


def _rounded(
    editor: Editor, context: Context, index: int, scheme: Scheme, axis: int | None
) -> TensorData:
    # Tensors that share a buffer get the same object, and so go on sharing one.
    tensor = editor.tensors[index]
    recipe = (tensor.data, tensor.shape, scheme, axis)
    if recipe not in context.rounded:
        data = editor.data(index)
        context.rounded[recipe] = quantize(data, scheme, context.target.name, axis=axis)
    return context.rounded[recipe]


def _recoded(
    editor: Editor, context: Context, index: int, scheme: Scheme, axis: int | None
) -> TensorData | None:
    """A weight that lies on a grid already keeps it, unless a method for a new one is asked for."""
    inherited, tensor = context.request.inherited, editor.tensors[index]
    if not (old := inherited.scales.get((editor.number, index))) or scheme.method != "minmax":
        return None
    recipe = (tensor.data, tensor.shape, scheme, axis, old)
    if recipe not in context.rounded:
        if not (found := recode(editor.data(index), old, scheme, axis, context.target.name)):
            return None
        context.rounded[recipe], share = found
        if share:
            reason = (
                f"{share:.1%} of its channels were rounded again, as their codes from "
                f"{inherited.origin} reach beyond {scheme.dtype}; the others are exact"
            )
            editor.report(index, "rescaled", reason)
    return context.rounded[recipe]


def bias_on(data: TensorData, dtype: DType, unit: Quantization, target: Target) -> TensorData:
    return _with_codes(data, bias_codes(data.real(), unit.scale, target.arithmetic), dtype, unit)


def _add_bias(editor: Editor, context: Context, node: Node) -> None:
    affine = rule_of(node.op).affine
    assert affine
    source, weight, bias = affine
    data, activations = editor.data(node.op.inputs[bias]), context.precisions[node].activations
    values = data.real()
    if not np.isfinite(values).all():
        raise UnsupportedError(
            f"{editor.mention(node.op.inputs[bias])} holds NaN or infinity, which no integer "
            "bias can: replace it, or keep its layer float with an override of None"
        )
    input_scale = np.float32(grid_at(context, node, source).scale)
    finest = np.abs(values.ravel()) / 2.0 ** context.target.bias_bits[activations.name]
    least = np.maximum(finest, _FINEST_BIAS_SCALE) / input_scale
    weights = _widen(editor, context, node, weight, least)
    scale = accumulator_scale(input_scale, weights.scale).astype(np.float32)
    dtype = DTYPES["int32" if activations.bits == 8 else "int64"]
    quantization = Quantization(scale, axis=None if weights.axis is None else values.ndim - 1)
    context.constants[node][bias] = bias_on(data, dtype, quantization, context.target)


def _widen(
    editor: Editor, context: Context, node: Node, position: int, least: Array
) -> Quantization:
    """Raise the scales of a weight to `least`, so that the bias of a faint channel still fits."""
    weight = context.constants[node][position]
    q = weight.quantization
    assert q
    least = least.max() if q.axis is None else least
    if not (faint := q.scale < least).any():
        return q
    wider = Quantization(np.maximum(q.scale, least), zero_point=q.zero_point, axis=q.axis)
    context.constants[node][position] = quantize_with(
        weight, weight.dtype, wider, context.target.name, narrow=weight.dtype.limits[0] < 0
    )
    which = "its scale" if q.axis is None else f"the scales of {faint.sum()} near-dead channels"
    reason = f"{which}, so that the bias of {editor.name(node.op.outputs[0])!r} fits"
    editor.report(node.op.inputs[position], "widened", reason)
    return wider


def _has_scale_per_value(editor: Editor, context: Context, node: Node, index: int) -> bool:
    tensor = editor.tensors[index]
    return (
        context.target.support(node.op).scale_per_value
        and context.precisions[node].weights.granularity == "channel"
        and tensor.shape[-1:] == (tensor.count,)
        and index != node.op.inputs[0]
    )


def _scale_per_value(data: TensorData, dtype: DType, target: Target) -> TensorData:
    """ONE's exact form for a vector: each scale is a value's size, and each code its sign."""
    values = data.real().ravel()
    sign = np.sign(values)
    # ONE gives a zero the scale 0, which runtimes divide by. The code 0 is just as exact.
    scale = np.where(sign == 0, scale_floor(dtype, target.arithmetic), np.abs(values))
    zero_point = (sign < 0) & (dtype.limits[0] == 0)
    quantization = Quantization(scale, zero_point=zero_point, axis=len(data.shape) - 1)
    return _with_codes(data, sign + zero_point, dtype, quantization)


def _with_codes(data: TensorData, codes: Array, dtype: DType, q: Quantization) -> TensorData:
    return replace(data, dtype=dtype, values=ArrayValues(codes.astype(dtype.numpy)), quantization=q)
