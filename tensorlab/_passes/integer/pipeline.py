"""The full-integer quantizer: two lists of passes, with calibration between them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np

from tensorlab._core.errors import FormatError, TensorKeyError, UnsupportedError, warn
from tensorlab._core.graph import ABSENT, Change, Graph, Key
from tensorlab._ops.operators import rule_of
from tensorlab._passes.context import Context, IntegerRequest, Pass, Range, run_passes
from tensorlab._passes.editor import Editor
from tensorlab._passes.integer import grids
from tensorlab._passes.integer.bounds import bound_new_tensors, respect_scale_limits
from tensorlab._passes.integer.branches import branch_weights, quantize_branch_weights
from tensorlab._passes.integer.conversions import insert_conversions
from tensorlab._passes.integer.edges import pin_edges
from tensorlab._passes.integer.lstm import claim_lstm_states
from tensorlab._passes.integer.masks import defuse_masks
from tensorlab._passes.integer.operands import rounded_weight
from tensorlab._passes.integer.outputs import spare_outputs, warn_of_shared_outputs
from tensorlab._passes.integer.precisions import assign_precisions
from tensorlab._passes.integer.restoring import restore_weights
from tensorlab._passes.integer.state import join_state_ends, share_state_ranges
from tensorlab._passes.integer.storing import select_kernels, store_constants, store_grids
from tensorlab._passes.integer.variables import quantize_variables
from tensorlab._passes.integer.visible import cut_ranges
from tensorlab._passes.rewrites.batch_norms import find_batch_norms
from tensorlab._targets import Target, is_quantizable

_HARMFUL_SPREAD = 16


def _warn_of_batch_norms(editor: Editor, context: Context) -> None:
    """Warn of those whose gains leave some channels under half of an 8-bit tensor's bits."""
    if context.request.default.activations.bits != 8:
        return
    sizes = [np.abs(norm.gain[norm.gain != 0]) for norm in find_batch_norms(editor)]
    spreads = [size.max() / size.min() for size in sizes if size.size]
    if max(spreads, default=1) > _HARMFUL_SPREAD:
        warn(
            f"{editor.graph.name} has {len(spreads)} batch norms left as MUL and ADD, whose gains "
            f"differ up to {max(spreads):.0f} times, which 8-bit activations cannot hold: "
            "quantize model.fold_batch_norms() instead"
        )


BEFORE_CALIBRATION: list[Pass] = [assign_precisions]
AFTER_CALIBRATION: list[Pass] = [
    bound_new_tensors,
    _warn_of_batch_norms,
    spare_outputs,
    cut_ranges,
    defuse_masks,
    respect_scale_limits,
    claim_lstm_states,
    share_state_ranges,
    insert_conversions,
    grids.grids_from_ranges,
    pin_edges,
    grids.propagate_backward,
    grids.keep_inherited_grids,
    pin_edges,  # again, since a merge hands its own grid back
    grids.propagate_forward,
    join_state_ends,
    warn_of_shared_outputs,
    store_constants,
    store_grids,
    select_kernels,
]


