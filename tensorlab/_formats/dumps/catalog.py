"""One row per dump format."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Literal

from tensorlab._core.dtypes import DTYPES
from tensorlab._core.errors import check_choice
from tensorlab._formats.dumps.containers import (
    hdf5,
    ieb,
    ieb_eras,
    ieb_text,
    numpy_files,
    qparam,
    raw,
)
from tensorlab._formats.dumps.description import Json
from tensorlab._formats.dumps.payload import Stream
from tensorlab._formats.dumps.write.conversion import Capacity, Fitted


@dataclass(frozen=True)
class DumpFormat:
    name: str
    suffix: str
    """What we name its files; empty for a format that is a folder."""
    capacity: Capacity
    preview: Callable[[Fitted], str]
    """The header as text. It raises for a tensor that the header cannot describe."""
    write: Callable[[Fitted, Stream], None] | None = None
    """None for the formats that hold many tensors."""
    holds: Literal["tensor", "file_of_many", "folder_of_many"] = "tensor"
    sidecar: Callable[[Fitted], Json] | None = None
    aliases: tuple[str, ...] = ()
    """Other names, which count as suffixes too."""

    @property
    def takes_blocked(self) -> bool:
        """Only a description beside the bytes can say that they are blocked."""
        return self.sidecar is not None


def _on_data(work: Callable[..., Any]) -> Callable[..., Any]:
    return lambda fitted, *rest: work(fitted.data, *rest)


_ANY = [dtype for dtype in DTYPES.values() if dtype.kind != "opaque"]
_NUMBERS = [dtype for dtype in _ANY if dtype.kind != "string"]
_NUMPY = [dtype for dtype in _ANY if dtype.is_native or dtype.kind == "string"]

_ROWS = (
    DumpFormat(
        "ieb", ".ieb", Capacity("IEB", ieb_eras.WRITTEN, "second_axis", logical_order=True),
        _on_data(ieb.preview), _on_data(ieb.write),
    ),
    DumpFormat(
        "ieb-text", ".txt", Capacity("IEB text", ieb_eras.WRITTEN, "none", logical_order=True),
        _on_data(ieb_text.preview), _on_data(ieb_text.write), aliases=("text", "txt", "ieb-txt"),
    ),
    DumpFormat(
        "npz", ".npz", Capacity("npz", _ANY, "any"),
        _on_data(numpy_files.preview_npz), _on_data(numpy_files.write_npz),
    ),
    DumpFormat(
        "npy", ".npy", Capacity("npy", _NUMPY, "none"),
        _on_data(numpy_files.preview_npy), _on_data(numpy_files.write_npy),
    ),
    DumpFormat(
        "bin", ".bin", Capacity("a raw dump", _ANY, "any"),
        raw.preview, raw.write, sidecar=raw.describe, aliases=("raw",),
    ),
    DumpFormat(
        "h5", ".h5", Capacity("circle-tensordump's HDF5", _NUMBERS, "integer"),
        _on_data(hdf5.preview), holds="file_of_many", aliases=("hdf5",),
    ),
    DumpFormat(
        "qparam", "", Capacity("q-implant", qparam.TYPES, "integer", needs_scales=True),
        _on_data(qparam.preview), holds="folder_of_many", aliases=("q-implant", "qimplant"),
    ),
)  # fmt: skip

FORMATS = {row.name: row for row in _ROWS}
_BY_ANY_NAME = {name: row for row in _ROWS for name in (row.name, *row.aliases)}


def format_named(name: object) -> DumpFormat:
    spelled = name.lower().lstrip(".").replace("_", "-") if isinstance(name, str) else ""
    return _BY_ANY_NAME.get(spelled) or FORMATS[check_choice("dump format", name, FORMATS)]


def format_of(path: PurePath) -> DumpFormat | None:
    """The format that a file's name asks for."""
    if path.name == qparam.INDEX:
        return FORMATS["qparam"]
    return _BY_ANY_NAME.get(path.suffix.lower().lstrip("."))
