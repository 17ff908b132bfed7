"""Writing flatbuffer tables front to back.

The flatbuffers library builds from the end and holds every byte. Going forward puts all structure
first and leaves holes for the weights, which can then be streamed behind it.
"""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Foreign
from tensorlab._formats.flatbuffer.layouts import REF, Layout, vector_packer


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

    def __index__(self) -> int:
        return 0


Node = Table | Vector | Foreign | str | list[Table]


def numbers(values: Sequence[Any] | None, code: str = "i") -> Vector | None:
    if values is None:
        return None
    data = vector_packer(len(values), code).pack(*values)
    return Vector(data, len(values), 8 if code in "qQd" else 4)


def array(values: Array | None, dtype: str) -> Vector | None:
    return None if values is None else Vector(values.astype(dtype).tobytes(), values.size, 8)


def raw(data: bytes | None) -> Vector | None:
    return None if data is None else Vector(data, len(data), 16)


_U32 = struct.Struct("<I")
_PADDING = [bytes(size) for size in range(16)]


class _Packing(NamedTuple):
    vtable: int
    packer: struct.Struct
    """For the distance to the vtable and the scalars. It leaves zeros for the references."""
    scalars: list[int]
    """Their places among the values."""
    fields: list[tuple[int, int, bool]]
    """Each written field's place among the values, its offset, and whether it is a reference."""
    is_wide: bool


class WireWriter:
    def __init__(self, root: Table, identifier: bytes) -> None:
        self.out = bytearray(4) + identifier
        self._plans: dict[tuple[Layout, bytes], _Packing] = {}
        self.point(0, self._put(root))

    def point(self, field: int, target: int) -> None:
        _U32.pack_into(self.out, field, target - field)

    def _align(self, alignment: int, phase: int = 0) -> int:
        self.out += _PADDING[(phase - len(self.out)) % alignment]
        return len(self.out)

    def _put(self, node: Node) -> int:
        if isinstance(node, Vector):
            return self._put_vector(*node)
        if isinstance(node, Table):
            return self._put_table(*node)
        if isinstance(node, str):
            text = node.encode("utf-8", "backslashreplace")
            return self._put_vector(text + b"\0", len(text), 4)
        if isinstance(node, list):
            position = self._put_vector(bytes(4 * len(node)), len(node), 4)
            for at, table in enumerate(node):
                self.point(position + 4 + 4 * at, self._put_table(*table))
            return position
        vtable = self._align(2)
        self.out += node.vtable
        position = self._align(8, node.phase)
        self.out += struct.pack("<i", position - vtable) + node.body[4:]
        return position

    def _put_vector(self, data: bytes, length: int, alignment: int) -> int:
        position = self._align(alignment, -4)
        self.out += _U32.pack(length)
        self.out += data
        return position

    def _put_table(self, layout: Layout, values: Sequence[Any]) -> int:
        pairs = zip(values, layout.defaults, strict=False)
        present = bytes([1 if v is not None and v != default else 0 for v, default in pairs])
        plan = self._plans.get((layout, present)) or self._plan(layout, present)
        vtable, packer, scalars, fields, is_wide = plan
        position = self._align(8, 4) if is_wide else self._align(4)
        self.out += packer.pack(position - vtable, *map(values.__getitem__, scalars))
        for at, offset, is_ref in fields:
            if type(value := values[at]) is Hole:
                value.position = position + offset
            elif is_ref:
                self.point(position + offset, self._put(value))
        return position

    def _plan(self, layout: Layout, present: bytes) -> _Packing:
        written = {at: layout.fields[at] for at, is_present in enumerate(present) if is_present}
        codes = {at: "4x" if field.code == REF else field.code for at, field in written.items()}
        widest_first = sorted(written, key=lambda at: -struct.calcsize(codes[at]))
        offsets = [0] * max((field.slot + 1 for field in written.values()), default=0)
        size, fields = 4, []
        for at in widest_first:
            offsets[written[at].slot] = size
            fields.append((at, size, written[at].code == REF))
            size += struct.calcsize(codes[at])
        vtable = self._align(2)
        self.out += struct.pack(f"<{2 + len(offsets)}H", 4 + 2 * len(offsets), size, *offsets)
        packer = struct.Struct("<i" + "".join(codes[at] for at in widest_first))
        scalars = [at for at, _, is_ref in fields if not is_ref]
        is_wide = any(struct.calcsize(code) == 8 for code in codes.values())
        plan = self._plans[layout, present] = _Packing(vtable, packer, scalars, fields, is_wide)
        return plan
