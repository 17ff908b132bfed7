"""From a word to the object that it names: a notebook variable or, failing that, a path."""

import keyword
import os
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import xarray as xr

import tensorlab as tl
from tensorlab._core.errors import ArgumentError, ArgumentTypeError, MissingFileError, suggest
from tensorlab._core.keys import KeyLike
from tensorlab._formats.c_arrays import has_c_suffix
from tensorlab._formats.files import as_path
from tensorlab._formats.flatbuffer.writer import format_for
from tensorlab._formats.tables import read_table, table_suffix

Variables = Mapping[str, Any]
Converter = Callable[[str, Variables], Any]

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def text(word: str, variables: Variables) -> str:
    return word


def identifier(word: str, variables: Variables) -> str:
    if not word.isidentifier() or keyword.iskeyword(word):
        raise ArgumentError(f"{word!r} cannot be the name of a variable")
    return word


def path(word: str, variables: Variables) -> Path:
    return as_path(word)


def table_path(word: str, variables: Variables) -> Path:
    table_suffix(word)  # fail before the work, not after it
    return as_path(word)


def model_path(word: str, variables: Variables) -> Path:
    if not has_c_suffix(word):
        format_for(word)
    return as_path(word)


def text_path(word: str, variables: Variables) -> Path:
    """Where a recipe, a page or a plan goes, which a slip must not make the model itself."""
    if (found := as_path(word)).suffix.lower() in (".circle", ".tflite"):
        raise ArgumentError(f"this writes text, and {word} is the name of a model: choose another")
    return found


def variable(word: str, variables: Variables) -> Any:
    if word not in variables:
        raise ArgumentError(f"there is no notebook variable {word!r}.{suggest(word, variables)}")
    return variables[word]


def variable_or_path(word: str, variables: Variables) -> Any:
    value = variables.get(word, word)
    if not isinstance(value, str | os.PathLike):
        return value
    found = as_path(value)
    if variables and word.isidentifier() and word not in variables and not found.exists():
        raise MissingFileError(f"{word}: no such variable or file.{suggest(word, variables)}")
    return found


def _opened(word: str, variables: Variables, *kinds: type) -> Any:
    value = variable_or_path(word, variables)
    if isinstance(value, kinds):
        return value
    if isinstance(value, Path | bytes):
        return tl.open(value)
    if as_path(word).is_file():
        return tl.open(word)
    raise ArgumentTypeError(f"the variable {word!r} is of type {type(value).__name__}, not a model")


def model(word: str, variables: Variables) -> Any:
    return _opened(word, variables, tl.Model)


def model_or_tensors(word: str, variables: Variables) -> Any:
    return _opened(word, variables, tl.Model, tl.Trace, xr.DataArray)


def scheme_or_plan(word: str, variables: Variables) -> Any:
    value = variables.get(word, word)
    if isinstance(value, type):  # `from numpy import int8` does not hide the scheme
        return word
    is_plan = isinstance(value, str | os.PathLike) and str(value).lower().endswith(".json")
    return tl.read_plan(value) if is_plan else value


def schemes(word: str, variables: Variables) -> list[Any]:
    """A list in a variable, or schemes between commas."""
    value = variables.get(word)
    return list(value) if isinstance(value, list | tuple) else word.split(",")


def activations(word: str, variables: Variables) -> str | None:
    return None if word.lower() == "none" else word


def metric(word: str, variables: Variables) -> Any:
    """The name of a built-in metric, or of the user's own function."""
    return variables[word] if callable(variables.get(word)) else word


def table(word: str, variables: Variables) -> Any:
    value = variable_or_path(word, variables)
    return read_table(value) if isinstance(value, Path) else value


def override(word: str, variables: Variables) -> tuple[str, str | None]:
    key, equals, scheme = word.rpartition("=")
    if not (equals and scheme):
        raise ArgumentError(f"an override is KEY=SCHEME, such as 'conv/*=int16', not {word!r}")
    return key, None if scheme.lower() == "none" else scheme


def shape(word: str, variables: Variables) -> tuple[str | None, tuple[int, ...]]:
    """Sizes, and the input that they are for, if it is named."""
    key, equals, sizes = word.rpartition("=")
    if not re.fullmatch(r"[(\[]?\d{1,10}(?:\s*[,x×]\s*\d{1,10})*,?[)\]]?", sizes):
        raise ArgumentError(f"a shape is INPUT=SIZES, such as image=1,96,96,3, not {word!r}")
    return key if equals else None, tuple(map(int, re.findall(r"\d+", sizes)))


def size(word: str, variables: Variables) -> int:
    found = re.fullmatch(r"(\d+\.?\d*(?:e\d\d?)?) ?([kmg]i?)?b?", word.lower().replace("_", ""))
    if not found:
        raise ArgumentError(f"{word!r} is not a size: write 90000, 90kB, 1.5MB or 64KiB")
    return int(Decimal(found[1]) * _UNITS[found[2] or ""])


def number(kind: type[int] | type[float]) -> Converter:
    def convert(word: str, variables: Variables) -> float:
        try:
            return kind(word)
        except ValueError:
            raise ArgumentError(f"{word!r} is not a valid {kind.__name__}") from None

    return convert


def tensor_key(word: str, within: object) -> KeyLike:
    """A tensor's name; else `7` is an index, and `1:7` one in another subgraph."""
    found = re.fullmatch(r"(?:(\d+):)?(\d+)", word)
    if not found or (isinstance(within, tl.Model) and word in within._graph.keys_by_name):
        return word
    return int(found[1] or 0), int(found[2])
