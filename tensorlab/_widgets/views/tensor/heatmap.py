"""The values themselves: a plane of the tensor, from all of it down to single numbers."""

import math
from typing import Any

from tensorlab._core.data import TensorData
from tensorlab._core.quantization import parameters_at
from tensorlab._render.displayed import Displayed
from tensorlab._render.tiles import Viewport, color_limits, peak, tile
from tensorlab._widgets.tensor_state import TensorState
from tensorlab._widgets.views.base import Frame, View

_CELL = 2  # pixels, at least
_MOST_CELLS = 200, 900  # keeps a frame under a megabyte
_CHROME = 96, 64  # pixels above and below a pane, and beside it


class HeatmapView(View[TensorState]):
    module = "tensor/heatmap"
    topics = ("subject",)

    def __init__(self, state: TensorState) -> None:
        super().__init__(state)
        self._viewport: Viewport | None = None
        self._shown: Displayed | None = None
        self._plane = 0  # changes whenever the browser's tiles and window no longer apply

    def frame(self, exact: bool) -> Frame:
        subject, viewport = self.state.subject, self._current()
        reading = subject.reading(exact, viewport.region)
        titles = ["Values"] if reading.other is None else [*subject.titles, "Error"]
        rows = min((self.height - _CHROME[0]) // _CELL, _MOST_CELLS[0])
        columns = (min(self.width, _MOST_CELLS[1] * _CELL) // len(titles) - _CHROME[1]) // _CELL
        pooled = tile(reading, viewport, (max(rows, 16), max(columns, 16)))
        # The two versions share their colors, so that they can be compared by eye.
        limits = [color_limits(pooled.layers[0])] * min(len(titles), 2)
        limits += map(color_limits, pooled.layers[2:])
        return {
            "draft": reading.is_sample,
            "plane": self._plane,
            "dims": subject.data.dims,
            **vars(viewport),
            "extent": viewport.extent,
            "step": pooled.step,
            "size": pooled.layers[0].shape,
            "panes": [
                {"title": title, "cells": cells, "limits": limit}
                for title, cells, limit in zip(titles, pooled.layers, limits, strict=True)
            ],
        }

    def on_window(self, rows: list[float], columns: list[float]) -> None:
        self._viewport = self._current().window(rows, columns)
        self.refresh()

    def on_axes(self, rows: list[int], columns: list[int]) -> None:
        before = self._current()
        self._viewport = Viewport.of(before.shape, rows, columns).at(before.index)
        self._plane += 1
        self.refresh()

    def on_index(self, index: list[int]) -> None:
        self._viewport = self._current().at(index)
        self._plane += 1
        self.refresh()

    def on_probe(self, rows: list[int], columns: list[int], pane: int) -> dict[str, Any]:
        """The value that one cell shows: its index, and what is stored there."""
        reading = self.state.subject.reading(exact=True)
        index = peak(reading, self._current().window(rows, columns), pane)
        return {"index": index, "values": [_value_at(data, index) for data in reading.tensors]}

    def _current(self) -> Viewport:
        """The viewport, which is kept for as long as the tensors on display have one form."""
        subject, before = self.state.subject, self._shown
        data = subject.data
        if subject is not before:
            self._plane += 1
        self._shown = subject
        if self._viewport is None or before is None or _form(before.data) != _form(data):
            self._viewport = Viewport.default(data.shape, data.dims)
        return self._viewport


def _form(data: TensorData) -> tuple[object, ...]:
    return data.shape, data.dims


def _value_at(data: TensorData, index: tuple[int, ...]) -> dict[str, Any]:
    box = tuple(slice(at, at + 1) for at in index)
    real = data.real(box).reshape(-1)[0]
    # As text, since JavaScript would round a large integer and pad a float32 with noise.
    stored = str(data.stored(box).reshape(-1)[0])
    is_scaled = data.quantization is not None or not math.isfinite(real)
    found = {"stored": stored, "real": str(real) if is_scaled else stored, "dtype": data.dtype.name}
    if data.quantization is not None:
        scale, zero_point, _ = parameters_at(data.quantization, box)
        found |= {"scale": str(scale.flat[0]), "zero_point": str(zero_point.flat[0])}
    return found
