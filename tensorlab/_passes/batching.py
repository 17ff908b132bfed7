"""The same model for another number of samples. Needs no runtime, and reads no weights."""

from numbers import Integral

from tensorlab._core.errors import (
    ArgumentError,
    ArgumentTypeError,
    UnsupportedError,
    warn,
)
from tensorlab._core.graph import Change, Graph
from tensorlab._ops.entry import check_ends
from tensorlab._passes.batch_rules import RULES, BatchStep, Prevented, grown
from tensorlab._passes.editor import Editor


def with_batch(graph: Graph, size: int) -> tuple[Graph, list[Change]]:
    """Every entry of the graph with `size` along the first axis of its inputs, and a report."""
    if isinstance(size, bool) or not isinstance(size, Integral):
        raise ArgumentTypeError(f"a batch size is a whole number, not {size!r}")
    if size < 1:
        raise ArgumentError(f"a batch size is at least 1, not {size}")
    result, changes = graph, []
    for number in sorted({0, *(signature.subgraph for signature in graph.signatures)}):
        check_ends(graph, number)
        _rebatch(editor := Editor(graph, number), int(size))
        result = editor.finish(result)
        changes += sorted(editor.changes)
    if not changes:
        warn(f"{graph.name} has a batch size of {size} already")
    return result, changes


def _rebatch(editor: Editor, new: int) -> None:
    graph, number, follows_shapes = editor.graph, editor.number, False
    batched = [index for index in editor.inputs if editor.shape(index)]
    sizes = {editor.tensors[index].name: editor.shape(index)[0] for index in batched}
    if len({editor.shape(index)[0] for index in batched}) != 1 or min(sizes.values()) < 1:
        raise UnsupportedError(
            f"{graph.name} has no batch size: the first axes of its inputs are {sizes or 'absent'}"
        )
    old, axes = editor.shape(batched[0])[0], dict.fromkeys(batched, 0)
    if old == new:
        return
    for at, node in enumerate(editor.nodes()):
        step = BatchStep(editor, op := node.op, axes, old, new, follows_shapes)
        try:
            _follow(step)
        except ArgumentError:
            raise
        except (Prevented, IndexError, ValueError, ZeroDivisionError) as error:
            cause = error if isinstance(error, Prevented) else "its shapes do not agree"
            raise UnsupportedError(
                f"{graph.name} cannot take a batch of {new}: operator {at} ({op.label})"
                f"{f' in subgraph {number}' if number else ''} prevents it, as {cause}. "
                "Run a sample at a time, or extract(inputs, outputs) the part before it"
            ) from None
        editor.replace(node, step.op)
        follows_shapes |= op.type == "SHAPE"
    for index, axis in axes.items():
        _resize(editor, index, axis, grown(editor.shape(index)[axis], old, new))


def _follow(step: BatchStep) -> None:
    """Find the batch axis of an operator's outputs."""
    if not any(index in step.axes for index in step.op.inputs):
        _check_unbatched(step)
        return
    if step.op.type not in RULES:
        raise Prevented("tensorlab does not know how the samples pass through it")
    if (axis := RULES[step.op.type](step)) is None:
        return
    for index in step.op.outputs:
        if step.editor.shape(index)[axis] % step.old:
            raise Prevented("its result has no axis for the samples")
        step.axes[index] = axis


def _check_unbatched(step: BatchStep) -> None:
    """A tensor whose shape is computed at run time may depend on the batch in unseen ways."""
    shape_at = {"FILL": 0, "BROADCAST_TO": 1, "TILE": 1, "RANGE": 1}.get(step.op.type)
    if shape_at is not None and not step.is_fixed(shape_at) and step.follows_shapes:
        raise Prevented("the shape of its result is only known at run time")


def _resize(editor: Editor, index: int, axis: int, size: int) -> None:
    tensor = editor.tensors[index]
    shape = (*tensor.shape[:axis], size, *tensor.shape[axis + 1 :])
    signature = tensor.shape_signature
    if signature is not None and len(signature) == len(shape):
        signature = tuple(-1 if was < 0 else now for was, now in zip(signature, shape, strict=True))
    editor.update(index, shape=shape, shape_signature=signature)
    if shape != tensor.shape:
        editor.report(index, "resized", f"{tensor.shape} became {shape}")
