"""Each channel's range and error, pooled down to the marks on screen."""

from typing import NamedTuple

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._render.displayed import Reading

_DEAD = 1e-4  # of a large channel's magnitude


class ChannelMarks(NamedTuple):
    """A mark per channel, or per run of `step` channels with the run's extremes."""

    step: int
    first: Array
    """The first channel of each mark; a sample leaves gaps."""
    low: Array
    high: Array
    sqnr: Array | None
    """In dB; the worst of the run, leaving out dead channels."""
    dead: int
    """How many channels are next to nothing beside the others. Their error is of no account."""


def channels(reading: Reading, axis: int, size: int, most: int) -> ChannelMarks:
    """Finite ranges along an axis of `size`, in at most `most` marks."""
    low, high = np.full(size, np.nan), np.full(size, np.nan)
    signal, noise = np.zeros(size), np.zeros(size)
    seen = np.zeros(size, bool)
    for positions, layers in reading.pieces():
        at = positions[axis]
        values = _by_channel(layers[0], axis)
        seen[at] = True
        low[at] = np.fmin(low[at], np.fmin.reduce(values, axis=1))
        high[at] = np.fmax(high[at], np.fmax.reduce(values, axis=1))
        if reading.other is not None:
            signal[at] += _energy(values)
            with np.errstate(over="ignore"):
                noise[at] += _energy(_by_channel(layers[1], axis) - values)
    peaks = np.fmax(np.abs(low), np.abs(high))
    # Not against the largest, which may be an outlier. Over nine in ten can be dead.
    is_dead = peaks < _DEAD * np.quantile(np.nan_to_num(peaks[seen]), 0.98, method="lower")
    signal[is_dead] = np.nan
    step = -(-size // most)
    starts = np.arange(0, size, step)
    kept = np.logical_or.reduceat(seen, starts)
    with np.errstate(all="ignore"):
        sqnr = np.fmin.reduceat(10 * np.log10(signal / noise), starts)[kept]
    low, high = np.fmin.reduceat(low, starts)[kept], np.fmax.reduceat(high, starts)[kept]
    errors = None if reading.other is None else sqnr
    return ChannelMarks(step, starts[kept], low, high, errors, int(is_dead.sum()))


def _by_channel(values: Array, axis: int) -> Array:
    """A row per channel, with NaN for all that is not finite."""
    rows = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
    infinite = np.isinf(rows)
    return np.where(infinite, np.nan, rows) if infinite.any() else rows


def _energy(rows: Array) -> Array:
    wide = rows.astype(np.float64)
    wide[np.isnan(wide)] = 0
    energy: Array = np.einsum("ij,ij->i", wide, wide)
    return energy
