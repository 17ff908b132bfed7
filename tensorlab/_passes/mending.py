"""Mending, on the way into a TFLite file, what a run mends and LiteRT would refuse."""

from dataclasses import replace
from typing import Any

from tensorlab._core.errors import TensorlabError
from tensorlab._core.graph import Graph, Operator, Subgraph
from tensorlab._formats.scales import corrected_axis
from tensorlab._passes.decompositions import REWRITES, is_circle_only
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.formulas import Formula
from tensorlab._targets import LITERT, TARGETS, Call
from tensorlab._targets.limits import REWRITTEN


def is_mended_on_saving(graph: Graph, op: Operator) -> bool:
    """A file that is only copied keeps its faults, and circle's operators go only on request."""
    is_made_for_it = graph.quantized_for and TARGETS[graph.quantized_for].format == "tflite"
    is_converted = graph.format != "tflite" and not is_circle_only(op)
    return op.label in REWRITES and bool(is_made_for_it or is_converted)


def mended(graph: Graph) -> tuple[Graph, list[str], list[str]]:
    """The graph for a TFLite file, the faults that were mended, and those that it keeps."""
    may_change = graph.format != "tflite" or graph.quantized_for is not None
    done: list[str] = []
    left: list[str] = []
    for number, subgraph in enumerate(graph.subgraphs):
        operators = enumerate(subgraph.operators)
        faults = [(at, fault) for at, op in operators if (fault := _fault(op, subgraph))]
        flaws = [(i, flaw) for i in range(len(subgraph.tensors)) if (flaw := _flaw(subgraph, i))]
        if not (faults or flaws):
            continue
        editor = Editor(graph, number)
        nodes = editor.nodes()
        for at, fault in faults:
            is_done = is_mended_on_saving(graph, nodes[at].op) and _rewrite(editor, nodes[at])
            (done if is_done else left).append(fault)
        for index, (words, fields) in flaws:
            (done if may_change else left).append(words)
            editor.update(index, **fields if may_change else {})
        if may_change:
            editor.drop_unread_constants()
            graph = editor.finish()
    return graph, done, left


def _fault(op: Operator, subgraph: Subgraph) -> str | None:
    if op.label not in REWRITES:
        return None
    verdict = LITERT.judge(Call(op, subgraph.tensors))
    is_whole_division = op.type != "DIV" or Call(op, subgraph.tensors).dtype == "int64"
    is_mendable = verdict.fix == REWRITTEN or op.type in ("CUSTOM", "DIV") or is_circle_only(op)
    if verdict.outcome == "refused" and is_mendable and is_whole_division:
        return f"{op.label} ({verdict.reason})"
    return None


def _rewrite(editor: Editor, node: Node) -> bool:
    before, formula = node.previous, Formula(editor, node)
    try:
        REWRITES[node.op.label](formula, node.op)
    except (TensorlabError, ValueError, IndexError, ZeroDivisionError):
        while node.previous is not before:
            editor.remove(node.previous)
        return False
    formula.replace_node()
    return True


def _flaw(subgraph: Subgraph, index: int) -> tuple[str, dict[str, Any]] | None:
    """What keeps LiteRT from loading a tensor, and the fields that mend it."""
    tensor = subgraph.tensors[index]
    is_written = tensor.is_variable or index in subgraph.producers or index in subgraph.inputs
    if tensor.is_constant and is_written:
        return f"{tensor.name!r} (it has stored values, but is written to)", {"data": None}
    if (quant := tensor.quant) is None or quant.scale is None:
        return None
    zeros = 0 if quant.zero_point is None else quant.zero_point.size
    if tensor.dtype.kind == "float" and quant.scale.size != zeros:
        return f"{tensor.name!r} (it is float, and has scales)", {"quant": None}
    if (axis := corrected_axis(subgraph, tensor)) is not None:
        flaw = f"{tensor.name!r} (its scales name the wrong axis)"
        return flaw, {"quant": replace(quant, axis=axis)}
    return None
