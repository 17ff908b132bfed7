"""Other forms of operators that compute. All are exact, except that of GELU."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.editing import with_input
from tensorlab._core.graph import Operator
from tensorlab._ops.operators import by_type, fused_activation
from tensorlab._passes.formulas import Formula

_GELU_REACH = 4
"""Beyond it, GELU's gate is within 2e-5 of 0 or 1."""
_LONGEST_SIDE = 4096


def again(f: Formula, op: Operator, **fields: object) -> int:
    """Add an operator with a new output, which is like its old one but for some fields."""
    like = f.editor.tensors[op.outputs[0]]
    output = f.editor.add(replace(like, name=f"{like.name}/{op.type.lower()}"))
    f.editor.update(output, **fields)
    f.put(replace(op, outputs=(output,)))
    return output


def unfused(f: Formula, op: Operator) -> int | None:
    activation = fused_activation(op)
    is_about_the_cell = op.type.endswith(("RNN", "LSTM", "GRU", "SVDF"))
    if activation in ("NONE", "SIGN_BIT") or is_about_the_cell or len(op.outputs) != 1:
        return None
    plain = replace(op, options={**(op.options or {}), "fused_activation_function": "NONE"})
    return f.emit(activation, again(f, plain))


def _clamped(f: Formula, x: int, activation: str, plus: float = 0) -> int:
    return f.emit("ADD", x, f.number_like(plus, x), fused_activation_function=activation)


def _fused_clamp(f: Formula, op: Operator) -> int:
    if op.type != "RELU_0_TO_1":
        return _clamped(f, op.inputs[0], op.type)
    x = op.inputs[0]
    sixfold = f.emit("MUL", x, f.number_like(6, x), fused_activation_function="RELU6")
    return f.times(sixfold, 1 / 6)


def _hard_swish(f: Formula, op: Operator) -> int:
    x = op.inputs[0]
    return f.emit("MUL", x, f.times(_clamped(f, x, "RELU6", plus=3), 1 / 6))


def _gelu(f: Formula, op: Operator) -> int:
    """The usual approximation, within 5e-4, as a LOGISTIC. Clamping bounds the cube."""
    x, gain = op.inputs[0], _GELU_REACH * math.sqrt(8 / math.pi)
    scale = f.number_like(1 / _GELU_REACH, x)
    near = f.emit("MUL", x, scale, fused_activation_function="RELU_N1_TO_1")
    slope = f.plus(f.times(f.emit("MUL", near, near), gain * 0.044715 * _GELU_REACH**2), gain)
    return f.emit("MUL", x, f.emit("LOGISTIC", f.emit("MUL", near, slope)))


def _two_slopes(f: Formula, x: int, slope: int) -> int:
    above = _clamped(f, x, "RELU")
    below = f.emit("SUB", f.number_like(0, x), x, fused_activation_function="RELU")
    return f.emit("SUB", above, f.emit("MUL", below, slope))


def _leaky_relu(f: Formula, op: Operator) -> int:
    x = op.inputs[0]
    return _two_slopes(f, x, f.number_like(op.option("alpha", 0), x))


def _squared_difference(f: Formula, op: Operator) -> int:
    difference = f.emit("SUB", *op.inputs)
    return f.emit("MUL", difference, difference)


def small_constant(f: Formula, index: int) -> Array | None:
    is_small = f.editor.is_constant(index) and f.editor.tensors[index].count <= 1 << 20
    return f.editor.data(index).real() if is_small and f.editor.is_float(index) else None


def _by_reciprocal(f: Formula, op: Operator) -> int | None:
    divisor = small_constant(f, op.inputs[1])
    if divisor is None or not (np.abs(divisor) > 1e-30).all():
        return None
    factor = f.constant(1 / divisor, name=f"{f.editor.name(op.inputs[1])}/reciprocal")
    return f.emit("MUL", op.inputs[0], factor, fused_activation_function=fused_activation(op))


