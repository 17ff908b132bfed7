"""A target's description, in the terms of the full-integer passes."""

from dataclasses import replace

from tensorlab._core.dtypes import DType
from tensorlab._core.graph import Operator
from tensorlab._core.schemes import Scheme
from tensorlab._numerics.arithmetic import TensorGrid as Grid
from tensorlab._passes.integer.edits import with_options
from tensorlab._passes.integer.records import Layer, Range, TensorGrid
from tensorlab._targets import TARGETS, Kernel, Target


class Rules:
    def __init__(self, target: Target) -> None:
        self.description, self.target, self.weights = target, target.name, target.weights
        self.edge_types, self.requantizes = target.edge_types, target.requantizes
        self.bias_bits, self.takes, self.own_rule = target.bias_bits, target.takes, target.support
        self.rounds_before_calibrating = target.rounds_before_calibrating
        self.passes_backward, self.passes_forward = target.passes_backward, target.passes_forward

    def layer(self, activations: DType, weights: Scheme | None) -> Layer:
        return Layer(activations, self.description.weight_scheme(activations, weights))

    def grid(self, ends: Range, dtype: DType) -> TensorGrid:
        return TensorGrid(*Grid.of_range(ends.low, ends.high, dtype, self.description))

    def fixed_grid(self, op: Operator, dtype: DType) -> TensorGrid | None:
        fixed = self.description.fixed_output(op, dtype)
        return TensorGrid(dtype, *fixed) if fixed else None

    def has_kernel(self, op: Operator, activations: DType) -> bool:
        return isinstance(self.description.kernel(op, activations), Kernel)

    def finished(self, op: Operator, layer: Layer) -> Operator:
        kernel = self.description.kernel(op, layer.activations, layer.weights.dtype)
        assert isinstance(kernel, Kernel)
        op = with_options(op, **kernel.options) if kernel.options else op
        return replace(op, version=kernel.version)


RULES_OF = {name: Rules(target) for name, target in TARGETS.items()}
