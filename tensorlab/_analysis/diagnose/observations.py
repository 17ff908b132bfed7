"""What the suspects' tensors hold in the exact twin, which is the evidence for each cause."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from tensorlab._analysis.diagnose.sources import ends_of
from tensorlab._analysis.diagnose.twin import Twin
from tensorlab._compute.progress import track
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Key
from tensorlab._passes.editor import Editor
from tensorlab._passes.integer.finite_masks import HUGE
from tensorlab._passes.integer.visible import EVERYTHING, Interval, visible_ranges
from tensorlab._runtime.frames import Sample
from tensorlab._runtime.session import Session
from tensorlab._runtime.simulation import tensor_grid

_KEPT_VALUES = 1 << 17
"""Of each tensor, over all samples."""


class Observation:
    """One activation over some samples. A mask's huge values are left out, and noted."""

    def __init__(self, window: Interval, ends: Interval, has_mask: bool, per_sample: int) -> None:
        self.window = window
        """The values that its readers can tell apart."""
        self.low, self.high = math.inf, -math.inf
        self.count = self.clipped = 0
        self.clipping_noise = 0.0
        """The sum of squares of what the grid's ends cut off, as far as readers would see it."""
        self.deepest_mask: float | None = None
        self._ends, self._may_have_mask, self._per_sample = ends, has_mask, per_sample
        self._rows: list[Array] = []
        self._random = np.random.default_rng(0)

    def add(self, data: TensorData) -> None:
        values = np.atleast_1d(data.real())
        if not values.size:
            return
        low, high = float(values.min()), float(values.max())
        if not (math.isfinite(high - low) and (low > -HUGE / 2 or not self._may_have_mask)):
            ordinary = np.isfinite(values) & ((values > -HUGE / 2) | (not self._may_have_mask))
            if self._may_have_mask and low <= -HUGE / 2:
                self.deepest_mask = min(low, self.deepest_mask or 0)
            values = np.where(ordinary, values, np.float32(0))
            low, high = float(values.min()), float(values.max())
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.count += values.size
        if max(low, self.window[0]) < self._ends[0] or min(high, self.window[1]) > self._ends[1]:
            beyond = values[(values < self._ends[0]) | (values > self._ends[1])].clip(*self.window)
            lost = beyond - beyond.clip(*self._ends).clip(*self.window)
            self.clipped += int(np.count_nonzero(lost))
            self.clipping_noise += float(np.square(lost, dtype=float).sum())
        rows = values.reshape(-1, values.shape[-1])
        if (wanted := max(self._per_sample // rows.shape[1], 1)) < len(rows):
            rows = rows[self._random.choice(len(rows), wanted, replace=False)]
        self._rows.append(rows)

    @property
    def seen(self) -> Interval:
        """The range of its values, as far as readers see it."""
        low, high = np.clip([self.low, self.high] if self.count else [0, 0], *self.window).tolist()
        return low, high

    @cached_property
    def rows(self) -> Array:
        """Some of its values as readers see them, with a column for each channel."""
        if len({rows.shape[1] for rows in self._rows}) != 1:
            self._rows = [np.zeros((1, 1)), *(rows.reshape(-1, 1) for rows in self._rows)]
        return np.asarray(np.concatenate(self._rows, dtype=float).clip(*self.window))


def observe(twin: Twin, keys: Iterable[Key], samples: Sequence[Sample]) -> dict[Key, Observation]:
    number = twin.entry.subgraph
    windows, masked = visible_ranges(Editor(twin.graph, number)), _before_softmax(twin)
    found = {}
    for key in keys:
        grid = tensor_grid(twin.model, key)
        half = grid.scale / 2 if grid else 0
        low, high = ends_of(grid) if grid else EVERYTHING
        window, each = windows.get(key[1], EVERYTHING), _KEPT_VALUES // len(samples)
        found[key] = Observation(window, (low - half, high + half), key[1] in masked, each)
    if found:
        with Session(twin.graph, list(found), twin.signature) as session:
            for sample in track(samples, "Looking at the leaders"):
                _add(found, session(sample))
    return found


def _add(found: Mapping[Key, Observation], values: Mapping[Key, TensorData]) -> None:
    for key, observation in found.items():
        observation.add(values[key])


def _before_softmax(twin: Twin) -> set[int]:
    """The tensors that reach a SOFTMAX without passing a layer with weights."""
    found: set[int] = set()
    for op in reversed(twin.graph.subgraphs[twin.entry.subgraph].operators):
        is_layer = "CONV" in op.type or op.type in ("FULLY_CONNECTED", "BATCH_MATMUL")
        if op.type == "SOFTMAX" or (found.intersection(op.outputs) and not is_layer):
            found.update(op.inputs)
    layers = twin.graph.subgraphs[twin.entry.subgraph].operators
    return found - {i for op in layers if op.type == "FULLY_CONNECTED" for i in op.outputs}
