"""OpenVINO's binary blob dump: a header, dense values, and a float32 scale for each channel."""

import math
import struct
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dims import Dims, unnamed
from tensorlab._core.errors import FormatError, UnsupportedError, warn
from tensorlab._core.quantization import Quantization
from tensorlab._core.storage import PIECE, Blob, MemoryBlob
from tensorlab._formats.dumps.containers import ieb_eras as eras
from tensorlab._formats.dumps.containers.ieb_eras import BlobType
from tensorlab._formats.dumps.payload import Stream, checked_shape, dense_values, head, write_blob
from tensorlab._formats.packings import encode
from tensorlab._formats.sources import Slice

MAGIC = b"IEB0"
MAX_RANK = 7

_VERSION = b"\x00\x01"
_WIDE = struct.Struct("<4s2sBB7IB3x4Q")
_NARROW = struct.Struct("<4s2sBB7IB3x4I")
_WIDTH_FIELD = slice(40, 44)  # the data offset, which equals the header's size
_NO_SCALES = 0xFF
_DIMS = {4: tuple("NCHW"), 5: tuple("NCDHW")}


class Header(NamedTuple):
    precision: int
    dims: tuple[int, ...]
    scaling_axis: int
    data_offset: int
    data_size: int
    scaling_data_offset: int
    scaling_data_size: int

    @property
    def meanings(self) -> dict[str, BlobType]:
        return eras.meanings(self.precision, math.prod(self.dims), self.data_size)


class Hints(NamedTuple):
    """What is known about a dump from outside it."""

    label: str
    era: str | None = None
    siblings: Callable[[], frozenset[str]] = lambda: frozenset(eras.ERAS)
    """The eras that the other dumps in its folder allow."""
    named_by_openvino: bool = False


def logical_dims(rank: int) -> Dims:
    """IEB stores no layout, but images are always in logical order."""
    return _DIMS.get(rank, unnamed(rank))


def header_of(data: TensorData) -> Header:
    code, size = eras.WRITTEN[data.dtype].codes["IE"], data.dtype.nbytes(data.count)
    if len(data.shape) > MAX_RANK or max(data.shape, default=0) >= 1 << 32:
        raise UnsupportedError(
            f"IEB holds at most {MAX_RANK} axes of under 2^32 values, and {data.name!r} has "
            f"the shape {data.shape}: dump it as npz"
        )
    if data.quantization is None:
        return Header(code, data.shape, _NO_SCALES, _WIDE.size, size, 0, 0)
    return Header(code, data.shape, 1, _WIDE.size, size, _WIDE.size + size, 4 * data.shape[1])


def preview(data: TensorData) -> str:
    fields = {"magic": MAGIC.decode(), **header_of(data)._asdict()}
    fields["precision"] = f"{fields['precision']} ({eras.WRITTEN[data.dtype].ie_name})"
    return "\n".join(f"{name:<20} {value}" for name, value in fields.items())


def write(data: TensorData, out: Stream) -> None:
    code, _, *rest = header_of(data)
    slots = (*data.shape, *[0] * (MAX_RANK - len(data.shape)))
    out.write(_WIDE.pack(MAGIC, _VERSION, code, len(data.shape), *slots, *rest))
    write_blob(encode(TensorData(data.name, data.dtype, data.shape, data.dims, data.values)), out)
    if data.quantization is not None:
        out.write(np.broadcast_to(data.quantization.scale, data.shape[1]).astype("<f4").tobytes())


def read(blob: Blob, hints: Hints) -> TensorData:
    blob, header = _intact(blob, hints.label)
    payload = Slice(blob, header.data_offset, header.data_size)
    era, precision = _choose_meaning(header, payload, hints)
    if precision.dtype is None:
        raise FormatError(
            f"it holds {precision.name} values (era {era}), which OpenVINO does not dump "
            "faithfully: dump the tensor after a conversion to a whole-byte type"
        )
    unit = eras.Q78_SCALE if precision is eras.Q78 else 1
    quantization = None if unit == 1 else Quantization(unit)
    if header.scaling_axis == 1:
        scales = blob.read(header.scaling_data_offset, blob.nbytes).tobytes()
        with np.errstate(invalid="ignore"):
            quantization = Quantization(np.frombuffer(scales, "<f4") * np.float32(unit), axis=1)
    values = dense_values(payload, precision.dtype, header.dims)
    dims = logical_dims(len(header.dims))
    return TensorData("", precision.dtype, header.dims, dims, values, quantization)


def eras_of(blobs: Iterable[Blob]) -> frozenset[str]:
    """The eras that could have written these files, passing over those that are no binary IEB."""
    allowed = []
    for blob in blobs:
        try:
            allowed.append(eras.readable(_read_header(blob).meanings))
        except FormatError:
            continue
    return eras.shared_eras(allowed)


