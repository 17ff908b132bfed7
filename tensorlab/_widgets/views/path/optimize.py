"""The steps of Optimize as they finish, and then the model before and after."""

from tensorlab._widgets.advice import for_clicks
from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.views.base import Frame
from tensorlab._widgets.views.path.step import PathView, records


class OptimizeView(PathView):
    module = "path/optimize"
    topics = ("steps", "model", "measurements")

    def frame(self, exact: bool) -> Frame:
        state, attempt = self.state, self.state.optimizing.attempt
        if attempt is None or not (attempt.steps or attempt.is_running):
            raise NothingToShowError(
                state.sources.lack
                or "Press Optimize to quantize the float model anew. It tries one repair after "
                "another, and keeps those that improve the output on held-out samples."
            )
        outcome = "standing" if attempt.version is state.history.current else "replaced"
        return {
            "outcome": "running"
            if attempt.is_running
            else outcome
            if attempt.version
            else "stopped",
            "steps": [step._replace(note=for_clicks(step.note)) for step in attempt.steps],
            "is_dequantized": attempt.is_dequantized,
            "count": attempt.data.count,
            "scores": records(attempt.scores)
            if attempt.version and attempt.scores is not None
            else None,
        }
