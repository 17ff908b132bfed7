"""Checks that scales and zero points make integer kernels compute the right numbers."""

from collections.abc import Iterator

import numpy as np

from tensorlab._analysis.lint.subject import (
    Accumulator,
    Finding,
    Findings,
    Subject,
    among,
    is_positive,
)
from tensorlab._core.dtypes import Array
from tensorlab._core.quantization import Quantization
from tensorlab._ops.operators import rule_of

BIAS_TOLERANCE = 1e-5
"""Relative. Healthy models stay under 6e-8, the rounding of one float32 product."""
_AT_LIMIT = 1 - 1e-7  # a converter that clamps in float32 stops just short of the limit
_LARGEST_MULTIPLIER = 256
_SMALLEST_MULTIPLIER = 2.0**-32
_ACCUMULATOR_LIMIT = 2**31
_WIDEN = "Raise that channel's weight scale to at least abs(bias) / (input scale * 2^30)."


def _in_use(s: Subject) -> list[tuple[int, Quantization]]:
    """The tensors whose parameters some kernel applies. Old converters put junk on shapes."""
    wired = sorted({*s.subgraph.uses, *s.subgraph.producers})
    found = ((index, s.quantization(index)) for index in wired)
    return [(i, q) for i, q in found if q and s.role(i) != "parameter"]


def unusable_scales(s: Subject) -> Findings:
    for index, q in _in_use(s):
        scales = q.scale.reshape(-1)
        bad = ~(np.isfinite(scales) if _may_be_zero(s, index, q) else is_positive(scales))
        if q.block_shape is None and q.offset is None:
            bad |= scales < 0
        if bad.any():
            where = among(bad, "block" if q.block_shape else "channel")
            yield Finding(
                index,
                f"Its scale is {scales[bad.argmax()]:g}{where}, and kernels need a finite, "
                "positive one.",
                "Quantize it again from finite values, with a small positive scale for "
                "all-zero ones.",
            )


def _may_be_zero(s: Subject, index: int, q: Quantization) -> bool:
    """GGML's scales are signed, and ONE stores each gain of a norm as its own scale."""
    if s.tensors[index].dtype.kind != "int" or q.offset is not None:
        return True
    per_value = [s.target.support(op).scale_per_value and at > 0 for _, op, at in s.readers(index)]
    has_ggml_blocks = q.block_shape is not None and s.target.block_types is not None
    return has_ggml_blocks or (any(per_value) and all(per_value))


def missing_scales(s: Subject) -> Findings:
    """Plain 8-bit data may be cast, moved and compared, but not mixed with scaled data."""
    for at, op in s.operators.items():
        rule, row = rule_of(op), s.specification.support(op)
        converts = op.type in ("QUANTIZE", "DEQUANTIZE")
        if not (converts or (s.specification.has_integer_kernel(op) and not rule.copies)):
            continue
        operands = [*s.data_inputs(op), *op.outputs]
        narrow = [i for i in operands if (t := s.tensors[i].dtype).kind == "int" and t.bits <= 16]
        bare = [i for i in narrow if (s.number, i) not in s.faults and not s.quantization(i)]
        if converts or rule.affine or row.fixed_output or len(bare) < len(narrow):
            for index in bare:
                yield Finding(
                    index,
                    f"It is {s.tensors[index].dtype} without a scale, which {s.label(at)} needs.",
                    "Quantize the model again, with a range for this tensor.",
                )


def zero_points_out_of_range(s: Subject) -> Findings:
    for index, q in _in_use(s):
        dtype, zeros = s.tensors[index].dtype, q.zero_point.reshape(-1)
        low, high = dtype.limits
        if dtype.kind == "int" and (bad := (zeros < low) | (zeros > high)).any():
            yield Finding(
                index,
                f"Its zero point is {zeros[bad.argmax()]}{among(bad)}, which {dtype} cannot hold.",
                "Widen its range to include zero, and quantize it again.",
            )


def _kernel_weights(s: Subject) -> dict[int, int]:
    """The weights whose codes a kernel multiplies directly, each with the first such operator."""
    found: dict[int, int] = {}
    for at, op in s.operators.items():
        if (affine := rule_of(op).affine) and op.input(affine[1]) >= 0:
            found.setdefault(op.inputs[affine[1]], at)
    return found


def nonzero_zero_points(s: Subject) -> Findings:
    weights = _kernel_weights(s)
    for index, q in _in_use(s):
        tensor, zeros = s.tensors[index], q.zero_point.reshape(-1)
        if index in weights and tensor.dtype.numpy.kind == "i":
            rule = f"{s.label(weights[index])} takes signed weights to be symmetric"
        elif (
            tensor.dtype.name == "int16" and not tensor.is_constant and _is_computed_with(s, index)
        ):
            rule = "int16 kernels take activations to be symmetric"
        else:
            continue
        if zeros.any():
            message = (
                f"Its zero point is {zeros[(zeros != 0).argmax()]}{among(zeros != 0)}, but {rule}."
            )
            yield Finding(index, message, "Quantize it symmetrically, with a zero point of 0.")


def _is_computed_with(s: Subject, index: int) -> bool:
    ops = [op for _, op, _ in s.readers(index)] + [op for op in [s.producer(index)] if op]
    return any(op.type not in ("QUANTIZE", "DEQUANTIZE") for op in ops)


def _at_minus_128(s: Subject, *, int16_inputs: bool) -> Iterator[tuple[int, int, str]]:
    wide = {layer.weight for layer in s.accumulators if s.tensors[layer.source].dtype.bits == 16}
    for index, at in _kernel_weights(s).items():
        count, q = s.measure(index).lowest_codes, s.usable(index)
        is_symmetric_int8 = s.tensors[index].dtype.name == "int8" and q and not q.zero_point.any()
        if count and is_symmetric_int8 and (index in wide) == int16_inputs:
            yield index, at, f"{count:,} of its codes are -128"


