"""Making operator records, and copies of them with one thing changed."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tensorlab._core.dtypes import Array, dtype_of
from tensorlab._core.graph import Operator, Subgraph, Tensor
from tensorlab._core.schema import complete_options, options_table_of
from tensorlab._core.storage import MemoryBlob


def operator(
    type: str, inputs: Iterable[int], outputs: Iterable[int], *, version: int = 1, **options: Any
) -> Operator:
    """A builtin operator. Options that are left out get the flatbuffer's defaults."""
    table = options_table_of(type)
    fields = complete_options(table, options) if table else None
    return Operator(type, tuple(inputs), tuple(outputs), table, fields, version)


def with_input(op: Operator, position: int, index: int) -> Operator:
    before = map(op.input, range(position))
    return replace(op, inputs=(*before, index, *op.inputs[position + 1 :]))


def with_options(op: Operator, **options: object) -> Operator:
    """The operator with some options changed, even if the file gave it no table."""
    fresh = operator(op.type, (), (), **{**(op.options or {}), **options})
    return replace(op, options_table=fresh.options_table, options=fresh.options)


class SubgraphEditor:
    """Mutable lists of a subgraph's parts. Tensors are only ever appended or changed in place."""

    def __init__(self, subgraph: Subgraph | None = None) -> None:
        self.original = subgraph or Subgraph((), (), (), ())
        self.tensors = list(self.original.tensors)
        self.operators = list(self.original.operators)
        self.inputs = list(self.original.inputs)
        self.outputs = list(self.original.outputs)
        self._names = {tensor.name for tensor in self.tensors}

    def add(self, tensor: Tensor) -> int:
        """Append a tensor, numbering its name if that is taken, and return its index."""
        name, copies = tensor.name, 0
        while name in self._names:
            copies += 1
            name = f"{tensor.name}_{copies}"
        self._names.add(name)
        self.tensors.append(replace(tensor, name=name, buffer=0))
        return len(self.tensors) - 1

    def add_constant(self, name: str, array: Array) -> int:
        """Append a constant of one of NumPy's own numeric types."""
        data = MemoryBlob(array) if array.size else None
        return self.add(Tensor(name, dtype_of(array.dtype), array.shape, data))

    def update(self, index: int, **fields: Any) -> None:
        self.tensors[index] = replace(self.tensors[index], **fields)

    def finish(self) -> Subgraph:
        return replace(
            self.original,
            tensors=tuple(self.tensors),
            operators=tuple(self.operators),
            inputs=tuple(self.inputs),
            outputs=tuple(self.outputs),
        )
