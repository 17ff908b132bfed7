"""Loops over a float32 matrix in which each row shares a scale."""

import numpy as np

from tensorlab._compute.compiled import inline, kernel
from tensorlab._core.dtypes import Array

_ZERO = np.float32(0)
_ONE = np.float32(1)
_UNDER_HALF = np.float32(0.49999997)  # adding 0.5 itself would carry this very value up to 1
_SIGN = np.uint32(1 << 31)
_LANES = 64
_RUN = 4096  # the values that a float32 sum takes before it moves into a float64 one
_SUMS = frozenset({"reassoc", "contract", "nsz"})


@kernel()
def extremes(bits: Array, low: Array, high: Array) -> None:
    """Each row's range, widened to hold zero; NaN or infinity comes out if a row has one.

    All three are floats seen as uint32. As integers, the maximum is the most negative float,
    and with the sign flipped the most positive: unlike float comparisons, this vectorizes.
    """
    for row in range(bits.shape[0]):
        negative = positive = _SIGN
        for at in range(bits.shape[1]):
            negative = max(negative, bits[row, at])
            positive = max(positive, np.uint32(bits[row, at] ^ _SIGN))
        low[row] = negative
        high[row] = positive ^ _SIGN


@kernel()
def round_rows(
    rows: Array,
    factor: Array,
    origin: Array,
    shift: Array,
    lowest: int,
    highest: int,
    divide: bool,
    out: Array,
) -> None:
    """`clamp(round((x - origin) * factor) + shift)`, or `/ factor`; halves go away from zero."""
    for row in range(rows.shape[0]):
        by, start, plus = factor[row], origin[row], shift[row]
        floor, ceiling = np.float32(lowest) - plus, np.float32(highest) - plus
        whole = np.int32(plus)
        for at in range(rows.shape[1]):
            x = rows[row, at]
            x = (x if x == x else _ZERO) - start
            steps = _clamp(x / by if divide else x * by, floor, ceiling)
            out[row, at] = np.int32(steps + np.copysign(_UNDER_HALF, steps)) + whole


@kernel(fastmath=_SUMS)
def search_blocks(
    rows: Array, scale: Array, floor: Array, ceiling: Array, tries: Array, error: Array
) -> None:
    """Replace each short row's `scale` by its best multiple among `tries`, refitted.

    A block is too short to fill vector registers, so each lane takes a block of its own.
    `error` is in units of the scale that came in, squared.
    """
    count, size = rows.shape
    tile = np.zeros((size, _LANES), np.float32)
    state = np.zeros((7, _LANES), np.float32)
    low, high, rr, rq, qq = state[0], state[1], state[2], state[3], state[4]
    least, best = state[5], state[6]
    for first in range(0, count, _LANES):
        lanes = min(_LANES, count - first)
        for lane in range(lanes):
            row = first + lane
            low[lane], high[lane], least[lane], best[lane] = floor[row], ceiling[row], np.inf, _ONE
            by = _ONE / scale[row]
            for at in range(size):
                tile[at, lane] = rows[row, at] * by
        for multiple in tries:
            by = _ONE / multiple
            for lane in range(lanes):
                rr[lane] = rq[lane] = qq[lane] = _ZERO
            for at in range(size):
                for lane in range(lanes):
                    steps = tile[at, lane] * by
                    code = np.rint(_clamp(steps, low[lane], high[lane]))
                    rest = steps - code
                    rr[lane] += rest * rest
                    rq[lane] += rest * code
                    qq[lane] += code * code
            for lane in range(lanes):
                refit = rq[lane] / max(qq[lane], _ONE)
                left = (rr[lane] - refit * rq[lane]) * multiple * multiple
                best[lane] = multiple * (_ONE + refit) if left < least[lane] else best[lane]
                least[lane] = min(least[lane], left)
        for lane in range(lanes):
            scale[first + lane] *= best[lane]
            error[first + lane] = least[lane]


@kernel(fastmath=_SUMS)
def search_rows(
    rows: Array, scale: Array, floor: Array, ceiling: Array, tries: Array, error: Array
) -> None:
    """`search_blocks` for long rows."""
    for row in range(rows.shape[0]):
        least, best = np.float64(np.inf), np.float64(1)
        low, high = floor[row], ceiling[row]
        for multiple in tries:
            by = _ONE / (multiple * scale[row])
            all_rr = all_rq = all_qq = np.float64(0)
            for first in range(0, rows.shape[1], _RUN):
                run = rows[row, first : first + _RUN]
                rr = rq = qq = _ZERO
                for at in range(run.size):
                    steps = run[at] * by
                    code = np.rint(_clamp(steps, low, high))
                    rr += (steps - code) * (steps - code)
                    rq += (steps - code) * code
                    qq += code * code
                all_rr, all_rq, all_qq = all_rr + rr, all_rq + rq, all_qq + qq
            refit = all_rq / max(all_qq, 1.0)
            left = (all_rr - refit * all_rq) * multiple * multiple
            if left < least:
                least, best = left, multiple * (1 + refit)
        scale[row] *= best
        error[row] = least


@kernel(fastmath=_SUMS)
def error_sums(values: Array, reference: Array, sums: Array) -> None:
    """For each row, the fields of `ErrorSums` up to `largest`, over pairs of finite values."""
    for row in range(values.shape[0]):
        count = signal = energy = product = noise = absolute = 0.0
        largest = np.int64(0)  # a float's bits, as in `extremes`
        for at in range(values.shape[1]):
            x, r = np.float64(values[row, at]), np.float64(reference[row, at])
            finite = (abs(x) < np.inf) & (abs(r) < np.inf)
            x, r = (x, r) if finite else (np.float64(0), np.float64(0))
            count += finite
            signal += r * r
            energy += x * x
            product += x * r
            noise += (x - r) * (x - r)
            absolute += abs(x - r)
            largest = np.maximum(largest, np.float64(abs(x - r)).view(np.int64))
        sums[0, row], sums[1, row], sums[2, row], sums[3, row] = count, signal, energy, product
        sums[4, row], sums[5, row] = noise, absolute
        sums[6, row] = np.int64(largest).view(np.float64)


@inline
def _clamp(value: np.float32, low: np.float32, high: np.float32) -> np.float32:
    value = value if value > low else low
    return value if value < high else high
