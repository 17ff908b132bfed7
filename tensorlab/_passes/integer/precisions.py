"""Deciding which operators become integer, and at what precision."""

from collections.abc import Mapping
from dataclasses import replace

from tensorlab._core.dtypes import DTYPES
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.graph import ABSENT, Operator
from tensorlab._core.schemes import Scheme
from tensorlab._ops.lstm import LSTMS
from tensorlab._ops.operators import rule_of
from tensorlab._passes.context import Context, Precision
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.lowering import lower
from tensorlab._targets import Call, Kernel, Refusal, Target


def assign_precisions(editor: Editor, context: Context) -> None:
    named: dict[int, list[int]] = {}
    for rank, override in enumerate(context.request.overrides):
        for number, index in override.keys:
            if number == editor.number:
                named.setdefault(index, []).append(rank)
    for node in editor.nodes():
        has_floats = any(map(editor.is_float, node.op.inputs + node.op.outputs))
        asked = _requested(editor, context, node, named) if has_floats else None
        for part in lower(editor, context.target, node, asked.activations if asked else None):
            _assign(editor, context, part, asked)


def _assign(editor: Editor, context: Context, node: Node, asked: Precision | None) -> None:
    if any(map(editor.is_float, node.op.inputs + node.op.outputs)):
        asked = asked and _with_a_kernel(editor, context, node, asked)
        if asked is None:
            context.overridden.add(node)
            keep_float(editor, context, node, "an override says so")
        elif obstacle := _obstacle(editor, context, node, asked):
            keep_float(editor, context, node, obstacle)
        else:
            context.precisions[node] = _with_runnable_weights(editor, context, node.op, asked)


def keep_float(editor: Editor, context: Context, node: Node, reason: str) -> None:
    context.precisions.pop(node, None)
    index = (node.op.outputs or node.op.inputs)[0]
    editor.report(index, "kept", f"{node.op.label} stays float: {reason}")


def _requested(
    editor: Editor, context: Context, node: Node, named: Mapping[int, list[int]]
) -> Precision | None:
    """The default, changed by each override that names an output or a constant of the operator."""
    asked: Precision | None = context.request.default
    on_outputs = {rank for index in node.op.outputs for rank in named.get(index, ())}
    constants = editor.float_constants(node).values()
    for rank in sorted(on_outputs.union(*(named.get(index, ()) for index in constants))):
        pattern, _, scheme, _ = context.request.overrides[rank]
        context.obeyed.add(rank)
        try:
            asked = _overridden(
                context.target, asked or context.request.default, scheme, rank in on_outputs
            )
        except UnsupportedError as error:
            raise UnsupportedError(f"the override {pattern!r}: {error}") from None
    return asked


def _overridden(
    target: Target, asked: Precision, scheme: Scheme | None, whole: bool
) -> Precision | None:
    """A scheme sets the activations too if it is for the whole layer, or cannot do without."""
    if scheme is None or scheme.dtype == "float32":
        return None
    name = scheme.dtype
    if name in target.weights and (whole or not target.takes(asked.activations, name)):
        dtype = DTYPES[name]
        return Precision.of(target, dtype, scheme if target.takes(dtype, name) else asked.weights)
    return Precision.of(target, asked.activations, scheme)


def _with_a_kernel(editor: Editor, context: Context, node: Node, asked: Precision) -> Precision:
    """For want of a kernel, the other integer type: in a mixed model, or where float would fail."""
    target, request = context.target, context.request
    if not target.lowers or not (obstacle := _obstacle(editor, context, node, asked)):
        return asked
    default = request.default.activations.name
    named = {
        each.scheme.dtype
        for each in request.overrides
        if each.scheme and not all(editor.graph.tensor(key).is_constant for key in each.keys)
    }
    needs_integers = target.is_device and target.judge(Call(node.op, editor.tensors)).is_failure
    for name in target.weights:
        other = Precision.of(target, DTYPES[name])
        is_allowed = needs_integers or name == default or name in named
        if is_allowed and not _obstacle(editor, context, node, other):
            editor.report(node.op.outputs[0], "fell back", f"to {name}: {obstacle}")
            return other
    return asked


def _obstacle(editor: Editor, context: Context, node: Node, asked: Precision) -> str | None:
    op = node.op
    if isinstance(kernel := context.target.kernel(op, editor.tensors, asked.activations), Refusal):
        return kernel.reason
    states = [index for index in op.inputs if index != ABSENT and editor.tensors[index].is_variable]
    if op.type in LSTMS:
        if not all(editor.sole_reader(i) and i not in editor.inputs for i in states):
            return "its states are also used outside it"
    elif states:
        return "it reads a state that lasts between runs"
    if affine := rule_of(op).affine:
        constants = editor.float_constants(node)
        _, weight, bias = affine
        if weight not in constants or (op.input(bias) != ABSENT and bias not in constants):
            return "its weight or its bias is computed, and the integer kernel needs constants"
        shape, operand = editor.tensors[constants[weight]].shape, rule_of(op).operand(weight)
        if len(shape) != len(operand.layout) or (
            bias in constants
            and editor.tensors[constants[bias]].count != shape[operand.layout.index("O")]
        ):
            return "the shape of its weight or its bias is not the one that the kernel needs"
    return None


def _with_runnable_weights(
    editor: Editor, context: Context, op: Operator, asked: Precision
) -> Precision:
    """The weights as asked, or else with eight bits, or else with one scale."""

    def kernel_for(weights: Scheme) -> Kernel | Refusal:
        encoding = f"{weights.dtype}/{weights.granularity}"
        return context.target.kernel(op, editor.tensors, asked.activations, encoding)

    if not (isinstance(kernel := kernel_for(asked.weights), Refusal) and rule_of(op).affine):
        return asked
    weights, what = replace(asked.weights, dtype="int8"), "int8"
    if asked.weights.dtype != "int4":
        weights, what = replace(asked.weights, granularity="tensor"), "one scale"
    editor.report(op.inputs[1], "fell back", f"to {what}: {kernel.reason}")
    return asked._replace(weights=weights)
