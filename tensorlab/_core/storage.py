"""Where a constant lives: `Blob` hands out packed bytes, `Values` decoded elements.

Both read on demand and by position, from any thread, and pickle without the data behind them
unless that is in memory. Tensors share a buffer when they hold the same `Blob` object.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from tensorlab._core.dtypes import Array

Box = tuple[slice, ...]
"""A slice with explicit bounds for every axis, covering one run of the flattened tensor."""

PIECE = 1 << 18
"""Elements handled at a time: a megabyte of float32, which stays in a core's cache."""


class Blob(ABC):
    """A run of bytes."""

    __slots__ = ("nbytes",)
    nbytes: int

    @abstractmethod
    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        """Bytes `start:stop` as uint8, not to be written to. `out` is optional scratch space."""

    def tobytes(self) -> bytes:
        return self.read(0, self.nbytes).tobytes()


class MemoryBlob(Blob):
    """Bytes in memory. The caller gives them up: they are not copied."""

    __slots__ = ("_bytes",)

    def __init__(self, data: bytes | bytearray | Array) -> None:
        if isinstance(data, np.ndarray):
            self._bytes = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        else:
            self._bytes = np.frombuffer(data, np.uint8)
        self._bytes.flags.writeable = False
        self.nbytes = self._bytes.size

    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        return self._bytes[start:stop]


class Values(ABC):
    """A tensor's stored values, flattened in C order."""

    is_narrow = False
    """True if these are codes that are known, without a read, never to be the type's lowest."""

    @abstractmethod
    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        """Elements `start:stop`, in the `numpy` type of the tensor's `DType`.

        `out` is optional scratch space of that type and size. Use the result, which may lie
        elsewhere, and do not write to it.
        """


class ArrayValues(Values):
    """Values in memory. The caller gives them up: a contiguous array is not copied."""

    def __init__(self, array: Array) -> None:
        self._flat = np.ascontiguousarray(array).reshape(-1).view()
        self._flat.flags.writeable = False

    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        return self._flat[start:stop]


def boxes(
    shape: Sequence[int], limit: int = PIECE, *, between: tuple[int, int] | None = None
) -> Iterator[Box]:
    """Cover a tensor, or a run of its elements, with boxes of at most `limit`, in order."""
    for box in _fewest_boxes(shape, *(between or (0, math.prod(shape)))):
        yield from _split(box, limit)


def _split(box: Box, limit: int) -> Iterator[Box]:
    sizes = box_shape(box)
    if math.prod(sizes) <= limit:
        yield box
        return
    axis = next(axis for axis, size in enumerate(sizes) if size > 1)
    step = max(1, limit // math.prod(sizes[axis + 1 :]))
    for at in range(box[axis].start, box[axis].stop, step):
        part = slice(at, min(at + step, box[axis].stop))
        yield from _split((*box[:axis], part, *box[axis + 1 :]), limit)


def _fewest_boxes(shape: Sequence[int], start: int, stop: int) -> Iterator[Box]:
    if start >= stop:
        return
    if not shape:
        yield ()
        return
    rest = shape[1:]
    stride = math.prod(rest)
    while start < stop:
        row, inside = divmod(start, stride)
        if not inside and (rows := (stop - start) // stride):
            yield (slice(row, row + rows), *(slice(0, size) for size in rest))
            start += rows * stride
        else:
            end = min(stride, inside + stop - start)
            for box in _fewest_boxes(rest, inside, end):
                yield (slice(row, row + 1), *box)
            start += end - inside


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def box_span(box: Box, shape: Sequence[int]) -> tuple[int, int]:
    """The run of the flattened tensor that a box covers."""
    start = 0
    for part, size in zip(box, shape, strict=True):
        start = start * size + part.start
    return start, start + math.prod(box_shape(box))
