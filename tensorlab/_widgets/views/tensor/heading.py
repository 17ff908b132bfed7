"""The selected tensor in words and numbers."""

from tensorlab._core.errors import TensorlabError
from tensorlab._render.listing import MEASURES
from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.state import InspectorState
from tensorlab._widgets.tensor_state import TensorState
from tensorlab._widgets.views.base import Frame, View


class HeadingView(View[TensorState]):
    module = "tensor/heading"
    topics = ("selection",)
    # This view is part of every widget.
    shared_styles = ("shared/theme", "shared/controls", "shared/tabs", "shared/reports")

    def frame(self, exact: bool) -> Frame:
        return {**self.state.description(), "stats": self._stats()}

    def on_select(self, key: list[int]) -> None:
        if isinstance(self.state, InspectorState):
            self.state.select((key[0], key[1]))

    def _stats(self) -> dict[str, float] | None:
        try:
            now = self.state.shown().now
        except (NothingToShowError, TensorlabError):  # the heatmap below says why
            return None
        if not now.dtype.is_numeric or not now.count:
            return None
        summary = self.state.summary_of(now)
        return {"count": now.count, **{name: float(summary[name]) for name in MEASURES}}
