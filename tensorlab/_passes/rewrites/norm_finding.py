"""Finding layer and RMS norms by what they compute, since every exporter spells them its own way.

From a tensor `x` on, each operator's result is written as a polynomial in `x`, its mean, its mean
square and an inverse root. A layer norm is a tensor that equals
`gain * (x - mean) * root + shift`, where the root is that of the variance plus a constant. An RMS
norm has no mean in either.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._ops.operators import fused_activation
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.rewrites.labels import RESHAPES, constant_axes


class Powers(NamedTuple):
    x: int = 0
    mean: int = 0
    square: int = 0
    root: int = 0


Polynomial = dict[Powers, Array]
"""A coefficient is a scalar, or broadcasts against `x`."""

_ONE, _X, _MEAN, _SQUARE, _ROOT = (
    Powers(),
    Powers(x=1),
    Powers(mean=1),
    Powers(square=1),
    Powers(root=1),
)
_ZERO, _UNIT = np.zeros(()), np.ones(())
_MOST_NODES = 40
_FLOAT32_ERROR = 3e-7


class FoundNorm(NamedTuple):
    source: int
    result: int
    axes: tuple[int, ...]
    is_centred: bool
    epsilon: float
    gain: Array | int
    """Values, or the constant that has them."""
    shift: Array
    nodes: list[Node]
    """In order. Nothing else reads what they write, but for `result`."""


def find_norms(editor: Editor) -> list[FoundNorm]:
    """In the order of execution. A gain and a shift that follow `result` are not part of it."""
    found: dict[Node, FoundNorm] = {}
    taken: set[Node] = set()
    for node in editor.nodes("MEAN", "SUM", "RMS_NORM"):
        if node not in taken and (norm := _norm_at(editor, node)):
            found[node] = norm
            taken.update(norm.nodes)
    return list(found.values())


def _norm_at(editor: Editor, node: Node) -> FoundNorm | None:
    op, source = node.op, node.op.input(0)
    if not (editor.activations([source]) and editor.tensors[source].count > 0 and op.outputs):
        return None
    if op.type == "RMS_NORM":
        if len(op.inputs) != 2 or not editor.shape(source):
            return None
        last, epsilon = (len(editor.shape(source)) - 1,), op.option("epsilon", 0.0)
        return FoundNorm(source, op.outputs[0], last, False, epsilon, op.inputs[1], _ZERO, [node])
    if not (axes := constant_axes(editor, node)):
        return None
    maker = editor.producer(source)
    squared = editor.activations(maker.op.inputs[:1]) if maker else []
    for x in (source, *squared):
        signature = editor.tensors[x].shape_signature or editor.shape(x)
        if editor.shape(x) == editor.shape(source) and all(signature[a] > 0 for a in axes):
            norm = _Expansion(editor, x, axes).norm()
            if norm and node in norm.nodes:
                return norm
    return None


class _Expansion:
    def __init__(self, editor: Editor, x: int, axes: list[int]) -> None:
        self._editor, self._x, self._shape = editor, x, editor.shape(x)
        signature = editor.tensors[x].shape_signature or self._shape
        self._axes = tuple(sorted({axis for axis in axes if signature[axis] != 1}))
        self._rows = tuple(1 if a in self._axes else n for a, n in enumerate(self._shape))
        self._known: dict[int, Polynomial] = {x: {_X: _UNIT}}
        self._variance: tuple[bool, float] | None = None
        self._nodes: list[Node] = []

    def norm(self) -> FoundNorm | None:
        pending = deque(self._editor.readers(self._x))
        while pending and self._axes and len(self._nodes) < _MOST_NODES:
            node = pending.popleft()
            if node in self._nodes or (value := self._evaluate(node)) is None:
                continue
            (result,) = node.op.outputs
            self._known[result] = value = {p: c for p, c in value.items() if c.any()}
            self._nodes.append(node)
            if norm := self._as_norm(result, value):
                return norm
            pending += self._editor.readers(result)
        return None

    def _as_norm(self, result: int, value: Polynomial) -> FoundNorm | None:
        editor, gain = self._editor, value.get(Powers(x=1, root=1))
        if gain is None or not self._variance or editor.shape(result) != self._shape:
            return None
        is_centred, epsilon = self._variance
        wanted = {Powers(x=1, root=1): gain, Powers(mean=1, root=1): -gain * is_centred}
        if not _equal({p: c for p, c in value.items() if p != _ONE}, wanted):
            return None
        nodes, needed = [], {result}
        for node in reversed(self._nodes):
            if node.op.outputs[0] in needed:
                nodes.append(node)
                needed.update(node.op.inputs)
        for node in nodes[1:]:
            (inner,) = node.op.outputs
            if inner in editor.outputs or not set(editor.readers(inner)) <= set(nodes):
                return None
        shift = value.get(_ONE, _ZERO)
        return FoundNorm(self._x, result, self._axes, is_centred, epsilon, gain, shift, nodes[::-1])

    def _evaluate(self, node: Node) -> Polynomial | None:
        op = node.op
        if fused_activation(op) != "NONE" or len(op.outputs) != 1 or not op.inputs:
            return None
        if op.type in ("ADD", "SUB", "MUL", "DIV", "SQUARED_DIFFERENCE", "POW"):
            a, b = (self._operand(index, op.outputs[0]) for index in op.inputs)
            return None if a is None or b is None else self._binary(op.type, a, b)
        if (a := self._known.get(op.inputs[0])) is None:
            return None
        if op.type in ("MEAN", "SUM"):
            return self._reduced(node, a)
        if op.type in RESHAPES:
            return a if self._is_by_row(op.inputs[0]) else None
        if op.type in ("SQRT", "RSQRT"):
            return self._power(a, 0.5 if op.type == "SQRT" else -0.5)
        return {"SQUARE": _product(a, a), "NEG": _product(a, {_ONE: -_UNIT})}.get(op.type)

    def _is_by_row(self, index: int) -> bool:
        """Whether a tensor has one value for each row, in the order of the rows."""
        is_plain = all(not p.x and c.size == 1 for p, c in self._known[index].items())
        return is_plain and self._editor.tensors[index].count == math.prod(self._rows)

    def _operand(self, index: int, result: int) -> Polynomial | None:
        """An operand's polynomial, if broadcasting lines it up with the other as it should."""
        editor = self._editor
        shape, whole = editor.shape(index), editor.shape(result)
        fits = len(whole) == len(self._shape) and all(
            size in (1, full) for size, full in zip(whole, self._shape, strict=True)
        )
        if editor.is_constant(index):
            if editor.tensors[index].count == 1:
                return {_ONE: editor.data(index).real(dtype=np.float64).reshape(())}
            others = [i for i in self._inputs_of(result) if i != index]
            is_aligned = fits and all(self._is_aligned(i) for i in others if i in self._known)
            return {_ONE: editor.data(index).real(dtype=np.float64)} if is_aligned else None
        if index not in self._known:
            return None
        others = [i for i in self._inputs_of(result) if i in self._known]
        if all(map(self._is_by_row, others)) and math.prod(shape) == math.prod(whole):
            return self._known[index]
        return self._known[index] if fits and self._is_aligned(index) else None

    def _inputs_of(self, result: int) -> tuple[int, ...]:
        node = self._editor.producer(result)
        assert node
        return node.op.inputs

    def _is_aligned(self, index: int) -> bool:
        shape = self._editor.shape(index)
        return (
            not self._is_by_row(index)
            or (1,) * (len(self._rows) - len(shape)) + shape == self._rows
        )

    def _binary(self, kind: str, a: Polynomial, b: Polynomial) -> Polynomial | None:
        if kind in ("ADD", "MUL"):
            return _sum(a, b) if kind == "ADD" else _product(a, b)
        if kind == "DIV":
            return None if (inverse := self._power(b, -1)) is None else _product(a, inverse)
        if kind == "POW":
            is_number = list(b) == [_ONE] and b[_ONE].size == 1
            return self._power(a, b[_ONE].item()) if is_number else None
        difference = _sum(a, _product(b, {_ONE: -_UNIT}))
        return difference if kind == "SUB" else _product(difference, difference)

    def _power(self, a: Polynomial, exponent: float) -> Polynomial | None:
        if exponent == 2:
            return _product(a, a)
        if exponent == -1 and len(a) == 1:
            ((powers, c),) = a.items()
            return {Powers(root=-powers.root): 1 / c} if c.all() and not any(powers[:3]) else None
        if abs(exponent) != 0.5 or _SQUARE not in a or any(c.size > 1 for c in a.values()):
            return None
        scale, is_centred = a[_SQUARE], Powers(mean=2) in a
        wanted = {_SQUARE: scale, Powers(mean=2): -scale * is_centred, _ONE: a.get(_ONE, _ZERO)}
        variance = (is_centred, float(wanted[_ONE] / scale))
        if scale <= 0 or not _equal(a, wanted) or self._variance not in (None, variance):
            return None
        self._variance = variance
        return {Powers(root=int(-2 * exponent)): np.asarray(scale**exponent)}

    def _reduced(self, node: Node, a: Polynomial) -> Polynomial | None:
        axes = constant_axes(self._editor, node) or ()
        if self._editor.shape(node.op.inputs[0]) != self._shape:
            return None
        if {axis for axis in axes if self._shape[axis] > 1} != set(self._axes):
            return None
        if any(powers.x > 2 or c.size > 1 for powers, c in a.items()):
            return None
        count = math.prod(self._shape[axis] for axis in self._axes) if node.op.type == "SUM" else 1
        found: Polynomial = {}
        for powers, c in a.items():
            mean = {(_ONE, _MEAN, _SQUARE)[powers.x]: c * count}
            found = _sum(found, _product({powers._replace(x=0): _UNIT}, mean))
        return found


def _sum(a: Polynomial, b: Polynomial) -> Polynomial:
    return {powers: np.asarray(a.get(powers, 0) + b.get(powers, 0)) for powers in a | b}


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    found: Polynomial = {}
    for one, c in a.items():
        terms = {Powers(*map(sum, zip(one, other, strict=True))): c * d for other, d in b.items()}
        found = _sum(found, terms)
    return found


def _equal(a: Polynomial, b: Polynomial) -> bool:
    """To float32's precision, as a mean may be spelt as a sum times a rounded 1 / n."""
    return all(np.allclose(a.get(p, 0), b.get(p, 0), _FLOAT32_ERROR, 0) for p in a | b)
