"""What a row of `diagnose` rests on: the values that a tensor should hold, under its grid."""

from typing import NamedTuple

import numpy as np

from tensorlab._analysis.diagnose import Findings
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Key
from tensorlab._formats.constants import load
from tensorlab._render.histograms import Bins, Levels, bins_of, grid_of
from tensorlab._render.pieces import sample
from tensorlab._runtime.simulation import tensor_grid

_BINS, _MOST_CHANNELS, _MOST_VALUES, _MOST_LEVELS = 96, 256, 1 << 17, 256


class Evidence(NamedTuple):
    bins: Bins
    grid: Levels | None
    peaks: Array
    """The largest magnitude of each channel, or of evenly spaced ones, in rising order."""
    step: float | None
    """The grid's, if all channels share one."""


def evidence_for(findings: Findings, key: Key) -> Evidence | None:
    """Values are the reference's, in the model's units, and as far as their readers see them."""
    twin = findings.twin
    seen = next((form for form in twin.forms(key) if form in findings.observed), None)
    stored = next((form for form in twin.forms(key) if form in twin.exact), None)
    if stored:
        exact = twin.exact[stored]
        values = np.atleast_1d(sample(exact, _MOST_VALUES)[0].real())
        channels = np.moveaxis(values, exact.channel_axis or 0, -1)
        own = load(twin.model, key) if twin.model.tensor(key).is_constant else None
        grid = grid_of(own) if own else None
        is_shared = own and own.quantization and own.quantization.granularity == "tensor"
    elif seen:
        channels, grid, is_shared = (
            findings.observed[seen].rows,
            _activation_grid(findings, key),
            True,
        )
    else:
        return None
    rows = np.nan_to_num(channels.reshape(-1, channels.shape[-1]), posinf=0, neginf=0)
    peaks = np.sort(np.abs(rows).max(0))
    peaks = peaks[np.linspace(0, len(peaks) - 1, min(len(peaks), _MOST_CHANNELS)).astype(int)]
    step = (grid.high - grid.low) / (grid.levels - 1) if grid and is_shared else None
    return Evidence(bins_of(rows, min(max(rows.size // 4, 16), _BINS)), grid, peaks, step)


def _activation_grid(findings: Findings, key: Key) -> Levels | None:
    grids = (tensor_grid(findings.twin.model, form) for form in findings.twin.forms(key))
    if (grid := min(filter(None, grids), key=lambda each: each.dtype.bits, default=None)) is None:
        return None
    low, high = ((limit - grid.zero_point) * grid.scale for limit in grid.dtype.limits)
    levels = 2**grid.dtype.bits
    values = np.linspace(low, high, levels if levels <= _MOST_LEVELS else 0)
    return Levels(low, high, levels, values, f"{levels:,} levels")
