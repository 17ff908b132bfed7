"""What has been measured by running models, each result kept for the version that it is about."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from tensorlab._api.compare import compare
from tensorlab._api.trace import Trace
from tensorlab._core.errors import ArgumentError
from tensorlab._core.graph import Key
from tensorlab._core.keys import shortest_key
from tensorlab._formats import constants
from tensorlab._widgets.data_sources import Reference, SampleSource
from tensorlab._widgets.events import Events, NothingToShowError
from tensorlab._widgets.history import Code, History, Version, call
from tensorlab._widgets.jobs import Jobs
from tensorlab._widgets.tensor_state import Shown

NEEDS_DATA = (
    "This needs data to run the model on. Type the path of a .npy, .npz or HDF5 file into Data, "
    "or open the inspector with m.inspect(data=inputs)."
)

_AS_GOOD_AS_EXACT = 120  # dB: beyond lies the rounding of floats, or the size of a mask


class Traces(NamedTuple):
    """One sample's activations in the working copy, and in the baseline if that is another."""

    now: Trace
    before: Trace | None
    stats: pd.DataFrame
    sample: int


class Measurements:
    def __init__(self, events: Events, history: History, jobs: Jobs) -> None:
        self.data: SampleSource | None = None
        self.reference: Reference | None = None
        self.sample = 0
        self._events, self._history, self._jobs = events, history, jobs
        self._results: dict[str, tuple[object, Any]] = {}

    # What is measured with

    def use_data(self, given: Any) -> None:
        self.data = None if given is None else SampleSource.of(given, self._history.current.graph)
        self.sample = 0
        if self.data and not (self.data.path or self.data.variable):
            self._history.assume(self.data.code, "the data that the inspector was given")
        self._events.forget_failure()
        self._announce()

    def use_reference(self, given: Any) -> None:
        self.reference = None if given is None else Reference.of(given, self._history.original)
        if self.reference:
            self._history.introduce(self.reference.version)
        self._events.forget_failure()
        self._announce()

    def require_data(self) -> SampleSource:
        if self.data is None:
            raise ArgumentError(NEEDS_DATA.replace("into Data", "into Data in the Compare tab"))
        return self.data

    @property
    def baseline(self) -> Version:
        """The model to resemble, and to make new quantizations of."""
        return self.reference.version if self.reference else self._history.original

    # The same tensor in another model

    def translate(self, key: Key, source: Version, destination: Version) -> Key | None:
        found: Key | None = key
        if source.root is not destination.root:
            roots, reference = {source.root, destination.root}, self.reference
            if reference is None or roots != {reference.original, reference.version}:
                return None
            is_ours = source.root is self._history.original
            found = (reference.twins if is_ours else reference.origins).get(key)
        if found is None or not destination.graph.subgraphs[found[0]].has(found[1]):
            return None
        # Edits append tensors, and two edits can append different ones under one key.
        is_appended = not destination.root.graph.subgraphs[found[0]].has(found[1])
        names = source.graph.tensor(key).name, destination.graph.tensor(found).name
        return None if is_appended and names[0] != names[1] else found

    def source_of(self, key: Key) -> tuple[Version, Key]:
        """Where a constant of the working copy is at its best: in the reference, or as opened."""
        current = self._history.current
        for version in (self.baseline, current.root):
            twin = self.translate(key, current, version)
            if twin is None or constants.fault_of(version.graph, twin):
                continue
            tensor = version.graph.tensor(twin)
            if tensor.is_constant and tensor.shape == current.graph.tensor(key).shape:
                return version, twin
        return current, key

    def title_of(self, version: Version) -> str:
        return "Original" if version.root is self._history.original else "Reference"

    # Results

    def measure(
        self,
        name: str,
        title: str,
        work: Callable[[], Any],
        *,
        then: Callable[[], None] = lambda: None,
    ) -> None:
        """Start a job, and keep its result while what it was measured on stays the same."""
        about = self._about(name)

        def finish(result: Any) -> None:
            self._results[name] = about, result
            self._announce()
            then()

        self._jobs.start(title, work, finish)

    def result(self, name: str) -> Any:
        """None if it has not been measured, or is out of date."""
        about, result = self._results.get(name, (None, None))
        return result if about == self._about(name) else None

    def _about(self, name: str) -> tuple[object, ...]:
        current = self._history.current
        further = {"traces": (current, self.sample), "comparison": (current,)}
        return self.data, self.baseline, *further.get(name, ())

    def _announce(self) -> None:
        self._events.changed("measurements", "subject", "selection")

    # Activations

    def set_sample(self, number: int) -> None:
        self.sample = min(max(number, 0), self.require_data().count - 1)
        self.trace_if_idle()

    def trace(self) -> None:
        data, number = self.require_data(), self.sample
        current, baseline = self._history.current, self.baseline

        def run(version: Version) -> Trace:
            return version.model.run(data.sample(version.graph, number), keep="all")

        def work() -> Traces:
            now = run(current)
            return Traces(now, None if baseline is current else run(baseline), now.stats(), number)

        # The slider may move on while a sample runs.
        self.measure("traces", "Running the model", work, then=self.trace_if_idle)

    def trace_if_idle(self) -> None:
        if self.data and not self._jobs.current and self.result("traces") is None:
            self.trace()

    def traces(self) -> Traces:
        """The latest for the working copy; while another sample is running, the one before."""
        about, traces = self._results.get("traces", ((), None))
        if self.data is None:
            raise NothingToShowError(NEEDS_DATA)
        if not isinstance(about, tuple) or about[:-1] != self._about("traces")[:-1]:
            raise NothingToShowError("Press Run in the Activations tab to compute the activations.")
        assert isinstance(traces, Traces)
        return traces

    def activation(self, key: Key) -> Shown:
        if self.data is None:
            raise NothingToShowError(
                "This tensor has values only while the model runs.\n"
                "Add data in the Activations tab, or with m.inspect(data=inputs)."
            )
        now, before, *_ = self.traces()
        if key not in now._tensors:
            raise NothingToShowError("A run does not compute this tensor, or does not show it.")
        twin = self.translate(key, self._history.current, self.baseline)
        other = before._tensors.get(twin) if before and twin else None
        if other is None or other.shape != now._tensors[key].shape:
            return Shown(now._tensors[key])
        return Shown(now._tensors[key], other, self.title_of(self.baseline))

    def activation_array(self, key: Key) -> tuple[xr.DataArray, Code]:
        """The activation on display, and the Python for it."""
        self.activation(key)
        current, traces = self._history.current, self.traces()
        inputs = self.require_data().sample_code(traces.sample)
        if inputs is None:
            inputs = Code(f"sample_{traces.sample}")
            self._history.assume(inputs, "that sample of the data")
        run = call(f"{current.variable}.run", inputs, keep="all")
        return traces.now[key], Code(f"{run}[{shortest_key(current.graph, key)!r}]")

    # The error along the graph

    def compare(self) -> None:
        current, baseline, data = self._history.current, self.baseline, self.data
        if current is baseline:
            raise ArgumentError(
                "there is nothing to compare yet: apply a scheme, or name a reference model"
            )
        self.measure(
            "comparison",
            "Comparing",
            lambda: compare(baseline.model, current.model, data=data and data.given),
        )

    def errors(self) -> dict[Key, float]:
        """The SQNR in dB that each tensor's own layer leaves, by the working copy's key."""
        frame = self.result("comparison")
        if frame is None:
            return {}
        rows = frame.dropna(subset=["id_b", "sqnr"])
        keys = zip(map(int, rows["subgraph_b"]), map(int, rows["id_b"]), strict=True)
        own = rows["added_sqnr"].fillna(rows["sqnr"])
        return dict(zip(keys, own.where(own < _AS_GOOD_AS_EXACT, math.inf), strict=True))
