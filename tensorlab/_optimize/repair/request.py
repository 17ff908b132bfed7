"""The arguments of `Model.optimize`."""

import math
from dataclasses import dataclass
from numbers import Real

from tensorlab._core.errors import ArgumentError, ArgumentTypeError
from tensorlab._core.graph import Graph
from tensorlab._optimize.options import QuantizeOptions


@dataclass(frozen=True)
class OptimizeRequest:
    options: QuantizeOptions
    """Those that `quantize` takes too."""
    like: Graph | None = None
    allow: str | None = None
    max_bytes: float | None = None
    min_sqnr: float | None = None
    metric: object = "sqnr"
    seconds: float | None = None

    @property
    def time_limit(self) -> float:
        if (seconds := self.seconds) is None:
            return math.inf
        if isinstance(seconds, bool) or not isinstance(seconds, Real):
            raise ArgumentTypeError(f"seconds is a number, not {seconds!r}")
        if not seconds > 0:
            raise ArgumentError(f"seconds must be above 0, not {seconds}: None sets no limit")
        return float(seconds)
