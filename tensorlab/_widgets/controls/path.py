"""The bars over Evaluate, Blame, Optimize and Device."""

from functools import partial
from typing import Any

from tensorlab._targets import TARGETS
from tensorlab._widgets.controls.kit import Kit, set_options, show_if
from tensorlab._widgets.controls.sources import Then, data_field, reference_field
from tensorlab._widgets.state import InspectorState

_CHOICES = {
    "activations": ("Activations", "The type that the layers compute in"),
    "scheme": ("Weights", "How the weights are stored"),
    "allow": ("Widen", "Give more bits to the layers that need them most (allow=)"),
}
_WIDENINGS = {"": "no layer", "int16": "to int16", "float": "to float"}


def judging_bar(kit: Kit, state: InspectorState, verb: str, job: Then) -> Any:
    fields = [kit.group([reference_field(kit, state, job)], "push"), data_field(kit, state, job)]
    return kit.row([kit.button(verb, job, "primary"), *fields], "ruled")


def optimize_bar(kit: Kit, state: InspectorState) -> Any:
    optimizing = state.optimizing

    def show() -> None:
        show_if(optimizing.can_drop_in, drop_in)
        show_if(not optimizing.is_drop_in, menus["activations"], menus["scheme"])
        show_if(optimizing.options("allow")[1:], menus["allow"])
        drop_in.value = optimizing.is_drop_in
        for choice, menu in menus.items():
            labels = _WIDENINGS if choice == "allow" else {}
            options = [(labels.get(value, value), value) for value in optimizing.options(choice)]
            set_options(menu, options, optimizing.chosen(choice))

    menus = {
        choice: kit.input(
            "Dropdown", partial(optimizing.choose, choice), f"optimize-{choice}",
            description=label, tooltip=tooltip,
        )
        for choice, (label, tooltip) in _CHOICES.items()
    }  # fmt: skip
    drop_in = kit.input(
        "Checkbox", optimizing.set_drop_in, "drop-in", indent=False,
        description="Drop-in replacement",
        tooltip="Keep the opened model's inputs, outputs, kinds of operator and size (like=)",
    )  # fmt: skip
    limit = kit.field(
        "Budget under Optimize", optimizing.type_max_bytes, "bytes", "max-bytes",
        shown=lambda: f"{optimizing.max_bytes:,}" if optimizing.max_bytes is not None else "",
        topics=["choices"], then=optimizing.optimize, description="Budget",
        placeholder="none", tooltip="In bytes, or as 300 kB or 256 KiB",
    )  # fmt: skip
    kit.follow(["choices", "measurements"], show)
    button = kit.button("Optimize", optimizing.optimize, "primary")
    return kit.row([button, device_menu(kit, state), drop_in, *menus.values(), limit], "ruled")


def device_bar(kit: Kit, state: InspectorState) -> Any:
    return kit.row([device_menu(kit, state)], "ruled")


def device_menu(kit: Kit, state: InspectorState) -> Any:
    def show() -> None:
        menu.value = state.editing.target

    options = [(target.title, name) for name, target in TARGETS.items()]
    menu = kit.input(
        "Dropdown", state.editing.set_target, "target", description="Device", options=options
    )
    kit.follow(["choices"], show)
    return menu
