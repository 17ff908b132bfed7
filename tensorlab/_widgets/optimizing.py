"""The Optimize button: what is asked for, the steps as they finish, and the outcome."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from tensorlab._api.evaluate import evaluate
from tensorlab._core.errors import TensorlabError, collecting_warnings, warn
from tensorlab._formats.constants import fault_of
from tensorlab._optimize.plan.sizes import file_size
from tensorlab._optimize.repair.steps import Step, watching_steps
from tensorlab._targets import TARGETS
from tensorlab._widgets.budgets import parse_bytes
from tensorlab._widgets.code import Code, call
from tensorlab._widgets.editing import FLOAT
from tensorlab._widgets.edits import Edit, weights_of
from tensorlab._widgets.events import Message
from tensorlab._widgets.history import Version
from tensorlab._widgets.model_types import ModelTypes
from tensorlab._widgets.outcomes import form_of, is_same_model
from tensorlab._widgets.sample_source import SampleSource

if TYPE_CHECKING:
    from tensorlab._widgets.state import InspectorState

_FOR_FLOAT_LAYERS = ("int8/channel", "int4/block32", "int4/channel", "float16")
_NOTICEABLE = 0.1  # dB


@dataclass
class Attempt:
    """One press of the button."""

    data: SampleSource
    is_dequantized: bool
    """Whether it starts from rounded weights, for want of the float model."""
    steps: list[Step] = field(default_factory=list)
    is_running: bool = True
    scores: pd.DataFrame | None = None
    """Of the float model, the working copy before, and the result."""
    version: Version | None = None


class Optimizing:
    """A choice that the device or the other choices rule out gives way to the usual one."""

    def __init__(self, state: "InspectorState") -> None:
        self._state = state
        self._asked: dict[str, str] = {}
        self._is_drop_in = False
        self._taught: dict[Version, SampleSource] = {}
        self.max_bytes: int | None = None
        self.attempt: Attempt | None = None

    # What is asked for

    @cached_property
    def _opened_scheme(self) -> str | None:
        """That of most of the opened model's quantized weights."""
        graph = self._state.history.original.graph
        forms = Counter(form_of(graph, k) for k in weights_of(graph) if not fault_of(graph, k))
        commonest = next((form for form, _ in forms.most_common() if form != "float32"), None)
        return "int4/block32" if commonest == "int4/block" else commonest

    @property
    def can_drop_in(self) -> bool:
        """Whether the opened model is a quantized version of another."""
        opened, state = self._state.history.original, self._state
        if opened.types.is_integer:
            target = TARGETS[state.editing.target]
            return opened.types.activations in target.weights or not state.editing.chosen_target
        return self._opened_scheme is not None and state.sources.reference is not None

    @property
    def is_drop_in(self) -> bool:
        return self._is_drop_in and self.can_drop_in

    def set_drop_in(self, is_wanted: bool) -> None:
        self._is_drop_in = is_wanted
        self._state.changed("choices")

    def choose(self, choice: str, value: str) -> None:
        """A drop-in replacement leaves no choice of `activations`, `scheme` or `allow`."""
        self._asked[choice] = value
        self.set_drop_in(False)

    def type_max_bytes(self, text: str) -> None:
        self.max_bytes = parse_bytes(text) if text.strip() else None
        self._state.forget_failure()
        self._state.changed("choices")

    def options(self, choice: str) -> list[str]:
        """For `activations`, `scheme` or `allow`. The usual one is first."""
        state = self._state
        target, present = TARGETS[state.editing.target], state.history.current.types
        if choice == "activations":
            offered = [*target.weights, *target.offered_activations, *[FLOAT] * (not target.micro)]
            own = present.for_target(target.name).activations or FLOAT
            is_kept = own in offered and (own != FLOAT or self._opened_scheme is not None)
            return list(dict.fromkeys([own] * is_kept + offered))
        activations = self.chosen("activations")
        if choice == "scheme":
            schemes = target.weights.get(activations, _FOR_FLOAT_LAYERS)
            return sorted(schemes, key=lambda scheme: scheme != self._opened_scheme)
        has_wider = activations != "int16" and "int16" in target.weights
        return ["", *["int16"] * has_wider, "float"] if activations in target.weights else [""]

    def chosen(self, choice: str) -> str:
        options = self.options(choice)
        is_open = self._asked.get(choice) in options and not self.is_drop_in
        return self._asked[choice] if is_open else options[0]

    def _arguments(self) -> dict[str, Any]:
        editing = self._state.editing
        if self.is_drop_in:
            return {"like": self._state.history.original.model, "target": editing.chosen_target}
        activations = self.chosen("activations")
        types = self._state.history.current.types.for_target(editing.target)
        if activations != types.activations:
            types = ModelTypes(None if activations == FLOAT else activations)
        wishes = {"scheme": self.chosen("scheme"), "allow": self.chosen("allow") or None}
        return {**types._asdict(), **wishes, **editing.float_model()[1]}

    # Doing it

    def optimize(self) -> None:
        state = self._state
        state.jobs.require_idle()
        data, source, history = (
            state.sources.require_data(),
            state.sources.float_model,
            state.history,
        )
        before, labels, arguments = history.current, state.sources.labels, self._arguments()
        budget, format = self.max_bytes, state.writing.format
        self.attempt = attempt = Attempt(data, source is not state.sources.baseline)
        state.changed("steps")

        def add(step: Step) -> None:
            with state.batch():
                attempt.steps.append(step)
                state.changed("steps")

        def build(max_bytes: int | None) -> Edit:
            attempt.steps = []
            with watching_steps(add):
                model = source.model.optimize(data.given, **arguments, max_bytes=max_bytes)
            like = {"like": Code(history.original.variable)} if "like" in arguments else {}
            spelt = {**arguments, **like, "max_bytes": max_bytes}
            expression = call(f"{source.variable}.optimize", data.code, **spelt)
            return Edit(model, expression, (source, history.original) if like else (source,))

        def work() -> tuple[Edit, bool]:
            edit = build(max_bytes := budget)
            # It is sized for its target. The format beside Save can take more.
            while budget and (size := file_size(edit.model._graph, format)) > budget:
                found = min(
                    max_bytes or budget, int(edit.model.steps.query("kept").nbytes.iloc[-1])
                )
                edit = build(max_bytes := found - (size - budget))
            models = {"float": source.model, "before": before.model, "after": edit.model}
            try:
                with collecting_warnings():  # they are for the Evaluate tab
                    attempt.scores = evaluate(models, data.given, labels=labels and labels.given)
            except TensorlabError as error:  # the result is worth more than its figures
                warn(f"The result could not be evaluated: {error}")
            return edit, is_same_model(before.graph, edit)

        def stop() -> None:
            attempt.is_running = False
            state.changed("steps")

        def finish(result: tuple[Edit, bool]) -> None:
            edit, is_same = result
            stop()
            if is_same:
                state.say(Message("note", "Nothing has changed. Optimize found this same model."))
            else:
                state.editing.adopt(edit, _outcome(attempt, before is source))
            attempt.version, self._taught[history.current] = history.current, data
            if budget:
                state.writing.budgets[history.current] = budget, "Optimize"

        state.jobs.start("Optimizing", work, finish, otherwise=stop)

    def has_learned_from(self, data: SampleSource | None) -> bool:
        """Whether figures of the working copy on this data flatter it."""
        taught = (self._taught.get(version) for version in self._state.history.current.lineage())
        return any(each and data and each.has_samples_of(data) for each in taught)


def _outcome(attempt: Attempt, was_float: bool) -> str:
    if attempt.scores is None:
        return "Optimized"
    before, after = attempt.scores["sqnr"].tolist()[1:]
    if was_float:
        return f"Optimized: the output has {after:.1f} dB"
    if after < before - _NOTICEABLE:
        warn("That is worse than before. Undo brings the earlier model back.")
    return f"Optimized: the output had {before:.1f} dB, and has {after:.1f} dB"
