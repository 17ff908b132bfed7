"""Operators that LiteRT lacks, as formulas in those it has. One row of `REWRITES` each.

A rewrite writes a formula; the last one's result becomes the operator's output.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tensorlab._core.editing import operator, with_input
from tensorlab._core.graph import Operator, QuantParams
from tensorlab._core.quantization import accumulator_scale
from tensorlab._core.schema import enum_values
from tensorlab._formats.custom_options import decode_custom_options
from tensorlab._passes.formulas import Formula
from tensorlab._passes.rewrites.mediapipe import TRANSPOSE_BIAS, transposed_convolution

Rewrite = Callable[[Formula, Operator], object]

_BIAS_TYPES = {"uint8": "int32", "int8": "int32", "int16": "int64"}


def is_circle_only(op: Operator) -> bool:
    return enum_values("BuiltinOperator").get(op.type, 0) < 0


def _normalized(f: Formula, x: int, axes: tuple[int, ...], op: Operator) -> int:
    """`x` over its root mean square, times the gain."""
    mean_square = f.reduce("MEAN", f.emit("MUL", x, x), axes)
    factor = f.emit("RSQRT", f.plus(mean_square, op.option("epsilon", 0.0)))
    return f.emit("MUL", f.emit("MUL", x, factor), op.inputs[1])


def _rms_norm(f: Formula, op: Operator) -> None:
    x = op.inputs[0]
    scaled = _normalized(f, x, (len(f.shape(x)) - 1,), op)
    if op.input(2) >= 0:  # the first version of the operator had a bias
        f.emit("ADD", scaled, op.inputs[2])


def _instance_norm(f: Formula, op: Operator) -> None:
    x, gain, bias = op.inputs
    axes: tuple[int, ...] = (1, 2)
    if len(f.shape(x)) == 3:  # ONE reads three axes as batch, channel and length
        axes = (2,)
        gain, bias = (f.reshape(i, (f.editor.tensors[i].count, 1)) for i in (gain, bias))
    centred = f.emit("SUB", x, f.reduce("MEAN", x, axes))
    f.activate(f.emit("ADD", _normalized(f, centred, axes, with_input(op, 1, gain)), bias), op)


def _rope(f: Formula, op: Operator) -> None:
    x, sines, cosines = op.inputs
    width = f.shape(x)[-1]
    own = np.arange(width)
    partner = own ^ 1 if op.option("mode") == "GPT_J" else (own + width // 2) % width
    swapped = f.take(x, partner, len(f.shape(x)) - 1)
    turned = f.emit("MUL", swapped, f.constant(np.sign(own - partner)))
    f.emit("ADD", f.emit("MUL", x, cosines), f.emit("MUL", turned, sines))


def _gru(f: Formula, op: Operator) -> None:
    x, state = op.inputs[0], op.inputs[5]
    width = f.shape(state)[-1]
    batch = f.editor.tensors[state].count // width
    # ONE's kernels step along the first axis, and its passes leave `time_major` unset.
    time = 0 if op.option("time_major") or f.shape(x)[0] != batch else 1
    states = [f.reshape(state, (batch, width))]
    for step in range(f.shape(x)[time]):
        states.append(_gru_step(f, op, f.take(x, step, time), states[-1]))
    result, steps = states[-1], len(states) - 1
    if op.option("return_sequences"):
        shape = (batch, steps, width) if time else (steps, batch, width)
        result = f.emit("PACK", *states[1:], shape=shape, values_count=steps, axis=time)
    f.reshape(f.activate(result, op), f.shape(op.outputs[0]))


def _gru_step(f: Formula, op: Operator, x: int, state: int) -> int:
    """Keras's cell: gates in the order update, reset, candidate, reset after the product."""
    batch, width = f.shape(state)

    def gates(operand: int, weight: int, bias: int) -> list[int]:
        joined = f.emit("FULLY_CONNECTED", operand, weight, bias, shape=(batch, 3 * width))
        return [f.take(joined, part, 1) for part in np.arange(3 * width).reshape(3, width)]

    new, old = gates(x, *op.inputs[1:3]), gates(state, *op.inputs[3:5])
    update, reset = (f.emit("LOGISTIC", f.emit("ADD", new[i], old[i])) for i in (0, 1))
    candidate = f.emit("TANH", f.emit("ADD", new[2], f.emit("MUL", reset, old[2])))
    return f.emit("ADD", candidate, f.emit("MUL", update, f.emit("SUB", state, candidate)))


