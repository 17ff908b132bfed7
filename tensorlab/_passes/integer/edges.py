"""Giving a model's inputs and outputs the grids that its caller already uses."""

from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._passes.context import Context
from tensorlab._passes.editor import Editor


def pin_edges(editor: Editor, context: Context) -> None:
    """Tensors that hand their grid to an output get it too, so that no rule undoes it."""
    if editor.number or not (edges := context.request.edges):
        return
    pending = list(zip(editor.outputs, edges.outputs, strict=True))
    while pending:
        index, grid = pending.pop()
        if _pin(context, index, grid) and (node := editor.producer(index)):
            is_copy = node in context.precisions and context.target.passes_forward(node.op)
            if is_copy or node in context.conversions:
                pending += [(source, grid) for source in editor.activations(node.op.inputs)]
    for index, grid in zip(editor.inputs, edges.inputs, strict=True):
        copies = (
            node.op.outputs[0] for node in editor.readers(index) if node in context.conversions
        )
        for each in (index, *copies):
            _pin(context, each, grid)


def _pin(context: Context, index: int, grid: TensorGrid | None) -> bool:
    """Give a tensor the same real values in its own type, if that has as many codes."""
    dtype = context.types.get(index)
    if grid is None or dtype is None or dtype.bits != grid.dtype.bits:
        return False
    zero_point = grid.zero_point + dtype.limits[0] - grid.dtype.limits[0]
    context.grids[index] = TensorGrid(dtype, grid.scale, zero_point)
    context.origins[index] = "with the parameters of the model that it replaces"
    return True
