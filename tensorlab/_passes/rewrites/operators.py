"""Single operators that another spelling makes cheaper or more precise as integers."""

from dataclasses import replace

import numpy as np

from tensorlab._core.editing import operator
from tensorlab._ops.operators import fused_activation, rule_of
from tensorlab._passes.context import Context
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.integer.visible import CLAMPS, EVERYTHING
from tensorlab._passes.rewrites.kernels import can_run

_FUSABLE = {CLAMPS[name]: name for name in ("RELU", "RELU6", "RELU_N1_TO_1")}
_HOSTS = ("ADD", "SUB", "MUL", "AVERAGE_POOL_2D", "MAX_POOL_2D")


def fold_activations(editor: Editor, context: Context) -> None:
    """Fuse a clamp into the operator before it, which saves one rounding and one tensor."""
    for node in editor.nodes():
        if not (rule_of(node.op).affine or node.op.type in _HOSTS) or len(node.op.outputs) != 1:
            continue
        fused, result = fused_activation(node.op), node.op.outputs[0]
        if not (editor.is_float(result) and (fused == "NONE" or fused in CLAMPS)):
            continue
        (low, high), chain, best = CLAMPS.get(fused, EVERYTHING), list[Node](), None
        while (reader := editor.sole_reader(result)) and (ends := _clamp_of(editor, reader)):
            low, high = (min(max(end, ends[0]), ends[1]) for end in (low, high))
            chain, result = [*chain, reader], reader.op.outputs[0]
            best = (_FUSABLE[low, high], chain) if (low, high) in _FUSABLE else best
        if best:
            _fuse(editor, context, node, *best)


def _clamp_of(editor: Editor, node: Node) -> tuple[float, float] | None:
    if node.op.type not in ("MAXIMUM", "MINIMUM"):
        return CLAMPS.get(node.op.type)
    bounds = [editor.tensors[index] for index in editor.float_constants(node).values()]
    shapes = {editor.shape(index) for index in editor.activations(node.op.inputs + node.op.outputs)}
    if [bound.count for bound in bounds] != [1] or len(shapes) != 1:
        return None
    bound = editor.data(*editor.float_constants(node).values()).real().item()
    return (bound, np.inf) if node.op.type == "MAXIMUM" else (-np.inf, bound)


def _fuse(editor: Editor, context: Context, node: Node, name: str, chain: list[Node]) -> None:
    (result,), options = chain[-1].op.outputs, node.op.options or {}
    fused = replace(node.op, options={**options, "fused_activation_function": name})
    if can_run(editor, context, fused) and context.admits(result):
        editor.remove(*chain)
        editor.set_options(node, fused_activation_function=name)
        editor.set_outputs(node, result)
        editor.report(result, "folded", f"{node.op.type} writes it now, with a fused {name}")


def pool_with_means(editor: Editor, context: Context) -> None:
    """A global average pool must keep its input's scale, which is too coarse. A MEAN need not."""
    for node in editor.nodes("AVERAGE_POOL_2D"):
        op, (source,), (result,) = node.op, node.op.inputs, node.op.outputs
        tensor, window = (
            editor.tensors[source],
            (op.option("filter_height"), op.option("filter_width")),
        )
        is_global = (tensor.shape_signature or tensor.shape)[1:3] == window
        if not (is_global and editor.shape(result)[1:3] == (1, 1) and editor.is_float(source)):
            continue
        if fused_activation(op) != "NONE" or not context.target.passes_forward(op):
            continue
        axes = editor.constant([1, 2], "int32", f"{editor.name(result)}/axes")
        mean = replace(
            operator("MEAN", (source, axes), (result,), keep_dims=True), origin=op.origin
        )
        if can_run(editor, context, mean) and context.admits(result):
            editor.replace(node, mean)
            editor.report(result, "rewritten", "a MEAN writes it now, with a scale of its own")
        editor.drop(axes)


def multiply_by_inverses(editor: Editor, context: Context) -> None:
    """Where DIV has no integer kernel, one by a constant becomes a MUL."""
    for node in editor.nodes("DIV"):
        op, fused = node.op, fused_activation(node.op)
        mul = operator("MUL", op.inputs, op.outputs, fused_activation_function=fused)
        if 1 not in editor.float_constants(node) or can_run(editor, context, op):
            continue
        with np.errstate(divide="ignore", over="ignore"):
            inverse = np.asarray(1 / editor.data(op.inputs[1]).real(), np.float32)
        is_usable = np.isfinite(inverse).all() and can_run(editor, context, mul)
        if is_usable and context.admits(op.outputs[0]):
            editor.replace(node, replace(mul, origin=op.origin))
            why, name = "its DIV became a MUL", f"{editor.name(op.inputs[1])}/inverse"
            editor.set_input(node, 1, editor.constant(inverse, name=name))
            editor.report(op.outputs[0], "rewritten", why)
