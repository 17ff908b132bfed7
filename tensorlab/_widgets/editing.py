"""Apply and Restore: what they would make of a tensor, and doing it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import DTYPES
from tensorlab._core.errors import ArgumentError, UnsupportedError, collecting_warnings, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._core.schemes import Scheme
from tensorlab._numerics.gptq import is_compensated
from tensorlab._passes.constants import Constant
from tensorlab._passes.replacing import stored_form
from tensorlab._render.displayed import Preview
from tensorlab._render.overview import interface_of
from tensorlab._targets import TARGETS, Refusal
from tensorlab._widgets import edits
from tensorlab._widgets.edits import Edit
from tensorlab._widgets.events import Message, NothingToShowError
from tensorlab._widgets.history import Version
from tensorlab._widgets.model_types import ModelTypes
from tensorlab._widgets.outcomes import is_same_model, tensor_outcome, weights_outcome
from tensorlab._widgets.previews import SchemeTrial, remarked

if TYPE_CHECKING:
    from tensorlab._widgets.state import InspectorState

Scope = Literal["tensor", "filtered", "all"]

KEEP, FLOAT = "keep", "float"
"""Choices of activations, besides those that `Model.quantize` takes."""


class Editing:
    def __init__(self, state: "InspectorState") -> None:
        self._state = state
        self.scope: Scope = "tensor"
        self.activations = KEEP
        self.chosen_target: str | None = None

    # What is asked for

    def set_scope(self, scope: Scope) -> None:
        self.scope = scope
        self._state.changed("choices", "subject")

    def set_activations(self, activations: str) -> None:
        self.activations = activations
        self._follow_with_scheme()

    def set_target(self, name: str) -> None:
        self.chosen_target = name
        if self.activations not in (KEEP, FLOAT, *TARGETS[name].offered_activations):
            self.activations = KEEP
        self._follow_with_scheme()

    def _follow_with_scheme(self) -> None:
        """Integer kernels take few schemes, so the usual one replaces one that they do not."""
        state, types = self._state, self.types
        if types.is_integer and state.scheme:
            target, dtype = TARGETS[self.target], DTYPES[str(types.activations)]
            try:
                target.weight_scheme(dtype, state.scheme)
            except UnsupportedError:
                state.set_scheme(scheme := target.weight_scheme(dtype, None))
                if state.mode == "Quantize":
                    note = f"The scheme is now {scheme}, to suit {dtype} activations."
                    state.say(Message("note", note))
        state.changed("choices", "subject", "measurements")

    @property
    def target(self) -> str:
        return self.chosen_target or self._state.graph.target

    @property
    def types(self) -> ModelTypes:
        """Those of a model that is quantized anew, by Apply or by a plan."""
        present = self._state.history.current.types
        if self.activations in (KEEP, present.activations):
            return present.for_target(self.target)
        return ModelTypes(None if self.activations == FLOAT else self.activations)

    def float_model(self) -> tuple[Version, dict[str, Any]]:
        """What is quantized anew, and the `target` argument for it if that is not its own."""
        baseline = self._state.sources.float_model
        return baseline, {"target": None if self.target == baseline.graph.target else self.target}

    @property
    def _starts_anew(self) -> bool:
        """Otherwise an integer model's weights change in place, and its activations not at all."""
        current, scheme = self._state.history.current, self._state.scheme
        stays = self.activations == KEEP and self.target == current.graph.target
        in_place = stays and current.types.is_integer and not (scheme and is_compensated(scheme))
        return self.scope == "all" and not in_place

    def _scheme_for_several(self) -> Scheme:
        state = self._state
        if state.scheme is None or state.trial.clip:
            raise ArgumentError(
                "bounds suit one tensor only: choose a scheme and Unclip, or apply to this tensor"
            )
        return state.scheme

    # The preview

    def previewer(self, key: Key, source: TensorData) -> Preview:
        """What Apply would store in a tensor, by the functions that it calls."""
        state, trial = self._state, self._state.complete_trial()
        const = Constant(state.graph, key)
        if not const.tensor.is_constant:
            remark = "only a trial: activations are quantized with all weights"
            return lambda data: remarked(trial.preview(data), remark)
        if self.scope != "tensor":
            trial = SchemeTrial(self._scheme_for_several())
            if not edits.is_weight(const) or not (self.scope == "all" or state.passes_filter(key)):
                raise NothingToShowError(f"Select one of {self._scope_in_words} to preview it.")
            if self._starts_anew:
                return self._anew(key, trial)
            if const.feeds_floats:
                return _as_quantize_would(const, trial, state.graph.target)
        trial, reason = edits.settled(const, trial)

        def preview(data: TensorData) -> TensorData:
            tried = trial.preview(data)
            # A sample of a large tensor stands in only until the exact picture is drawn.
            with collecting_warnings() as losses:
                stored, clauses = stored_form(const, tried) if data is source else (tried, [])
            if stored.dtype != tried.dtype:
                clauses = [f"stored as {stored.dtype}", *clauses]
            return remarked(stored, reason, *clauses, *losses)

        return preview

    @property
    def _scope_in_words(self) -> str:
        return "the weights" + " that pass the table's filter" * (self.scope == "filtered")

    def _anew(self, key: Key, trial: SchemeTrial) -> Preview:
        (baseline, _), state = self.float_model(), self._state
        twin = state.counterparts.translate(key, state.history.current, baseline)
        if twin is None:
            raise NothingToShowError("The reference has no counterpart of this tensor.")
        const, types = Constant(baseline.graph, twin), self.types
        if not types.is_integer:
            return _as_quantize_would(const, trial, self.target)
        target, dtype = TARGETS[self.target], DTYPES[str(types.activations)]
        scheme = target.weight_scheme(dtype, trial.scheme)
        tensors, remark = baseline.graph.subgraphs[twin[0]].tensors, ""
        for op, _ in const.layers:
            if isinstance(refusal := target.kernel(op, tensors, dtype), Refusal):
                return lambda data: remarked(data, f"stays float: {refusal.reason}")
            if isinstance(found := target.kernel(op, tensors, dtype, scheme.dtype), Refusal):
                scheme, remark = replace(scheme, dtype="int8"), f"int8, as {found.reason}"
        preview = SchemeTrial(scheme).preview
        return lambda data: remarked(preview(data, self.target, const.channel_axis), remark)

    # Doing it

    def apply(self) -> None:
        state = self._state
        state.require_ready()
        current, scheme = state.history.current, state.scheme
        if self.scope != "tensor" or (scheme and is_compensated(scheme)):
            return self._apply_to_several(self._scheme_for_several())
        key, trial = self._constant_key(), state.complete_trial()
        edit = edits.one_tensor(current, key, state.counterparts.source_of(key), trial)
        if is_same_model(current.graph, edit):
            return self._unchanged(tensor_outcome(edit, key, "is already", trial.details))
        return self.adopt(edit, tensor_outcome(edit, key, "is now", trial.details))

    def _apply_to_several(self, scheme: Scheme) -> None:
        state, types, learns = self._state, self.types, is_compensated(scheme)
        if self._starts_anew:
            baseline, target = self.float_model()
            data = state.sources.require_data() if learns or types.is_integer else None
            options = types._asdict() | target
            return self._start(lambda: Edit.of(baseline).quantize(str(scheme), data, **options))
        current, keys = state.history.current, self._chosen_weights()
        if learns and not all(Constant(current.graph, key).feeds_floats for key in keys):
            raise ArgumentError("gptq learns on the float model: apply it to all weights")
        data = state.sources.require_data() if learns else None
        origins = {key: state.counterparts.source_of(key) for key in keys}
        return self._start(lambda: edits.several_weights(current, origins, scheme, data))

    def _chosen_weights(self) -> list[Key]:
        state = self._state
        if self.scope == "tensor":
            return [self._constant_key()]
        keys = edits.weights_of(state.graph)
        if self.scope == "filtered" and not (keys := list(filter(state.passes_filter, keys))):
            raise ArgumentError("no weight passes the table's filter: widen it")
        return keys

    def _start(self, make: Callable[[], Edit]) -> None:
        before = self._state.history.current

        def work() -> tuple[Edit, bool]:
            return (edit := make()), is_same_model(before.graph, edit)

        def finish(result: tuple[Edit, bool]) -> None:
            edit, is_same = result
            if is_same:
                return self._unchanged(weights_outcome(edit, "already"))
            title, types = weights_outcome(edit), ModelTypes.of(edit.model._graph)
            if types.activations != before.types.activations:
                title += f". The activations are {types.activations or 'float'}"
            return self.adopt(edit, title)

        self._state.jobs.start("Quantizing", work, finish)

    def restore(self) -> None:
        state = self._state
        state.require_ready()
        current, key = state.history.current, self._constant_key()
        origin = state.counterparts.source_of(key)
        edit = edits.restored(current, key, origin)
        if is_same_model(current.graph, edit):
            return self._unchanged("There is nothing to restore in this tensor")
        title = state.counterparts.title_of(edit.needs[1]).lower()
        return self.adopt(edit, tensor_outcome(edit, key, f"is restored from the {title}, as"))

    def _constant_key(self) -> Key:
        key = self._state.selected_key()
        if not self._state.graph.tensor(key).is_constant:
            raise ArgumentError(
                "an activation cannot be changed on its own: apply to all weights, "
                "and choose a type for the activations"
            )
        return key

    def _unchanged(self, outcome: str) -> None:
        self._state.say(Message("note", f"Nothing has changed. {outcome}."))

    def adopt(self, edit: Edit, title: str) -> None:
        """Make a model the working copy."""
        history = self._state.history
        before = history.current
        history.push(edit.model, edit.expression, title, *edit.needs)
        self._state.moved_from(before, f"{title}.")
        old, new = _interface_types(before.graph), _interface_types(history.current.graph)
        if old != new:
            warn(f"The inputs and outputs were {old}, and are now {new}: callers must follow.")

    def undo(self) -> None:
        self._state.jobs.require_idle()
        history = self._state.history
        before = history.current
        if history.edits:
            history.step(-1)
            self._state.moved_from(before, f"Undone: {before.title}.")

    def redo(self) -> None:
        self._state.jobs.require_idle()
        history = self._state.history
        before = history.current
        if version := history.undone:
            history.step(1)
            self._state.moved_from(before, f"Redone: {version.title}.")


def _as_quantize_would(const: Constant, asked: SchemeTrial, target: str) -> Preview:
    trial, reason = edits.settled(const, asked)
    assert isinstance(trial, SchemeTrial)

    def preview(data: TensorData) -> TensorData:
        with collecting_warnings() as losses:
            tried = trial.preview(data, target, const.channel_axis)
        return remarked(data, f"kept: {losses[0]}") if losses else remarked(tried, reason)

    return preview


def _interface_types(graph: Graph) -> str:
    interface = interface_of(graph)
    sides = (dict.fromkeys(port["dtype"] for port in interface[s]) for s in ("inputs", "outputs"))
    return " → ".join(map(", ".join, sides))
