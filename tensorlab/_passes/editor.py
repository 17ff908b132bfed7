"""The one way to change a graph.

Tensors are given by id, and an id never comes to mean another tensor: new ones are appended, and
one that is dropped leaves its name and an empty shape behind. Operators are `Node`s. Every query
answers for the graph as edited so far, and an edit takes time only for what it touches.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import FLOAT32, Array, dtype_of
from tensorlab._core.editing import operator, with_input
from tensorlab._core.graph import ABSENT, Change, Graph, Key, Operator, Subgraph, Tensor
from tensorlab._core.keys import mention
from tensorlab._core.storage import Blob, MemoryBlob
from tensorlab._formats.constants import load
from tensorlab._formats.packings import encode
from tensorlab._formats.rescalings import Action, Rescaling, rescalings_of, with_rescalings
from tensorlab._formats.scales import block_tables, quant_table
from tensorlab._ops.operators import rule_of


class Node:
    """An operator's place in the order of execution. Only the editor changes `op`."""

    __slots__ = ("next", "op", "previous")

    def __init__(self, op: Operator) -> None:
        self.op = op
        self.previous = self.next = self


@dataclass(frozen=True)
class Layer:
    """A convolution or fully connected node, and the positions of its operands."""

    node: Node
    input_at: int
    weight_at: int
    bias_at: int

    @property
    def operands(self) -> tuple[int, ...]:
        """The input, the weight and the bias, which may be `ABSENT`."""
        return tuple(map(self.node.op.input, (self.input_at, self.weight_at, self.bias_at)))

    def weight_axis(self, channels: str) -> int:
        """The axis of the weight that the output ("O") or the input ("I") channels run along."""
        own = "O" if self.node.op.type == "DEPTHWISE_CONV_2D" else channels
        return rule_of(self.node.op).operand(self.weight_at).layout.index(own)


