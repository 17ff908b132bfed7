"""The selected tensor in full: its whole name, the operators around it, and every scale."""

from tensorlab._core.errors import TensorlabError
from tensorlab._render.descriptions import scale_rows
from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.tensor_state import TensorState
from tensorlab._widgets.views.base import Frame, View

_PAGE = 64


class DetailsView(View[TensorState]):
    module = "tensor/details"
    topics = ("selection",)

    def __init__(self, state: TensorState) -> None:
        super().__init__(state)
        self._first = 0

    def frame(self, exact: bool) -> Frame:
        try:
            quantization = self.state.quantization()
        except (NothingToShowError, TensorlabError):
            quantization = None
        scales = None
        if quantization is not None:
            total = quantization.scale.size
            first = self._first = self._first if self._first < total else 0
            rows = scale_rows(quantization, first, min(first + _PAGE, total))
            unit = "block" if quantization.block_shape else quantization.granularity
            scales = {"unit": unit, "total": total, "first": first, "page": _PAGE, "rows": rows}
        return {**self.state.description(), "operators": self.state.operators(), "scales": scales}

    def on_page(self, first: int) -> None:
        self._first = max(first, 0)
        self.refresh()
