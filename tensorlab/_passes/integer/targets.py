"""Where ONE and LiteRT differ. What they say about each operator is in the operator table."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from tensorlab._core.dtypes import DType, Target
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.graph import ABSENT, Operator
from tensorlab._core.schemes import Scheme
from tensorlab._numerics.arithmetic import parameters
from tensorlab._ops.operators import OneRule, rule_of
from tensorlab._passes.integer.edits import with_options
from tensorlab._passes.integer.records import Layer, Range, TensorGrid


class Rules(ABC):
    target: ClassVar[Target]
    weights: ClassVar[Mapping[str, tuple[str, ...]]]
    """For each type of activations, the schemes that weights may have; the default is first."""
    edge_types: ClassVar[tuple[str, ...]]
    """The types that a model's inputs and outputs may have."""
    requantizes: ClassVar[frozenset[tuple[str, str]]]
    """The conversions between integer types that one QUANTIZE can do."""
    bias_bits: ClassVar[Mapping[str, int]]
    """For each type of activations, the bits that the magnitude of a bias may take."""
    rounds_before_calibrating: ClassVar[bool]
    """Whether ranges are recorded on a model whose weights have been rounded."""

    def layer(self, activations: DType, weights: Scheme | None) -> Layer:
        """A precision that the target has kernels for."""
        allowed = self.weights[activations.name]
        weights = weights or Scheme.parse(allowed[0])
        if _form(weights) not in (_form(Scheme.parse(text)) for text in allowed):
            raise UnsupportedError(
                f"target {self.target!r} cannot run {weights} weights with {activations} "
                f"activations: use {' or '.join(allowed)}"
            )
        return Layer(activations, weights)

    def takes(self, activations: DType, weights: str) -> bool:
        return any(Scheme.parse(text).dtype == weights for text in self.weights[activations.name])

    def grid(self, ends: Range, dtype: DType) -> TensorGrid:
        scale, zero_point = parameters(ends.low, ends.high, dtype, dtype.bits > 8, self.target)
        return TensorGrid(dtype, float(scale), int(zero_point))

    def fixed_grid(self, op: Operator, dtype: DType) -> TensorGrid | None:
        """The grid that an operator's output has whatever its range."""
        last = replace(op, type="TANH") if _fused(op) == "TANH" else op
        fixed = self.own_rule(last).fixed_output.get(dtype.name)
        return TensorGrid(dtype, *fixed) if fixed else None

    @abstractmethod
    def has_kernel(self, op: Operator, activations: DType) -> bool: ...

    @abstractmethod
    def passes_backward(self, op: Operator, imposed: bool) -> bool:
        """Whether inputs take the output's grid; `imposed` if that was itself passed back."""

    @abstractmethod
    def passes_forward(self, op: Operator) -> bool:
        """Whether the outputs must have the grid of the inputs."""

    @abstractmethod
    def finished(self, op: Operator, layer: Layer) -> Operator:
        """The operator with the version and options that its integer kernel needs."""

    @abstractmethod
    def own_rule(self, op: Operator) -> OneRule:
        """What the target demands of the operator's outputs and constants."""


class One(Rules):
    target = "one"
    weights: ClassVar = {"uint8": ("uint8/channel", "uint8/tensor"), "int16": ("int16/channel",)}
    edge_types = ("float32", "uint8", "int16")
    requantizes = frozenset({("uint8", "int16"), ("int16", "uint8")})
    bias_bits: ClassVar = {"uint8": 30, "int16": 62}
    rounds_before_calibrating = True

    def has_kernel(self, op: Operator, activations: DType) -> bool:
        return rule_of(op).one.quantizes

    def passes_backward(self, op: Operator, imposed: bool) -> bool:
        return rule_of(op).one.backward and _fused(op) == "NONE"

    def passes_forward(self, op: Operator) -> bool:
        return rule_of(op).one.forward

    def finished(self, op: Operator, layer: Layer) -> Operator:
        return op

    def own_rule(self, op: Operator) -> OneRule:
        return rule_of(op).one


class LiteRT(Rules):
    target = "litert"
    weights: ClassVar = dict.fromkeys(
        ("int8", "int16"), ("int8/channel", "int8/tensor", "int4/channel", "int4/tensor")
    )
    edge_types = ("float32", "int8", "uint8", "int16")
    requantizes = frozenset({("int8", "uint8"), ("uint8", "int8"), ("int16", "int8")})
    # An int64 bias could be larger, but the kernels round a multiplier under 2**-31 to zero.
    bias_bits: ClassVar = {"int8": 30, "int16": 30}
    rounds_before_calibrating = False

    def has_kernel(self, op: Operator, activations: DType) -> bool:
        return activations.name in rule_of(op).versions and _fused(op) not in ("TANH", "SIGN_BIT")

    def passes_backward(self, op: Operator, imposed: bool) -> bool:
        # Clipping before or after a copy is the same, so this loses nothing and saves a QUANTIZE.
        rule = rule_of(op)
        return rule.merges or (imposed and rule.copies and len(op.outputs) == 1)

    def passes_forward(self, op: Operator) -> bool:
        return rule_of(op).copies or rule_of(op).keeps_scale

    def finished(self, op: Operator, layer: Layer) -> Operator:
        rule = rule_of(op)
        narrow = layer.weights.dtype == "int4" and rule.affine
        version = (rule.int4_versions if narrow else rule.versions)[layer.activations.name]
        if op.type in ("ADD", "SUB") and layer.activations.bits == 16:
            op = with_options(op, pot_scale_int16=False)  # or it takes scales for powers of two
        return replace(op, version=max(version, op.version, _feature_version(op)))

    def own_rule(self, op: Operator) -> OneRule:
        return OneRule(fixed_output=rule_of(op).fixed_output)


RULES_OF: dict[Target, Rules] = {"one": One(), "litert": LiteRT()}


def _form(scheme: Scheme) -> tuple[object, ...]:
    return scheme.dtype, scheme.granularity, scheme.symmetric


def _fused(op: Operator) -> str:
    return str(op.option("fused_activation_function", "NONE"))


def _feature_version(op: Operator) -> int:
    """The version that an operator's options need. Circle exporters leave every version at 1."""
    match op.type:
        case "FULLY_CONNECTED":
            return 6 if len(op.inputs) == 2 else 5 if op.option("keep_num_dims") else 1
        case "TRANSPOSE_CONV":
            return 4 if _fused(op) != "NONE" else 3 if op.input(3) != ABSENT else 1
        case "RESIZE_BILINEAR":
            return 3 if op.option("half_pixel_centers") else 1
        case "RESIZE_NEAREST_NEIGHBOR":
            return 3 if op.option("half_pixel_centers") or op.option("align_corners") else 1
    return 1
