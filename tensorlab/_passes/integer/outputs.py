"""The outputs that a grid would spoil, as detectors have them."""

from collections.abc import Iterator

import numpy as np

from tensorlab._core.errors import warn
from tensorlab._core.storage import boxes
from tensorlab._ops.operators import rule_of
from tensorlab._passes.context import Context
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.integer.precisions import keep_float
from tensorlab._passes.integer.storing import FEW_STEPS

_ROUNDING = ("CEIL", "FLOOR", "FLOOR_DIV", "ROUND", "SIGN")
_EXACT = ("ABS", "ADD", "ADD_N", "CAST", "CUMSUM", "FLOOR_MOD", "MUL", "NEG", "RELU", "SUB", "SUM")
"""These give whole numbers if they are given only whole numbers."""
_DETECTION = "CUSTOM:TFLite_Detection_PostProcess"
"""It gives boxes, classes, scores and a count, and the apps that read them expect floats."""


def spare_outputs(editor: Editor, context: Context) -> None:
    """Keep float the outputs that must be exact, and the operators that carry the values there."""
    if context.request.is_output_type_given:
        return
    causes = _exact_tensors(editor, context)
    pending = [index for index in editor.activations(editor.outputs) if index in causes]
    for index in dict.fromkeys(pending):
        context.float_outputs.add(index)
        reason = f"the output stays float32, as it holds {causes[index]}; output_type= overrules"
        editor.report(index, "kept", reason)
    seen = set(pending)
    while pending:
        if not (node := editor.producer(index := pending.pop())):
            continue
        if node in context.precisions:
            keep_float(editor, context, node, f"it takes {causes[index]} to an output")
        if rule_of(node.op).copies or node.op.type in _EXACT:
            sources = {i for i in editor.activations(node.op.inputs) if i in causes} - seen
            seen |= sources
            pending += sources


def _exact_tensors(editor: Editor, context: Context) -> dict[int, str]:
    """The float tensors that hold, if only in part, values which must not be rounded."""
    causes: dict[int, str] = {}
    whole: set[int] = set()
    for node in editor.nodes():
        op = node.op
        if _gives_whole_numbers(editor, context, node, whole):
            whole.update(op.outputs)
            cause = "whole numbers"
        elif node in context.overridden or op.label == _DETECTION:
            whole.update(op.outputs[1::2] if op.label == _DETECTION else ())
            cause = f"the result of {op.label}, which is kept float"
        else:
            copied = op.inputs if rule_of(op).copies else ()
            cause = next((causes[index] for index in copied if index in causes), "")
        if cause:
            causes |= dict.fromkeys(editor.activations(op.outputs), cause)
    return causes


def _gives_whole_numbers(editor: Editor, context: Context, node: Node, whole: set[int]) -> bool:
    op = node.op
    if op.type in _ROUNDING:
        return not _has_unit_steps(context, node)
    if not (rule_of(op).copies or op.type in _EXACT):
        return False
    reals = [i for i in op.inputs if editor.has(i) and editor.tensors[i].dtype.kind == "float"]
    constants = [index for index in reals if editor.is_constant(index)]
    return whole.issuperset(set(reals) - set(constants)) and all(
        _holds_whole_numbers(editor, index) for index in constants
    )


def _has_unit_steps(context: Context, node: Node) -> bool:
    """Whether the target gives the result the scale 1, on which every value is exact."""
    if node not in context.precisions or not context.target.support(node.op).whole_scale:
        return False
    low, high, _ = context.ranges.get(node.op.outputs[0], (0, 0, False))
    lowest, highest = context.precisions[node].activations.limits
    return max(high, 0) - min(low, 0) <= highest - max(lowest, 0)


def _holds_whole_numbers(editor: Editor, index: int) -> bool:
    data = editor.data(index)
    return all(np.array_equal(part, part.round()) for part in map(data.real, boxes(data.shape)))


def warn_of_shared_outputs(editor: Editor, context: Context) -> None:
    """Warn where an output joins parts of very different sizes, as boxes and scores are."""
    states = {editor.outputs[position] for _, position in context.state}
    for output in editor.activations(editor.outputs):
        if starved := min(starved_parts(editor, context, output), default=None):
            steps, part, join = starved
            name = editor.name(join.op.outputs[0])
            like, remedy = (
                "scores do with boxes",
                f"keep the join float with overrides={{{name!r}: None}}",
            )
            if output in states:  # it would get its input's grid all the same
                like, remedy = "an LSTM's output does with its cell", "activations='int16'"
            warn(
                f"{editor.name(part)!r} shares the output {editor.name(output)!r} of "
                f"{editor.graph.name} with much larger values, as {like}, and gets only "
                f"{steps:.2g} steps of their scale. Use optimize with allow='int16', or {remedy}"
            )


def starved_parts(
    editor: Editor, context: Context, output: int
) -> Iterator[tuple[float, int, Node]]:
    """What is copied into an output, and has few steps on the way: with the steps and the join."""
    pending: list[tuple[int, float, Node | None]] = [(output, 0.0, None)]
    seen = {output}
    while pending:
        index, scale, join = pending.pop()
        scale = max(scale, context.grids[index].scale if index in context.grids else 0)
        node = editor.producer(index)
        if node and (rule_of(node.op).copies or node in context.conversions):
            join = join or (node if node.op.type in ("CONCATENATION", "PACK") else None)
            sources = set(editor.activations(node.op.inputs)) - seen
            seen |= sources
            pending += [(source, scale, join) for source in sources]
        elif join and scale and index in context.ranges:
            low, high, _ = context.ranges[index]
            if 0 < (steps := (high - low) / scale) < FEW_STEPS:
                yield steps, index, join
