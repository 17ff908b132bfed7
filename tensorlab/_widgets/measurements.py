"""What running the working copy shows: its activations, and its error against the baseline."""

import math
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd
import xarray as xr

from tensorlab._api.compare import compare
from tensorlab._api.trace import Trace
from tensorlab._core.errors import ArgumentError
from tensorlab._core.graph import Key
from tensorlab._core.keys import shortest_key
from tensorlab._widgets.code import Code, Given, call
from tensorlab._widgets.counterparts import Counterparts
from tensorlab._widgets.data_sources import Sources
from tensorlab._widgets.events import Events, NothingToShowError
from tensorlab._widgets.history import History, Version
from tensorlab._widgets.jobs import Jobs, Measurement
from tensorlab._widgets.tensor_state import Shown

_AS_GOOD_AS_EXACT = 120  # dB: beyond lies the rounding of floats, or the size of a mask
_TRACING = "Running the model"


class Traces(NamedTuple):
    """One sample's activations in the working copy, and in the baseline if that is another."""

    now: Trace
    before: Trace | None
    stats: pd.DataFrame
    sample: int
    picture: str | None


class Measurements:
    def __init__(
        self, events: Events, jobs: Jobs, history: History, sources: Sources, twins: Counterparts
    ) -> None:
        self._events, self._jobs, self._history = events, jobs, history
        self._sources, self._twins = sources, twins
        self._sample = 0

        def about() -> object:
            return sources.data, sources.baseline, history.current

        self.comparison: Measurement[pd.DataFrame] = Measurement(jobs, "Comparing", about)
        self._traces: Measurement[Traces] = Measurement(jobs, _TRACING, about)

    # Activations

    @property
    def sample(self) -> int:
        """The one that is shown, or is about to be."""
        return min(self._sample, self._sources.data.count - 1) if self._sources.data else 0

    @property
    def is_tracing(self) -> bool:
        return self._jobs.current is not None and self._jobs.current.title == _TRACING

    def set_sample(self, number: int) -> None:
        self._events.changed("sample")  # the slider goes back if this is refused
        self._sources.require_data()
        if not self.is_tracing:
            self._jobs.require_idle()
        self._sample = max(number, 0)
        self.trace_if_idle()

    def trace(self) -> None:
        data, number = self._sources.require_data(), self.sample
        current, baseline = self._history.current, self._sources.baseline

        def run(version: Version) -> Trace:
            return version.model.run(data.sample(version.graph, number), keep="all")

        def work() -> Traces:
            now = run(current)
            before = None if baseline is current else run(baseline)
            return Traces(now, before, now.stats(), number, data.thumbnails([number])[0])

        # The slider may move on while a sample runs.
        self._traces.start(work, then=self.trace_if_idle, otherwise=self._back_to_the_shown_sample)

    def _back_to_the_shown_sample(self) -> None:
        if traces := self._traces.result:
            self._sample = traces.sample
        self._events.changed("sample")

    def trace_if_idle(self) -> None:
        is_ready = self._sources.data and self._events.entries.are_valid and not self._jobs.current
        if is_ready and ((traces := self._traces.result) is None or traces.sample != self.sample):
            self.trace()

    def traces(self) -> Traces:
        """The latest for the working copy; while another sample is running, the one before."""
        if lack := self._sources.lack:
            raise NothingToShowError(lack)
        if (traces := self._traces.result) is None:
            raise NothingToShowError("Press Run in the Activations tab to compute the activations.")
        return traces

    def activation(self, key: Key) -> Shown:
        if self._sources.data is None:
            raise NothingToShowError(
                "This tensor has values only while the model runs.\nGive it data in the Data tab."
            )
        (now, before, *_), baseline = self.traces(), self._sources.baseline
        if key not in now._tensors:
            raise NothingToShowError("A run does not compute this tensor, or does not show it.")
        twin = self._twins.translate(key, self._history.current, baseline)
        other = before._tensors.get(twin) if before and twin else None
        if twin is None or other is None or other.shape != now._tensors[key].shape:
            return Shown(now._tensors[key])
        other = self._twins.units(baseline, twin, key).forward(key, other)
        return Shown(now._tensors[key], other, self._twins.title_of(baseline))

    def activation_array(self, key: Key) -> tuple[xr.DataArray, Code]:
        """The activation on display, and the Python for it."""
        self.activation(key)
        current, traces = self._history.current, self.traces()
        run = call(f"{current.variable}.run", self.sample_code(traces.sample), keep="all")
        return traces.now[key], Code(f"{run}[{shortest_key(current.graph, key)!r}]")

    def sample_code(self, number: int) -> Code:
        if (data := self._sources.data) and data.array_code:
            return Code(f"{data.array_code}[{number}]")
        return self._history.mention(Given(object(), f"sample_{number}", "that sample of the data"))

    # The error along the graph

    def compare(self, select: Callable[[Key], object]) -> None:
        """`select` is given the worst layer."""
        data = self._sources.current_data()
        current, baseline = self._history.current, self._sources.baseline
        if current is baseline:
            raise ArgumentError(
                "there is nothing to compare yet: apply a scheme, or name a reference model"
            )

        def finish() -> None:
            models = Code(baseline.variable), Code(current.variable)
            code = call("tl.compare", *models, data=data and data.code)
            self._history.record_look(code, baseline, current)
            self._events.changed("code")
            if worst := self.worst_layer():
                select(worst[0])

        self.comparison.start(
            lambda: compare(baseline.model, current.model, data=data and data.given), then=finish
        )

    def worst_layer(self) -> tuple[Key, float] | None:
        """The output of the layer that adds most error; without data, the worst weight."""
        if (frame := self.comparison.result) is None:
            return None
        rows = frame.dropna(subset=["id_a", "id_b", "sqnr"])
        computed = rows[~rows["kind"].isin(["weight", "parameter"])]
        own = computed["added_sqnr"] if len(computed) else rows[rows["kind"] == "weight"]["sqnr"]
        if not own.min() < _AS_GOOD_AS_EXACT:
            return None
        subgraph, id = rows.loc[[own.idxmin()], ["subgraph_b", "id_b"]].to_numpy(int)[0].tolist()
        return (subgraph, id), float(own.min())

    def errors(self) -> dict[Key, float]:
        """The SQNR in dB that each tensor's own layer leaves, by the working copy's key."""
        frame = self.comparison.result
        if frame is None:
            return {}
        rows = frame.dropna(subset=["id_b", "sqnr"])
        keys = zip(map(int, rows["subgraph_b"]), map(int, rows["id_b"]), strict=True)
        own = rows["added_sqnr"].fillna(rows["sqnr"])
        return dict(zip(keys, own.where(own < _AS_GOOD_AS_EXACT, math.inf), strict=True))
