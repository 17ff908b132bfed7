"""What the inspector measures with: data to run, and a reference model to compare with."""

from dataclasses import dataclass, replace
from typing import Any

from tensorlab._analysis.evaluate.labels import read_labels
from tensorlab._api.model import Model
from tensorlab._api.opening import open as open_model
from tensorlab._core.errors import ArgumentError, TensorlabError
from tensorlab._core.graph import Graph
from tensorlab._formats.photos import holds_photos
from tensorlab._formats.sources import FileBlob
from tensorlab._runtime.images import Images, Preprocessing, find_images, with_labels
from tensorlab._widgets.code import Code, Given
from tensorlab._widgets.events import Events
from tensorlab._widgets.history import History, Version
from tensorlab._widgets.photos import Photos
from tensorlab._widgets.sample_source import SampleSource, path_of

NEEDS_DATA = (
    "This needs data to run the model on. Type the path of a folder of photos, or of a .npy, "
    ".npz or HDF5 file, into Data."
)
NEEDS_SCALING = "Nothing says how this model scales its pixels. Set Mean and Std in the Data tab."


@dataclass(frozen=True, eq=False)
class Reference:
    version: Version
    path: str | None
    """As the user gave it."""


@dataclass(frozen=True, eq=False)
class GivenLabels:
    given: Any
    path: str | None
    code: Code


class Sources:
    def __init__(self, events: Events, history: History) -> None:
        self.data: SampleSource | None = None
        self.reference: Reference | None = None
        self.data_path: str | None = None
        self.photos: Photos | None = None
        """If the data is photos. Until their scaling is known, `data` is None."""
        self.labels: GivenLabels | None = None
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

    @property
    def lack(self) -> str | None:
        """Why the model cannot be run yet."""
        return None if self.data else NEEDS_SCALING if self.photos else NEEDS_DATA

    def use_data(self, given: Any) -> None:
        path, had_data = path_of(given), self.data or self.photos
        is_same_path = path is not None and path == self.data_path
        if given is None:
            self.data = self.photos = None
        elif is_same_path and self.data and not self.data.is_stale:
            pass
        elif isinstance(given, Images) or holds_photos(given):
            self._use_photos(self._photos_of(given), path)
        else:
            self.data, self.photos = self._samples_of(given), None
        if had_data and not is_same_path:
            self.labels = None  # they were those of other samples
        self.data_path = path
        self._announce()

    def _samples_of(self, given: Any) -> SampleSource:
        history = self._history
        try:
            return SampleSource.of(given, history.original.graph, history)
        except TensorlabError:
            if history.current is history.original:
                raise
        return SampleSource.of(given, history.current.graph, history)  # codes for a new input

    def _photos_of(self, given: Any) -> Photos:
        found = given if isinstance(given, Images) else find_images(given, Preprocessing(), None)
        if path := path_of(given):
            photos = Photos.of(found, Code(repr(path)), self._graphs())
            return photos.like(self.photos) if self.photos else photos
        origin = self._history.mention(Given(given, "photos", "the inspector's photos"))
        return Photos.of(found, origin, self._graphs())

    def _use_photos(self, photos: Photos, path: str | None) -> None:
        self.data, self.photos = SampleSource.of_photos(photos, path), photos

    def _graphs(self) -> list[Graph]:
        return [version.graph for version in dict.fromkeys([self._history.original, self.baseline])]

    def preprocess(self, **changes: Any) -> None:
        """Change the photos' `mean`, `std`, `resize` or `bgr`."""
        if self.photos and any(getattr(self.photos, k) != v for k, v in changes.items()):
            self._use_photos(replace(self.photos, **changes), self.data_path)
            self._announce()

    def use_labels(self, given: Any) -> None:
        if given is None:
            self.labels = None
        else:
            self._check_labels(given)
            path = path_of(given)
            origin = Given(given, "labels", "the labels", lambda: path and repr(path))
            self.labels = GivenLabels(given, path, self._history.mention(origin))
        self._announce()

    def _check_labels(self, given: Any) -> None:
        if self.photos:
            with_labels(self.photos.found, given)
            return
        read, data = read_labels(given, None, None, None), self.data
        if read and data and len(read.values) != data.count:
            raise ArgumentError(f"the data has {data.count} samples, but {len(read.values)} labels")

    def use_reference(self, given: Any) -> None:
        if given is None:
            self.reference = None
        else:
            model = given if isinstance(given, Model) else open_model(given)
            if self.reference and _is_same_file(model._graph, self.reference.version.graph):
                version = self.reference.version  # and all that was measured with it still holds
            else:
                version = self._history.open(model, "reference", "float_model", "the reference")
            self.reference = Reference(version, path_of(given))
        if self.photos and self.photos.models != self._graphs():  # it may know their scaling
            self._use_photos(replace(self.photos, models=self._graphs()), self.data_path)
        self._announce()

    def current_data(self) -> SampleSource | None:
        """The data for a run that is about to start, read anew if its file has changed."""
        self._events.entries.require_valid()
        if self.data and self.data.path and self.data.is_stale:
            self._events.entries.enter("Data", self.data.path, self.use_data)
        return self.data

    def require_data(self) -> SampleSource:
        if (data := self.current_data()) is None:
            raise ArgumentError(self.lack)
        return data

    def _announce(self) -> None:
        self._events.forget_failure()
        self._events.changed("measurements", "subject", "selection", "code")


def _is_same_file(one: Graph, other: Graph) -> bool:
    a, b = one.source, other.source
    if not isinstance(a, FileBlob) or not isinstance(b, FileBlob):
        return False
    return (a.path.resolve(), a.fingerprint) == (b.path.resolve(), b.fingerprint)
