"""What a check looks at, and what it reports."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tensorlab._analysis.lint.measures import Measure
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Graph, Key, Operator, Role, Subgraph, Tensor
from tensorlab._core.quantization import Quantization, accumulator_scale
from tensorlab._formats import constants
from tensorlab._formats.custom_options import decode_custom_options
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._ops.inference import role_of
from tensorlab._ops.operators import rule_of
from tensorlab._ops.shapes import Disagreement, Operands, Shape, output_shapes
from tensorlab._runtime.placement import kernel_verdict
from tensorlab._targets import Call, Target, Verdict

_LONGEST_NAME = 80


class Finding(NamedTuple):
    tensor: int | None
    """The tensor at fault, if the fault has one."""
    message: str
    fix: str


Findings = Iterator[Finding]


class Accumulator(NamedTuple):
    """The sums of an operator that multiplies an integer input by integer weights."""

    at: int
    source: int
    weight: int
    bias: int | None
    output: int
    input_grid: TensorGrid
    scales: Array


@dataclass(frozen=True)
class Subject:
    """A subgraph. Indices can be out of range: one check says so, and the others skip them."""

    graph: Graph
    number: int
    target: Target
    faults: Mapping[Key, str]
    measures: Mapping[Key, Measure]
    _quantizations: dict[int, Quantization | None] = field(default_factory=dict)
    _usable: dict[int, Quantization | None] = field(default_factory=dict)

    @property
    def specification(self) -> Target:
        """Whose kernels say what an operator's scales mean, in any file that the target takes."""
        return self.target.imports_from or self.target

    @property
    def subgraph(self) -> Subgraph:
        return self.graph.subgraphs[self.number]

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.subgraph.tensors

    @cached_property
    def operators(self) -> dict[int, Operator]:
        """By position, those that have outputs and name only tensors that exist."""
        has = self.subgraph.has
        return {
            at: op
            for at, op in enumerate(self.subgraph.operators)
            if op.outputs
            and all(map(has, op.outputs))
            and all(i == -1 or has(i) for i in op.inputs)
        }

    @cached_property
    def verdicts(self) -> dict[int, Verdict]:
        """What the target makes of each operator, by position."""
        operators = enumerate(self.subgraph.operators)
        return {
            at: kernel_verdict(self.graph, self.number, op, self.target) for at, op in operators
        }

    @cached_property
    def results(self) -> list[tuple[int, Operator, list[Shape] | Disagreement | None]]:
        """The shapes that each operator gives, if they are known, after its position and itself."""
        return [(at, op, self._result(op)) for at, op in self.operators.items()]

    def _result(self, op: Operator) -> list[Shape] | Disagreement | None:
        graph, keys = self.graph, [(self.number, index) for index in op.inputs]
        inputs = [None if key[1] < 0 or key in self.faults else graph.tensor(key) for key in keys]
        options = decode_custom_options(op.custom_options) if op.custom_options else op.options

        def values(at: int) -> Array:
            return constants.load(graph, keys[at]).stored()

        try:
            return output_shapes(Operands(op, inputs, values, options or {}))
        except Disagreement as disagreement:
            return disagreement

    def fails_already(self, at: int) -> bool:
        call = Call(self.subgraph.operators[at], self.tensors)
        return self.verdicts[at].is_failure or self.target.lacks_rescaling(call)

    def producer(self, index: int) -> Operator | None:
        return self.operators.get(self.subgraph.producers.get(index, -1))

    def readers(self, index: int) -> Iterator[tuple[int, Operator, int]]:
        """Each operator that reads a tensor, between its position and that of the input."""
        for at, position in self.subgraph.uses.get(index, ()):
            if at in self.operators:
                yield at, self.operators[at], position

    def data_inputs(self, op: Operator) -> list[int]:
        """The inputs that carry values, as opposed to shapes, axes and indices."""
        rule = rule_of(op)
        found = enumerate(op.inputs)
        return [i for at, i in found if i >= 0 and rule.operand(at).role != "parameter"]

    def name(self, index: int) -> str:
        name = self.tensors[index].name
        if len(name) > _LONGEST_NAME:
            return f"{name[:_LONGEST_NAME] + '...'!r} (tensor {index})"
        return repr(name) if name else f"tensor {index}"

    def label(self, at: int) -> str:
        return f"{self.subgraph.operators[at].label[:_LONGEST_NAME]} (operator {at})"

    def role(self, index: int) -> Role:
        return role_of(self.graph, (self.number, index))

    def measure(self, index: int) -> Measure:
        return self.measures.get((self.number, index)) or Measure()

    def quantization(self, index: int) -> Quantization | None:
        """A tensor's parameters, unless they do not fit it."""
        key, tensor = (self.number, index), self.tensors[index]
        if key in self.faults or (tensor.quant is None and not tensor.is_constant):
            return None
        if index not in self._quantizations:
            self._quantizations[index] = constants.quantization_of(self.graph, key)
        return self._quantizations[index]

    def usable(self, index: int) -> Quantization | None:
        """Sound scales for a tensor or its channels. Checks that build on others go through this,
        so that a fault is reported once, at its source."""
        if index not in self._usable:
            q = self.quantization(index) if self.tensors[index].dtype.kind == "int" else None
            is_sound = q is not None and q.block_shape is None and is_positive(q.scale).all()
            self._usable[index] = q if is_sound else None
        return self._usable[index]

    def grid(self, index: int) -> TensorGrid | None:
        q = self.usable(index)
        if q is None or q.scale.size != 1:
            return None
        return TensorGrid(self.tensors[index].dtype, q.scale.item(), q.zero_point.item())

    @cached_property
    def accumulators(self) -> list[Accumulator]:
        found = []
        for at, op in self.operators.items():
            source, weight, bias = map(op.input, rule_of(op).affine or (len(op.inputs),) * 3)
            if (
                min(source, weight) >= 0
                and (grid := self.grid(source))
                and (q := self.usable(weight))
            ):
                scales = accumulator_scale(grid.scale, q.scale).reshape(-1)
                operands = source, weight, bias if bias >= 0 else None, op.outputs[0]
                found.append(Accumulator(at, *operands, grid, scales))
        return found

    def sources(self, index: int, through: Callable[[Operator], bool]) -> list[int]:
        """A tensor, and those that it is made from by operators of some kind."""
        found, seen = [index], {index}
        for tensor in found:
            if (op := self.producer(tensor)) and through(op):
                found += [i for i in dict.fromkeys(self.data_inputs(op)) if i not in seen]
                seen.update(op.inputs)
        return found


def is_positive(scales: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.isfinite(scales) & (scales > 0))


def among(flags: Array, unit: str = "channel") -> str:
    """Where a vector is at fault, to follow a statement about its first such entry."""
    if flags.size == 1:
        return ""
    others = int(flags.sum()) - 1
    return f" in {unit} {int(flags.argmax())}" + (f" (and {others} more)" if others else "")
