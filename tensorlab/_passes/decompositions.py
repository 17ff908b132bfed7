"""Operators that LiteRT lacks, as formulas in those it has. One row of `REWRITES` each.

A rewrite appends operators to a sketch; the last one's result becomes the operator's output.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tensorlab._core.editing import operator, with_input
from tensorlab._core.graph import Operator, QuantParams
from tensorlab._core.schema import enum_values
from tensorlab._formats.custom_options import decode_custom_options
from tensorlab._passes.builder import Sketch

Rewrite = Callable[[Sketch, Operator], object]

_BIAS_TYPES = {"uint8": "int32", "int8": "int32", "int16": "int64"}


def is_circle_only(op: Operator) -> bool:
    return enum_values("BuiltinOperator").get(op.type, 0) < 0


def _normalized(s: Sketch, x: int, axes: tuple[int, ...], op: Operator) -> int:
    """`x` over its root mean square, times the gain."""
    mean_square = s.reduce("MEAN", s.emit("MUL", x, x), axes)
    factor = s.emit("RSQRT", s.plus(mean_square, op.option("epsilon", 0.0)))
    return s.emit("MUL", s.emit("MUL", x, factor), op.inputs[1])


def _rms_norm(s: Sketch, op: Operator) -> None:
    x = op.inputs[0]
    scaled = _normalized(s, x, (len(s.shape(x)) - 1,), op)
    if op.input(2) >= 0:  # the first version of the operator had a bias
        s.emit("ADD", scaled, op.inputs[2])


def _instance_norm(s: Sketch, op: Operator) -> None:
    x, gain, bias = op.inputs
    axes: tuple[int, ...] = (1, 2)
    if len(s.shape(x)) == 3:  # ONE reads three axes as batch, channel and length
        axes, gain, bias = (2,), *(s.reshape(i, (s.tensors[i].count, 1)) for i in (gain, bias))
    centred = s.emit("SUB", x, s.reduce("MEAN", x, axes))
    s.activate(s.emit("ADD", _normalized(s, centred, axes, with_input(op, 1, gain)), bias), op)


def _rope(s: Sketch, op: Operator) -> None:
    x, sines, cosines = op.inputs
    width = s.shape(x)[-1]
    own = np.arange(width)
    partner = own ^ 1 if op.option("mode") == "GPT_J" else (own + width // 2) % width
    swapped = s.take(x, partner, len(s.shape(x)) - 1)
    turned = s.emit("MUL", swapped, s.constant(np.sign(own - partner)))
    s.emit("ADD", s.emit("MUL", x, cosines), s.emit("MUL", turned, sines))


def _gru(s: Sketch, op: Operator) -> None:
    x, state = op.inputs[0], op.inputs[5]
    width = s.shape(state)[-1]
    batch = s.tensors[state].count // width
    # ONE's kernels step along the first axis, and its passes leave `time_major` unset.
    time = 0 if op.option("time_major") or s.shape(x)[0] != batch else 1
    states = [s.reshape(state, (batch, width))]
    for step in range(s.shape(x)[time]):
        states.append(_gru_step(s, op, s.take(x, step, time), states[-1]))
    result, steps = states[-1], len(states) - 1
    if op.option("return_sequences"):
        shape = (batch, steps, width) if time else (steps, batch, width)
        result = s.emit("PACK", *states[1:], shape=shape, values_count=steps, axis=time)
    s.reshape(s.activate(result, op), s.shape(op.outputs[0]))


def _gru_step(s: Sketch, op: Operator, x: int, state: int) -> int:
    """Keras's cell: gates in the order update, reset, candidate, reset after the product."""
    batch, width = s.shape(state)

    def gates(operand: int, weight: int, bias: int) -> list[int]:
        joined = s.emit("FULLY_CONNECTED", operand, weight, bias, shape=(batch, 3 * width))
        return [s.take(joined, part, 1) for part in np.arange(3 * width).reshape(3, width)]

    new, old = gates(x, *op.inputs[1:3]), gates(state, *op.inputs[3:5])
    update, reset = (s.emit("LOGISTIC", s.emit("ADD", new[i], old[i])) for i in (0, 1))
    candidate = s.emit("TANH", s.emit("ADD", new[2], s.emit("MUL", reset, old[2])))
    return s.emit("ADD", candidate, s.emit("MUL", update, s.emit("SUB", state, candidate)))


