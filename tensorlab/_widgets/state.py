"""All that the inspector knows, and every action that its controls can take. No Jupyter here."""

from typing import Any, Literal

import xarray as xr

from tensorlab._api.model import Model
from tensorlab._arrays.convert import to_data
from tensorlab._core.errors import ArgumentError, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._core.keys import KeyLike, resolve, shortest_key
from tensorlab._formats import constants
from tensorlab._formats.tables import export_table, table_suffix
from tensorlab._passes.weights import quantizable
from tensorlab._render.descriptions import Description, describe_tensor
from tensorlab._render.formatting import format_bytes, plural
from tensorlab._render.listing import Filter, Listing
from tensorlab._render.overview import interface_of
from tensorlab._widgets.events import Message, NothingToShowError
from tensorlab._widgets.history import Code, History, Version, call
from tensorlab._widgets.measurements import Measurements
from tensorlab._widgets.outputs import Output
from tensorlab._widgets.planning import Planning
from tensorlab._widgets.tensor_state import Shown, TensorState

Scope = Literal["tensor", "filtered", "all"]

_TABLE_METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    ".csv": ("to_csv", {"index": False, "lineterminator": "\r\n"}),
    ".json": ("to_json", {"orient": "records"}),
    ".parquet": ("to_parquet", {"index": False}),
    ".xlsx": ("to_excel", {"index": False}),
}


