"""One row per check. Codes are stable: people filter and silence by them."""

from collections.abc import Callable
from typing import NamedTuple

from tensorlab._analysis.lint import (
    arithmetic,
    devices,
    encodings,
    heuristics,
    scale_constraints,
    shapes,
    structure,
)
from tensorlab._analysis.lint.subject import Findings, Subject
from tensorlab._targets.description import Severity

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


class Check(NamedTuple):
    code: str
    severity: Severity | None
    """Unless the target says otherwise. None is for a check that a target must ask for."""
    find: Callable[[Subject], Findings]


# Causes come before their effects, as findings are listed in this order.
CHECKS = (
    # Structure
    Check("index-range", "error", structure.indices_out_of_range),
    Check("missing-operand", "error", structure.missing_operands),
    Check("several-producers", "error", structure.several_producers),
    Check("undefined-tensor", "error", structure.undefined_tensors),
    Check("operator-order", "error", structure.operators_out_of_order),
    Check("signature", "error", structure.signature_mismatches),
    Check("shape-signature", "error", structure.shape_signature_mismatches),
    Check("damaged-tensor", "error", encodings.damaged_tensors),
    Check("operand-shapes", "error", shapes.disagreeing_operands),
    Check("operand-types", "error", encodings.disagreeing_types),
    Check("output-shape", "warning", shapes.stale_result_shapes),
    Check("declared-shape", "warning", shapes.unpreparable_inputs),
    Check("dynamic-shape", "error", shapes.unplannable_shapes),
    Check("output-type", "warning", encodings.stale_result_types),
    Check("unchecked-tensor", "warning", encodings.unchecked_tensors),
    Check("repeated-name", "warning", structure.repeated_names),
    Check("unused-tensor", "note", structure.unused_tensors),
    Check("unused-buffer", "note", structure.unused_buffers),
    # The target's kernels
    Check("unsupported-operator", "error", devices.unsupported_operators),
    Check("wrong-result", "error", devices.wrong_results),
    Check("outside-buffers", "error", devices.outside_buffers),
    Check("dynamic-input", None, devices.dynamic_inputs),
    Check("on-cpu", "warning", devices.operators_on_the_cpu),
    Check("wrong-elsewhere", "warning", devices.wrong_elsewhere),
    Check("operator-version", "warning", devices.low_versions),
    # Axes and counts
    Check("scale-count", "error", encodings.miscounted_scales),
    Check("scale-axis", "error", encodings.wrong_axes),
    Check("block-size", "error", encodings.ragged_blocks),
    Check("weight-encoding", "error", encodings.unrunnable_weights),
    Check("unstorable-type", "warning", encodings.unstorable_types),
    # Usable scales
    Check("scale-value", "error", arithmetic.unusable_scales),
    Check("scale-missing", "error", arithmetic.missing_scales),
    Check("multiplier-too-large", "error", arithmetic.large_multipliers),
    Check("multiplier-vanishes", "note", arithmetic.vanishing_multipliers),
    # Zero points
    Check("zero-point-range", "error", arithmetic.zero_points_out_of_range),
    Check("zero-point-nonzero", "error", arithmetic.nonzero_zero_points),
    Check("weight-range", "error", arithmetic.weights_at_minus_128),
    Check("weight-range-int16", "note", arithmetic.harmless_minus_128),
    # What operators promise
    Check("same-parameters", "error", scale_constraints.changed_parameters),
    Check("fixed-output", "error", scale_constraints.wrong_fixed_outputs),
    Check("fixed-output-tflite", None, scale_constraints.tflite_fixed_outputs),
    # Biases and overflow
    Check("bias-scale", "error", arithmetic.wrong_bias_scales),
    Check("bias-saturated", "error", arithmetic.saturated_biases),
    Check("accumulator-overflow", "warning", arithmetic.overflowing_accumulators),
    # Starved branches and channels
    Check("starved-branch", "warning", heuristics.starved_branches),
    Check("starved-channel", "warning", heuristics.starved_channels),
    Check("dead-channels", "note", heuristics.dead_channels),
    # Non-finite values and masks
    Check("nan-values", "error", heuristics.nans),
    Check("infinite-weight", "warning", heuristics.infinite_weights),
    Check("quantized-mask", "warning", heuristics.quantized_masks),
    # Not what was meant
    Check("float-island", "warning", heuristics.float_islands),
    Check("quantized-weights", "note", heuristics.quantized_weights_in_float_model),
)
