"""Users' files, read by position.

They are never mapped: people re-export a model while a notebook has it open, and touching a
truncated mapping kills the process.
"""

import io
import os
import stat
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentTypeError, FileError
from tensorlab._core.limits import MAX_PIPED_BYTES
from tensorlab._core.storage import PIECE, Blob, MemoryBlob
from tensorlab._formats import files
from tensorlab._formats.files import (
    HEAD_BYTES,
    PathLike,
    as_path,
    check_size,
    file_error,
    file_errors,
)

Source = PathLike | bytes | bytearray | memoryview | BinaryIO
HeadCheck = Callable[[Blob], object]
"""Sees how a pipe or a stream starts, and raises if the rest is not worth reading."""

_CLOCK_TICK_NS = 17_000_000 if files.OPEN_FILES_ARE_LOCKED else 11_000_000


class Fingerprint(NamedTuple):
    size: int
    modified_ns: int
    changed_ns: int
    """Unlike the date, `cp -p` cannot set this back. On Windows it is the time of creation."""
    inode: int
    access: tuple[int, ...]
    """What else moves `changed_ns`: permissions, owners and the number of names."""

    @classmethod
    def of(cls, status: os.stat_result) -> "Fingerprint":
        access = status.st_mode, status.st_uid, status.st_gid, status.st_nlink
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, access)


class FileBlob(Blob):
    """A whole file. It stays readable when renamed over or deleted, but not when rewritten.

    Where an open file is locked, it is open only during a read, so that others can export it
    again. It then outlasts only our own writes, which call `keep_readable`.
    """

    __slots__ = ("__weakref__", "_copy", "_file", "_lock", "fingerprint", "path")

    def __init__(self, path: Path, fingerprint: Fingerprint) -> None:
        self.path = path
        self.fingerprint = fingerprint
        self.nbytes = fingerprint.size
        self._file: FileIO | None = None
        self._copy: IO[bytes] | None = None
        self._lock = threading.Lock()
        if files.OPEN_FILES_ARE_LOCKED:
            with _unheld_lock:
                _unheld.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_out_of_reach():
            return MemoryBlob, (self.tobytes(),)
        return _reopen, (self.path, self.fingerprint)

    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        out = np.empty(stop - start, np.uint8) if out is None else out
        try:
            # The status is taken afterwards, so that a write during the read is noticed too.
            if self._copy:
                return self._fill(self._copy, start, out)
            if files.OPEN_FILES_ARE_LOCKED:
                with FileIO(self.path) as file:
                    self._fill(file, start, out)
                    status = self.path.stat()
            else:
                self._fill(file := self._file or self._opened(), start, out)
                status = os.fstat(file.fileno())
        except FileNotFoundError as error:
            raise FileError(f"{self.path} is gone since it was opened: reopen it") from error
        except OSError as error:
            raise file_error(self.path, error) from error
        if not self._is_same(status):
            raise self._changed()
        return out

    def is_at_path(self) -> bool:
        """Whether another process would find these same bytes under `path`."""
        try:
            return self._is_same(self.path.stat())
        except OSError:
            return False

    def is_out_of_reach(self) -> bool:
        """Whether only our open handle leads to the bytes, as after saving over the file."""
        return (self._file or self._copy) is not None and not self.is_at_path()

    def _is_same(self, status: os.stat_result) -> bool:
        known = self.fingerprint
        if (status.st_size, status.st_mtime_ns) != known[:2]:
            return False
        if status.st_ctime_ns == known.changed_ns:
            return True
        now = Fingerprint.of(status)
        if now.inode != known.inode or (now.access == known.access and not self._has_moved()):
            return False
        self.fingerprint = now
        return True

    def _has_moved(self) -> bool:
        with suppress(OSError):
            return self.path.stat().st_ino != self.fingerprint.inode
        return True

    def _changed(self) -> FileError:
        return FileError(f"{self.path} has changed since it was opened: reopen it")

    def _opened(self) -> FileIO:
        with self._lock:
            if self._file is None:
                self._file = FileIO(self.path)
                weakref.finalize(self, self._file.close)
            return self._file

    def _fill(self, file: Any, start: int, out: Array) -> Array:
        done = 0
        while done < out.size:
            if not (step := self._read_at(file, out[done:], start + done)):
                raise self._changed()
            done += step
        return out

    def _read_at(self, file: FileIO, out: Array, position: int) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(file.fileno(), [out.data], position)
        with self._lock:
            file.seek(position)
            return file.readinto(out.data) or 0

    def _copy_aside(self) -> None:
        copy = tempfile.TemporaryFile(dir=scratch_parent())  # noqa: SIM115
        weakref.finalize(self, copy.close)
        for at in range(0, self.nbytes, PIECE):
            copy.write(self.read(at, min(at + PIECE, self.nbytes)).data)
        copy.flush()
        self._copy = copy


