"""The errors of one pair of tensors, in a form that adds up over samples."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tensorlab._compute.threads import stream
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.quantization import parameters_at
from tensorlab._core.storage import Box, boxes
from tensorlab._numerics.error import ErrorSums, error_sums

RANGE_FLOOR = 1e-6  # visq's, so that a flat tensor divides by something


@dataclass(frozen=True)
class Distance:
    """How far some values are from their reference."""

    sums: ErrorSums = field(default_factory=ErrorSums.zero)
    nonfinite: int = 0
    """Places where one side has NaN or an infinity, and the other does not have the same."""

    def __add__(self, other: "Distance") -> "Distance":
        return Distance(self.sums + other.sums, self.nonfinite + other.nonfinite)

    def metrics(self) -> dict[str, float]:
        """The sums leave such places out, and would call a tensor of NaN perfect."""
        lost = {"sqnr": -math.inf, "max_error": math.inf} if self.nonfinite else {}
        return self.sums.metrics() | lost


class Mean(NamedTuple):
    """Of one number for each sample, with the extremes that visq's colours need."""

    total: float = 0.0
    size: int = 0
    low: float = math.inf
    high: float = -math.inf

    @classmethod
    def of(cls, value: float) -> "Mean":
        return cls() if math.isnan(value) else cls(value, 1, value, value)

    @property
    def value(self) -> float:
        return self.total / self.size if self.size else math.nan

    def merged(self, other: "Mean") -> "Mean":
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Mean(self.total + other.total, self.size + other.size, low, high)


@dataclass(frozen=True)
class PairErrors:
    """Everything measured about a pair. `+` merges two samples."""

    whole: Distance | None = None
    added: Distance | None = None
    inherited: Distance | None = None
    means: dict[str, Mean] = field(default_factory=dict)
    """`mpeir`, `mse`, `tae`, `steps` (squared, in quantization steps) and `top1`."""
    peak: float = 0.0
    """The largest magnitude in the reference."""
    rounding: float = 0.0
    """The error that quantization alone explains: at least the coarsest step on either side."""
    note: str = ""

    def __add__(self, other: "PairErrors") -> "PairErrors":
        def both(one: Distance | None, two: Distance | None) -> Distance | None:
            return one + two if one and two else one or two

        names = self.means | other.means
        return PairErrors(
            both(self.whole, other.whole),
            both(self.added, other.added),
            both(self.inherited, other.inherited),
            {name: self.mean(name).merged(other.mean(name)) for name in names},
            max(self.peak, other.peak),
            max(self.rounding, other.rounding),
            self.note or other.note,
        )

    def mean(self, name: str) -> Mean:
        return self.means.get(name, Mean())


def distance(values: TensorData, reference: TensorData) -> Distance:
    sums = error_sums(values, reference)
    if not sums.metrics()["skipped"]:
        return Distance(sums)

    def disagreements(box: Box) -> int:
        one, other = values.real(box), reference.real(box)
        is_same = (one == other) | (np.isnan(one) & np.isnan(other))
        return int(np.count_nonzero(~is_same & ~(np.isfinite(one) & np.isfinite(other))))

    return Distance(sums, sum(stream(disagreements, boxes(values.shape))))


def measure(a: TensorData, b: TensorData, *, is_output: bool = False) -> PairErrors:
    """One sample of two tensors of the same shape; `a` is the reference."""
    if not (a.dtype.is_numeric and b.dtype.is_numeric):
        is_equal = np.array_equal(a.stored(), b.stored())
        return PairErrors(note="" if is_equal else f"the {a.dtype} values differ")
    whole = distance(b, a)
    found = whole.sums.metrics()
    low, high = _extremes(a)
    means = {
        "mpeir": found["max_error"] / (high - low + RANGE_FLOOR),
        "mse": found["mse"],
        "tae": found["mae"] * (a.count - found["skipped"]),
        "steps": _squared_steps(a, b, found["mse"]),
        "top1": _top1(a, b) if is_output else math.nan,
    }
    return PairErrors(
        whole,
        means={name: Mean.of(value) for name, value in means.items()},
        peak=max(-low, high),
        rounding=max(map(_largest_step, (a, b))),
    )


def _extremes(data: TensorData) -> tuple[float, float]:
    def of_box(box: Box) -> Array:
        real = data.real(box)
        if np.isfinite(ends := [real.min(), real.max()]).all():
            return np.array(ends, float)
        finite = real[np.isfinite(real)]
        return np.array([finite.min(), finite.max()] if finite.size else [], float)

    ends = np.concatenate([np.empty(0), *stream(of_box, boxes(data.shape))])
    return (float(ends.min()), float(ends.max())) if ends.size else (0.0, 0.0)


def _largest_step(data: TensorData) -> float:
    return float(np.abs(data.quantization.scale).max(initial=0)) if data.quantization else 0.0


def _squared_steps(a: TensorData, b: TensorData, mse: float) -> float:
    """The mean squared error with each value's own scale as the unit; NaN without scales."""
    grid = b.quantization or a.quantization
    if grid is None or not a.count:
        return math.nan
    if grid.granularity == "tensor":
        return mse / float(grid.scale) ** 2 if grid.scale else math.nan

    def of_box(box: Box) -> float:
        with np.errstate(all="ignore"):
            steps = (b.real(box) - a.real(box)) / parameters_at(grid, box)[0]
            return float(np.square(steps).sum(where=np.isfinite(steps), dtype=float))

    return sum(stream(of_box, boxes(a.shape))) / a.count


def _top1(a: TensorData, b: TensorData) -> float:
    """How often both pick the same class. Plain integers are taken for classes already picked."""
    if not a.count:
        return math.nan
    if a.dtype.kind != "float" and a.quantization is None:
        return float(np.mean(a.real() == b.real()))
    axis = a.dims.index("C") if "C" in a.dims else -1
    if not a.shape or a.shape[axis] < 2:
        return math.nan
    return float(np.mean(a.real().argmax(axis) == b.real().argmax(axis)))
