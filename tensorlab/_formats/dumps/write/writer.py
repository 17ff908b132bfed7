"""Dumping one tensor or many, to a path or a stream."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any, cast

import pandas as pd

from tensorlab._compute.progress import track
from tensorlab._core.data import TensorData
from tensorlab._core.errors import ArgumentError, FormatError, UnsupportedError, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._core.layouts import Layout
from tensorlab._formats import constants
from tensorlab._formats.dumps.catalog import FORMATS, DumpFormat, format_named, format_of
from tensorlab._formats.dumps.containers import hdf5, qparam, raw
from tensorlab._formats.dumps.description import Json, to_json
from tensorlab._formats.dumps.folders import new_folder, new_zip
from tensorlab._formats.dumps.payload import Stream
from tensorlab._formats.dumps.write.collecting import DumpCollection, dump_folder, dump_hdf5
from tensorlab._formats.dumps.write.preparing import DumpRequest, prepare
from tensorlab._formats.files import as_path, atomic_folder, atomic_paths, atomic_write, file_errors
from tensorlab._formats.sources import is_text_stream

Destination = str | os.PathLike[str] | IO[Any]

_HDF5_IN_FOLDER = "tensors.h5"


@dataclass(frozen=True, repr=False)
class DumpReport:
    """What `dump` wrote. `remarks` lists every way in which that differs from the tensor."""

    path: Path | None
    format: str
    dtype: str
    shape: tuple[int, ...]
    dims: tuple[str, ...]
    layout: str
    scales: bool
    remarks: tuple[str, ...]
    description: Json | None
    """The JSON description of a raw dump, for a stream, which has no file beside it."""

    def __repr__(self) -> str:
        return "\n  ".join((f"{self.path or 'stream'}: {self._summary}", *self.remarks))

    @property
    def _summary(self) -> str:
        order = f" in {self.layout} order" if self.layout.strip("?") else ""
        scales = " with scales" if self.scales else ""
        return f"{self.format}, {self.dtype} {self.shape}{order}{scales}"


def header_preview(
    data: TensorData, format: str, layout: Layout | None = None, *, scales: bool = True
) -> str:
    """The header that a dump would have, and its remarks. Reads no values."""
    request = DumpRequest(format_named(format), layout, scales)
    fitted = prepare(data, request)
    notes = (f"layout {fitted.layout}", *fitted.remarks) if fitted.layout else fitted.remarks
    return "\n".join((request.format.preview(fitted), *(f"# {note}" for note in notes)))


def write_tensor(
    data: TensorData,
    destination: Destination,
    format: str | None = None,
    layout: Layout | None = None,
    *,
    scales: bool = True,
) -> DumpReport:
    """Dump one tensor. The format follows the file's suffix, and is IEB for a nameless stream."""
    path = _path_of(destination)
    row = format_named(format) if format is not None else _format_for_one(destination, path)
    request = DumpRequest(row, layout, scales)
    fitted = prepare(data, request)
    if fitted.conversions:  # first, so that a warning turned into an error writes nothing
        label = path.name if path else repr(data.name)
        warn(f"{label}: {'; '.join(fitted.conversions)}. The real values are unchanged")
    sidecar = row.sidecar(fitted) if row.sidecar else None
    if row.write is None:
        _write_collection(DumpCollection(request, [(None, data)]), destination)
    elif sidecar and path:
        with atomic_paths(path, f"{path}{raw.SIDECAR}") as (file, beside), file.open("xb") as out:
            row.write(fitted, out)
            beside.write_bytes(to_json(sidecar))
    else:
        with _opened(destination, row) as out:
            row.write(fitted, out)
    written = fitted.data
    form = written.dtype.name, written.shape, written.dims, fitted.layout
    has_scales = written.quantization is not None
    return DumpReport(path, row.name, *form, has_scales, fitted.remarks, sidecar)


def write_many(
    items: Iterable[tuple[Key, TensorData]],
    destination: Destination,
    format: str | None = None,
    layout: Layout | None = None,
    *,
    scales: bool = True,
    graph: Graph | None = None,
) -> pd.DataFrame:
    """Dump tensors in the given order to a folder, a zip of one, or an HDF5 file.

    `layout` applies to the tensors that it fits. `graph` adds its name and its layers' multipliers.
    """
    request = DumpRequest(_format_for_many(destination, format), layout, scales)
    return _finish(DumpCollection(request, track(items, "Dumping"), graph), destination)


