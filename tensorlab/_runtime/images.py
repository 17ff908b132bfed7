"""Photos as data: a list of files that each model reads at the size and scale of its own input."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from tensorlab._core.errors import ArgumentError, ArgumentTypeError, check_choice, warn
from tensorlab._formats.labels import as_label, label_file_in, read_photo_labels
from tensorlab._formats.photos import RESIZES, find_photos
from tensorlab._formats.tflite_metadata import Normalization


class Preprocessing(NamedTuple):
    normalization: Normalization | None = None
    resize: str = "crop"
    bgr: bool = False
    size: tuple[int, int] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Images:
    """Photos, from `tl.images`. They go wherever `data` does, and are read when a model runs."""

    _folder: Path
    _names: Sequence[str]
    _preprocessing: Preprocessing
    _labels: Sequence[int] | None = None
    _classes: Sequence[str] | None = None

    @property
    def names(self) -> list[str]:
        """Each photo's path within the folder, in the order of the samples."""
        return list(self._names)

    @property
    def labels(self) -> list[int] | None:
        """Each photo's class as a number. If classes have names, it is the place in `classes`."""
        return None if self._labels is None else list(self._labels)

    @property
    def classes(self) -> list[str] | None:
        """The names of the classes, sorted; None if the labels are numbers or there are none."""
        return None if self._classes is None else list(self._classes)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, part: int | slice | Sequence[int]) -> Self:
        """Some of the photos, by a slice, a position or a list of them. `run` takes one."""
        places = np.atleast_1d(np.arange(len(self))[part]).tolist()
        labels = None if self._labels is None else [self._labels[at] for at in places]
        return replace(self, _names=[self._names[at] for at in places], _labels=labels)

    def __iter__(self) -> Iterator[Self]:
        """Each photo alone."""
        for at, name in enumerate(self._names):
            labels = None if self._labels is None else self._labels[at : at + 1]
            yield replace(self, _names=[name], _labels=labels)

    def __repr__(self) -> str:
        classes = f"{len(set(self._labels))} classes" if self._labels else "no labels"
        return f"<tensorlab images: {len(self):,} photos in {self._folder.name}, {classes}>"

    @property
    def _is_labelled_by_folders(self) -> bool:
        pairs = zip(self._names, self._labels or (), strict=False)
        return all(label in map(as_label, name.split("/")[:-1]) for name, label in pairs)

    @property
    def _paths(self) -> Iterator[Path]:
        return (self._folder / name for name in self._names)


def find_images(source: object, preprocessing: Preprocessing, labels: object) -> Images:
    if isinstance(source, Images):
        found = replace(source, _preprocessing=preprocessing)
        return found if labels is None else with_labels(found, labels)
    folder, names = find_photos(source)
    found = Images(folder, names, preprocessing)
    if labels is None:
        labels = label_file_in(folder) or _class_folders(names)
    return found if labels is None else with_labels(found, labels)


def with_labels(photos: Images, labels: Any) -> Images:
    names = photos._names
    if labels is False:
        return replace(photos, _labels=None, _classes=None)
    if isinstance(labels, str | os.PathLike):
        each, every = read_photo_labels(labels, names)
    else:
        each = every = [_checked_label(label) for label in _in_order(labels, names)]
    numbers = [label for label in each if isinstance(label, int)]
    if len(numbers) == len(each):
        return replace(photos, _labels=numbers, _classes=None)
    classes = sorted(set(map(str, every)))
    places = {name: at for at, name in enumerate(classes)}
    return replace(photos, _labels=[places[str(label)] for label in each], _classes=classes)


def _class_folders(names: Sequence[str]) -> list[int | str] | None:
    """The first level at which the photos' folders differ."""
    folders = [name.split("/")[:-1] for name in names]
    if not any(folders):
        return None
    if not all(folders):
        loose = names[folders.index([])]
        warn(f"the folders give no labels, since {loose!r} is in none: move it, or pass labels=")
        return None
    levels = list(zip(*folders, strict=False))
    return [as_label(name) for name in next((at for at in levels if len(set(at)) > 1), levels[-1])]


def _in_order(labels: Any, names: Sequence[str]) -> list[object]:
    if isinstance(labels, Mapping):
        by_name = {Path(name).as_posix(): label for name, label in labels.items()}
        found = [by_name.get(name, by_name.get(Path(name).name)) for name in names]
        if None in found:
            raise ArgumentError(f"labels has no entry for {names[found.index(None)]!r}")
        return found
    try:
        found = list(labels)
    except TypeError:
        raise ArgumentTypeError(
            f"labels is a list, a dict by file name or the path of a table, not {labels!r}"
        ) from None
    if len(found) != len(names):
        raise ArgumentError(f"there are {len(names)} photos, but {len(found)} labels")
    return found


def _checked_label(label: object) -> int | str:
    if isinstance(label, str):
        return str(label)
    if isinstance(label, Integral | float | np.floating | np.bool_) and float(label).is_integer():
        return int(label)
    raise ArgumentTypeError(f"a label is a class number or a name, not {label!r}")


def check_preprocessing(
    mean: object, std: object, resize: object, bgr: bool, size: Any
) -> Preprocessing:
    normalization = None
    if mean is not None or std is not None:
        normalization = Normalization(_numbers("mean", mean, 0), _numbers("std", std, 1))
        if min(normalization.std) <= 0:
            raise ArgumentError(f"std must be above 0, not {std!r}")
        if max(normalization.std) < 1:
            warn(
                f"{normalization} look like fractions, but they are in pixel units of 0 to 255: "
                "multiply both by 255"
            )
    if size is not None:
        sides = np.ravel(size)
        if sides.dtype.kind not in "iu" or sides.size not in (1, 2) or sides.min() < 1:
            raise ArgumentError(f"size is a number of pixels or (height, width), not {size!r}")
        size = int(sides[0]), int(sides[-1])
    return Preprocessing(normalization, check_choice("resize", resize, RESIZES), bool(bgr), size)


def _numbers(argument: str, given: Any, default: float) -> tuple[float, ...]:
    try:
        numbers = np.ravel(np.asarray(default if given is None else given, float))
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if not numbers.size or not np.isfinite(numbers).all():
        raise ArgumentError(f"{argument} is a number, or one for each channel, not {given!r}")
    return tuple(numbers.tolist())
