"""Reading one tensor or all of them from a dump of any format."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import dtype_of
from tensorlab._core.errors import ArgumentError, FormatError, TensorKeyError, suggest
from tensorlab._core.graph import Key
from tensorlab._core.keys import position_in
from tensorlab._core.rearrange import as_shape
from tensorlab._core.storage import ArrayValues, Blob
from tensorlab._formats.dumps import manifest
from tensorlab._formats.dumps.containers import qparam, raw
from tensorlab._formats.dumps.containers.ieb_eras import parse_era
from tensorlab._formats.dumps.entries import DumpedTensor
from tensorlab._formats.dumps.folders import Folder, disk_folder
from tensorlab._formats.dumps.payload import reading
from tensorlab._formats.dumps.read.scanning import Scanner
from tensorlab._formats.files import as_path
from tensorlab._formats.sources import HeadCheck, is_text_stream, open_source, read_stream

Source = str | os.PathLike[str] | bytes | IO[Any]

_EAGER_COUNT = 1 << 22
"""Tensors up to this size are read at once, so that they outlive their file."""


def read_tensor(
    source: Source,
    key: object = None,
    era: object = None,
    *,
    description: Mapping[str, Any] | None = None,
) -> TensorData:
    """The tensor in a dump; `key` picks among several. `description` explains raw bytes."""
    path = _path_of(source)
    label, chosen_era = str(path or "the dump"), parse_era(era)
    with reading(label):
        if description is None:
            data = _pick(_scan(source, path, chosen_era), key, label).load()
        else:
            data = raw.read(_opened(source, path), _as_written(description))
        if data.count > _EAGER_COUNT:
            return data
        return replace(data, values=ArrayValues(data.stored().copy()))


def read_many(source: Source, era: object = None) -> list[tuple[Key | None, TensorData]]:
    """Every tensor of a dump, in the order of writing or of execution. Values stay in the files."""
    path, chosen_era = _path_of(source), parse_era(era)
    with reading(str(path or "the dump")):
        return [(found.key, found.load()) for found in _scan(source, path, chosen_era)]


def _as_written(description: object) -> dict[str, Any]:
    """A caller's description, with NumPy's types and sizes as a JSON file would have them."""
    if not isinstance(description, Mapping) or not {"dtype", "shape"} <= set(description):
        raise ArgumentError('description is a dict with at least a "dtype" and a "shape"')
    dtype, shape = dtype_of(description["dtype"]), as_shape(description["shape"])
    is_swapped = getattr(description["dtype"], "byteorder", "") == ">"
    order = {"byte_order": "big"} if is_swapped else {}
    return {**description, "dtype": dtype.name, "shape": shape, **order}


def _path_of(source: Source) -> Path | None:
    if isinstance(source, bytes | bytearray | memoryview) or hasattr(source, "read"):
        return None
    return as_path(source)


def _opened(source: Source, path: Path | None, check_head: HeadCheck | None = None) -> Blob:
    if is_text_stream(source):
        return read_stream(source, check_head)
    return open_source(path or cast("bytes | BinaryIO", source), check_head)


def _scan(source: Source, path: Path | None, era: str | None) -> list[DumpedTensor]:
    if path is None:
        alone = Scanner(lambda: Folder(frozenset(), open_source), era)
        found = alone.file("", _opened(source, None, partial(alone.check_head, "")))
    elif path.is_dir():
        found = Scanner(lambda: disk_folder(path), era).all_files()
    else:
        beside = Scanner(lambda: disk_folder(path.parent), era)
        blob = open_source(path, partial(beside.check_head, path.name))
        if path.name in (manifest.NAME, qparam.INDEX):
            found = beside.all_files()
        elif path.suffix == raw.SIDECAR and path.stem in beside.folder.names:
            found = beside.file(path.stem, beside.folder.open(path.stem))
        else:
            found = beside.file(path.name, blob)
    if not found:
        raise FormatError("it holds no dumped tensors")
    return found


def _pick(found: list[DumpedTensor], key: object, label: str) -> DumpedTensor:
    matches = found if key is None else _matching(found, key)
    if len(matches) == 1:
        return matches[0]
    if key is None:
        problem = f"holds {len(found)} tensors: pick one with key="
    elif matches:
        problem = f"has {len(matches)} tensors called {key!r}: pick one by its place, from"
    else:
        near = suggest(key, (f.name for f in found)) if isinstance(key, str) else ""
        problem = f"has no tensor {key!r}.{near} It holds"
    options = [
        repr((f.key or f.place) if key is not None and matches else f.name)
        for f in matches or found
    ]
    listed = ", ".join(options[:8]) + (", ..." if len(options) > 8 else "")
    raise TensorKeyError(f"{label} {problem}{'' if key is None else ' '}{listed}")


def _matching(found: list[DumpedTensor], key: object) -> list[DumpedTensor]:
    """By the model's own keys where the dump has them; otherwise an index is a position."""
    if isinstance(key, str):
        group = key.replace("/", "_")  # all that circle-tensordump keeps of a name
        return (
            [f for f in found if f.name == key]
            or [f for f in found if f.place == key]
            or [f for f in found if f.key is None and f.name == group]
        )
    wanted = position_in(key)
    if any(f.key for f in found):
        return [f for f in found if f.key == wanted]
    return [f for at, f in enumerate(found) if isinstance(key, Integral) and at == wanted[1]]
