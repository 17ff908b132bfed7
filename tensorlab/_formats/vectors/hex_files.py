"""Text for Verilog's `$readmemh`: a word on each line, with the first value in its low bits."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from tensorlab._core import layouts
from tensorlab._core.data import TensorData
from tensorlab._core.dims import layout_name
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, FormatError
from tensorlab._core.layouts import Layout
from tensorlab._formats import blocked
from tensorlab._formats.dumps.description import Json

WORD_BITS = tuple(8 << power for power in range(10))

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|(?://|#)[^\n]*", re.DOTALL)
_WORD = re.compile(r"(@?)(?:0[xX])?([0-9A-Fa-f][0-9A-Fa-f_]*)")


def check_options(word_bits: int | None, layout: Layout | None) -> None:
    if word_bits is not None and word_bits not in WORD_BITS:
        raise ArgumentError(f"word_bits must be a power of two from 8 to 4096, not {word_bits!r}")
    if layout is not None and not _is_blocked(layout):
        layouts.parse(layout)
    elif layout is not None and blocked.BLOCKED[str(layout)].one_bit:
        raise ArgumentError(f"{layout} holds single bits, not the codes of a layer")


def write(path: Path, data: TensorData, word_bits: int | None, layout: Layout | None) -> Json:
    """A value that is wider than the word gets a line of its own width. Returns what was done."""
    values, facts = _arranged(data, layout)
    raw = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
    width = max((word_bits or 8) // 8, values.itemsize)
    words = np.pad(raw, (0, -raw.size % width)).reshape(-1, width)[:, ::-1]
    path.write_bytes(words.tobytes().hex("\n", width).encode() + b"\n")
    return facts | {"file": path.name, "word_bits": 8 * width, "words": len(words)}


def _is_blocked(layout: Layout) -> bool:
    return isinstance(layout, str) and layout in blocked.BLOCKED


def _arranged(data: TensorData, layout: Layout | None) -> tuple[Array, Json]:
    """In `layout`, if the tensor has its dims."""
    values = data.stored()
    with suppress(ArgumentError):
        if layout is not None and _is_blocked(layout):
            axes = blocked.nchw_axes(data.dims, str(layout))
            values = blocked.pack_blocked(values.transpose(axes), str(layout))
            return values, {"layout": layout, "axes": axes, "stored_shape": values.shape}
        if layout is not None:
            axes = layouts.permutation(data.dims, data.shape, layout)
            values, name = values.transpose(axes), layout_name(tuple(data.dims[a] for a in axes))
            return values, {"layout": name, "axes": axes, "stored_shape": values.shape}
    return values, {}


def restored(stored: Array, facts: Json) -> Array:
    """Undo the layout that `write` reported."""
    shape = facts["shape"]
    if "axes" not in facts:
        return stored.reshape(shape)
    moved = [shape[axis] for axis in facts["axes"]]
    if _is_blocked(facts["layout"]):
        stored = blocked.unpack_blocked(stored, facts["layout"], moved)
    return stored.reshape(moved).transpose(np.argsort(facts["axes"]))


def read(text: str, name: str, count: int, dtype: np.dtype[np.generic]) -> Array:
    """`count` values: one for each word, or packed in words as `write` does, or as `xxd -p`."""
    words = _words(text, name)
    size, width = dtype.itemsize, -(-max(map(len, words), default=0) // 2)
    if len(words) == count:
        return np.array([_value(word, name, dtype) for word in words], f"<u{size}").view(dtype)
    if 8 * width in WORD_BITS:
        raw = b"".join(int(word, 16).to_bytes(width, "little") for word in words)
    else:
        raw = bytes.fromhex("".join(word for word in words if len(word) % 2 == 0))
    if not 0 <= len(raw) - count * size < (width if 8 * width in WORD_BITS else 1):
        raise FormatError(
            f"{name} has {len(words):,} words of up to {8 * width} bits, "
            f"which do not make {count:,} values of {dtype}"
        )
    return np.frombuffer(raw, dtype.newbyteorder("<"), count).astype(dtype)


def _value(word: str, name: str, dtype: np.dtype[np.generic]) -> int:
    """A wider word may only repeat the sign, as when C prints a negative int8 as ffffff80."""
    bits = 8 * dtype.itemsize
    excess, value = divmod(int(word, 16), 1 << bits)
    is_sign = value >> (bits - 1) and not excess & (excess + 1)
    if excess and not is_sign:
        raise FormatError(f"{name} has the word {word[:20]}, which is too large for {dtype}")
    return value


def _words(text: str, name: str) -> list[str]:
    words: list[str] = []
    bare = _COMMENT.sub(lambda found: " " + "\n" * found[0].count("\n"), text)
    for number, line in enumerate(bare.split("\n"), 1):
        for token in line.replace(",", " ").split():
            if not (found := _WORD.fullmatch(token)):
                raise FormatError(f"{name}, line {number}: {token[:20]!r} is no hexadecimal word")
            digits = found[2].replace("_", "")
            if not found[1]:
                words.append(digits)
            elif int(digits, 16) != len(words):
                raise FormatError(f"{name}, line {number}: the address {token[:20]} leaves a gap")
    return words
