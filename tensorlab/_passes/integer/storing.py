"""Writing the decisions into the subgraph's tensors and operators."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.editing import with_input
from tensorlab._core.storage import Blob, Values
from tensorlab._formats import constants
from tensorlab._passes.integer.draft import Draft
from tensorlab._passes.integer.records import Step

Place = tuple[Step, int]

_FEW_STEPS = 16


def store_grids(draft: Draft) -> None:
    for index, grid in draft.grids.items():
        quant, reason = (
            constants.params_of(grid.quantization),
            f"{grid.dtype}, {draft.origins[index]}",
        )
        low, high, _ = draft.ranges[index]
        if 0 < (steps := (high - low) / grid.scale) < _FEW_STEPS:
            # Nothing else in the file would show that the grid is far too coarse for the values.
            quant = replace(
                quant, min=np.array([low], np.float32), max=np.array([high], np.float32)
            )
            reason += f"; its own range spans only {steps:.1f} steps"
        draft.update(index, dtype=grid.dtype, quant=quant)
        draft.report(index, "quantized", reason)


def store_constants(draft: Draft, blobs: dict[Values, Blob | None]) -> None:
    """Store each form that a constant is needed in. The first keeps the tensor; float comes first.

    `blobs` holds what has been packed so far, in any subgraph.
    """
    forms: dict[int, dict[object, list[Place]]] = defaultdict(dict)
    taken = set(draft.outputs)
    for step in draft.steps:
        for position, index in draft.constants(step.op).items():
            if data := step.constants.get(position):
                form = (data.dtype, data.quantization)
                forms[index].setdefault(form, []).append((step, position))
            else:
                taken.add(index)
    for index, by_form in forms.items():
        original = draft.tensors[index]
        for places in by_form.values():
            step, position = places[0]
            home = draft.add(original) if index in taken else index
            taken.add(index)
            if home != index:
                reader = f"{step.op.type} {draft.name(step.op.outputs[0])!r}"
                reason = f"from {original.name!r}, since {reader} needs other parameters"
                draft.report(home, "split", reason)
            _store(draft, home, step.constants[position], blobs)
            for step, position in places:
                step.op = with_input(step.op, position, home)


def _store(draft: Draft, index: int, data: TensorData, blobs: dict[Values, Blob | None]) -> None:
    assert data.quantization
    constants.store(draft, index, data)
    draft.update(index, data=blobs.setdefault(data.values, draft.tensors[index].data))
    change = "quantized", f"{data.dtype}, a scale per {data.quantization.granularity}"
    settled = draft.request.settled.get((draft.number, index))
    if settled and (not settled.data or settled.data.dtype == data.dtype):
        change = settled.change
    draft.report(index, *change)
