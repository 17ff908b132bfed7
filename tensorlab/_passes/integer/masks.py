"""Attention masks and infinities, which would leave no steps for the values beside them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorlab._core.storage import ArrayValues
from tensorlab._ops.operators import rule_of
from tensorlab._passes.integer.draft import Draft
from tensorlab._passes.integer.layers import keep_float
from tensorlab._passes.integer.operands import own_range
from tensorlab._passes.integer.records import Range, Step

HUGE = 1e4
PASS_MASK = ("RESHAPE", "TRANSPOSE")
_APPLY_MASK = ("ADD", "SUB", "SELECT", "SELECT_V2")


class _Mask(NamedTuple):
    """A constant mask that is applied right before a softmax."""

    step: Step
    mask: int
    scores: int
    masked: list[int]
    """The result, and its copies on the way to the softmax."""
    softmax: Step


def defuse_masks(draft: Draft) -> None:
    """Make constant masks just deep enough. Any other mask stays float, with what it touches."""
    producers, readers = draft.producers(), draft.readers()
    softmaxes = [step for step in draft.steps if step.op.type == "SOFTMAX" and step.layer]
    sites: dict[int, list[_Mask]] = {}
    for softmax in softmaxes:
        if site := _constant_site(draft, softmax, producers):
            sites.setdefault(site.mask, []).append(site)
    for mask, found in sites.items():
        if len(found) == len(readers[mask]):
            _clamp(draft, mask, found)
    for softmax in softmaxes:
        draft.masks |= _mask_carriers(draft, softmax.op.inputs[0], producers)
    _spare_infinite(draft, draft.inputs)
    for step in draft.steps:
        if step.layer and (obstacle := _obstacle(draft, step)):
            keep_float(draft, step, obstacle)
        if not step.layer:
            _spare_infinite(draft, step.op.outputs)


def _spare_infinite(draft: Draft, floats: Iterable[int]) -> None:
    """Integer kernels saturate, but what QUANTIZE makes of an infinity is undefined."""
    draft.masks.update(i for i in draft.activations(floats) if _ends(draft, i).infinite)


def _ends(draft: Draft, index: int) -> Range:
    if draft.tensors[index].is_constant:
        return own_range(draft, index)
    return draft.ranges.get(index, Range(0, 0))


def _is_huge(draft: Draft, index: int) -> bool:
    low, high, infinite = _ends(draft, index)
    return infinite or max(-low, high) >= HUGE


def _constant_site(draft: Draft, softmax: Step, producers: Mapping[int, Step]) -> _Mask | None:
    masked = [softmax.op.inputs[0]]
    while (step := producers.get(masked[-1])) and step.op.type in PASS_MASK:
        masked.append(step.op.inputs[0])
    if not (step and step.layer and step.op.type in ("ADD", "SELECT", "SELECT_V2")):
        return None
    match list(draft.constants(step.op).values()), draft.activations(step.op.inputs):
        case [mask], [scores] if scores in draft.ranges and not _is_huge(draft, scores):
            if _is_huge(draft, mask) and draft.values(mask).real().max() < HUGE:
                return _Mask(step, mask, scores, masked, softmax)
    return None


def _clamp(draft: Draft, mask: int, sites: list[_Mask]) -> None:
    data = draft.values(mask)
    values = data.real()
    hidden = values <= -HUGE
    least, most = (float(end(values, where=~hidden, initial=0)) for end in (np.min, np.max))
    depths = []
    for site in sites:
        scores = draft.ranges[site.scores]
        floor = scores.low + least - _margin(draft, site.softmax)
        draft.ranges.update(dict.fromkeys(site.masked, Range(floor, scores.high + most)))
        depths.append(floor - scores.high if site.step.op.type == "ADD" else floor)
    depth = np.float32(min(depths))
    draft.set_values(mask, replace(data, values=ArrayValues(np.where(hidden, depth, values))))
    draft.ranges.pop(mask)
    reason = f"an attention mask: {values.min():.3g} became {depth:.3g}, which hides as well"
    draft.report(mask, "clamped", reason)


def _margin(draft: Draft, softmax: Step) -> float:
    """How far below all scores a row's masked places must lie to weigh under half a step."""
    assert softmax.layer
    row = max(draft.tensors[softmax.op.inputs[0]].shape[-1:], default=1)
    beta: float = softmax.op.option("beta") or 1.0
    return math.log(2 * max(row, 1) * 2**softmax.layer.activations.bits) / beta


def _mask_carriers(draft: Draft, start: int, producers: Mapping[int, Step]) -> set[int]:
    """The huge tensors that lead to `start`, if somewhere they are laid over ordinary scores."""
    found: set[int] = set()
    pending, applied = [start] if _is_huge(draft, start) else [], False
    while pending:
        found.add(index := pending.pop())
        if (step := producers.get(index)) is None:
            continue
        operands = set(filter(draft.is_float, step.op.inputs))
        huge = {operand for operand in operands if _is_huge(draft, operand)}
        applied |= step.op.type in _APPLY_MASK and 0 < len(huge) < len(operands)
        if rule_of(step.op).copies or rule_of(step.op).flow == "broadcast":
            pending += huge - found
    return found if applied else set()


def _obstacle(draft: Draft, step: Step) -> str | None:
    for index in step.op.inputs + step.op.outputs:
        if index in draft.masks:
            return f"{draft.name(index)!r} holds an attention mask or infinities, beyond any scale"
    # Merged constants take the grid of the result, and weights are checked as they are rounded.
    if not (rule_of(step.op).merges or rule_of(step.op).affine):
        for index in draft.constants(step.op).values():
            if own_range(draft, index).infinite:
                return f"{draft.name(index)!r} holds values that no scale can cover"
    return None
