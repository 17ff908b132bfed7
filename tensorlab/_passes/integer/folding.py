"""Folding the MUL and ADD of a batch norm into the layer before them.

A weight has a scale for each channel and an activation has only one, so channels of very
different sizes survive in the first and not in the second.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from tensorlab._core.data import BoxValues, TensorData
from tensorlab._core.dtypes import FLOAT32, Array
from tensorlab._core.editing import SubgraphEditor
from tensorlab._core.errors import warn
from tensorlab._core.graph import ABSENT, Change, Graph, Operator, Subgraph
from tensorlab._core.storage import Box
from tensorlab._formats import constants
from tensorlab._ops.operators import rule_of
from tensorlab._passes.integer.edits import drop_unread_constants, with_options

_FUSED = "fused_activation_function"
_HARMFUL_SPREAD = 16


@dataclass
class BatchNorm:
    """`gain * x + shift` for each channel of a layer's output. Operators are given by position."""

    layer: int
    transpose: int | None
    gain: Array
    shift: Array
    operators: list[int] = field(default_factory=list)


def find_batch_norms(graph: Graph, number: int) -> Iterator[BatchNorm]:
    subgraph = graph.subgraphs[number]
    for at, op in enumerate(subgraph.operators):
        if _is_float_layer(subgraph, op) and (found := _follow(graph, number, at)).operators:
            yield found


def warn_of_batch_norms(graph: Graph, number: int) -> None:
    """Warn of those whose gains leave some channels under half of an 8-bit tensor's bits."""
    sizes = [np.abs(norm.gain[norm.gain != 0]) for norm in find_batch_norms(graph, number)]
    spreads = [size.max() / size.min() for size in sizes if size.size]
    if max(spreads, default=1) > _HARMFUL_SPREAD:
        warn(
            f"{graph.name} has {len(spreads)} batch norms left as MUL and ADD, whose gains differ "
            f"up to {max(spreads):.0f} times, which 8-bit activations cannot hold: "
            "quantize model.fold_batch_norms() instead"
        )


def fold_batch_norms(graph: Graph) -> tuple[Graph, list[Change]]:
    changes: list[Change] = []
    folded = graph
    for number, subgraph in enumerate(graph.subgraphs):
        if not (norms := list(find_batch_norms(graph, number))):
            continue
        editor = SubgraphEditor(subgraph)
        for norm in norms:
            name = subgraph.tensors[subgraph.operators[norm.operators[-1]].outputs[0]].name
            reason = f"it took in the batch norm that gave {name!r}"
            for index in _fold(graph, number, editor, norm):
                changes.append(Change(number, index, editor.tensors[index].name, "folded", reason))
        gone = {at for norm in norms for at in norm.operators}
        editor.operators = [op for at, op in enumerate(editor.operators) if at not in gone]
        drop_unread_constants(editor)
        folded = folded.with_subgraph(number, editor.finish())
    return folded, changes


def _is_float_constant(subgraph: Subgraph, index: int) -> bool:
    tensor = subgraph.tensors[index] if subgraph.has(index) else None
    return tensor is not None and tensor.is_constant and tensor.dtype == FLOAT32


def _is_float_layer(subgraph: Subgraph, op: Operator) -> bool:
    if not (affine := rule_of(op).affine) or len(op.outputs) != 1:
        return False
    weight, bias = op.input(affine[1]), op.input(affine[2])
    return (
        subgraph.has(op.outputs[0])
        and _is_float_constant(subgraph, weight)
        and (bias == ABSENT or _is_float_constant(subgraph, bias))
    )


def _next(subgraph: Subgraph, op: Operator) -> int | None:
    """The one operator that reads the result, if nothing else sees it and it is not yet clipped."""
    uses = subgraph.uses.get(op.outputs[0], [])
    if len(uses) != 1 or op.outputs[0] in subgraph.outputs or op.option(_FUSED, "NONE") != "NONE":
        return None
    outputs = subgraph.operators[uses[0].operator].outputs
    return uses[0].operator if len(outputs) == 1 and subgraph.has(outputs[0]) else None


def _follow(graph: Graph, number: int, layer: int) -> BatchNorm:
    subgraph = graph.subgraphs[number]
    op = subgraph.operators[layer]
    shape = subgraph.tensors[op.outputs[0]].shape
    axis = len(shape) - 1
    norm = BatchNorm(layer, None, np.ones(shape[-1:]), np.zeros(shape[-1:]))
    while shape and (at := _next(subgraph, op)) is not None:
        op = subgraph.operators[at]
        stored = [i for i in op.inputs if subgraph.has(i) and subgraph.tensors[i].is_constant]
        if op.type not in ("TRANSPOSE", "MUL", "ADD") or len(stored) != 1:
            break
        values = constants.load(graph, (number, stored[0])).real()
        if op.type == "TRANSPOSE":
            if norm.operators or norm.transpose is not None or values.shape != (len(shape),):
                break
            norm.transpose, axis = at, int(np.argmax(values % len(shape) == axis))
            continue
        padded = (1,) * (len(shape) - values.ndim) + values.shape
        per_channel = len(padded) == len(shape) and padded[axis] == values.size
        if not (per_channel and values.size in (1, norm.gain.size) and np.isfinite(values).all()):
            break
        if op.type == "MUL":
            norm.gain, norm.shift = norm.gain * values.ravel(), norm.shift * values.ravel()
        else:
            norm.shift = norm.shift + values.ravel()
        norm.operators.append(at)
    return norm


def _fold(graph: Graph, number: int, editor: SubgraphEditor, norm: BatchNorm) -> list[int]:
    """Rewrite the layer to give the result of the batch norm; return its weight and its bias."""
    op, last = editor.operators[norm.layer], editor.operators[norm.operators[-1]]
    rule = rule_of(op)
    assert rule.affine
    _, weight_at, bias_at = rule.affine
    inputs = [op.input(position) for position in range(bias_at + 1)]
    weight = constants.load(graph, (number, inputs[weight_at]))
    gained = _Gained(weight, norm.gain, rule.operand(weight_at).channel_axis or 0)
    bias = norm.shift
    if inputs[bias_at] != ABSENT:
        bias = bias + norm.gain * constants.load(graph, (number, inputs[bias_at])).real().ravel()
    for position, data in (
        (weight_at, replace(weight, values=gained)),
        (bias_at, TensorData.of(bias.astype(np.float32))),
    ):
        if len(editor.original.uses.get(inputs[position], [])) != 1:
            name = editor.tensors[op.outputs[0]].name + f"/{rule.operand(position).role}"
            inputs[position] = editor.add_constant(name, np.zeros(1, np.float32))
        constants.store(editor, inputs[position], data)
    op = with_options(op, fused_activation_function=last.option(_FUSED, "NONE"))
    editor.operators[norm.layer] = replace(op, inputs=tuple(inputs))
    writer = norm.layer if norm.transpose is None else norm.transpose
    editor.operators[writer] = replace(editor.operators[writer], outputs=last.outputs)
    return [inputs[weight_at], inputs[bias_at]]


class _Gained(BoxValues):
    def __init__(self, weight: TensorData, gain: Array, axis: int) -> None:
        super().__init__(weight.shape, FLOAT32)
        self._weight = weight
        self._gain = gain.astype(np.float32).reshape(-1, *[1] * (len(weight.shape) - axis - 1))
        self._axis = axis

    def compute(self, box: Box) -> Array:
        gained: Array = self._weight.real(box) * self._gain[box[self._axis]]
        return gained