def _divide(s: Sketch, op: Operator) -> None:
    """int64 by long division: each float32 estimate, a shade too low, settles 19 more bits."""
    a, b = op.inputs
    if s.tensors[a].dtype.name != "int64":
        s.keep(op)
        return
    s.emit("FLOOR_MOD", s.number_like(0, b), b)  # only here to fail on a zero divisor
    # Magnitudes are held negative, as the lowest int64 has no positive twin.
    rest, divisor = (s.emit("MINIMUM", x, s.emit("NEG", x)) for x in (a, b))
    rough_divisor = s.times(s.cast(divisor, "float32"), 1 + 2**-20)
    quotient = s.number_like(0, a)
    for _ in range(4):
        part = s.cast(s.emit("DIV", s.cast(rest, "float32"), rough_divisor), "int64")
        quotient = s.emit("ADD", quotient, part)
        rest = s.emit("SUB", rest, s.emit("MUL", part, divisor))
    last = s.cast(s.emit("LESS_EQUAL", rest, divisor, dtype="bool"), "int64")
    quotient = s.emit("ADD", quotient, last)
    for x in (a, b):
        quotient = s.emit("MUL", quotient, s.clamp(x, -1, 1))
    s.activate(quotient, op)


def _fully_connected(s: Sketch, op: Operator) -> None:
    """Undo ONE's shuffle, which stores each 16 rows column by column."""
    if op.option("weights_format") == "SHUFFLED16x1FLOAT32":
        rows, columns = s.shape(op.inputs[1])
        strips = s.reshape(op.inputs[1], (rows // 16, columns, 16))
        order = s.constant([0, 2, 1], "int32")
        plain = s.emit("TRANSPOSE", strips, order, shape=(rows // 16, 16, columns))
        op = with_input(op, 1, s.reshape(plain, (rows, columns)))
        op = replace(op, options={**(op.options or {}), "weights_format": "DEFAULT"})
    s.keep(op)


def _convolution(s: Sketch, op: Operator) -> None:
    """The bias is optional in circle, and not in LiteRT."""
    if op.input(2) < 0:
        x, weight = (s.tensors[index] for index in op.inputs[:2])
        channels = weight.shape[0 if op.type == "CONV_2D" else 3]
        bias = s.constant(np.zeros(channels), _BIAS_TYPES.get(x.dtype.name, x.dtype.name))
        if (
            x.quant
            and weight.quant
            and x.quant.scale is not None
            and weight.quant.scale is not None
        ):
            scale = x.quant.scale * weight.quant.scale
            s.update(bias, quant=QuantParams(scale, np.zeros(scale.size, np.int64)))
        op = with_input(op, 2, bias)
    s.keep(op)


def _erf(s: Sketch, op: Operator) -> None:
    """Abramowitz and Stegun's formula 7.1.26, which is as good as float32."""
    x = op.inputs[0]
    t = s.emit("DIV", s.number_like(1, x), s.plus(s.times(s.emit("ABS", x), 0.3275911), 1))
    series = s.times(t, 1.061405429)
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = s.emit("MUL", s.plus(series, coefficient), t)
    tail = s.emit("MUL", series, s.emit("EXP", s.times(s.emit("MUL", x, x), -1)))
    s.emit("MUL", s.emit("SUB", s.number_like(1, x), tail), s.emit("SIGN", x))


def _broadcast_to(s: Sketch, op: Operator) -> None:
    s.keep(replace(op, version=max(op.version, 2)))  # LiteRT has no version 1


def _twin(type: str, **attributes: str) -> Rewrite:
    """A custom operator that is a builtin one. `attributes` gives the source of each option."""

    def rewrite(s: Sketch, op: Operator) -> None:
        given = decode_custom_options(op.custom_options) if op.custom_options else {}
        options: dict[str, Any] = {ours: bool(given.get(key)) for ours, key in attributes.items()}
        if type == "SPLIT_V":
            options["num_splits"] = len(op.outputs)
            op = with_input(op, 1, s.constant(s.values(op.inputs[1]), "int32"))
        builtin = replace(operator(type, op.inputs, op.outputs, **options), origin=op.origin)
        REWRITES.get(type, Sketch.keep)(s, builtin)

    return rewrite


REWRITES: dict[str, Rewrite] = {
    "RMS_NORM": _rms_norm,
    "INSTANCE_NORM": _instance_norm,
    "ROPE": _rope,
    "GRU": _gru,
    "DIV": _divide,
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _convolution,
    "FULLY_CONNECTED": _fully_connected,
    "BROADCAST_TO": _broadcast_to,
    "CUSTOM:AddV2": _twin("ADD"),
    "CUSTOM:All": _twin("REDUCE_ALL", keep_dims="keep_dims"),
    "CUSTOM:BatchMatMulV2": _twin("BATCH_MATMUL", adjoint_lhs="adj_x", adjoint_rhs="adj_y"),
    "CUSTOM:BroadcastTo": _twin("BROADCAST_TO"),
    "CUSTOM:Erf": _erf,
    "CUSTOM:MatMul": _twin("BATCH_MATMUL", adjoint_lhs="transpose_a", adjoint_rhs="transpose_b"),
    "CUSTOM:SplitV": _twin("SPLIT_V"),
}
"""By the operator's label."""
