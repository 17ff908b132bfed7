"""TFLite's two integer softmaxes, bit for bit: gemmlowp's for int8, and by tables for int16."""

from collections.abc import Callable

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.fixed_point import high_product, nearest, q31, rescale, shifted_down

_ONE = 2**31
_INTERVALS = 512


def exponentials(step: float) -> Array:
    """`exp(-step * d)` in Q31 for each distance `d` of an int8 code from the largest one."""
    multiplier, shift = q31(min(step * 2**26, _ONE - 1))
    reach = int(31 * 2.0 ** (26 - int(shift)))
    distances = np.arange(min(reach, 255) + 1)
    found = _exp(rescale(-distances, multiplier, shift, "double"))
    return np.pad(found, (0, 256 - found.size)).astype(np.int32)


def _exp(x: Array) -> Array:
    """Of Q5.26 numbers up to 0: a polynomial within a quarter, times a factor for each bit."""
    within = (x & (2**24 - 1)) - 2**24
    t = within * 32 + 2**28
    t2 = high_product(t, t)
    t3, t4 = high_product(t2, t), high_product(t2, t2)
    rest = shifted_down(high_product(shifted_down(t4, 2) + t3, _q31(1 / 3)) + t2, 1)
    result = _q31(np.exp(-1 / 8)) + high_product(_q31(np.exp(-1 / 8)), t + rest)
    for power in range(-2, 5):
        is_set = (within - x) & (1 << (26 + power))
        result = np.where(is_set, high_product(result, _q31(np.exp(-(2.0**power)))), result)
    return np.where(x == 0, _ONE - 1, result)


def _q31(value: float) -> int:
    return int(nearest(value * _ONE))


def from_int8(x: Array, table: Array, bits: int) -> Array:
    """Shares of `2**bits` along the last axis."""
    weights = table.astype(np.int64)[x.max(-1, keepdims=True) - x]
    total = shifted_down(weights, 12).sum(-1, keepdims=True)
    headroom = 32 - _bit_length(total)
    half = (total << headroom) >> 1
    inverse = _q31(48 / 17 / 4) + high_product(half, _q31(-32 / 17 / 4))
    for _ in range(3):  # Newton's steps towards 1 / half, in Q2.29
        inverse = inverse + 4 * high_product(inverse, 2**29 - high_product(half, inverse))
    inverse = np.minimum(2 * inverse, _ONE - 1)
    return shifted_down(high_product(inverse, weights), 12 - headroom + 31 - bits)


def int16_tables(precision: type) -> tuple[Array, Array]:
    """`exp` from -10 to 0, and `1 / (1 + x)` from 0 to 1."""
    return (
        _table(np.exp, 10 / 65535, 2**15 - 1, precision),
        _table(lambda x: 1 / (1 + x), 1 / 65535, -(2**15), precision),
    )


def _table(f: Callable[[Array], Array], scale: float, zero_point: int, precision: type) -> Array:
    """Each entry leans by half of the error that interpolation makes at the next midpoint."""
    low, high = precision(np.float32(scale)) * (
        np.array([-(2**15), 2**15 - 1], precision) - zero_point
    )
    step, unit = (high - low) / _INTERVALS, precision(np.float32(2 / 65535))
    gain = 65536 / (unit * (2**15 - 1) - unit * -(2**15))
    starts = low + np.arange(_INTERVALS + 1, dtype=precision) * step
    values, middles = f(starts) * gain, f(starts[:-1] + step / 2) * gain
    samples = nearest(values)
    interpolated = nearest((values[1:] + samples[:-1].astype(precision)) / 2)
    samples[:-1] -= nearest((interpolated - nearest(middles)) / 2)
    return np.clip(samples, -(2**15), 2**15 - 1).astype(np.int16)


def from_int16(distances: Array, exp_table: Array, inverse_table: Array) -> Array:
    """Shares of 2**15. `distances` from the largest input are rescaled so that -65535 is -10."""
    weights = _look_up(exp_table, distances + 2**15 - 1)
    total = weights.sum(-1, keepdims=True)
    headroom = 32 - _bit_length(total)
    mantissa = ((total << (headroom - 1)) + 2**13) >> 14
    inverse = _look_up(inverse_table, mantissa - 2**15 - 2**16)
    return np.asarray((weights * inverse + (1 << (30 - headroom))) >> (31 - headroom))


def _look_up(table: Array, x: Array) -> Array:
    x = np.clip(x, -(2**15), 2**15 - 1)
    base, after = (table.astype(np.int64)[256 + (x >> 7) + step] for step in (0, 1))
    return np.asarray(base + (((after - base) * (x & 127) + 64) >> 7))


def _bit_length(x: Array) -> Array:
    return np.frexp(x)[1].astype(np.int64)
