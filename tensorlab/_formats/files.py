"""Paths, plain errors for what the system refuses, and writes that are all or nothing."""

import codecs
import io
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tensorlab._core.errors import (
    ArgumentError,
    ArgumentTypeError,
    FileError,
    FormatError,
    MissingFileError,
    TensorlabError,
)
from tensorlab._core.limits import MAX_TEXT_BYTES

PathLike = str | os.PathLike[str]

OPEN_FILES_ARE_LOCKED = sys.platform == "win32"
"""Whether a file that some program has open can be neither deleted nor renamed over."""
HEAD_BYTES = 1 << 14
"""Enough of a file to tell what it is."""

_PIECE_BYTES = 1 << 20
_RENAME_PAUSES = (0.01, 0.05, 0.2, 0.5)


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"expected a path, not {type(path).__name__}")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise ArgumentError(f"{text!r} is not a path")
    return Path(os.path.expanduser(text))  # noqa: PTH111  (Path's own raises on an unknown user)


def file_error(path: object, error: OSError) -> FileError:
    """The system's error as ours, naming the user's path and not a temporary one."""
    if isinstance(error, FileNotFoundError):
        return MissingFileError(f"{path}: no such file")
    if isinstance(error, IsADirectoryError):
        return FileError(f"{path} is a folder, not a file")
    failure = FileError(f"{path}: {error.strerror or error}")
    failure.errno = error.errno
    return failure


@contextmanager
def file_errors(path: object) -> Iterator[None]:
    try:
        yield
    except TensorlabError:
        raise
    except OSError as error:
        raise file_error(path, error) from error


def read_text(path: PathLike, limit: int = MAX_TEXT_BYTES) -> str:
    """A UTF-8 file, with or without a byte-order mark, with any line endings."""
    with file_errors(path), as_path(path).open("rb") as file:
        check_size(path, os.fstat(file.fileno()).st_size, limit)
        return text_of(file, path, limit)


def text_of(stream: BinaryIO, name: object, limit: int = MAX_TEXT_BYTES) -> str:
    """The same for an open file. One that is no text is refused at the first piece to show it."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), True)
    texts: list[str] = []
    nbytes = 0
    while True:
        piece = stream.read(_PIECE_BYTES)
        check_size(name, nbytes := nbytes + len(piece), limit)
        try:
            texts.append(decoder.decode(piece, final=not piece))
        except UnicodeDecodeError as error:
            raise _not_text(name, texts, error.object[: error.start]) from error
        if b"\0" in piece:
            raise _not_text(name, texts[:-1], piece[: piece.index(b"\0")])
        if not piece:
            return "".join(texts)


def _not_text(name: object, texts: list[str], before: bytes) -> FormatError:
    line = 1 + sum(text.count("\n") for text in texts) + before.count(b"\n")
    return FormatError(f"{name} is not UTF-8 text (see line {line}): save it as UTF-8")


def check_size(name: object, nbytes: int, limit: int) -> None:
    if nbytes > limit:
        raise FormatError(f"{name} is over the limit of {limit >> 20:,} MiB: is it the right file?")


@contextmanager
def atomic_paths(*paths: PathLike) -> Iterator[list[Path]]:
    """A temporary name beside each path. All take their places if the block succeeds."""
    moves = {_beside(target): target for target in map(_writable_target, paths)}
    try:
        with file_errors(paths[0]):
            yield list(moves)
            for temporary, target in moves.items():
                if target.exists():
                    # The old file is about to go, so the new one must survive a power cut.
                    with temporary.open("r+b") as written:
                        os.fsync(written.fileno())
                    shutil.copymode(target, temporary)
            _put_in_place(moves)
    finally:
        for temporary in moves:
            with suppress(OSError):
                temporary.unlink()


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that becomes `path` if the block succeeds."""
    with atomic_paths(path) as (temporary,), temporary.open("xb") as stream:
        yield stream


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """A temporary folder whose files move into `path` if the block succeeds.

    A new folder appears all at once. An existing one keeps the files that are not written again.
    """
    with file_errors(path):
        target = as_path(path).resolve()
        if target.exists() and not target.is_dir():
            raise FileError(f"{path} is a file, not a folder")
        merging = target.is_dir()
        temporary = _beside(target / "new" if merging else target)
        try:
            temporary.mkdir(parents=True)
            yield temporary
            if not merging:
                _rename(temporary, target)
                return
            # Indexes (JSON) move last, so that they never name a file that has not arrived.
            files = sorted(temporary.iterdir(), key=lambda file: file.suffix == ".json")
            _put_in_place({file: target / file.name for file in files})
        finally:
            _remove_folder(temporary)


def _put_in_place(moves: Mapping[Path, Path]) -> None:
    """Every write ends here. Only a model may take the place of a model."""
    from tensorlab._formats.c_arrays.reader import begins_a_model  # both build on this module
    from tensorlab._formats.sources import keep_readable

    def is_model(path: Path) -> bool:
        with suppress(PermissionError), path.open("rb") as file:
            return begins_a_model(file.read(HEAD_BYTES))
        return False

    replaced = {source: target for source, target in moves.items() if target.is_file()}
    for source, target in replaced.items():
        if is_model(target) and not is_model(source):
            raise FileError(
                f"{target} holds a model, which this would destroy: choose another name, or "
                "delete it first"
            )
    keep_readable(replaced.values())
    _move_all(moves)


def _move_all(moves: Mapping[Path, Path]) -> None:
    """Stopping halfway could leave new codes beside old scales."""
    try:
        for source, target in moves.items():
            _rename(source, target)
    except KeyboardInterrupt:
        _move_all({source: target for source, target in moves.items() if source.exists()})
        raise


def _rename(source: Path, target: Path) -> None:
    for pause in _RENAME_PAUSES if OPEN_FILES_ARE_LOCKED else ():
        with suppress(PermissionError):  # a virus scanner has each new file open for a moment
            source.replace(target)
            return
        time.sleep(pause)
    try:
        source.replace(target)
    except PermissionError as error:
        hint = ": close the program that has it open" * OPEN_FILES_ARE_LOCKED
        raise FileError(f"cannot replace {target} ({error.strerror}){hint}") from error


def _remove_folder(folder: Path) -> None:
    try:
        shutil.rmtree(folder, ignore_errors=True)
    except KeyboardInterrupt:
        _remove_folder(folder)
        raise


def _writable_target(path: PathLike) -> Path:
    with file_errors(path):
        target = as_path(path).resolve()  # writing through a link keeps the link
        if not target.parent.is_dir():
            raise MissingFileError(f"cannot write {path}: there is no folder {target.parent}")
        if target.is_dir():
            raise FileError(f"{path} is a folder: give a file name")
        if target.exists() and not target.is_file():
            raise FileError(f"{path} is not an ordinary file, so it cannot be replaced")
        if target.exists() and not os.access(target, os.W_OK):
            raise FileError(f"cannot write {path}: it is read-only")
    return target


def _beside(target: Path) -> Path:
    return target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.part")
