"""Loops that carry gradients back through sliding windows, and that sum them by value."""

from tensorlab._compute.compiled import kernel
from tensorlab._core.dtypes import Array


@kernel()
def scatter(patches: Array, taps: Array, out: Array) -> None:
    """Add each tap of each patch to the row of `out` that it was read from."""
    for position in range(taps.shape[0]):
        for tap in range(taps.shape[1]):
            source, row = patches[position, tap], out[taps[position, tap]]
            for channel in range(row.size):
                row[channel] += source[channel]


@kernel(fastmath=frozenset({"contract"}))
def scatter_weighted(rows: Array, weights: Array, taps: Array, out: Array) -> None:
    """`scatter` for the patches `rows[position] * weights[tap]`, which are never held."""
    for position in range(taps.shape[0]):
        source = rows[position]
        for tap in range(taps.shape[1]):
            weight, row = weights[tap], out[taps[position, tap]]
            for channel in range(row.size):
                row[channel] += source[channel] * weight[channel]


@kernel()
def bin_gradients(values: Array, gradients: Array, low: float, high: float, sums: Array) -> float:
    """Add g, g*x, g*g, g*g*x, g*g*x*x and 1 to the bin of each value x, which is in bins.

    Return the sum of (g*e)**2, where e is the error of rounding x to 256 levels from `low` to
    `high`. Zeros are left out, as every grid holds them exactly.
    """
    bins, rounding = len(sums), 0.0
    density, step, levels = bins / (high - low), bins / 255, 255 / bins
    for at in range(values.size):
        value, gradient = values[at], gradients[at]
        if value != 0 and value == value:
            place = min(max((value - low) * density, 0.0), bins)
            row, moment = sums[min(int(place), bins - 1)], gradient * place
            row[0] += gradient
            row[1] += moment
            row[2] += gradient * gradient
            row[3] += gradient * moment
            row[4] += moment * moment
            row[5] += 1
            rounding += (gradient * (place - int(place * levels + 0.5) * step)) ** 2
    return rounding