def _divide(f: Formula, op: Operator) -> None:
    """int64 by long division: each float32 estimate, a shade too low, settles 19 more bits."""
    a, b = op.inputs
    if f.editor.tensors[a].dtype.name != "int64":
        f.put(op)
        return
    f.emit("FLOOR_MOD", f.number_like(0, b), b)  # only here to fail on a zero divisor
    # Magnitudes are held negative, as the lowest int64 has no positive twin.
    rest, divisor = (f.emit("MINIMUM", x, f.emit("NEG", x)) for x in (a, b))
    rough_divisor = f.times(f.cast(divisor, "float32"), 1 + 2**-20)
    quotient = f.number_like(0, a)
    for _ in range(4):
        part = f.cast(f.emit("DIV", f.cast(rest, "float32"), rough_divisor), "int64")
        quotient = f.emit("ADD", quotient, part)
        rest = f.emit("SUB", rest, f.emit("MUL", part, divisor))
    last = f.cast(f.emit("LESS_EQUAL", rest, divisor, dtype="bool"), "int64")
    quotient = f.emit("ADD", quotient, last)
    for x in (a, b):
        quotient = f.emit("MUL", quotient, f.clamp(x, -1, 1))
    f.activate(quotient, op)


def _fully_connected(f: Formula, op: Operator) -> None:
    """Undo ONE's shuffle, which stores each 16 rows column by column."""
    if op.option("weights_format") == "SHUFFLED16x1FLOAT32":
        rows, columns = f.shape(op.inputs[1])
        strips = f.reshape(op.inputs[1], (rows // 16, columns, 16))
        order = f.constant([0, 2, 1], "int32")
        plain = f.emit("TRANSPOSE", strips, order, shape=(rows // 16, 16, columns))
        op = with_input(op, 1, f.reshape(plain, (rows, columns)))
        op = replace(op, options={**(op.options or {}), "weights_format": "DEFAULT"})
    f.put(op)


def _convolution(f: Formula, op: Operator) -> None:
    """The bias is optional in circle, and not in LiteRT."""
    if op.input(2) < 0:
        x, weight = (f.editor.tensors[index] for index in op.inputs[:2])
        channels = weight.shape[0 if op.type == "CONV_2D" else 3]
        bias = f.constant(np.zeros(channels), _BIAS_TYPES.get(x.dtype.name, x.dtype.name))
        first, second = (t.quant.scale if t.quant else None for t in (x, weight))
        if first is not None and second is not None:
            scale = accumulator_scale(first, second).astype(np.float32)
            f.editor.update(bias, quant=QuantParams(scale, np.zeros(scale.size, np.int64)))
        op = with_input(op, 2, bias)
    f.put(op)


def _erf(f: Formula, op: Operator) -> None:
    """Abramowitz and Stegun's formula 7.1.26, which is as good as float32."""
    x = op.inputs[0]
    t = f.emit("DIV", f.number_like(1, x), f.plus(f.times(f.emit("ABS", x), 0.3275911), 1))
    series = f.times(t, 1.061405429)
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = f.emit("MUL", f.plus(series, coefficient), t)
    tail = f.emit("MUL", series, f.emit("EXP", f.times(f.emit("MUL", x, x), -1)))
    f.emit("MUL", f.emit("SUB", f.number_like(1, x), tail), f.emit("SIGN", x))


def _broadcast_to(f: Formula, op: Operator) -> None:
    f.put(replace(op, version=max(op.version, 2)))  # LiteRT has no version 1


def _twin(type: str, **attributes: str) -> Rewrite:
    """A custom operator that is a builtin one. `attributes` gives the source of each option."""

    def rewrite(f: Formula, op: Operator) -> None:
        given = decode_custom_options(op.custom_options) if op.custom_options else {}
        options: dict[str, Any] = {ours: bool(given.get(key)) for ours, key in attributes.items()}
        if type == "SPLIT_V":
            options["num_splits"] = len(op.outputs)
            op = with_input(op, 1, f.constant(f.editor.data(op.inputs[1]).stored(), "int32"))
        builtin = replace(operator(type, op.inputs, op.outputs, **options), origin=op.origin)
        REWRITES.get(type, Formula.put)(f, builtin)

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
    TRANSPOSE_BIAS: transposed_convolution,
    "CUSTOM:Erf": _erf,
    "CUSTOM:MatMul": _twin("BATCH_MATMUL", adjoint_lhs="transpose_a", adjoint_rhs="transpose_b"),
    "CUSTOM:SplitV": _twin("SPLIT_V"),
}
"""By the operator's label."""
