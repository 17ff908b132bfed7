"""The least error that each file size allows, and the budget on it."""

from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.state import InspectorState
from tensorlab._widgets.views.base import Frame, View


class FrontierView(View[InspectorState]):
    module = "quality/frontier"
    topics = ("measurements", "budget")

    def frame(self, exact: bool) -> Frame:
        planning = self.state.planning
        effects = planning.effects.result
        if effects and effects.obstacle:
            raise NothingToShowError(f"Type other schemes in Sensitivity: {effects.obstacle}.")
        if effects is None or effects.frontier is None:
            raise NothingToShowError(
                self.state.sources.lack
                or "Press Measure to find the most accurate mix of schemes for every file size."
            )
        points = effects.frontier.sort_values("nbytes")
        return {
            "budget": planning.budget,
            "basis": effects.basis,
            "nbytes": points["nbytes"].to_numpy(float),
            "sqnr": points["sqnr"].to_numpy(float),
        }

    def on_budget(self, nbytes: float) -> None:
        self.state.planning.slide_budget(nbytes)
