"""What every dump format shares: streaming dense values, and distrusting what a file claims."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from tensorlab._compute.threads import stream
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array, DType
from tensorlab._core.errors import FormatError, TensorlabError
from tensorlab._core.limits import MAX_DUMPED_COUNT, MAX_RANK
from tensorlab._core.storage import Blob, Values, boxes
from tensorlab._formats.packings import decode

Stream = IO[bytes]

CHUNK_BYTES = 1 << 20


def pieces(data: TensorData) -> Iterator[Array]:
    """The stored values in C order, a flat piece at a time."""
    return (piece.reshape(-1) for piece in stream(data.stored, boxes(data.shape)))


def write_held(data: TensorData, out: Stream) -> None:
    """Write the values as NumPy holds them: int4 takes a byte each."""
    for piece in pieces(data):
        out.write(np.ascontiguousarray(piece).view(np.uint8).data)


def chunks(blob: Blob) -> Iterator[Array]:
    spans = range(0, blob.nbytes, CHUNK_BYTES)
    return (blob.read(at, min(at + CHUNK_BYTES, blob.nbytes)) for at in spans)


def write_blob(blob: Blob, out: Stream) -> None:
    for chunk in chunks(blob):
        out.write(chunk.data)


def head(blob: Blob, count: int) -> bytes:
    return blob.read(0, min(count, blob.nbytes)).tobytes()


def checked_shape(sizes: Sequence[Any]) -> tuple[int, ...]:
    """A shape that a file claims. Even an empty tensor cannot have absurd sides."""
    shape = tuple(sizes)
    if (
        len(shape) > MAX_RANK
        or any(type(size) is not int or size < 0 for size in shape)
        or math.prod(filter(None, shape)) > MAX_DUMPED_COUNT
    ):
        raise FormatError(f"the shape {str(shape)[:120]} is impossible")
    return shape


def dense_values(blob: Blob, dtype: DType, shape: tuple[int, ...]) -> Values:
    """Lazy values from bytes that must be exactly as many as the shape needs."""
    needed = dtype.nbytes(math.prod(shape))
    if dtype.kind != "string" and blob.nbytes != needed:
        raise FormatError(
            f"{dtype} values of shape {shape} take {needed} bytes, but there are {blob.nbytes}"
        )
    return decode(blob, dtype, shape)


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Put the file's name on a parser's complaint.

    zipfile, zlib, json, NumPy and h5py raise a dozen unrelated types on damaged input, as does a
    JSON document of the wrong structure, so no list of them would be complete.
    """
    try:
        with np.errstate(over="raise"):  # a scale beyond float32 must not pass as infinity
            yield
    except FormatError as error:
        raise FormatError(f"{label}: {error}") from error.__cause__
    except (TensorlabError, Warning):
        raise
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise FormatError(
            f"{label}: damaged ({cause[:200] or type(error).__name__}); dump or copy it again"
        ) from error


class BlobFile(io.RawIOBase):
    """A blob as a seekable binary file, for libraries that want one."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + (0, self._at, self._blob.nbytes)[whence]
        if target < 0:
            raise OSError("an offset points before the start of the file")
        self._at = target
        return target

    def read(self, size: int = -1) -> bytes:
        start = min(self._at, self._blob.nbytes)
        stop = self._blob.nbytes if size < 0 else min(start + size, self._blob.nbytes)
        self._at += stop - start
        return self._blob.read(start, stop).tobytes()

    def readinto(self, buffer: Any) -> int:
        found = self.read(len(buffer))
        memoryview(buffer)[: len(found)] = found
        return len(found)
