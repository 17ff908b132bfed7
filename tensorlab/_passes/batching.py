"""The same model for another number of samples. Needs no runtime, and reads no weights."""

from dataclasses import replace
from numbers import Integral

from tensorlab._core.errors import (
    ArgumentError,
    ArgumentTypeError,
    UnsupportedError,
    warn,
)
from tensorlab._core.graph import Change, Graph, Subgraph
from tensorlab._ops.entry import check_ends
from tensorlab._passes.batch_rules import RULES, BatchStep, Prevented, grown
from tensorlab._passes.builder import Sketch


def with_batch(graph: Graph, size: int) -> tuple[Graph, list[Change]]:
    """Every entry of the graph with `size` along the first axis of its inputs, and a report."""
    if isinstance(size, bool) or not isinstance(size, Integral):
        raise ArgumentTypeError(f"a batch size is a whole number, not {size!r}")
    if size < 1:
        raise ArgumentError(f"a batch size is at least 1, not {size}")
    result, changes = graph, []
    for number in sorted({0, *(signature.subgraph for signature in graph.signatures)}):
        check_ends(graph, number)
        before, after = graph.subgraphs[number], _rebatched(graph, number, int(size))
        result = result.with_subgraph(number, after)
        changes += [
            Change(number, index, old.name, "resized", f"{old.shape} became {new.shape}")
            for index, (old, new) in enumerate(zip(before.tensors, after.tensors, strict=False))
            if old.shape != new.shape
        ]
    if not changes:
        warn(f"{graph.name} has a batch size of {size} already")
    return result, changes


def _rebatched(graph: Graph, number: int, new: int) -> Subgraph:
    s = Sketch(graph, number)
    batched = [index for index in s.inputs if s.shape(index)]
    sizes = {s.tensors[index].name: s.shape(index)[0] for index in batched}
    if len({s.shape(index)[0] for index in batched}) != 1 or min(sizes.values()) < 1:
        raise UnsupportedError(
            f"{graph.name} has no batch size: the first axes of its inputs are {sizes or 'absent'}"
        )
    old, axes = s.shape(batched[0])[0], dict.fromkeys(batched, 0)
    if old == new:
        return s.original
    for at, op in enumerate(s.original.operators):
        step = BatchStep(s, op, axes, old, new)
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
        s.keep(step.op)
    for index, axis in axes.items():
        _resize(s, index, axis, grown(s.shape(index)[axis], old, new))
    return s.finish()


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
        if step.sketch.shape(index)[axis] % step.old:
            raise Prevented("its result has no axis for the samples")
        step.axes[index] = axis


def _check_unbatched(step: BatchStep) -> None:
    """A tensor whose shape is computed at run time may depend on the batch in unseen ways."""
    shape_at = {"FILL": 0, "BROADCAST_TO": 1, "TILE": 1, "RANGE": 1}.get(step.op.type)
    if shape_at is not None and not step.is_fixed(shape_at) and step.follows_shapes:
        raise Prevented("the shape of its result is only known at run time")


def _resize(s: Sketch, index: int, axis: int, size: int) -> None:
    tensor = s.tensors[index]
    shape = (*tensor.shape[:axis], size, *tensor.shape[axis + 1 :])
    signature = tensor.shape_signature
    if signature is not None and len(signature) == len(shape):
        signature = tuple(-1 if was < 0 else now for was, now in zip(signature, shape, strict=True))
    s.tensors[index] = replace(tensor, shape=shape, shape_signature=signature)
