"""Following channels through operators that rearrange a tensor.

A tensor's *labels* say which channel each of its elements belongs to. They have the tensor's rank,
and the size 1 along every axis where they do not vary.
"""

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._passes.editor import Editor, Node

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def along_last(vector: Array, rank: int) -> Array:
    return vector.reshape(*[1] * (rank - 1), -1)


def with_rank(array: Array, rank: int) -> Array:
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def varies_only_last(labels: Array) -> bool:
    return labels.shape[-1:] == (labels.size,)


def compact(labels: Array) -> Array:
    for axis in range(labels.ndim):
        first = labels.take([0], axis)
        labels = first if (labels == first).all() else labels
    return labels


def rearranged(editor: Editor, node: Node, labels: Array) -> Array | None:
    """The labels after a TRANSPOSE or a reshape, if they are known for every size of input."""
    source, result = (editor.tensors[index] for index in (node.op.inputs[0], node.op.outputs[0]))
    if source.count != result.count or source.count <= 0:
        return None
    if node.op.type == "TRANSPOSE":
        order = constant_axes(editor, node)
        is_order = order is not None and sorted(order) == list(range(labels.ndim))
        return labels.transpose(order) if is_order else None
    if varies_only_last(labels) and source.shape[-1:] == result.shape[-1:]:
        return along_last(labels, len(result.shape))
    if any(-1 in (tensor.shape_signature or ())[1:] for tensor in (source, result)):
        return None
    return compact(np.broadcast_to(labels, source.shape).reshape(result.shape))


def constant_axes(editor: Editor, node: Node) -> list[int] | None:
    """The second operand of a reduction or a TRANSPOSE, counted from 0."""
    rank = len(editor.shape(node.op.inputs[0]))
    if not (rank and editor.is_constant(node.op.input(1))):
        return None
    return [int(axis) % rank for axis in editor.data(node.op.inputs[1]).stored().ravel()]
