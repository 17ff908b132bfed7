"""Writing the decisions into the subgraph's tensors and operators."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._formats.scales import params_of
from tensorlab._passes.context import Context
from tensorlab._passes.editor import Editor, Node
from tensorlab._targets import Kernel

Place = tuple[Node, int]

FEW_STEPS = 16


def store_grids(editor: Editor, context: Context) -> None:
    for index, grid in context.grids.items():
        quant, reason = params_of(grid.quantization), f"{grid.dtype}, {context.origins[index]}"
        low, high, _ = context.ranges[index]
        if 0 < (steps := (high - low) / grid.scale) < FEW_STEPS:
            # Nothing else in the file would show that the grid is far too coarse for the values.
            quant = replace(
                quant, min=np.array([low], np.float32), max=np.array([high], np.float32)
            )
            reason += f"; its own range spans only {steps:.1f} steps"
        editor.update(index, dtype=grid.dtype, quant=quant)
        editor.report(index, "quantized", reason)


def select_kernels(editor: Editor, context: Context) -> None:
    """Give each operator the version and the options that its integer kernel needs."""
    for node, (activations, weights) in context.precisions.items():
        kernel = context.target.kernel(node.op, editor.tensors, activations, weights.dtype)
        assert isinstance(kernel, Kernel)
        editor.replace(node, replace(node.op, version=kernel.version))
        if kernel.options:
            editor.set_options(node, **kernel.options)


def store_constants(editor: Editor, context: Context) -> None:
    """Store each form that a constant is needed in. The first, float if any, keeps the tensor."""
    forms: dict[int, dict[object, list[Place]]] = defaultdict(dict)
    taken = set(editor.outputs)
    for node in editor.nodes():
        for position, index in editor.float_constants(node).items():
            if data := context.constants[node].get(position):
                form = (data.dtype, data.quantization)
                forms[index].setdefault(form, []).append((node, position))
            else:
                taken.add(index)
    for index, by_form in forms.items():
        original = editor.tensors[index]
        for places in by_form.values():
            node, position = places[0]
            home = editor.add(original) if index in taken else index
            taken.add(index)
            if home != index:
                reader = f"{node.op.type} {editor.name(node.op.outputs[0])!r}"
                reason = f"from {original.name!r}, since {reader} needs other parameters"
                editor.report(home, "split", reason)
            _store(editor, context, home, context.constants[node][position])
            for node, position in places:
                editor.set_input(node, position, home)


def _store(editor: Editor, context: Context, index: int, data: TensorData) -> None:
    assert data.quantization
    editor.store(index, data)
    editor.update(index, data=context.packed.setdefault(data.values, editor.tensors[index].data))
    change = "quantized", f"{data.dtype}, a scale per {data.quantization.granularity}"
    settled = context.request.settled.get((editor.number, index))
    if settled and settled.scheme.dtype == data.dtype.name:
        change = settled.change
    editor.report(index, *change)
