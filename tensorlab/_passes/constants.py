"""A constant as its layers see it: whether it is a weight, and which schemes they can take."""

from dataclasses import dataclass
from functools import cached_property

from tensorlab._core.dtypes import FLOAT32
from tensorlab._core.graph import Graph, Key, Operator, Subgraph, Tensor, Use
from tensorlab._core.schemes import Scheme, family_of, per_channel, stored_type
from tensorlab._formats.constants import fault_of
from tensorlab._ops.control_flow import Reading, readings_within
from tensorlab._ops.operators import Operand, rule_of
from tensorlab._ops.unpacking import Unpacking, unpacking_of
from tensorlab._targets import TARGETS
from tensorlab._targets.encodings import SINGLE_WEIGHT_LAYERS, takes_ggml


@dataclass(frozen=True)
class Constant:
    """A constant and the places where its values are put to work."""

    graph: Graph
    key: Key

    @property
    def tensor(self) -> Tensor:
        return self.graph.tensor(self.key)

    @cached_property
    def unpacking(self) -> Unpacking:
        return unpacking_of(self._subgraph, self.key[1])

    @cached_property
    def passed(self) -> list[Reading]:
        """Where it is read inside the IF and WHILE operators that it is handed to."""
        uses = ((self._subgraph.operators[at], place) for at, place in self.unpacking.uses)
        return [each for op, place in uses for each in readings_within(self.graph, op, place)]

    @cached_property
    def layers(self) -> list[tuple[Operator, Operand]]:
        operators = self._subgraph.operators
        uses = ((operators[at], position) for at, position in self.unpacking.uses)
        return [(op, rule_of(op).operand(position)) for op, position in uses]

    @property
    def outputs(self) -> list[Key]:
        return [(self.key[0], index) for op, _ in self.layers for index in op.outputs]

    @cached_property
    def feeds_floats(self) -> bool:
        """Whether every layer would do with float32 values, so that any storage is possible."""
        if self.key[1] in self._subgraph.outputs or self.tensor.is_variable:
            return False
        uses = self.unpacking.uses
        return all(map(self._takes_floats, uses)) if uses else self.tensor.dtype == FLOAT32

    @property
    def direct_uses(self) -> list[Use]:
        """Where a layer reads the stored values themselves."""
        operators = self._subgraph.operators
        return [
            u
            for u in self.unpacking.uses
            if operators[u.operator].inputs[u.position] == self.key[1]
        ]

    @property
    def affine_readers(self) -> list[Operator]:
        """The convolutions and fully connected layers that read the stored values themselves."""
        direct = (self._subgraph.operators[use.operator] for use in self.direct_uses)
        return [op for op in direct if rule_of(op).affine]

    @property
    def is_hybrid(self) -> bool:
        """Whether a layer rounds its input for these codes. In circle that takes an option."""
        always = TARGETS[self.graph.target].format == "tflite"
        return self.tensor.dtype != FLOAT32 and any(
            always or op.option("asymmetric_quantize_inputs") for op in self.affine_readers
        )

    @property
    def channel_axis(self) -> int | None:
        rank = len(self.tensor.shape)
        axes = (operand.channel_axis for _, operand in self._all_layers)
        return next((a % rank for a in axes if a is not None and -rank <= a < rank), None)

    def obstacle(self) -> str | None:
        """Why the constant cannot be quantized, even on request."""
        if fault := fault_of(self.graph, self.key):
            return f"it cannot be read: {fault}"
        if not self.unpacking.uses:
            return "no operator uses it"
        if not self.feeds_floats:
            return f"its operator needs it as {self.tensor.dtype}"
        if any(op.option("weights_format", "DEFAULT") != "DEFAULT" for op, _ in self._all_layers):
            return "its layer reads it in a shuffled order"
        return None

    def reluctance(self) -> str | None:
        """Why the constant is quantized only when an override gives its key."""
        # A constant on the left of a product is a table of frequencies or the like, not learned.
        roles = {
            operand.role
            for op, operand in self._all_layers
            if op.type != "BATCH_MATMUL" or operand.channel_axis is not None
        }
        if "weight" not in roles:
            return "it is a bias" if "bias" in roles else "it is not a layer's weight"
        if len(self.tensor.shape) < 2 or all(o.layout == "...C" for _, o in self._all_layers):
            return "it has one value per channel, so scales would save nothing"
        return "it is sparse, and would become dense" if self.tensor.sparsity else None

    def runnable(self, scheme: Scheme) -> tuple[Scheme, str]:
        """The scheme, or the nearest that the layers can take and the reason."""
        shape, size = self.tensor.shape, scheme.block_size
        if size is None:
            return scheme, ""
        if not shape or shape[-1] % size:
            return per_channel(scheme), f"its shape {shape} does not end in whole blocks of {size}"
        for op, _ in self._all_layers:
            if op.type == "DEPTHWISE_CONV_2D":
                return per_channel(scheme), "a depthwise filter's blocks would mix its channels"
            if family_of(scheme) == "ggml" and not takes_ggml(op, stored_type(scheme)):
                return per_channel(scheme), f"{op.type} has no kernel for {scheme}"
        return scheme, ""

    @cached_property
    def _all_layers(self) -> list[tuple[Operator, Operand]]:
        return self.layers + [(op, rule_of(op).operand(at)) for _, op, at in self.passed]

    @property
    def _subgraph(self) -> Subgraph:
        return self.graph.subgraphs[self.key[0]]

    def _takes_floats(self, use: Use) -> bool:
        subgraph = self._subgraph
        op = subgraph.operators[use.operator]
        operand = subgraph.tensors[op.inputs[use.position]]
        if operand.dtype == FLOAT32:
            return op.type != "DENSIFY"
        is_weight = rule_of(op).operand(use.position).role == "weight"
        results = [subgraph.tensors[index].dtype for index in op.outputs if subgraph.has(index)]
        return op.type in SINGLE_WEIGHT_LAYERS and is_weight and results == [FLOAT32]
