"""The cases in which a kernel that exists fails, and those that several runtimes share."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from tensorlab._ops.lstm import CELL_STATE, OUTPUT_STATE
from tensorlab._ops.operators import fused_activation
from tensorlab._targets.calls import OUTPUT, QUANTIZED, Call

Outcome = Literal["npu", "cpu", "wrong", "refused"]
"""Best first: the NPU runs it, the CPU does, it runs and is silently wrong, or it does not run."""

Test = Callable[[Call], object]

QUANTIZE_FOR_IT = "Quantize the float model with target={target!r}"
REWRITTEN = f"{QUANTIZE_FOR_IT}, which rewrites it."
AVOIDED = f"{QUANTIZE_FOR_IT}, which avoids this."
FIX_SHAPES = "Make it a constant: with_shapes({{}}) folds shape arithmetic away."
FIX_SIZES = "Give the inputs their sizes with with_shapes(), which works out the rest."
FEWER_AXES = "Reshape its operands to fewer axes in the source model, and export it again."
CHANGE_THE_MODEL = "Change this layer in the source model, and export it again."
REPLACE = "Replace it in the source model with operators that the target has."
NO_FLOATS = "Leave out input_type and output_type, or replace the float operator beside it."

COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"


class Limit(NamedTuple):
    outcome: Outcome
    operators: str
    """Separated by spaces; empty for all."""
    test: Test
    reason: str
    """A clause in which "it" is the operator."""
    fix: str
    """A sentence. `{target}` stands for the target's name."""

    def holds(self, call: Call) -> bool:
        try:
            return bool(self.test(call))
        except (LookupError, ValueError, ArithmeticError):  # lint's structure checks report that
            return False


def refused(operators: str, test: Test, reason: str, fix: str = CHANGE_THE_MODEL) -> Limit:
    return Limit("refused", operators, test, reason, fix)


def wrong(operators: str, test: Test, reason: str, fix: str = AVOIDED) -> Limit:
    return Limit("wrong", operators, test, reason, fix)


def most_axes(count: int, operators: str, outcome: Outcome = "refused") -> Limit:
    reason = f"the kernel takes at most {count} axes"
    return Limit(outcome, operators, lambda c: c.rank > count, reason, FEWER_AXES)


def constant(at: tuple[int, ...], what: str, operators: str, outcome: Outcome = "refused") -> Limit:
    reason = f"its {what} must be constant"
    return Limit(outcome, operators, lambda c: c.is_computed(*at), reason, FIX_SHAPES)


def has_no_bias(c: Call) -> bool:
    return not c.has(2)


def lacks_gate_scales(c: Call) -> bool:
    return c.dtype == "int8" and not c.planned and len(c.op.intermediates or ()) not in (5, 12)


def fuses_a_curve(c: Call) -> bool:
    return fused_activation(c.op) in ("TANH", "SIGN_BIT")


def fuses_anything(c: Call) -> bool:
    return fused_activation(c.op) != "NONE"


def _casts_codes(c: Call) -> bool:
    """A constant's codes are cast on purpose, for other operators to scale them."""
    return c.is_quantized and c.is_computed(0) and (c.scale(0), c.zero_point(0)) != (1, 0)


def least_dividend_scale(divisor_reach: float, output_scale: float) -> float:
    """DIV shifts by 32 bits or more, and saturates, where a quotient is under a quarter step."""
    return divisor_reach * output_scale / 4


def _divides_too_finely(c: Call) -> bool:
    if c.planned or not c.is_quantized:  # the quantizer coarsens the dividend
        return False
    reach = max(abs(end - c.zero_point(1)) for end in c.tensor(1).dtype.limits) * c.scale(1)
    return c.scale(0) <= least_dividend_scale(reach, c.scale(OUTPUT))


def _divisor_nears_zero(c: Call) -> bool:
    if not c.planned or (ends := c.ranges.get(c.op.inputs[1])) is None:
        return False
    least, most = sorted(map(abs, ends[:2]))
    return ends[0] * ends[1] <= 0 or most > least * (1024 if c.planned == "int16" else 16)


def _compares_roughly(c: Call) -> bool:
    """The 8-bit kernels compare multiples of 1/256; the int16 ones compare the bare codes."""
    if c.dtype == "int16":
        return c.op.type not in ("EQUAL", "NOT_EQUAL") and c.grids_differ(0, 1)
    return c.is_quantized and any(c.scale(at) < 2**-8 or c.scale(at) >= 1 for at in (0, 1))


CASTS_CODES = wrong("CAST", _casts_codes, "it casts the codes, and ignores their scale")

OUT_OF_BOUNDS = (
    refused("SLICE", lambda c: min(c.values(1)) < 0, "it begins at a negative position"),
    refused("EXPAND_DIMS", lambda c: c.values(1)[0] > len(c.shape(0)), "its axis is too high"),
)

EMPTY_OR_TEXT = (
    refused("", lambda c: not c.tensor(OUTPUT).count, "its output is declared as empty"),
    refused("IF WHILE", lambda c: "string" in map(c.type, range(len(c.op.inputs))), "it has text"),
)

TFLITE_KERNELS = (
    CASTS_CODES,
    wrong(
        "MEAN SUM AVERAGE_POOL_2D",
        lambda c: c.dtype == "int16" and c.reduced > 1 << 16,
        "it adds over 65,536 int16 values, which overflows 32 bits",
        REWRITTEN,
    ),
    wrong(
        "BATCH_MATMUL",
        lambda c: c.dtype == "int8" and c.shape(0)[-2 if c.option("adjoint_lhs") else -1] > 33025,
        "it adds over 33,025 products, which can overflow 32 bits",
    ),
    wrong("DIV", _divides_too_finely, "quotients under a quarter of a step come out saturated"),
    wrong("DIV", _divisor_nears_zero, "its divisor comes too close to zero for integers"),
    wrong(COMPARISONS, _compares_roughly, "the kernel cannot compare at these scales"),
    wrong(
        "LOGISTIC TANH SOFTMAX",
        lambda c: c.dtype == "int16" and c.scale(0) >= 16,
        "its input's scale is too coarse for the int16 kernel",
    ),
    refused(
        "SOFTMAX LOG_SOFTMAX",
        lambda c: c.dtype in QUANTIZED[:2] and 0 < c.scale(0) * c.option("beta", 1) <= 2**-26,
        "its input's scale is so fine that the reference kernel aborts",
        AVOIDED,
    ),
    refused("CONCATENATION", fuses_anything, "the kernel has no fused activation", REWRITTEN),
    wrong("ADD SUB MUL DIV", fuses_a_curve, "the kernel leaves out its activation", REWRITTEN),
    refused(
        "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM",
        lambda c: not all(c.tensor(at).is_variable for at in (OUTPUT_STATE, CELL_STATE)),
        "its states must be variables",
    ),
    *OUT_OF_BOUNDS,
    most_axes(5, "PAD PADV2 BATCH_MATMUL STRIDED_SLICE"),
)
"""LiteRT and TFLite Micro have the same reference code, and so the same faults."""
