"""What the ranges decide before any grid is chosen: bounds for new tensors, and kernels' limits."""

import math
from itertools import product

from tensorlab._ops.operators import fused_activation, rule_of
from tensorlab._passes.context import Context, Range
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.integer.operands import own_range
from tensorlab._passes.integer.precisions import keep_float
from tensorlab._targets import Call, Refusal

_ENDS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
_ARITHMETIC = {"ADD": float.__add__, "SUB": float.__sub__, "MUL": float.__mul__}


def bound_new_tensors(editor: Editor, context: Context) -> None:
    """Ranges that were measured on the user's model lack the tensors that lowering added.

    Interval arithmetic bounds most of them, and the operators around the rest stay float.
    """
    for node in editor.nodes():
        for index in editor.activations(node.op.outputs):
            if index in context.ranges or editor.original.has(index):
                continue
            if bound := _bound(editor, context, node) or _range_of_its_copy(editor, context, index):
                context.ranges[index] = bound
                continue
            for each in (node, *editor.readers(index)):
                if each in context.precisions:
                    keep_float(editor, context, each, "it was lowered, and needs data= for a range")


def _bound(editor: Editor, context: Context, node: Node) -> Range | None:
    op, rule = node.op, rule_of(node.op)
    inputs = [index for index in op.inputs if editor.is_float(index)]
    if not inputs or not all(i in context.ranges or editor.is_constant(i) for i in inputs):
        return None
    ends = [_ends(editor, context, index) for index in inputs]
    if op.type in _ARITHMETIC:
        values = [_ARITHMETIC[op.type](a, b) for a, b in product(*ends)]
        if op.type == "MUL" and len(set(inputs)) == 1:
            values = [0, max(values)]
    elif op.type == "LOGISTIC":
        values = [0, 1]
    elif op.type == "SUM":
        values = [end * Call(op, editor.tensors).reduced for end in ends[0]]
    elif rule.copies or op.type == "MEAN":
        values = [end for pair in ends for end in pair]
    else:
        return None
    least, most = _ENDS.get(fused_activation(op), (-math.inf, math.inf))
    low, high = (min(max(end, least), most) for end in (min(values), max(values)))
    return Range(low, high)


def _range_of_its_copy(editor: Editor, context: Context, index: int) -> Range | None:
    """If a tensor is only moved into another, no value beyond that one's range matters."""
    readers = [node.op for node in editor.readers(index)]
    if len(readers) != 1 or not rule_of(readers[0]).copies or len(readers[0].outputs) != 1:
        return None
    return context.ranges.get(readers[0].outputs[0])


def _ends(editor: Editor, context: Context, index: int) -> tuple[float, float]:
    if editor.is_constant(index) and editor.tensors[index].count == 1:
        return (value := float(editor.data(index).real().item())), value
    low, high, _ = own_range(editor, context, index)
    return float(low), float(high)


def respect_scale_limits(editor: Editor, context: Context) -> None:
    """Keep float each operator whose integer kernel fails at the scales that it would get."""
    for node, precision in list(context.precisions.items()):
        dtype, ranges = precision.activations, context.ranges
        kernel = context.target.kernel(node.op, editor.tensors, dtype, ranges=ranges)
        if isinstance(kernel, Refusal):
            keep_float(editor, context, node, kernel.reason)
