"""Protobuf's text format, parsed into a tree in which every value remembers its place.

Protobuf's own parser forgets places, so it could not say where an unknown operand is named, and it
takes seconds for each million values.
"""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tensorlab._core.errors import FormatError
from tensorlab._core.limits import MAX_MESSAGE_DEPTH

EXTENSION = "#tensorlab:"
"""Starts a comment that we read as fields, so that ONE's tools can read the same text."""

_TOKEN = re.compile(
    rf"""(?:\s+|{re.escape(EXTENSION)}|\#[^\n]*)*+
    (?: (?P<word>[\w.+-]+)
      | (?P<string>"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')
      | (?P<mark>.)
      | (?P<end>\Z) )""",
    re.VERBOSE,
)
# Nearly all of a large recipe is plain arguments, so thousands of them are taken as one token.
_RUN = re.compile(r'(?:arg: *+"[^"\\\n]*+"\s*+(?=arg\b)){2,4096}')
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|[0-7]{1,2}|[xX][0-9a-fA-F]{1,2}|u\w{4}|U\w{8}|.)")
_LETTERS = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))
_SPELLED = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}
_CLOSERS = {"{": "}", "<": ">"}


class Source(NamedTuple):
    name: str
    text: str

    def place(self, at: int) -> str:
        line, column = self.text.count("\n", 0, at) + 1, at - self.text.rfind("\n", 0, at)
        return f"{self.name}, line {line}, column {column}"

    def error(self, at: int, problem: str) -> FormatError:
        return FormatError(f"{self.place(at)}: {problem}")


class Token(NamedTuple):
    kind: Literal["word", "string", "run", "mark", "end"]
    text: str
    """A string's is unescaped, with bytes that are not UTF-8 as surrogate escapes."""
    at: int

    def __str__(self) -> str:
        if self.kind == "end":
            return "the end of the recipe"
        shown = self.text[:40] + "..." * (len(self.text) > 40)
        return f"the string {quote(shown)}" if self.kind == "string" else repr(shown)


@dataclass(slots=True)
class Block:
    """What stands between a pair of braces."""

    at: int
    values: dict[str, list["Token | Block"]] = field(default_factory=dict)
    names_at: dict[str, int] = field(default_factory=dict)


def parse(source: Source) -> Block:
    return _TextProtoParser(source).fields(0, None, 0)


def quote(text: str) -> str:
    """A string literal that reads back as `text`."""
    if text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'
    return '"' + "".join(map(_escaped, text)) + '"'


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def as_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _escaped(character: str) -> str:
    if character in _SPELLED or character.isprintable():
        return _SPELLED.get(character, character)
    return "".join(f"\\{byte:03o}" for byte in as_bytes(character))


def _unescaped(escape: re.Match[bytes]) -> bytes:
    body = escape[1]
    if body.isdigit():
        return bytes([int(body, 8)])
    if len(body) == 1:
        return bytes([_LETTERS[body[0]]])
    code = int(body[1:], 16)
    return bytes([code]) if body[:1] in b"xX" else chr(code).encode()


class _TextProtoParser:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.seek(0)

    def seek(self, position: int) -> None:
        match = _TOKEN.match(self.source.text, position)
        assert match and match.lastgroup
        kind = match.lastgroup
        self.token = Token(kind, match[kind], match.start(kind))  # type: ignore[arg-type]
        self.position = match.end()

    def take(self) -> Token:
        token = self.token
        self.seek(self.position)
        return token

    def accept(self, marks: str) -> bool:
        found = self.token.kind == "mark" and self.token.text in marks
        if found:
            self.take()
        return found

    def expected(self, what: str) -> FormatError:
        if self.token.kind == "mark" and self.token.text in "\"'":
            return self.source.error(self.token.at, "expected this string to end on its line")
        return self.source.error(self.token.at, f"expected {what}, found {self.token}")

    def fields(self, at: int, closer: str | None, depth: int) -> Block:
        if depth > MAX_MESSAGE_DEPTH:
            raise self.source.error(
                at, f"messages are nested beyond the limit of {MAX_MESSAGE_DEPTH}"
            )
        node = Block(at)
        while not (self.accept(closer) if closer else self.token.kind == "end"):
            if self.token.kind != "word":
                opened = self.source.text.count("\n", 0, at) + 1
                closing = f" or the '{closer}' that closes line {opened}" if closer else ""
                raise self.expected(f"a field name{closing}")
            node.names_at.setdefault(self.token.text, self.token.at)
            values = node.values.setdefault(self.token.text, [])
            values += self.field(depth)
        return node

    def field(self, depth: int) -> list[Token | Block]:
        if run := _RUN.match(self.source.text, self.token.at):
            self.seek(run.end())
            return [Token("run", run[0], run.start())]
        name = self.take()
        if not self.accept(":") and self.token.text not in ("{", "<", "["):
            raise self.expected(f"':' or '{{' after {name}")
        values = self.listed(depth) if self.accept("[") else [self.value(depth)]
        self.accept(",;")
        return values

    def listed(self, depth: int) -> list[Token | Block]:
        values: list[Token | Block] = []
        while not self.accept("]"):
            if values and not self.accept(","):
                raise self.expected("',' or ']'")
            values.append(self.value(depth))
        return values

    def value(self, depth: int) -> Token | Block:
        first = self.token
        if self.accept("{<"):
            return self.fields(first.at, _CLOSERS[first.text], depth + 1)
        if first.kind == "word":
            self.take()
            apart = first.text == "-" and self.token.kind == "word"
            return first._replace(text=f"-{self.take().text}") if apart else first
        if first.kind != "string":
            raise self.expected("a value")
        parts = []
        while self.token.kind == "string":  # neighbours are joined, as in C
            parts.append(self.contents(self.take()))
        return first._replace(text=as_text(b"".join(parts)))

    def contents(self, string: Token) -> bytes:
        try:
            return _ESCAPE.sub(_unescaped, as_bytes(string.text[1:-1]))
        except (KeyError, ValueError, OverflowError):
            problem = r"expected escapes such as \n, \303, \xc3 or \u00e9; write a backslash as \\"
            raise self.source.error(string.at, problem) from None
