"""Finding the one array of bytes in a C or C++ file. No preprocessor runs.

The text stays in bytes, so that comments may be in any encoding. Every pattern that passes over
the whole file takes linear time.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from tensorlab._core.errors import FormatError, warn
from tensorlab._core.limits import MAX_INITIALIZERS, MAX_SOURCE_BYTES
from tensorlab._core.storage import Blob
from tensorlab._formats.c_arrays import has_c_suffix
from tensorlab._formats.files import HEAD_BYTES
from tensorlab._formats.flatbuffer.identify import format_in

_STRING = rb'"((?:[^"\\\n]++|\\.)*+)"?'
_COMMENT_OR_STRING = re.compile(
    rb"//[^\r\n]*|/\*.*?(?:\*/|\Z)|'(?:[^'\\\n]|\\.)'|" + _STRING, re.DOTALL
)
_STRINGS = re.compile(rb"(?:%s\s*+)++" % _STRING, re.DOTALL)
_INITIALIZER = re.compile(rb'[=\]]\s*+(?:\{[\s{]*+|(?="))')
_DECLARATION = re.compile(
    rb"\b(?:char|u?int8_t|uint8|u8|byte)\b(?:[^*;=\[>]*?\b(\w+)\s*\[|\s*,[^>;]*>\s*(\w+))[^;{}]*\Z"
)
_LONGEST_DECLARATION = 300
_BARE_LIST = re.compile(rb"\s*+0[xX]\w\w?\s*+,")
_NUMBER = re.compile(
    rb"(?:\([\w\s]+\)\s*)?(-?)(?:0[xX]([\da-fA-F]+)|(0[0-7]*)|([1-9]\d{0,9}))[uU]?"
)
_ESCAPE = re.compile(rb"\\(?:x([\da-fA-F]{1,2})|([0-7]{1,3})|(.))", re.DOTALL)
_ESCAPED_LETTERS = bytes.maketrans(b"abfnrtv", b"\a\b\f\n\r\t\v")
_PIECE = 1 << 20


class _Array(NamedTuple):
    name: str
    start: int
    stop: int
    is_string: bool = False


def is_c_source(blob: Blob, name: str) -> bool:
    """By its suffix, or by how it starts. A model under any name is a model."""
    head = blob.read(0, min(blob.nbytes, HEAD_BYTES)).tobytes()
    if format_in(head) or not head:
        return False
    if has_c_suffix(name):
        return True
    return b"\0" not in head and any(_arrays(_without_comments(head)))


def begins_a_model(head: bytes) -> bool:
    """Whether a file that starts so is a model: as it is, or as an array."""
    if format_in(head) or b"\0" in head:
        return format_in(head) is not None
    text = _without_comments(head)
    for array in _arrays(text):
        if array.stop in (-1, len(text)) and not array.is_string:  # cut short, maybe in a number
            array = array._replace(stop=text.rfind(b","))
        with suppress(FormatError):
            if format_in(_content(text, array, "")):
                return True
    return False


def read_array(blob: Blob, name: str) -> bytes:
    if blob.nbytes > MAX_SOURCE_BYTES:
        raise FormatError(f"{name} is over the limit of {MAX_SOURCE_BYTES >> 20} MiB for C source")
    head = blob.read(0, min(blob.nbytes, HEAD_BYTES)).tobytes()
    if b"\0" in head or b"\0" in (text := blob.tobytes()):
        raise FormatError(f"{name} is not UTF-8 text, and may be UTF-16: save it as UTF-8")
    text = _without_comments(text)
    array = _only_array(text, name)
    content = _content(text, array, name)
    if not format_in(content):
        raise FormatError(
            f"the {len(content):,} bytes of {array.name} in {name} are not a circle or TFLite "
            f"model: bytes 4 to 8 are {content[4:8]!r}, not CIR0 or TFL3"
        )
    _check_length(text, array, len(content), name)
    return content


def _content(text: bytes, array: _Array, name: str) -> bytes:
    return _unescaped(text, array) if array.is_string else _numbers(text, array, name)


def _without_comments(text: bytes) -> bytes:
    """Lines keep their numbers."""

    def blank(found: re.Match[bytes]) -> bytes:
        return b" " + b"\n" * found[0].count(b"\n") if found[0].startswith(b"/") else found[0]

    return _COMMENT_OR_STRING.sub(blank, text.removeprefix(b"\xef\xbb\xbf"))


def _arrays(text: bytes) -> Iterator[_Array]:
    """Those of a byte type. One that is never closed stops at -1."""
    if _BARE_LIST.match(text):  # what `xxd -i` makes of its standard input
        yield _Array("the array", 0, len(text))
        return
    at = 0
    for _ in range(MAX_INITIALIZERS):
        if not (found := _INITIALIZER.search(text, at)):
            return
        before = text[max(at, found.start() - _LONGEST_DECLARATION) : found.start() + 1]
        declared, start = _DECLARATION.search(before), found.end()
        strings = None if b"{" in found[0] else _STRINGS.match(text, start)
        at = strings.end() if strings else text.find(b"}", start)
        is_binary = not strings or re.search(rb"\\x?0", text[start : min(at, start + 32)])
        if declared and is_binary:
            yield _Array((declared[1] or declared[2]).decode(), start, at, bool(strings))
        if at < 0:
            return


def _only_array(text: bytes, name: str) -> _Array:
    arrays = list(islice(_arrays(text), 6))
    if len(arrays) > 1:
        listed = ", ".join([*(array.name for array in arrays[:5]), *["..."] * (len(arrays) > 5)])
        raise FormatError(
            f"{name} has several arrays of bytes ({listed}): copy the model's to a file of its own"
        )
    if not arrays:
        is_header = re.search(rb"\bextern\b[^;]{0,200}\[", text)
        hint = "it only declares one, so open the .cc or .c file that defines it"
        wanted = "a model looks like `const unsigned char model[] = {0x1c, 0x00, ...};`"
        raise FormatError(f"{name} has no array of bytes: {hint if is_header else wanted}")
    if arrays[0].stop < 0:
        raise FormatError(f"{name} is truncated: {arrays[0].name} has no closing brace")
    return arrays[0]


class _Bytes(dict[bytes, int]):
    """The value of each spelling, parsed when it is first met. A file has a few hundred."""

    def __missing__(self, word: bytes) -> int:
        if not (found := _NUMBER.fullmatch(word.strip())):
            raise KeyError(word)
        sign, *digits = found.groups()
        value = next(int(sign + d, base) for d, base in zip(digits, (16, 8, 10), strict=True) if d)
        if not -128 <= value <= 255:
            raise KeyError(word)
        if len(self) < 4096:
            self[word] = value & 0xFF
        return value & 0xFF


def _numbers(text: bytes, array: _Array, name: str) -> bytes:
    content, values, at = bytearray(), _Bytes(), array.start
    while at < array.stop:
        comma = text.find(b",", at + _PIECE, array.stop)
        words = text[at : array.stop if comma < 0 else comma].split(b",")
        if comma < 0 and not words[-1].strip():
            words.pop()
        try:
            content += bytes(map(values.__getitem__, words))
        except KeyError as error:
            word = error.args[0]
            at += sum(len(each) + 1 for each in words[: words.index(word)])
            line = text.count(b"\n", 0, at + len(word) - len(word.lstrip())) + 1
            shown = word.strip()[:40].decode(errors="replace")
            raise FormatError(f"{name}, line {line}: {shown!r} is not a byte's value") from None
        at = array.stop if comma < 0 else comma + 1
    return bytes(content)


def _unescaped(text: bytes, array: _Array) -> bytes:
    def byte(found: re.Match[bytes]) -> bytes:
        if found[3]:
            return b"" if found[3] == b"\n" else found[3].translate(_ESCAPED_LETTERS)
        return bytes([(int(found[1], 16) if found[1] else int(found[2], 8)) & 0xFF])

    literals = re.compile(_STRING, re.DOTALL).finditer(text, array.start, array.stop)
    return b"".join(_ESCAPE.sub(byte, literal[1]) for literal in literals)


def _check_length(text: bytes, array: _Array, count: int, name: str) -> None:
    """A line that an editor lost would shift the weights, and might go unnoticed."""
    stated = re.compile(rb"\b%s_(?:len|length|size)\s*=\s*(\d{1,12})\b" % array.name.encode())
    found = stated.search(text, array.stop) or stated.search(text, 0, array.start)
    if found and int(found[1]) != count:
        warn(f"{name} gives the length of {array.name} as {int(found[1])}, but has {count} bytes")
