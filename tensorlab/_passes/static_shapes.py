"""`with_shapes`: the same model with fixed shapes, and without the operators that computed them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from tensorlab._core.errors import ArgumentError, ArgumentTypeError, UnsupportedError, warn
from tensorlab._core.graph import Change, Graph, Key, Tensor
from tensorlab._core.keys import mention, resolve
from tensorlab._ops.entry import check_ends
from tensorlab._passes.editor import Editor
from tensorlab._passes.shape_inference import (
    Inference,
    ShapeConflict,
    entries,
    infer_shapes,
    is_dynamic,
)


def with_shapes(graph: Graph, shapes: object) -> tuple[Graph, list[Change]]:
    given, found = _checked(graph, {} if shapes is None else shapes), dict[int, Inference]()
    for number in entries(graph):
        own = {index: shape for (where, index), shape in given.items() if where == number}
        try:
            inferred = infer_shapes(graph, number, own)
        except ShapeConflict as conflict:
            raise _refusal(graph, conflict, given) from None
        if any(found[n].inputs != inferred[n].inputs for n in found.keys() & inferred.keys()):
            raise UnsupportedError(
                f"the signatures of {graph.name} share a subgraph, and would give it different "
                "shapes: give their inputs the same ones"
            )
        found |= inferred
    result, changes = graph, []
    for _, inference in sorted(found.items()):
        _remove_folded(inference)
        _report(inference)
        result = inference.editor.finish(result)
        changes += sorted(inference.editor.changes)
    if left := [change for change in changes if change.action == "left dynamic"]:
        more = f" and {len(left) - 1} more" if left[1:] else ""
        warn(f"{graph.name} keeps dynamic shapes, from {left[0].name!r}{more}: see `changes`")
    elif not changes:
        warn(f"{graph.name} has these shapes already, and computes none as it runs")
        return graph, []
    return result, changes


def at_declared_sizes(graph: Graph) -> Graph:
    """With the shapes that a run on inputs of the declared sizes has, as far as they are known.

    Exporters declare a size of 1 for whatever is dynamic, even where it follows from the input.
    """
    if not any(is_dynamic(tensor) for _, tensor in graph.tensors()):
        return graph
    result = graph
    for entry in entries(graph):
        for number, inference in infer_shapes(graph, entry).items():
            subgraph = graph.subgraphs[number]
            pairs = zip(subgraph.tensors, inference.editor.tensors, strict=True)
            tensors = tuple(replace(old, shape=new.shape) for old, new in pairs)
            result = result.with_subgraph(number, replace(subgraph, tensors=tensors))
    return result


def _checked(graph: Graph, shapes: object) -> dict[Key, tuple[int, ...]]:
    if not isinstance(shapes, Mapping):
        raise ArgumentTypeError(
            f"shapes are a dict such as {{'image': (1, 96, 96, 3)}}, not {type(shapes).__name__}"
        )
    for number in entries(graph):
        check_ends(graph, number)
    inputs = [(n, index) for n in entries(graph) for index in graph.subgraphs[n].inputs]
    given = {}
    for name, shape in shapes.items():
        for key in _inputs_named(graph, inputs, name):
            if key not in inputs:
                names = ", ".join(repr(graph.tensor(each).name) for each in inputs[:8])
                raise ArgumentError(f"{mention(graph, key)} is not an input: those are {names}")
            given[key] = _checked_shape(graph, key, shape)
    for key in inputs:
        if key not in given and min(graph.tensor(key).shape, default=0) < 0:
            raise ArgumentError(f"{mention(graph, key)} declares no size: give it a shape")
    return given


def _inputs_named(graph: Graph, inputs: list[Key], name: Any) -> list[Key]:
    """By their own name, or else by the one that signatures give them, or else by any key."""
    named = [key for key in inputs if graph.tensor(key).name == name]
    called = [(s.subgraph, i) for s in graph.signatures for own, i in s.inputs if own == name]
    return named or called or [resolve(graph, name)]


def _checked_shape(graph: Graph, key: Key, shape: object) -> tuple[int, ...]:
    where, old = mention(graph, key), graph.tensor(key).shape
    is_sequence = isinstance(shape, Iterable) and not isinstance(shape, str | bytes)
    sizes: list[Any] = list(shape) if is_sequence else [None]  # type: ignore[call-overload]
    if not all(isinstance(size, Integral) and not isinstance(size, bool) for size in sizes):
        raise ArgumentTypeError(f"the shape of {where} must be whole numbers, not {shape!r}")
    new = tuple(map(int, sizes))
    if not all(0 < size < 1 << 31 for size in new):
        raise ArgumentError(f"the sizes of {where} must be from 1 to 2**31 - 1, not {new}")
    if old and len(new) != len(old):
        raise ArgumentError(f"{where} has {len(old)} axes, as in {old}, and {new} has {len(new)}")
    return new


def _refusal(graph: Graph, conflict: ShapeConflict, given: Mapping[Key, object]) -> Exception:
    op = graph.subgraphs[conflict.number].operators[conflict.at]
    where = f" in subgraph {conflict.number}" if conflict.number else ""
    remedy = (
        "Choose other sizes. For another batch size of a model with fixed shapes, use with_batch"
        if given
        else "Give its inputs the sizes that it is meant for"
    )
    return UnsupportedError(
        f"{graph.name} cannot take {'these' if given else 'its declared'} shapes: at operator "
        f"{conflict.at} ({op.label}){where}, {conflict.reason}. {remedy}"
    )


def _remove_folded(inference: Inference) -> None:
    """An operator that writes one of the subgraph's outputs stays, as runtimes need one there."""
    editor = inference.editor
    for node in inference.folded:
        if {*node.op.outputs} & {*editor.outputs}:
            for index in node.op.outputs:
                editor.update(index, data=None)
        else:
            editor.remove(node)
    for node in reversed(editor.nodes()):  # what only SHAPE read
        was_read = any(index in editor.original.uses for index in node.op.outputs)
        is_read = any(editor.readers(i) or i in editor.outputs for i in node.op.outputs)
        if was_read and not is_read and not _has_effects(editor, node.op.type, node.op.inputs):
            editor.remove(node)
    wired = {*editor.original.uses, *editor.original.producers}
    editor.drop(*wired)


def _has_effects(editor: Editor, type: str, inputs: Iterable[int]) -> bool:
    has_state = any(editor.tensors[index].is_variable for index in inputs if editor.has(index))
    return has_state or type in ("CUSTOM", "IF", "WHILE", "CALL", "STABLEHLO_COMPOSITE")


def _report(inference: Inference) -> None:
    editor, original = inference.editor, inference.editor.original
    for index, (old, new) in enumerate(zip(original.tensors, editor.tensors, strict=True)):
        at = original.producers.get(index)
        source = "" if at is None else f"operator {at} ({original.operators[at].label})"
        if not editor.is_used(index):
            if source:
                editor.report(index, "removed", f"{source} served only to compute a shape")
        elif new.is_constant and not old.is_constant:
            editor.report(index, "folded", f"{source} always gives this constant")
        elif index in inference.unknown:
            editor.report(index, "left dynamic", f"only a run can tell what {source} gives")
        elif _signature(new) != _signature(old):
            editor.report(index, "resized", f"{_signature(old)} became {_signature(new)}")


def _signature(tensor: Tensor) -> tuple[int, ...]:
    return tensor.shape_signature or tensor.shape
