"""Sensitivity and the plan: measure the baseline's weights once, then choose by budget."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from tensorlab._analysis.sensitivity.job import held_out_count
from tensorlab._api.model import Model
from tensorlab._api.plan import Plan
from tensorlab._core.errors import ArgumentError, UnsupportedError
from tensorlab._core.schemes import Scheme
from tensorlab._numerics.gptq import is_compensated
from tensorlab._optimize.plan.sizes import file_size
from tensorlab._widgets.budgets import parse_bytes
from tensorlab._widgets.code import Code, call
from tensorlab._widgets.edits import Edit
from tensorlab._widgets.events import Message
from tensorlab._widgets.history import Version
from tensorlab._widgets.jobs import Measurement
from tensorlab._widgets.outcomes import is_same_model, weights_outcome

if TYPE_CHECKING:
    from tensorlab._widgets.state import InspectorState

_ANY_SIZE = 1 << 62  # a plan needs a goal, although its frontier does not depend on it


class Effects(NamedTuple):
    sensitivity: pd.DataFrame
    code: Code
    frontier: pd.DataFrame | None
    obstacle: str
    """Why there is no frontier: a scheme can be measured although no file can hold it."""
    basis: str
    """What the figures rest on, if that is less than all samples and the float model."""


class Planning:
    def __init__(self, state: "InspectorState") -> None:
        self.schemes: list[str] | None = None
        """Those to try; None for the target's usual ones."""
        self.typed_schemes = ""
        self._state = state
        self._budget: int | None = None

        def about() -> object:
            sources, editing = state.sources, state.editing
            asked = self.schemes, editing.types.activations, editing.target
            return sources.data, sources.baseline, *asked

        self.effects: Measurement[Effects] = Measurement(state.jobs, "Measuring each weight", about)

    def set_schemes(self, text: str) -> None:
        words = text.replace(",", " ").split()
        self.schemes = [str(Scheme.parse(word)) for word in words] or None
        self.typed_schemes = text
        self._state.forget_failure()
        self._state.changed("measurements")

    def measure(self) -> None:
        """Find each weight's effect on the output, and the frontier that follows from them."""
        data, (baseline, options) = self._state.sources.require_data(), self._source()
        model, schemes, basis = baseline.model, self.schemes, ""
        code = call(f"{baseline.variable}.sensitivity", data.code, schemes=schemes, **options)
        if any(is_compensated(Scheme.parse(scheme)) for scheme in schemes or ()):
            count = held_out_count(data.count)
            basis = f"on {count:,} of the {data.count:,} samples; gptq learned from the others"

        if baseline is not self._state.sources.baseline:
            basis = f"{basis} against its own rounded weights, for want of a reference".strip()

        def work() -> Effects:
            table = model.sensitivity(data.given, schemes=schemes, **options)
            try:
                plan = model.plan(data.given, max_bytes=_ANY_SIZE, sensitivity=table, **options)
            except UnsupportedError as error:
                return Effects(table, code, None, str(error), basis)
            return Effects(table, code, plan.frontier, "", basis)

        self.effects.start(work, then=lambda: self._state.note_look(code, baseline))

    def _source(self) -> tuple[Version, dict[str, Any]]:
        baseline, target = self._state.editing.float_model()
        return baseline, {"activations": self._state.editing.types.activations, **target}

    @property
    def frontier(self) -> pd.DataFrame | None:
        return effects.frontier if (effects := self.effects.result) else None

    @property
    def budget(self) -> int:
        """In bytes."""
        sizes = self._sizes()
        return max(int(sizes.min()), self._budget or int(sizes.median()))

    def _sizes(self) -> "pd.Series[int]":
        if self.frontier is None:
            raise ArgumentError("there is no frontier to choose from yet: press Measure")
        return self.frontier["nbytes"]

    def slide_budget(self, nbytes: float) -> None:
        """A round number, so that `300 kB` on the chart is 300,000 bytes."""
        sizes = self._sizes()
        self._set_budget(int(np.clip(float(f"{nbytes:.3g}"), sizes.min(), sizes.max())))

    def type_budget(self, text: str) -> None:
        nbytes = parse_bytes(text)
        if self.frontier is not None and nbytes < (least := self._sizes().min()):
            raise ArgumentError(f"the smallest file with these schemes takes {least:,} bytes")
        self._set_budget(nbytes)

    def _set_budget(self, nbytes: int) -> None:
        self._budget = nbytes
        self._state.entries.forget("Budget")
        self._state.forget_failure()
        self._state.changed("budget")

    def apply(self) -> None:
        """Solve for the budget, check the plan by running it, and make that the working copy."""
        state = self._state
        data, (baseline, options) = state.sources.require_data(), self._source()
        budget, effects, before = self.budget, self.effects.result, state.history.current
        assert effects
        types, format = state.editing.types, state.writing.format
        edges: dict[str, Any] = {"input_type": types.input_type, "output_type": types.output_type}
        recalibrates = any(edges.values())  # otherwise the model that was verified is the result

        def build(max_bytes: int) -> tuple[Plan, Model]:
            table = effects.sensitivity
            plan = baseline.model.plan(
                data.given, max_bytes=max_bytes, sensitivity=table, **options
            )
            again = data.given if recalibrates else None
            return plan, baseline.model.quantize(plan, **edges, data=again)

        def work() -> tuple[Plan, Edit, int, bool]:
            plan, model = build(max_bytes := budget)
            # A plan is sized for its target. Another format, or other inputs, can take more.
            while (size := file_size(model._graph, format)) > budget:
                plan, model = build(max_bytes := int(plan.nbytes or 0) - (size - budget))
            arguments = {"max_bytes": max_bytes, "sensitivity": effects.code, **options}
            planned = call(f"{baseline.variable}.plan", data.code, **arguments)
            again = data.code if recalibrates else None
            expression = call(f"{baseline.variable}.quantize", planned, **edges, data=again)
            # A weight that the plan leaves in float32 is no exception to it.
            changes = (row for row in model._changes if not row.reason.endswith("float32 already"))
            edit = Edit(model, expression, (baseline,), tuple(changes))
            return plan, edit, size, is_same_model(before.graph, edit)

        def finish(result: tuple[Plan, Edit, int, bool]) -> None:
            plan, edit, size, is_same = result
            figures = f"{plan.predicted:.1f} dB predicted, {plan.measured:.1f} dB measured"
            outcome = f"{size:,} bytes as .{format}, within {budget:,}: {figures} {effects.basis}"
            outcome = outcome.rstrip()
            if is_same:
                state.say(Message("note", f"Nothing has changed. This plan is applied: {outcome}."))
            else:
                state.editing.adopt(edit, f"Planned {outcome}. {weights_outcome(edit)}")
            state.writing.budgets[state.history.current] = budget, "Apply plan"

        state.jobs.start("Planning", work, finish)
