"""Named files, on disk or in a zip: an npz is one too."""

import re
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from tensorlab._core.dtypes import Array
from tensorlab._core.errors import FormatError
from tensorlab._core.limits import MAX_INFLATED_BYTES
from tensorlab._core.storage import Blob, MemoryBlob
from tensorlab._formats.dumps.payload import CHUNK_BYTES, BlobFile, Stream
from tensorlab._formats.files import atomic_folder, file_errors
from tensorlab._formats.sources import FileBlob, Fingerprint, Slice

Create = Callable[[str], AbstractContextManager[Stream]]
"""Opens a new file of this name for writing."""

_LOCAL_HEADER = struct.Struct("<26xHH")
_STEM_LENGTH = 48


class Folder(NamedTuple):
    names: frozenset[str]
    fetch: Callable[[str], Blob]

    def open(self, name: str) -> Blob:
        """Only listed files open, so a manifest cannot point outside its folder."""
        if name not in self.names:
            raise FormatError(f"the file {name!r} is missing")
        return self.fetch(name)


def disk_folder(path: Path) -> Folder:
    with file_errors(path):
        names = frozenset(entry.name for entry in path.iterdir() if entry.is_file())
    return Folder(names, lambda name: _ClosedFile(path.absolute() / name))


class _ClosedFile(Blob):
    """Open only while it is read: a folder can have more files than a process may keep open."""

    __slots__ = ("_fingerprint", "_path")

    def __init__(self, path: Path) -> None:
        with file_errors(path):
            self._fingerprint = Fingerprint.of(path.stat())
        self._path = path
        self.nbytes = self._fingerprint.size

    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        return FileBlob(self._path, self._fingerprint).read(start, stop, out)


def zip_folder(blob: Blob) -> Folder:
    archive = zipfile.ZipFile(BlobFile(blob))
    members = {info.filename: info for info in archive.infolist()}
    return Folder(frozenset(members), lambda name: _member(blob, archive, members[name]))


def _member(blob: Blob, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Blob:
    if info.compress_type == zipfile.ZIP_DEFLATED and info.file_size <= MAX_INFLATED_BYTES:
        with archive.open(info) as member:
            return MemoryBlob(member.read(info.file_size + 1))
    if info.compress_type != zipfile.ZIP_STORED or info.compress_size != info.file_size:
        raise FormatError(
            f"{info.filename} is damaged, not deflated, or over 2 GiB: save it uncompressed"
        )
    with archive.open(info) as member:
        while member.read(CHUNK_BYTES):  # reading to the end verifies the checksum
            pass
    start = info.header_offset + _LOCAL_HEADER.size
    start += sum(_LOCAL_HEADER.unpack(blob.read(info.header_offset, start).tobytes()))
    return Slice(blob, start, info.file_size)


@contextmanager
def new_zip(out: Stream) -> Iterator[Create]:
    with zipfile.ZipFile(out, "w") as archive:
        yield lambda name: archive.open(name, "w", force_zip64=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Create]:
    with atomic_folder(path) as staging:
        yield lambda name: (staging / name).open("wb")


def safe_stem(position: int, name: str) -> str:
    """A short ASCII file name. The number makes it unique, even where case is ignored."""
    words = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    if len(words) > _STEM_LENGTH:  # exporters put the layer first and the tensor's role last
        words = f"{words[: _STEM_LENGTH // 2]}-{words[1 - _STEM_LENGTH // 2 :]}"
    return f"{position:04d}_{words}" if words else f"{position:04d}"