class Editor:
    """Edits one subgraph. `graph` and `original` stay as they were; `finish` gives the result."""

    def __init__(self, graph: Graph, number: int = 0) -> None:
        self.graph, self.number = graph, number
        self.original = original = graph.subgraphs[number]
        self.tensors = list(original.tensors)
        self.inputs, self.outputs = list(original.inputs), list(original.outputs)
        self.changes: list[Change] = []
        self.rescaled: list[tuple[int, Action, Array]] = []
        self.is_rotated = False
        """Whether some new tensors are in another basis, which the record must also tell."""
        self._end = Node(Operator("", (), ()))  # closes the ring of nodes
        self._readers: dict[int, dict[Node, None]] = defaultdict(dict)
        self._writers: dict[int, dict[Node, None]] = defaultdict(dict)
        self._lost_a_reader: set[int] = set()
        self._held = Counter(i for t in self.tensors if t.quant for i in block_tables(t))
        """How often each tensor serves as a block table or as an operator's intermediate."""
        for op in original.operators:
            self.insert(op)
        self._names = dict.fromkeys((tensor.name for tensor in self.tensors), 0)
        """The names that are taken, with the last number that was added to each."""
        empty = (i for i, t in enumerate(self.tensors) if t.shape == (0,) and t.data is None)
        self._dropped = {self.name(index): index for index in empty if not self.is_used(index)}

    # Operators

    def nodes(self, *types: str) -> list[Node]:
        """The nodes in order, or those of some types. The list does not follow later edits."""
        found, node = [], self._end
        while (node := node.next) is not self._end:
            if not types or node.op.type in types:
                found.append(node)
        return found

    def layers(self) -> Iterator[Layer]:
        """The layers whose weight and bias are float constants."""
        for node in self.nodes():
            if (affine := rule_of(node.op).affine) and len(node.op.outputs) == 1:
                _, weight, bias = affine
                needed = {weight} if node.op.input(bias) == ABSENT else {weight, bias}
                if self.has(node.op.outputs[0]) and needed <= self.float_constants(node).keys():
                    yield Layer(node, *affine)

    def producer(self, index: int) -> Node | None:
        return next(reversed(self._writers[index]), None)

    def readers(self, index: int) -> list[Node]:
        """The nodes that read a tensor, each once, in no set order."""
        return list(self._readers[index])

    def sole_reader(self, index: int, *types: str) -> Node | None:
        """The node that reads a tensor, if no other node or caller does, and it has such a type."""
        if len(self._readers[index]) != 1 or index in self.outputs:
            return None
        (node,) = self._readers[index]
        return node if not types or node.op.type in types else None

    def owns(self, node: Node, position: int) -> bool:
        """Whether no other node, in any subgraph, has the bytes of a node's constant."""
        index = node.op.inputs[position]
        return self.sole_reader(index) is node and self._owners[self.tensors[index].data] <= 1

    @cached_property
    def _owners(self) -> Counter[Blob | None]:
        return Counter(tensor.data for _, tensor in self.graph.constants())

    def insert(self, op: Operator, before: Node | None = None) -> Node:
        """Add an operator in front of a node, or else at the end."""
        node, after = Node(op), before or self._end
        node.previous, node.next = after.previous, after
        node.previous.next = after.previous = node
        self._link(node)
        return node

    def replace(self, node: Node, op: Operator) -> None:
        self._unlink(node)
        node.op = op
        self._link(node)

    def remove(self, *nodes: Node) -> None:
        for node in nodes:
            self._unlink(node)
            node.previous.next, node.next.previous = node.next, node.previous

    def set_input(self, node: Node, position: int, index: int) -> None:
        self.replace(node, with_input(node.op, position, index))

    def set_outputs(self, node: Node, *outputs: int) -> None:
        self.replace(node, replace(node.op, outputs=outputs))

    def set_options(self, node: Node, **options: object) -> None:
        """Change some options, even if the file gave the operator no table."""
        new = operator(node.op.type, (), (), **{**(node.op.options or {}), **options})
        node.op = replace(node.op, options_table=new.options_table, options=new.options)

    # Tensors

    def has(self, index: int) -> bool:
        return 0 <= index < len(self.tensors)

    def name(self, index: int) -> str:
        return self.tensors[index].name

    def shape(self, index: int) -> tuple[int, ...]:
        return self.tensors[index].shape

    def is_constant(self, index: int) -> bool:
        return self.has(index) and self.tensors[index].is_constant

    def is_float(self, index: int) -> bool:
        return self.has(index) and self.tensors[index].dtype == FLOAT32

    def is_used(self, index: int) -> bool:
        is_wired = self._readers[index] or self._writers[index] or self._held[index]
        return bool(is_wired) or index in self.inputs or index in self.outputs

    def activations(self, indices: Iterable[int]) -> list[int]:
        """Those of the tensors that are float and computed."""
        return [i for i in indices if self.is_float(i) and not self.tensors[i].is_constant]

    def float_constants(self, node: Node) -> dict[int, int]:
        """By input position."""
        inputs = enumerate(node.op.inputs)
        return {at: i for at, i in inputs if self.is_float(i) and self.tensors[i].is_constant}

    def data(self, index: int) -> TensorData:
        """A constant's present values, which are not read yet."""
        is_same = self.original.has(index) and self.tensors[index] is self.original.tensors[index]
        return load(self.graph if is_same else self._view(), (self.number, index))

    def mention(self, index: int) -> str:
        return mention(self._view(), (self.number, index))

    def add(self, tensor: Tensor) -> int:
        """Add a tensor, numbering its name if that is taken. A dropped one gets its id back."""
        name, index = tensor.name, self._dropped.pop(tensor.name, None)
        if index is None or not name or self.is_used(index):
            index = len(self.tensors)
            while name in self._names:
                self._names[tensor.name] += 1
                name = f"{tensor.name}_{self._names[tensor.name]}"
            self._names[name] = 0
            self.tensors.append(Tensor(name, FLOAT32, (0,)))
        is_ready = name == tensor.name and not tensor.buffer
        self.set_tensor(index, tensor if is_ready else replace(tensor, name=name, buffer=0))
        return index

    def constant(self, values: ArrayLike, dtype: DTypeLike = "float32", name: str = "") -> int:
        """Add a constant of one of NumPy's own numeric types."""
        array = np.asarray(values, dtype)
        data = MemoryBlob(array) if array.size else None
        name = name or f"constant_{len(self.tensors)}"
        return self.add(Tensor(name, dtype_of(array.dtype), array.shape, data))

    def set_tensor(self, index: int, tensor: Tensor) -> None:
        for sign, each in ((-1, self.tensors[index]), (1, tensor)):
            for table in block_tables(each):
                self._held[table] += sign
        self.tensors[index] = tensor

    def update(self, index: int, **fields: Any) -> None:
        self.set_tensor(index, replace(self.tensors[index], **fields))

    def store(self, index: int, data: TensorData) -> None:
        """Make a tensor hold `data`, for all its readers. Saving refuses what no file can hold."""
        tables, name = block_tables(self.tensors[index]), self.name(index)
        self.update(index, quant=None, sparsity=None, compression=0, external_buffer=0, damage=None)
        self.drop(*tables)
        quant = quant_table(data, lambda part, v: self.constant(v, v.dtype, f"{name}_{part}"))
        blob = encode(data) if data.count else None
        self.update(index, dtype=data.dtype, shape=data.shape, data=blob, quant=quant)

    def set_constant(
        self, node: Node, position: int, data: TensorData, action: str, reason: str, name: str = ""
    ) -> int:
        """Give one node's operand new values, report that, and return the tensor that has them.

        A constant that is or was shared keeps its values, and the node gets a copy. That is a new
        tensor if `name` is given, as it must be for an operand that is absent.
        """
        index = node.op.input(position)
        is_own = self.sole_reader(index) is node and node.op.inputs.count(index) == 1
        if index == ABSENT or not is_own or len(self.original.uses.get(index, ())) > 1:
            index = self.add(Tensor(name, data.dtype, data.shape) if name else self.tensors[index])
            self.set_input(node, position, index)
        self.store(index, data)
        self.report(index, action, reason)
        return index

    def drop(self, *indices: int) -> None:
        """Empty those of the tensors that nothing uses. They keep their ids."""
        for index in indices:
            if self.has(index) and not self.is_used(index):
                quant = None if self.is_constant(index) else self.tensors[index].quant
                self.update(index, data=None, shape=(0,), shape_signature=None, quant=quant)
                self._dropped[self.name(index)] = index

    def drop_unread_constants(self) -> None:
        """Drop the constants that have lost their last reader."""
        self.drop(*filter(self.is_constant, self._lost_a_reader))
        self._lost_a_reader.clear()

    def trim(self, keep: int = 0) -> None:
        """Forget the dropped tensors at the end, beyond the first `keep`. No other id changes."""
        while (last := len(self.tensors) - 1) >= keep:
            if self._dropped.get(self.name(last)) != last or self.is_used(last):
                break
            del self._dropped[self.tensors.pop().name]

    # Results

    def report(self, index: int, action: str, reason: str) -> None:
        """Add a row to the model's `changes`."""
        self.changes.append(Change(self.number, index, self.name(index), action, reason))

    def note_rescaling(self, index: int, action: Action, operand: ArrayLike) -> None:
        """Record in the model that a tensor's values have other units now, for `compare`."""
        self.rescaled.append((index, action, np.asarray(operand)))

    def finish(self, into: Graph | None = None) -> Graph:
        """The graph, or a later version of it, with this subgraph as edited so far."""
        graph, operators = into or self.graph, tuple(node.op for node in self.nodes())
        ends: dict[str, Any] = {"inputs": tuple(self.inputs), "outputs": tuple(self.outputs)}
        edited = replace(self.original, tensors=tuple(self.tensors), operators=operators, **ends)
        moved = dict(zip(self.original.outputs, self.outputs, strict=False))
        signatures = tuple(
            replace(each, outputs=tuple((name, moved.get(i, i)) for name, i in each.outputs))
            if each.subgraph == self.number
            else each
            for each in graph.signatures
        )
        result = replace(graph.with_subgraph(self.number, edited), signatures=signatures)
        has_record = self.rescaled or self.is_rotated
        return with_rescalings(result, self._rescalings(graph)) if has_record else result

    def _rescalings(self, others: Graph) -> dict[Key, Rescaling]:
        found = {key: r for key, r in rescalings_of(others).items() if key[0] != self.number}
        found |= {key: r for key, r in rescalings_of(self.graph).items() if key[0] == self.number}
        for index, action, operand in self.rescaled:
            key = (self.number, index)
            found[key] = found.get(key, Rescaling()).then(action, operand)
        return {key: r for key, r in found.items() if key[0] != self.number or self.is_used(key[1])}

    def _view(self) -> Graph:
        """The present tensors, without operators. It takes no copy, so it must not be kept."""
        tensors = cast(tuple[Tensor, ...], self.tensors)
        return self.graph.with_subgraph(self.number, Subgraph(tensors, (), (), ()))

    def _link(self, node: Node) -> None:
        for index in node.op.inputs:
            self._readers[index][node] = None
        for index in node.op.outputs:
            self._writers[index][node] = None
        for index in node.op.intermediates or ():
            self._held[index] += 1

    def _unlink(self, node: Node) -> None:
        for index in node.op.inputs:
            self._readers[index].pop(node, None)
        for index in node.op.outputs:
            self._writers[index].pop(node, None)
        for index in node.op.intermediates or ():
            self._held[index] -= 1
        self._lost_a_reader.update(node.op.inputs)
