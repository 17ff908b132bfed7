"""The model at a glance: its bytes, its interface, and what lint finds."""

from typing import Any

from tensorlab._render.overview import bytes_of, interface_of
from tensorlab._widgets.history import Version
from tensorlab._widgets.state import InspectorState
from tensorlab._widgets.views.base import Frame, View
from tensorlab._widgets.views.findings import lint_frame

_MOST_ENTRIES = 100


class OverviewView(View[InspectorState]):
    module = "model/overview"
    topics = ("model", "selection")

    def __init__(self, state: InspectorState) -> None:
        super().__init__(state)
        self._version: Version | None = None
        self._structure: Frame = {}
        self._lint: Frame | None = None

    def frame(self, exact: bool) -> Frame:
        version = self.state.history.current
        if version is not self._version:
            interface = {
                name: part[:_MOST_ENTRIES] if isinstance(part, list) else part
                for name, part in interface_of(version.graph).items()
            }
            self._structure = {**bytes_of(version.graph)._asdict(), **interface}
            self._version, self._lint = version, None
        if exact and self._lint is None:  # it reads weights, so the rest is drawn first
            self._lint = lint_frame(version.graph, version.model.lint())
        return {
            "draft": self._lint is None,
            "lint": self._lint,
            "selected": self.state.selected,
            **self._structure,
        }

    def on_select(self, key: list[Any]) -> None:
        self.state.select((key[0], key[1]))
