"""Computing a norm in a rotated basis, where no channel stands out.

In a transformer, a few channels of the sum in front of a norm can be a hundred times the rest. A
rotation keeps a vector's length and spreads those channels over all others. It goes into the
weights of the layers that write the sum and read the norm, and so does subtracting the mean. What
reaches the sum without a layer, such as the residual, needs one new FULLY_CONNECTED.
"""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tensorlab._core.data import BoxValues, TensorData
from tensorlab._core.dtypes import FLOAT32, Array
from tensorlab._core.editing import operator
from tensorlab._core.graph import ABSENT, Tensor
from tensorlab._core.storage import Box, boxes
from tensorlab._ops.operators import fused_activation
from tensorlab._passes.context import Context
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.formulas import Formula
from tensorlab._passes.rewrites.batch_norms import channel_affine
from tensorlab._passes.rewrites.kernels import can_run
from tensorlab._passes.rewrites.labels import RESHAPES, along_last
from tensorlab._passes.rewrites.norm_finding import FoundNorm, find_norms
from tensorlab._passes.rewrites.norms import epsilon_element

_WIDTHS = range(8, 2049)
"""A narrower norm has nowhere to spread to, and a wider one's matrix takes too much memory."""


class _Basis(NamedTuple):
    """A cosine transform of shuffled channels. Its last row is zero, and is left to epsilon."""

    width: int
    is_centred: bool
    seed: int

    @property
    def rows(self) -> int:
        return self.width + (not self.is_centred)

    def matrix(self) -> Array:
        # Each norm has its own order, or a residual's weight would be a diagonal among tiny values.
        order = np.random.RandomState(self.seed).permutation(self.width)
        return _cosines(self.width)[int(self.is_centred) :, order]


@lru_cache(1)
def _cosines(width: int) -> Array:
    """Orthonormal rows and one of zeros. The first is constant, so the others ignore a mean."""
    angles = np.outer(np.arange(width), np.arange(width) + 0.5) * (math.pi / width)
    rows = np.cos(angles) * math.sqrt(2 / width)
    rows[0] /= math.sqrt(2)
    return np.vstack([rows, np.zeros(width)]).astype(np.float32)


class _Rotated(NamedTuple):
    """A tensor that equals `gain * (unit @ basis) + shift`."""

    unit: int
    basis: _Basis
    gain: Array
    shift: Array


class _Product(BoxValues):
    """`left @ diag(gain) @ weight @ right.T`, where any factor may be missing."""

    def __init__(
        self, left: _Basis | None, gain: Array, weight: TensorData | None, right: _Rotated | None
    ) -> None:
        columns = right.basis.rows if right else weight.shape[1] if weight else gain.size
        super().__init__((left.rows if left else gain.size, columns), FLOAT32)
        self._left, self._gain, self._weight, self._right = left, gain, weight, right

    def compute(self, box: Box) -> Array:
        gain, weight, rows = self._gain.astype(np.float32), self._weight, box[0]
        if self._left:
            part = self._left.matrix()[rows] * gain
            part = part @ weight.real() if weight else part
        elif weight:
            part = gain[rows, None] * weight.real((rows, slice(0, weight.shape[1])))
        else:
            part = np.diag(gain)[rows]
        if self._right:
            part = (part * self._right.gain.astype(np.float32)) @ self._right.basis.matrix().T
        return np.asarray(part[:, box[1]])


def rotate_norms(editor: Editor, context: Context) -> None:
    rotated: dict[int, _Rotated] = {}
    needed = _needed(editor)
    for norm in find_norms(editor):
        if _can_rotate(editor, context, norm) and context.admits(norm.result):
            _rotate(editor, norm, rotated)
            editor.is_rotated = True
    for index, source in rotated.items():
        for node in editor.readers(index):
            if _is_dense(editor, node) and editor.shape(node.op.inputs[1])[1] == source.gain.size:
                _read_rotated(editor, node, source)
    _remove_needless(editor, needed, rotated)


