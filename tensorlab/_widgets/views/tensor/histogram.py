"""How the values are spread, under the quantization grid and the clip bounds."""

from tensorlab._render.histograms import grid_from_values, grid_of, histogram, step_of
from tensorlab._widgets.tensor_state import TensorState
from tensorlab._widgets.views.base import Frame, View

_BAR = 4  # pixels


class HistogramView(View[TensorState]):
    module = "tensor/histogram"
    topics = ("subject",)

    def frame(self, exact: bool) -> Frame:
        subject = self.state.subject
        reading = subject.reading(exact)
        low, high = float(subject.summary["min"]), float(subject.summary["max"])
        most = min(max((self.width - 80) // _BAR, 16), 160, max(subject.data.count // 4, 16))
        symmetric = subject.is_trial and self.state.trial.is_symmetric
        grid = grid_of(subject.data if reading.other is None else reading.other, symmetric)
        if grid is None and subject.is_trial and reading.other is not None:
            grid = grid_from_values(reading.other)
        return {
            "draft": reading.is_sample,
            "bins": histogram(reading, low, high, most, step_of(subject.data)),
            "range": (low, high),
            "grid": grid,
            "clips": subject.is_trial,
            "clip": self.state.trial.clip if subject.is_trial else None,
            "mirrored": symmetric,
        }

    def on_clip(self, bounds: list[float] | None) -> None:
        self.state.set_clip(None if bounds is None else (bounds[0], bounds[1]))
