"""ONE's metadata tables: a u32 count, then entries of a u32 id, a u32 length and the payload."""

import struct
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tensorlab._core.graph import Graph, Metadata
from tensorlab._core.storage import MemoryBlob

_SOURCES = "ONE_source_table"
_ORIGINS = "ONE_op_table"
_PLAN = "ONE_execution_plan_table"


def decoded_metadata(graph: Graph) -> dict[str, Any]:
    return {entry.name: _decoded(entry) for entry in follow_operators(graph).metadata}


def _decoded(entry: Metadata) -> bytes | dict[int, str] | dict[int, list[int]]:
    """One of ONE's tables as a dict; anything else, and a damaged table, as bytes."""
    raw = entry.data.tobytes() if entry.data else b""
    if entry.name == _SOURCES and (names := _entries(raw, 1)) is not None:
        return {id: name.rstrip(b"\0").decode(errors="replace") for id, name in names.items()}
    if entry.name in (_ORIGINS, _PLAN) and (lists := _entries(raw, 4)) is not None:
        return {id: [n for (n,) in struct.iter_unpack("<I", ids)] for id, ids in lists.items()}
    return raw


def follow_operators(graph: Graph) -> Graph:
    """Renumber ONE's operator table after operators moved, and drop its memory plan."""
    if graph.source is not None:
        return graph
    origins = [op.origin for op in graph.subgraphs[0].operators]
    kept = []
    for entry in graph.metadata:
        if entry.name == _ORIGINS and entry.data:
            old = _entries(entry.data.tobytes(), 4) or {}
            new = {at: old[was] for at, was in enumerate(origins) if was is not None and was in old}
            if new != old:
                entry = Metadata(entry.name, MemoryBlob(_encode(new)))
        if entry.name != _PLAN or origins == list(range(len(origins))):
            kept.append(entry)
    return replace(graph, metadata=tuple(kept))


def _entries(raw: bytes, unit: int) -> dict[int, bytes] | None:
    found, at = {}, 4
    try:
        for _ in range(struct.unpack_from("<I", raw)[0]):
            id, length = struct.unpack_from("<II", raw, at)
            found[id] = raw[at + 8 : at + 8 + length * unit]
            at += 8 + length * unit
    except struct.error:
        return None
    return found if at == len(raw) else None


def _encode(lists: Mapping[int, bytes]) -> bytes:
    entries = (struct.pack("<II", id, len(ids) // 4) + ids for id, ids in lists.items())
    return struct.pack("<I", len(lists)) + b"".join(entries)
