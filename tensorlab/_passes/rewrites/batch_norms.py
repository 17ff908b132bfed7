"""Folding the MUL and ADD of a batch norm into the layer before them.

Channels of very different sizes survive in a weight, with a scale each, and not in an activation.
"""

from typing import NamedTuple

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import ABSENT
from tensorlab._ops.operators import fused_activation
from tensorlab._passes.context import Context
from tensorlab._passes.editor import Editor, Layer, Node
from tensorlab._passes.rewrites.scaling import scaled


class BatchNorm(NamedTuple):
    """`gain * x + shift` for each channel of what `source`, a layer or its TRANSPOSE, gives."""

    source: Node
    nodes: list[Node]
    gain: Array
    shift: Array


def fold_batch_norms(editor: Editor, context: Context) -> None:
    for layer in editor.layers():
        if not (norm := batch_norm_after(editor, layer)):
            continue
        node, last, (_, weight, bias) = layer.node, norm.nodes[-1].op, layer.operands
        gained = scaled(editor.data(weight), norm.gain, layer.weight_axis("O"))
        old_bias = 0 if bias == ABSENT else editor.data(bias).real().ravel()
        shifted = TensorData.of((norm.shift + norm.gain * old_bias).astype(np.float32))
        name = editor.name(node.op.outputs[0])
        why = f"it took in the batch norm that gave {editor.name(last.outputs[0])!r}"
        editor.set_constant(node, layer.weight_at, gained, "folded", why, f"{name}/weight")
        editor.set_constant(node, layer.bias_at, shifted, "folded", why, f"{name}/bias")
        editor.set_options(node, fused_activation_function=fused_activation(last))
        editor.set_outputs(norm.source, *last.outputs)
        editor.remove(*norm.nodes)


def batch_norm_after(editor: Editor, layer: Layer) -> BatchNorm | None:
    node = source = layer.node
    shape = editor.shape(node.op.outputs[0])
    rank, axis, gain, shift = len(shape), len(shape) - 1, np.ones(shape[-1:]), np.zeros(shape[-1:])
    nodes: list[Node] = []
    while rank and (reader := _next_step(editor, node)):
        node = reader
        values = editor.data(next(filter(editor.is_constant, node.op.inputs))).real()
        if node.op.type == "TRANSPOSE":
            if nodes or source is not layer.node or values.shape != (rank,):
                break
            source, axis = node, int(np.argmax(values % rank == axis))
            continue
        padded = (1,) * (rank - values.ndim) + values.shape
        per_channel = len(padded) == rank and padded[axis] == values.size
        if not (per_channel and values.size in (1, gain.size) and np.isfinite(values).all()):
            break
        if node.op.type == "MUL":
            gain, shift = gain * values.ravel(), shift * values.ravel()
        else:
            shift = shift + values.ravel()
        nodes.append(node)
    return BatchNorm(source, nodes, gain, shift) if nodes else None


def _next_step(editor: Editor, node: Node) -> Node | None:
    """The TRANSPOSE, MUL or ADD with one constant that alone sees a result, still unclipped."""
    reader = editor.sole_reader(node.op.outputs[0], "TRANSPOSE", "MUL", "ADD")
    if not reader or fused_activation(node.op) != "NONE":
        return None
    has_result = len(reader.op.outputs) == 1 and editor.has(reader.op.outputs[0])
    return reader if has_result and sum(map(editor.is_constant, reader.op.inputs)) == 1 else None
