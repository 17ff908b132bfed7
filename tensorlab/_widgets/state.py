"""The inspector's state: what is being looked at, and a part for each job. No Jupyter here."""

from typing import Any

from tensorlab._api.model import Model
from tensorlab._core.data import TensorData
from tensorlab._core.errors import ArgumentError
from tensorlab._core.graph import Graph, Key
from tensorlab._core.keys import KeyLike, resolve
from tensorlab._core.quantization import Quantization
from tensorlab._formats import constants
from tensorlab._passes.constants import Constant
from tensorlab._render.descriptions import (
    Description,
    describe_operators,
    describe_tensor,
    layer_parts,
)
from tensorlab._render.displayed import Preview
from tensorlab._render.listing import Filter, Listing
from tensorlab._widgets.counterparts import Counterparts
from tensorlab._widgets.data_sources import Sources
from tensorlab._widgets.deploying import Deploying
from tensorlab._widgets.editing import Editing
from tensorlab._widgets.edits import is_integer, is_weight, widest_scheme
from tensorlab._widgets.evaluating import Evaluating
from tensorlab._widgets.events import Message, NothingToShowError
from tensorlab._widgets.history import History, Version
from tensorlab._widgets.measurements import Measurements
from tensorlab._widgets.optimizing import Optimizing
from tensorlab._widgets.outputs import Output
from tensorlab._widgets.planning import Planning
from tensorlab._widgets.previews import SchemeTrial
from tensorlab._widgets.tensor_state import Shown, TensorState
from tensorlab._widgets.writing import Writing


class InspectorState(TensorState):
    def __init__(
        self, model: Model, data: Any = None, reference: Any = None, labels: Any = None
    ) -> None:
        super().__init__()
        self.history = history = History(model)
        self.sources = sources = Sources(self, history)
        self.counterparts = Counterparts(history, sources)
        self.measurements = Measurements(self, self.jobs, history, sources, self.counterparts)
        self.editing = Editing(self)
        self.planning = Planning(self)
        self.evaluating = Evaluating(self)
        self.optimizing = Optimizing(self)
        self.deploying = Deploying(self)
        self.writing = Writing(self)
        self.tab = "Tensors"
        self.filter = Filter()
        self.selected = _largest_constant(model._graph)
        self._listing: Listing | None = None
        self._shown: tuple[object, Shown] | None = None
        sources.use_reference(reference)
        sources.use_data(data)
        sources.use_labels(labels)
        first = self.selected and Constant(self.graph, self.selected)
        if first and is_integer(first) and is_weight(first) and first.affine_readers:
            self.trial = SchemeTrial(widest_scheme(first))  # one that the model can take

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

    def set_tab(self, name: str) -> None:
        self.tab = name
        self.changed("tab")

    def note_look(self, expression: str, *needs: Version) -> None:
        """Add a measurement to the code."""
        self.history.record_look(expression, *needs)
        self.changed("code")

    def compare(self) -> None:
        self.measurements.compare(self.select)

    def set_filter(self, wanted: Filter) -> None:
        self.filter = wanted
        self.changed("filter")
        if self.editing.scope == "filtered":
            self.changed("subject")

    def passes_filter(self, key: Key) -> bool:
        return self.listing.passes(key, self.filter)

    def select(self, key: KeyLike) -> None:
        with self.batch():
            self.selected = resolve(self.graph, key)
            self.trial = self.trial.clipped(None)  # bounds suit one tensor only
            self.forget_failure()
            self.changed("selection", "subject", "trial")
            self._trace_selection()

    def select_in_baseline(self, key: Key) -> None:
        """Select the working copy's counterpart of one of the baseline's tensors."""
        twin = self.counterparts.translate(key, self.sources.baseline, self.history.current)
        if twin is None:
            raise ArgumentError("that tensor of the reference has no counterpart in this model")
        self.select(twin)

    def selected_key(self) -> Key:
        if self.selected is None:
            raise NothingToShowError("Select a tensor above to see its values.")
        return self.selected

    def moved_from(self, before: Version, report: str) -> None:
        """The working copy is another version now."""
        with self.batch():
            key = self.selected and self.counterparts.translate(
                self.selected, before, self.history.current
            )
            self.selected = key or _largest_constant(self.graph)
            self.say(Message("done", report))
            self.changed("model", "selection", "subject", "measurements", "choices", "code")
            self._trace_selection()

    def _trace_selection(self) -> None:
        if self.selected and not self.graph.tensor(self.selected).is_constant:
            self.measurements.trace_if_idle()

    # What the tensor views ask

    def description(self) -> Description:
        key = self.selected_key()
        return {**describe_tensor(self.graph, key), "parts": layer_parts(self.graph, key)}

    def shown(self) -> Shown:
        key = self.selected_key()
        if not self.graph.tensor(key).is_constant:
            return self.measurements.activation(key)
        identity = self.history.current, self.sources.baseline, key
        if self._shown is None or self._shown[0] != identity:
            self._shown = identity, self._constant(key)
        return self._shown[1]

    def _constant(self, key: Key) -> Shown:
        now, (version, twin) = constants.load(self.graph, key), self.counterparts.source_of(key)
        if summary := self.listing.summary(key):
            self._summaries[now] = summary
        if version.graph.tensor(twin) is self.graph.tensor(key):
            return Shown(now)
        return Shown(now, constants.load(version.graph, twin), self.counterparts.title_of(version))

    def quantization(self) -> Quantization | None:
        return constants.quantization_of(self.graph, self.selected_key())

    def operators(self) -> list[Description]:
        return describe_operators(self.graph, self.selected_key())

    def previewer(self, source: TensorData) -> Preview:
        return self.editing.previewer(self.selected_key(), source)

    def apply(self) -> None:
        self.editing.apply()

    def restore(self) -> None:
        self.editing.restore()

    def dump(self, output: Output) -> None:
        self.writing.dump(output)


def _largest_constant(graph: Graph) -> Key | None:
    """The first tensor to show: a sound one, if there is any."""
    keys = [key for key, _ in sorted(graph.constants(), key=lambda found: -found[1].nbytes)]
    return next((key for key in keys if not constants.fault_of(graph, key)), next(iter(keys), None))
