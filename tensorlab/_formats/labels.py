"""Tables that give each photo, or each sample, its class."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from tensorlab._core.errors import FormatError
from tensorlab._formats.cells import Row
from tensorlab._formats.files import PathLike, file_errors
from tensorlab._formats.photos import is_photo
from tensorlab._formats.tables import read_rows

_LABEL_TITLES = ("label", "labels", "class", "class_id", "class_name", "category", "target")


def label_file_in(folder: Path) -> Path | None:
    with file_errors(folder):
        return next((file for file in folder.iterdir() if file.name.lower() == "labels.csv"), None)


def as_label(cell: str) -> int | str:
    """Spreadsheets and pandas write a whole number as 3, 3.0 or 3,0."""
    found = re.fullmatch(r"\+?(\d{1,18})([.,]0{1,2})?", cell)
    return int(found[1]) if found else cell


def read_photo_labels(
    path: PathLike, names: Sequence[str]
) -> tuple[list[int | str], list[int | str]]:
    """The label of each photo, and all labels of the table, which may list other photos too.

    The column of files is told by its cells, so that a header is needed only to pick among others.
    """
    rows, photos = read_rows(path), _spellings(names)
    if all(len(row.raw) == 1 for row in rows):  # as in ImageNet's lists: a file, a space, a class
        rows = [row._replace(raw=row.cell(0).rsplit(maxsplit=1)) for row in rows]
    hits = [
        (at, column)
        for at, row in enumerate(rows)
        for column, cell in enumerate(row.cells)
        if _photo(cell, photos)
    ]
    if not hits:
        raise FormatError(f"{path} names none of the photos, such as {names[0]!r}")
    columns = [column for _, column in hits]
    files = max(
        set(columns), key=lambda c: (len({rows[at].cell(c) for at, k in hits if k == c}), -c)
    )
    start = next(
        at
        for at, row in enumerate(rows)
        if is_photo(row.cell(files)) or (at, files) == hits[columns.index(files)]
    )
    column = _label_column(path, rows[:start], rows[start:], files)
    found: dict[str, int | str] = {}
    every = []
    for row in rows[start:]:
        name, label = _photo(row.cell(files), photos), as_label(row.cell(column))
        if name and label == "":
            raise FormatError(f"{path}, line {row.line}: {name!r} has no label")
        if name and found.setdefault(name, label) != label:
            raise FormatError(
                f"{path}, line {row.line}: {name!r} has two labels, {found[name]!r} and {label!r}"
            )
        if label != "" and (name or is_photo(row.cell(files))):
            every.append(label)
    _check_numbers(path, [row for row in rows[start:] if _photo(row.cell(files), photos)], column)
    if missing := [name for name in names if name not in found]:
        others = f" (nor for {len(missing) - 1} more)" if missing[1:] else ""
        raise FormatError(
            f"{path} has no row for {missing[0]!r}{others}: add it, or pass labels=False"
        )
    return [found[name] for name in names], every


def read_sample_labels(path: PathLike) -> list[int | str]:
    """A label for each sample, in their order."""
    rows = read_rows(path)
    titled = (at + 1 for at, row in enumerate(rows) if set(_titles(row)) & set(_LABEL_TITLES))
    start = next(titled, 0)
    column = _label_column(path, rows[:start], rows[start:], None)
    if empty := next((row for row in rows[start:] if not row.cell(column)), None):
        raise FormatError(f"{path}, line {empty.line}: there is no label")
    _check_numbers(path, rows[start:], column)
    return [as_label(row.cell(column)) for row in rows[start:]]


def _check_numbers(path: PathLike, rows: Sequence[Row], column: int) -> None:
    """One slip among class numbers must not turn them all into names."""
    odd = [row for row in rows if isinstance(as_label(row.cell(column)), str)]
    slips = [row for row in odd if re.fullmatch(r"[\d.,eE+-]*\d|#.+[!?]|#N/A", row.cell(column))]
    if wrong := odd if 2 * len(odd) < len(rows) else slips:
        raise FormatError(
            f"{path}, line {wrong[0].line}: {wrong[0].cell(column)!r} is no class number. "
            "Give all labels as whole numbers, or all as names"
        )


def _titles(row: Row) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.lower()) for cell in row.cells]


def _label_column(path: PathLike, above: list[Row], body: list[Row], files: int | None) -> int:
    filled = {at for row in body for at, cell in enumerate(row.cells) if cell} - {files}
    for titles in map(_titles, reversed(above)):
        for title in _LABEL_TITLES:
            titled = [at for at, each in enumerate(titles) if each == title and at != files]
            if len(titled) == 1 and (titled[0] in filled or len(titles) > 1):  # else a caption
                return titled[0]
    if len(filled) != 1:
        raise FormatError(f"{path} needs one column of labels: title it 'label'")
    return filled.pop()


def _folded(name: str) -> str:
    """As Windows and macOS would compare it."""
    return normalize("NFC", name).replace("\\", "/").casefold()


def _spellings(names: Sequence[str]) -> dict[str, str]:
    """The ways to write each photo that fit no other: with or without its folder and suffix."""
    meant: dict[str, set[str]] = {}
    for name in names:
        path = PurePosixPath(_folded(name))
        for spelling in (path, path.with_suffix(""), path.name, path.stem):
            meant.setdefault(str(spelling), set()).add(name)
    unique = {spelling: found.pop() for spelling, found in meant.items() if len(found) == 1}
    return unique | {name: name for name in names}


def _photo(cell: str, photos: Mapping[str, str]) -> str | None:
    """The photo that a cell names, perhaps with folders in front."""
    parts = _folded(cell).split("/")
    spellings = (cell, *("/".join(parts[at:]) for at in range(len(parts))))
    return next((photos[spelling] for spelling in spellings if spelling in photos), None)
