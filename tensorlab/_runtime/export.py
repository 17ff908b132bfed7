"""Saving a model so that the runtime of the file's format can run it."""

from tensorlab._core.graph import Graph
from tensorlab._formats.files import PathLike
from tensorlab._formats.flatbuffer.writer import format_for, save_model
from tensorlab._passes.saving import fit_for
from tensorlab._runtime.support import warn_of_obstacle
from tensorlab._targets import TARGETS


def export(graph: Graph, path: PathLike) -> None:
    graph = fit_for(graph, format := format_for(path))
    save_model(graph, path)
    if format == "tflite" and graph.quantized_for and TARGETS[graph.quantized_for].format != format:
        warn_of_obstacle(graph, path)
