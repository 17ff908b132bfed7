"""The methods that give up a few extreme values for a finer grid."""

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.schemes import Scheme, stored_type
from tensorlab._numerics.arithmetic import Grid, code_limits, frozen, scale_floor
from tensorlab._targets.description import Arithmetic

_LONGEST_BLOCK = 128
_BLOCK_TRIES = 20
_ROW_TRIES = (np.geomspace(1, 0.02, 21), np.linspace(0.91, 1.09, 13))  # coarse, then fine


def percentile_range(
    rows: Array, low: Array, high: Array, percentile: float, symmetric: bool
) -> tuple[Array, Array]:
    """Each row's range without its tails; the full range where nothing but zero would be left."""
    if symmetric:
        inner_high = np.percentile(np.abs(rows), percentile, axis=1, overwrite_input=True)
        inner_low = -inner_high
    else:
        inner_low, inner_high = np.percentile(rows, [100 - percentile, percentile], axis=1)
    empty = (inner_low == 0) & (inner_high == 0)
    return np.where(empty, low, inner_low), np.where(empty, high, inner_high)


def least_squares(rows: Array, minmax: Grid, scheme: Scheme, rules: Arithmetic) -> Grid:
    """The grid with the least squared error, among multiples of the min-max scale, refitted."""
    dtype = stored_type(scheme)
    zero_point = minmax.zero_point
    scale, error = _search(rows, minmax.scale, zero_point, scheme)
    for nudge in () if scheme.symmetric else (-1, 1):
        other_zero = np.clip(minmax.zero_point + nudge, *dtype.limits)
        other_scale, other_error = _search(rows, minmax.scale, other_zero, scheme)
        better = other_error < error
        scale = np.where(better, other_scale, scale)
        zero_point = np.where(better, other_zero, zero_point)
        error = np.minimum(error, other_error)
    ceiling = np.maximum(minmax.scale, np.finfo(np.float32).max / 2**dtype.bits)
    return Grid(np.clip(scale, scale_floor(dtype, rules), ceiling), zero_point, None)


def _search(rows: Array, start: Array, zero_point: Array, scheme: Scheme) -> tuple[Array, Array]:
    """Each row's best scale for this zero point, and its error in units of `start` squared."""
    from tensorlab._compute.quantize_loops import search_blocks, search_rows

    dtype = stored_type(scheme)
    lowest, highest = code_limits(dtype, narrow=scheme.symmetric and not scheme.block_size)
    scale, floor, ceiling, error = np.empty((4, len(rows)), np.float32)
    scale[:], floor[:], ceiling[:] = start, lowest - zero_point, highest - zero_point
    if rows.shape[1] <= _LONGEST_BLOCK:
        search_blocks(frozen(rows), scale, floor, ceiling, _block_tries(dtype.bits), error)
        return scale, error
    for tries in _ROW_TRIES:
        unit = scale / start
        search_rows(frozen(rows), scale, floor, ceiling, tries.astype(np.float32), error)
    with np.errstate(invalid="ignore"):  # a mask's scale can overflow, and is clipped later
        return scale, error * unit**2


def _block_tries(bits: int) -> Array:
    """Multiples that move the last code by two steps at most: a few values have no long tail."""
    half_range = 1 << bits - 1
    tries = np.linspace(max(0.3, 1 - 1.6 / half_range), 1 + 1.4 / half_range, _BLOCK_TRIES - 1)
    return np.array([1, *tries], np.float32)
