"""Means and deviations of float64 values whose squares float64 cannot hold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorlab._analysis.summaries import FIELDS, StatsRequest, summarize
from tensorlab._core.data import BoxValues
from tensorlab._core.dtypes import Array
from tensorlab._core.storage import Box

_SAFE_EXPONENT = 400


def remeasure_extremes(requests: Sequence[StatsRequest], measures: dict[str, Array]) -> None:
    """Correct `mean` and `std` where the values are huge or tiny, by scaling them to about 1."""
    peaks = np.nan_to_num(np.maximum(abs(measures["min"]), abs(measures["max"])))
    exponents = np.frexp(peaks)[1]
    if not (extreme := np.flatnonzero(abs(exponents) > _SAFE_EXPONENT)).size:
        return
    ends = np.cumsum([request.rows for request in requests])
    for at in np.unique(np.searchsorted(ends, extreme, side="right")):
        request = requests[at]
        rows = slice(ends[at] - request.rows, ends[at])
        scaled = replace(request.data, values=_Scaled(request, exponents[rows]))
        field = dict(zip(FIELDS, summarize([request._replace(data=scaled)]).T, strict=True))
        count = np.where(field["finite"] > 0, field["finite"], np.nan)
        mean = np.where(field["finite"] > 0, field["mean"], np.nan)
        measures["mean"][rows] = np.ldexp(mean, exponents[rows])
        measures["std"][rows] = np.ldexp(np.sqrt(field["spread"].clip(0) / count), exponents[rows])


class _Scaled(BoxValues):
    """Each row's values, divided exactly by a power of two."""

    def __init__(self, request: StatsRequest, exponents: Array) -> None:
        super().__init__(request.data.shape, request.data.dtype)
        self._data = request.data
        along = [-1 if at == request.axis else 1 for at in range(len(self.shape))]
        self._exponents = np.broadcast_to(exponents.reshape(along), self.shape)

    def compute(self, box: Box) -> Array:
        return np.asarray(np.ldexp(self._data.stored(box), -self._exponents[box]))
