"""Tables in files, written so that text from a model stays text in a spreadsheet."""

import io
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import pandas as pd

from tensorlab._core.errors import (
    ArgumentError,
    FormatError,
    TensorlabError,
    UnsupportedError,
    require,
    warn,
)
from tensorlab._core.limits import MAX_TEXT_BYTES, MAX_UNPACKED_TABLE_BYTES
from tensorlab._formats.cells import Row, frame_of_rows, split_text
from tensorlab._formats.documents import parse_json
from tensorlab._formats.files import (
    PathLike,
    as_path,
    atomic_write,
    check_size,
    file_errors,
    read_text,
)

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_GUARD = re.compile(f"^'(?={_FORMULA.pattern})")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_NEEDS = {".parquet": "pyarrow", ".xlsx": "openpyxl"}
_SHEET_ROWS = 2**20 - 1


def export_table(frame: pd.DataFrame, path: PathLike) -> None:
    """Write a table without its index, in the format that the suffix names."""
    suffix = table_suffix(path)
    if module := _NEEDS.get(suffix):
        require(module, "lab", f"writing {suffix}")
    with atomic_write(path) as stream:
        WRITERS[suffix](frame, stream)


def read_table(path: PathLike) -> pd.DataFrame:
    """Read back what `export_table` wrote, also after a person or a spreadsheet has saved it."""
    table_suffix(path)
    frame = frame_of_rows(path, *_rows_and_separator(path))
    if as_path(path).suffix.lower() == ".csv":
        return _edit_text(frame, lambda text: _GUARD.sub("", text))
    return frame


def read_rows(path: PathLike) -> list[Row]:
    """The rows that are not empty, as text. A file with no table's suffix is read as CSV."""
    return _rows_and_separator(path)[0]


def _rows_and_separator(path: PathLike) -> tuple[list[Row], str]:
    place = as_path(path)
    suffix, separator = place.suffix.lower(), ""
    if module := _NEEDS.get(suffix):
        require(module, "lab", f"reading {suffix}")
    with file_errors(path):
        check_size(path, place.stat().st_size, MAX_TEXT_BYTES)
        try:
            if suffix in _READERS:
                lines = enumerate(_READERS[suffix](place), 1)
                rows = [Row(line, list(map(_as_text, cells))) for line, cells in lines]
            else:
                rows, separator = split_text(read_text(path))
        except (TensorlabError, Warning):
            raise
        except Exception as error:  # csv, zipfile, XML and Arrow each have their own ways to fail
            if isinstance(error, OSError) and error.errno:
                raise
            raise FormatError(f"{path} is not a readable {suffix} table: {error}") from error
    if not (rows := [row for row in rows if any(row.cells)]):
        raise FormatError(f"{path} is empty")
    return rows, separator


def _as_text(cell: Any) -> str:
    """1.234 gets an exponent, so that its point is not taken for a thousands separator."""
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return ""
    if isinstance(cell, float) and re.fullmatch(r"-?\d+\.\d{3}", text := repr(float(cell))):
        return f"{text}e0"
    return str(cell)


def table_suffix(path: PathLike) -> str:
    """The suffix of `path`, if it is that of a table."""
    if (suffix := as_path(path).suffix.lower()) not in WRITERS:
        raise ArgumentError(
            f"cannot tell the format of the table {path}: end its name in {' or '.join(WRITERS)}"
        )
    return suffix


def _edit_text(frame: pd.DataFrame, edit: Callable[[str], str]) -> pd.DataFrame:
    edited = frame.copy()
    for name, column in frame.items():
        if not pd.api.types.is_numeric_dtype(column):
            edited[name] = [edit(cell) if isinstance(cell, str) else cell for cell in column]
    return edited


def _write_csv(frame: pd.DataFrame, stream: IO[bytes]) -> None:
    guarded: list[str] = []

    def guard(text: str) -> str:
        if not _FORMULA.match(text):
            return text
        guarded.append(text)
        return f"'{text}"

    # With both line-end characters in the terminator, a cell that holds either one is quoted.
    _edit_text(frame, guard).to_csv(stream, index=False, lineterminator="\r\n")
    if guarded:
        warn(
            f"{len(guarded)} cell(s), such as {guarded[0]!r}, got a leading apostrophe, or a "
            "spreadsheet would run them as formulas; .xlsx, .parquet and .json keep them as is"
        )


def _write_xlsx(frame: pd.DataFrame, stream: IO[bytes]) -> None:
    if len(frame) > _SHEET_ROWS:
        raise UnsupportedError(
            f"a worksheet holds {_SHEET_ROWS:,} rows, not {len(frame):,}: use .parquet or .csv"
        )
    legal = _edit_text(frame, lambda text: _NOT_XML.sub(lambda bad: ascii(bad[0])[1:-1], text))
    # In memory, as openpyxl leaves its zip open after a failure, and it complains when collected.
    with pd.ExcelWriter(zipped := io.BytesIO(), engine="openpyxl") as book:
        legal.to_excel(book, sheet_name="table", index=False, freeze_panes=(1, 0))
        for row in book.sheets["table"].iter_rows():
            for cell in row:
                if isinstance(cell.value, str):
                    cell.data_type = "s"  # openpyxl takes "=1+1" for a formula, "#N/A" for an error
    stream.write(zipped.getvalue())


def _write_json(frame: pd.DataFrame, stream: IO[bytes]) -> None:
    """A list of rows. pandas' own writer rounds small scales away and turns infinity into null."""
    rows = (
        json.dumps({name: _json_cell(cell) for name, cell in row.items()}, default=str)
        for row in frame.to_dict("records")
    )
    stream.write(("[\n" + ",\n".join(rows) + "\n]\n").encode())


def _json_cell(cell: Any) -> Any:
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    return cell


def _lines(frame: pd.DataFrame) -> list[list[Any]]:
    return [list(frame), *frame.astype(object).to_numpy().tolist()]


def _read_json(path: Path) -> list[list[Any]]:
    text = read_text(path)
    try:
        return _lines(pd.DataFrame(parse_json(text), dtype=object))
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None


def _read_xlsx(path: Path) -> list[list[Any]]:
    with ZipFile(path) as book:
        unpacked = sum(member.file_size for member in book.infolist())
    check_size(f"{path}, unpacked,", unpacked, MAX_UNPACKED_TABLE_BYTES)
    return _lines(
        pd.read_excel(path, engine="openpyxl", header=None, dtype=object, na_filter=False)
    )[1:]


_READERS: dict[str, Callable[[Path], list[list[Any]]]] = {
    ".json": _read_json,
    ".parquet": lambda path: _lines(pd.read_parquet(path)),
    ".xlsx": _read_xlsx,
}

WRITERS: dict[str, Callable[[pd.DataFrame, IO[bytes]], None]] = {
    ".csv": _write_csv,
    ".json": _write_json,
    ".parquet": lambda frame, stream: frame.to_parquet(stream, index=False),
    ".xlsx": _write_xlsx,
}
