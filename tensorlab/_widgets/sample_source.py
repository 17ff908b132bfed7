"""The samples that the inspector runs, in whichever form they were given."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import FileError, TensorlabError, collecting_warnings
from tensorlab._core.graph import Graph
from tensorlab._core.quantization import Quantization
from tensorlab._formats.files import as_path
from tensorlab._formats.grids import grid_of
from tensorlab._formats.sources import Fingerprint
from tensorlab._ops.entry import entry_of
from tensorlab._render.thumbnails import thumbnail
from tensorlab._runtime.images import Preprocessing, find_images
from tensorlab._runtime.samples import sample_count, samples
from tensorlab._widgets.code import Code, Given
from tensorlab._widgets.history import History
from tensorlab._widgets.photos import Photos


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
    graph: Graph
    """The model that they were checked against."""
    photos: Photos | None = None

    @classmethod
    def of(cls, given: Any, graph: Graph, history: History) -> "SampleSource":
        """Check the first sample now, so that a mistake shows where it was made."""
        if isinstance(given, Iterator):  # it can be read once, and the panels read it often
            given = list(samples(graph, given))
        path, first = path_of(given), next(samples(graph, given))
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
        return cls(given, count, path, fingerprint, code, array, graph)

    @classmethod
    def of_photos(cls, photos: Photos, path: str | None) -> "SampleSource | None":
        """None until their scaling is known."""
        if (prepared := photos.prepared()) is None:
            return None
        (images, code), graph = prepared, photos.models[0]
        next(samples(graph, images[0]))
        return cls(images, len(images), path, _fingerprint(path), code, code, graph, photos)

    def has_samples_of(self, other: "SampleSource") -> bool:
        if self.photos and other.photos:
            return not set(self.given._paths).isdisjoint(other.given._paths)
        return self is other or bool(self.fingerprint and self.fingerprint == other.fingerprint)

    def thumbnails(self, numbers: Sequence[int]) -> list[str | None]:
        """Of the first input. None for what is no picture."""
        if self.photos:
            return self.photos.thumbnails(numbers)
        stream = islice(enumerate(samples(self.graph, self.given)), max(numbers, default=-1) + 1)
        found = {at: thumbnail(sample[0]) for at, sample in stream if at in numbers and sample}
        return list(map(found.get, numbers))

    @property
    def is_stale(self) -> bool:
        if self.photos and self.path:  # a change in a class folder does not show in its parent
            with collecting_warnings(), suppress(TensorlabError):
                now, then = find_images(self.path, Preprocessing(), None), self.photos.found
                return (now.names, now.labels) != (then.names, then.labels)
            return True
        return _fingerprint(self.path) != self.fingerprint

    def sample(self, graph: Graph, number: int) -> list[Array]:
        if self.photos:
            return next(samples(graph, self.given[number]))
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


def path_of(given: Any) -> str | None:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else None


def _fingerprint(path: str | None) -> Fingerprint | None:
    with suppress(OSError):
        return Fingerprint.of(as_path(path).stat()) if path else None
    return None
