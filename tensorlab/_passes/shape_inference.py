"""Carrying the shapes of a model's inputs through it, and computing its shape arithmetic.

It needs no runtime, and reads only the small constants that shapes are computed from.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import cast

from tensorlab._core.data import TensorData
from tensorlab._core.extraction import callees
from tensorlab._core.graph import ABSENT, Graph, Operator, Tensor
from tensorlab._core.limits import MAX_RESHAPED_CALL_DEPTH
from tensorlab._formats.constants import fault_of
from tensorlab._formats.custom_options import decode_custom_options
from tensorlab._ops.entry import check_ends
from tensorlab._ops.operators import rule_of
from tensorlab._ops.shapes import Disagreement, Operands, Shape, declared_shape, output_shapes
from tensorlab._ops.shapes.arithmetic import READ_ONLY_SHAPES, can_evaluate, evaluate
from tensorlab._ops.shapes.operands import Unknown
from tensorlab._passes.editor import Editor, Node

_MOST_FOLDED_VALUES = 1 << 16
"""A larger result stays an operator, as it would only make the file grow."""
_MOST_INDICES = 1024
_LARGEST_SIZE = (1 << 31) - 1
_FIRST_ARGUMENT = {"IF": 1, "WHILE": 0, "CALL": 0, "STABLEHLO_COMPOSITE": 0}


class ShapeConflict(Exception):
    """Operator `at` of subgraph `number` cannot take its operands, of which `tensor` is blamed."""

    def __init__(self, number: int, at: int, tensor: int, reason: str) -> None:
        self.number, self.at, self.tensor, self.reason = number, at, tensor, reason


def entries(graph: Graph) -> list[int]:
    """The subgraphs that a user can call."""
    return sorted({0, *(signature.subgraph for signature in graph.signatures)})


def is_dynamic(tensor: Tensor) -> bool:
    return min((*tensor.shape, *(tensor.shape_signature or ())), default=0) < 0


def infer_shapes(
    graph: Graph, number: int, given: Mapping[int, Shape] | None = None
) -> dict[int, "Inference"]:
    """For an entry and each subgraph that it calls. Other inputs have their declared sizes."""
    check_ends(graph, number)
    subgraph, given = graph.subgraphs[number], given or {}
    shapes = [
        given.get(i, tuple(None if size < 0 else size for size in subgraph.tensors[i].shape))
        for i in subgraph.inputs
    ]
    found: dict[int, Inference] = {}
    Inference(graph, number, shapes, found, callers=())
    return found


class Inference:
    """One subgraph, in an editor, with the shapes that follow from those of its inputs."""

    def __init__(
        self,
        graph: Graph,
        number: int,
        inputs: Sequence[Shape | None],
        found: dict[int, "Inference"],
        callers: tuple[int, ...],
    ) -> None:
        self.editor, self.inputs = Editor(graph, number), list(inputs)
        self.folded: dict[Node, int] = {}
        """The operators whose outputs have become constants, and their positions."""
        self.unknown: dict[int, int] = {}
        """The tensors where a dynamic shape starts, and the positions of their operators."""
        self._found, self._callers = found, (*callers, number)
        self._from_shapes: set[int] = set()
        self._resized: set[int] = set()
        """The tensors whose declared shape, dynamic axes and all, no longer holds."""
        for index, shape in zip(self.editor.inputs, inputs, strict=True):
            if shape is not None:
                self._set_shape(index, shape)
        for at, node in enumerate(self.editor.nodes()):
            try:
                self._follow(at, node)
            except Disagreement as fault:
                operands = ", ".join(
                    str(self.editor.shape(i)) for i in node.op.inputs[:8] if i >= 0
                )
                reason = f"its operands have the shapes {operands}, and {fault.reason}"
                raise ShapeConflict(number, at, node.op.input(fault.position), reason) from None
        self.outputs = [declared_shape(self.editor.tensors[i]) for i in self.editor.outputs]
        found[number] = self

    def _follow(self, at: int, node: Node) -> None:
        op, editor = node.op, self.editor
        if not all(editor.has(i) for i in (*op.inputs, *op.outputs) if i != ABSENT):
            return
        if not op.outputs or ABSENT in op.outputs:
            return
        call = self._operands(op)
        shapes = self._call(call) if op.type in _FIRST_ARGUMENT else output_shapes(call)
        if shapes is None:
            self._trust_the_file(call)
        else:
            with suppress(Unknown):
                self._check_windows(call, shapes[0] or ())
            self._resize_state(call)
            for index, shape in zip(op.outputs, shapes, strict=True):
                call.require(_is_storable(shape or ()), 0, f"the result would be {shape}")
                if shape is not None:
                    self._set_shape(index, self._completed(index, shape, op))
            if None not in shapes:
                self._fold(at, node, call)
        if not any(is_dynamic(tensor) for tensor in call.inputs if tensor):
            self.unknown.update((i, at) for i in op.outputs if is_dynamic(editor.tensors[i]))

    def _operands(self, op: Operator) -> Operands:
        editor = self.editor
        inputs = [editor.tensors[i] if self._is_readable(i) else None for i in op.inputs]
        options = decode_custom_options(op.custom_options) if op.custom_options else op.options
        return Operands(op, inputs, lambda at: editor.data(op.inputs[at]).stored(), options or {})

    def _is_readable(self, index: int) -> bool:
        editor = self.editor
        if not editor.is_constant(index) or index in self._from_shapes:
            return index != ABSENT
        return fault_of(editor.graph, (editor.number, index)) is None

    def _set_shape(self, index: int, shape: Shape) -> None:
        old = self.editor.original.tensors[index]
        declared = declared_shape(old) if old.shape else None
        if declared is not None and (
            len(declared) != len(shape)
            or any(was not in (None, now) for was, now in zip(declared, shape, strict=True))
        ):
            self._resized.add(index)
        hints = old.shape if len(old.shape) == len(shape) else (1,) * len(shape)
        self.editor.update(
            index,
            shape=tuple(h if size is None else size for size, h in zip(shape, hints, strict=True)),
            shape_signature=tuple(-1 if n is None else n for n in shape) if None in shape else None,
            has_shape=True,
            has_rank=old.has_rank or not shape,
        )

    def _completed(self, index: int, shape: Shape, op: Operator) -> Shape:
        """The file may know a size that the rule does not."""
        declared = declared_shape(self.editor.tensors[index])
        if declared is None or len(declared) != len(shape) or self._resized & {*op.inputs}:
            return shape
        return tuple(was if now is None else now for was, now in zip(declared, shape, strict=True))

    def _trust_the_file(self, call: Operands) -> None:
        for position, index in enumerate(call.op.inputs):
            reason = "tensorlab cannot tell what the operator makes of the new ones"
            call.require(index not in self._resized, position, reason)

    def _check_windows(self, call: Operands, result: Shape) -> None:
        """What runtimes would let pass, only to compute nonsense."""
        op, rule = call.op, rule_of(call.op)
        at = rule.affine[0] if rule.affine else 0
        if not rule.output_layout or not (image := call.tensor(at)):
            return
        call.require(0 not in result or not image.count, at, "the window is larger than the image")
        is_changed = image.shape != self.editor.original.tensors[op.inputs[at]].shape
        if op.type == "TRANSPOSE_CONV" and is_changed and None not in result:
            stored = call.integers(0)
            strides = 1, op.option("stride_h", 1), op.option("stride_w", 1)
            is_valid = op.option("padding") == "VALID"
            window = (1, *call.shape(1)[1:3]) if is_valid else (1, 1, 1)
            sizes = zip(image.shape, strides, cast(tuple[int, ...], window), stored, strict=False)
            fits = all(0 <= out - (n - 1) * step - extent < step for n, step, extent, out in sizes)
            call.require(fits, 0, f"the size of its result is stored as {stored}")

    def _resize_state(self, call: Operands) -> None:
        """A recurrent layer keeps a row of state for each sample."""
        if not (x := call.tensor(0)) or not x.shape or x.is_variable:
            return
        batch = x.shape[int(len(x.shape) == 3 and bool(call.op.option("time_major")))]
        is_recurrent = call.op.type.endswith(("LSTM", "RNN", "SVDF"))
        for index, state in zip(call.op.inputs, call.inputs, strict=True):
            if is_recurrent and state and state.is_variable and len(state.shape) == 2:
                self._set_shape(index, (batch, state.shape[1]))

    # Control flow

    def _call(self, call: Operands) -> list[Shape | None] | None:
        op, graph = call.op, self.editor.graph
        arguments = call.inputs[_FIRST_ARGUMENT[op.type] :]
        shapes = [declared_shape(tensor) if tensor else None for tensor in arguments]
        called = [n for n in callees(op) if 0 <= n < len(graph.subgraphs)]
        is_sound = all(len(graph.subgraphs[n].inputs) == len(shapes) for n in called)
        if not (called and is_sound) or {*called} & {*self._callers}:
            return None
        if len(self._callers) > MAX_RESHAPED_CALL_DEPTH:
            return None
        before = dict(self._found)
        if op.type == "WHILE":
            results = self._loop(op.option("body_subgraph_index", 0), shapes)
            self._enter(op.option("cond_subgraph_index", 0), results)
        else:
            branches = [self._enter(number, shapes) for number in called]
            results = list(map(_either, branches[0], branches[-1]))
        is_same = all(before[n].inputs == self._found[n].inputs for n in called if n in before)
        call.require(is_same, 0, "another operator calls the same subgraph with other shapes")
        return results if len(results) == len(op.outputs) else None

    def _loop(self, body: int, shapes: list[Shape | None]) -> list[Shape | None]:
        """The shapes that hold in every round: an axis that the body changes is dynamic."""
        before = dict(self._found)
        while True:
            results = self._enter(body, shapes)
            if len(results) != len(shapes) or (both := [*map(_either, shapes, results)]) == shapes:
                return shapes
            shapes = both
            self._found.clear()
            self._found.update(before)

    def _enter(self, number: int, shapes: Sequence[Shape | None]) -> list[Shape | None]:
        if number in self._found and self._found[number].inputs == list(shapes):
            return self._found[number].outputs
        check_ends(self.editor.graph, number)
        return Inference(self.editor.graph, number, shapes, self._found, self._callers).outputs

    # Shape arithmetic

    def _fold(self, at: int, node: Node, call: Operands) -> None:
        op, editor = node.op, self.editor
        results = [editor.tensors[index] for index in op.outputs]
        if not can_evaluate(call) or not self._is_shape_arithmetic(call, results):
            return
        values = evaluate(call, [tensor.shape for tensor in results])
        for index, tensor, array in zip(op.outputs, results, values or (), strict=False):
            editor.store(index, TensorData.of(array.astype(tensor.dtype.numpy), tensor.name))
            editor.update(index, quant=tensor.quant)
            self._from_shapes.add(index)
            self.folded[node] = at

    def _is_shape_arithmetic(self, call: Operands, results: Sequence[Tensor]) -> bool:
        """Whether all that it needs is known, and it works on shapes rather than on weights."""
        op, inputs = call.op, [tensor for tensor in call.inputs if tensor]
        if len(inputs) != len(op.inputs) or any(map(is_dynamic, (*inputs, *results))):
            return False
        if not all(0 < t.count <= _MOST_FOLDED_VALUES and t.dtype.name in _PLAIN for t in results):
            return False
        if op.type in READ_ONLY_SHAPES:
            return bool(inputs) and not _holds_codes(results[0])
        if not all(t.is_constant and not t.is_variable and t.dtype.name in _PLAIN for t in inputs):
            return False
        if op.type != "FILL" and any(map(_holds_codes, (*inputs, *results))):
            return False
        if max((tensor.count for tensor in inputs), default=0) > _MOST_FOLDED_VALUES:
            return False
        return bool(self._from_shapes & {*op.inputs}) or all(map(_is_indices, (*inputs, *results)))


_PLAIN = ("bool", "float32", "int8", "uint8", "int16", "int32", "int64")


def _holds_codes(tensor: Tensor) -> bool:
    return tensor.dtype.name in ("int8", "uint8", "int16") and tensor.quant is not None


def _is_indices(tensor: Tensor) -> bool:
    return tensor.dtype.name in ("bool", "int32", "int64") and tensor.count <= _MOST_INDICES


def _is_storable(shape: Shape) -> bool:
    sizes = [size for size in shape if size is not None]
    return all(0 <= size <= _LARGEST_SIZE for size in sizes) and math.prod(sizes) < 1 << 62


def _either(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))
