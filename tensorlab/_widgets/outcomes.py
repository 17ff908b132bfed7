"""What an edit has really done: whether anything changed, and a sentence made from `changes`."""

from collections import Counter

import numpy as np

from tensorlab._core.graph import Change, Graph, Key
from tensorlab._core.storage import boxes
from tensorlab._formats.constants import fault_of, load, quantization_of
from tensorlab._passes.constants import Constant
from tensorlab._render.formatting import plural
from tensorlab._render.names import short_name
from tensorlab._widgets.edits import Edit, is_weight


def is_same_model(before: Graph, edit: Edit) -> bool:
    """Whether the edit's operators compute the same from the same values. Ids may differ."""
    after = edit.model._graph
    if (before.format, before.target) != (after.format, after.target):
        return False
    if _operators(before) != _operators(after):
        return False
    pairs = dict(zip(_operands(before), _operands(after), strict=True))
    unread = (row[:2] for row in edit.changes if row[:2] not in pairs.values())
    pairs |= {key: key for key in unread if before.subgraphs[key[0]].has(key[1])}
    return all(_is_same_tensor(before, old, after, new) for old, new in pairs.items())


def _operators(graph: Graph) -> list[object]:
    return [
        (number, op.code, op.options, [subgraph.has(i) for i in (*op.inputs, *op.outputs)])
        for number, subgraph in enumerate(graph.subgraphs)
        for op in subgraph.operators
    ]


def _operands(graph: Graph) -> list[Key]:
    return [
        (number, index)
        for number, subgraph in enumerate(graph.subgraphs)
        for op in subgraph.operators
        for index in filter(subgraph.has, (*op.inputs, *op.outputs))
    ]


def _is_same_tensor(before: Graph, old: Key, after: Graph, new: Key) -> bool:
    a, b = before.tensor(old), after.tensor(new)
    if a is b:
        return True
    if len({(t.dtype, t.shape, t.is_constant, t.sparsity is None) for t in (a, b)}) > 1:
        return False
    if fault_of(before, old) or quantization_of(before, old) != quantization_of(after, new):
        return False
    if a.data is b.data:
        return True
    x, y = load(before, old), load(after, new)
    has_nans = a.dtype.kind == "float"
    return all(np.array_equal(x.stored(box), y.stored(box), has_nans) for box in boxes(x.shape))


def form_of(graph: Graph, key: Key) -> str:
    q, dtype = quantization_of(graph, key), graph.tensor(key).dtype
    return f"{dtype}/{q.granularity}" if q and dtype.kind != "ggml" else dtype.name


def tensor_outcome(edit: Edit, key: Key, verb: str, *details: str) -> str:
    """Such as `conv/weight is now int4/channel: decoded by DEQUANTIZE`."""
    graph, rows = edit.model._graph, [row for row in edit.changes if row[:2] == key]
    clauses = [clause for row in rows for clause in _clauses(row)]
    remarks = "; ".join(filter(None, [*details, *clauses]))
    return f"{short_name(graph, key)} {verb} {form_of(graph, key)}{remarks and ': '}{remarks}"


def _clauses(row: Change) -> list[str]:
    first, *rest = row.reason.split("; ")
    return rest if row.action in ("replaced", "quantized") else [_told(row, first), *rest]


def _told(row: Change, reason: str) -> str:
    if row.action == "fell back":
        return f"fell back to {reason.removeprefix('to ')}"
    return f"was {row.action}{', as' if row.action == 'kept' else ':'} {reason}"


def weights_outcome(edit: Edit, verb: str = "now") -> str:
    """Such as `8 weights are now int4/block32, 2 int4/channel`, and the first exception."""
    graph = edit.model._graph
    weights = {key for key, _ in graph.constants() if is_weight(Constant(graph, key))}
    rows = [row for row in edit.changes if row[:2] in weights]
    kept = {row[:2] for row in rows if row.action == "kept"}
    done = {row[:2] for row in rows} - kept
    counts = Counter(form_of(graph, key) for key in sorted(done)).most_common()
    sentences = []
    if counts:
        (form, count), *others = counts
        who = "All weights are" if count == len(weights) else plural(count, "weight")
        who += "" if count == len(weights) else " is" if count == 1 else " are"
        sentences.append(f"{who} {verb} {form}" + "".join(f", {n:,} {f}" for f, n in others))
    if odd := [row for row in rows if row.action in ("kept", "fell back")]:
        more = f"; {len(odd) - 1:,} more did not get the scheme either" if odd[1:] else ""
        reason = _told(odd[0], odd[0].reason.partition(";")[0])
        sentences.append(f"{short_name(graph, odd[0][:2])} {reason}{more}")
    elif any("rounded to the tensor's own scales" in row.reason for row in rows):
        sentences.append("Integer layers round real values to their own scales")
    return ". ".join(sentences) or (
        "No weight is quantized" if weights else "The model has no weights"
    )