def write_constants(
    graph: Graph,
    destination: Destination,
    format: str | None,
    layout: Layout | None,
    *,
    scales: bool,
) -> pd.DataFrame:
    """Dump a model's constants. ONE's formats also get the parameters of its activations."""
    request = DumpRequest(_format_for_many(destination, format), layout, scales)

    def readable() -> Iterator[tuple[Key, TensorData]]:
        for key, tensor in track(list(graph.constants()), "Dumping"):
            try:
                yield key, constants.load(graph, key)
            except (FormatError, UnsupportedError) as error:
                collection.skip(key, tensor.name, str(error))

    collection = DumpCollection(request, readable(), graph, with_activations=True)
    return _finish(collection, destination)


def _finish(collection: DumpCollection, destination: Destination) -> pd.DataFrame:
    _write_collection(collection, destination)
    for message in collection.warnings():
        warn(message)
    return collection.table()


def _write_collection(collection: DumpCollection, destination: Destination) -> None:
    path, row = _path_of(destination), collection.request.format
    if row.holds == "file_of_many":
        with _real_file(destination, row) as file, hdf5.writing(file) as writer:
            dump_hdf5(collection, writer)
    elif path is None or path.suffix.lower() == ".zip":
        with _opened(destination, FORMATS["npz"]) as out, new_zip(out) as create:
            dump_folder(collection, create)
    else:
        with new_folder(path.parent if path.name == qparam.INDEX else path) as create:
            dump_folder(collection, create)


def _path_of(destination: Destination) -> Path | None:
    is_stream = callable(getattr(destination, "write", None))
    return None if is_stream else as_path(cast("str | os.PathLike[str]", destination))


def _named_format(destination: Destination) -> DumpFormat | None:
    name = _path_of(destination) or getattr(destination, "name", None)
    return format_of(PurePath(name)) if isinstance(name, str | PurePath) else None


def _format_for_one(destination: Destination, path: Path | None) -> DumpFormat:
    if is_text_stream(destination):
        return FORMATS["ieb-text"]
    if row := _named_format(destination):
        return row
    if path is None:
        return FORMATS["ieb"]
    suffixes = ", ".join(row.suffix for row in FORMATS.values() if row.suffix)
    raise ArgumentError(f"{path}: end the file's name in one of {suffixes}, or pass format=")


def _format_for_many(destination: Destination, format: str | None) -> DumpFormat:
    named, path = _named_format(destination), _path_of(destination)
    if path is not None and path.is_dir():
        named = None
    row = format_named(format) if format is not None else named or FORMATS["npz"]
    if path is not None and named is not None and (named.holds == "tensor" or named is not row):
        raise ArgumentError(
            f"{path} names a {named.name} file, which cannot hold this dump of many tensors: "
            f"give a folder with format={row.name!r}, a .zip or an .h5 file"
        )
    return row


class _Forward:
    """A user's stream, written in order: gzip's and appending ones only pretend to seek."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, content: Any) -> int:
        self._stream.write(bytes(content).decode() if is_text_stream(self._stream) else content)
        return memoryview(content).nbytes

    def flush(self) -> None:
        getattr(self._stream, "flush", lambda: None)()


@contextmanager
def _opened(destination: Destination, row: DumpFormat) -> Iterator[Stream]:
    if path := _path_of(destination):
        with atomic_write(path) as out:
            yield out
    elif isinstance(destination, io.IOBase) and (destination.closed or not destination.writable()):
        raise ArgumentError("the stream is closed or not open for writing: open it with 'wb'")
    elif is_text_stream(destination) and row.name != "ieb-text":
        raise ArgumentError("this dump is binary, and the stream takes text: open it with 'wb'")
    else:
        with file_errors("the stream"):
            yield cast(Stream, _Forward(destination))


@contextmanager
def _real_file(destination: Destination, row: DumpFormat) -> Iterator[Path]:
    """HDF5 seeks and rereads as it writes, which few streams allow."""
    path = _path_of(destination)
    if path is None:
        with _opened(destination, row) as out, tempfile.TemporaryDirectory() as scratch:
            yield (file := Path(scratch, _HDF5_IN_FOLDER))
            with file.open("rb") as written:
                shutil.copyfileobj(written, out)
    elif path.is_dir() or str(destination).endswith(("/", os.sep)):
        with atomic_folder(path) as folder:
            yield folder / _HDF5_IN_FOLDER
    else:
        with atomic_paths(path) as (file,):
            yield file
