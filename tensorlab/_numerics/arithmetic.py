"""From ranges to scales and zero points, in each target's own arithmetic."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tensorlab._core.dtypes import Array, DType
from tensorlab._core.quantization import Quantization
from tensorlab._targets import Target
from tensorlab._targets.description import Arithmetic

DEAD_SCALE = 1e-5
"""The scale of a range that holds only zero. Any would do; this one keeps a bias precise."""

_FLOAT32 = np.finfo(np.float32)
_FLOAT16 = np.finfo(np.float16)


class Grid(NamedTuple):
    """The parameters of integer codes, an entry per range."""

    scale: Array
    zero_point: Array
    origin: Array | None
    """ONE's asymmetric codes count up from this nudged minimum, which the scale alone misses."""


class TensorGrid(NamedTuple):
    """The real values that a tensor with a single scale can take."""

    dtype: DType
    scale: float
    zero_point: int

    @classmethod
    def of_range(cls, low: float, high: float, dtype: DType, target: Target) -> "TensorGrid":
        """For an activation, which is symmetric if it has more than 8 bits."""
        grid = grid_for(low, high, dtype, dtype.bits > 8, target.arithmetic)
        return cls(dtype, float(grid.scale), int(grid.zero_point))

    @property
    def quantization(self) -> Quantization:
        return Quantization(self.scale, zero_point=self.zero_point)

    def __str__(self) -> str:
        return f"scale {self.scale:.7g} and zero point {self.zero_point}"


def round_away(values: ArrayLike) -> Array:
    """Round halves away from zero, as C does and NumPy does not. The result is float64."""
    wide = np.asarray(values, np.float64)
    return np.asarray(np.copysign(np.floor(np.abs(wide) + 0.5), wide))


def inverse(scale: ArrayLike) -> Array:
    """What ONE multiplies by where others divide by the scale."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.asarray(1 / np.asarray(scale, np.float64), np.float32)


def code_limits(dtype: DType, *, narrow: bool) -> tuple[int, int]:
    """The codes in use. A narrow range gives up the lowest, to be the same on both sides."""
    lowest, highest = dtype.limits
    return lowest + narrow, highest


def middle_code(dtype: DType) -> int:
    """The zero point of a symmetric grid: 0 for signed types, 128 for uint8."""
    return (sum(dtype.limits) + 1) // 2


def scale_floor(dtype: DType, rules: Arithmetic) -> float:
    if rules.scale_floors:
        return rules.scale_floors[dtype.bits > 8]
    return float(_FLOAT32.smallest_normal)


def bias_codes(values: Array, scale: Array, rules: Arithmetic) -> Array:
    """A bias in units of its float32 scale, as float64."""
    if rules.by_inverse:
        return round_away(values * inverse(scale))
    return round_away(values / scale.astype(np.float64))


def grid_for(
    low: ArrayLike,
    high: ArrayLike,
    dtype: DType,
    symmetric: bool,
    rules: Arithmetic,
    *,
    blocks: bool = False,
) -> Grid:
    """The grid of each finite range, once widened to hold zero. Blocks use every code."""
    low = np.minimum(np.asarray(low, np.float64), 0)
    high = np.maximum(np.asarray(high, np.float64), 0)
    lowest, highest = dtype.limits
    middle = middle_code(dtype)
    if symmetric:
        reach = highest - middle
        exact = np.maximum(high / reach, low / -(reach + blocks))
    else:
        reach = highest - lowest
        exact = (high - low) / reach
    floor = scale_floor(dtype, rules)
    if floor == _FLOAT32.smallest_normal:
        exact = np.where(exact == 0, DEAD_SCALE, exact)
    ceiling = float(_FLOAT32.max) / (reach + blocks) * (1 - 2**-22)  # the last code stays finite
    exact = np.minimum(np.maximum(exact, floor), ceiling)
    scale = np.asarray(exact, np.float32)
    if symmetric:
        return Grid(scale, np.asarray(middle, np.int64), None)
    if rules.nudges:
        steps = np.minimum(round_away(-low / exact), reach)
        origin = np.asarray(-steps * exact, np.float32)
        return Grid(scale, np.asarray(steps + lowest, np.int64), origin)
    zero_point = np.minimum(round_away(lowest - low / exact), highest)
    return Grid(scale, np.asarray(zero_point, np.int64), None)


def as_half(scale: Array, dtype: DType, *, upward: bool) -> Array:
    """Block scales rounded so that float16 holds them; those too large for it are left.

    XNNPACK keeps only bfloat16's precision of 4-bit weights' scales, so these lose that too,
    and every kernel computes with the same numbers.
    """
    dropped = 16 if dtype.bits <= 4 else 13
    carry = (1 << dropped) - 1 if upward else 1 << dropped - 1
    half = ((scale.view(np.uint32) + np.uint32(carry)) >> dropped << dropped).view(np.float32)
    if (subnormal := half < _FLOAT16.smallest_normal).any():
        unit = np.float32(_FLOAT16.smallest_subnormal)
        half[subnormal] = np.ceil(half[subnormal] / unit) * unit
    return np.where(half <= _FLOAT16.max, half, scale)


def encode(
    rows: Array,
    grid: Grid,
    dtype: DType,
    rules: Arithmetic,
    *,
    narrow: bool,
    out: Array | None = None,
) -> Array:
    """The codes of a float32 matrix with an entry of `grid` per row. NaN becomes zero."""
    from tensorlab._compute.quantize_loops import round_rows

    out = np.empty(rows.shape, dtype.numpy) if out is None else out
    lowest, highest = code_limits(dtype, narrow=narrow)
    factor, origin, shift = np.zeros((3, len(rows)), np.float32)
    factor[:] = inverse(grid.scale) if rules.by_inverse else grid.scale
    if grid.origin is None:
        shift[:] = grid.zero_point
    else:
        origin[:], shift[:] = grid.origin, dtype.limits[0]
    signed = out.view(f"i{out.itemsize}")  # unsigned codes wrap, and share the compiled loop
    round_rows(frozen(rows), factor, origin, shift, lowest, highest, not rules.by_inverse, signed)
    return out


def frozen(array: Array) -> Array:
    """A contiguous read-only view: numba would compile a loop again for any other kind."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
