"""From the labels that a user has to the numbers of a model's classes."""

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, ArgumentTypeError
from tensorlab._formats.datasets import read_samples
from tensorlab._formats.files import as_path
from tensorlab._formats.labels import read_sample_labels
from tensorlab._runtime.images import Images

_BACKGROUNDS = ("background", "dummy", "???")
_ENOUGH_EVIDENCE = 3


class Labels(NamedTuple):
    values: Array
    """Along the first axis, one for each sample."""
    names: Sequence[str] | None = None
    """What the values stand for."""
    note: str = ""
    """How names became numbers."""
    are_the_models: bool = False
    """Whether they were looked up among the model's own, so that none can be off by one."""


def read_labels(
    given: Any, data: object, model_names: Sequence[str] | None, classes: int | None
) -> Labels | None:
    """`classes` is how many scores the model gives."""
    if isinstance(data, Images):
        if data.labels is None:
            return None
        if data.classes is None:
            return _from_numbers(np.array(data.labels), classes, data._is_labelled_by_folders)
        return _from_names(np.array(data.labels), data.classes, model_names, classes)
    if given is None or given is False:
        return None
    values = _as_array(given)
    if values.dtype.kind in "OUS":
        names, places = np.unique(values.astype(str), return_inverse=True)
        return _from_names(places.reshape(values.shape), names.tolist(), model_names, classes)
    is_one_hot = values.ndim > 1 and values.shape[-1] == classes and np.isin(values, (0, 1)).all()
    return Labels(values.argmax(-1) if is_one_hot and (values.sum(-1) == 1).all() else values)


def _as_array(given: Any) -> Array:
    if isinstance(given, str | os.PathLike):
        if as_path(given).suffix.lower() != ".npy":
            return np.array(read_sample_labels(given))
        given = list(read_samples(given, [["labels"]]))
    try:
        return np.asarray(given if np.ndim(given) else list(given))
    except (TypeError, ValueError):
        raise ArgumentTypeError(
            f"labels has a class for each sample, or is the path of a table, not {repr(given)[:60]}"
        ) from None


def _from_numbers(values: Array, classes: int | None, are_folders: bool) -> Labels:
    if not are_folders:
        return Labels(values)
    if classes is None or values.max() < classes:
        return Labels(values, note="the folders' names were taken as class numbers")
    numbers, places = np.unique(values, return_inverse=True)
    return _from_names(places, list(map(str, numbers)), None, classes)


def _from_names(
    places: Array, names: Sequence[str], model_names: Sequence[str] | None, classes: int | None
) -> Labels:
    known: dict[str, int] = {}
    for spell in (lambda line: [line], _aliases):
        for number, line in enumerate(model_names or ()):
            for alias in spell(line):
                known.setdefault(_plain(alias), number)
    unknown = [name for name in names if _plain(name) not in known]
    if not unknown:
        numbers = np.array([known[_plain(name)] for name in names])
        note = "classes were matched to the model's label names"
        return Labels(numbers[places], model_names, note, are_the_models=True)
    first = ", ".join(f"{name}={at}" for at, name in enumerate(names[:3])) + ", …" * (
        len(names) > 3
    )
    why = (
        f"the model has no label {unknown[0]!r}" if model_names else "the model has no label names"
    )
    note = f"classes were numbered in sorted order ({first}), as {why}"
    if classes and classes != len(names):
        note += f". It has {classes} classes, and the labels have {len(names)}"
    return Labels(places, names, note)


def _aliases(line: str) -> list[str]:
    """Label files have lines such as `0 cat` and `n01440764 tench, Tinca tinca`."""
    *code, names = re.split(r"^(n?\d+)[\s:]+", line)
    return [*code[1:], names, *names.split(",")]


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def check_range(labels: Labels, classes: int) -> None:
    outside = (labels.values < 0) | (labels.values >= classes)
    if outside.any():
        raise ArgumentError(
            f"sample {np.argwhere(outside)[0][0]} has the label {labels.values[outside][0]}, "
            f"but the model's classes are 0 to {classes - 1}"
        )


def has_background(
    labels: Labels, model_names: Sequence[str] | None, classes: int | None, hits: Array
) -> bool:
    """Whether the model has a class 0 that the labels do not count.

    `hits` are the reference's with the labels as they are and moved up by one, and its trials.
    """
    plain, shifted, trials = hits
    if labels.are_the_models or (classes and labels.values.max() + 1 >= classes):
        return False
    if classes == 1001 or (model_names and _plain(model_names[0]) in _BACKGROUNDS):
        return bool(shifted > plain)
    return bool(shifted > 2 * plain and shifted >= max(trials / 2, _ENOUGH_EVIDENCE))
