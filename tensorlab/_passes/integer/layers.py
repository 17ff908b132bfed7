"""Deciding which operators become integer, and at what precision."""

from collections.abc import Mapping
from dataclasses import replace

from tensorlab._core.dtypes import DTYPES
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.graph import ABSENT, Operator
from tensorlab._core.schemes import Scheme
from tensorlab._ops.operators import rule_of
from tensorlab._passes.integer.draft import Draft
from tensorlab._passes.integer.records import Layer, Step


def assign_layers(draft: Draft) -> None:
    named: dict[int, list[int]] = {}
    for rank, override in enumerate(draft.request.overrides):
        for number, index in override.keys:
            if number == draft.number:
                named.setdefault(index, []).append(rank)
    for step in draft.steps:
        if not any(map(draft.is_float, step.op.inputs + step.op.outputs)):
            continue
        layer = _requested(draft, step.op, named)
        if layer is None:
            keep_float(draft, step, "an override says so")
        elif obstacle := _obstacle(draft, step.op, layer):
            keep_float(draft, step, obstacle)
        else:
            step.layer = _with_runnable_weights(draft, step.op, layer)


def keep_float(draft: Draft, step: Step, reason: str) -> None:
    step.layer = None
    index = (step.op.outputs or step.op.inputs)[0]
    draft.report(index, "kept", f"{step.op.label} stays float: {reason}")


def _requested(draft: Draft, op: Operator, named: Mapping[int, list[int]]) -> Layer | None:
    """The default, changed by each override that names an output or a constant of the operator."""
    layer: Layer | None = draft.request.default
    on_outputs = {rank for index in op.outputs for rank in named.get(index, ())}
    on_constants = {rank for i in draft.constants(op).values() for rank in named.get(i, ())}
    for rank in sorted(on_outputs | on_constants):
        pattern, _, scheme, _ = draft.request.overrides[rank]
        draft.obeyed.add(rank)
        try:
            layer = _overridden(draft, layer or draft.request.default, scheme, rank in on_outputs)
        except UnsupportedError as error:
            raise UnsupportedError(f"the override {pattern!r}: {error}") from None
    return layer


def _overridden(draft: Draft, layer: Layer, scheme: Scheme | None, whole: bool) -> Layer | None:
    """A scheme sets the activations too if it is for the whole layer, or cannot do without."""
    if scheme is None or scheme.dtype == "float32":
        return None
    rules, name = draft.rules, scheme.dtype
    if name in rules.weights and (whole or not rules.takes(layer.activations, name)):
        dtype = DTYPES[name]
        return rules.layer(dtype, scheme if rules.takes(dtype, name) else layer.weights)
    return rules.layer(layer.activations, scheme)


def _obstacle(draft: Draft, op: Operator, layer: Layer) -> str | None:
    if not draft.rules.has_kernel(op, layer.activations):
        return f"target {draft.rules.target!r} has no {layer.activations} kernel for it"
    if any(draft.tensors[index].is_variable for index in op.inputs if index != ABSENT):
        return "it reads a state that lasts between runs"
    if affine := rule_of(op).affine:
        constants = draft.constants(op)
        _, weight, bias = affine
        if weight not in constants or (op.input(bias) != ABSENT and bias not in constants):
            return "its weight or its bias is computed, and the integer kernel needs constants"
        shape, operand = draft.tensors[constants[weight]].shape, rule_of(op).operand(weight)
        if len(shape) != len(operand.layout) or (
            bias in constants
            and draft.tensors[constants[bias]].count != shape[operand.layout.index("O")]
        ):
            return "the shape of its weight or its bias is not the one that the kernel needs"
    return None


def _with_runnable_weights(draft: Draft, op: Operator, layer: Layer) -> Layer:
    rule, row = rule_of(op), draft.rules.own_rule(op)
    if layer.weights.dtype != "int4" or layer.activations.name in row.int4_versions:
        return layer
    if rule.affine:
        reason = f"{op.type} has no kernel for int4 weights and {layer.activations} activations"
        index, change = op.inputs[rule.affine[1]], ("fell back", f"to int8: {reason}")
        settled = draft.request.settled.get((draft.number, index))
        draft.report(index, *(settled.change if settled and not settled.data else change))
    return layer._replace(weights=replace(layer.weights, dtype="int8"))
