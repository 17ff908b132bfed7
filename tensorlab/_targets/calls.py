"""An operator with its operands, which is all that a runtime sees when it picks a kernel."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tensorlab._core.graph import Operator, Tensor
from tensorlab._ops.operators import rule_of

OUTPUT = -1
"""Stands for the first output, wherever a position among the inputs is taken."""

QUANTIZED = ("int8", "uint8", "int16")

_MAIN_OPERAND = {"SELECT": 1, "SELECT_V2": 1, "FILL": 1, "GATHER": OUTPUT, "DEQUANTIZE": 0}
_MAIN_OPERAND |= {"EMBEDDING_LOOKUP": OUTPUT}
_MOST_PARAMETERS = 1 << 16


@dataclass(frozen=True)
class Call:
    """The quantizer asks about an operator that is still float, by saying what it plans.

    Questions about an operand that does not exist raise `LookupError`.
    """

    op: Operator
    tensors: Sequence[Tensor]
    """Those of the operator's subgraph."""
    planned: str = ""
    """The type that the activations are about to get."""
    planned_weights: str = ""
    """Likewise the weight's type, or its encoding, such as `int4/channel`."""
    ranges: Mapping[int, Sequence[float]] = field(default_factory=dict)
    """What calibration saw, by tensor."""
    edges: Sequence[int] = ()
    """The inputs and outputs of the subgraph, where they are known."""

    def has(self, at: int) -> bool:
        return 0 <= self._index(at) < len(self.tensors)

    def tensor(self, at: int) -> Tensor:
        if not 0 <= (index := self._index(at)) < len(self.tensors):
            raise LookupError(at)
        return self.tensors[index]

    def shape(self, at: int) -> tuple[int, ...]:
        return self.tensor(at).shape

    def type(self, at: int) -> str:
        """As stored, or empty for an operand that is left out."""
        index = self._index(at)
        return self.tensors[index].dtype.name if 0 <= index < len(self.tensors) else ""

    def is_computed(self, *positions: int) -> bool:
        tensors = (self.tensor(at) for at in positions if self.has(at))
        return any(tensor.count and not tensor.is_constant for tensor in tensors)

    def values(self, at: int) -> list[int]:
        """Those of a constant parameter, such as axes. A computed one has none."""
        tensor = self.tensor(at)
        is_index = tensor.dtype.name in ("int32", "int64") and tensor.count <= _MOST_PARAMETERS
        if not (tensor.data and is_index and tensor.nbytes == tensor.dtype.nbytes(tensor.count)):
            return []
        return [int(value) for value in np.frombuffer(tensor.data.tobytes(), tensor.dtype.numpy)]

    def option(self, name: str, default: Any = None) -> Any:
        return self.op.option(name, default)

    @property
    def main(self) -> int:
        """The position of the operand whose type chooses the kernel."""
        if affine := (rule := rule_of(self.op)).affine:
            return affine[0]
        if self.op.type in _MAIN_OPERAND:
            return _MAIN_OPERAND[self.op.type]
        for at in range(len(self.op.inputs)):
            if rule.operand(at).role != "parameter":
                return at
        return OUTPUT

    @cached_property
    def dtype(self) -> str:
        return self.planned or self.type(self.main)

    @property
    def is_quantized(self) -> bool:
        """As opposed to floats, and to integers that stand for themselves."""
        return self.dtype in QUANTIZED and bool(self.planned or self.scale(self.main) > 0)

    @property
    def weights(self) -> str:
        """The encoding of a layer's weight or a lookup's table, such as `int8/channel`."""
        affine = rule_of(self.op).affine
        at = affine[1] if affine else 0 if self.op.type in ("GATHER", "DEQUANTIZE") else 1
        return self.planned_weights or self.encoding(at)

    def encoding(self, at: int) -> str:
        if not self.has(at) or (quant := self.tensor(at).quant) is None:
            return self.type(at)
        if quant.details:
            return f"{self.type(at)}/block"
        count = 0 if quant.scale is None or self.type(at) == "float32" else quant.scale.size
        return self.type(at) + ("", "/tensor", "/channel")[min(count, 2)]

    @property
    def rank(self) -> int:
        """The highest among the operands and the output."""
        tensors, ends = self.tensors, (*self.op.inputs, *self.op.outputs[:1])
        return max([len(tensors[index].shape) for index in ends if 0 <= index < len(tensors)])

    @property
    def broadcasts(self) -> bool:
        return self.shape(0) != self.shape(1)

    @property
    def axes(self) -> set[int]:
        """Those that a reduction names, counted from the front."""
        return {axis % max(len(self.shape(0)), 1) for axis in self.values(1)}

    @property
    def reduced(self) -> int:
        """How many values a reduction or a pool turns into one."""
        if "POOL" in self.op.type:
            return int(self.option("filter_width", 1) * self.option("filter_height", 1))
        return math.prod(self.shape(0)[axis] for axis in self.axes if self.shape(0))

    def scale(self, at: int) -> float:
        """NaN while it is unknown, so that no comparison holds."""
        if self.planned:
            low, high, *_ = self.ranges.get(self._index(at), (math.nan, math.nan))
            if self.planned == "int16":
                return max(-low, high) / 32767
            return (max(high, 0) - min(low, 0)) / 255
        quant = self.tensor(at).quant if self.has(at) else None
        has_scale = quant is not None and quant.scale is not None and quant.scale.size
        return (
            float(quant.scale[0]) if quant and quant.scale is not None and has_scale else math.nan
        )

    def zero_point(self, at: int) -> int:
        quant = self.tensor(at).quant
        zeros = None if quant is None else quant.zero_point
        return int(zeros[0]) if zeros is not None and zeros.size else 0

    def grids_differ(self, first: int, second: int) -> bool:
        """Of the stored tensors: the quantizer ties those that a description says it must."""
        if self.planned or math.isnan(
            ratio := self.scale(first) / (self.scale(second) or math.nan)
        ):
            return False
        return abs(ratio - 1) > 1e-5 or self.zero_point(first) != self.zero_point(second)

    def _index(self, at: int) -> int:
        return (*self.op.outputs, -1)[0] if at == OUTPUT else self.op.input(at)
