"""Folding the MUL and ADD of a batch norm into the layer before them.

Channels of very different sizes survive in a weight, with a scale each, and not in an activation.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import ABSENT
from tensorlab._formats.rescalings import rescalings_of
from tensorlab._ops.operators import fused_activation
from tensorlab._passes.context import Context
from tensorlab._passes.editor import Editor, Layer, Node
from tensorlab._passes.rewrites.labels import RESHAPES, along_last, rearranged, with_rank
from tensorlab._passes.rewrites.scaling import Step, along, rescale_constant

_MOVES = ("TRANSPOSE", *RESHAPES)


class BatchNorm(NamedTuple):
    """`gain * x + shift` for each channel of a layer's output, or of a rearranged copy."""

    layer: Layer
    copies: dict[Node, Array]
    """The layer and the nodes that rearrange its output, with the channel of each element."""
    nodes: list[Node]
    gain: Array
    shift: Array


def fold_batch_norms(editor: Editor, context: Context, *, keeps_tensors: bool = True) -> None:
    """If an activation moves in front of a TRANSPOSE, the tensors in between are clipped by it.

    Without `keeps_tensors` they are replaced by new ones, which nothing would compare with the old.
    """
    for norm in find_batch_norms(editor):
        if context.admits(norm.nodes[-1].op.outputs[0]):
            _fold(editor, norm)
            if not keeps_tensors and fused_activation(norm.layer.node.op) != "NONE":
                for writer, reader in pairwise(norm.copies):
                    old = editor.tensors[writer.op.outputs[0]]
                    editor.set_outputs(writer, editor.add(replace(old, name=f"{old.name}/folded")))
                    editor.set_input(reader, 0, writer.op.outputs[0])


def find_batch_norms(editor: Editor) -> Iterator[BatchNorm]:
    """A MUL that undoes the gains of an equalized layer looks like one, and is left out."""
    rescaled = {index for number, index in rescalings_of(editor.graph) if number == editor.number}
    for layer in editor.layers():
        if norm := _batch_norm_after(editor, layer):
            before, after = layer.node.op.outputs[0], norm.nodes[0].op.outputs[0]
            if before not in rescaled or after in rescaled:
                yield norm


def _fold(editor: Editor, norm: BatchNorm) -> None:
    layer, last, (*moved, source) = norm.layer, norm.nodes[-1].op, norm.copies
    node, (_, weight, bias) = layer.node, layer.operands
    name = editor.name(node.op.outputs[0])
    change = "folded", f"it took in the batch norm that gave {editor.name(last.outputs[0])!r}"
    gain = along(norm.gain, layer.weight_axis("O"), len(editor.shape(weight)))
    rescale_constant(editor, node, layer.weight_at, [("multiply", gain)], change, f"{name}/weight")
    if bias == ABSENT:
        shift = TensorData.of(norm.shift.astype(np.float32))
        editor.set_constant(node, layer.bias_at, shift, *change, f"{name}/bias")
    else:
        steps: list[Step] = [("multiply", norm.gain), ("add", norm.shift)]
        rescale_constant(editor, node, layer.bias_at, steps, change, f"{name}/bias")
    for each in moved:
        editor.note_rescaling(each.op.outputs[0], "multiply", norm.gain[norm.copies[each]])
        editor.note_rescaling(each.op.outputs[0], "add", norm.shift[norm.copies[each]])
    editor.set_options(node, fused_activation_function=fused_activation(last))
    editor.set_outputs(source, *last.outputs)
    editor.remove(*norm.nodes)


def _batch_norm_after(editor: Editor, layer: Layer) -> BatchNorm | None:
    node, shape = layer.node, editor.shape(layer.node.op.outputs[0])
    if not shape or shape[-1] < 1:
        return None
    labels, gain, shift = (
        along_last(np.arange(shape[-1]), len(shape)),
        np.ones(shape[-1]),
        np.zeros(shape[-1]),
    )
    copies, nodes = {node: labels}, []
    while reader := _next_step(editor, node, _MOVES):
        if (moved := rearranged(editor, reader, labels)) is None:
            return None
        node, labels = reader, moved
        copies[node] = labels
    while reader := _next_step(editor, node, ("MUL", "DIV", "ADD", "SUB")):
        if (step := channel_affine(editor, reader, labels, gain.size)) is None:
            break
        node, gain, shift = reader, gain * step[0], shift * step[0] + step[1]
        nodes.append(node)
    return BatchNorm(layer, copies, nodes, gain, shift) if nodes else None


def _next_step(editor: Editor, node: Node, types: tuple[str, ...]) -> Node | None:
    """The node that alone sees a result, still unclipped."""
    reader = editor.sole_reader(node.op.outputs[0], *types)
    if not reader or fused_activation(node.op) != "NONE":
        return None
    return reader if len(reader.op.outputs) == 1 and editor.has(reader.op.outputs[0]) else None


def channel_affine(
    editor: Editor, node: Node, labels: Array, count: int
) -> tuple[Array, Array] | None:
    """The gain and the shift that a node gives each channel, if that is all it does."""
    if len(constants := editor.float_constants(node)) != 1 or len(node.op.inputs) != 2:
        return None
    ((position, constant),) = constants.items()
    shape = editor.shape(constant)
    sizes = zip(reversed(shape), reversed(labels.shape), strict=False)
    if len(shape) > labels.ndim or any(size not in (1, full) for size, full in sizes):
        return None
    given, values = with_rank(editor.data(constant).real(), labels.ndim), np.zeros(count)
    values[labels] = given
    if not (np.isfinite(values).all() and (values[labels] == given).all()):
        return None
    match node.op.type, position:
        case "MUL", _:
            return values, np.zeros(count)
        case "DIV", 1 if values.all():
            return 1 / values, np.zeros(count)
        case "ADD", _:
            return np.ones(count), values
        case "SUB", _:
            return (np.ones(count), -values) if position else (-np.ones(count), values)
    return None
