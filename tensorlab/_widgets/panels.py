"""The tabs of the inspector's two decks. A panel is built when its tab is first opened."""

from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import partial
from typing import Any, get_args

from tensorlab._widgets.controls import measuring, path, sources
from tensorlab._widgets.controls.dumping import DumpControls
from tensorlab._widgets.controls.kit import Kit, show_if
from tensorlab._widgets.controls.quantizing import quantize_panel
from tensorlab._widgets.controls.toolbars import table_bar
from tensorlab._widgets.state import InspectorState
from tensorlab._widgets.tensor_state import Mode, TensorState
from tensorlab._widgets.views.chrome.text import TextView
from tensorlab._widgets.views.model.graph import GraphView
from tensorlab._widgets.views.model.overview import OverviewView
from tensorlab._widgets.views.model.table import TableView
from tensorlab._widgets.views.path.blame import BlameView
from tensorlab._widgets.views.path.data import DataView
from tensorlab._widgets.views.path.device import DeviceView
from tensorlab._widgets.views.path.optimize import OptimizeView
from tensorlab._widgets.views.path.scores import ScoresView
from tensorlab._widgets.views.quality.activations import ActivationsView
from tensorlab._widgets.views.quality.drift import DriftView
from tensorlab._widgets.views.quality.frontier import FrontierView
from tensorlab._widgets.views.quality.sensitivity import SensitivityView
from tensorlab._widgets.views.tensor.channels import ChannelsView
from tensorlab._widgets.views.tensor.details import DetailsView
from tensorlab._widgets.views.tensor.heading import HeadingView
from tensorlab._widgets.views.tensor.heatmap import HeatmapView
from tensorlab._widgets.views.tensor.histogram import HistogramView

_CODE_TITLE = "Python that repeats what you did here; also ui.code"

Panel = Callable[[Kit, InspectorState], list[Any]]
"""Rows of controls, and last a view, which takes the remaining height."""

PATH_PANELS: dict[str, Panel] = {
    "Data": lambda kit, state: [
        sources.sources_bar(kit, state),
        sources.preprocessing_bar(kit, state),
        DataView(state),
    ],
    "Evaluate": lambda kit, state: [
        path.judging_bar(kit, state, "Evaluate", state.evaluating.evaluate),
        ScoresView(state),
    ],
    "Blame": lambda kit, state: [
        path.judging_bar(kit, state, "Diagnose", state.evaluating.diagnose),
        BlameView(state),
    ],
    "Optimize": lambda kit, state: [path.optimize_bar(kit, state), OptimizeView(state)],
    "Device": lambda kit, state: [path.device_bar(kit, state), DeviceView(state)],
}
"""From two files to a better model. `tabs.css` numbers these five."""

MODEL_PANELS: dict[str, Panel] = {
    **PATH_PANELS,
    "Overview": lambda kit, state: [OverviewView(state)],
    "Tensors": lambda kit, state: [table_bar(kit, state), TableView(state)],
    "Graph": lambda kit, state: [GraphView(state)],
    "Activations": lambda kit, state: [
        measuring.activations_bar(kit, state),
        ActivationsView(state),
    ],
    "Compare": lambda kit, state: [
        path.judging_bar(kit, state, "Compare", state.compare),
        DriftView(state),
    ],
    "Sensitivity": lambda kit, state: [
        measuring.sensitivity_bar(kit, state),
        SensitivityView(state),
    ],
    "Plan": lambda kit, state: [measuring.plan_bar(kit, state), FrontierView(state)],
    "Code": lambda kit, state: [TextView(state, state.history.code, ("code",), title=_CODE_TITLE)],
}
"""The upper deck."""

TENSOR_PANELS: dict[Mode, Callable[[Kit, TensorState], Any]] = {
    "Details": lambda kit, state: kit.column([kit.own(DetailsView(state))]),
    "Quantize": quantize_panel,
    "Dump": lambda kit, state: DumpControls(kit, state).widget,
}
"""What a mode adds to the lower deck, above the tensor's pictures."""


class Pages:
    """A box that shows one of several pages."""

    def __init__(self, kit: Kit, build: Mapping[Any, Callable[[], Any]]) -> None:
        self.widget = kit.column([])
        self._build = build
        self._built: dict[str, Any] = {}
        self._cell = copy_context()  # marimo refuses to make a widget that no cell owns

    def show(self, name: str) -> None:
        for other, page in self._built.items():
            show_if(other == name, page)
        if name in self._build and name not in self._built:
            self._built[name] = self._cell.run(self._build[name])
            self.widget.children = list(self._built.values())


def model_deck(kit: Kit, state: InspectorState) -> list[Any]:
    def build(name: str) -> Any:
        classes = ["deck", *["tall"] * (name in PATH_PANELS)]
        return kit.column(map(kit.own, MODEL_PANELS[name](kit, state)), *classes)

    def show() -> None:
        tabs.value = state.tab
        pages.show(state.tab)

    pages = Pages(kit, {name: partial(build, name) for name in MODEL_PANELS})
    tabs = kit.input(
        "ToggleButtons", state.set_tab, "tabs", options=list(MODEL_PANELS), value=state.tab
    )
    kit.follow(["tab"], show)
    return [tabs, pages.widget]


def tensor_deck(kit: Kit, state: TensorState) -> list[Any]:
    def show() -> None:
        modes.value = state.mode
        pages.show(state.mode)
        show_if(state.mode in ("Values", "Quantize"), charts)
        show_if(state.mode != "Details", pictures)

    pages = Pages(kit, {mode: partial(build, kit, state) for mode, build in TENSOR_PANELS.items()})
    modes = kit.input("ToggleButtons", state.set_mode, "modes", options=get_args(Mode))
    heading = kit.row([kit.own(HeadingView(state)), modes], "about", "ruled")
    halves = [kit.own(HistogramView(state)), kit.own(ChannelsView(state))]
    charts = kit.make("HBox", "halves", children=halves)
    # Only a stock box can be hidden: a view does not follow changes to its classes.
    pictures = kit.column([kit.own(HeatmapView(state)), charts])
    kit.follow(["mode"], show)
    return [heading, pages.widget, pictures]
