"""Attention masks and infinities, which would leave no steps for the values beside them."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorlab._core.storage import ArrayValues
from tensorlab._ops.operators import rule_of
from tensorlab._passes.context import Context, Range
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.integer.operands import own_range
from tensorlab._passes.integer.precisions import keep_float

HUGE = 1e4
PASS_MASK = ("RESHAPE", "TRANSPOSE")
_CLAMPED = ("ADD", "SELECT", "SELECT_V2")
_APPLY_MASK = (*_CLAMPED, "SUB")


class _Mask(NamedTuple):
    """A constant mask that is applied right before a softmax."""

    node: Node
    mask: int
    scores: int
    masked: list[int]
    """The result, and its copies on the way to the softmax."""
    softmax: Node


def defuse_masks(editor: Editor, context: Context) -> None:
    """Make constant masks just deep enough. Any other mask stays float, with what it touches."""
    softmaxes = [node for node in editor.nodes("SOFTMAX") if node in context.precisions]
    sites: dict[int, list[_Mask]] = {}
    for softmax in softmaxes:
        if site := _constant_site(editor, context, softmax):
            sites.setdefault(site.mask, []).append(site)
    for mask, found in sites.items():
        if len(found) == len(editor.readers(mask)):
            _clamp(editor, context, mask, found)
    for softmax in softmaxes:
        context.masks |= _mask_carriers(editor, context, softmax.op.inputs[0])
    _spare_infinite(editor, context, editor.inputs)
    for node in editor.nodes():
        if node in context.precisions and (obstacle := _obstacle(editor, context, node)):
            keep_float(editor, context, node, obstacle)
        if node not in context.precisions:
            _spare_infinite(editor, context, node.op.outputs)


def _spare_infinite(editor: Editor, context: Context, floats: Iterable[int]) -> None:
    """Integer kernels saturate, but what QUANTIZE makes of an infinity is undefined."""
    context.masks.update(
        i for i in editor.activations(floats) if _ends(editor, context, i).infinite
    )


def _ends(editor: Editor, context: Context, index: int) -> Range:
    if editor.tensors[index].is_constant:
        return own_range(editor, context, index)
    return context.ranges.get(index, Range(0, 0))


def _is_huge(editor: Editor, context: Context, index: int) -> bool:
    low, high, infinite = _ends(editor, context, index)
    return infinite or max(-low, high) >= HUGE


def _constant_site(editor: Editor, context: Context, softmax: Node) -> _Mask | None:
    masked = [softmax.op.inputs[0]]
    while (node := editor.producer(masked[-1])) and node.op.type in PASS_MASK:
        masked.append(node.op.inputs[0])
    if not (node and node in context.precisions and node.op.type in _CLAMPED):
        return None
    match list(editor.float_constants(node).values()), editor.activations(node.op.inputs):
        case [mask], [scores] if scores in context.ranges and not _is_huge(editor, context, scores):
            if _is_huge(editor, context, mask) and editor.data(mask).real().max() < HUGE:
                return _Mask(node, mask, scores, masked, softmax)
    return None


def _clamp(editor: Editor, context: Context, mask: int, sites: list[_Mask]) -> None:
    data = editor.data(mask)
    values = data.real()
    hidden = values <= -HUGE
    least, most = (float(end(values, where=~hidden, initial=0)) for end in (np.min, np.max))
    depths = []
    for site in sites:
        scores = context.ranges[site.scores]
        floor = scores.low + least - _margin(editor, context, site.softmax)
        context.ranges.update(dict.fromkeys(site.masked, Range(floor, scores.high + most)))
        depths.append(floor - scores.high if site.node.op.type == "ADD" else floor)
    depth = np.float32(min(depths))
    editor.store(mask, replace(data, values=ArrayValues(np.where(hidden, depth, values))))
    context.ranges.pop(mask)
    reason = f"an attention mask: {values.min():.3g} became {depth:.3g}, which hides as well"
    editor.report(mask, "clamped", reason)


def _margin(editor: Editor, context: Context, softmax: Node) -> float:
    """How far below all scores a row's masked places must lie to weigh under half a step."""
    row = max(editor.shape(softmax.op.inputs[0])[-1:], default=1)
    beta: float = softmax.op.option("beta") or 1.0
    return math.log(2 * max(row, 1) * 2 ** context.precisions[softmax].activations.bits) / beta


def _mask_carriers(editor: Editor, context: Context, start: int) -> set[int]:
    """The huge tensors that lead to `start`, if somewhere they are laid over ordinary scores."""
    found: set[int] = set()
    pending, applied = [start] if _is_huge(editor, context, start) else [], False
    while pending:
        found.add(index := pending.pop())
        if (node := editor.producer(index)) is None:
            continue
        operands = set(filter(editor.is_float, node.op.inputs))
        huge = {operand for operand in operands if _is_huge(editor, context, operand)}
        applied |= node.op.type in _APPLY_MASK and 0 < len(huge) < len(operands)
        if rule_of(node.op).copies or rule_of(node.op).flow == "broadcast":
            pending += huge - found
    return found if applied else set()


def _obstacle(editor: Editor, context: Context, node: Node) -> str | None:
    for index in node.op.inputs + node.op.outputs:
        if index in context.masks:
            return f"{editor.name(index)!r} holds an attention mask or infinities, beyond any scale"
    # Merged constants take the grid of the result, and weights are checked as they are rounded.
    if not (rule_of(node.op).merges or rule_of(node.op).affine):
        for index in editor.float_constants(node).values():
            if own_range(editor, context, index).infinite:
                return f"{editor.name(index)!r} holds values that no scale can cover"
    return None