def _whole_power(f: Formula, op: Operator) -> int | None:
    x, powers = op.inputs[0], small_constant(f, op.inputs[1])
    if powers is None or f.shape(x) != f.shape(op.outputs[0]):
        return None
    if (power := set(powers.flat)) == {0.5}:
        return f.emit("SQRT", x)
    if power not in ({2}, {3}):
        return None
    return reduce(lambda a, b: f.emit("MUL", a, b), [x] * int(power.pop()))


def is_static(f: Formula, index: int) -> bool:
    return -1 not in (f.editor.tensors[index].shape_signature or ())


def as_output(f: Formula, x: int, op: Operator) -> int:
    """onert takes a scalar's empty shape for a computed one."""
    shape = f.shape(op.outputs[0])
    return f.reshape(x, shape) if shape else f.emit("SQUEEZE", x, shape=())


def _reduced(f: Formula, type: str, x: int, first: int, last: int) -> int:
    """Reduce a run of axes as the width of one image, in two stages if it is too long."""
    shape = f.shape(x)
    outer, inner = math.prod(shape[:first]), math.prod(shape[last + 1 :])
    left = math.prod(shape[first : last + 1])
    while True:
        side = next(n for n in range(min(left, _LONGEST_SIDE), 0, -1) if left % n == 0)
        side = left if side == 1 else side
        left //= side
        x = f.reduce(type, f.reshape(x, (1, outer * left, side, inner)), (2,))
        if left == 1:
            return x


def _as_image_reduction(f: Formula, op: Operator) -> int | None:
    x, given = op.inputs
    if not f.editor.is_constant(given) or not is_static(f, x):
        return None
    shape = list(f.shape(x))
    axes = sorted({int(axis) % len(shape) for axis in f.editor.data(given).stored().flat})
    is_image = len(shape) == len(f.shape(op.outputs[0])) == 4 and shape[0] == 1
    if is_image and axes == [2] and shape[2] <= _LONGEST_SIDE:
        return None
    for first in [axis for axis in axes if axis - 1 not in axes]:
        last = next(axis for axis in axes if axis >= first and axis + 1 not in axes)
        x = _reduced(f, op.type, x, first, last)
        shape[first : last + 1] = [1] * (last + 1 - first)
        x = x if last == axes[-1] else f.reshape(x, tuple(shape))
    return as_output(f, x, op) if axes else None


def _global_pool(f: Formula, op: Operator) -> int | None:
    x, window = op.inputs[0], (op.option("filter_height"), op.option("filter_width"))
    is_global = window == f.shape(x)[1:3] and f.shape(op.outputs[0])[1:3] == (1, 1)
    if not is_global or fused_activation(op) != "NONE" or not is_static(f, x):
        return None
    type = "MEAN" if op.type == "AVERAGE_POOL_2D" else "REDUCE_MAX"
    return f.reshape(_reduced(f, type, x, 1, 2), f.shape(op.outputs[0]))


def _least_as_greatest(f: Formula, op: Operator) -> int:
    negated = with_input(replace(op, type="REDUCE_MAX"), 0, f.times(op.inputs[0], -1))
    return f.times(again(f, negated), -1)


FORMS = by_type(
    {
        "ABS": (lambda f, op: _two_slopes(f, op.inputs[0], f.number_like(-1, op.inputs[0])),),
        "ADD_N": (lambda f, op: reduce(lambda a, b: f.emit("ADD", a, b), op.inputs),),
        "AVERAGE_POOL_2D MAX_POOL_2D": (_global_pool,),
        "DIV": (_by_reciprocal,),
        "GELU": (_gelu,),
        "HARD_SWISH": (_hard_swish,),
        "LEAKY_RELU": (_leaky_relu,),
        "MEAN REDUCE_MAX SUM": (_as_image_reduction,),
        "NEG": (lambda f, op: f.times(op.inputs[0], -1),),
        "POW": (_whole_power,),
        "PRELU": (lambda f, op: _two_slopes(f, *op.inputs),),
        "REDUCE_MIN": (_as_image_reduction, _least_as_greatest),
        "RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1": (_fused_clamp,),
        "SQUARE": (lambda f, op: f.emit("MUL", op.inputs[0], op.inputs[0]),),
        "SQUARED_DIFFERENCE": (_squared_difference,),
    }
)
