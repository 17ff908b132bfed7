"""The cells of a table as people and spreadsheets save it, and the columns that they make."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import pandas as pd

from tensorlab._core.errors import FormatError

_SEPARATORS = "\t;,|"
_TEXT_COLUMNS = ("name", "kind", "scheme", "note", "operator", "feeds")
_TRUTH = {
    **dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero", "vero", "waar"), True),
    **dict.fromkeys(("false", "no", "falsch", "faux", "falso", "onwaar"), False),
}
_TYPOGRAPHY = str.maketrans("−–", "--", " '\u2019\xa0\u202f\u2009")
_NUMBER = re.compile(r"[+-]?((\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    raw: Sequence[str]

    @property
    def cells(self) -> list[str]:
        return [cell.strip() for cell in self.raw]

    def cell(self, column: int) -> str:
        return self.raw[column].strip() if column < len(self.raw) else ""


def split_text(text: str) -> tuple[list[Row], str]:
    """The rows, and the separator that makes the most of them equally wide."""

    def rows(separator: str) -> Iterator[Row]:
        lines, has_padded_quotes = io.StringIO(text, newline=""), f'{separator} "' in text
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=has_padded_quotes)
        for cells in reader:
            yield Row(reader.line_num, cells)

    def evenness(separator: str) -> int:
        widths = Counter(len(row.raw) for row in islice(rows(separator), 200) if len(row.raw) > 1)
        return max(widths.values(), default=0)

    separator = max(_SEPARATORS, key=evenness)
    return [row for row in rows(separator) if row.cell(0) != "sep="], separator


def frame_of_rows(path: object, rows: Sequence[Row], separator: str = "") -> pd.DataFrame:
    """The table under its header, with titles in lower case. Captions above it are passed over."""
    start = _header_position(rows)
    header, titles = rows[start], [title.lower() for title in rows[start].cells]
    body = [row for row in rows[start + 1 :] if row.cells != header.cells and not _is_comment(row)]
    if twice := next((t for t, count in Counter(titles).items() if t and count > 1), None):
        raise FormatError(f"{path}, line {header.line}: two columns are titled {twice!r}")
    width = max(at for at, title in enumerate(titles) if title) + 1
    if long := next((row for row in body if any(row.cells[width:])), None):
        raise FormatError(
            f"{path}, line {long.line}: there are more cells than titles. Quote a name or a "
            "number that holds the separator"
        )
    columns = {title: at for at, title in enumerate(titles) if title}
    numeric = [at for title, at in columns.items() if title not in _TEXT_COLUMNS]
    numbers = _NumberReader(path, [row.cell(at) for row in body for at in numeric], separator)
    found: dict[str, list[Any]] = {}
    for title, at in columns.items():
        if at in numeric:
            found[title] = _typed(body, at, title, numbers)
        else:
            found[title] = [_text(row, at, numeric) for row in body]
    return pd.DataFrame(found)


def _is_comment(row: Row) -> bool:
    return row.cell(0).startswith("#") and not any(_NUMBER.fullmatch(cell) for cell in row.cells)


def _text(row: Row, at: int, numeric: Sequence[int]) -> str:
    """Spaces around a name are its own, unless the numbers beside it have some too."""
    is_padded = any(row.raw[column] != row.cell(column) for column in numeric if row.cell(column))
    return row.cell(at) if is_padded or at >= len(row.raw) else row.raw[at]


def _header_position(rows: Sequence[Row]) -> int:
    """The first row that is nearly as full as any. A caption has only a cell or two."""
    filled = [0 if _is_comment(row) else sum(map(bool, row.cells)) for row in rows[:50]]
    return next(at for at, count in enumerate(filled) if count >= min(max(filled), 3))


def _typed(body: Sequence[Row], at: int, title: str, numbers: "_NumberReader") -> list[Any]:
    cells = [row.cell(at) for row in body]
    filled = [cell for cell in cells if cell]
    if filled and all(cell.lower() in _TRUTH for cell in filled):
        return [_TRUTH.get(cell.lower()) for cell in cells]
    if 2 * sum(bool(_NUMBER.fullmatch(cell.translate(_TYPOGRAPHY))) for cell in filled) < len(
        filled
    ):
        return cells
    return [
        numbers.read(cell, f"line {row.line}, column {title}")
        for row, cell in zip(body, cells, strict=True)
    ]


class _NumberReader:
    """Takes the decimal mark from those of the table's numbers that can be read in only one way."""

    def __init__(self, path: object, cells: Sequence[str], separator: str) -> None:
        self._path = path
        texts = (cell.translate(_TYPOGRAPHY) for cell in cells)
        readings = [_readings(text) for text in texts if _NUMBER.fullmatch(text)]
        sure = Counter(next(iter(each)) for each in readings if len(each) == 1)
        self._mark = sure.most_common(1)[0][0] if sure else None
        self._is_point_usual = separator != ";"

    def read(self, cell: str, place: str) -> float:
        if not cell:
            return math.nan
        text = cell.translate(_TYPOGRAPHY)
        readings = _readings(text) if _NUMBER.fullmatch(text) else {}
        mark = self._mark or ("." if self._is_point_usual and "," not in text else None)
        if mark in readings:
            return readings[mark]
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if readings:
            raise FormatError(
                f"{self._path}, {place}: {cell!r} could be {readings['.']} or {readings[',']}. "
                "Write it without a thousands separator, or with one more decimal"
            )
        raise FormatError(f"{self._path}, {place}: {cell[:40]!r} is not a number")


def _readings(text: str) -> dict[str, float]:
    """The value for each decimal mark with which the text is a well-formed number."""
    found: dict[str, float] = {}
    for mark, group in (".,", ",."):
        whole = text.partition(mark)[0]
        if group in text and not re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}([{group}]\d{{3}})+", whole):
            continue
        plain = whole.replace(group, "") + text[len(whole) :].replace(mark, ".", 1)
        if "," not in plain and plain.count(".") <= (mark in text):
            found[mark] = int(plain) if re.fullmatch(r"[+-]?\d{1,18}", plain) else float(plain)
    return found
