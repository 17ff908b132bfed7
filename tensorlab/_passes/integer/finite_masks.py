"""Making attention masks just deep enough, so that they leave steps for the scores.

A mask starts as a huge constant. It is selected or multiplied by a flag, rearranged, and added to
scores on its way to a softmax. Integer scores saturate at the ends of their range, so a depth that
hides at those ends hides for every input.
"""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from tensorlab._core.storage import ArrayValues
from tensorlab._ops.operators import fused_activation, rule_of
from tensorlab._passes.context import Context, Range
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.integer.operands import own_range

HUGE = 1e4
_FLOAT_MARGIN = 1e3
"""For a softmax that stays float, whose scores do not saturate."""
_ARITHMETIC = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply}
_MOST_FLAG_STEPS = 16


class _Masked(NamedTuple):
    """The range of a tensor's ordinary values, and on which side of it the hidden ones lie."""

    low: float
    high: float
    side: int = 0
    constants: frozenset[int] = frozenset()
    """Those that its hidden values come from."""

    def times(self, factor: float) -> "_Masked":
        low, high = sorted((self.low * factor, self.high * factor))
        return _Masked(low, high, self.side * int(np.sign(factor)), self.constants)


def ends_of(editor: Editor, context: Context, index: int) -> Range:
    if editor.tensors[index].is_constant:
        return own_range(editor, context, index)
    return context.ranges.get(index, Range(0, 0))


def is_huge(editor: Editor, context: Context, index: int) -> bool:
    low, high, infinite = ends_of(editor, context, index)
    return infinite or max(-low, high) >= HUGE


def make_masks_finite(editor: Editor, context: Context) -> None:
    if any(node in context.precisions for node in editor.nodes("SOFTMAX")):
        _Masks(editor, context).make_finite()


