"""The outcome of the last click, or the progress of a job."""

from tensorlab._widgets.tensor_state import TensorState
from tensorlab._widgets.views.base import Frame, View


class StatusView(View[TensorState]):
    module = "chrome/status"
    topics = ("status",)

    def frame(self, exact: bool) -> Frame:
        job = self.state.jobs.current
        fields = ("title", "step", "done", "total", "is_cancelled")
        return {
            "still": self.state.still_class,
            "message": self.state.message,
            "job": job and {field: getattr(job, field) for field in fields},
        }

    def on_cancel(self) -> None:
        self.state.jobs.cancel()

    def on_dismiss(self) -> None:
        self.state.say(None)
