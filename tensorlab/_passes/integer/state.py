"""Giving both ends of a state one grid, so that its codes can be copied from frame to frame."""

from collections import defaultdict
from collections.abc import Iterable

from tensorlab._passes.context import Context, Range
from tensorlab._passes.editor import Editor
from tensorlab._passes.integer.conversions import convert
from tensorlab._passes.integer.variables import variable_of


def share_state_ranges(editor: Editor, context: Context) -> None:
    """Each end gets the range of both, which nearly always gives them the same grid."""
    for read, written in state_tensors(editor, context.state):
        ends = [index for index in (*read, *written) if index in context.ranges]
        if len(ends) > 1:
            ranges = [context.ranges[index] for index in ends]
            low, high = min(r.low for r in ranges), max(r.high for r in ranges)
            low, high = _fixed_range(editor, context, written, low, high) or (low, high)
            context.ranges |= {i: Range(low, high, context.ranges[i].infinite) for i in ends}


def state_tensors(
    editor: Editor, fed_back: Iterable[tuple[int, int]]
) -> list[tuple[list[int], list[int]]]:
    """The tensors that read each state, and those that write it.

    `fed_back` has each input that a stream feeds, with the position of its output.
    """
    found: dict[object, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for node in editor.nodes("READ_VARIABLE", "ASSIGN_VARIABLE"):
        if variable := variable_of(editor, node):
            read, written = found[variable]
            read += node.op.outputs
            written += node.op.inputs[1:]
    return [*found.values(), *(([fed], [editor.outputs[at]]) for fed, at in fed_back)]


def _fixed_range(
    editor: Editor, context: Context, written: list[int], low: float, high: float
) -> tuple[float, float] | None:
    """That of the grid which an operator such as TANH forces on the state, if it holds all."""
    maker = editor.producer(written[0]) if len(written) == 1 else None
    while maker and context.target.passes_forward(maker.op):
        maker = editor.producer(maker.op.input(0))
    if maker is None or maker not in context.precisions:
        return None
    dtype = context.precisions[maker].activations
    if not (fixed := context.target.fixed_output(maker.op, dtype)):
        return None
    (scale, zero_point), (lowest, highest) = fixed, dtype.limits
    least, most = (lowest + (dtype.bits > 8) - zero_point) * scale, (highest - zero_point) * scale
    return (least, most) if least - scale <= low and high <= most + scale else None


def join_state_ends(editor: Editor, context: Context) -> None:
    """Where an operator's rule still keeps them apart, convert the output to the input's grid."""
    if context.request.edges:  # the caller's grids are fixed already
        return
    for fed, position in context.state:
        output, wanted = editor.outputs[position], context.grids.get(fed)
        if context.grids.get(output) == wanted:
            continue
        output = _before_conversion(editor, context, position)
        held, reader = context.grids.get(output), f"the state {editor.name(fed)!r}"
        if held == wanted:
            continue
        is_direct = (
            held
            and wanted
            and (
                held.dtype == wanted.dtype
                or (held.dtype.name, wanted.dtype.name) in context.target.requantizes
            )
        )
        if held and not is_direct:
            output = convert(editor, context, output, None, None, reader)
        if wanted:
            output = convert(editor, context, output, wanted.dtype, None, reader)
            context.grids[output], context.origins[output] = (
                wanted,
                f"with the parameters of {reader}",
            )
        editor.outputs[position] = output


def _before_conversion(editor: Editor, context: Context, position: int) -> int:
    """Take away the conversion that only this output needed, and return what is given instead."""
    output = editor.outputs[position]
    maker, is_shared = editor.producer(output), editor.outputs.count(output) > 1
    if maker and maker in context.conversions and not (editor.readers(output) or is_shared):
        editor.outputs[position] = maker.op.inputs[0]
        editor.remove(maker)
        editor.drop(output)
        editor.changes = [change for change in editor.changes if change.id != output]
        context.grids.pop(output, None)
        context.types.pop(output, None)
    return editor.outputs[position]
