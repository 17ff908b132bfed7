"""Sizes as `save` writes them, with scales, decoding operators and padding."""

from dataclasses import replace

from tensorlab._analysis.sensitivity.job import SensitivityJob
from tensorlab._analysis.sensitivity.sweep import stored_bytes
from tensorlab._core.dtypes import Format, TargetName
from tensorlab._core.errors import UnsupportedError, collecting_warnings
from tensorlab._core.graph import ABSENT, Graph, Key, Subgraph
from tensorlab._core.schemes import Scheme, family_of
from tensorlab._formats.constants import load
from tensorlab._formats.flatbuffer.writer import saved_size
from tensorlab._numerics.tensor import quantize
from tensorlab._passes.constants import Constant
from tensorlab._passes.saving import fit_for
from tensorlab._passes.weights import quantize_weights
from tensorlab._targets import TARGETS


def file_size(graph: Graph, format: Format) -> int:
    with collecting_warnings():  # saving will give them
        return saved_size(fit_for(graph, format), format)


def format_for_target(graph: Graph, target: TargetName) -> Format:
    """The target's format, or the model's own if the other cannot hold its operators."""
    format = TARGETS[target].format
    try:
        if format != graph.format:
            file_size(graph, format)
    except UnsupportedError:
        return graph.format
    return format


def budgeted_size(graph: Graph, format: Format) -> int:
    """The size that a budget bounds: in the target's format, and also in the model's own."""
    size = file_size(graph, format)
    try:
        return size if format == graph.format else max(size, file_size(graph, graph.format))
    except UnsupportedError:
        return size


def quickest(scheme: Scheme) -> Scheme:
    """A scheme that makes tensors of the same size, with no search and no data."""
    return replace(scheme, method="minmax") if family_of(scheme) == "integer" else scheme


def bytes_in_file(job: SensitivityJob, keys: list[Key], scheme: Scheme, format: Format) -> int:
    """The size of a file with only these weights and their layers. It differs between two
    schemes by what the whole model's would, give or take padding and shared operator codes."""
    if job.is_integer:  # its layers read the codes themselves, so nothing else is added
        weight, axis = load(job.graph, keys[0]), Constant(job.graph, keys[0]).channel_axis
        with collecting_warnings():
            return stored_bytes(quantize(weight, quickest(scheme), job.target, axis=axis))
    parts = [_surroundings(job.graph.subgraphs[number], index) for number, index in keys]
    graph = Graph(job.graph.format, tuple(parts))
    schemes = {(number, 0): quickest(scheme) for number in range(len(parts))}
    dynamic = job.activations == "dynamic"
    with collecting_warnings():
        graph, _ = quantize_weights(graph, schemes, target=job.target, dynamic=dynamic)
    return file_size(graph, format)


def _surroundings(whole: Subgraph, index: int) -> Subgraph:
    """A weight, as tensor 0, with the operators that read it."""
    readers = dict.fromkeys(use.operator for use in whole.uses[index])
    operators = [whole.operators[at] for at in readers]
    operands = (i for op in operators for i in (*op.inputs, *op.outputs) if i != ABSENT)
    numbers = {old: new for new, old in enumerate(dict.fromkeys([index, *operands]))}

    def renumbered(indices: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(numbers.get(i, ABSENT) for i in indices)

    return Subgraph(
        tensors=tuple(replace(whole.tensors[i], buffer=0) for i in numbers),
        operators=tuple(
            replace(op, inputs=renumbered(op.inputs), outputs=renumbered(op.outputs))
            for op in operators
        ),
        inputs=(),
        outputs=(),
    )