def _can_rotate(editor: Editor, context: Context, norm: FoundNorm) -> bool:
    """A sum that something else reads is rounded as it is, so rotating it afterwards is no use."""
    x, shape = norm.source, editor.shape(norm.source)
    gain = _gain(editor, norm)
    ops = [operator(kind, (x, x), (x,)) for kind in ("ADD", "L2_NORMALIZATION")]
    return (
        epsilon_element(editor, norm) is not None
        and shape[-1] in _WIDTHS
        and -1 not in (editor.tensors[x].shape_signature or ())
        and set(editor.readers(x)) <= set(norm.nodes)
        and x not in editor.outputs
        and all(v is not None and v.size == math.prod(v.shape[-1:]) for v in (gain, norm.shift))
        and all(can_run(editor, context, op) for op in ops)
    )


def _gain(editor: Editor, norm: FoundNorm) -> Array | None:
    """None if the model computes it."""
    if not isinstance(norm.gain, int):
        return norm.gain
    return editor.data(norm.gain).real() if editor.is_constant(norm.gain) else None


def _rotate(editor: Editor, norm: FoundNorm, rotated: dict[int, _Rotated]) -> None:
    shape, f = editor.shape(norm.source), Formula(editor, norm.nodes[-1])
    basis = _Basis(shape[-1], norm.is_centred, seed=norm.result)
    terms, shift = _terms(editor, norm.source, rotated)
    bias, total, whole = basis.matrix() @ shift, None, (*shape[:-1], basis.rows)
    bias[-1] = epsilon_element(editor, norm)
    for source, gain, weight in terms:
        right = rotated.get(source)
        operand, product = right.unit if right else source, _Product(basis, gain, weight, right)
        name = f"{editor.name(norm.result)}/rotated"
        constants = _operands(editor, name, product, bias if total is None else 0 * bias)
        flat = (*editor.shape(operand)[:-1], basis.rows)
        part = f.emit(
            "FULLY_CONNECTED", operand, *constants, name=name, shape=flat, keep_num_dims=True
        )
        part = part if flat == whole else f.reshape(part, whole)
        total = part if total is None else f.emit("ADD", total, part)
    own = _gain(editor, norm)
    assert total is not None and own is not None
    gain, shift = (np.resize(v, shape[-1]) for v in (own * math.sqrt(shape[-1]), norm.shift))
    found = _Rotated(f.emit("L2_NORMALIZATION", total), basis, gain, shift)
    _spread(editor, norm.result, found, rotated)


def _spread(editor: Editor, index: int, found: _Rotated, rotated: dict[int, _Rotated]) -> None:
    """List a tensor, and those that only give its channels a gain or a shift."""
    rotated[index] = found
    for node in editor.readers(index):
        if step := _affine(editor, node, index):
            gain, shift = found.gain * step[0], found.shift * step[0] + step[1]
            _spread(editor, node.op.outputs[0], found._replace(gain=gain, shift=shift), rotated)


def _affine(editor: Editor, node: Node, source: int) -> tuple[Array, Array] | None:
    shape = editor.shape(source)
    if fused_activation(node.op) != "NONE" or [*map(editor.shape, node.op.outputs)] != [shape]:
        return None
    return channel_affine(editor, node, along_last(np.arange(shape[-1]), len(shape)), shape[-1])


