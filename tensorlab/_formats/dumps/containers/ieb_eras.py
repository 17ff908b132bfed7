"""What an IEB precision code means: OpenVINO renumbered them three times without saying so."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tensorlab._core.dtypes import DTYPES, DType
from tensorlab._core.errors import ArgumentError


class BlobType(NamedTuple):
    ie_name: str | None
    modern_name: str | None
    dtype: DType | None
    """None where OpenVINO's own writer garbles the payload: sub-byte types and strings."""
    codes: dict[str, int]

    @property
    def name(self) -> str:
        return self.modern_name or self.ie_name or ""

    @property
    def item_size(self) -> int:
        return 1 if self.dtype is None else self.dtype.bits // 8


FIRST_RELEASES = {"IE": (2018, 0), "A": (2023, 3), "B": (2024, 1), "C": (2025, 1)}
ERAS = tuple(FIRST_RELEASES)


def _row(ie: str | None, modern: str | None, dtype: str | None, *codes: int | None) -> BlobType:
    known = {era: code for era, code in zip(ERAS, codes, strict=True) if code is not None}
    return BlobType(ie, modern, DTYPES[dtype] if dtype else None, known)


Q78 = _row("Q78", None, "int16", 20, None, None, None)
Q78_SCALE = 1 / 256

PRECISIONS = (
    _row("FP32", "f32", "float32", 10, 5, 5, 4),
    _row("FP16", "f16", "float16", 11, 4, 4, 3),
    _row("BF16", "bf16", "bfloat16", 12, 3, 3, 2),
    _row("FP64", "f64", "float64", 13, 6, 6, 5),
    _row("BOOL", "boolean", "bool", 41, 2, 2, 1),
    _row("I8", "i8", "int8", 50, 8, 8, 7),
    _row("I16", "i16", "int16", 30, 9, 9, 8),
    _row("I32", "i32", "int32", 70, 10, 10, 9),
    _row("I64", "i64", "int64", 72, 11, 11, 10),
    _row("U8", "u8", "uint8", 40, 14, 17, 16),
    _row("U16", "u16", "uint16", 60, 15, 18, 17),
    _row("U32", "u32", "uint32", 74, 16, 19, 18),
    _row("U64", "u64", "uint64", 73, 17, 20, 19),
    _row(None, "f8e4m3", "float8_e4m3fn", None, 19, 22, 21),
    _row(None, "f8e5m2", "float8_e5m2", None, 20, 23, 22),
    Q78,
    _row("I4", "i4", None, 49, 7, 7, 6),
    _row("U4", "u4", None, 39, 13, 15, 14),
    _row("BIN", "u1", None, 71, 12, 12, 11),
    _row(None, "u2", None, None, None, 13, 12),
    _row(None, "u3", None, None, None, 14, 13),
    _row(None, "u6", None, None, None, 16, 15),
    _row(None, "nf4", None, None, 18, 21, 20),
    _row(None, "string", None, None, 21, 24, 23),
    _row(None, "f4e2m1", None, None, None, 25, 24),
    _row(None, "f8e8m0", None, None, None, 26, 25),
)

WRITTEN = {p.dtype: p for p in PRECISIONS if p.dtype and p.ie_name and p is not Q78}
"""The types that we write, always with the original codes."""

BY_NAME = {name: p for p in PRECISIONS for name in (p.ie_name, p.modern_name) if name}


def parse_era(era: object) -> str | None:
    """An era from its name, or from an OpenVINO release such as `2024.1`."""
    if era is None:
        return None
    if str(era).upper() in ERAS:
        return str(era).upper()
    if release := re.fullmatch(r"(20[1-9]\d)\.(\d{1,2})(\.\d+)?", str(era)):
        number = int(release[1]), int(release[2])
        return next((e for e in reversed(ERAS) if FIRST_RELEASES[e] <= number), "IE")
    raise ArgumentError(
        f"unknown era {era!r}: give the OpenVINO release that wrote the dump, such as '2024.1', "
        "or 'IE' (up to 2023.2), 'A' (2023.3 to 2024.0), 'B' (2024.1 to 2025.0) or 'C' (later)"
    )


def meanings(code: int, count: int, nbytes: int) -> dict[str, BlobType]:
    """What a code can mean in each era, oldest first, given the size of the payload."""
    found = {era: p for era in ERAS for p in PRECISIONS if p.codes.get(era) == code}
    fitting = {era: p for era, p in found.items() if p.item_size * count == nbytes}
    return fitting or {era: p for era, p in found.items() if p.dtype is None}


def readable(options: dict[str, BlobType]) -> dict[str, BlobType]:
    """Sub-byte types collide with 8-bit ones, which are far likelier."""
    return {era: p for era, p in options.items() if p.dtype} or options


def is_ambiguous(options: dict[str, BlobType]) -> bool:
    return len({p.name for p in options.values()}) > 1


def shared_eras(files: Iterable[dict[str, BlobType]]) -> frozenset[str]:
    """The eras that could have written all these files; every era, if they contradict."""
    return frozenset(ERAS).intersection(*filter(None, files)) or frozenset(ERAS)