_unheld: weakref.WeakSet[FileBlob] = weakref.WeakSet()
_unheld_lock = threading.Lock()


def keep_readable(paths: Iterable[Path]) -> None:
    """Before these files are replaced, give a copy to each reader that has no handle on them."""
    with _unheld_lock:
        blobs = list(_unheld)
    doomed = set(paths)
    for blob in blobs if doomed else ():
        if not blob._copy and blob.path.resolve() in doomed and blob.is_at_path():
            blob._copy_aside()


def scratch_parent() -> str | None:
    return os.environ.get("TENSORLAB_SCRATCH") or None


_unpickled: weakref.WeakValueDictionary[tuple[Path, Fingerprint], FileBlob]
_unpickled = weakref.WeakValueDictionary()


def _reopen(path: Path, fingerprint: Fingerprint) -> FileBlob:
    """One open file per process, however many tasks name it."""
    return _unpickled.setdefault((path, fingerprint), FileBlob(path, fingerprint))


class Slice(Blob):
    """Part of another blob. The caller has checked that it lies inside."""

    __slots__ = ("start", "whole")

    def __init__(self, whole: Blob, start: int, nbytes: int) -> None:
        self.whole = whole
        self.start = start
        self.nbytes = nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        whole = self.whole
        if isinstance(whole, MemoryBlob) or (
            isinstance(whole, FileBlob) and whole.is_out_of_reach()
        ):
            return MemoryBlob, (self.tobytes(),)  # or one tensor would drag the whole model along
        return Slice, (whole, self.start, self.nbytes)

    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        return self.whole.read(self.start + start, self.start + stop, out)


def open_source(source: Source, check_head: HeadCheck | None = None) -> Blob:
    """A file is opened for reading on demand; bytes, pipes and streams are taken into memory."""
    if isinstance(source, str | os.PathLike):
        return _open_file(source, check_head)
    if isinstance(source, bytes | bytearray | memoryview):
        return MemoryBlob(bytes(source))
    if not hasattr(source, "read"):
        raise ArgumentTypeError(
            f"expected a path, bytes or a binary file, not {type(source).__name__}"
        )
    if is_text_stream(source):
        raise ArgumentTypeError(f'{source_name(source)} is open as text: open it with mode "rb"')
    return read_stream(source, check_head)


def is_text_stream(stream: object) -> bool:
    """Wrappers such as tempfile's are no `io.TextIOBase`."""
    return hasattr(stream, "encoding")


def read_stream(stream: Any, check_head: HeadCheck | None = None) -> Blob:
    """The rest of a stream; or all of it, if it stands at its end because it was just written."""
    name = source_name(stream)
    if getattr(stream, "closed", False):
        raise FileError(f"{name} is closed")
    with file_errors(name), io.BytesIO() as content:
        can_seek = hasattr(stream, "seekable") and stream.seekable()
        if not (piece := stream.read(HEAD_BYTES)) and can_seek:
            stream.seek(0)
            piece = stream.read(HEAD_BYTES)
        while piece:
            content.write(piece.encode() if isinstance(piece, str) else piece)
            if check_head and content.tell() >= HEAD_BYTES:
                check_head(MemoryBlob(content.getvalue()))
                check_head = None
            if not can_seek:  # it may never end
                check_size(name, content.tell(), MAX_PIPED_BYTES)
            piece = stream.read(PIECE)
        return MemoryBlob(content.getvalue())


def source_name(source: object) -> str:
    """What messages call a source."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return Path(name).name if isinstance(name, str | os.PathLike) else "<bytes>"


def _open_file(given: PathLike, check_head: HeadCheck | None) -> Blob:
    path = as_path(given).absolute()
    with file_errors(given):
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError
        if not stat.S_ISREG(status.st_mode):  # a pipe can be read only once
            with path.open("rb") as pipe:
                return read_stream(pipe, check_head)
        blob = FileBlob(path, Fingerprint.of(status))
        if not files.OPEN_FILES_ARE_LOCKED:
            blob._opened()
    # File times move in ticks, so a rewrite within the same tick would go unnoticed.
    age = time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns)
    if 0 <= age < _CLOCK_TICK_NS:
        time.sleep((_CLOCK_TICK_NS - age) / 1e9)
    return blob
