"""Full-integer quantization: small passes over a `Draft` of each subgraph, for either target."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.editing import SubgraphEditor, with_input
from tensorlab._core.errors import FormatError, TensorKeyError, UnsupportedError, warn
from tensorlab._core.graph import ABSENT, Change, Graph, Key, Signature
from tensorlab._core.storage import Blob, Values
from tensorlab._formats import constants
from tensorlab._ops.operators import rule_of
from tensorlab._passes.integer import grids
from tensorlab._passes.integer.conversions import insert_conversions
from tensorlab._passes.integer.draft import Draft
from tensorlab._passes.integer.edits import drop_unread_constants
from tensorlab._passes.integer.folding import warn_of_batch_norms
from tensorlab._passes.integer.layers import assign_layers
from tensorlab._passes.integer.masks import defuse_masks
from tensorlab._passes.integer.operands import rounded_weight
from tensorlab._passes.integer.records import Range, Request
from tensorlab._passes.integer.restoring import restore_weights
from tensorlab._passes.integer.storing import store_constants, store_grids
from tensorlab._passes.integer.targets import Rules
from tensorlab._targets import is_quantizable


class IntegerQuantizer:
    """Works in two stages, because ONE calibrates a model whose weights are already rounded."""

    def __init__(self, graph: Graph, rules: Rules, request: Request) -> None:
        self._rules = rules
        # Control flow hands its branches float tensors, so only entry points can change.
        entries = sorted({0} | {signature.subgraph for signature in graph.signatures})
        for number in entries:
            _check_structure(graph, number)
        self._given = graph
        graph, restored = restore_weights(graph, entries)
        self._graph = graph
        rounded: dict[object, TensorData] = {}
        self._drafts = [Draft(graph, n, rules, request, rounded) for n in entries]
        for draft in self._drafts:
            draft.changes += [change for change in restored if change.subgraph == draft.number]
            assign_layers(draft)
        for rank, override in enumerate(request.overrides):
            if not any(rank in draft.obeyed for draft in self._drafts):
                raise TensorKeyError(
                    f"the override {override.pattern!r} names no layer of {graph.name} that can "
                    "become integer: name the output or a float constant of an operator"
                )
        if not any(map(_has_layers, self._drafts)):
            raise _nothing_to_do(graph, self._drafts)

    def graph_to_calibrate(self) -> Graph:
        graph = self._graph
        if self._rules.rounds_before_calibrating:
            for draft in self._drafts:
                graph = graph.with_subgraph(draft.number, _with_rounded_weights(draft).finish())
        return graph

    def finish(self, ranges: Mapping[Key, Range]) -> tuple[Graph, list[Change]]:
        """The integer model. A subgraph without any range stays as it is."""
        graph, changes = self._given, []
        blobs: dict[Values, Blob | None] = {}
        for draft in self._drafts:
            draft.ranges |= {i: ends for (n, i), ends in ranges.items() if n == draft.number}
        done = {d.number: d for d in self._drafts if d.ranges and _has_layers(d)}
        if not done:
            raise UnsupportedError(
                f"the ranges cover no operator of {graph.name} that can be quantized: "
                "make them with calibrate(), for the signature that you want"
            )
        for number in range(len(graph.subgraphs)):
            if number in done:
                draft = done[number]
                _run_passes(draft, blobs)
                signatures = tuple(_redirected(each, draft) for each in graph.signatures)
                graph = replace(graph.with_subgraph(number, draft.finish()), signatures=signatures)
                changes += sorted(draft.changes, key=lambda change: change.id)
            else:
                changes += self._left_alone(number)
        return replace(graph, quantized_for=self._rules.target), changes

    def _left_alone(self, number: int) -> list[Change]:
        reason = "control flow hands it float tensors"
        for draft in self._drafts:
            if draft.number == number:
                reason = "it has no operator with an integer kernel"
                if _has_layers(draft):
                    key = next(
                        (s.key for s in self._graph.signatures if s.subgraph == number), None
                    )
                    reason = f"it has no ranges; add those of calibrate(data, signature={key!r})"
                    warn(f"subgraph {number} of {self._graph.name} stays float, as {reason}")
        subgraph = self._given.subgraphs[number]
        return [
            Change(number, i, subgraph.tensors[i].name, "kept", f"subgraph {number}: {reason}")
            for i in subgraph.producers
            if subgraph.tensors[i].dtype.kind == "float"
        ]


def _run_passes(draft: Draft, blobs: dict[Values, Blob | None]) -> None:
    if draft.request.default.activations.bits == 8:
        warn_of_batch_norms(draft.graph, draft.number)
    defuse_masks(draft)
    insert_conversions(draft)
    grids.grids_from_ranges(draft)
    grids.propagate_backward(draft)
    grids.propagate_forward(draft)
    store_constants(draft, blobs)
    store_grids(draft)
    for step in draft.steps:
        if step.layer:
            step.op = draft.rules.finished(step.op, step.layer)


def _check_structure(graph: Graph, number: int) -> None:
    remedy = "lint() lists what is wrong"
    if not 0 <= number < len(graph.subgraphs):
        raise FormatError(f"{graph.name} has no subgraph {number}: {remedy}")
    subgraph = graph.subgraphs[number]
    if not all(map(subgraph.has, subgraph.inputs + subgraph.outputs)):
        raise FormatError(f"an input or output of {graph.name} is no tensor: {remedy}")
    for at, op in enumerate(subgraph.operators):
        rule = rule_of(op)
        needed = [*op.outputs, *(index for index in op.inputs if index != ABSENT)]
        if is_quantizable(op) or op.type in ("DEQUANTIZE", "DENSIFY"):
            needed += [*map(op.input, (rule.affine or (0,))[:2]), (*op.outputs, ABSENT)[0]]
        if not all(map(subgraph.has, needed)):
            raise FormatError(
                f"operator {at} ({op.label}) of {graph.name} lacks a tensor: {remedy}"
            )


def _has_layers(draft: Draft) -> bool:
    return any(step.layer for step in draft.steps)


def _nothing_to_do(graph: Graph, drafts: list[Draft]) -> UnsupportedError:
    if any(t.quant and t.quant.scale is not None and not t.is_constant for _, t in graph.tensors()):
        return UnsupportedError(f"{graph.name} is quantized already: start from its float model")
    reasons = [c.reason for draft in drafts for c in draft.changes if c.action == "kept"]
    why = "; ".join(list(dict.fromkeys(reasons))[:3]) or "it has no float32 activation"
    return UnsupportedError(f"no operator of {graph.name} can become integer ({why})")


def _with_rounded_weights(draft: Draft) -> SubgraphEditor:
    """The float subgraph, with each weight replaced by the real values of its codes."""
    editor = SubgraphEditor(draft.original)
    at = {op.outputs: position for position, op in enumerate(editor.operators)}
    for step in draft.steps:
        if step.layer and (affine := rule_of(step.op).affine):
            copy = editor.add(draft.tensors[step.op.inputs[affine[1]]])
            constants.store(editor, copy, rounded_weight(draft, step).dequantized(np.float32))
            position = at[step.op.outputs]
            editor.operators[position] = with_input(editor.operators[position], affine[1], copy)
    drop_unread_constants(editor)
    return editor


def _redirected(signature: Signature, draft: Draft) -> Signature:
    """The signature, with its names on the outputs that conversions have taken over."""
    if signature.subgraph != draft.number:
        return signature
    moved = dict(zip(draft.original.outputs, draft.outputs, strict=True))
    outputs = tuple((name, moved.get(index, index)) for name, index in signature.outputs)
    return replace(signature, outputs=outputs)