class IntegerQuantizer:
    """Works in two stages, because ONE calibrates a model whose weights are already rounded."""

    def __init__(self, graph: Graph, target: Target, request: IntegerRequest) -> None:
        # Control flow hands its branches float tensors, so only entry points can change.
        entries = sorted({0} | {signature.subgraph for signature in graph.signatures})
        for number in entries:
            _check_structure(graph, number)
        self._given, self._target = graph, target
        self._graph, restored = restore_weights(graph, entries)
        first = Context(target, request)
        self._editors = {number: Editor(self._graph, number) for number in entries}
        self._contexts = {n: Context(target, request, first.rounded, first.packed) for n in entries}
        for number, editor in self._editors.items():
            editor.changes += [change for change in restored if change.subgraph == number]
            run_passes(BEFORE_CALIBRATION, editor, self._contexts[number])
        self._request, self._in_branches = request, branch_weights(self._graph)
        inner = {key for item in self._in_branches.items() for key in (item[0], *item[1])}
        for rank, override in enumerate(request.overrides):
            is_obeyed = any(rank in context.obeyed for context in self._contexts.values())
            if not is_obeyed and inner.isdisjoint(override.keys):
                raise TensorKeyError(
                    f"the override {override.pattern!r} names no layer of {graph.name} that can "
                    "become integer: name the output or a float constant of an operator"
                )
        self._has_layers = any(context.precisions for context in self._contexts.values())
        if not (self._has_layers or self._in_branches):
            raise _nothing_to_do(self._graph, self._editors.values())

    def float_model(self) -> tuple[Graph, list[Change]]:
        """With its weights decoded and its operators lowered, which need not be done again."""
        graph, changes = self._graph, []
        for editor in self._editors.values():
            graph = editor.finish(graph)
            changes += [row for row in editor.changes if row.action not in ("kept", "fell back")]
        return graph, changes

    def graph_to_calibrate(self) -> Graph:
        graph, _ = self.float_model()
        if self._target.rounds_before_calibrating:
            for number, editor in self._editors.items():
                graph = _with_rounded_weights(graph, editor, self._contexts[number])
        return graph

    def finish(
        self, ranges: Mapping[Key, Range], state: Collection[tuple[Key, int]] = ()
    ) -> tuple[Graph, list[Change]]:
        """The integer model. A subgraph without any range stays as it is.

        `state` has each input that a stream feeds back, with the position of its output.
        """
        graph, changes = self._given, []
        for number, context in self._contexts.items():
            context.ranges |= {i: ends for (n, i), ends in ranges.items() if n == number}
            context.state = sorted({(i, output) for (n, i), output in state if n == number})
            brought = self._request.inherited.ranges
            context.inherited = {
                i for i, r in context.ranges.items() if brought.get((number, i)) is r
            }
        ready = {n for n, each in self._contexts.items() if each.ranges and each.precisions}
        if self._has_layers and not ready:
            raise UnsupportedError(
                f"the ranges cover no operator of {graph.name} that can be quantized: "
                "make them with calibrate(), for the signature that you want"
            )
        for number in range(len(graph.subgraphs)):
            if number in ready:
                editor = self._editors[number]
                run_passes(AFTER_CALIBRATION, editor, self._contexts[number])
                graph = editor.finish(graph)
                changes += sorted(editor.changes, key=lambda change: change.id)
            else:
                changes += self._left_alone(number)
        graph, changes = quantize_variables(graph, changes, self._target)
        if self._in_branches:
            graph, weights = quantize_branch_weights(graph, self._target, self._request)
            changes += weights
        return replace(graph, quantized_for=self._target.name), changes

    def _left_alone(self, number: int) -> list[Change]:
        if number not in self._contexts:
            reason = "control flow hands it float tensors"
        elif not self._contexts[number].precisions:
            reason = "it has no operator with an integer kernel"
        else:
            key = next((s.key for s in self._graph.signatures if s.subgraph == number), None)
            reason = f"it has no ranges; add those of calibrate(data, signature={key!r})"
            warn(f"subgraph {number} of {self._graph.name} stays float, as {reason}")
        subgraph = self._given.subgraphs[number]
        return [
            Change(number, i, subgraph.tensors[i].name, "kept", f"subgraph {number}: {reason}")
            for i in subgraph.producers
            if subgraph.tensors[i].dtype.kind == "float"
        ]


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


def _nothing_to_do(graph: Graph, editors: Iterable[Editor]) -> UnsupportedError:
    reasons = [c.reason for editor in editors for c in editor.changes if c.action == "kept"]
    why = "; ".join(list(dict.fromkeys(reasons))[:3]) or "it has no float32 activation"
    return UnsupportedError(f"no operator of {graph.name} can become integer ({why})")


def _with_rounded_weights(graph: Graph, editor: Editor, context: Context) -> Graph:
    """The float graph, with each weight replaced by the real values of its codes."""
    copy = Editor(graph, editor.number)
    for node, twin in zip(editor.nodes(), copy.nodes(), strict=True):
        if node in context.precisions and (affine := rule_of(node.op).affine):
            real = rounded_weight(editor, context, node).dequantized(np.float32)
            copy.set_constant(twin, affine[1], real, "rounded", "for calibration")
    copy.drop_unread_constants()
    return copy.finish()
