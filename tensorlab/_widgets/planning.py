"""Blame and the plan: measure the baseline's weights once, then choose by budget."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tensorlab._core.errors import ArgumentError
from tensorlab._core.schemes import Scheme
from tensorlab._render.formatting import format_bytes
from tensorlab._widgets.events import Events
from tensorlab._widgets.history import call
from tensorlab._widgets.jobs import Jobs
from tensorlab._widgets.measurements import Measurements

_ANY_SIZE = 1 << 62  # a plan needs a goal, although its frontier does not depend on it


class Planning:
    def __init__(self, events: Events, measurements: Measurements, jobs: Jobs) -> None:
        self.schemes: list[str] | None = None
        """Those to try; None for the target's usual ones."""
        self._budget: int | None = None
        self._events, self._measurements, self._jobs = events, measurements, jobs

    def set_schemes(self, text: str) -> None:
        words = text.replace(",", " ").split()
        self.schemes = [str(Scheme.parse(word)) for word in words] or None

    def measure(self) -> None:
        """Find each weight's effect on the output, and the frontier that follows from them."""
        data, baseline = self._measurements.require_data(), self._measurements.baseline
        schemes = self.schemes

        def work() -> dict[str, Any]:
            measured = baseline.model.sensitivity(data.given, schemes=schemes)
            return {
                "sensitivity": measured,
                "frontier": baseline.model.plan(
                    data.given, max_bytes=_ANY_SIZE, sensitivity=measured
                ).frontier,
                "code": call(f"{baseline.variable}.sensitivity", data.code, schemes=schemes),
            }

        self._measurements.measure("blame", "Measuring each weight", work)

    @property
    def sensitivity(self) -> pd.DataFrame | None:
        return (self._measurements.result("blame") or {}).get("sensitivity")

    @property
    def frontier(self) -> pd.DataFrame | None:
        return (self._measurements.result("blame") or {}).get("frontier")

    @property
    def budget(self) -> int:
        """In bytes, within the frontier."""
        if self.frontier is None:
            raise ArgumentError("there is no frontier to choose from yet: press Measure")
        sizes = self.frontier["nbytes"]
        wanted = sizes.median() if self._budget is None else self._budget
        return int(np.clip(wanted, sizes.min(), sizes.max()))

    def set_budget(self, nbytes: float) -> None:
        self._budget = round(nbytes)
        self._events.changed("budget")

    def apply(self, adopt: Callable[..., None]) -> None:
        """Solve for the budget, check the plan by running it, and `adopt` the model."""
        budget, measured = self.budget, self._measurements.result("blame")
        data, baseline = self._measurements.require_data(), self._measurements.baseline
        planned = call(
            f"{baseline.variable}.plan", data.code, max_bytes=budget, sensitivity=measured["code"]
        )
        expression = call(f"{baseline.variable}.quantize", planned)

        def work() -> tuple[Any, Any]:
            plan = baseline.model.plan(
                data.given, max_bytes=budget, sensitivity=measured["sensitivity"]
            )
            return plan, baseline.model.quantize(plan)

        def finish(result: tuple[Any, Any]) -> None:
            plan, model = result
            outcome = f"{plan.measured:.1f} dB measured, {plan.predicted:.1f} dB predicted"
            counts = plan.table["scheme"].str.partition("/")[0].value_counts()
            mix = ", ".join(f"{count} {dtype or 'unchanged'}" for dtype, count in counts.items())
            title = f"Planned {format_bytes(plan.nbytes)} ({mix}): {outcome}"
            adopt(model, expression, title, baseline)

        self._jobs.start("Planning", work, finish)
