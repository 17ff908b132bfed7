"""Writing formulas as operators, a line each."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorlab._core.dtypes import Array, dtype_of
from tensorlab._core.editing import SubgraphEditor, operator
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.graph import Graph, Operator, Tensor
from tensorlab._formats.constants import load

Shape = tuple[int, ...]

_CLAMPS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


class Sketch(SubgraphEditor):
    """A subgraph whose operators are written anew. Methods take and return tensor indices."""

    def __init__(self, graph: Graph, number: int) -> None:
        super().__init__(graph.subgraphs[number])
        self.graph, self.number = graph, number
        self.operators = []
        self.origin: int | None = None
        """The user's operator that new ones are part of, and that errors will name."""

    def shape(self, index: int) -> Shape:
        return self.tensors[index].shape

    def values(self, index: int) -> Array:
        return load(self.graph, (self.number, index)).stored()

    def append(self, tensor: Tensor) -> int:
        """Like `add`, but names here need not be unique, and finding one that is takes time."""
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def constant(self, values: ArrayLike, dtype: str = "float32") -> int:
        return self.add_constant(f"constant_{len(self.tensors)}", np.asarray(values, dtype))

    def number_like(self, value: float, index: int) -> int:
        return self.constant(value, self.tensors[index].dtype.name)

    def emit(
        self,
        type: str,
        *inputs: int,
        shape: Shape | None = None,
        dtype: str | None = None,
        **options: Any,
    ) -> int:
        """Add an operator. By default it gives its first input's type, and broadcasts them all."""
        if shape is None:
            shape = np.broadcast_shapes(*map(self.shape, inputs))
        output = self.append(Tensor("", dtype_of(dtype or self.tensors[inputs[0]].dtype), shape))
        self.operators.append(
            replace(operator(type, inputs, [output], **options), origin=self.origin)
        )
        return output

    def keep(self, op: Operator) -> None:
        self.operators.append(op)

    def deliver(self, output: int) -> None:
        """Make the last operator write a tensor that exists already."""
        self.operators[-1] = replace(self.operators[-1], outputs=(output,))

    def times(self, x: int, factor: float) -> int:
        return self.emit("MUL", x, self.number_like(factor, x))

    def plus(self, x: int, term: float) -> int:
        return self.emit("ADD", x, self.number_like(term, x))

    def clamp(self, x: int, low: float | None, high: float | None) -> int:
        for type, bound in (("MAXIMUM", low), ("MINIMUM", high)):
            if bound is not None:
                x = self.emit(type, x, self.number_like(bound, x))
        return x

    def cast(self, x: int, dtype: str) -> int:
        return self.emit("CAST", x, dtype=dtype)

    def reshape(self, x: int, shape: Shape) -> int:
        return self.emit("RESHAPE", x, self.constant(shape, "int32"), shape=shape)

    def reduce(self, type: str, x: int, axes: Shape) -> int:
        """A reduction that keeps the rank. Axes are not negative."""
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape(x)))
        return self.emit(type, x, self.constant(axes, "int32"), shape=shape, keep_dims=True)

    def take(self, x: int, positions: ArrayLike, axis: int) -> int:
        """`np.take`, along an axis that is not negative."""
        indices = self.constant(positions, "int32")
        shape = (*self.shape(x)[:axis], *self.shape(indices), *self.shape(x)[axis + 1 :])
        return self.emit("GATHER", x, indices, shape=shape, axis=axis)

    def activate(self, x: int, op: Operator) -> int:
        """Apply the activation that is fused into `op`."""
        name = op.option("fused_activation_function", "NONE")
        if name in _CLAMPS:
            return self.clamp(x, *_CLAMPS[name])
        if name not in ("NONE", "TANH"):
            raise UnsupportedError(f"its fused activation {name} is unknown to LiteRT")
        return x if name == "NONE" else self.emit("TANH", x)
