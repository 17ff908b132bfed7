"""From a user's graph to one that LiteRT loads. Weights are shared or computed lazily, not copied.

Tensors keep their indices throughout, and each operator's `origin` is its index in the user's
subgraph, so that results and errors need no translation.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse

from tensorlab._core.dtypes import FLOAT32
from tensorlab._core.errors import FormatError, RunError, TensorlabError
from tensorlab._core.extraction import callees, with_callees
from tensorlab._core.graph import ABSENT, Graph, Subgraph, Tensor
from tensorlab._core.keys import mention
from tensorlab._core.schema import enum_values
from tensorlab._formats.constants import fault_of, load
from tensorlab._formats.packings import encode
from tensorlab._formats.scales import corrected_axis
from tensorlab._ops.entry import check_ends
from tensorlab._passes.decompositions import REWRITES, is_circle_only
from tensorlab._passes.editor import Editor
from tensorlab._passes.formulas import Formula
from tensorlab._runtime.failures import cannot_run

_UNUSED = Tensor("", FLOAT32, (0,))


def isolate(graph: Graph, entry: int) -> Graph:
    """The entry and then the subgraphs that it calls: checked, and with dense constants."""
    order = [entry]
    for number in order:  # grows as calls are found
        _check(graph, number)
        for op in graph.subgraphs[number].operators:
            order += [callee for callee in dict.fromkeys(callees(op)) if callee not in order]
    places = {number: place for place, number in enumerate(order)}
    subgraphs = tuple(with_callees(_tidied(graph, number), places) for number in order)
    return Graph(graph.format, subgraphs, name=graph.name, quantized_for=graph.quantized_for)


def giving(graph: Graph, outputs: Sequence[int]) -> Graph:
    """Keeping a tensor is making it an output: that works with every kind of kernel."""
    return graph.with_subgraph(0, replace(graph.subgraphs[0], outputs=tuple(outputs)))


def lower(graph: Graph, original: Graph, entry: int) -> Graph:
    """As TFLite, a graph that was isolated from `original` and perhaps simulated since."""
    subgraphs = []
    for number in range(len(graph.subgraphs)):
        editor = Editor(graph, number)
        for node in editor.nodes():
            if (op := node.op).label not in REWRITES:
                continue
            try:
                REWRITES[op.label](formula := Formula(editor, node), op)
                formula.replace_node()
            except (TensorlabError, ValueError, IndexError, ZeroDivisionError) as error:
                cause = f"its operands do not fit it ({error})"
                if number or op.origin is None:
                    raise RunError(f"{graph.name}: a called {op.label}: {cause}") from error
                raise cannot_run(original, entry, op.origin, cause) from error
        subgraphs.append(_without_unused(editor))
    return Graph("tflite", tuple(subgraphs), version=3, name=graph.name, outside_buffers=True)


def _check(graph: Graph, number: int) -> None:
    subgraph = graph.subgraphs[number]
    check_ends(graph, number)
    for at, op in enumerate(subgraph.operators):
        operands = [index for index in op.inputs if index != ABSENT] + list(op.outputs)
        if not all(map(subgraph.has, operands)):
            raise cannot_run(graph, number, at, "it refers to a tensor that does not exist")
        if not all(0 <= callee < len(graph.subgraphs) for callee in callees(op)):
            raise cannot_run(graph, number, at, "it calls a subgraph that does not exist")
        early = (i for i in op.inputs if i not in subgraph.inputs and i in subgraph.producers)
        if any(subgraph.producers[index] >= at for index in early):
            raise cannot_run(graph, number, at, "it reads a tensor that is only written later")
        is_known = op.type in enum_values("BuiltinOperator") and not is_circle_only(op)
        if not is_known and op.label not in REWRITES:
            raise cannot_run(graph, number, at, "LiteRT has no such operator")
    for index in {*subgraph.uses, *subgraph.producers, *subgraph.inputs}:
        if fault := fault_of(graph, (number, index)):
            raise FormatError(f"{mention(graph, (number, index))} cannot be used in a run: {fault}")


def _tidied(graph: Graph, number: int) -> Subgraph:
    editor, subgraph = Editor(graph, number), graph.subgraphs[number]
    computed = {*subgraph.inputs, *subgraph.producers}
    # These only carry the scales of an operator's inner values.
    inner = {index for op in subgraph.operators for index in op.intermediates or ()}
    for index, tensor in enumerate(subgraph.tensors):
        if index not in subgraph.uses and index not in computed:
            editor.update(index, quant=tensor.quant if index in inner else None, damage=None)
        elif tensor.quant and tensor.dtype.kind == "float":
            editor.update(index, quant=None)  # it does not apply, but LiteRT would check it
        elif tensor.quant and (axis := corrected_axis(subgraph, tensor)) is not None:
            editor.update(index, quant=replace(tensor.quant, axis=axis))
        if tensor.is_constant and (index in computed or tensor.is_variable):
            editor.update(index, data=None)
        elif tensor.sparsity and tensor.is_constant and index in subgraph.uses:
            editor.update(index, data=encode(load(graph, (number, index))), sparsity=None)
    for at, node in enumerate(editor.nodes()):
        op = node.op
        if op.type == "DENSIFY" and editor.is_constant(op.inputs[0]):
            editor.set_tensor(op.outputs[0], editor.tensors[op.inputs[0]])
            editor.remove(node)
            continue
        if op.type != "CUSTOM" and op.custom_options is not None:
            op = replace(op, custom_options=None)
        editor.replace(node, replace(op, origin=at, foreign_options=None, debug_metadata_index=-1))
    return replace(editor.finish().subgraphs[number], data_format=0, debug_metadata_index=-1)


def _without_unused(editor: Editor) -> Subgraph:
    """Blank what nothing reads, as it may be large, or of a type that LiteRT would refuse."""
    for _ in range(2):  # block tables are free once their tensor is gone
        for index in filterfalse(editor.is_used, range(len(editor.tensors))):
            editor.set_tensor(index, _UNUSED)
    return editor.finish().subgraphs[editor.number]
