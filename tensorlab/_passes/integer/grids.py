"""Giving each integer activation its scale and zero point, in ONE's order of steps."""

import math
from collections.abc import Mapping

import numpy as np

from tensorlab._core.editing import with_input
from tensorlab._core.graph import ABSENT
from tensorlab._ops.operators import rule_of
from tensorlab._passes.integer import operands
from tensorlab._passes.integer.conversions import convert
from tensorlab._passes.integer.draft import Draft
from tensorlab._passes.integer.records import Step, TensorGrid

_LARGEST_MULTIPLIER = 255
"""XNNPACK refuses a kernel that would multiply its integer sums by 256 or more."""


def grids_from_ranges(draft: Draft) -> None:
    for index, dtype in draft.types.items():
        ends = draft.ranges[index]
        origin = f"from the range {ends.low:.4g} to {ends.high:.4g}"
        _set(draft, index, draft.rules.grid(ends, dtype), origin)


def propagate_backward(draft: Draft) -> None:
    """Last operator first, hand the output's grid to the inputs that nothing else reads."""
    readers, producers = draft.readers(), draft.producers()
    imposed: set[int] = set()
    for step in reversed(draft.steps):
        if not (step.layer and (outputs := draft.activations(step.op.outputs))):
            continue
        if not draft.rules.passes_backward(step.op, outputs[0] in imposed):
            continue
        if _pads_with_lowest(draft, step):
            continue
        for index in draft.activations(step.op.inputs):
            has_siblings = index in producers and len(producers[index].op.outputs) > 1
            if len(readers[index]) == 1 and index not in draft.outputs and not has_siblings:
                _share(draft, index, outputs[0], step)
                imposed.add(index)


def propagate_forward(draft: Draft) -> None:
    """First operator first, settle the grids of the outputs, and quantize the constants."""
    producers = draft.producers()
    steps, draft.steps = draft.steps, []
    for step in steps:
        if step.converts:
            _settle_conversion(draft, step, producers)
        elif step.layer:
            _settle_layer(draft, step)
        draft.steps.append(step)


def _set(draft: Draft, index: int, grid: TensorGrid, origin: str) -> None:
    draft.grids[index] = grid._replace(scale=float(np.float32(grid.scale)))
    draft.origins[index] = origin


def _share(
    draft: Draft, index: int, source: int, step: Step, grid: TensorGrid | None = None
) -> None:
    grid = grid or draft.grids[source]
    if grid != draft.grids.get(index):
        origin = f"with the parameters of {draft.name(source)!r}, across {step.op.type}"
        _set(draft, index, grid, origin)


def _pads_with_lowest(draft: Draft, step: Step) -> bool:
    filler = draft.constants(step.op).get(2) if step.op.type == "PADV2" else None
    return filler is not None and operands.own_range(draft, filler).infinite


def _settle_layer(draft: Draft, step: Step) -> None:
    op, outputs = step.op, draft.activations(step.op.outputs)
    forward = draft.rules.passes_forward(op) or _pads_with_lowest(draft, step)
    if forward and not rule_of(op).merges:
        operands.quantize_constants(draft, step)
        position = next(at for at, index in enumerate(op.inputs) if draft.is_float(index))
        for output in outputs:
            grid = operands.grid_at(draft, step, position)
            _share(draft, output, op.inputs[position], step, grid)
    elif draft.rules.passes_backward(op, imposed=False):
        if forward:
            _align_inputs(draft, step, outputs[0])
        operands.quantize_onto(draft, step, draft.grids[outputs[0]])
    else:
        operands.quantize_constants(draft, step)
        for output in outputs:
            if not _apply_own_rule(draft, output, step):
                _limit_multiplier(draft, output, step)


def _align_inputs(draft: Draft, step: Step, output: int) -> None:
    """Give a merge one grid: the one its inputs agree on, or else its output's."""
    inputs = draft.activations(step.op.inputs)
    fits = not draft.constants(step.op) or _pads_with_lowest(draft, step)
    if fits and len({draft.grids[index] for index in inputs}) == 1:
        _share(draft, output, inputs[0], step)
        return
    for position, index in enumerate(step.op.inputs):
        if index in inputs and draft.grids[index] != draft.grids[output]:
            reader = f"{step.op.type}, whose inputs must agree"
            copy = convert(draft, index, draft.types[index], reader)
            _share(draft, copy, output, step)
            step.op = with_input(step.op, position, copy)


def _apply_own_rule(draft: Draft, index: int, step: Step) -> bool:
    """Apply what an operator demands of its output, and say whether it demands anything."""
    grid = draft.grids[index]
    if fixed := draft.rules.fixed_grid(step.op, grid.dtype):
        _set(draft, index, fixed, f"with the parameters that {step.op.type} fixes")
    elif draft.rules.own_rule(step.op).whole_scale:
        whole = grid._replace(scale=max(1, math.floor(grid.scale + 0.5)))
        _set(draft, index, whole, f"with a whole scale, since {step.op.type} gives whole numbers")
    else:
        return False
    return True


def _limit_multiplier(draft: Draft, output: int, step: Step) -> None:
    """Widen a nearly constant output, whose scale would be too fine for the kernel to reach."""
    if affine := rule_of(step.op).affine:
        weight = step.constants[affine[1]].quantization
        assert weight
        unit = operands.grid_at(draft, step, affine[0]).scale * float(weight.scale.max())
    elif step.op.type in ("ADD", "SUB") and draft.rules.target == "litert":
        unit = max(operands.grid_at(draft, step, position).scale for position in (0, 1))
    else:
        return
    if draft.grids[output].scale < (least := unit / _LARGEST_MULTIPLIER):
        origin = f"with a scale widened to {least:.4g}, the finest that {step.op.type} can give"
        _set(draft, output, draft.grids[output]._replace(scale=least), origin)


def _settle_conversion(draft: Draft, step: Step, producers: Mapping[int, Step]) -> None:
    source, copy = step.op.inputs[0], step.op.outputs[0]
    if source not in draft.grids or copy not in draft.grids:
        return
    held, wanted = draft.grids[source], draft.grids[copy].dtype
    if held.dtype.bits == wanted.bits and copy in draft.outputs:
        shifted = held.zero_point + wanted.limits[0] - held.dtype.limits[0]
        _share(draft, copy, source, step, TensorGrid(wanted, held.scale, shifted))
    elif draft.rules.target == "one":
        while (maker := producers.get(source)) and draft.rules.passes_forward(maker.op):
            source = next(filter(draft.is_float, maker.op.inputs), ABSENT)
        if maker and maker.layer:
            _apply_own_rule(draft, copy, maker)
