"""Reading flatbuffer tables from a blob, with every offset checked.

The flatbuffers library needs the whole file in memory or mapped. This reads only the pages that
hold structure, so the weights between them are never touched.
"""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlab._core.dtypes import Array, Format
from tensorlab._core.errors import FormatError
from tensorlab._core.graph import Foreign
from tensorlab._core.limits import MAX_STRUCTURE_RATIO
from tensorlab._core.storage import Blob
from tensorlab._formats.flatbuffer.layouts import REF, Layout, vector_packer

_PAGE = 1 << 12
_OVERLAP = 1 << 9  # so that no small read straddles two pages
_MAX_FOREIGN_BYTES = 1 << 20
_U32: Callable[..., tuple[int, ...]] = struct.Struct("<I").unpack_from

_Step = tuple[int, int, Callable[[bytes, int], tuple[Any, ...]], bool]


class WireReader:
    """Positions are absolute. An absent field's position is None, and reads as None."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self.size = blob.nbytes
        self._pages: dict[int, bytes] = {}
        self._has_slots: dict[tuple[int, int], bool] = {}
        self._plans: dict[tuple[int, Layout], tuple[int, list[Any], list[_Step]]] = {}
        # Offsets can name one large vector over and over; an honest file reads each about once.
        self._allowance = MAX_STRUCTURE_RATIO * self.size + (1 << 20)

    def bytes_at(self, position: int, size: int) -> bytes:
        if position < 0 or position + size > self.size:
            raise FormatError(
                f"it points to byte {position + size:,}, but has only {self.size:,}"
                if position >= 0
                else "it points before its own start"
            )
        self._allowance -= size
        if self._allowance < 0:
            raise FormatError("its tables overlap one another many times over")
        if size > _OVERLAP:
            return self.blob.read(position, position + size).tobytes()
        number, inside = position // _PAGE, position % _PAGE
        if (page := self._pages.get(number)) is None:
            start = number * _PAGE
            page = self.blob.read(start, min(start + _PAGE + _OVERLAP, self.size)).tobytes()
            self._pages[number] = page
        return page[inside : inside + size]

    def u32(self, position: int) -> int:
        try:  # nearly always on a page that was read before, and so inside the file
            return _U32(self._pages[position // _PAGE], position % _PAGE)[0]
        except (KeyError, struct.error):
            return _U32(self.bytes_at(position, 4))[0]

    def table(self, position: int, layout: Layout) -> list[Any]:
        """The layout's fields: scalars by value, references by position."""
        vtable = self._vtable_of(position)
        size, defaults, steps = self._plans.get((vtable, layout)) or self._plan(vtable, layout)
        raw = self.bytes_at(position, size)
        values = defaults.copy()
        for at, offset, unpack, is_ref in steps:
            (value,) = unpack(raw, offset)
            values[at] = position + offset + value if is_ref else value
        return values

    def tables(self, position: int | None) -> list[int]:
        """The positions of the tables in a vector."""
        if position is None:
            return []
        offsets = self.numbers(position, "I") or ()
        return [position + 4 + 4 * at + offset for at, offset in enumerate(offsets)]

    def vector(self, position: int | None, itemsize: int = 1) -> bytes | None:
        if position is None:
            return None
        return self.bytes_at(position + 4, self.u32(position) * itemsize)

    def text(self, position: int | None) -> str | None:
        if position is None:
            return None
        return self.bytes_at(position + 4, self.u32(position)).decode("utf-8", "backslashreplace")

    def numbers(self, position: int | None, code: str = "i") -> tuple[Any, ...] | None:
        if position is None:
            return None
        packer = vector_packer(self.u32(position), code)
        return packer.unpack(self.bytes_at(position + 4, packer.size))

    def array(self, position: int | None, dtype: str) -> Array | None:
        raw = self.vector(position, np.dtype(dtype).itemsize)
        return None if raw is None else np.frombuffer(raw, dtype)

    def has_slots_from(self, position: int, slot: int) -> bool:
        """Whether a table has a field in this slot or a later one."""
        key = self._vtable_of(position), slot
        if key not in self._has_slots:
            self._has_slots[key] = any(self._vtable(key[0])[2 + slot :])
        return self._has_slots[key]

    def foreign(self, position: int | None, format: Format, tag: int) -> Foreign:
        """A table of unknown fields, with the bytes behind it that they might point to.

        An int32 and an offset look alike. Keeping both the number and its would-be target at the
        same distance is right either way.
        """
        if position is None:
            return Foreign(format, tag, b"", b"", 0)
        vtable = self._vtable(self._vtable_of(position))
        end = table_end = position + max(vtable[1], 4)
        limit = min(self.size, position + _MAX_FOREIGN_BYTES)
        for field in (position + offset for offset in vtable[2:] if offset):
            if field % 4 == 0 and field + 4 <= table_end:
                target = field + self.u32(field)
                if target % 4 == 0 and table_end <= target <= limit - 4:
                    length = self.u32(target)
                    if target + 4 + length <= limit:
                        end = max(end, min(limit, target + 5 + 8 * length))
        packed = struct.pack(f"<{len(vtable)}H", *vtable)
        return Foreign(format, tag, packed, self.bytes_at(position, end - position), position % 8)

    def _vtable_of(self, table: int) -> int:
        distance = self.u32(table)  # which is signed
        return table - distance + (distance >> 31 << 32)

    def _vtable(self, position: int) -> tuple[int, ...]:
        count = struct.unpack("<H", self.bytes_at(position, 2))[0] // 2
        if count < 2:
            raise FormatError(f"there is no table description at byte {position:,}")
        return struct.unpack(f"<{count}H", self.bytes_at(position, 2 * count))

    def _plan(self, vtable: int, layout: Layout) -> tuple[int, list[Any], list[_Step]]:
        _, table_size, *offsets = self._vtable(vtable)
        size = 4
        steps: list[_Step] = []
        for at, (slot, code, _) in enumerate(layout.fields):
            if slot < len(offsets) and (offset := offsets[slot]):
                if code == "q" and (offset + 4 in offsets or offset + 8 > table_size):
                    code = "i"  # circle 0.4's seeds were 32 bits wide
                packer = struct.Struct("<I" if code == REF else f"<{code}")
                steps.append((at, offset, packer.unpack_from, code == REF))
                size = max(size, offset + packer.size)
        plan = self._plans[vtable, layout] = size, list(layout.defaults), steps
        return plan
