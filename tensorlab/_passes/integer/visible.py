"""Cutting each range to the part that the tensor's readers can tell apart.

A RELU gives the same for all negative values, so its input needs no steps below zero.
"""

import math
from collections.abc import Callable

import numpy as np

from tensorlab._ops.operators import fused_activation
from tensorlab._passes.context import Context
from tensorlab._passes.editor import Editor, Node

Interval = tuple[float, float]
EVERYTHING = (-math.inf, math.inf)

CLAMPS: dict[str, Interval] = {
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}
_TAILS: dict[str, Callable[[float], Interval]] = {
    # Beyond these ends the function is within 1 / n of its limit, relative to its own span.
    "LOGISTIC": lambda n: (-math.log(n), math.log(n)),
    "TANH": lambda n: (-math.log(n) / 2, math.log(n) / 2),
    "ELU": lambda n: (-math.log(n), math.inf),
    "GELU": lambda n: (-math.sqrt(2 * math.log(n / 0.17 / math.sqrt(2 * math.pi))), math.inf),
    "SILU": lambda n: (-math.log(n / 0.278 * 1.3 * math.log(n / 0.278)), math.inf),
}
_KEEP_ORDER = {
    *("BATCH_TO_SPACE_ND", "CONCATENATION", "DEPTH_TO_SPACE", "EXPAND_DIMS", "MAX_POOL_2D", "PACK"),
    *("PAD", "REDUCE_MAX", "REDUCE_MIN", "RESHAPE", "SLICE", "SPACE_TO_DEPTH", "SPLIT", "SPLIT_V"),
    *("SQUEEZE", "STRIDED_SLICE", "TRANSPOSE", "UNPACK", "QUANTIZE", "DEQUANTIZE"),
}
"""Clipping before one of these is the same as clipping after it."""
_LARGEST_OPERAND = 1 << 16


def cut_ranges(editor: Editor, context: Context) -> None:
    if not (context.target.cuts_ranges or context.request.cut_ranges):
        return
    bits = {node: precision.activations.bits for node, precision in context.precisions.items()}
    for index, (low, high) in _visible(editor, bits.get).items():
        seen, maker = context.ranges.get(index), editor.producer(index)
        is_trained = (editor.number, index) in context.request.inherited.ranges
        if seen is None or maker not in bits or is_trained:
            continue
        # A zero point is a whole number, which moves the grid's ends by up to half a step.
        span = min(high, max(seen.high, 0)) - max(low, min(seen.low, 0))
        slack = span / 2 ** bits[maker]
        low = max(seen.low, low - slack if low < 0 else 0)
        high = min(seen.high, high + slack if high > 0 else 0)
        if low < high and (low, high) != seen[:2]:
            context.ranges[index] = seen._replace(low=low, high=high)
            context.cut.add(index)


def visible_ranges(editor: Editor, bits: int = 8) -> dict[int, Interval]:
    """For the tensors that may be clipped: the ends beyond which no reader's result changes.

    A result counts as unchanged if it moves by under half a step, at so many bits.
    """
    return _visible(editor, lambda node: bits)


def _visible(editor: Editor, bits_of: Callable[[Node], int | None]) -> dict[int, Interval]:
    found: dict[int, Interval] = dict.fromkeys(editor.outputs, EVERYTHING)
    for node in reversed(editor.nodes()):
        after = _union(*(found.get(index, EVERYTHING) for index in node.op.outputs))
        if any(editor.has(i) and editor.tensors[i].is_variable for i in node.op.inputs):
            found |= dict.fromkeys(node.op.outputs, EVERYTHING)  # it is also the next step's state
        for index in node.op.inputs:
            if editor.has(index) and not editor.is_constant(index):
                seen = _seen_by(editor, node, index, after, bits_of(node))
                found[index] = _union(seen, found.get(index, seen))
    return {index: ends for index, ends in found.items() if ends != EVERYTHING}


def _union(*intervals: Interval) -> Interval:
    lows, highs = zip(*intervals or [EVERYTHING], strict=True)
    return min(lows), max(highs)


def _within(ends: Interval, clamp: Interval) -> Interval:
    low, high = (min(max(end, clamp[0]), clamp[1]) for end in ends)
    return low, high


def _seen_by(editor: Editor, node: Node, index: int, after: Interval, bits: int | None) -> Interval:
    """What a node sees of one input, if its own readers see `after` of its output."""
    kind, fused = node.op.type, fused_activation(node.op)
    if fused != "NONE":
        after = _within(after, CLAMPS[fused]) if fused in CLAMPS else EVERYTHING
    if kind in CLAMPS:
        return _within(after, CLAMPS[kind])
    if kind in _KEEP_ORDER:
        return after
    if kind == "HARD_SWISH":
        return -3, math.inf
    if kind == "MUL" and fused == "NONE" and (gate := _gate_of(editor, node, index)):
        low = _TAILS["SILU"](2 ** (bits + 1))[0] if bits else -math.inf
        return low if gate == "LOGISTIC" else -3, math.inf
    if kind in _TAILS:  # a float result has no steps to hide the tail in
        return _TAILS[kind](2 ** (bits + 1)) if bits else EVERYTHING
    if kind in ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM"):
        return _through_constant(editor, node, index, after)
    return EVERYTHING


def _gate_of(editor: Editor, node: Node, index: int) -> str | None:
    """How a MUL gates a tensor by itself: `x * LOGISTIC(x)`, or `x * RELU6(x + 3)`."""
    others = [i for i in node.op.inputs if i != index]
    if len(others) != 1 or not (gate := editor.producer(others[0])):
        return None
    if gate.op.type == "LOGISTIC" and gate.op.inputs == (index,):
        return "LOGISTIC"
    if (gate.op.type, fused_activation(gate.op)) == ("ADD", "RELU6") and index in gate.op.inputs:
        terms = [editor.data(i).real() for i in editor.float_constants(gate).values()]
        return "RELU6" if terms and (terms[0] == 3).all() else None
    return None


def _through_constant(editor: Editor, node: Node, index: int, after: Interval) -> Interval:
    kind, constants = node.op.type, editor.float_constants(node)
    if len(constants) != 1 or (after == EVERYTHING and kind not in ("MAXIMUM", "MINIMUM")):
        return EVERYTHING
    ((position, constant),) = constants.items()
    if not 0 < editor.tensors[constant].count <= _LARGEST_OPERAND:
        return EVERYTHING
    values, ends = editor.data(constant).real(dtype=np.float64).ravel(), np.array(after)[:, None]
    if not np.isfinite(values).all() or (kind == "MUL" and not values.all()):
        return EVERYTHING
    if kind in ("MAXIMUM", "MINIMUM"):
        clamp = (values.min(), math.inf) if kind == "MAXIMUM" else (-math.inf, values.max())
        return _within(after, clamp)
    if kind == "SUB":
        before = ends + values if position else values - ends
    else:
        before = ends / values if kind == "MUL" else ends - values
    return float(before.min()), float(before.max())
