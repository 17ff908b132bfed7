"""Checks for what breaks no rule, but often costs accuracy or speed."""

from collections.abc import Iterator

import numpy as np

from tensorlab._analysis.lint.subject import Finding, Findings, Subject, among
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Operator
from tensorlab._ops.operators import rule_of

FEWEST_BRANCH_STEPS = 16
FEWEST_CHANNEL_STEPS = 8
MASK = 1e4

_CONVERTERS = ("QUANTIZE", "DEQUANTIZE")
_SPANS = {"LOGISTIC": 1, "SOFTMAX": 1, "TANH": 2, "RELU6": 6, "RELU_N1_TO_1": 2, "RELU_0_TO_1": 1}


def _carries(op: Operator) -> bool:
    """Whether an operator hands on its one input's values, in another place or type."""
    return op.type in _CONVERTERS or (rule_of(op).copies and not rule_of(op).merges)


def _spans(s: Subject, index: int) -> Iterator[float]:
    """Bounds on the width of a tensor's range: its grid, its recorded ends, its function."""
    tensor, op = s.tensors[index], s.producer(index)
    if grid := s.grid(index):
        yield grid.scale * (2**tensor.dtype.bits - 1)
    if (q := tensor.quant) and q.min is not None and q.max is not None and q.min.size * q.max.size:
        yield float(q.max.max()) - float(q.min.min())
    if op:
        yield from (
            _SPANS[f] for f in (op.type, op.option("fused_activation_function")) if f in _SPANS
        )


def starved_branches(s: Subject) -> Findings:
    for at, op in s.operators.items():
        if op.type == "CONCATENATION" and (grid := s.grid(op.outputs[0])):
            for index in s.data_inputs(op):
                spans = [
                    span for i in s.sources(index, _carries) for span in _spans(s, i) if span > 0
                ]
                if spans and (steps := min(spans) / grid.scale) < FEWEST_BRANCH_STEPS:
                    yield Finding(
                        index,
                        f"Its range of {min(spans):.4g} gets only {steps:.1f} steps in the output "
                        f"of {s.label(at)}, whose other inputs are far larger.",
                        "Keep the branches as separate outputs, or bring them to similar "
                        "ranges first.",
                    )


def _weight_peaks(s: Subject) -> Iterator[tuple[int, Array]]:
    for index in range(len(s.tensors)):
        peaks = s.measure(index).peaks
        if peaks is not None and s.role(index) == "weight":
            yield index, peaks


def starved_channels(s: Subject) -> Findings:
    for index, peaks in _weight_peaks(s):
        starved = (peaks > 0) & (peaks < FEWEST_CHANNEL_STEPS)
        if starved.any() and s.tensors[index].dtype.bits >= 8 and s.grid(index):
            yield Finding(
                index,
                f"With one scale for the whole tensor, the weights span only "
                f"{peaks[starved.argmax()]:.0f} steps from zero{among(starved)}.",
                "Quantize it per channel.",
            )


def dead_channels(s: Subject) -> Findings:
    for index, peaks in _weight_peaks(s):
        q = s.quantization(index)
        if q and q.offset is None and (dead := np.count_nonzero(peaks == 0)):
            fix = "Nothing, if training pruned them; otherwise use a finer scale for them."
            yield Finding(index, f"{dead} of its {peaks.size} channels are all zero.", fix)


def nans(s: Subject) -> Findings:
    for index, tensor in enumerate(s.tensors):
        if count := s.measure(index).nans:
            message = f"{count:,} of its {tensor.count:,} values are NaN."
            yield Finding(
                index, message, "Find where training or export made them, and replace them."
            )


def infinite_weights(s: Subject) -> Findings:
    for index, tensor in enumerate(s.tensors):
        if (count := s.measure(index).infs) and s.role(index) in ("weight", "bias"):
            message = f"{count:,} of its {tensor.count:,} values are infinite."
            yield Finding(
                index, message, "Look for an overflow in training or in a cast to float16."
            )


def _magnitude(s: Subject, index: int) -> float:
    measure, q = s.measure(index), s.usable(index)
    return np.inf if measure.infs else measure.largest * (float(q.scale.max()) if q else 1)


def quantized_masks(s: Subject) -> Findings:
    def passes_masks(op: Operator) -> bool:
        return _carries(op) or rule_of(op).merges or op.type in ("MUL", "CAST")

    softmaxes = [op for op in s.operators.values() if op.type == "SOFTMAX" and op.input(0) >= 0]
    for scores in (i for softmax in softmaxes for i in s.sources(softmax.inputs[0], _carries)):
        add = s.producer(scores)
        if add and add.type in ("ADD", "SUB") and s.quantization(scores):
            for index in (i for side in s.data_inputs(add) for i in s.sources(side, passes_masks)):
                if (size := _magnitude(s, index)) >= MASK:
                    yield Finding(
                        index,
                        f"It reaches {size:.3g} and is added to quantized scores before a SOFTMAX, "
                        "which leaves them almost no steps.",
                        "Clamp the mask to just below the lowest score, or keep that ADD in float.",
                    )


def _computed_from_input(s: Subject) -> set[int]:
    """The tensors that depend on an input, unlike weights on their way through DEQUANTIZE."""
    live = set(s.subgraph.inputs)
    for op in s.operators.values():
        if live.intersection(op.inputs):
            live.update(op.outputs)
    return set(filter(s.subgraph.has, live))


def _has_integer_activations(s: Subject) -> bool:
    return any(s.tensors[i].quant and s.quantization(i) for i in _computed_from_input(s))


def float_islands(s: Subject) -> Findings:
    if not _has_integer_activations(s):
        return
    live = _computed_from_input(s)
    for at, op in s.operators.items():
        index = op.outputs[0]
        if index not in live or s.tensors[index].dtype.kind != "float":
            continue
        if op.type != "DEQUANTIZE":
            if not any(s.tensors[i].dtype.kind == "float" for i in op.inputs if i >= 0):
                continue  # a lookup or a cast, which only makes floats
            yield Finding(
                index,
                f"{s.label(at)} runs in float in an integer model, which integer-only "
                "hardware cannot do.",
                "Quantize it too, or replace it with operators that have integer kernels.",
            )
        elif any(reader.type == "QUANTIZE" for _, reader, _ in s.readers(index)):
            message = f"{s.label(at)} makes floats that are quantized again at once."
            yield Finding(
                index, message, "Requantize with one QUANTIZE, if the target has that kernel."
            )


def quantized_weights_in_float_model(s: Subject) -> Findings:
    weights = [
        index
        for index, tensor in enumerate(s.tensors)
        if tensor.is_constant
        and s.quantization(index)
        # The first value of an integer variable is no weight.
        and any(
            s.subgraph.operators[use.operator].type != "ASSIGN_VARIABLE"
            for use in s.subgraph.uses.get(index, ())
        )
    ]
    if weights and not _has_integer_activations(s):
        others = f", as are {len(weights) - 1} more constants" if len(weights) > 1 else ""
        yield Finding(
            weights[0],
            "The activations are float, but this is quantized to "
            f"{s.tensors[weights[0]].dtype}{others}.",
            "Nothing, if that was meant; but do not take this model for a float baseline.",
        )
