"""Saving a model so that the runtime of the file's format can run it."""

from tensorlab._core.errors import warn
from tensorlab._core.graph import Graph
from tensorlab._formats.c_arrays import has_c_suffix
from tensorlab._formats.files import PathLike, as_path
from tensorlab._formats.flatbuffer.writer import format_for, save_model
from tensorlab._passes.saving import fit_for
from tensorlab._runtime.firmware import format_of_array, save_array
from tensorlab._runtime.placement import placed_operators
from tensorlab._runtime.support import warn_of_obstacle
from tensorlab._targets import LITERT, TARGETS


def export(graph: Graph, path: PathLike) -> None:
    if has_c_suffix(as_path(path)):
        format = format_of_array(graph, path)
        graph = fit_for(graph, format)
        save_array(graph, path, format)
    else:
        graph = fit_for(graph, format := format_for(path))
        save_model(graph, path)
    if format == "tflite" and graph.quantized_for and TARGETS[graph.quantized_for].format != format:
        warn_of_obstacle(graph, path)
    elif format == "tflite" and graph.format != format and not TARGETS[graph.target].is_device:
        _warn_of_refusal(graph, path)


def _warn_of_refusal(graph: Graph, path: PathLike) -> None:
    """A run simulates the quantized operators of a circle file that LiteRT has no kernels for."""
    for number, at, place in placed_operators(graph, LITERT):
        subgraph = graph.subgraphs[number]
        op = subgraph.operators[at]
        is_quantized = any(subgraph.tensors[i].quant for i in filter(subgraph.has, op.inputs))
        if place.runs_on == "none" and is_quantized:
            what = f"{op.label} (operator {at}) of {path}"
            warn(f"LiteRT cannot run {what}: {place.reason}. {place.fix}")
            return
