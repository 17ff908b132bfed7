"""Saving a model so that the runtime of the file's format can run it."""

from tensorlab._core.graph import Graph
from tensorlab._formats.c_arrays import has_c_suffix
from tensorlab._formats.files import PathLike, as_path
from tensorlab._formats.flatbuffer.writer import format_for, save_model
from tensorlab._passes.saving import fit_for
from tensorlab._runtime.firmware import format_of_array, save_array
from tensorlab._runtime.support import warn_of_obstacle
from tensorlab._targets import TARGETS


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
