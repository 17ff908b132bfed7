"""Noticing floats that do not suit a quantized input, which is what wrong preprocessing gives."""

from collections.abc import Sequence

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.errors import warn
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.grids import grid_of
from tensorlab._ops.entry import Entry
from tensorlab._runtime.frames import input_ends

# All in widths of the input's range.
_OUTSIDE, _FAR_OUTSIDE = 0.25, 8.0
_SLIVER = {8: 1 / 32, 16: 1 / 100}

_MANY = 0.05
"""The share of values beyond which those outside are no longer outliers."""
_ENOUGH_VALUES = 16


def held_range(graph: Graph, key: Key) -> tuple[float, float, int] | None:
    """The ends and the bits of an input's grid, or of the QUANTIZE that alone reads it."""
    subgraph = graph.subgraphs[key[0]]
    readers = [subgraph.operators[use.operator] for use in subgraph.uses.get(key[1], [])]
    if graph.tensor(key).dtype.kind == "float" and {op.type for op in readers} == {"QUANTIZE"}:
        key = key[0], readers[0].outputs[0]
    dtype, grid = graph.tensor(key).dtype, grid_of(graph, key)
    if grid is None or grid.granularity != "tensor" or dtype.kind != "int":
        return None
    low, high = ((limit - int(grid.zero_point)) * float(grid.scale) for limit in dtype.limits)
    return (low, high, dtype.bits) if low < high else None


class RangeWatch:
    """Looks at the samples made for `lead`, on behalf of the models that will be fed them."""

    def __init__(self, lead: Entry, fed: Sequence[Entry]) -> None:
        ends = input_ends(lead)
        self._inputs = [
            (position, _WatchedInput(entry.graph, key, *held))
            for entry in fed
            for key, end in zip(entry.inputs, input_ends(entry), strict=True)
            if (held := held_range(entry.graph, key)) and (position := end.among(ends)) is not None
        ]

    def add(self, sample: Sequence[Array]) -> None:
        for position, watched in self._inputs:
            if (values := sample[position]).dtype.kind == "f" and values.size:
                watched.add(values)

    def report(self) -> None:
        for _, watched in self._inputs:
            if complaint := watched.complaint():
                warn(f"{complaint}. Is the data prepared as it was for calibration?")


class _WatchedInput:
    def __init__(self, graph: Graph, key: Key, low: float, high: float, bits: int) -> None:
        self._title = f"input {graph.tensor(key).name!r} of {graph.name}"
        self._low, self._high, self._bits = low, high, bits
        self._least, self._most, self._count, self._outside = np.inf, -np.inf, 0, 0

    def add(self, values: Array) -> None:
        least, most = float(values.min()), float(values.max())
        self._least, self._most = min(self._least, least), max(self._most, most)
        self._count += values.size
        margin = _OUTSIDE * (self._high - self._low)
        low, high = self._low - margin, self._high + margin
        if least < low or most > high:
            self._outside += int(np.count_nonzero((values < low) | (values > high)))

    def complaint(self) -> str | None:
        width = self._high - self._low
        facts = (
            f"{self._title} holds {self._low:.4g} to {self._high:.4g}, "
            f"but the data runs from {self._least:.4g} to {self._most:.4g}"
        )
        excess = max(self._low - self._least, self._most - self._high)
        if self._outside > _MANY * self._count or excess > _FAR_OUTSIDE * width:
            return f"{facts}, so it is clipped"
        used = (max(self._most, 0) - min(self._least, 0)) / width
        is_varied = self._count >= _ENOUGH_VALUES and self._least < self._most
        if is_varied and used < _SLIVER.get(self._bits, 0):
            levels = 2**self._bits
            return f"{facts}, so it uses only {round(used * levels) + 1} of {levels:,} codes"
        return None
