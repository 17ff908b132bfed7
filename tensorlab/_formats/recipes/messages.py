"""Typed access to a parsed recipe. Whatever does not fit is an error at its line and column."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorlab._core.dtypes import DTYPES, DType, dtype_from_code, dtype_of
from tensorlab._core.errors import FormatError, suggest, warn
from tensorlab._core.schema import enum_values
from tensorlab._formats.recipes.syntax import Block, Source, Token, as_bytes

T = TypeVar("T")

Kind = Callable[[Token], T]
"""Turns a token into a value, or raises `Expected`."""

_INTEGER = re.compile(r"-?(?:0[xX][0-9a-fA-F]{1,16}|(?P<octal>0[0-7]{1,22})|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"(-?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|-?inf(?:inity)?|-?nan)f?")
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


class Expected(Exception):
    """Says what should have stood in a token's place, and what may have been meant."""

    def __init__(self, what: str, hint: str = "") -> None:
        self.what, self.hint = what, hint


def binary(token: Token) -> bytes:
    if token.kind != "string":
        raise Expected("a string in quotes")
    return as_bytes(token.text)


def string(token: Token) -> str:
    return binary(token).decode(errors="backslashreplace")


def boolean(token: Token) -> bool:
    if token.kind != "word" or token.text.lower() not in _BOOLEANS:
        raise Expected("true or false")
    return _BOOLEANS[token.text.lower()]


def float32(token: Token) -> float:
    if token.kind != "word" or not (match := _FLOAT.fullmatch(token.text.lower())):
        raise Expected("a number")
    with np.errstate(over="ignore"):
        return float(np.float32(match[1]))


def integer(low: int, high: int, hint: str = "") -> Kind[int]:
    def convert(token: Token) -> int:
        if token.kind == "word" and (match := _INTEGER.fullmatch(token.text)):
            value = int(token.text, 8 if match["octal"] else 0)
            if low <= value <= high:
                return value
        raise Expected(f"an integer from {low} to {high}", hint)

    return convert


def enum(members: Mapping[str, int]) -> Kind[str]:
    """A member's name, given by name or by number."""
    names = {str(number): name for name, number in members.items()} | {n: n for n in members}

    def convert(token: Token) -> str:
        if token.kind == "word" and token.text in names:
            return names[token.text]
        unquoted = ", without quotes" if token.kind == "string" else ""
        raise Expected(f"one of {', '.join(members)}{unquoted}", suggest(token.text, members))

    return convert


def tensor_type(token: Token) -> DType:
    """A type of either format by name, or one of circle's by number."""
    if token.kind == "word" and re.fullmatch(r"UNKNOWN_-?[0-9]{1,2}", token.text):
        return dtype_of(token.text.lower())
    known = DTYPES.get(token.text.lower()) if token.kind == "word" else None
    if known and known.tflite is not None and token.text.isupper():
        return known
    members = enum_values("TensorType")
    return dtype_from_code(members[enum(members)(token)], "circle")


int32 = integer(*DTYPES["int32"].limits)
int64 = integer(*DTYPES["int64"].limits)


class Batch(NamedTuple):
    """Neighbouring string values of one field."""

    texts: list[str]
    token: Token

    def token_at(self, index: int) -> Token:
        if self.token.kind != "run":
            return self.token
        before = self.token.text.split('"')[: 2 * index + 1]
        return Token("string", self.texts[index], self.token.at + len('"'.join(before)))


class ProtoMessage:
    """A node whose field names have been checked."""

    def __init__(self, source: Source, node: Block, title: str, fields: Collection[str]) -> None:
        self.source, self.node, self.title = source, node, title
        for name, at in node.names_at.items():
            if name not in fields:
                listed = ", ".join(list(fields)[:12]) + ", ..." * (len(fields) > 12)
                expected = f"a field of {title} ({listed})" if fields else f"nothing in {title}"
                hint = suggest(name, fields)
                raise source.error(at, f"expected {expected}, found {name[:40]!r}.{hint}")

    def __contains__(self, name: str) -> bool:
        return name in self.node.values

    def all(self, name: str, kind: Kind[T]) -> list[T]:
        """The values of a repeated field."""
        return [self.convert(name, value, kind) for value in self.node.values.get(name, ())]

    def get(self, name: str, kind: Kind[T], default: Any = None) -> T | Any:
        """The value of a field that may be given once."""
        self._at_most_once(name)
        return next(iter(self.all(name, kind)), default)

    def require(self, name: str, kind: Kind[T]) -> T:
        if (value := self.get(name, kind)) is None:
            raise self.error(f"expected the field {name!r} in this {self.title}")
        return value

    def children(self, name: str, fields: Collection[str]) -> Iterator["ProtoMessage"]:
        for value in self.node.values.get(name, ()):
            if isinstance(value, Token):
                raise self.source.error(value.at, f"expected '{{' after {name}, found {value}")
            yield ProtoMessage(self.source, value, name, fields)

    def child(self, name: str, fields: Collection[str]) -> "ProtoMessage | None":
        self._at_most_once(name)
        return next(self.children(name, fields), None)

    def batches(self, name: str) -> Iterator[Batch]:
        """The values of a repeated string field that may have millions."""
        for value in self.node.values.get(name, ()):
            if isinstance(value, Token) and value.kind == "run":
                yield Batch(value.text.split('"')[1::2], value)
            else:
                self.convert(name, value, binary)
                assert isinstance(value, Token)
                yield Batch([value.text], value)

    def convert(self, name: str, value: Token | Block, kind: Kind[T]) -> T:
        if isinstance(value, Block):
            raise self.source.error(value.at, f"expected a plain value for {name}, found '{{'")
        try:
            return kind(value)
        except Expected as wrong:
            problem = f"expected {wrong.what} for {name}, found {value}.{wrong.hint}"
            raise self.source.error(value.at, problem) from None

    def error(self, problem: str, field: str = "") -> FormatError:
        return self.source.error(self.node.names_at.get(field, self.node.at), problem)

    def warn(self, problem: str, field: str) -> None:
        warn(f"{self.source.place(self.node.names_at[field])}: {problem}")

    def _at_most_once(self, name: str) -> None:
        if len(values := self.node.values.get(name, [])) > 1:
            raise self.source.error(values[1].at, f"expected one {name} in {self.title}, not two")