class _Masks:
    def __init__(self, editor: Editor, context: Context) -> None:
        self._editor, self._context = editor, context
        self._found: dict[int, _Masked] = {}
        self._flags: dict[int, Range] = {}
        nodes, wanted = [], set[int]()
        for node in reversed(editor.nodes()):
            if node.op.type == "SOFTMAX":
                wanted.add(node.op.inputs[0])
            elif _may_carry(node) and wanted.intersection(node.op.outputs):
                wanted.update(node.op.inputs)
                nodes.append(node)
        self._nodes = [node for node in reversed(nodes) if self._follow(node)]

    def make_finite(self) -> None:
        editor, context = self._editor, self._context
        depths = self._depths(self._usable())
        for index, depth in depths.items():
            low, high, side, _ = self._found[index]
            if editor.is_constant(index):
                self._clamp(index, np.float32(side * depth))
            else:
                context.ranges[index] = Range(*((-depth, high) if side < 0 else (low, depth)))
        for index, (low, high, _) in self._flags.items():  # the samples may have masked nothing
            seen = context.ranges.get(index, Range(0, 0))
            context.ranges[index] = Range(min(low, seen.low), max(high, seen.high))

    def _of(self, index: int) -> _Masked | None:
        """None for huge values whose source is not known."""
        editor = self._editor
        if index in self._found:
            return self._found[index]
        if not is_huge(editor, self._context, index):
            return _Masked(*ends_of(editor, self._context, index)[:2])
        if not editor.is_constant(index):
            return None
        values = editor.data(index).real()
        ordinary = np.abs(values) < HUGE
        sides = np.unique(np.sign(values[~ordinary]))
        if sides.size != 1 or np.isnan(sides[0]):
            return None
        low, high = (float(end(values, where=ordinary, initial=0)) for end in (np.min, np.max))
        self._found[index] = _Masked(low, high, int(sides[0]), frozenset([index]))
        return self._found[index]

    def _follow(self, node: Node) -> bool:
        """Whether the node hands a mask on."""
        floats = list(filter(self._editor.is_float, node.op.inputs))
        operands = [each for each in map(self._of, floats) if each]
        if len(operands) < len(floats) or not any(each.side for each in operands):
            return False
        constants = frozenset().union(*(each.constants for each in operands))
        if node.op.type == "MUL":
            result = self._multiplied(node)
        else:
            if node.op.type == "SUB":
                operands[1] = operands[1].times(-1)
            lows, highs, sides, _ = zip(*operands, strict=True)
            is_sum = node.op.type in _ARITHMETIC
            ends = (sum(lows), sum(highs)) if is_sum else (min(lows), max(highs))
            side, *others = set(sides) - {0}
            is_lost = others or (node.op.type, side) in (("MAXIMUM", -1), ("MINIMUM", 1))
            result = None if is_lost else _Masked(*ends, side, constants)
        if result:
            self._found |= dict.fromkeys(self._editor.activations(node.op.outputs), result)
        return result is not None

    def _multiplied(self, node: Node) -> _Masked | None:
        mask, other = sorted(node.op.inputs, key=lambda index: index not in self._found)
        masked, factors = self._found[mask], self._values(other) - {0}
        if len(factors) != 1 or other in self._found:
            return None
        masked = masked.times(*factors)
        return masked._replace(low=min(masked.low, 0), high=max(masked.high, 0))

    def _values(self, index: int, steps: int = _MOST_FLAG_STEPS) -> set[float]:
        """All that a number, or a flag such as `1 - CAST(mask)`, can hold. Empty if not known."""
        editor, found = self._editor, set[float]()
        if editor.is_constant(index):
            return set(np.unique(editor.data(index).real()).tolist()[:3])
        if not (steps and (node := editor.producer(index))):
            return found
        op, seen = node.op, self._context.ranges.get(index, Range(0, 0))
        if op.type == "CAST" and editor.tensors[op.inputs[0]].dtype.kind != "float":
            found = {0, 1} if 0 <= seen.low <= seen.high <= 1 else found
        elif op.type in _ARITHMETIC and _may_carry(node):
            pairs = product(*(self._values(i, steps // 2) for i in op.inputs))
            found = {float(_ARITHMETIC[op.type](a, b)) for a, b in pairs}
        elif _may_carry(node) and not rule_of(op).merges:
            found = self._values(next(filter(editor.is_float, op.inputs)), steps - 1)
            found = found | {0} if found and op.type == "PAD" else found
        if 0 < len(found) < 3:
            self._flags[index] = Range(min(found), max(found))
        return found if len(found) < 3 else set()

    def _usable(self) -> list[Node]:
        """The softmaxes whose masks serve nothing but softmaxes, one of them an integer one."""
        editor, carriers = self._editor, set(self._nodes)
        groups: list[set[int]] = []
        for masked in self._found.values():
            joined = set(masked.constants).union(*(g for g in groups if g & masked.constants))
            groups = [*(group for group in groups if not group & joined), joined]
        usable = []
        for group in groups:
            tensors = [i for i, masked in self._found.items() if masked.constants & group]
            ends = {(i, n) for i in tensors for n in editor.readers(i) if n not in carriers}
            if (
                all(self._is_softmax(node) and self._found[i].side < 0 for i, node in ends)
                and any(node in self._context.precisions for _, node in ends)
                and set(editor.outputs).isdisjoint(tensors)
            ):
                usable += [node for _, node in ends]
        return usable

    @staticmethod
    def _is_softmax(node: Node) -> bool:
        return node.op.type == "SOFTMAX" and node.op.option("beta", 1.0) > 0

    def _depths(self, softmaxes: list[Node]) -> dict[int, float]:
        """How far from zero each tensor's hidden values must lie."""
        depths: dict[int, float] = {}

        def need(index: int, depth: float) -> None:
            if index in self._found:
                depths[index] = max(depths.get(index, 0), depth)

        for node in softmaxes:
            (index,) = node.op.inputs
            need(index, self._margin(node) - min(self._found[index].low, 0))
        for node in reversed(self._nodes):
            if not (asked := [depths[i] for i in node.op.outputs if i in depths]):
                continue
            op, depth = node.op, max(asked)
            for index, other in zip(op.inputs, reversed(op.inputs), strict=True):
                if index not in self._found or op.type not in _ARITHMETIC:
                    need(index, depth)
                elif op.type == "MUL":
                    need(index, depth / max(map(abs, self._values(other))))
                else:  # the other operand may push a hidden value back by its whole range
                    pushing = self._of(other)
                    assert pushing
                    sign = -1 if op.type == "SUB" else 1
                    need(index, depth + max(pushing.times(-sign * self._found[index].side).high, 0))
        return depths

    def _margin(self, softmax: Node) -> float:
        """How far below all scores a row's masked places must lie to weigh under half a step."""
        beta: float = softmax.op.option("beta", 1.0)
        if not (precision := self._context.precisions.get(softmax)):
            return _FLOAT_MARGIN / beta
        row = max(self._editor.shape(softmax.op.inputs[0])[-1:], default=1)
        return math.log(2 * max(row, 1) * 2**precision.activations.bits) / beta

    def _clamp(self, index: int, value: np.float32) -> None:
        data = self._editor.data(index)
        values = data.real()
        finite = np.where(np.abs(values) < HUGE, values, value)
        self._editor.store(index, replace(data, values=ArrayValues(finite)))
        self._context.ranges.pop(index)
        old = values.flat[np.abs(values).argmax()]
        reason = f"an attention mask: {old:.3g} became {value:.3g}, which hides as well"
        self._editor.report(index, "clamped", reason)


def _may_carry(node: Node) -> bool:
    op = node.op
    passes = op.type in _ARITHMETIC or (rule_of(op).copies and not op.type.startswith("REDUCE"))
    return passes and fused_activation(op) == "NONE" and op.type not in ("MAX_POOL_2D", "TOPK_V2")
