"""Rewriting an operator that a target lacks, gets wrong or leaves to its CPU, in ones that it has.

A form is tried on the graph, judged by the target's description, and taken back unless its worst
operator fares better than the original. So no form needs to know which target it serves.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tensorlab._core.dtypes import DType
from tensorlab._core.errors import TensorlabError
from tensorlab._core.graph import Change, Graph, Operator
from tensorlab._passes.decompositions import REWRITES, is_circle_only
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.formulas import Formula
from tensorlab._passes.lowering import arithmetic, layers, movement
from tensorlab._targets import Call, Kernel, Target

Form = Callable[[Formula, Operator], Sequence[int] | int | None]
"""Writes other operators and returns their results, or returns None if it does not apply."""

_FORMS: dict[str, tuple[Form, ...]] = {**arithmetic.FORMS, **layers.FORMS, **movement.FORMS}
_DEEPEST = 3
_FAILS, _FLOAT, _CPU, _NPU = range(4)


def lower(
    editor: Editor, target: Target, node: Node, dtype: DType | None, depth: int = 0
) -> list[Node]:
    """The nodes that do a node's work once it is lowered, for activations of `dtype` or floats."""
    if not target.lowers or depth == _DEEPEST:
        return [node]
    if Call(node.op, editor.tensors).is_quantized:  # new tensors would have no scales
        return [node]
    op, merit = node.op, _merit(editor, target, node.op, dtype)
    if merit == (_NPU if target.npu and dtype else _CPU):
        return [node]
    for form in _forms(op, target):
        before, count = node.previous, len(editor.tensors)
        results = _write(form, editor, node)
        for part in _between(before, node) if results else ():
            lower(editor, target, part, dtype, depth + 1)
        parts = _between(before, node)
        if results and min(_merit(editor, target, each.op, dtype) for each in parts) > merit:
            _take_over(editor, node, results, count)
            if not depth:
                kinds = ", ".join(dict.fromkeys(each.op.type for each in parts))
                why = _complaint(editor, target, op, dtype)
                reason = f"{op.label} was rewritten as {kinds} for {target.title}: {why}"
                editor.report(op.outputs[0], "lowered", reason)
            return parts
        editor.remove(*parts)
        editor.drop(*range(count, len(editor.tensors)))
        editor.trim(count)
    return [node]


def lower_floats(graph: Graph, target: Target) -> tuple[Graph, list[Change]]:
    """The same for a whole model whose activations stay as they are."""
    changes: list[Change] = []
    for number in range(len(graph.subgraphs)) if target.is_device else ():
        editor = Editor(graph, number)
        for node in editor.nodes():
            lower(editor, target, node, None)
        if editor.changes:
            editor.drop_unread_constants()
            graph = replace(editor.finish(), quantized_for=target.name)
            changes += editor.changes
    return graph, changes


def _forms(op: Operator, target: Target) -> list[Form]:
    forms = [arithmetic.unfused, _without_custom_options, *_FORMS.get(op.type, ())]
    is_shuffled = op.option("weights_format", "DEFAULT") != "DEFAULT"
    is_foreign = op.type == "CUSTOM" or is_circle_only(op) or is_shuffled
    # For LiteRT these stay whole and float until they are saved.
    return [*forms, _decomposed] if is_foreign and target.is_device else forms


def _without_custom_options(f: Formula, op: Operator) -> int | None:
    if op.type == "CUSTOM" or op.custom_options is None or len(op.outputs) != 1:
        return None
    return arithmetic.again(f, replace(op, custom_options=None))


def _decomposed(f: Formula, op: Operator) -> Sequence[int] | None:
    if op.label not in REWRITES:
        return None
    REWRITES[op.label](f, op)
    assert f.node
    return f.node.previous.op.outputs


def _write(form: Form, editor: Editor, node: Node) -> Sequence[int]:
    try:
        results = form(Formula(editor, node), node.op)
    except (TensorlabError, LookupError, ValueError, ZeroDivisionError):
        return ()  # its operands do not fit it, which lint reports
    return [results] if isinstance(results, int) else results or ()


def _between(before: Node, after: Node) -> list[Node]:
    found = []
    while (before := before.next) is not after:
        found.append(before)
    return found


def _call(editor: Editor, op: Operator, dtype: DType | None) -> Call:
    has_floats = any(map(editor.is_float, op.inputs + op.outputs))
    return Call(op, editor.tensors, dtype.name if dtype and has_floats else "")


def _merit(editor: Editor, target: Target, op: Operator, dtype: DType | None) -> int:
    call = _call(editor, op, dtype)
    if dtype and call.planned and not isinstance(target.kernel(op, call.tensors, dtype), Kernel):
        return _FAILS if target.judge(Call(op, call.tensors)).is_failure else _FLOAT
    return {"npu": _NPU, "cpu": _CPU}.get(target.judge(call).outcome, _FAILS)


def _complaint(editor: Editor, target: Target, op: Operator, dtype: DType | None) -> str:
    return target.judge(_call(editor, op, dtype)).reason or "it had no integer kernel as it was"


def _take_over(editor: Editor, node: Node, results: Sequence[int], first_new: int) -> None:
    """Make the new operators write the node's outputs, and remove it."""
    editor.remove(node)
    like = editor.tensors[node.op.outputs[0]]
    for index in range(first_new, len(editor.tensors)):
        if editor.shape(index) == like.shape and not editor.is_constant(index):
            editor.update(index, shape_signature=like.shape_signature)
    for result, output in zip(results, node.op.outputs, strict=True):
        if result != output and (maker := editor.producer(result)):
            editor.set_outputs(maker, *(output if i == result else i for i in maker.op.outputs))
            editor.update(output, dtype=editor.tensors[result].dtype)
            editor.drop(result)
    editor.trim(first_new)
