"""The graph of operators. Its geometry goes to the browser once, and its words as they are seen."""

from typing import Any

import numpy as np

from tensorlab._core.graph import Key
from tensorlab._render.diagram import FAMILIES, Diagram
from tensorlab._targets import TARGETS
from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.state import InspectorState
from tensorlab._widgets.views.base import Frame, View

_MOST_LABELS = 400
_MOST_SUBGRAPH_NAME = 60


class GraphView(View[InspectorState]):
    module = "model/graph"
    topics = ("model", "selection", "measurements", "choices")

    def __init__(self, state: InspectorState) -> None:
        super().__init__(state)
        self._number = 0
        self._followed: Key | None = None
        self._diagram: Diagram | None = None
        self._comparison: object = None
        self._scene = 0

    @property
    def diagram(self) -> Diagram:
        graph, drawn = self.state.graph, self._diagram
        self._number = min(self._number, len(graph.subgraphs) - 1)
        if drawn is None or drawn.graph is not graph or drawn.number != self._number:
            drawn = self._diagram = Diagram(graph, self._number)
            self._scene += 1
        return drawn

    def frame(self, exact: bool) -> Frame:
        selected = self.state.selected
        if selected != self._followed and selected is not None:
            self._number, self._followed = selected[0], selected
        if (comparison := self.state.measurements.comparison.result) is not self._comparison:
            self._comparison, self._scene = comparison, self._scene + 1
        diagram = self.diagram
        if not diagram.nodes and len(diagram.graph.subgraphs) == 1:
            raise NothingToShowError("This model has no operators. Its tensors are under Tensors.")
        tensor = selected[1] if selected and selected[0] == diagram.number else None
        return {
            "scene": self._scene,
            "target": self.state.editing.target,
            "subgraph": diagram.number,
            "tensor": tensor,
            "node": None if tensor is None else diagram.homes.get(tensor),
        }

    def on_scene(self) -> dict[str, Any]:
        diagram = self.diagram
        dtypes, dtype_of_node = np.unique(np.array(diagram.dtypes(), str), return_inverse=True)
        return {
            "id": self._scene,
            "subgraph": diagram.number,
            "subgraphs": [(s.name or "")[:_MOST_SUBGRAPH_NAME] for s in diagram.graph.subgraphs],
            "boxes": diagram.boxes.astype(np.float32),
            "routes": diagram.routes.astype(np.float32),
            "carried": np.array([link.bundle for link in diagram.links], np.float32),
            "families": FAMILIES,
            "family": np.array([FAMILIES.index(node.family) for node in diagram.nodes], np.uint8),
            "dtypes": dtypes.tolist(),
            "dtype": dtype_of_node.astype(np.uint8),
            "nbytes": diagram.sizes().astype(np.float32),
            "sqnr": diagram.errors(self.state.measurements.errors()).astype(np.float32),
        }

    def on_places(self) -> dict[str, Any]:
        """Where each node runs, which is worked out only if the graph is colored by it."""
        deploying, diagram = self.state.deploying, self.diagram
        table, target = deploying.cost(), self.state.editing.target
        own = deploying.places()[table["subgraph"].to_numpy() == diagram.number]
        places = diagram.worst(own).astype(np.float32)
        return {
            "scene": self._scene,
            "target": target,
            "title": TARGETS[target].title,
            "places": places,
        }

    def on_labels(self, scene: int, nodes: list[int]) -> list[tuple[int, dict[str, Any]]]:
        diagram = self.diagram
        return [(at, diagram.label(at)) for at in nodes[:_MOST_LABELS] if scene == self._scene]

    def on_select(self, tensor: int) -> None:
        self.state.select((self._number, tensor))

    def on_subgraph(self, number: int) -> None:
        self._number = number
        self.refresh()

    def on_find(self, text: str, step: int) -> dict[str, int]:
        """Select the match `step` places on from the first, going round."""
        found = self.diagram.find(text) if text.strip() else []
        if found:
            self.on_select(found[step % len(found)][1])
        return {"count": len(found), "at": step % max(len(found), 1)}
