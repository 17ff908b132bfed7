"""Saving a `Graph`: all structure first, then the buffers streamed behind it."""

import struct
from typing import BinaryIO, NamedTuple

from tensorlab._compute.garbage import collector_paused
from tensorlab._compute.progress import track
from tensorlab._compute.threads import batched
from tensorlab._compute.threads import stream as in_threads
from tensorlab._core.dtypes import Array, Format
from tensorlab._core.errors import ArgumentError
from tensorlab._core.graph import Graph
from tensorlab._core.storage import Blob
from tensorlab._formats.files import PathLike, as_path, atomic_write
from tensorlab._formats.flatbuffer import layouts
from tensorlab._formats.flatbuffer.archive import archive_at
from tensorlab._formats.flatbuffer.numbering import BufferNumbers
from tensorlab._formats.flatbuffer.structure import model_table
from tensorlab._formats.flatbuffer.wire_writer import Hole, Table, WireWriter
from tensorlab._formats.metadata import follow_operators

ALIGNMENT = 16
MAX_FLATBUFFER_BYTES = (1 << 31) - 1
_CHUNK = 1 << 20


class _Placed(NamedTuple):
    blob: Blob
    lead: bytes
    """The padding in front of the data and, inside the flatbuffer, its length."""


class _FileLayout(NamedTuple):
    head: bytearray
    buffers: list[_Placed]
    end: int


def format_for(path: PathLike) -> Format:
    suffix = as_path(path).suffix.lower()
    for format in layouts.IDENTIFIERS:
        if suffix == f".{format}":
            return format
    raise ArgumentError(
        f"cannot tell the format of {path}: end its name in .circle or .tflite, or for a C array "
        "in .cc, .c, .cpp or .h"
    )


def save_model(graph: Graph, path: PathLike) -> None:
    layout = _lay_out(graph, format_for(path))
    with atomic_write(path) as file:
        _write(graph, layout, file, "Saving")


def write_model(graph: Graph, stream: BinaryIO, format: Format, label: str = "Saving") -> None:
    _write(graph, _lay_out(graph, format), stream, label)


def saved_size(graph: Graph, format: Format | None = None) -> int:
    """The size of the file that saving would write. No weights are read."""
    archive = graph.archive.nbytes if graph.archive else 0
    return _lay_out(graph, format or graph.format).end + archive


@collector_paused()
def _lay_out(graph: Graph, format: Format) -> _FileLayout:
    graph = follow_operators(graph)
    buffers = BufferNumbers(graph)
    head = None if graph.outside_buffers else _try_layout(graph, format, buffers, set())
    if head is not None:
        return head
    # Runtimes look for metadata only inside, and ONE takes an outside size of 1 for a placeholder.
    outside = {t.data for _, t in graph.constants() if t.data and t.data.nbytes > 1}
    layout = _try_layout(graph, format, buffers, outside - {entry.data for entry in graph.metadata})
    if layout is None:
        raise ArgumentError(f"{graph.name} has over 2 GB of structure and metadata alone")
    return layout


def _try_layout(
    graph: Graph, format: Format, buffers: BufferNumbers, outside: set[Blob]
) -> _FileLayout | None:
    """The file with these blobs behind the flatbuffer, or None if the rest does not fit inside."""
    holes = {blob: Hole() for blob in buffers.blobs if blob}
    tables = [
        Table(layouts.BUFFER, [None, holes[b], b.nbytes] if b in outside else [b and holes[b]])
        for b in buffers.blobs
    ]
    wire = WireWriter(model_table(graph, format, buffers, tables), layouts.IDENTIFIERS[format])
    placed, end = [], len(wire.out)
    for blob in sorted(holes, key=outside.__contains__):
        length_size = 0 if blob in outside else 4
        padding = bytes(-(end + length_size) % ALIGNMENT)
        start = end + len(padding) + length_size
        end = start + blob.nbytes
        if blob in outside:
            struct.pack_into("<Q", wire.out, holes[blob].position, start)
            placed.append(_Placed(blob, padding))
        elif end <= MAX_FLATBUFFER_BYTES:
            wire.point(holes[blob].position, start - length_size)
            placed.append(_Placed(blob, padding + struct.pack("<I", blob.nbytes)))
        else:
            return None
    return _FileLayout(wire.out, placed, end)


def _write(graph: Graph, layout: _FileLayout, stream: BinaryIO, label: str) -> None:
    stream.write(layout.head)
    # Buffers are cut into chunks, and small ones gathered, so that each task is worth a thread.
    chunks = ((each, at) for each in layout.buffers for at in range(0, each.blob.nbytes, _CHUNK))
    batches = list(batched(chunks, _CHUNK // 2, lambda chunk: chunk[0].blob.nbytes - chunk[1]))
    for pieces in track(in_threads(_read, batches), label, len(batches)):
        for piece in pieces:
            stream.write(piece if isinstance(piece, bytes) else piece.data)
    if graph.archive:
        stream.write(archive_at(graph.archive, layout.end))


def _read(batch: list[tuple[_Placed, int]]) -> list[bytes | Array]:
    pieces: list[bytes | Array] = []
    for (blob, lead), at in batch:
        pieces += [b"" if at else lead, blob.read(at, min(at + _CHUNK, blob.nbytes))]
    return pieces
