"""The loop that compares two activations, which must keep up with the model that made them."""

import numpy as np

from tensorlab._compute.compiled import kernel
from tensorlab._core.dtypes import Array

_RUN = 2048
"""So many values are summed in float32, which vectorizes, before the sums go to float64."""


@kernel(fastmath=frozenset({"reassoc", "contract"}))
def compare_values(stored: Array, reference: Array, grid: Array, row: Array) -> None:
    """Fill `row` with the fields of `ErrorSums`.

    `grid` is the scale and zero point of `stored`, the codes at and beyond which a value may be
    clipped, and the ends that the reference is clamped to. NaN and infinity spoil the sums.
    """
    scale, zero_point, lowest, highest, floor, ceiling = grid
    half_step, largest, clipped = np.float32(0.501) * scale, np.int32(0), 0
    row[:] = 0
    for start in range(0, stored.size, _RUN):
        codes, wanted = stored[start : start + _RUN], reference[start : start + _RUN]
        signal = energy = product = noise = absolute = np.float32(0)
        beyond = np.int32(0)
        for at in range(codes.size):
            code, r = np.float32(codes[at]), np.float32(wanted[at])
            r = floor if r < floor else r
            r = np.float32(ceiling if r > ceiling else r)
            x = (code - zero_point) * scale
            error = np.float32(r - x)
            signal += r * r
            energy += x * x
            product += x * r
            noise += error * error
            absolute += abs(error)
            above, below = error > half_step, error < -half_step
            beyond = np.int32(beyond + ((above & (code >= highest)) | (below & (code <= lowest))))
            # A float maximum does not vectorize, but that of the bits does.
            largest = max(largest, np.float32(abs(error)).view(np.int32))
        row[1] += signal
        row[2] += energy
        row[3] += product
        row[4] += noise
        row[5] += absolute
        clipped += int(beyond)
    row[0], row[6], row[7] = stored.size, np.int32(largest).view(np.float32), clipped
