"""The verdict, each model's accuracy and agreement, and the samples that flipped."""

from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.views.base import Frame
from tensorlab._widgets.views.path.step import PathView, records


class ScoresView(PathView):
    module = "path/scores"
    topics = ("measurements",)

    def frame(self, exact: bool) -> Frame:
        state = self.state
        if (scores := state.evaluating.scores.result) is None:
            raise NothingToShowError(
                state.sources.lack
                or "Press Evaluate to see how good this model is, and which samples it gets wrong."
            )
        return {
            "verdict": scores.verdict,
            "count": scores.table.attrs["samples"],
            "models": records(scores.table),
            "gallery": scores.gallery,
            "has_learned": state.optimizing.has_learned_from(state.sources.data),
        }

    def on_sample(self, number: int) -> None:
        self.state.evaluating.show_sample(number)
