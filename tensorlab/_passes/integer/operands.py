"""Quantizing the constants of one operator: weights, biases and plain operands."""

from dataclasses import replace

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import DTYPES, Array, DType
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.quantization import Quantization
from tensorlab._core.schemes import Scheme
from tensorlab._core.storage import ArrayValues, boxes
from tensorlab._numerics.arithmetic import inverse, round_away, scale_floor
from tensorlab._numerics.fitting import MASK
from tensorlab._numerics.gptq import uncompensated
from tensorlab._numerics.tensor import quantize, quantize_with
from tensorlab._ops.operators import rule_of
from tensorlab._passes.integer.draft import Draft
from tensorlab._passes.integer.records import Range, Step, TensorGrid
from tensorlab._targets import ONE

_FINEST_BIAS_SCALE = 1e-30
"""Far enough from float32's smallest number for the product of two scales to stay exact."""


def quantize_constants(draft: Draft, step: Step) -> None:
    """Give each float constant of a step its own parameters, by the rule for its position."""
    assert step.layer
    rule, dtype = rule_of(step.op), step.layer.activations
    _, weight, bias = rule.affine or (None, None, None)
    for position, index in draft.constants(step.op).items():
        if position == weight:
            step.constants[position] = rounded_weight(draft, step)
        elif position == bias:
            _add_bias(draft, step)
        elif _has_scale_per_value(draft, step, index):
            step.constants[position] = _scale_per_value(draft.values(index), dtype)
        else:
            # LiteRT's fast matrix kernels need a zero point of 0 in their constants.
            symmetric = dtype.bits > 8 or (dtype.name, step.op.type) == ("int8", "BATCH_MATMUL")
            scheme = Scheme(dtype.name, granularity="tensor", symmetric=symmetric)
            step.constants[position] = _rounded(draft, index, scheme, None)


def quantize_onto(draft: Draft, step: Step, grid: TensorGrid) -> None:
    """Put the float constants of a step on a given grid, saturating what lies beyond it."""
    for position, index in draft.constants(step.op).items():
        step.constants[position] = quantize_with(
            draft.values(index),
            grid.dtype,
            grid.quantization,
            draft.rules.target,
            narrow=grid.dtype.bits > 8,
        )


def rounded_weight(draft: Draft, step: Step) -> TensorData:
    """The weight of a layer, before its bias has had a say."""
    rule = rule_of(step.op)
    assert step.layer and rule.affine
    index, scheme = step.op.inputs[rule.affine[1]], uncompensated(step.layer.weights)
    settled = draft.request.settled.get((draft.number, index))
    if settled and settled.data and settled.data.dtype.name == scheme.dtype:
        return settled.data
    return _rounded(draft, index, scheme, rule.operand(rule.affine[1]).channel_axis)


def grid_at(draft: Draft, step: Step, position: int) -> TensorGrid:
    """The grid of an input, be it an activation or a constant with one scale."""
    if (constant := step.constants.get(position)) is None:
        return draft.grids[step.op.inputs[position]]
    q = constant.quantization
    assert q
    return TensorGrid(constant.dtype, q.scale.item(), q.zero_point.item())


def own_range(draft: Draft, index: int) -> Range:
    """The range of a constant's ordinary values, and zero."""
    if index not in draft.ranges:
        data, found = draft.values(index), Range(0.0, 0.0)
        for box in boxes(data.shape):
            values = data.real(box)
            ordinary = np.abs(values) <= MASK
            found = Range(
                float(values.min(where=ordinary, initial=found.low)),
                float(values.max(where=ordinary, initial=found.high)),
                found.infinite or not ordinary.all(),
            )
        draft.ranges[index] = found
    return draft.ranges[index]


def _rounded(draft: Draft, index: int, scheme: Scheme, axis: int | None) -> TensorData:
    # Tensors that share a buffer get the same object, and so go on sharing one.
    tensor = draft.tensors[index]
    recipe = (tensor.data, tensor.shape, scheme, axis)
    if recipe not in draft.rounded:
        draft.rounded[recipe] = quantize(draft.values(index), scheme, draft.rules.target, axis=axis)
    return draft.rounded[recipe]


def _add_bias(draft: Draft, step: Step) -> None:
    affine = rule_of(step.op).affine
    assert step.layer and affine
    source, weight, bias = affine
    data, activations = draft.values(step.op.inputs[bias]), step.layer.activations
    values = data.real()
    if not np.isfinite(values).all():
        raise UnsupportedError(
            f"{draft.mention(step.op.inputs[bias])} holds NaN or infinity, which no integer "
            "bias can: replace it, or keep its layer float with an override of None"
        )
    input_scale = np.float32(grid_at(draft, step, source).scale)
    finest = np.abs(values.ravel()) / 2.0 ** draft.rules.bias_bits[activations.name]
    weights = _widen(draft, step, weight, np.maximum(finest, _FINEST_BIAS_SCALE) / input_scale)
    scale = input_scale * weights.scale
    if draft.rules.target == "one":
        codes = round_away(values * inverse(scale))
    else:
        codes = round_away(values / scale.astype(np.float64))
    dtype = DTYPES["int32" if activations.bits == 8 else "int64"]
    quantization = Quantization(scale, axis=None if weights.axis is None else values.ndim - 1)
    step.constants[bias] = _with_codes(data, codes, dtype, quantization)


def _widen(draft: Draft, step: Step, position: int, least: Array) -> Quantization:
    """Raise the scales of a weight to `least`, so that the bias of a faint channel still fits."""
    weight = step.constants[position]
    q = weight.quantization
    assert q
    least = least.max() if q.axis is None else least
    if not (faint := q.scale < least).any():
        return q
    wider = Quantization(np.maximum(q.scale, least), zero_point=q.zero_point, axis=q.axis)
    step.constants[position] = quantize_with(
        weight, weight.dtype, wider, draft.rules.target, narrow=weight.dtype.limits[0] < 0
    )
    which = "its scale" if q.axis is None else f"the scales of {faint.sum()} near-dead channels"
    reason = f"{which}, so that the bias of {draft.name(step.op.outputs[0])!r} fits"
    draft.report(step.op.inputs[position], "widened", reason)
    return wider


def _has_scale_per_value(draft: Draft, step: Step, index: int) -> bool:
    assert step.layer
    tensor = draft.tensors[index]
    return (
        draft.rules.own_rule(step.op).scale_per_value
        and step.layer.weights.granularity == "channel"
        and tensor.shape[-1:] == (tensor.count,)
        and index != step.op.inputs[0]
    )


def _scale_per_value(data: TensorData, dtype: DType) -> TensorData:
    """ONE's exact form for a vector: each scale is a value's size, and each code its sign."""
    values = data.real().ravel()
    sign = np.sign(values)
    # ONE gives a zero the scale 0, which runtimes divide by. The code 0 is just as exact.
    scale = np.where(sign == 0, scale_floor(dtype, ONE.arithmetic), np.abs(values))
    zero_point = (sign < 0) & (dtype.limits[0] == 0)
    quantization = Quantization(scale, zero_point=zero_point, axis=len(data.shape) - 1)
    return _with_codes(data, sign + zero_point, dtype, quantization)


def _with_codes(data: TensorData, codes: Array, dtype: DType, q: Quantization) -> TensorData:
    return replace(data, dtype=dtype, values=ArrayValues(codes.astype(dtype.numpy)), quantization=q)
