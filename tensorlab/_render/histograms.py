"""Histograms, and the quantization grid that is drawn over them."""

import math
from typing import NamedTuple

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._render.displayed import Reading
from tensorlab._render.pieces import sample

_MOST_LEVELS = 256
_SPARK_BINS = 24
_SPARK_SAMPLE = 4096


class Bins(NamedTuple):
    """Counts of finite values in equal bins between two edges."""

    low: float
    high: float
    counts: Array


class Levels(NamedTuple):
    """The real values that a quantized tensor can hold."""

    low: float
    high: float
    levels: int
    values: Array
    """Each of them, or none if they are too many to draw."""
    note: str


def histogram(reading: Reading, low: float, high: float, most: int, step: float | None) -> Bins:
    """Bin a tensor whose finite values lie in `low..high`, and `step` apart if that is known."""
    low, high, count = _edges(low, high, most, step)
    counts = np.zeros(count, np.int64)
    for piece in reading._replace(other=None).pieces():
        counts += _count(piece.layers[0], low, high, count)
    return Bins(low, high, counts)


def bins_of(values: Array, most: int) -> Bins:
    low, high, count = _edges(float(values.min()), float(values.max()), most, None)
    return Bins(low, high, _count(values, low, high, count))


def step_of(data: TensorData) -> float | None:
    """The distance between neighboring values of an integer tensor, if there is just one."""
    if data.dtype.kind not in ("int", "bool"):
        return None
    if data.quantization is None:
        return 1.0
    return (
        abs(float(data.quantization.scale)) if data.quantization.granularity == "tensor" else None
    )


def sparkline(data: TensorData) -> list[int]:
    """Bar heights from 0 to 99 for a table's row, from a small sample."""
    values = sample(data, _SPARK_SAMPLE, runs=2)[0].real()
    values = values[np.isfinite(values)]
    if not values.size:
        return []
    low, high, count = _edges(float(values.min()), float(values.max()), _SPARK_BINS, step_of(data))
    counts = _count(values, low, high, count)
    return [math.ceil(99 * share) for share in (counts / counts.max()).tolist()]


def _edges(low: float, high: float, most: int, step: float | None) -> tuple[float, float, int]:
    if not low < high:
        middle = low if math.isfinite(low) else 0.0
        return middle - (abs(middle) or 1.0), middle + (abs(middle) or 1.0), 15
    if not step or not (high - low) / step < 1 << 24:
        return low, high, most
    # Every bin must hold equally many codes, or a smooth distribution is drawn as a comb.
    codes = round((high - low) / step) + 1
    width = -(-codes // most)
    count = -(-codes // width)
    return low - step / 2, low + step * (count * width - 0.5), count


def _count(values: Array, low: float, high: float, count: int) -> Array:
    finite = values[np.isfinite(values)].astype(np.float64)
    finite *= 0.5  # halved, so that the widest float64 range does not overflow
    finite -= low / 2
    finite /= high / 2 - low / 2
    finite *= count
    return np.bincount(finite.astype(np.intp).clip(0, count - 1), minlength=count)


def grid_of(data: TensorData, symmetric: bool = False) -> Levels | None:
    """The grid of an integer tensor with scales; of its coarsest channel or block, if several.

    Outside blocks, `symmetric` codes leave the lowest one unused.
    """
    q = data.quantization
    if q is None or data.dtype.numpy.kind not in "iu" or data.dtype.bits > 16 or not data.count:
        return None
    scales = q.scale
    widest = int(np.abs(scales).argmax())
    scale, zero_point = float(scales.flat[widest]), int(q.zero_point.flat[widest])
    offset = 0.0 if q.offset is None else float(q.offset.flat[widest])
    lowest, highest = data.dtype.limits
    lowest += symmetric and q.block_shape is None and data.dtype.bits > 1
    levels = highest - lowest + 1
    low, high = sorted((code - zero_point) * scale + offset for code in (lowest, highest))
    values = np.linspace(low, high, levels if levels <= _MOST_LEVELS else 0)
    owner = {"tensor": "", "channel": " of the coarsest channel"}.get(
        q.granularity, " of the coarsest block"
    )
    return Levels(low, high, levels, values, f"{levels:,} levels{owner}")


def grid_from_values(data: TensorData) -> Levels | None:
    """The grid of a tensor without integer codes, read off a sample if it has few values."""
    values = np.unique(sample(data, 1 << 16)[0].real())
    values = values[np.isfinite(values)].astype(np.float64)
    if not 0 < values.size <= _MOST_LEVELS:
        return None
    return Levels(values[0], values[-1], values.size, values, f"{values.size} levels in use")
