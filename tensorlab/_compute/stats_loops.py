"""Fused loops that read each value once and add it to a running summary.

A summary is a float64 row with the fields of `summaries.FIELDS`, and starts as zeros. It keeps the
mean and the squared deviations from it, never raw squares, so that merging loses no digits.
"""

import numpy as np

from tensorlab._compute.compiled import inline, kernel
from tensorlab._core.dtypes import Array

_FINITE, _MIN, _MAX, _MEAN, _SPREAD, _ZEROS, _NANS, _INFS = range(8)
_RUN = 4096  # values that stay in the nearest cache from one loop to the next


@inline
def _add(total: Array, count: float, low: float, high: float, mean: float, spread: float) -> None:
    """Chan's formula for joining two sets of values."""
    before = total[_FINITE]
    if before:
        share, gap = count / (before + count), mean - total[_MEAN]
        low, high = min(low, total[_MIN]), max(high, total[_MAX])
        mean = total[_MEAN] + gap * share
        spread += total[_SPREAD] + gap * gap * before * share
    total[_FINITE] = before + count
    total[_MIN], total[_MAX], total[_MEAN], total[_SPREAD] = low, high, mean, spread


@kernel()
def merge(parts: Array, totals: Array) -> None:
    """Add each summary of `parts` to the same row of `totals`."""
    for row in range(parts.shape[0]):
        part, total = parts[row], totals[row]
        if part[_FINITE]:
            _add(total, part[_FINITE], part[_MIN], part[_MAX], part[_MEAN], part[_SPREAD])
        for field in range(_ZEROS, _INFS + 1):
            total[field] += part[field]


@kernel(fastmath=frozenset({"reassoc", "contract"}))
def add_floats(rows: Array, bits: Array, ends: Array, end_bits: Array, totals: Array) -> int:
    """Add each row to its summary. Rows with NaN or infinity are left out, and counted.

    `bits` is `rows` seen as unsigned integers, and `end_bits` the two-element scratch `ends` seen
    as signed ones. A float minimum only vectorizes where NaN is ruled out, so extremes are found
    among the bits, in a loop of their own: beside float64 sums they would get half the lanes.
    """
    word, signed = bits.dtype.type, end_bits.dtype.type
    negative_zero = signed(np.iinfo(signed).min)
    count, left_out = rows.shape[1], 0
    for row in range(rows.shape[0]):
        origin = np.float64(rows[row, 0])  # sums taken around a member do not cancel
        linear, squares, zeros = np.float64(0), np.float64(0), 0
        least = most = bits[row, 0]
        signed_least = signed_most = signed(least)
        for first in range(0, count, _RUN):
            values, words = rows[row, first : first + _RUN], bits[row, first : first + _RUN]
            for at in range(values.size):
                step = np.float64(values[at]) - origin
                linear += step
                squares += step * step
            for at in range(words.size):
                raw = words[at]
                least, most = min(least, raw), max(most, raw)
                signed_least = min(signed_least, signed(raw))
                signed_most = max(signed_most, signed(raw))
            if least == word(0) or signed_least == negative_zero:
                found = np.int32(0)
                for at in range(words.size):
                    found = np.int32(found + (word(words[at] + words[at]) == word(0)))
                zeros += int(found)
        # Unsigned, the largest is the most negative float. Signed, the least is nearest to zero.
        end_bits[0] = signed(most) if signed_least < 0 else signed_least
        end_bits[1] = signed_most if signed_most >= 0 else signed_least
        if ends[0] > -np.inf and ends[1] < np.inf:
            drift = linear / count
            spread = squares - linear * drift if squares < np.inf else np.inf
            _add(totals[row], count, float(ends[0]), float(ends[1]), origin + drift, spread)
            totals[row, _ZEROS] += zeros
        else:
            left_out += 1
    return left_out


@kernel()
def add_codes(rows: Array, scales: Array, zero_points: Array, totals: Array) -> None:
    """Add the real values of integers of up to 16 bits, with a finite scale for each row.

    The rows are dealt out to the summaries in equal, consecutive shares. Sums are exact.
    """
    count, share = rows.shape[1], rows.shape[0] // totals.shape[0]
    for row in range(rows.shape[0]):
        scale, zero_point = scales[row], zero_points[row]
        low = high = origin = rows[row, 0]
        linear, squares, zeros = np.int64(0), np.int64(0), 0
        for at in range(count):
            code = rows[row, at]
            low, high = min(low, code), max(high, code)
            zeros += code == zero_point
            step = np.int64(code) - np.int64(origin)
            linear += step
            squares += step * step
        drift = linear / count
        first, last = (low - zero_point) * scale, (high - zero_point) * scale
        mean = (origin - zero_point + drift) * scale
        spread = (squares - linear * drift) * scale * scale
        total = totals[row // share]
        _add(total, count, min(first, last), max(first, last), mean, spread)
        total[_ZEROS] += zeros if scale else count


@kernel()
def column_moments(rows: Array, out: Array) -> None:
    """Fill `out` with each column's minimum, maximum, sum and sum of squares."""
    low, high, total, squares = out[0], out[1], out[2], out[3]
    low[:], high[:], total[:], squares[:] = np.inf, -np.inf, 0, 0
    for at in range(rows.shape[0]):
        row = rows[at]
        for column in range(row.size):
            value = row[column]
            low[column], high[column] = min(low[column], value), max(high[column], value)
            total[column] += value
            squares[column] += value * value
