"""One row per check. Codes are stable: people filter and silence by them."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from tensorlab._analysis.lint import (
    arithmetic,
    encodings,
    heuristics,
    scale_constraints,
    shapes,
    structure,
)
from tensorlab._analysis.lint.subject import Findings, Subject

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


class Check(NamedTuple):
    code: str
    litert: Severity | None
    """The severity under this target; None where the rule does not apply."""
    one: Severity | None
    find: Callable[[Subject], Findings]


# Causes come before their effects, as findings are listed in this order.
CHECKS = (
    # Structure
    Check("index-range", "error", "error", structure.indices_out_of_range),
    Check("missing-operand", "error", "error", structure.missing_operands),
    Check("several-producers", "error", "error", structure.several_producers),
    Check("undefined-tensor", "error", "error", structure.undefined_tensors),
    Check("operator-order", "error", "warning", structure.operators_out_of_order),
    Check("signature", "error", "error", structure.signature_mismatches),
    Check("shape-signature", "error", "error", structure.shape_signature_mismatches),
    Check("damaged-tensor", "error", "error", encodings.damaged_tensors),
    Check("operand-shapes", "error", "error", shapes.disagreeing_operands),
    Check("operand-types", "error", "error", encodings.disagreeing_types),
    Check("output-shape", "warning", "warning", shapes.stale_result_shapes),
    Check("output-type", "warning", "warning", encodings.stale_result_types),
    Check("unchecked-tensor", "warning", "warning", encodings.unchecked_tensors),
    Check("repeated-name", "warning", "warning", structure.repeated_names),
    Check("unused-tensor", "note", "note", structure.unused_tensors),
    Check("unused-buffer", "note", "note", structure.unused_buffers),
    # Axes and counts
    Check("scale-count", "error", "error", encodings.miscounted_scales),
    Check("scale-axis", "error", "error", encodings.wrong_axes),
    Check("block-size", "error", "error", encodings.ragged_blocks),
    Check("weight-encoding", "error", None, encodings.unrunnable_weights),
    Check("unstorable-type", "warning", "warning", encodings.unstorable_types),
    # Usable scales
    Check("scale-value", "error", "error", arithmetic.unusable_scales),
    Check("scale-missing", "error", "error", arithmetic.missing_scales),
    Check("multiplier-too-large", "error", "warning", arithmetic.large_multipliers),
    Check("multiplier-vanishes", "note", "note", arithmetic.vanishing_multipliers),
    # Zero points
    Check("zero-point-range", "error", "error", arithmetic.zero_points_out_of_range),
    Check("zero-point-nonzero", "error", "error", arithmetic.nonzero_zero_points),
    Check("weight-range", "error", "warning", arithmetic.weights_at_minus_128),
    Check("weight-range-int16", "note", None, arithmetic.harmless_minus_128),
    # What operators promise
    Check("same-parameters", "error", "error", scale_constraints.changed_parameters),
    Check("fixed-output", "error", "error", scale_constraints.wrong_fixed_outputs),
    Check("fixed-output-tflite", None, "warning", scale_constraints.tflite_fixed_outputs),
    # Biases and overflow
    Check("bias-scale", "error", "error", arithmetic.wrong_bias_scales),
    Check("bias-saturated", "error", "error", arithmetic.saturated_biases),
    Check("accumulator-overflow", "warning", "warning", arithmetic.overflowing_accumulators),
    # Starved branches and channels
    Check("starved-branch", "warning", "warning", heuristics.starved_branches),
    Check("starved-channel", "warning", "warning", heuristics.starved_channels),
    Check("dead-channels", "note", "note", heuristics.dead_channels),
    # Non-finite values and masks
    Check("nan-values", "error", "error", heuristics.nans),
    Check("infinite-weight", "warning", "warning", heuristics.infinite_weights),
    Check("quantized-mask", "warning", "warning", heuristics.quantized_masks),
    # Not what was meant
    Check("float-island", "warning", "warning", heuristics.float_islands),
    Check("quantized-weights", "note", "note", heuristics.quantized_weights_in_float_model),
)
