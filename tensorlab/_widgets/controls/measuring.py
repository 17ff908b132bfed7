"""The bars over the panels that run the model."""

import math
from collections.abc import Callable
from typing import Any

from tensorlab._widgets.controls.kit import Kit, show_if
from tensorlab._widgets.state import InspectorState

_BUDGET_STEPS = 400


def activations_bar(kit: Kit, state: InspectorState) -> Any:
    measurements = state.measurements

    def show() -> None:
        show_if(measurements.data, slider)
        with slider.hold_sync():
            slider.max = measurements.data.count - 1 if measurements.data else 0
            if not state.jobs.current:  # the handle may be further along already
                slider.value = measurements.sample

    slider = kit.input("IntSlider", measurements.set_sample, "sample", "grow", description="Sample")
    kit.follow(["measurements"], show)
    measurements.trace_if_idle()
    return kit.row(
        [kit.button("Run", measurements.trace, "primary"), slider, _data_field(kit, state)], "ruled"
    )


def compare_bar(kit: Kit, state: InspectorState) -> Any:
    reference = _path_field(
        kit, state, "reference", state.measurements.use_reference, "float model"
    )
    button = kit.button("Compare", state.measurements.compare, "primary")
    return kit.row(
        [button, kit.group([reference], "push"), _data_field(kit, state, pushed=False)], "ruled"
    )


def blame_bar(kit: Kit, state: InspectorState) -> Any:
    schemes = kit.input(
        "Text", state.planning.set_schemes, "schemes", "spelling", "grow", description="Schemes",
        placeholder="the usual; or a list: int8, int4/block32", continuous_update=False,
    )  # fmt: skip
    button = kit.button("Measure", state.planning.measure, "primary")
    return kit.row([button, schemes, _data_field(kit, state)], "ruled")


def plan_bar(kit: Kit, state: InspectorState) -> Any:
    planning = state.planning

    def extent() -> tuple[float, float]:
        """The slider is logarithmic, like the chart below it."""
        assert planning.frontier is not None
        sizes = planning.frontier["nbytes"]
        return math.log(sizes.min()), math.log(sizes.max() / sizes.min()) / _BUDGET_STEPS

    def slide(position: int) -> None:
        start, step = extent()
        planning.set_budget(math.exp(start + position * step))

    def show() -> None:
        is_measured = planning.frontier is not None
        show_if(is_measured, slider, apply)
        show_if(not is_measured, measure, data)
        if is_measured:
            start, step = extent()
            slider.value = round((math.log(planning.budget) - start) / (step or 1))

    measure, data = kit.button("Measure", planning.measure, "primary"), _data_field(kit, state)
    slider = kit.input(
        "IntSlider", slide, "budget", "grow", description="Budget", max=_BUDGET_STEPS, readout=False
    )
    apply = kit.button("Apply plan", state.apply_plan, "primary")
    kit.follow(["measurements", "budget"], show)
    return kit.row([measure, slider, apply, data], "ruled")


def _data_field(kit: Kit, state: InspectorState, pushed: bool = True) -> Any:
    field = _path_field(kit, state, "data", state.measurements.use_data, ".npy, .npz or .h5")
    return kit.group([field], "push") if pushed else field


def _path_field(
    kit: Kit, state: InspectorState, name: str, use: Callable[[str | None], None], hint: str
) -> Any:
    """The path of the measurements' `data` or `reference`; an object from Python has none."""

    def show() -> None:
        source = getattr(state.measurements, name)
        field.value = (source and source.path) or ""
        field.placeholder = "given in Python" if source else hint

    def load(text: str) -> None:
        use(text.strip().strip("\"'") or None)

    field = kit.input(
        "Text", load, "source", name, description=name.title(), continuous_update=False
    )
    kit.follow(["measurements"], show)
    return field
