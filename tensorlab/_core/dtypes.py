"""One row per tensor type."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tensorlab._core.errors import ArgumentError, suggest

Array = NDArray[Any]
Format = Literal["circle", "tflite"]
TargetName = str
"""A key of `_targets.TARGETS`."""
Kind = Literal["float", "int", "bool", "complex", "string", "ggml", "mx", "opaque"]

TARGET_OF: dict[Format, TargetName] = {"circle": "one", "tflite": "litert"}


@dataclass(frozen=True, slots=True)
class DType:
    """A stored type. Values of types that NumPy lacks are held in a wider `numpy` type."""

    name: str
    kind: Kind
    bits: int
    numpy: np.dtype[Any]
    circle: int | None = None
    """The type's number in a circle file; None if that format cannot store it."""
    tflite: int | None = None
    block_header: int = 0
    """Bytes of scales in front of each block of 32 values (GGML)."""

    def __repr__(self) -> str:
        return self.name

    def code(self, format: Format) -> int | None:
        return self.circle if format == "circle" else self.tflite

    @property
    def is_numeric(self) -> bool:
        """Whether the values are real numbers, with a minimum and a mean."""
        return self.kind not in ("complex", "string", "opaque")

    @property
    def is_native(self) -> bool:
        """Whether NumPy has this very type."""
        return self.name in _NATIVE

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and the highest code of an integer type."""
        if self.numpy.kind == "i":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, (1 << self.bits) - 1

    def nbytes(self, count: int) -> int:
        """The size of `count` packed values."""
        return (count * self.bits + 7) // 8 + self.block_header * -(-count // GGML_BLOCK)


GGML_BLOCK = 32


def _row(
    name: str,
    kind: Kind,
    bits: int,
    circle: int | None = None,
    tflite: int | None = None,
    *,
    held_as: DTypeLike | None = None,
    block_header: int = 0,
) -> DType:
    return DType(name, kind, bits, np.dtype(held_as or name), circle, tflite, block_header)


_STORABLE = (
    _row("float32", "float", 32, 0, 0),
    _row("float16", "float", 16, 1, 1),
    _row("int32", "int", 32, 2, 2),
    _row("uint8", "int", 8, 3, 3),
    _row("int64", "int", 64, 4, 4),
    _row("string", "string", 0, 5, 5, held_as=object),
    _row("bool", "bool", 8, 6, 6),
    _row("int16", "int", 16, 7, 7),
    _row("complex64", "complex", 64, 8, 8),
    _row("int8", "int", 8, 9, 9),
    _row("float64", "float", 64, 10, 10),
    _row("complex128", "complex", 128, 11, 11),
    _row("uint64", "int", 64, 12, 12),
    _row("resource", "opaque", 0, 13, 13, held_as="uint8"),
    _row("variant", "opaque", 0, 14, 14, held_as="uint8"),
    _row("uint32", "int", 32, 15, 15),
    _row("uint16", "int", 16, 16, 16),
    _row("int4", "int", 4, 17, 17, held_as="int8"),
    _row("bfloat16", "float", 16, 18, 18, held_as="float32"),
    _row("int2", "int", 2, None, 19, held_as="int8"),
    _row("uint4", "int", 4, -1, 20, held_as="uint8"),
    _row("float8_e4m3fn", "float", 8, None, 21, held_as="float32"),
    _row("float8_e5m2", "float", 8, None, 22, held_as="float32"),
    _row("ggml_q4_0", "ggml", 4, -2, held_as="int8", block_header=2),
    _row("ggml_q4_1", "ggml", 4, -3, held_as="uint8", block_header=4),
    _row("ggml_q8_0", "ggml", 8, -4, held_as="int8", block_header=2),
    _row("ggml_q8_1", "ggml", 8, -5, held_as="int8", block_header=4),
    _row("mxfp4", "mx", 4, -6, held_as="float32"),
    _row("mxint8", "mx", 8, -7, held_as="int8"),
)

# Widths that can be tried in memory, although no model file stores them.
_TRIAL = (
    _row("bin", "int", 1, held_as="uint8"),
    *(
        _row(f"{sign}int{bits}", "int", bits, held_as=f"{sign}int{8 if bits <= 8 else 16}")
        for sign in ("", "u")
        for bits in range(2, 16)
    ),
)

DTYPES: dict[str, DType] = {row.name: row for row in (*_TRIAL, *_STORABLE)}

_NATIVE = {name for name, row in DTYPES.items() if row.numpy.name == name}

_BY_CODE: dict[Format, dict[int | None, DType]] = {
    "circle": {row.circle: row for row in _STORABLE},
    "tflite": {row.tflite: row for row in _STORABLE},
}


def dtype_of(spec: DType | DTypeLike) -> DType:
    """The type with this name, or the one that matches a NumPy type."""
    if isinstance(spec, DType):
        return spec
    if isinstance(spec, str):
        if spec.lower() in DTYPES:
            return DTYPES[spec.lower()]
        if unknown := re.fullmatch(r"unknown_(-?\d{1,3})", spec):
            return _row(spec, "opaque", 0, int(unknown[1]), int(unknown[1]), held_as="uint8")
    else:
        try:
            native = np.dtype(spec)
        except TypeError:
            pass
        else:
            spec = "string" if native.kind in "OSUT" else native.name
            if spec in DTYPES:
                return DTYPES[spec]
    raise ArgumentError(f"unknown tensor type {spec!r}.{suggest(str(spec), DTYPES)}")


def dtype_from_code(code: int, format: Format) -> DType:
    """The type that a file means by `code`; one from a newer schema is `unknown_<code>`."""
    if known := _BY_CODE[format].get(code):
        return known
    codes = (code, None) if format == "circle" else (None, code)
    return _row(f"unknown_{code}", "opaque", 0, *codes, held_as="uint8")


FLOAT32 = DTYPES["float32"]
INT32 = DTYPES["int32"]
