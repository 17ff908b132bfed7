"""Writing flatbuffer tables front to back.

The flatbuffers library builds from the end and holds every byte. Going forward puts all structure
first and leaves holes for the weights, which can then be streamed behind it.
"""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Foreign
from tensorlab._formats.flatbuffer.layouts import REF, Layout


class Table(NamedTuple):
    layout: Layout
    values: Sequence[Any]
    """One per field, from the first. A reference is a `Node`; None and defaults are left out."""


class Vector(NamedTuple):
    data: bytes
    length: int
    alignment: int = 4


class Hole:
    """A field whose value is known only once all structure is written."""

    position: int


Node = Table | Vector | Foreign | str | list[Table]


def numbers(values: Sequence[Any] | None, code: str = "i") -> Vector | None:
    if values is None:
        return None
    data = struct.pack(f"<{len(values)}{code}", *values)
    return Vector(data, len(values), max(4, struct.calcsize(code)))


def array(values: Array | None, dtype: str) -> Vector | None:
    return None if values is None else Vector(values.astype(dtype).tobytes(), values.size, 8)


def raw(data: bytes | None) -> Vector | None:
    return None if data is None else Vector(data, len(data), 16)


class _Packing(NamedTuple):
    vtable: int
    packer: struct.Struct
    fields: list[tuple[int, int, bool]]
    """Each written field's place among the values, its offset, and whether it is a reference."""
    is_wide: bool


class WireWriter:
    def __init__(self, root: Table, identifier: bytes) -> None:
        self.out = bytearray(4) + identifier
        self._plans: dict[tuple[Layout, tuple[int, ...]], _Packing] = {}
        self.point(0, self._put(root))

    def point(self, field: int, target: int) -> None:
        struct.pack_into("<I", self.out, field, target - field)

    def _align(self, alignment: int, phase: int = 0) -> int:
        self.out += bytes((phase - len(self.out)) % alignment)
        return len(self.out)

    def _put(self, node: Node) -> int:
        if isinstance(node, Table):
            return self._put_table(node)
        if isinstance(node, Foreign):
            vtable = self._align(2)
            self.out += node.vtable
            position = self._align(8, node.phase)
            self.out += struct.pack("<i", position - vtable) + node.body[4:]
            return position
        if isinstance(node, list):
            position = self._put(Vector(bytes(4 * len(node)), len(node)))
            for at, table in enumerate(node):
                self.point(position + 4 + 4 * at, self._put_table(table))
            return position
        if isinstance(node, str):
            text = node.encode(errors="backslashreplace")
            node = Vector(text + b"\0", len(text))
        position = self._align(node.alignment, -4)
        self.out += struct.pack("<I", node.length) + node.data
        return position

    def _put_table(self, table: Table) -> int:
        layout, values = table
        pairs = enumerate(zip(values, layout.fields, strict=False))
        present = tuple(at for at, (v, f) in pairs if v is not None and v != f.default)
        plan = self._plans.get((layout, present)) or self._plan(layout, present)
        position = self._align(8, 4) if plan.is_wide else self._align(4)
        later = [(at, offset) for at, offset, ref in plan.fields if ref or type(values[at]) is Hole]
        inline = [
            0 if ref or type(values[at]) is Hole else values[at] for at, _, ref in plan.fields
        ]
        self.out += plan.packer.pack(position - plan.vtable, *inline)
        for at, offset in later:
            if isinstance(values[at], Hole):
                values[at].position = position + offset
            else:
                self.point(position + offset, self._put(values[at]))
        return position

    def _plan(self, layout: Layout, present: tuple[int, ...]) -> _Packing:
        codes = {at: "I" if (code := layout.fields[at].code) == REF else code for at in present}
        widest_first = sorted(present, key=lambda at: -struct.calcsize(codes[at]))
        offsets = [0] * max((layout.fields[at].slot + 1 for at in present), default=0)
        size, fields = 4, []
        for at in widest_first:
            offsets[layout.fields[at].slot] = size
            fields.append((at, size, layout.fields[at].code == REF))
            size += struct.calcsize(codes[at])
        vtable = self._align(2)
        self.out += struct.pack(f"<{2 + len(offsets)}H", 4 + 2 * len(offsets), size, *offsets)
        packer = struct.Struct("<i" + "".join(codes[at] for at in widest_first))
        is_wide = any(struct.calcsize(code) == 8 for code in codes.values())
        plan = self._plans[layout, present] = _Packing(vtable, packer, fields, is_wide)
        return plan