class InspectorState(TensorState):
    def __init__(self, model: Model, data: Any = None, reference: Any = None) -> None:
        super().__init__()
        self.history = History(Version.opened(model, "original", "m"))
        self.measurements = Measurements(self, self.history, self.jobs)
        self.planning = Planning(self, self.measurements, self.jobs)
        self.filter = Filter()
        self.selected = _largest_constant(model._graph)
        self._listing: Listing | None = None
        self._shown: tuple[object, Shown] | None = None
        self.measurements.use_data(data)
        self.measurements.use_reference(reference)

    @property
    def model(self) -> Model:
        """The working copy."""
        return self.history.current.model

    @property
    def graph(self) -> Graph:
        return self.history.current.graph

    @property
    def listing(self) -> Listing:
        if self._listing is None or self._listing.graph is not self.graph:
            self._listing = Listing(self.graph, self._listing)
        return self._listing

    # Looking

    def select(self, key: KeyLike) -> None:
        with self.batch():
            self.selected = resolve(self.graph, key)
            self.trial = self.trial.clipped(None)  # bounds suit one tensor only
            self.forget_failure()
            self.changed("selection", "subject", "trial")
            self._trace_selection()

    def _trace_selection(self) -> None:
        if self.selected and not self.graph.tensor(self.selected).is_constant:
            self.measurements.trace_if_idle()

    def select_in_baseline(self, key: Key) -> None:
        """Select the working copy's counterpart of one of the baseline's tensors."""
        twin = self.measurements.translate(key, self.measurements.baseline, self.history.current)
        if twin is None:
            raise ArgumentError("that tensor of the reference has no counterpart in this model")
        self.select(twin)

    def set_filter(self, wanted: Filter) -> None:
        self.filter = wanted
        self.changed("filter")

    def description(self) -> Description:
        return describe_tensor(self.graph, self._key())

    def shown(self) -> Shown:
        key = self._key()
        if not self.graph.tensor(key).is_constant:
            return self.measurements.activation(key)
        identity = self.history.current, self.measurements.reference, key
        if self._shown is None or self._shown[0] != identity:
            self._shown = identity, self._constant(key)
        return self._shown[1]

    def _constant(self, key: Key) -> Shown:
        now, (version, twin) = constants.load(self.graph, key), self.measurements.source_of(key)
        if summary := self.listing.summary(key):
            self._summaries[now] = summary
        if version.graph.tensor(twin) is self.graph.tensor(key):
            return Shown(now)
        return Shown(now, constants.load(version.graph, twin), self.measurements.title_of(version))

    def _key(self) -> Key:
        if self.selected is None:
            raise NothingToShowError("Select a tensor above to see its values.")
        return self.selected

    # Editing

    def apply(self, scope: Scope = "tensor", activations: str | None = None) -> None:
        """Quantize the selected tensor, the weights that pass the filter, or all weights."""
        self.jobs.require_idle()
        if scope == "tensor":
            source, array, code = self._source()
            self._replace(*self.complete_trial().apply(array, code), source, f"now {self.trial}")
        elif self.scheme is None or self.trial.clip:
            raise ArgumentError(
                "bounds suit one tensor only: choose a scheme without clipping, "
                "or apply to this tensor"
            )
        elif scope == "all":
            self._quantize_all(str(self.scheme), activations)
        else:
            self._quantize_filtered(str(self.scheme))

    def restore(self) -> None:
        self.jobs.require_idle()
        source, array, code = self._source()
        if self.shown().before is None:
            raise ArgumentError("this tensor has not been changed, so there is nothing to restore")
        self._replace(array, code, source, "restored")

    def _source(self) -> tuple[Version, xr.DataArray, str]:
        """The selected constant before any edit: its model, its values and the Python for them."""
        key = self._key()
        if not self.graph.tensor(key).is_constant:
            raise ArgumentError(
                "an activation cannot be changed on its own: apply to all weights, "
                "and choose a type for the activations"
            )
        version, twin = self.measurements.source_of(key)
        return version, version.model[twin], version.item(twin)

    def _replace(self, array: xr.DataArray, code: str, source: Version, outcome: str) -> None:
        current, key = self.history.current, self._key()
        name = shortest_key(self.graph, key)
        expression = call(f"{current.variable}.replace", {name: Code(code)})
        model = current.model.replace({key: array})
        if model._graph.tensor(key).dtype != to_data(array, borrow=True).dtype:
            outcome += f", but stored as {model._changes[0].reason}"  # as in a full-integer model
        self.adopt(model, expression, f"{name} is {outcome}", current, source)

    def _quantize_all(self, scheme: str, activations: str | None) -> None:
        title = f"All weights are now {scheme}"
        title += f", with {activations} activations" if activations else ""
        needs_data = activations not in (None, "dynamic") or scheme.endswith("gptq")
        baseline = self.measurements.baseline
        self._quantize(baseline, title, needs_data, scheme, activations=activations)

    def _quantize_filtered(self, scheme: str) -> None:
        current, listing = self.history.current, self.listing
        passed = {listing.keys[row] for row in listing.matching(self.filter)}
        keys = [key for key in quantizable(self.graph) if key in passed]
        if not keys:
            raise ArgumentError(
                "no weight that feeds a float layer passes the table's filter: widen it, "
                "or for a full-integer model apply to all weights"
            )
        title = f"{plural(len(keys), 'weight')} set to {scheme}"
        overrides = dict.fromkeys(keys, scheme)
        self._quantize(current, title, scheme.endswith("gptq"), None, overrides=overrides)

    def _quantize(
        self, source: Version, title: str, needs_data: bool, scheme: str | None, **options: Any
    ) -> None:
        data = self.measurements.require_data() if needs_data else None
        expression = call(f"{source.variable}.quantize", scheme, **options, data=data and data.code)
        self.jobs.start(
            "Quantizing",
            lambda: source.model.quantize(scheme, **options, data=data and data.given),
            lambda model: self.adopt(model, expression, title, source),
        )

    def apply_plan(self) -> None:
        self.planning.apply(self.adopt)

    def adopt(self, model: Model, expression: str, title: str, *needs: Version) -> None:
        """Make a model the working copy."""
        before = self.history.current
        self.history.push(model, expression, title, *needs)
        self._moved_from(before, f"{title}.{_exceptions(model)}")
        old, new = _interface_types(before.graph), _interface_types(self.graph)
        if old != new:
            warn(f"The inputs and outputs were {old}, and are now {new}: callers must follow.")

    def undo(self) -> None:
        self.jobs.require_idle()
        before = self.history.current
        if self.history.edits:
            self.history.step(-1)
            self._moved_from(before, f"Undone: {before.title}.")

    def redo(self) -> None:
        self.jobs.require_idle()
        before = self.history.current
        if version := self.history.undone:
            self.history.step(1)
            self._moved_from(before, f"Redone: {version.title}.")

    def _moved_from(self, before: Version, report: str) -> None:
        with self.batch():
            if self.selected is not None:
                self.selected = self.measurements.translate(
                    self.selected, before, self.history.current
                )
            self.selected = self.selected or _largest_constant(self.graph)
            self.say(Message("done", report))
            self.changed("model", "selection", "subject", "measurements", "code")
            self._trace_selection()

    # Writing

    def save(self, output: Output) -> None:
        current = self.history.current

        def finish(_: object) -> None:
            self._wrote(call(f"{current.variable}.save", str(output.name)), current)
            self.say(output.finish(format_bytes(output.path.stat().st_size)))

        self.jobs.start("Saving", lambda: current.model.save(output.path), finish)

    def export_stats(self, output: Output) -> None:
        current = self.history.current
        method, options = _TABLE_METHODS[table_suffix(output.name)]
        export_table(stats := current.model.stats(), output.path)
        self._wrote(
            call(f"{current.variable}.stats().{method}", str(output.name), **options), current
        )
        self.say(output.finish(f"the statistics of {plural(len(stats), 'constant')}"))

    def dump(self, output: Output) -> None:
        current, key = self.history.current, self._key()
        if self.graph.tensor(key).is_constant:
            array, code = current.model[key], current.item(key)
        else:
            array, code = self.measurements.activation_array(key)
        self._dump(array, output)
        format, layout, scales = self.dump_options
        options = {"format": format, "layout": layout, "scales": None if scales else False}
        self._wrote(call(f"{code}.tl.dump", str(output.name), **options), current)

    def _wrote(self, statement: str, version: Version) -> None:
        self.history.record(statement, version)
        self.changed("code")


def _largest_constant(graph: Graph) -> Key | None:
    """The first tensor to show: a sound one, if there is any."""
    keys = [key for key, _ in sorted(graph.constants(), key=lambda found: -found[1].nbytes)]
    return next((key for key in keys if not constants.fault_of(graph, key)), next(iter(keys), None))


def _interface_types(graph: Graph) -> str:
    interface = interface_of(graph)
    sides = (dict.fromkeys(port["dtype"] for port in interface[s]) for s in ("inputs", "outputs"))
    return " → ".join(map(", ".join, sides))


def _exceptions(model: Model) -> str:
    """A sentence on the tensors that did not get what was asked for."""
    odd = [change for change in model._changes if change.action == "fell back"]
    if not odd:
        return ""
    more = f"; ui.model.changes lists {len(odd) - 1:,} more" if len(odd) > 1 else ""
    return f" {odd[0].name} fell back to {odd[0].reason.partition(';')[0]}{more}."
