"""Keeping what belongs to each sample on disk, so that memory does not grow with their number."""

import pickle
import shutil
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Generic, TypeVar

from tensorlab._formats.workers import scratch_errors
from tensorlab._runtime.process import scratch_file

T = TypeVar("T")


class Shelf(AbstractContextManager["Shelf[T]"], Generic[T]):
    """Lists in scratch files, by key. They go when the block ends."""

    def __init__(self) -> None:
        self._folder = scratch_file(".shelf")
        self._paths: dict[Hashable, Path] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._paths and self._paths[key].exists()

    def append(self, key: Hashable, item: T) -> None:
        path = self._paths.setdefault(key, self._folder / str(len(self._paths)))
        with scratch_errors(path):
            self._folder.mkdir(exist_ok=True)
            with path.open("ab") as file:
                pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)

    def read(self, key: Hashable) -> Iterator[T]:
        path = self._paths[key]
        with scratch_errors(path), path.open("rb") as file, suppress(EOFError):
            while True:
                yield pickle.load(file)

    def drop(self, key: Hashable) -> None:
        if key in self._paths:
            self._paths[key].unlink(missing_ok=True)

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
