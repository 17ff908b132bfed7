"""Attention masks and infinities, which would leave no steps for the values beside them."""

from collections.abc import Iterable

from tensorlab._ops.operators import rule_of
from tensorlab._passes.context import Context
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.integer.finite_masks import ends_of, is_huge, make_masks_finite
from tensorlab._passes.integer.operands import own_range
from tensorlab._passes.integer.precisions import keep_float

PASS_MASK = ("RESHAPE", "TRANSPOSE")
_APPLY_MASK = ("ADD", "SELECT", "SELECT_V2", "SUB")


def defuse_masks(editor: Editor, context: Context) -> None:
    """Make masks just deep enough. One that cannot be stays float, with what it touches."""
    make_masks_finite(editor, context)
    softmaxes = [node for node in editor.nodes("SOFTMAX") if node in context.precisions]
    for softmax in softmaxes:
        context.masks |= _mask_carriers(editor, context, softmax.op.inputs[0])
    _spare_infinite(editor, context, editor.inputs)
    for node in editor.nodes():
        if node in context.precisions and (obstacle := _obstacle(editor, context, node)):
            keep_float(editor, context, node, obstacle)
        if node not in context.precisions:
            _spare_infinite(editor, context, node.op.outputs)


def _spare_infinite(editor: Editor, context: Context, floats: Iterable[int]) -> None:
    """Integer kernels saturate, but what QUANTIZE makes of an infinity is undefined."""
    context.masks.update(
        i for i in editor.activations(floats) if ends_of(editor, context, i).infinite
    )


def _mask_carriers(editor: Editor, context: Context, start: int) -> set[int]:
    """The huge tensors that lead to `start`, if somewhere they are laid over ordinary scores."""
    found: set[int] = set()
    pending, applied = [start] if is_huge(editor, context, start) else [], False
    while pending:
        found.add(index := pending.pop())
        if (node := editor.producer(index)) is None:
            continue
        operands = set(filter(editor.is_float, node.op.inputs))
        huge = {operand for operand in operands if is_huge(editor, context, operand)}
        applied |= node.op.type in _APPLY_MASK and 0 < len(huge) < len(operands)
        if rule_of(node.op).copies or rule_of(node.op).flow == "broadcast":
            pending += huge - found
    return found if applied else set()


def _obstacle(editor: Editor, context: Context, node: Node) -> str | None:
    for index in node.op.inputs + node.op.outputs:
        if index in context.masks:
            return f"{editor.name(index)!r} holds an attention mask or infinities, beyond any scale"
    # Merged constants take the grid of the result, and weights are checked as they are rounded.
    if not (rule_of(node.op).merges or rule_of(node.op).affine):
        for index in editor.float_constants(node).values():
            if own_range(editor, context, index).infinite:
                return f"{editor.name(index)!r} holds values that no scale can cover"
    return None
