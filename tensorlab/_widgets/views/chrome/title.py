"""The model's name, and what the edits have done to its size."""

from tensorlab._core.errors import TensorlabError
from tensorlab._core.graph import Graph
from tensorlab._formats.flatbuffer.writer import saved_size
from tensorlab._widgets.state import InspectorState
from tensorlab._widgets.views.base import Frame, View


class TitleView(View[InspectorState]):
    module = "chrome/title"
    topics = ("model",)

    def frame(self, exact: bool) -> Frame:
        history, graph = self.state.history, self.state.graph
        return {
            "name": history.original.graph.name,
            "format": graph.format,
            "operators": sum(len(subgraph.operators) for subgraph in graph.subgraphs),
            "edits": history.edits,
            "before": _file_size(history.original.graph),
            "after": _file_size(graph),
        }


def _file_size(graph: Graph) -> int | None:
    """None for a model that its format cannot hold."""
    try:
        return saved_size(graph) if graph.source is None else graph.source.nbytes
    except TensorlabError:
        return None
