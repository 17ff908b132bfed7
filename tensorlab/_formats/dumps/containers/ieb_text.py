"""OpenVINO's text dump: a line with the type and shape, then one value on each line."""

import codecs
import math
import re
from collections.abc import Iterator

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array, DType
from tensorlab._core.errors import FormatError
from tensorlab._core.quantization import Quantization
from tensorlab._core.storage import Blob
from tensorlab._formats.dumps.containers import ieb_eras as eras
from tensorlab._formats.dumps.containers.ieb import logical_dims
from tensorlab._formats.dumps.payload import Stream, checked_shape, chunks, head, pieces

_HEADER = re.compile(r"\s*(\w+)\s+(\d{1,3})D\s+shape:([\d\s]{0,700})\((\d{1,30})\)[^\r\n]*", re.A)
_HEADER_BYTES = 4096
_LONGEST_NUMBER = 400
_WINDOWS_NAN = re.compile(r"(?<=nan)\(\w+\)")


def preview(data: TensorData) -> str:
    sizes = "".join(f"{size} " for size in data.shape)
    return f"{eras.WRITTEN[data.dtype].ie_name} {len(data.shape)}D shape: {sizes}({data.count})"


def write(data: TensorData, out: Stream) -> None:
    out.write(f"{preview(data)}\n".encode())
    # Nine digits tell every float32 from its neighbours, also when parsed as a double first.
    line = "%d\n" if data.dtype.kind != "float" else "%r\n" if data.dtype.bits > 32 else "%.9g\n"
    for piece in pieces(data):
        out.write((line * piece.size % tuple(piece.tolist())).encode())


def is_text_dump(blob: Blob) -> bool:
    return _HEADER.match(_decoder(blob).decode(head(blob, _HEADER_BYTES))) is not None


def read(blob: Blob) -> TensorData:
    decoder = _decoder(blob)
    texts = (decoder.decode(chunk.tobytes()) for chunk in chunks(blob))
    first = next(texts, "")
    if not (header := _HEADER.match(first)):
        raise FormatError("it does not begin like 'FP32 4D shape: 1 3 2 2 (12)'")
    precision = eras.BY_NAME.get(header[1])
    if precision is None or precision.dtype is None:
        raise FormatError(f"it claims {header[1]} values, which OpenVINO's text dumps cannot hold")
    shape = checked_shape([int(size) for size in header[3].split()])
    if (len(shape), math.prod(shape)) != (int(header[2]), int(header[4])):
        raise FormatError(f"the first line contradicts itself: {header[0].strip()[:120]!r}")
    parts, count = [np.empty(0, precision.dtype.numpy)], 0
    for words in _words(first[header.end() :], texts):
        parts.append(_numbers(words, precision.dtype, count))
        count += len(words)
    if count != math.prod(shape):
        state = "cut short" if count < math.prod(shape) else "damaged"
        raise FormatError(f"{state}: the shape {shape} needs {header[4]} values, not {count}")
    return TensorData.of(
        np.concatenate(parts).reshape(shape),
        dims=logical_dims(len(shape)),
        dtype=precision.dtype,
        quantization=Quantization(eras.Q78_SCALE) if precision is eras.Q78 else None,
    )


def _decoder(blob: Blob) -> codecs.IncrementalDecoder:
    wide = head(blob, 2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return codecs.getincrementaldecoder("utf-16" if wide else "utf-8-sig")("replace")


def _words(text: str, more: Iterator[str]) -> Iterator[list[str]]:
    """The words of a text that comes in parts, none of them cut in two."""
    for following in more:
        words = text.split()
        unfinished = words.pop() if words and not text[-1].isspace() else ""
        if len(unfinished) > _LONGEST_NUMBER:
            raise FormatError(f"{unfinished[:20]!r}... is not a number")
        yield words
        text = unfinished + following
    yield text.split()


def _numbers(words: list[str], dtype: DType, before: int) -> Array:
    try:
        return _parse(words, dtype)
    except (ValueError, OverflowError):
        words = [_WINDOWS_NAN.sub("", word) for word in words]
    for number, word in enumerate(words, before + 1):
        try:
            _parse([word], dtype)
        except (ValueError, OverflowError):
            raise FormatError(f"value {number} is {word[:40]!r}, which is no {dtype}") from None
    return _parse(words, dtype)


def _parse(words: list[str], dtype: DType) -> Array:
    if dtype.kind != "float":
        return np.array(list(map(int, words)), dtype.numpy)
    import ml_dtypes

    # Six printed digits are enough to find a bfloat16 again, by rounding to that type.
    exact = getattr(ml_dtypes, dtype.name, dtype.numpy)
    with np.errstate(over="ignore"):
        return np.array(list(map(float, words))).astype(exact).astype(dtype.numpy, copy=False)
