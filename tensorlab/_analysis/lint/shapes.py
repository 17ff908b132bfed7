"""Checks that each operator's operands fit each other and its result."""

from collections.abc import Iterator

from tensorlab._analysis.lint.structure import EXPORT_AGAIN
from tensorlab._analysis.lint.subject import Finding, Findings, Subject
from tensorlab._core.graph import Operator
from tensorlab._formats import constants
from tensorlab._formats.custom_options import decode_custom_options
from tensorlab._ops.shapes import (
    Disagreement,
    Operands,
    Shape,
    can_match,
    declared_shape,
    output_shape,
)


def _operands(s: Subject, op: Operator) -> Operands:
    keys = [(s.number, index) for index in op.inputs]
    inputs = [None if key[1] < 0 or key in s.faults else s.graph.tensor(key) for key in keys]
    options = decode_custom_options(op.custom_options) if op.custom_options else op.options
    return Operands(
        op, inputs, lambda at: constants.load(s.graph, keys[at]).stored(), options or {}
    )


def _results(s: Subject) -> Iterator[tuple[int, Operator, Shape | Disagreement | None]]:
    for at, op in s.operators.items():
        try:
            yield at, op, output_shape(_operands(s, op))
        except Disagreement as disagreement:
            yield at, op, disagreement


def disagreeing_operands(s: Subject) -> Findings:
    for at, op, result in _results(s):
        if isinstance(result, Disagreement):
            shapes = ", ".join(str(s.tensors[i].shape) for i in op.inputs[:8] if i >= 0)
            message = f"{s.label(at)} has operands of the shapes {shapes}, but {result.reason}."
            yield Finding(op.inputs[result.position], message, EXPORT_AGAIN)


def stale_result_shapes(s: Subject) -> Findings:
    for at, op, result in _results(s):
        output = s.tensors[op.outputs[0]]
        declared = None if (s.number, op.outputs[0]) in s.faults else declared_shape(output)
        if declared is not None and isinstance(result, tuple) and not can_match(declared, result):
            computed = tuple(-1 if size is None else size for size in result)
            yield Finding(
                op.outputs[0],
                f"{s.label(at)} gives the shape {computed}, but its output is declared as "
                f"{output.shape}.",
                "Correct the declared shape: runtimes that plan memory ahead rely on it.",
            )
