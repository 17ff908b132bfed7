"""Other forms of layers with weights. All are exact."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tensorlab._core.editing import operator, with_input
from tensorlab._core.graph import ABSENT, Operator
from tensorlab._ops.operators import by_type, fused_activation, rule_of
from tensorlab._passes.formulas import Formula
from tensorlab._passes.lowering.arithmetic import again, is_static, small_constant


def _with_bias(f: Formula, op: Operator) -> int | None:
    rule = rule_of(op)
    assert rule.affine
    source, weight, bias = rule.affine
    if op.input(bias) != ABSENT or not f.editor.is_float(op.inputs[source]):
        return None
    count = f.shape(op.inputs[weight])[rule.operand(weight).layout.index("O")]
    zeros = f.constant(np.zeros(count), name=f"{f.editor.name(op.outputs[0])}/bias")
    return again(f, with_input(op, bias, zeros))


def _groups_apart(f: Formula, op: Operator) -> int | None:
    x, weight, bias = map(op.input, range(3))
    depth, (count, *_, each) = f.shape(x)[3], f.shape(weight)
    operands = [small_constant(f, index) for index in (weight, bias)]
    if (groups := depth // each) < 2 or operands[0] is None or operands[1] is None:
        return None
    shape, results = (*f.shape(op.outputs[0])[:3], count // groups), []
    pairs = zip(np.split(operands[0], groups), np.split(operands[1], groups), strict=True)
    for group, pair in enumerate(pairs):
        part = f.slice(x, 3, group * each, each)
        names = (f"{f.editor.name(index)}/group{group}" for index in (weight, bias))
        own = (f.constant(values, name=name) for values, name in zip(pair, names, strict=True))
        results.append(again(f, replace(op, inputs=(part, *own)), shape=shape))
    return f.emit("CONCATENATION", *results, shape=f.shape(op.outputs[0]), axis=3)


def _on_a_matrix(f: Formula, op: Operator) -> int | None:
    x, result, (units, depth) = op.inputs[0], f.shape(op.outputs[0]), f.shape(op.inputs[1])
    is_vector = len(f.shape(x)) == 1
    if not (is_vector or len(result) > 2) or not is_static(f, x):
        return None
    flat = replace(op, options={**(op.options or {}), "keep_num_dims": False})
    flat = with_input(flat, 0, f.reshape(x, (1, *f.shape(x)))) if is_vector else flat
    return f.reshape(again(f, flat, shape=(math.prod(f.shape(x)) // depth, units)), result)


def _padded(f: Formula, x: int, axis: int, before: int, after: int) -> int:
    sides = np.zeros((len(f.shape(x)), 2), int)
    sides[axis] = before, after
    shape = tuple((f.shape(x) + sides.sum(1)).tolist())
    return f.emit("PAD", x, f.constant(sides, "int32"), shape=shape) if sides.any() else x


def _spread_out(f: Formula, x: int, axis: int, stride: int) -> int:
    """With `stride - 1` zeros after each position along an axis."""
    shape = list(f.shape(x))
    rows = f.reshape(x, (1, math.prod(shape[: axis + 1]), 1, math.prod(shape[axis + 1 :])))
    shape[axis] *= stride
    return f.reshape(_padded(f, rows, 2, 0, stride - 1), tuple(shape))


def _transposed_as_convolution(f: Formula, op: Operator) -> int | None:
    """A convolution with the mirrored filter, over the input with zeros between its pixels."""
    _, weight, x, bias = map(op.input, range(4))
    if (values := small_constant(f, weight)) is None or not is_static(f, x):
        return None
    for axis, stride in enumerate((op.option("stride_h"), op.option("stride_w")), 1):
        window, size = values.shape[axis], f.shape(op.outputs[0])[axis]
        overhang = (f.shape(x)[axis] - 1) * stride + window - size
        before = window - 1 - (max(overhang, 0) // 2 if op.option("padding") == "SAME" else 0)
        x = _spread_out(f, x, axis, stride) if stride > 1 else x
        after = size + window - 1 - before - f.shape(x)[axis]
        x = f.slice(x, axis, 0, f.shape(x)[axis] + after) if after < 0 else x
        x = _padded(f, x, axis, before, max(after, 0))
    mirrored = f.constant(values[:, ::-1, ::-1].copy(), name=f"{f.editor.name(weight)}/mirrored")
    options: dict[str, Any] = {
        "padding": "VALID",
        "fused_activation_function": fused_activation(op),
    }
    plain = operator("CONV_2D", (x, mirrored, bias), op.outputs, stride_h=1, stride_w=1, **options)
    return _with_bias(f, plain) or again(f, plain)


FORMS = by_type(
    {
        "CONV_2D": (_with_bias, _groups_apart),
        "DEPTHWISE_CONV_2D": (_with_bias,),
        "FULLY_CONNECTED": (_with_bias, _on_a_matrix),
        "TRANSPOSE_CONV": (_transposed_as_convolution,),
    }
)
