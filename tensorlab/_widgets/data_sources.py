"""What the inspector measures with: data to run, and a reference model to compare with."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr

from tensorlab._api.model import Model
from tensorlab._api.opening import open as open_model
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, FileError, TensorlabError
from tensorlab._core.graph import Graph
from tensorlab._core.quantization import Quantization
from tensorlab._formats.files import as_path
from tensorlab._formats.grids import grid_of
from tensorlab._formats.sources import FileBlob, Fingerprint
from tensorlab._ops.entry import entry_of
from tensorlab._runtime.samples import sample_count, samples
from tensorlab._widgets.code import Code, Given
from tensorlab._widgets.events import Events
from tensorlab._widgets.history import History, Version

NEEDS_DATA = (
    "This needs data to run the model on. Type the path of a .npy, .npz or HDF5 file into Data."
)


@dataclass(frozen=True, eq=False)
class SampleSource:
    """Samples in any form that `data=` takes, and the Python that stands for them."""

    given: Any
    count: int
    path: str | None
    fingerprint: Fingerprint | None
    code: Code
    array_code: Code | None
    """The Python for them as something that can be indexed, if there is a short way to say it."""

    @classmethod
    def of(cls, given: Any, graph: Graph, history: History) -> "SampleSource":
        """Check the first sample now, so that a mistake shows where it was made."""
        if isinstance(given, Iterator):  # it can be read once, and the panels read it often
            given = list(samples(graph, given))
        path, first = _path_of(given), next(samples(graph, given))
        count = sample_count(given) or sum(1 for _ in samples(graph, given))
        fingerprint = _fingerprint(path)

        def from_file() -> str | None:
            return repr(path) if path and _fingerprint(path) == fingerprint else None

        was = f", as {path!r} was before it changed" if path else ""
        meaning = f"the data that the inspector was given{was}"
        code = history.mention(Given(given, "data", meaning, from_file))
        is_indexed = isinstance(given, Sequence | np.ndarray | xr.DataArray) and not path
        array = Code(f"np.load({code})") if path and path.endswith(".npy") else None
        array = code if is_indexed else array

        keys = entry_of(graph, None).inputs
        grids = [
            grid_of(graph, k) if x.dtype.kind in "iu" else None
            for k, x in zip(keys, first, strict=True)
        ]
        if any(grids):  # codes suit one model only, and real values every version of it
            is_one_array = array and (path or isinstance(given, np.ndarray)) and len(grids) == 1
            given = _Decoded(graph, given, grids, count)
            if is_one_array and (q := grids[0]) and q.granularity == "tensor":
                real = f"({array}.astype('float32') - {int(q.zero_point)}) * {float(q.scale)!r}"
                code = array = Code(f"({real})")
            else:
                code = array = history.mention(Given(given, "data", "the data's real values"))
        return cls(given, count, path, fingerprint, code, array)

    @property
    def is_stale(self) -> bool:
        return _fingerprint(self.path) != self.fingerprint

    def sample(self, graph: Graph, number: int) -> list[Array]:
        if (found := next(islice(samples(graph, self.given), number, None), None)) is None:
            raise FileError(
                f"{self.path or 'the data'} has changed, and has no sample {number} now"
            )
        return found


@dataclass(frozen=True)
class _Decoded:
    """The real values of samples that were given as a quantized model's input codes."""

    graph: Graph
    codes: Any
    grids: list[Quantization | None]
    count: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[list[Array]]:
        for sample in samples(self.graph, self.codes):
            pairs = zip(sample, self.grids, strict=True)
            yield [TensorData.of(x, quantization=q).real() if q else x for x, q in pairs]


@dataclass(frozen=True, eq=False)
class Reference:
    version: Version
    path: str | None
    """As the user gave it."""


class Sources:
    def __init__(self, events: Events, history: History) -> None:
        self.data: SampleSource | None = None
        self.reference: Reference | None = None
        self.labels: Any = None
        self._events, self._history = events, history
        self._dequantized: dict[Version, Version] = {}

    @property
    def baseline(self) -> Version:
        """The model to resemble, and to make new quantizations of."""
        return self.reference.version if self.reference else self._history.original

    @property
    def float_model(self) -> Version:
        """The baseline, or its real weights in a float model if it is all-integer."""
        baseline = self.baseline
        if baseline.types.is_integer and baseline not in self._dequantized:
            self._dequantized[baseline] = self._history.note(
                baseline.model.dequantize(), "floats", f"{baseline.variable}.dequantize()", baseline
            )
        return self._dequantized.get(baseline, baseline)

    def use_data(self, given: Any) -> None:
        data, history = self.data, self._history
        if given is None:
            self.data = None
        elif not (data and data.path and data.path == _path_of(given)) or data.is_stale:
            read = partial(SampleSource.of, given, history=history)
            try:
                self.data = read(history.original.graph)
            except TensorlabError:
                if history.current is history.original:
                    raise
                self.data = read(history.current.graph)  # it may be codes for an edit's new input
        self._announce()

    def use_labels(self, given: Any) -> None:
        self.labels = given

    def use_reference(self, given: Any) -> None:
        if given is None:
            self.reference = None
        else:
            model = given if isinstance(given, Model) else open_model(given)
            if self.reference and _is_same_file(model._graph, self.reference.version.graph):
                version = self.reference.version  # and all that was measured with it still holds
            else:
                version = self._history.open(model, "reference", "float_model", "the reference")
            self.reference = Reference(version, _path_of(given))
        self._announce()

    def current_data(self) -> SampleSource | None:
        """The data for a run that is about to start, read anew if its file has changed."""
        self._events.entries.require_valid()
        if self.data and self.data.path and self.data.is_stale:
            self._events.entries.enter("Data", self.data.path, self.use_data)
        return self.data

    def require_data(self) -> SampleSource:
        if (data := self.current_data()) is None:
            raise ArgumentError(NEEDS_DATA.replace("into Data", "into Data, under Compare"))
        return data

    def _announce(self) -> None:
        self._events.forget_failure()
        self._events.changed("measurements", "subject", "selection", "code")


def _path_of(given: Any) -> str | None:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else None


def _fingerprint(path: str | None) -> Fingerprint | None:
    with suppress(OSError):
        return Fingerprint.of(as_path(path).stat()) if path else None
    return None


def _is_same_file(one: Graph, other: Graph) -> bool:
    a, b = one.source, other.source
    if not isinstance(a, FileBlob) or not isinstance(b, FileBlob):
        return False
    return (a.path.resolve(), a.fingerprint) == (b.path.resolve(), b.fingerprint)
