"""The Quantize panel: a scheme, its score, and the buttons that make it so."""

from typing import Any

from tensorlab._targets import TARGETS
from tensorlab._widgets.controls.kit import Kit, set_options, show_if
from tensorlab._widgets.controls.scheme import SchemeControls
from tensorlab._widgets.editing import FLOAT, KEEP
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
    editing = state.editing

    def show() -> None:
        show_if(editing.scope == "all", *menus)
        show_if(editing.scope == "tensor", restore)

    scope = kit.input(
        "Dropdown", editing.set_scope, "scope", options=_SCOPES, tooltip="What Apply changes"
    )
    menus = type_menus(kit, state)
    kit.follow(["choices"], show)
    return [scope, *menus, kit.button("Apply", state.apply, "primary"), restore]


def type_menus(kit: Kit, state: InspectorState) -> list[Any]:
    """The activations and the target of a model that is quantized anew."""
    editing = state.editing

    def show() -> None:
        present = state.history.current.types.activations or FLOAT
        names = dict.fromkeys([FLOAT, *TARGETS[editing.target].offered_activations])
        names |= {} if editing.activations == KEEP else {editing.activations: None}
        options = [(f"keep {present} activations", KEEP)]
        options += [(f"{name} activations", name) for name in names]
        set_options(activations, options, editing.activations)
        target.value = editing.target

    activations = kit.input("Dropdown", editing.set_activations, "activations")
    target = kit.input(
        "Dropdown", editing.set_target, "target", options=list(TARGETS), tooltip="Target"
    )
    kit.follow(["choices"], show)
    return [activations, target]
