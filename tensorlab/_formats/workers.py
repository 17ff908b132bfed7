"""Handing models to workers as paths, never as weights."""

import atexit
import io
import os
import pickle
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, cast

from tensorlab._compute.progress import run_tasks
from tensorlab._core.errors import FileError
from tensorlab._core.graph import Graph
from tensorlab._core.storage import PIECE, Blob, MemoryBlob
from tensorlab._formats.files import file_errors
from tensorlab._formats.flatbuffer.reader import read_blob
from tensorlab._formats.sources import FileBlob, Fingerprint, Slice, scratch_parent

T = TypeVar("T")

_SPILL_BYTES = 1 << 16

_stop_file: ContextVar[str | None] = ContextVar("stop_file", default=None)
"""In a task on an executor: the file that appears once nobody waits for the result."""


@contextmanager
def scratch_errors(path: object) -> Iterator[None]:
    """For files that the user did not name, and would not know how to move."""
    try:
        with file_errors(path):
            yield
    except FileError as error:
        if not str(error).startswith(str(path)):  # it is about a file that was being read
            raise
        raise type(error)(
            f"{error}. Set TENSORLAB_SCRATCH to a writable folder with room for scratch files"
        ) from error


def scratch_folder() -> Path:
    """This process's private folder, under TENSORLAB_SCRATCH if set. It goes at exit."""
    folder = _scratch_folder(os.getpid(), scratch_parent())
    with scratch_errors(folder):
        folder.mkdir(0o700, exist_ok=True)  # a long-lived kernel can lose it to a cleaner
    return folder


@cache
def _scratch_folder(owner: int, parent: str | None) -> Path:
    with scratch_errors(f"the scratch folder {parent or 'in TMPDIR'}"):
        folder = Path(tempfile.mkdtemp(prefix="tensorlab-", dir=parent)).absolute()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # a forked child must leave it
            shutil.rmtree(folder, ignore_errors=True)

    return folder


class Parcel(NamedTuple, Generic[T]):
    """Where a worker finds something: a model file itself, or a pickle that we spilled."""

    path: str
    fingerprint: Fingerprint
    is_model_file: bool

    def open(self) -> T:
        return cast(T, _at_home[self] if self in _at_home else _fetch(self))


_at_home: dict[Parcel[Any], Any] = {}


@contextmanager
def ship(thing: T) -> Iterator[Parcel[T]]:
    """A parcel that any process on the same file system can open, until the block ends."""
    source = thing.source if isinstance(thing, Graph) else None
    if isinstance(source, FileBlob) and source.is_at_path():
        yield Parcel(str(source.path), source.fingerprint, is_model_file=True)
        return
    folder = scratch_folder() / secrets.token_hex(8)
    parcel: Parcel[T] | None = None
    try:
        with scratch_errors(folder):
            folder.mkdir()
            path = folder / "parcel"
            with path.open("wb") as stream:
                _Spiller(stream, folder).dump(thing)
            parcel = Parcel(str(path), Fingerprint.of(path.stat()), is_model_file=False)
        _at_home[parcel] = thing
        yield parcel
    finally:
        if parcel is not None:
            del _at_home[parcel]
        shutil.rmtree(folder, ignore_errors=True)


def run_shared(
    work: Callable[..., T],
    shared: Sequence[object],
    tasks: Iterable[object],
    label: str,
    executor: Executor | None,
) -> Iterator[T]:
    """`work(*shared, task)` for each task, in order. An executor gets `shared` as parcels."""
    if executor is None:
        yield from run_tasks(partial(work, *shared), tasks, label, executor=None)
        return
    # An executor cannot cancel a task that has begun. A file reaches threads and processes alike.
    stop_file = scratch_folder() / f"{secrets.token_hex(8)}.stop"
    with ExitStack() as stack:
        parcels = [stack.enter_context(ship(each)) for each in shared]
        work = partial(_on_opened, work, parcels, str(stop_file))
        try:
            yield from run_tasks(work, tasks, label, executor=executor)
        except BaseException:
            with suppress(OSError):
                stop_file.touch()
            raise


def stop_if_abandoned() -> None:
    """End a task of `run_shared` whose caller was interrupted, or has failed."""
    if (stop_file := _stop_file.get()) and os.path.exists(stop_file):  # noqa: PTH110
        raise CancelledError


def _on_opened(
    work: Callable[..., T], parcels: list[Parcel[Any]], stop_file: str, task: object
) -> T:
    token = _stop_file.set(stop_file)
    try:
        stop_if_abandoned()
        return work(*(parcel.open() for parcel in parcels), task)
    finally:
        _stop_file.reset(token)


@lru_cache(maxsize=4)
def _fetch(parcel: Parcel[Any]) -> Any:
    blob = FileBlob(Path(parcel.path), parcel.fingerprint)
    if parcel.is_model_file:
        return read_blob(blob, blob.path.name)
    return pickle.loads(blob.tobytes())


class _Spiller(pickle.Pickler):
    """Moves large blobs that other processes could not reach into files of their own."""

    def __init__(self, stream: io.BufferedWriter, folder: Path) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._folder = folder

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Slice):
            return Slice, (thing.whole, thing.start, thing.nbytes)
        in_memory = isinstance(thing, MemoryBlob) and thing.nbytes > _SPILL_BYTES
        if in_memory or (isinstance(thing, FileBlob) and not thing.is_at_path()):
            return self._spill(thing).__reduce__()
        return NotImplemented

    def _spill(self, blob: Blob) -> FileBlob:
        path = self._folder / secrets.token_hex(8)
        with path.open("wb") as stream:
            for at in range(0, blob.nbytes, PIECE):
                stream.write(blob.read(at, min(at + PIECE, blob.nbytes)).data)
        return FileBlob(path, Fingerprint.of(path.stat()))