def weights_at_minus_128(s: Subject) -> Findings:
    """Fast kernels add two products of 8-bit values in 16 bits, which -128 * -128 * 2 exceeds."""
    for index, at, fact in _at_minus_128(s, int16_inputs=False):
        message = f"{fact}, with which the fast kernels of {s.label(at)} can overflow."
        yield Finding(index, message, "Quantize it to the range -127 to 127.")


def harmless_minus_128(s: Subject) -> Findings:
    for index, at, fact in _at_minus_128(s, int16_inputs=True):
        message = f"{fact}, outside the specified range, but {s.label(at)} has room for that."
        yield Finding(index, message, "Quantize it to -127 to 127 if your backend insists.")


def _integer_biases(s: Subject) -> list[tuple[Accumulator, int]]:
    biases = ((layer, layer.bias) for layer in s.accumulators)
    return [
        (layer, bias)
        for layer, bias in biases
        if bias is not None
        and s.tensors[bias].dtype.kind == "int"
        and (s.number, bias) not in s.faults
    ]


def wrong_bias_scales(s: Subject) -> Findings:
    fix = "Quantize the bias with zero point 0 and scale = input scale * weight scale"
    for layer, bias in _integer_biases(s):
        q, wanted = s.usable(bias), layer.scales
        shared = ", in a copy for each reader" if len(s.subgraph.uses[bias]) > 1 else ""
        if s.quantization(bias) is None:
            problem = "It has no scale, so nothing says that it is in the units"
        elif q is None or not _pair_up(q.scale, wanted):
            continue
        elif q.zero_point.any():
            problem = "Its zero point is not 0, so it is not in the units"
        elif (bad := np.abs((ratio := q.scale.reshape(-1) / wanted) - 1) > BIAS_TOLERANCE).any():
            problem = (
                f"Its scale is {ratio[bad.argmax()]:.6g} times input scale * weight scale"
                f"{among(bad)}, so it is not in the units"
            )
        else:
            continue
        # Only the product is known, so the fault may as well lie with either factor.
        factors = f"{s.name(layer.source)} or {s.name(layer.weight)}"
        remedy = f"{fix}{shared}, unless the wrong scale is that of {factors}."
        yield Finding(bias, f"{problem} of the sums of {s.label(layer.at)}.", remedy)


def _pair_up(a: Array, b: Array) -> bool:
    """Other counts are the business of the checks on shapes and axes."""
    return a.size == b.size or 1 in (a.size, b.size)


def saturated_biases(s: Subject) -> Findings:
    for _, bias in _integer_biases(s):
        peaks, dtype = s.measure(bias).peaks, s.tensors[bias].dtype
        if peaks is not None and (bad := peaks >= dtype.limits[1] * _AT_LIMIT).any():
            message = f"It is at the limit of {dtype}{among(bad)}, so its value was cut off."
            yield Finding(bias, message, _WIDEN)


def overflowing_accumulators(s: Subject) -> Findings:
    for layer in s.accumulators:
        sums, dtype = s.measure(layer.weight).sums, s.tensors[layer.source].dtype
        biases = None if layer.bias is None else s.measure(layer.bias).peaks
        if sums is None or dtype.bits != 8:
            continue
        biases = (
            biases if biases is not None and biases.shape == sums.shape else np.zeros_like(sums)
        )
        reach = max(abs(end - layer.input_grid.zero_point) for end in dtype.limits)
        worst = biases + sums * reach
        bad = (worst >= _ACCUMULATOR_LIMIT) & (biases < _ACCUMULATOR_LIMIT * _AT_LIMIT - 1)
        if bad.any():
            by_bias = layer.bias is not None and biases[bad.argmax()] > worst[bad.argmax()] / 2
            yield Finding(
                layer.bias if by_bias else layer.weight,
                f"The int32 sum of {s.label(layer.at)} can reach "
                f"{worst[bad.argmax()]:.4g}{among(bad)}, and overflow.",
                _WIDEN if by_bias else "Split the layer, or give it int16 activations.",
            )


def _multipliers(s: Subject) -> list[tuple[Accumulator, Array]]:
    outputs = ((layer, s.grid(layer.output)) for layer in s.accumulators)
    return [(layer, layer.scales / out.scale) for layer, out in outputs if out]


def large_multipliers(s: Subject) -> Findings:
    for layer, factors in _multipliers(s):
        if (bad := factors >= _LARGEST_MULTIPLIER).any():
            # One fine output scale raises every channel's factor; a few stand out by their weights.
            by_output = bad.all() or factors.max() < _LARGEST_MULTIPLIER * np.median(factors)
            yield Finding(
                layer.output if by_output else layer.weight,
                f"{s.label(layer.at)} must multiply its sums by "
                f"{factors[bad.argmax()]:.4g}{among(bad)}, and XNNPACK's limit is 256.",
                "Calibrate again: the output's scale is far too fine for input scale * "
                "weight scale.",
            )


def vanishing_multipliers(s: Subject) -> Findings:
    for layer, factors in _multipliers(s):
        if (bad := factors < _SMALLEST_MULTIPLIER).any():
            yield Finding(
                layer.weight,
                f"{s.label(layer.at)} must multiply its sums by "
                f"{factors[bad.argmax()]:.3g}{among(bad)}, which kernels round to zero.",
                "Nothing, if such channels are dead; otherwise raise their weight scales.",
            )
