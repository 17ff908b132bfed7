"""What TFLite's metadata tools add to a model: a description, and a zip of files such as labels."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tensorlab._core.errors import FormatError
from tensorlab._core.graph import Graph
from tensorlab._core.limits import MAX_METADATA_BYTES, MAX_PACKED_BYTES
from tensorlab._core.storage import Blob
from tensorlab._formats.flatbuffer.archive import archive_at
from tensorlab._formats.flatbuffer.layouts import Field, Layout
from tensorlab._formats.flatbuffer.wire_reader import WireReader

# The slots that are read, from metadata_schema.fbs.
_MODEL = Layout(
    tuple(map(Field, range(6)))
)  # name, description, version, subgraphs, author, licence
_SUBGRAPH = Layout((Field(2), Field(3)))  # inputs, outputs
_TENSOR = Layout((Field(4), Field(6)))  # process units, files
_PROCESS_UNIT = Layout((Field(0, "B", 0), Field(1)))  # the kind of options, and the options
_NORMALIZATION = Layout((Field(0), Field(1)))  # mean, std
_FILE = Layout((Field(0), Field(2, "b", 0)))  # name, kind
_IS_NORMALIZATION = 1
_LABEL_FILES = (2, 3)  # TENSOR_AXIS_LABELS, TENSOR_VALUE_LABELS


class Normalization(NamedTuple):
    """A sample is `(pixel - mean) / std`. Each has one number, or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __str__(self) -> str:
        def text(numbers: tuple[float, ...]) -> str:
            listed = ", ".join(f"{number:g}" for number in numbers[:4])
            return f"({listed})" if len(numbers) > 1 else listed

        return f"mean={text(self.mean)}, std={text(self.std)}"


class ModelMetadata(NamedTuple):
    about: dict[str, str]
    """Those of `name`, `description`, `version`, `author` and `license` that are filled in."""
    normalizations: dict[int, Normalization]
    """By the position of the input."""
    label_files: list[str]


def model_metadata(graph: Graph) -> ModelMetadata:
    """Empty if the model has none. Raises FormatError if it is damaged."""
    blob = next((entry.data for entry in graph.metadata if entry.name == "TFLITE_METADATA"), None)
    try:
        return _parse(blob) if blob else ModelMetadata({}, {}, [])
    except FormatError as error:
        raise FormatError(f"the TFLite metadata of {graph.name} is unreadable: {error}") from None


def _parse(blob: Blob) -> ModelMetadata:
    if blob.nbytes > MAX_METADATA_BYTES:
        raise FormatError(f"it is larger than {MAX_METADATA_BYTES:,} bytes")
    wire = WireReader(blob)
    if wire.bytes_at(4, 4) != b"M001":
        raise FormatError("it lacks the mark M001")
    name, description, version, subgraphs, author, license = wire.table(wire.u32(0), _MODEL)
    places = {
        "name": name, "description": description, "version": version, "author": author,
        "license": license,
    }  # fmt: skip
    found = ModelMetadata({k: text for k, at in places.items() if (text := wire.text(at))}, {}, [])
    for subgraph in wire.tables(subgraphs)[:1]:
        inputs, outputs = map(wire.tables, wire.table(subgraph, _SUBGRAPH))
        for position, tensor in enumerate(inputs):
            for unit in wire.tables(wire.table(tensor, _TENSOR)[0]):
                kind, options = wire.table(unit, _PROCESS_UNIT)
                if kind == _IS_NORMALIZATION and options is not None:
                    mean, std = (
                        wire.numbers(at, "f") for at in wire.table(options, _NORMALIZATION)
                    )
                    found.normalizations[position] = Normalization(mean or (0.0,), std or (1.0,))
        for tensor in outputs:
            for file in wire.tables(wire.table(tensor, _TENSOR)[1]):
                name, kind = wire.table(file, _FILE)
                if kind in _LABEL_FILES:
                    found.label_files.append(wire.text(name) or "")
    return found


def packed_sizes(graph: Graph) -> dict[str, int]:
    """The names and sizes of the packed files, which are not unpacked for this."""
    with _opened(graph) as archive:
        return {each.filename: each.file_size for each in archive.infolist() if not each.is_dir()}


def packed_files(graph: Graph, *only: str) -> dict[str, bytes]:
    sizes = packed_sizes(graph)
    names = only or tuple(sizes)
    if sum(sizes[name] for name in names) > MAX_PACKED_BYTES:
        raise FormatError(f"the files in {graph.name} unpack to over {MAX_PACKED_BYTES:,} bytes")
    with _opened(graph) as archive:
        return {name: _unpacked(archive, name) for name in names}


def class_names(graph: Graph) -> list[str] | None:
    """From the label file that the metadata names, or else from one that is named like one."""
    sizes = packed_sizes(graph)
    guessed = (name for name in sizes if "label" in name.lower() and name.lower().endswith(".txt"))
    named = model_metadata(graph).label_files if sizes else []
    if (name := next((name for name in (*named, *guessed) if name in sizes), None)) is None:
        return None
    text = packed_files(graph, name)[name].decode("utf-8-sig", "replace")
    return [line.strip() for line in text.rstrip().splitlines()]


def _unpacked(archive: zipfile.ZipFile, name: str) -> bytes:
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise NotImplementedError(f"{name!r} is neither stored nor deflated")
    with archive.open(member) as file:
        return file.read(member.file_size + 1)  # a plain read() inflates all, whatever it declares


@contextmanager
def _opened(graph: Graph) -> Iterator[zipfile.ZipFile]:
    if graph.archive and graph.archive.nbytes > MAX_PACKED_BYTES:
        raise FormatError(f"the files in {graph.name} take over {MAX_PACKED_BYTES:,} bytes")
    content = io.BytesIO(archive_at(graph.archive, 0) if graph.archive else b"")
    try:
        with zipfile.ZipFile(content, "r" if graph.archive else "w") as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise FormatError(f"the files packed in {graph.name} are unreadable: {error}") from error
