"""The Quantize panel: a scheme, its score, and the buttons that make it so."""

from typing import Any

from tensorlab._targets import TARGETS
from tensorlab._widgets.controls.kit import Kit, set_options, show_if
from tensorlab._widgets.controls.scheme import SchemeControls
from tensorlab._widgets.state import InspectorState
from tensorlab._widgets.tensor_state import TensorState
from tensorlab._widgets.views.tensor.score import ScoreView

_SCOPES = [("this tensor", "tensor"), ("filtered weights", "filtered"), ("all weights", "all")]


def quantize_panel(kit: Kit, state: TensorState) -> Any:
    restore = kit.button("Restore", state.restore, tooltip="Give this tensor its original values")
    if isinstance(state, InspectorState):
        actions = _model_actions(kit, state, restore)
    else:
        actions = [kit.button("Apply", state.apply, "primary"), restore]
    outcome = kit.row([kit.own(ScoreView(state)), kit.group(actions, "push")], "outcome")
    return kit.column([SchemeControls(kit, state).widget, outcome], "ruled", "shaded")


def _model_actions(kit: Kit, state: InspectorState, restore: Any) -> list[Any]:
    def show_scope(scope: str) -> None:
        show_if(scope == "all", activations)
        show_if(scope == "tensor", restore)

    def show_types() -> None:
        names = TARGETS[state.measurements.baseline.graph.target].offered_activations
        options = [("float activations", ""), *((f"{name} activations", name) for name in names)]
        set_options(activations, options, activations.value if activations.value in names else "")

    def apply() -> None:
        state.apply(scope.value, activations.value or None)

    scope = kit.input(
        "Dropdown", show_scope, "scope", options=_SCOPES, tooltip="What Apply changes"
    )
    activations = kit.make("Dropdown", "activations", "hidden")
    kit.follow(["measurements"], show_types)
    return [scope, activations, kit.button("Apply", apply, "primary"), restore]
