"""The float model behind one that is trained for quantization or quantized, and its grids."""

from collections.abc import Iterator

from tensorlab._core.graph import Change, Graph, Key, Subgraph
from tensorlab._core.quantization import Quantization
from tensorlab._formats.constants import fault_of
from tensorlab._formats.grids import CONVERSIONS, grid_of
from tensorlab._ops.operators import rule_of
from tensorlab._passes.context import Inherited, Range
from tensorlab._passes.dequantize import dequantize
from tensorlab._passes.editor import Editor
from tensorlab._passes.markers import Levels, fold_markers, is_usable

_CLIPPING = ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
_AVERAGING = ("AVERAGE_POOL_2D", "MEAN", "RESIZE_BILINEAR")
_BOUNDED = {
    "LOGISTIC": Range(0, 1),
    "SOFTMAX": Range(0, 1),
    "TANH": Range(-1, 1),
    "L2_NORMALIZATION": Range(-1, 1),
}


def _integer_types(graph: Graph) -> set[str]:
    """The types of the quantized activations that operators compute; none in a float model."""
    return {
        subgraph.tensors[index].dtype.name
        for number, subgraph in enumerate(graph.subgraphs)
        for index, at in subgraph.producers.items()
        if subgraph.operators[at].type not in (*CONVERSIONS, "DENSIFY")
        if _levels_of(graph, (number, index))
        if not all(subgraph.tensors[i].is_constant for i in _operands(subgraph, at))
    }


def inherit(graph: Graph) -> tuple[Graph, Inherited, list[Change]]:
    """A plain float model is returned as it is, with nothing inherited."""
    given, changes = graph, list[Change]()
    levels: dict[Key, Levels] = {}
    moved: dict[Key, Key] = {}
    for number in sorted({0} | {signature.subgraph for signature in graph.signatures}):
        if _may_have_markers(graph, number):
            marked = fold_markers(editor := Editor(graph, number))
            levels |= {(number, index): each for index, each in marked.levels.items()}
            moved |= {(number, old): (number, new) for old, new in marked.moved.items()}
            graph = editor.finish() if marked.levels else graph
            changes += editor.changes
    types = tuple(sorted(_integer_types(graph)))
    if not types and graph is given:
        return graph, Inherited(), []
    levels = dict(_stored_levels(graph)) | levels
    if types:
        graph, undone = dequantize(graph)
        changes += [change for change in undone if change.action != "dequantized"]
    scales = {key: each.grid for key, each in levels.items() if graph.tensor(key).is_constant}
    ranges = {key: each.range for key, each in levels.items() if key not in scales}
    _spread_backward(graph, ranges)
    return graph, Inherited(types, ranges, _implied(graph, ranges), scales, moved), changes


def with_trained_weights(graph: Graph) -> tuple[Graph, Inherited, list[Change]]:
    """Only the markers of constants are folded, which lets the layers read them as weights."""
    scales, changes = dict[Key, Quantization](), list[Change]()
    for number in range(len(graph.subgraphs)):
        if _may_have_markers(graph, number):
            marked = fold_markers(editor := Editor(graph, number), only_constants=True)
            if marked.levels:
                scales |= {(number, index): each.grid for index, each in marked.levels.items()}
                graph, changes = editor.finish(), changes + editor.changes
    return graph, Inherited(scales=scales), changes


def _may_have_markers(graph: Graph, number: int) -> bool:
    operators = graph.subgraphs[number].operators if 0 <= number < len(graph.subgraphs) else ()
    return any(op.type in ("FAKE_QUANT", "QUANTIZE") for op in operators)


def _operands(subgraph: Subgraph, at: int) -> Iterator[int]:
    return filter(subgraph.has, subgraph.operators[at].inputs)


def _levels_of(graph: Graph, key: Key) -> Levels | None:
    tensor = graph.tensor(key)
    if tensor.dtype.kind != "int" or tensor.dtype.bits > 16 or fault_of(graph, key):
        return None
    grid = grid_of(graph, key)
    return Levels.of(grid, tensor.dtype) if grid and is_usable(grid) else None


def _stored_levels(graph: Graph) -> Iterator[tuple[Key, Levels]]:
    """The file's own grids. A float tensor gets the one that it is converted to or from."""
    for number, subgraph in enumerate(graph.subgraphs):
        for op in subgraph.operators:
            ends = [(number, i) for i in filter(subgraph.has, op.inputs + op.outputs)]
            known = {key: levels for key in ends if (levels := _levels_of(graph, key))}
            yield from known.items()
            if op.type in CONVERSIONS and len(known) == 1:
                yield from dict.fromkeys(ends, *known.values()).items()


def _activations(graph: Graph, number: int, indices: tuple[int, ...]) -> list[Key]:
    keys = ((number, index) for index in filter(graph.subgraphs[number].has, indices))
    return [key for key in keys if graph.tensor(key).dtype.kind == "float"]


def _spread_backward(graph: Graph, ranges: dict[Key, Range]) -> None:
    """Clipping before a copy or a RELU is the same as clipping after it."""
    for number, subgraph in enumerate(graph.subgraphs):
        for op in reversed(subgraph.operators):
            is_passive = rule_of(op).copies or op.type in _CLIPPING
            if is_passive and len(op.outputs) == 1 and (ends := ranges.get((number, *op.outputs))):
                for key in _activations(graph, number, op.inputs):
                    is_own = len(subgraph.uses[key[1]]) == 1 and key[1] not in subgraph.outputs
                    if is_own and not graph.tensor(key).is_constant:
                        ranges.setdefault(key, ends)


def _implied(graph: Graph, ranges: dict[Key, Range]) -> dict[Key, Range]:
    """Bounds on the other activations, which serve where there is no data."""
    known = dict(ranges)
    for number, subgraph in enumerate(graph.subgraphs):
        for op in subgraph.operators:
            sources = [known.get(key) for key in _activations(graph, number, op.inputs)]
            ends, given = _BOUNDED.get(op.type), list(filter(None, sources))
            stays_within = rule_of(op).copies or op.type in _CLIPPING + _AVERAGING
            if stays_within and given and all(sources):
                ends = Range(min(each.low for each in given), max(each.high for each in given))
            if ends:
                for key in _activations(graph, number, op.outputs):
                    known.setdefault(key, ends)
    return {key: ends for key, ends in known.items() if key not in ranges}
