"""Moving weights that lie on a grid already to another type, with as little loss as can be."""

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import DTYPES, Array, TargetName
from tensorlab._core.quantization import Quantization
from tensorlab._core.schemes import Scheme
from tensorlab._numerics.arithmetic import round_away
from tensorlab._numerics.tensor import quantize_with

_STRETCHES = np.linspace(1, 1.5, 256)[:, None]


def recode(
    data: TensorData, old: Quantization, scheme: Scheme, axis: int | None, target: TargetName
) -> tuple[TensorData, float] | None:
    """The codes on the old scales wherever they fit, and the share of channels where they do not.

    A symmetric type holds only half of what an asymmetric one reaches on one side. None means that
    the old grid is no help: it is too fine for the type, or runs along another axis.
    """
    dtype = DTYPES[scheme.dtype]
    axis = axis % len(data.shape) if axis is not None and scheme.granularity == "channel" else None
    if old.axis not in (None, axis):
        return None
    count = 1 if axis is None else data.shape[axis]
    scale = np.broadcast_to(old.scale, count).astype(np.float64)
    rows = np.moveaxis(data.real(), axis or 0, 0).reshape(count, -1)
    steps = round_away(rows / scale[:, None])
    low, high = steps.min(axis=1, initial=0), steps.max(axis=1, initial=0)
    lowest, highest = dtype.limits
    if not (high - low <= highest - lowest).all():
        return None
    beyond = np.flatnonzero(np.maximum(high, -low) > highest) if scheme.symmetric else np.arange(0)
    for row in beyond:
        scale[row] *= _best_stretch(steps[row], highest)
    zero_point = np.zeros(count) if scheme.symmetric else lowest - low
    new = Quantization(scale, zero_point=zero_point, axis=axis)
    codes = quantize_with(data, dtype, new, target, narrow=bool(scheme.symmetric))
    return codes, len(beyond) / count


def _best_stretch(steps: Array, highest: int) -> float:
    """Inputs are mostly positive, so errors that add up count as well as their sizes."""
    values, counts = np.unique(steps, return_counts=True)
    stretches = np.abs(values).max() / highest * _STRETCHES
    errors = round_away(values / stretches) * stretches - values
    return float(stretches[np.argmin(errors**2 @ counts + (errors @ counts) ** 2), 0])
