"""What a target's description holds, and the questions that it answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal, NamedTuple

from tensorlab._core.dtypes import DType, Format
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.graph import Operator, Subgraph, Tensor
from tensorlab._core.schemes import Scheme
from tensorlab._ops.lstm import LSTMS
from tensorlab._ops.operators import fused_activation, rule_of
from tensorlab._ops.weights import StoredWeight
from tensorlab._targets.calls import OUTPUT, Call
from tensorlab._targets.limits import AVOIDED, NO_FLOATS, QUANTIZE_FOR_IT, REPLACE, Limit, Outcome
from tensorlab._targets.versions import version_of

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

    types: tuple[str, ...] = ()
    """The types of its main operand for which there is a kernel. `Target.limits` qualify this."""
    int4: tuple[str, ...] = ()
    """The types of activations whose kernel takes int4 weights."""
    options: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """The options that an integer kernel needs, by type of activations."""
    has_other_types: bool = False
    """Whether it may have kernels for types that are not listed, and that we do not judge."""
    avoided: str = ""
    """Why the quantizer leaves it float all the same."""
    refuses: Callable[[Operator, Sequence[Tensor]], str | None] = lambda op, tensors: None
    """Why the quantizer cannot make an integer form of this very operator."""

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


class Verdict(NamedTuple):
    outcome: Outcome
    reason: str = ""
    """Why it fails, or why the NPU does not run it."""
    fix: str = ""

    @property
    def is_failure(self) -> bool:
        return self.outcome in ("wrong", "refused")


class Accelerator(NamedTuple):
    """An NPU beside the CPU: the types that it takes each operator in, and its limits."""

    types: Mapping[str, tuple[str, ...]]
    limits: tuple[Limit, ...]
    custom_code: str
    """The operator into which its compiler turns each part that it runs."""
    absorbs: Callable[[Subgraph, Operator], bool]
    """Whether its compiler merges an operator into a neighbour, so that it needs no kernel."""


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
    limits: tuple[Limit, ...] = ()
    """The first that holds is the one reported."""
    measured_types: tuple[str, ...] | None = None
    """The types whose absence from a row means that the kernel is missing; None for all."""
    also_runs: Callable[[Operator], bool] = lambda op: False
    """Whether it has an operator for which no types are listed."""
    npu: Accelerator | None = None
    is_device: bool = False
    """Whether quantizing for it takes `data` to mean integers, and refuses what it cannot run."""
    lowers: bool = False
    """Whether quantizing for it rewrites operators that it lacks."""
    micro: bool = False
    """Whether TFLite Micro runs the file: static shapes, and one arena."""
    fixes_batch: bool = False
    """Whether quantizing for it makes a dynamic batch the declared one."""
    reads_outside_buffers: bool = True
    kernels: str | None = None
    """The `kernels` that come closest to it, if the default ones do not."""
    siblings: tuple[str, ...] = ()
    """The other targets that take its files."""
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """For weights that it cannot decode, a type that holds the same values."""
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

    def types(self, op: Operator) -> tuple[str, ...]:
        """Those for which the CPU or the NPU has a kernel."""
        return self.support(op).types + (self.npu.types.get(op.type, ()) if self.npu else ())

    def has_integer_kernel(self, op: Operator) -> bool:
        """Whether the quantizer may give the operator a type, if its operands allow."""
        return not self.support(op).avoided and not self.weights.keys().isdisjoint(self.types(op))

    def judge(self, call: Call) -> Verdict:
        """Where an operator runs, and whether rightly. `reads` judges its stored weights."""
        if self.npu is None:
            return self._on_cpu(call)
        if call.op.custom_code == self.npu.custom_code:
            return Verdict("npu")
        refusal = _first_limit(self.npu.limits, call)
        types = self.npu.types.get(call.op.type, ())
        if call.dtype not in types and not (refusal and refusal.is_failure):
            refusal = self._lacking(call, "cpu", types)
        if refusal is None or refusal.outcome != "cpu":
            return refusal or Verdict("npu")
        on_cpu = self._on_cpu(call)
        if on_cpu.outcome == "cpu":
            return refusal
        return on_cpu._replace(reason=f"{refusal.reason}, and on the CPU {on_cpu.reason}")

    def _on_cpu(self, call: Call) -> Verdict:
        op, types = call.op, self.support(call.op).types
        is_measured = self.measured_types is None or call.dtype in self.measured_types
        is_judged = is_measured and not self.support(op).has_other_types
        if types and is_judged and call.dtype not in types:
            return self._lacking(call, "refused", types)
        if not types and not self.also_runs(op):
            return self._lacking(call, "refused", types)
        return _first_limit(self.limits, call) or Verdict("cpu")

    def _lacking(self, call: Call, outcome: Outcome, types: Sequence[str]) -> Verdict:
        kind = f"{call.dtype} " if types else ""
        reason = f"{'the NPU has' if outcome == 'cpu' else 'there is'} no {kind}kernel for it"
        if call.op.type in ("QUANTIZE", "DEQUANTIZE") and outcome == "cpu":
            return Verdict(outcome, reason, NO_FLOATS)
        is_real = call.dtype.startswith("float") or call.is_quantized
        if not (usable := [name for name in self.weights if name in types and is_real]):
            return Verdict(outcome, reason, AVOIDED if is_real and "float32" in types else REPLACE)
        return Verdict(outcome, reason, f"{QUANTIZE_FOR_IT} and activations={usable[0]!r}.")

    def kernel(
        self,
        op: Operator,
        tensors: Sequence[Tensor],
        activations: DType,
        weights: str = "",
        ranges: Mapping[int, Sequence[float]] = {},
    ) -> Kernel | Refusal:
        """The integer kernel for activations of one type, and weights of the type named.

        `tensors` are those of the operator's subgraph. `weights` may name the granularity too.
        """
        row, name = self.support(op), activations.name
        is_unfusable = fused_activation(op) in self.unfusable and op.type not in LSTMS
        if name not in self.types(op) or is_unfusable:
            return Refusal(f"target {self.name!r} has no {name} kernel for it")
        if weights.startswith("int4") and rule_of(op).affine and name not in row.int4:
            return Refusal(f"{op.type} has no kernel for int4 weights and {name} activations")
        if reason := row.refuses(op, tensors):
            return Refusal(reason)
        call = Call(op, tensors, name, weights if rule_of(op).affine else "", ranges)
        if (verdict := self.judge(call)).is_failure or row.avoided:
            return Refusal(row.avoided or verdict.reason)
        version = version_of(call) if self.format == "tflite" else 1
        return Kernel(max(version, op.version), row.options.get(name, {}))

    def reads(self, weight: StoredWeight, activations: str = "float32") -> bool:
        """Whether the kernel for these activations is right when it is handed this weight."""
        row = self.support(weight.op)
        others = row.also_reads.get(activations, ())
        if activations == "float32":
            listed = (*row.weight_only, *row.hybrid, *others)
            return weight.is_among(listed) and not row.trap(weight)
        schemes = self.weights.get(activations) or self.legacy_weights.get(activations, ())
        if activations not in row.int4:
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

    def lacks_rescaling(self, call: Call) -> bool:
        """Whether an operator that only moves codes has an input with another grid."""
        if not self.passes_forward(call.op) or call.dtype in self.support(call.op).rescales:
            return False
        alike = (at for at in range(len(call.op.inputs)) if call.type(at) == call.type(OUTPUT))
        return call.is_quantized and any(call.grids_differ(at, OUTPUT) for at in alike)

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
        return replace(op, type="TANH") if is_fused and self.has_integer_kernel(op) else op

    def fixed_output(self, op: Operator, dtype: DType) -> tuple[float, int] | None:
        """The scale and zero point that an operator's output has whatever its range."""
        return self.support(self.last_step(op)).fixed_output.get(dtype.name)


@cache
def _limits_on(limits: tuple[Limit, ...], type: str) -> list[Limit]:
    return [limit for limit in limits if not limit.operators or type in limit.operators.split()]


def _first_limit(limits: tuple[Limit, ...], call: Call) -> Verdict | None:
    found = (limit for limit in _limits_on(limits, call.op.type) if limit.holds(call))
    return next((Verdict(limit.outcome, limit.reason, limit.fix) for limit in found), None)


def _form(scheme: Scheme) -> tuple[object, ...]:
    return scheme.dtype, scheme.granularity, scheme.symmetric
