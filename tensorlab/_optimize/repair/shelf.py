"""Keeping what belongs to each sample on disk, so that memory does not grow with their number."""

import pickle
import shutil
from collections.abc import Iterator
from contextlib import suppress
from typing import Generic, Self, TypeVar

from tensorlab._formats.workers import scratch_errors
from tensorlab._runtime.process import scratch_file

T = TypeVar("T")


class Shelf(Generic[T]):
    """Numbered lists in scratch files, which go when the block ends."""

    def __init__(self) -> None:
        self._folder = scratch_file(".shelf")
        self.held: set[int] = set()

    def append(self, number: int, item: T) -> None:
        with scratch_errors(self._folder):
            self._folder.mkdir(exist_ok=True)
            with (self._folder / str(number)).open("ab") as file:
                pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)
        self.held.add(number)

    def read(self, number: int) -> Iterator[T]:
        path = self._folder / str(number)
        with scratch_errors(path), path.open("rb") as file, suppress(EOFError):
            while True:
                yield pickle.load(file)

    def drop(self, number: int) -> None:
        self.held.remove(number)
        (self._folder / str(number)).unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
