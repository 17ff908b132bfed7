"""One estimator per calibration method. Each sees the samples once, and keeps a bounded state."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from tensorlab._analysis.calibration.histogram import Histogram
from tensorlab._core.dtypes import Array, DType, dtype_of
from tensorlab._core.errors import ArgumentError, check_choice


class Estimator(ABC):
    """Estimates from each sample's extremes. Maxima are negated, so both ends are treated alike."""

    needs_histograms = False

    def ranges(self, histograms: Mapping[int, Histogram]) -> tuple[Array, Array]:
        """The low and the high end for each tensor; NaN where no sample gave a number."""
        low, negated_high = self._estimate()
        return low, 0.0 - negated_high

    @abstractmethod
    def append(self, minima: Array) -> None: ...

    @abstractmethod
    def _estimate(self) -> Array: ...


class MinMax(Estimator):
    def __init__(self) -> None:
        self._least: Array = np.array(np.nan, np.float32)

    def append(self, minima: Array) -> None:
        self._least = np.fmin(self._least, minima)

    def _estimate(self) -> Array:
        return self._least


class MovingAverage(Estimator):
    """ONE's exponential average over the extremes of batches of samples."""

    _BATCH = 16

    def __init__(self, weight: float) -> None:
        self._weight = weight
        self._average: Array = np.array(np.nan, np.float32)
        self._batch: list[Array] = []

    def append(self, minima: Array) -> None:
        if len(self._batch) == self._BATCH:
            self._average, self._batch = self._estimate(), []
        self._batch.append(minima)

    def _estimate(self) -> Array:
        old, new = self._average, np.fmin.reduce(self._batch)
        mixed = (1 - self._weight) * old + self._weight * new
        return np.where(np.isnan(mixed), np.fmin(old, new), mixed)


class Percentile(Estimator):
    """ONE's percentile of the samples' extremes.

    Only the lowest `_KEPT` minima are remembered. Before the wanted rank could pass them, every
    other one is dropped, along with every other sample to come.
    """

    _KEPT = 1024

    def __init__(self, percent: float) -> None:
        self._share = 1 - percent / 100
        self._rows: list[Array] = []
        self._counts: Array = np.array(0)
        self._seen = 0
        self._stride = 1

    def append(self, minima: Array) -> None:
        self._seen += 1
        if self._seen % self._stride:
            return
        self._rows.append(minima)
        self._counts = self._counts + ~np.isnan(minima)
        if len(self._rows) == 2 * self._KEPT:
            self._rows = list(np.sort(self._rows, axis=0)[: self._KEPT].copy())
        if self._seen / self._stride * self._share > self._KEPT / 2:
            self._rows = list(np.sort(self._rows, axis=0)[: self._KEPT : 2].copy())
            self._counts = (self._counts + 1) // 2
            self._stride *= 2

    def _estimate(self) -> Array:
        ordered = np.sort(self._rows, axis=0)
        rank = np.maximum(self._counts - 1, 0)[None] * self._share
        under, over = (
            np.take_along_axis(ordered, rounded(rank).astype(int), axis=0)
            for rounded in (np.floor, np.ceil)
        )
        estimate: Array = (under + (over - under) * (rank % 1))[0].astype(np.float32)
        return estimate


class HistogramSearch(MinMax):
    needs_histograms = True

    def __init__(self, dtype: DType) -> None:
        super().__init__()
        self._dtype = dtype

    def ranges(self, histograms: Mapping[int, Histogram]) -> tuple[Array, Array]:
        best = [
            histograms[column].best_range(float(low), float(high), self._dtype)
            for column, (low, high) in enumerate(zip(*super().ranges(histograms), strict=True))
        ]
        low, high = np.array(best, np.float32).T
        return low, high


def estimator_for(method: object, activations: str | None = None) -> Estimator:
    """A new estimator for a method, which may end in its number: `percentile99.9`."""
    asked = "int8" if activations is None else dtype_of(activations).name
    wanted = check_choice("type of activations", asked, ("int8", "uint8", "int16"))
    spelled = re.fullmatch(r"(percentile|moving_average)(\d*\.?\d+)", str(method))
    name, number = (spelled[1], float(spelled[2])) if spelled else (method, None)
    match check_choice("method", name, ("minmax", "percentile", "moving_average", "histogram")):
        case "minmax":
            return MinMax()
        case "histogram":
            return HistogramSearch(dtype_of(wanted))
        case "percentile":
            return Percentile(_within(method, 99 if number is None else number, 50, 100))
        case _:
            return MovingAverage(_within(method, 0.1 if number is None else number, 0, 1))


def _within(method: object, number: float, above: float, up_to: float) -> float:
    if not above < number <= up_to:
        raise ArgumentError(f"the number in {method!r} must be above {above} and at most {up_to}")
    return number
