"""The reducer of calibration, which boils each activation down to a few numbers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from tensorlab._analysis.calibration.histogram import Histogram
from tensorlab._analysis.calibration.methods import Estimator
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Key
from tensorlab._numerics.fitting import MASK


class RangeObserver:
    """Appends each sample's minima and negated maxima to `extremes`, with a column for each key.

    Estimators depend on the order of the samples, so a worker only keeps those in a list.
    """

    def __init__(
        self, keys: Sequence[Key], extremes: Estimator | list[Array], has_histograms: bool
    ) -> None:
        self._keys, self._extremes = keys, extremes
        self.infinite, self.nans = np.zeros((2, len(keys)), bool)
        self._has_histograms = has_histograms
        self.histograms: defaultdict[int, Histogram] = defaultdict(Histogram)

    def add(self, tensors: Mapping[Key, TensorData]) -> None:
        ends = np.empty((2, len(self._keys)), np.float32)
        for column, key in enumerate(self._keys):
            values = tensors[key].real().reshape(-1)
            least, most = _extremes(values)
            if not (-MASK <= least <= most <= MASK):
                size = np.abs(values)
                self.infinite[column] |= (size > MASK).any()
                self.nans[column] |= np.isnan(size).any()
                values = values[size <= MASK]
                least, most = _extremes(values)
            ends[0, column], ends[1, column] = least, -most
            if self._has_histograms and values.size:
                self.histograms[column].merge(Histogram.of(values, max(-least, most)))
        self._extremes.append(ends)

    def empty(self) -> Self:
        return type(self)(self._keys, [], self._has_histograms)

    def merge(self, later: Self) -> None:
        assert isinstance(later._extremes, list)
        for ends in later._extremes:
            self._extremes.append(ends)
        self.infinite |= later.infinite
        self.nans |= later.nans
        for column, part in later.histograms.items():
            self.histograms[column].merge(part)


def _extremes(values: Array) -> tuple[float, float]:
    return (float(values.min()), float(values.max())) if values.size else (np.nan, np.nan)
