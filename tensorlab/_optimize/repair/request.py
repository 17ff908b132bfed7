"""The arguments of `Model.optimize`."""

import math
from dataclasses import dataclass
from numbers import Real

from tensorlab._core.errors import ArgumentError, ArgumentTypeError, check_choice
from tensorlab._core.graph import Graph
from tensorlab._optimize.options import QuantizeOptions
from tensorlab._optimize.plan import check_goal
from tensorlab._targets import Target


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
    def byte_limit(self) -> int | None:
        return None if self.max_bytes is None else check_goal(self.max_bytes, None)[0]

    @property
    def sqnr_goal(self) -> float | None:
        return None if self.min_sqnr is None else check_goal(None, self.min_sqnr)[1]

    def check_goals(self, options: QuantizeOptions, target: Target) -> None:
        """Refuse an `allow` that could change nothing. `options` are as `like` has settled them."""
        has_goal = (self.byte_limit, self.sqnr_goal) != (None, None)
        if self.allow is None:
            return
        check_choice("allow", self.allow, ("int16", "float"))
        if not options.is_integer and (self.allow == "int16" or not has_goal):
            raise ArgumentError(
                f"allow={self.allow!r} widens the layers of a full-integer model: add "
                f"activations={next(iter(target.weights))!r}"
            )
        if self.allow == "int16" and (
            options.activations == "int16" or "int16" not in target.weights
        ):
            cause = (
                "all layers have them" if "int16" in target.weights else f"{target.title} has none"
            )
            raise ArgumentError(
                f"allow='int16' gives layers int16 activations, and {cause}: try allow='float'"
            )

    @property
    def time_limit(self) -> float:
        if (seconds := self.seconds) is None:
            return math.inf
        if isinstance(seconds, bool) or not isinstance(seconds, Real):
            raise ArgumentTypeError(f"seconds is a number, not {seconds!r}")
        if not seconds > 0:
            raise ArgumentError(f"seconds must be above 0, not {seconds}: None sets no limit")
        return float(seconds)
