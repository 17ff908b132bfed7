"""The least error that each file size allows, and the budget on it."""

from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.measurements import NEEDS_DATA
from tensorlab._widgets.state import InspectorState
from tensorlab._widgets.views.base import Frame, View


class FrontierView(View[InspectorState]):
    module = "quality/frontier"
    topics = ("measurements", "budget")

    def frame(self, exact: bool) -> Frame:
        planning = self.state.planning
        if planning.frontier is None:
            raise NothingToShowError(
                "Press Measure to find the most accurate mix of schemes for every file size."
                if self.state.measurements.data
                else NEEDS_DATA
            )
        points = planning.frontier.sort_values("nbytes")
        return {
            "budget": planning.budget,
            "nbytes": points["nbytes"].to_numpy(float),
            "sqnr": points["sqnr"].to_numpy(float),
        }

    def on_budget(self, nbytes: float) -> None:
        self.state.planning.set_budget(nbytes)