def _terms(
    editor: Editor, start: int, rotated: dict[int, _Rotated]
) -> tuple[list[tuple[int, Array, TensorData | None]], Array]:
    """A tensor as a constant plus terms, each `gain * (weight @ source)` or `gain * source`."""
    size, width = editor.tensors[start].count, editor.shape(start)[-1]
    terms: list[tuple[int, Array, TensorData | None]] = []
    pending, shift = [(start, np.ones(width))], np.zeros(width)
    while pending:
        index, gain = pending.pop()
        node = editor.producer(index)
        is_inner = index not in rotated and (index == start or editor.sole_reader(index))
        if node and is_inner and fused_activation(node.op) == "NONE":
            kind, inputs = node.op.type, editor.activations(node.op.inputs)
            alike = all(
                editor.tensors[i].count == size and editor.shape(i)[-1:] == (width,) for i in inputs
            )
            if _is_dense(editor, node):
                weight, source = editor.data(node.op.inputs[1]), rotated.get(inputs[0])
                shift += gain * _bias(editor, node, source)
                terms.append((inputs[0], gain, weight))
                continue
            if alike and (kind in RESHAPES or (kind, len(inputs)) == ("ADD", 2)):
                pending += [(each, gain) for each in inputs]
                continue
            if alike and len(inputs) == 1 and (step := _affine(editor, node, inputs[0])):
                shift += gain * step[1]
                pending.append((inputs[0], gain * step[0]))
                continue
        shift += gain * rotated[index].shift if index in rotated else 0
        terms.append((index, gain, None))
    return terms, shift


def _is_dense(editor: Editor, node: Node) -> bool:
    """Whether a node is a FULLY_CONNECTED over the last axis, with a weight of its own."""
    op, constants = node.op, editor.float_constants(node)
    return (
        op.type == "FULLY_CONNECTED"
        and set(constants) == ({1} if op.input(2) == ABSENT else {1, 2})
        and editor.shape(op.inputs[1])[1:] == editor.shape(op.inputs[0])[-1:]
        and op.option("weights_format", "DEFAULT") == "DEFAULT"
        and editor.owns(node, 1)
    )


def _bias(editor: Editor, node: Node, source: _Rotated | None) -> Array:
    """A layer's bias, with what it makes of the shift in its input."""
    weight = editor.data(node.op.inputs[1])
    bias = np.zeros(weight.shape[0])
    if node.op.input(2) != ABSENT:
        bias += editor.data(node.op.inputs[2]).real().ravel()
    if source and source.shift.any():
        for box in boxes(weight.shape):
            bias[box[0]] += weight.real(box) @ source.shift[box[1]]
    return bias


def _operands(editor: Editor, name: str, product: _Product, bias: Array) -> tuple[int, int]:
    weight = editor.add(Tensor(f"{name}/weight", FLOAT32, product.shape))
    editor.store(weight, TensorData(name, FLOAT32, product.shape, ("O", "I"), product))
    return weight, editor.constant(bias, name=f"{name}/bias")


def _read_rotated(editor: Editor, node: Node, source: _Rotated) -> None:
    weight, name = editor.data(node.op.inputs[1]), f"{editor.name(node.op.outputs[0])}/rotated"
    product = _Product(None, np.ones(weight.shape[0]), weight, source)
    constants = _operands(editor, name, product, _bias(editor, node, source))
    editor.replace(node, replace(node.op, inputs=(source.unit, *constants)))
    editor.report(node.op.outputs[0], "rewritten", "its layer reads a norm in a rotated basis")


def _needed(editor: Editor) -> set[Node]:
    """The nodes whose result something reads."""
    return {node for node in editor.nodes() if any(_is_read(editor, i) for i in node.op.outputs)}


def _is_read(editor: Editor, index: int) -> bool:
    return bool(editor.readers(index)) or index in editor.outputs


def _remove_needless(editor: Editor, needed: set[Node], rotated: dict[int, _Rotated]) -> None:
    """Last node first. What is still read in the old basis is turned back by one layer."""
    for node in reversed(editor.nodes()):
        if node not in needed:
            continue
        if not any(_is_read(editor, index) for index in node.op.outputs):
            editor.remove(node)
        elif source := rotated.get(result := node.op.outputs[0]):
            product = _Product(None, np.ones(source.gain.size), None, source)
            constants = _operands(editor, f"{editor.name(result)}/unrotated", product, source.shift)
            inputs = (source.unit, *constants)
            editor.replace(node, operator("FULLY_CONNECTED", inputs, (result,), keep_num_dims=True))
            editor.report(result, "rewritten", "a layer turns it back from a rotated basis")
