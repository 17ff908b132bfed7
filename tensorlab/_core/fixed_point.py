"""How integer kernels multiply by a real factor."""

import numpy as np
from numpy.typing import ArrayLike

from tensorlab._core.dtypes import Array

ROUNDINGS = {
    "double": "t = ((x << max(shift, 0)) * multiplier + 2**30) >> 31, "
    "then t / 2**max(-shift, 0) rounded half away from zero",
    "single": "(x * multiplier + 2**(30 - shift)) >> (31 - shift)",
    "short": "m = min((multiplier + 2**15) >> 16, 32767), "
    "then (x * m + 2**(14 - shift)) >> (15 - shift)",
    "float": "x * factor in float64, rounded half away from zero",
}
"""Each rule by its name in a manifest. `>>` rounds down."""


def q31(factors: ArrayLike) -> tuple[Array, Array]:
    """Multipliers and shifts with `factor = multiplier * 2**(shift - 31)`, as in TFLite."""
    fraction, shift = np.frexp(np.asarray(factors, np.float64))
    multiplier = nearest(fraction * 2**31)
    carry = multiplier == 2**31
    multiplier, shift = np.where(carry, 2**30, multiplier), shift + carry
    vanishes = shift < -31
    return np.where(vanishes, 0, multiplier), np.where(vanishes, 0, shift)


def nearest(values: ArrayLike) -> Array:
    """Rounded half away from zero, as C's `round` does."""
    wide = np.asarray(values, np.float64)
    return np.asarray(np.trunc(wide + np.copysign(0.5, wide)), np.int64)


def high_product(a: Array | int, b: Array | int) -> Array:
    """The product of two Q31 numbers."""
    return np.asarray((np.asarray(a, np.int64) * b + 2**30) >> 31)


def shifted_down(x: Array, bits: Array | int) -> Array:
    """`x / 2**bits`, rounded half away from zero."""
    return np.asarray(np.sign(x) * ((np.abs(x) + (np.int64(1) << bits) // 2) >> bits))


def rescale(x: Array, multiplier: Array, shift: Array, rounding: str) -> Array:
    """By one of the fixed-point `ROUNDINGS`."""
    x, multiplier, shift = (np.asarray(part, np.int64) for part in (x, multiplier, shift))
    if rounding == "double":
        product = high_product(x << np.maximum(shift, 0), multiplier)
        return shifted_down(product, np.maximum(-shift, 0))
    bits = 31 - shift
    if rounding == "short":
        multiplier, bits = np.minimum((multiplier + 2**15) >> 16, 2**15 - 1), bits - 16
    return np.asarray((x * multiplier + (np.int64(1) << bits) // 2) >> bits)
