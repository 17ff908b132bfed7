"""The bars over the panels that run the model."""

import math
from typing import Any

from tensorlab._widgets.controls.kit import Kit, show_if
from tensorlab._widgets.controls.quantizing import type_menus
from tensorlab._widgets.controls.sources import data_field
from tensorlab._widgets.state import InspectorState

_BUDGET_STEPS = 400


def activations_bar(kit: Kit, state: InspectorState) -> Any:
    measurements, sources = state.measurements, state.sources

    def show() -> None:
        show_if(sources.data, slider)
        with slider.hold_sync():
            slider.max = sources.data.count - 1 if sources.data else 0
            if not measurements.is_tracing:  # the handle may be further along already
                slider.value = measurements.sample

    slider = kit.input("IntSlider", measurements.set_sample, "sample", "grow", description="Sample")
    kit.follow(["measurements", "sample"], show)
    measurements.trace_if_idle()
    run, data = (
        kit.button("Run", measurements.trace, "primary"),
        data_field(kit, state, measurements.trace),
    )
    return kit.row([run, slider, kit.group([data], "push")], "ruled")


def sensitivity_bar(kit: Kit, state: InspectorState) -> Any:
    planning = state.planning
    schemes = kit.field(
        "Schemes", planning.set_schemes, "schemes", "spelling", "grow", description="Schemes",
        shown=lambda: planning.typed_schemes, topics=[], then=planning.measure,
        placeholder="the usual; or a list: int8, int4/block32",
    )  # fmt: skip
    button = kit.button("Measure", planning.measure, "primary")
    data = kit.group([data_field(kit, state, planning.measure)], "push")
    return kit.row([button, schemes, data], "ruled")


def plan_bar(kit: Kit, state: InspectorState) -> Any:
    planning = state.planning

    def extent() -> tuple[float, float]:
        """The slider is logarithmic, like the chart below it."""
        assert planning.frontier is not None
        sizes = planning.frontier["nbytes"]
        return math.log(sizes.min()), math.log(sizes.max() / sizes.min()) / _BUDGET_STEPS

    def slide(position: int) -> None:
        start, step = extent()
        planning.slide_budget(math.exp(start + position * step))

    def show() -> None:
        is_measured = planning.frontier is not None
        show_if(is_measured, slider, typed, apply)
        show_if(not is_measured, measure, data)
        if not is_measured:
            return state.entries.forget("Budget")
        start, step = extent()
        if not is_at(slider.value, start, step):
            slider.value = round((math.log(planning.budget) - start) / (step or 1))
        return None

    def is_at(position: int, start: float, step: float) -> bool:
        """Budgets are rounded, which must not push the handle back."""
        return float(f"{math.exp(start + position * step):.3g}") == planning.budget

    measure = kit.button("Measure", planning.measure, "primary")
    data = kit.group([data_field(kit, state, planning.measure)], "push")
    slider = kit.input(
        "IntSlider", slide, "budget", "grow", description="Budget", max=_BUDGET_STEPS, readout=False
    )
    typed = kit.field(
        "Budget", planning.type_budget, "bytes", tooltip="In bytes, or as 300 kB or 256 KiB",
        shown=lambda: "" if planning.frontier is None else f"{planning.budget:,}",
        topics=["measurements", "budget"],
    )  # fmt: skip
    apply = kit.button("Apply plan", planning.apply, "primary")
    kit.follow(["measurements", "budget"], show)
    return kit.row([measure, slider, typed, *type_menus(kit, state), apply, data], "ruled")
