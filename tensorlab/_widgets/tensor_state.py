"""The tensor under inspection: what its views draw, and what can be done to it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple
from uuid import uuid4
from weakref import WeakKeyDictionary

import xarray as xr

from tensorlab._analysis.stats import tensor_stats
from tensorlab._arrays.convert import to_array, to_data
from tensorlab._core.data import TensorData
from tensorlab._core.errors import ArgumentError
from tensorlab._core.quantization import Quantization
from tensorlab._core.schemes import Scheme
from tensorlab._render.descriptions import Description, describe_data
from tensorlab._render.displayed import Displayed, Preview
from tensorlab._widgets.events import Events, Message, NothingToShowError, Topic
from tensorlab._widgets.jobs import Jobs
from tensorlab._widgets.outputs import Output
from tensorlab._widgets.previews import FakeTrial, Range, SchemeTrial, Trial

Mode = Literal["Values", "Details", "Quantize", "Dump"]


class DumpOptions(NamedTuple):
    format: str = "ieb"
    layout: str | None = None
    scales: bool = True


class Shown(NamedTuple):
    """A tensor as it is now, and the one that it should resemble, if that is another."""

    now: TensorData
    before: TensorData | None = None
    before_title: str = "Original"


class TensorState(Events, ABC):
    """The state behind the tensor views, whether or not there is a model around the tensor."""

    def __init__(self) -> None:
        super().__init__()
        self.jobs = Jobs(self)
        self.still_class = f"tl-still-{uuid4().hex}"
        """Marks the widget's still form on the page."""
        self.mode: Mode = "Values"
        self.trial: Trial = SchemeTrial()
        self.dump_options = DumpOptions()
        self._subject: Displayed | None = None
        self._summaries: WeakKeyDictionary[TensorData, Mapping[Any, Any]] = WeakKeyDictionary()

    @abstractmethod
    def shown(self) -> Shown:
        """Raises `NothingToShowError` for a tensor without values."""

    @abstractmethod
    def description(self) -> Description: ...

    @abstractmethod
    def apply(self) -> None:
        """Give the tensor the quantization that is being tried."""

    @abstractmethod
    def restore(self) -> None:
        """Give the tensor its original values again."""

    @abstractmethod
    def dump(self, output: Output) -> None:
        """Write the tensor as it is now."""

    def quantization(self) -> Quantization | None:
        return self.shown().now.quantization

    def operators(self) -> list[Description]:
        """Those that write and read the tensor."""
        return []

    def previewer(self, source: TensorData) -> Preview:
        """What `apply` would make of `source`, or of a sample of it."""
        return self.complete_trial().preview

    def require_ready(self) -> None:
        self.jobs.require_idle()
        self.entries.require_valid()

    def summary_of(self, data: TensorData) -> Mapping[Any, Any]:
        """A tensor's row of statistics, computed once."""
        if data not in self._summaries:
            self._summaries[data] = tensor_stats(data).to_dict("records")[0]
        return self._summaries[data]

    def changed(self, *topics: Topic) -> None:
        if "subject" in topics:
            self._subject = None
        super().changed(*topics)

    @property
    def subject(self) -> Displayed:
        if self._subject is None:
            self._subject = self._new_subject()
        return self._subject

    def _new_subject(self) -> Displayed:
        now, before, title = self.shown()
        if not now.dtype.is_numeric or not now.count:
            raise NothingToShowError(_without_numbers(now))
        if self.mode == "Quantize":  # always from the start, so that tries do not pile up
            source = before or now
            trial, titles = self.previewer(source), (title, "Quantized")
            return Displayed(source, self.summary_of(source), trial=trial, titles=titles)
        if before is None or self.mode == "Dump":
            return Displayed(now, self.summary_of(now))
        return Displayed(before, self.summary_of(before), other=now, titles=(title, "Now"))

    def complete_trial(self) -> Trial:
        """The trial, with bounds that were left open set to the tensor's range."""
        if isinstance(self.trial, SchemeTrial):
            return self.trial
        now, before, _ = self.shown()
        summary = self.summary_of(before or now)
        low, high = float(summary["min"]), float(summary["max"])
        return self.trial.within((low, high) if low <= high else (0.0, 1.0))  # NaN: none is finite

    @property
    def scheme(self) -> Scheme | None:
        return self.trial.scheme if isinstance(self.trial, SchemeTrial) else None

    def set_mode(self, mode: Mode) -> None:
        if mode != self.mode:
            self.mode = mode
            self.changed("subject", "mode")

    def set_scheme(self, scheme: str | Scheme) -> None:
        parsed = Scheme.parse(scheme)
        has_range = parsed.granularity != "none"
        self.set_trial(SchemeTrial(parsed, self.trial.clip if has_range else None))

    def set_levels(self, levels: int) -> None:
        trial = self.trial if isinstance(self.trial, FakeTrial) else FakeTrial(clip=self.trial.clip)
        self.set_trial(replace(trial, levels=levels))

    def set_clip(self, bounds: Range | None) -> None:
        self.set_trial(self.trial.clipped(bounds))

    def set_trial(self, trial: Trial) -> None:
        with self.batch():
            self.trial = trial
            self.entries.forget("Scheme")
            self.forget_failure()
            self.changed("trial")
            if self.mode == "Quantize":
                self.changed("subject")

    def set_dump_options(self, options: DumpOptions) -> None:
        self.dump_options = options
        self.changed("dump")

    def dump_array(self, array: xr.DataArray, output: Output) -> None:
        report = array.tl.dump(output.path, **self.dump_options._asdict())
        self.say(output.finish(report._summary))

    def close(self) -> None:
        self.jobs.cancel()
        self._subject = None
        super().close()


class ViewerState(TensorState):
    """The state of `.tl.show()`."""

    def __init__(self, array: xr.DataArray, reference: TensorData | None) -> None:
        super().__init__()
        self.array = self._first_array = array
        self._data = self._first_data = to_data(array)
        if reference is not None and reference.shape != self._data.shape:
            raise ArgumentError(
                f"the tensor has shape {self._data.shape} and its reference {reference.shape}: "
                "they must be the same"
            )
        self._reference = reference

    def shown(self) -> Shown:
        if self._reference is not None:
            return Shown(self._data, self._reference, "Reference")
        return Shown(self._data, None if self._data is self._first_data else self._first_data)

    def description(self) -> Description:
        return describe_data(self._data)

    def apply(self) -> None:
        self.require_ready()
        source = self._first_array if self._reference is None else to_array(self._reference)
        self.array, _ = self.complete_trial().apply(source, "")
        self._data = to_data(self.array)
        self.say(Message("done", f"Applied {self.trial}. The result is this view's .tensor."))
        self.changed("subject", "selection")

    def restore(self) -> None:
        if self.array is self._first_array:
            raise ArgumentError("this tensor has not been changed, so there is nothing to restore")
        self.array, self._data = self._first_array, self._first_data
        self.say(Message("done", "The tensor has its first values again."))
        self.changed("subject", "selection")

    def dump(self, output: Output) -> None:
        self.dump_array(self.array, output)


def _without_numbers(data: TensorData) -> str:
    if not data.count:
        return "This tensor is empty."
    first = data.values.read(0, min(data.count, 6)).tolist()
    listed = ", ".join(f"{value!r:.60}" for value in first) + (", ..." if data.count > 6 else "")
    return f"There is no picture of {data.dtype} values. They are:\n{listed}"
