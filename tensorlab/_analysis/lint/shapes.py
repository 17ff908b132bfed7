"""Checks that each operator's operands fit each other and its result."""

from tensorlab._analysis.lint.structure import EXPORT_AGAIN
from tensorlab._analysis.lint.subject import Finding, Findings, Subject
from tensorlab._core.errors import FormatError
from tensorlab._core.graph import Operator
from tensorlab._ops.shapes import (
    Disagreement,
    can_match,
    declared_shape,
)
from tensorlab._passes.shape_inference import ShapeConflict, entries, infer_shapes, is_dynamic


def _blamed(op: Operator, fault: Disagreement) -> int:
    index = op.input(fault.position)
    return op.outputs[0] if index < 0 else index


def disagreeing_operands(s: Subject) -> Findings:
    for at, op, result in s.results:
        if isinstance(result, Disagreement):
            shapes = ", ".join(str(s.tensors[i].shape) for i in op.inputs[:8] if i >= 0)
            message = f"{s.label(at)} has operands of the shapes {shapes}, but {result.reason}."
            yield Finding(_blamed(op, result), message, EXPORT_AGAIN)


def stale_result_shapes(s: Subject) -> Findings:
    for at, op, results in s.results:
        for index, result in (
            zip(op.outputs, results, strict=True) if isinstance(results, list) else ()
        ):
            declared = None if (s.number, index) in s.faults else declared_shape(s.tensors[index])
            if declared is not None and not can_match(declared, result):
                computed = tuple(-1 if size is None else size for size in result)
                yield Finding(
                    index,
                    f"{s.label(at)} gives the shape {computed}, but its output is declared as "
                    f"{s.tensors[index].shape}.",
                    "Correct the declared shape, as with_shapes() does: runtimes that plan memory "
                    "ahead rely on it.",
                )


def _dynamic_inputs(s: Subject) -> list[int]:
    """None for a subgraph that is only called, whose shapes follow from its caller's."""
    inputs = filter(s.subgraph.has, s.subgraph.inputs if s.number in entries(s.graph) else ())
    return [index for index in inputs if is_dynamic(s.tensors[index])]


def _unprepared(s: Subject, inputs: list[int], conflict: ShapeConflict) -> Finding:
    op = s.graph.subgraphs[conflict.number].operators[conflict.at]
    where = f" of subgraph {conflict.number}" if conflict.number != s.number else ""
    return Finding(
        inputs[0],
        f"With its declared shape {s.tensors[inputs[0]].shape} the model cannot be prepared: at "
        f"{op.label[:80]} (operator {conflict.at}{where}), {conflict.reason}.",
        "Give the inputs the sizes that they are meant to have: m.with_shapes({name: shape}).",
    )


def unpreparable_inputs(s: Subject) -> Findings:
    """A runtime that resizes can still be told other sizes before it allocates."""
    if not s.target.micro and (inputs := _dynamic_inputs(s)):
        try:
            infer_shapes(s.graph, s.number)
        except ShapeConflict as conflict:
            yield _unprepared(s, inputs, conflict)
        except FormatError:  # another check names the damage
            return


def unplannable_shapes(s: Subject) -> Findings:
    """TFLite Micro gives each tensor the size that the file declares, and never another."""
    is_entry = s.number in entries(s.graph)
    if not (s.target.micro and is_entry and any(map(is_dynamic, s.tensors))):
        return
    try:
        inference = infer_shapes(s.graph, s.number)[s.number]
    except ShapeConflict as conflict:
        if inputs := _dynamic_inputs(s):
            yield _unprepared(s, inputs, conflict)
        return
    except FormatError:
        return
    inferred = inference.editor.tensors
    written = (index for op in s.operators.values() for index in op.outputs)
    stale = [
        i for i in written if is_dynamic(s.tensors[i]) and s.tensors[i].shape != inferred[i].shape
    ]
    if stale:
        yield Finding(
            stale[0],
            f"It is declared as {s.tensors[stale[0]].shape}, but has the shape "
            f"{inferred[stale[0]].shape} in a run, and {s.target.title} cannot resize it."
            + (f" The same goes for {len(stale) - 1} more." if stale[1:] else ""),
            "Fix the shapes with m.with_shapes().",
        )
    for index, at in inference.unknown.items():
        if s.subgraph.operators[at].type != "CUSTOM":
            yield Finding(
                index,
                f"Its shape depends on the values that {s.label(at)} gets, and {s.target.title} "
                f"always gives it {s.tensors[index].shape}.",
                "Cut the model before it with m.extract, and do that step in your own code.",
            )
