"""What the quantization being tried would cost, and what it would save."""

from tensorlab._core.data import TensorData
from tensorlab._numerics.error import error_sums
from tensorlab._render.descriptions import size_with_scales
from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.previews import REMARK
from tensorlab._widgets.tensor_state import TensorState
from tensorlab._widgets.views.base import Frame, View


class ScoreView(View[TensorState]):
    module = "tensor/score"
    topics = ("subject",)

    def frame(self, exact: bool) -> Frame:
        try:
            subject = self.state.subject
            reading = subject.reading(exact)
        except (NothingToShowError, ValueError):  # the heatmap below says why
            raise NothingToShowError("Nothing to preview.") from None
        if reading.other is None:
            raise NothingToShowError("Nothing to preview.")
        share = reading.other.count / subject.data.count
        scheme = self.state.scheme
        return {
            "draft": reading.is_sample,
            **error_sums(reading.other, reading.original).metrics(),
            "count": subject.data.count,
            "before": self._stored_size(subject.data),
            "after": round(size_with_scales(reading.other) / share),
            "remark": reading.other.notes.get(REMARK),
            "stand_in": "mse" if scheme and scheme.method == "gptq" else None,
        }

    def _stored_size(self, data: TensorData) -> int:
        """A sparse tensor takes less in its file than its values do."""
        dense = data.dtype.nbytes(data.count)
        stored = self.state.description()["nbytes"] if self.state.shown().before is None else dense
        return int(size_with_scales(data) - dense + min(stored or dense, dense))
