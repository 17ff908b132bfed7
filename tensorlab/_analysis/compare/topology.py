"""A subgraph without what quantizers add to it, so that two versions of a model look alike.

Nothing here reads a name or a weight.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

from tensorlab._core.graph import ABSENT, Operator, Subgraph, Tensor
from tensorlab._ops.operators import rule_of
from tensorlab._ops.unpacking import DECODERS, unpacked_constants, unpacking_steps

ACTIVATIONS = frozenset({"RELU", "RELU6", "RELU_N1_TO_1", "TANH"})
"""Operators that another version of the model may have fused into the layer before."""

_CONVERSIONS = DECODERS | {"QUANTIZE", "FAKE_QUANT"}
_COMMUTATIVE = frozenset({"ADD", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"})
_INSERTED_STEPS = 3


@dataclass(frozen=True, eq=False)
class Vertex:
    """An operator that computes something. Its inputs are the tensors behind any conversions."""

    op: Operator
    label: Hashable
    """What two layers must share to be the same one: the type, and weight and output shapes."""
    has_weights: bool
    inner: tuple[int, ...]
    """Tensors inside a layer that is spelled with several operators."""

    @property
    def is_commutative(self) -> bool:
        return self.op.type in _COMMUTATIVE and len(self.op.inputs) == 2

    def place(self, position: int) -> int:
        return 0 if self.is_commutative else position


def shape_key(tensor: Tensor) -> tuple[int, ...]:
    """A constant's shape, or an activation's without the batch."""
    return tensor.shape if tensor.is_constant or len(tensor.shape) < 2 else (-1, *tensor.shape[1:])


class Topology:
    def __init__(self, subgraph: Subgraph) -> None:
        self.subgraph = subgraph
        self.auxiliary: set[int] = set()
        """Tensors that exist only to decode or convert others."""
        self.fixed = {i for i, tensor in enumerate(subgraph.tensors) if tensor.is_constant}
        """Constants, and all that is computed from them alone."""
        self._roots: dict[int, int] = {}
        self._forms: dict[int, list[int]] = {}
        self.layers = self._find_layers()
        self.makers = {index: layer for layer in self.layers for index in layer.op.outputs}
        self.readers: dict[int, list[tuple[Vertex, int]]] = {}
        for layer in self.layers:
            for position, index in enumerate(layer.op.inputs):
                self.readers.setdefault(index, []).append((layer, position))

    def root(self, index: int) -> int:
        return self._roots.get(index, index)

    def conversions(self, index: int) -> dict[int, str]:
        """A tensor's other forms, each with the type of the operator that makes it."""
        operators, producers = self.subgraph.operators, self.subgraph.producers
        return {form: operators[producers[form]].type for form in self._forms.get(index, ())}

    def label_of(self, index: int) -> Hashable:
        """That of the layer that makes a tensor; None for inputs and constants."""
        return self.makers[index].label if index in self.makers else None

    def upstream(self, index: int) -> list[int]:
        """A tensor, and those that it comes from through a few small steps without weights."""
        found = [index]
        while len(found) <= _INSERTED_STEPS and (maker := self.makers.get(found[-1])):
            sources = {i for i in maker.op.inputs if i != ABSENT and i not in self.fixed}
            if maker.has_weights or len(sources) != 1:
                break
            found.append(sources.pop())
        return found

    def follower(self, layer: Vertex) -> Vertex | None:
        """The activation function that alone reads a layer's output."""
        output = layer.op.outputs[0] if layer.op.outputs else ABSENT
        readers = self.readers.get(output, ())
        if len(readers) != 1 or output in self.ends[1] or len(readers[0][0].op.outputs) != 1:
            return None
        return readers[0][0] if readers[0][0].op.type in ACTIVATIONS else None

    @cached_property
    def ends(self) -> tuple[list[int], list[int]]:
        """The inputs and the outputs."""
        inputs, outputs = self.subgraph.inputs, self.subgraph.outputs
        has = self.subgraph.has
        return [i for i in inputs if has(i)], [self.root(i) for i in outputs if has(i)]

    @cached_property
    def upstream_hash(self) -> dict[int, int]:
        """For each tensor, a hash of all that leads to it."""
        found = {
            i: hash((t.is_constant, shape_key(t))) for i, t in enumerate(self.subgraph.tensors)
        }
        for layer in self.layers:
            rule, inputs = rule_of(layer.op), layer.op.inputs
            # Exporters add and drop biases of zeros, and give a shape as an operand or an option.
            sources = sorted(
                (layer.place(at), found.get(index, 0))
                for at, index in enumerate(inputs)
                if rule.operand(at).role not in ("bias", "parameter") and index != ABSENT
            )
            passes = layer.op.type in ACTIVATIONS and sources
            for at, index in enumerate(layer.op.outputs):
                found[index] = sources[0][1] if passes else hash((layer.label, at, *sources))
        return found

    @cached_property
    def downstream_hash(self) -> dict[int, int]:
        """For each tensor, a hash of all that it leads to: a sum, so that order does not count."""
        found = dict.fromkeys(self.ends[1], 1)
        for layer in reversed(self.layers):
            results = [found.get(index, 0) for index in layer.op.outputs]
            passes = layer.op.type in ACTIVATIONS and results
            for at, index in enumerate(layer.op.inputs):
                own = results[0] if passes else hash((layer.label, layer.place(at), *results))
                found[index] = found.get(index, 0) + own
        return found

    def _find_layers(self) -> list[Vertex]:
        subgraph, layers = self.subgraph, []
        steps = self._note_unpacking()
        for at, op in enumerate(subgraph.operators):
            if not all(map(subgraph.has, op.outputs)):
                op = replace(op, outputs=tuple(filter(subgraph.has, op.outputs)))
            inputs = [index for index in op.inputs if index != ABSENT]
            if inputs and self.fixed.issuperset(inputs) and not op.type.startswith("RANDOM"):
                self.fixed.update(op.outputs)
            if at in steps:
                continue
            if self._converts(op):
                self._note_form(op.inputs[0], op.outputs[0])
            else:
                layers.append(self._layer(op))
        inner = {index for layer in layers for index in layer.inner}
        return [x for x in layers if x.inner or inner.isdisjoint((*x.op.inputs, *x.op.outputs))]

    def _note_unpacking(self) -> set[int]:
        """Hide the arithmetic that decodes weights, with its tables, and return its operators."""
        steps, unpacked = unpacking_steps(self.subgraph), unpacked_constants(self.subgraph)
        for op in map(self.subgraph.operators.__getitem__, steps):
            self.auxiliary.update(op.inputs, op.outputs)
        self.auxiliary.difference_update(unpacked.values())
        for result, weight in unpacked.items():
            self._note_form(weight, result)
        return steps

    def _converts(self, op: Operator) -> bool:
        if len(op.outputs) != 1 or not self.subgraph.has(op.input(0)):
            return False
        before, after = (self.subgraph.tensors[i] for i in (op.inputs[0], op.outputs[0]))
        return op.type in _CONVERSIONS or (
            op.type == "CAST" and before.dtype.kind == after.dtype.kind
        )

    def _note_form(self, source: int, result: int) -> None:
        root = self._roots[result] = self.root(source)
        self._forms.setdefault(root, []).append(result)
        self.auxiliary.add(result)

    def _only_reader(self, op: Operator) -> int | None:
        uses = self.subgraph.uses.get(op.outputs[0], ()) if len(op.outputs) == 1 else ()
        if len(uses) != 1 or uses[0].position or op.outputs[0] in self.subgraph.outputs:
            return None
        outputs = self.subgraph.operators[uses[0].operator].outputs
        return uses[0].operator if len(outputs) == 1 and self.subgraph.has(outputs[0]) else None

    def _layer(self, op: Operator) -> Vertex:
        inner: tuple[int, ...] = ()
        if op.type == "EMBEDDING_LOOKUP" and len(op.inputs) == 2:
            op, inner = self._as_gather(op)
        op = replace(
            op, inputs=tuple(self.root(i) if self.subgraph.has(i) else ABSENT for i in op.inputs)
        )
        tensors, rule = self.subgraph.tensors, rule_of(op)
        weights = [
            tensors[index].shape
            for at, index in enumerate(op.inputs)
            if index in self.fixed and rule.operand(at).role == "weight"
        ]
        label = (op.label, *weights, *(shape_key(tensors[i]) for i in op.outputs))
        return Vertex(op, label, bool(weights), inner)

    def _as_gather(self, op: Operator) -> tuple[Operator, tuple[int, ...]]:
        """Quantizers turn a GATHER into a lookup, between two reshapes if the ids are not flat."""
        operators = self.subgraph.operators
        gather = replace(op, type="GATHER", inputs=op.inputs[::-1])
        before, after = self.subgraph.producers.get(op.inputs[0]), self._only_reader(op)
        if after is not None and self._converts(operators[after]):
            after = self._only_reader(operators[after])
        if before is None or after is None:
            return gather, ()
        flatten, restore = operators[before], operators[after]
        if {flatten.type, restore.type} != {"RESHAPE"} or self._only_reader(flatten) is None:
            return gather, ()
        self.auxiliary |= self.fixed & {flatten.input(1), restore.input(1)}
        whole = replace(gather, inputs=(op.inputs[1], flatten.input(0)), outputs=restore.outputs)
        return whole, (op.inputs[0], op.outputs[0])
