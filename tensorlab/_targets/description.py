"""What a target's description holds, and the questions that it answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from tensorlab._core.dtypes import DType, Format
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.graph import Operator, Tensor
from tensorlab._core.schemes import Scheme
from tensorlab._ops.lstm import LSTMS
from tensorlab._ops.operators import fused_activation, rule_of
from tensorlab._ops.weights import StoredWeight

Severity = Literal["error", "warning", "note"]


class Arithmetic(NamedTuple):
    """How a toolchain turns ranges into scales, and values into codes."""

    scale_floors: tuple[float, float] | None = None
    """The finest scale for codes of up to 8 bits, and for wider ones."""
    nudges: bool = False
    """Whether asymmetric codes count up from a nudged minimum."""
    by_inverse: bool = False
    """Whether values are multiplied by the scale's float32 inverse, not divided by the scale."""


@dataclass(frozen=True)
class Support:
    """What a target does with one operator. Encodings are spelt as in `StoredWeight.encoding`."""

    versions: Mapping[str, int] = field(default_factory=dict)
    """The integer kernels: the operator version that each type of activations needs."""
    int4_versions: Mapping[str, int] = field(default_factory=dict)
    """The same, for the kernels that take int4 weights."""
    option_version: Callable[[Operator], int] = lambda op: 1
    """The version that the operator's options need."""
    options: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """The options that an integer kernel needs, by type of activations."""
    refuses: Callable[[Operator, Sequence[Tensor]], str | None] = lambda op, tensors: None
    """Why the integer kernel rejects these shapes or options, or is silently wrong for them."""

    keeps_scale: bool = False
    """Whether the outputs take the input's parameters."""
    rescales: tuple[str, ...] = ()
    """The types whose kernel can rescale all the same."""
    backward: bool = False
    """Whether inputs that nothing else reads take the output's parameters."""
    fixed_output: Mapping[str, tuple[float, int]] = field(default_factory=dict)
    """The output's scale and zero point whatever its range, by type."""
    whole_scale: bool = False
    """Whether the output's scale is rounded to a whole number."""
    scale_per_value: bool = False
    """Whether, per channel, each value of a constant is stored as its own scale."""
    limits_multiplier: bool = False
    """Whether an input's scale must stay under 256 times the output's."""

    weight_only: tuple[str, ...] = ()
    """The encodings of weights that the float kernel reads, leaving the activations exact."""
    hybrid: tuple[str, ...] = ()
    """Those for which it rounds the activations as it runs."""
    also_reads: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By type of activations, the encodings that it reads rightly and that we do not write."""
    trap: Callable[[StoredWeight], bool] = lambda weight: False
    """Whether the float kernel fails on a weight although its encoding is listed."""

    @property
    def reads_weights(self) -> bool:
        """Whether the float kernel takes any weights but float32."""
        return bool(self.weight_only or self.hybrid or "float32" in self.also_reads)


class Kernel(NamedTuple):
    """What an operator must say in order to get its integer kernel."""

    version: int
    options: Mapping[str, object]


class Refusal(NamedTuple):
    reason: str


_UNSUPPORTED = Support()


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    """What users pass as `target`."""
    title: str
    """What messages call it."""
    format: Format
    operators: Mapping[str, Support]
    weights: Mapping[str, tuple[str, ...]]
    """For each type of activations, the schemes that weights may have; the default is first."""
    edge_types: tuple[str, ...]
    """The types that a model's inputs and outputs may have."""
    requantizes: frozenset[tuple[str, str]]
    """The conversions between integer types that one QUANTIZE can do."""
    bias_bits: Mapping[str, int]
    """For each type of activations, the bits that the magnitude of a bias may take."""
    usual_schemes: Mapping[str | None, tuple[str, ...]]
    """What `sensitivity` and `plan` try, by type of activations; None is for float ones."""
    offered_activations: tuple[str, ...]
    """What the inspector offers."""
    legacy_weights: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Like `weights`, for the types of activations that it runs and that we do not write."""
    variable_types: tuple[str, ...] = ()
    """The integer types that its resource variables can hold."""
    unfusable: tuple[str, ...] = ()
    """The fused activations that its integer kernels lack."""
    copies_codes: bool = True
    """Whether every operator that only copies values needs one grid for inputs and outputs."""
    conversions_follow_source: bool = False
    """Whether a QUANTIZE's output obeys the scale rule of the operator that made its input."""
    narrow_hybrid_weights: bool = True
    """Whether hybrid kernels need weights that leave out the lowest code."""
    block_types: tuple[str, ...] | None = None
    """The only types in which its own tools read blocks, if they are that particular."""
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    calibration: str = "minmax"
    cuts_ranges: bool = True
    """Whether a range leaves out what the tensor's readers cannot tell apart."""
    rounds_before_calibrating: bool = False
    """Whether ranges are recorded on a model whose weights have been rounded."""
    imports_from: "Target | None" = None
    """The target whose quantized models it takes in as they are."""
    severities: Mapping[str, Severity | None] = field(default_factory=dict)
    """The lint codes that weigh otherwise here. None turns a check off."""

    def support(self, op: Operator) -> Support:
        return self.operators.get(op.type, _UNSUPPORTED)

    def kernel(
        self, op: Operator, tensors: Sequence[Tensor], activations: DType, weights: str = ""
    ) -> Kernel | Refusal:
        """The integer kernel for activations of one type, and weights of the type named.

        `tensors` are those of the operator's subgraph.
        """
        row, name = self.support(op), activations.name
        is_unfusable = fused_activation(op) in self.unfusable and op.type not in LSTMS
        if name not in row.versions or is_unfusable:
            return Refusal(f"target {self.name!r} has no {name} kernel for it")
        if reason := row.refuses(op, tensors):
            return Refusal(reason)
        versions = row.int4_versions if weights == "int4" and rule_of(op).affine else row.versions
        if name not in versions:
            return Refusal(f"{op.type} has no kernel for {weights} weights and {name} activations")
        version = max(versions[name], op.version, row.option_version(op))
        return Kernel(version, row.options.get(name, {}))

    def reads(self, weight: StoredWeight, activations: str = "float32") -> bool:
        """Whether the kernel for these activations is right when it is handed this weight."""
        row = self.support(weight.op)
        others = row.also_reads.get(activations, ())
        if activations == "float32":
            listed = (*row.weight_only, *row.hybrid, *others)
            return weight.is_among(listed) and not row.trap(weight)
        schemes = self.weights.get(activations) or self.legacy_weights.get(activations, ())
        if activations not in row.int4_versions:
            schemes = tuple(scheme for scheme in schemes if not scheme.startswith("int4"))
        unsigned = (f"{scheme}/asym" for scheme in schemes if scheme.startswith("uint"))
        return weight.is_among((*schemes, *unsigned, *others))

    def weight_scheme(self, activations: DType, asked: Scheme | None) -> Scheme:
        """The scheme asked for, or the default. Raises if there are no kernels for it."""
        allowed = self.weights[activations.name]
        scheme = asked or Scheme.parse(allowed[0])
        if _form(scheme) not in (_form(Scheme.parse(text)) for text in allowed):
            raise UnsupportedError(
                f"target {self.name!r} cannot run {scheme} weights with {activations} "
                f"activations: use {' or '.join(allowed)}"
            )
        return scheme

    def takes(self, activations: DType, weights: str) -> bool:
        """Whether weights of the type named go with these activations."""
        return any(Scheme.parse(text).dtype == weights for text in self.weights[activations.name])

    def passes_forward(self, op: Operator) -> bool:
        """Whether the outputs must have the grid of the inputs."""
        return self.support(op).keeps_scale or (self.copies_codes and rule_of(op).copies)

    def passes_backward(self, op: Operator, imposed: bool) -> bool:
        """Whether inputs take the output's grid; `imposed` if that was itself passed back."""
        rule = rule_of(op)
        if self.copies_codes and rule.copies:
            # Clipping before or after a copy is the same: this loses nothing, and saves a QUANTIZE.
            return rule.merges or (imposed and len(op.outputs) == 1)
        return self.support(op).backward and fused_activation(op) == "NONE"

    def last_step(self, op: Operator) -> Operator:
        """What decides the output's grid: the operator, or a TANH that is fused into it."""
        # In a recurrent layer the option is about the cell.
        is_fused = fused_activation(op) == "TANH" and "TANH" not in self.unfusable
        is_fused &= op.type not in LSTMS
        return replace(op, type="TANH") if is_fused and self.support(op).versions else op

    def fixed_output(self, op: Operator, dtype: DType) -> tuple[float, int] | None:
        """The scale and zero point that an operator's output has whatever its range."""
        return self.support(self.last_step(op)).fixed_output.get(dtype.name)


def _form(scheme: Scheme) -> tuple[object, ...]:
    return scheme.dtype, scheme.granularity, scheme.symmetric
