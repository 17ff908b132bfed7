"""Writing formulas as operators, a line each."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorlab._core.dtypes import dtype_of
from tensorlab._core.editing import operator
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.graph import Operator, Tensor
from tensorlab._passes.editor import Editor, Node

Shape = tuple[int, ...]

_CLAMPS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


class Formula:
    """Writes operators in front of a node. Methods take and return tensor ids.

    f = Formula(editor, node)
    f.emit("MUL", x, f.emit("LOGISTIC", x))
    f.replace_node()
    """

    def __init__(self, editor: Editor, node: Node | None, *, inherit: bool = True) -> None:
        """With `inherit`, the new operators count as part of the node's, which errors will name."""
        self.editor, self.node = editor, node
        self.shape, self.constant = editor.shape, editor.constant
        self._origin = node.op.origin if node and inherit else None
        results = filter(editor.has, node.op.outputs if node else ())
        self._prefix = next(map(editor.name, results), "")

    def put(self, op: Operator) -> None:
        self._last = self.editor.insert(op, before=self.node)

    def emit(
        self,
        type: str,
        *inputs: int,
        name: str = "",
        shape: Shape | None = None,
        dtype: str | None = None,
        **options: Any,
    ) -> int:
        """Add an operator. By default it gives its first input's type, and broadcasts them all."""
        if shape is None:
            shape = np.broadcast_shapes(*map(self.shape, inputs))
        kind = dtype_of(dtype or self.editor.tensors[inputs[0]].dtype)
        output = self.editor.add(Tensor(name or f"{self._prefix}/{type.lower()}", kind, shape))
        # CAST's options only repeat the types, whose numbers differ between the formats.
        op = (Operator if type == "CAST" else operator)(type, inputs, (output,), **options)
        self.put(op if self._origin is None else replace(op, origin=self._origin))
        return output

    def deliver(self, output: int) -> None:
        """Make the last operator write a tensor that exists already."""
        written = self._last.op.outputs
        self.editor.set_outputs(self._last, output)
        self.editor.drop(*written)
        self.editor.trim(len(self.editor.original.tensors))

    def replace_node(self) -> None:
        """Remove the node, whose output the last operator now writes."""
        assert self.node
        if self._last.op.outputs != self.node.op.outputs:
            self.deliver(self.node.op.outputs[0])
        self.editor.remove(self.node)

    def number_like(self, value: float, index: int) -> int:
        return self.constant(value, self.editor.tensors[index].dtype.name)

    def times(self, x: int, factor: float) -> int:
        return self.emit("MUL", x, self.number_like(factor, x))

    def plus(self, x: int, term: float) -> int:
        return self.emit("ADD", x, self.number_like(term, x))

    def clamp(self, x: int, low: float | None, high: float | None) -> int:
        for type, bound in (("MAXIMUM", low), ("MINIMUM", high)):
            if bound is not None:
                x = self.emit(type, x, self.number_like(bound, x))
        return x

    def cast(self, x: int, dtype: str, name: str = "") -> int:
        return self.emit("CAST", x, name=name, shape=self.shape(x), dtype=dtype)

    def reshape(self, x: int, shape: Shape, name: str = "") -> int:
        sizes = self.constant(shape, "int32", name and f"{name}_shape")
        return self.emit("RESHAPE", x, sizes, name=name, shape=shape)

    def reduce(self, type: str, x: int, axes: Shape) -> int:
        """A reduction that keeps the rank. Axes are not negative."""
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape(x)))
        return self.emit(type, x, self.constant(axes, "int32"), shape=shape, keep_dims=True)

    def take(self, x: int, positions: ArrayLike, axis: int) -> int:
        """`np.take`, along an axis that is not negative."""
        indices = self.constant(positions, "int32")
        shape = (*self.shape(x)[:axis], *self.shape(indices), *self.shape(x)[axis + 1 :])
        return self.emit("GATHER", x, indices, shape=shape, axis=axis)

    def slice(self, x: int, axis: int, start: int, size: int) -> int:
        starts, shape = [0] * len(self.shape(x)), list(self.shape(x))
        starts[axis], shape[axis] = start, size
        bounds = self.constant(starts, "int32"), self.constant(shape, "int32")
        return self.emit("SLICE", x, *bounds, shape=tuple(shape))

    def activate(self, x: int, op: Operator) -> int:
        """Apply the activation that is fused into `op`."""
        name = op.option("fused_activation_function", "NONE")
        if name in _CLAMPS:
            return self.clamp(x, *_CLAMPS[name])
        if name not in ("NONE", "TANH"):
            raise UnsupportedError(f"its fused activation {name} is unknown to LiteRT")
        return x if name == "NONE" else self.emit("TANH", x)