def _intact(blob: Blob, label: str) -> tuple[Blob, Header]:
    """The file and its header, undoing the text mode in which old Windows builds wrote it."""
    try:
        return blob, _read_header(blob)
    except FormatError as error:
        start = head(blob, 2 * _WIDE.size).replace(b"\r\n", b"\n")
        try:
            if not _size_of(_parse_header(start)) < blob.nbytes:
                raise error
            repaired = MemoryBlob(blob.tobytes().replace(b"\r\n", b"\n"))
            header = _read_header(repaired)
        except FormatError:
            raise error from None
    warn(f"{label} was written in Windows text mode; it was read with each CR LF as one byte")
    return repaired, header


def _read_header(blob: Blob) -> Header:
    header = _parse_header(head(blob, _WIDE.size))
    if (size := _size_of(header)) != blob.nbytes:
        state = "cut short" if size > blob.nbytes else "damaged"
        raise FormatError(f"{state}: the header describes {size} bytes, not {blob.nbytes}")
    return header


def _size_of(header: Header) -> int:
    return header.data_offset + header.data_size + header.scaling_data_size


def _parse_header(start: bytes) -> Header:
    width = int.from_bytes(start[_WIDTH_FIELD], "little")
    layout = _NARROW if width == _NARROW.size else _WIDE
    if len(start) < layout.size:
        raise FormatError(f"cut short: an IEB header does not fit in {len(start)} bytes")
    magic, version, code, rank, *fields = layout.unpack_from(start)
    if (magic, version) != (MAGIC, _VERSION):
        raise FormatError(f"IEB version {version.hex(' ')} is unknown: all releases write 00 01")
    if rank > MAX_RANK:
        raise FormatError(f"the header is damaged: it claims {rank} axes, and IEB has at most 7")
    header = Header(code, checked_shape(fields[:rank]), *fields[MAX_RANK:])
    if header.data_offset != layout.size:
        raise FormatError(f"the header is damaged: its size is {header.data_offset}, not 72 or 56")
    if header.scaling_axis == _NO_SCALES:
        return header._replace(scaling_data_offset=0, scaling_data_size=0)
    if (
        header.scaling_axis != 1
        or rank < 2
        or header.scaling_data_size != 4 * header.dims[1]
        or header.scaling_data_offset != header.data_offset + header.data_size
    ):
        raise FormatError(
            f"the header is damaged: {header.scaling_data_size} bytes of scales on axis "
            f"{header.scaling_axis}, at offset {header.scaling_data_offset}, do not fit the "
            f"shape {header.dims}"
        )
    return header


def _choose_meaning(header: Header, payload: Blob, hints: Hints) -> tuple[str, BlobType]:
    options = header.meanings
    if hints.era in options:
        return hints.era, options[hints.era]
    claim = f"precision code {header.precision} with {header.data_size} bytes for {header.dims}"
    if not options:
        raise FormatError(f"the header is damaged: {claim} means nothing in any OpenVINO release")
    options = eras.readable(options)
    if hints.era and header.precision < 30:  # higher codes were never reused
        raise FormatError(f"{claim} means nothing in era {hints.era}, only in {_listed(options)}")
    if eras.is_ambiguous(options) and header.data_size and header.scaling_axis == _NO_SCALES:
        options = _narrowed(options, payload, hints)
    return next(iter(options.items()))


def _narrowed(options: dict[str, BlobType], payload: Blob, hints: Hints) -> dict[str, BlobType]:
    """Settle an ambiguous code by the neighbouring files, and warn where doubt remains."""
    allowed = hints.siblings()
    agreed = {era: p for era, p in options.items() if era in allowed} or options
    if "IE" not in options:
        if eras.is_ambiguous(agreed):
            warn(
                f"{hints.label} can be {_listed(agreed)}; it was read as the first. "
                "Pass era= with the OpenVINO release that wrote it"
            )
        return agreed
    # Only float32 against int32 is left. Our own dumps may lie among those of any release.
    bits = np.frombuffer(head(payload, 4 * PIECE), "<u4")
    exponent = bits[(bits != 0) & (bits != 1 << 31)] >> 23
    like_integers = np.count_nonzero((exponent == 0) | (exponent == 0x1FF)) > 0.9 * exponent.size
    if "IE" not in agreed and (like_integers or hints.named_by_openvino):
        return agreed
    if like_integers:
        warn(
            f"{hints.label} was read as float32, but its values look like int32, which has the "
            "same code from OpenVINO 2023.3 to 2025.0: if so, pass era='A' or era='B'"
        )
    return options


def _listed(options: dict[str, BlobType]) -> str:
    return " or ".join(f"{p.name} (era {era})" for era, p in options.items())
