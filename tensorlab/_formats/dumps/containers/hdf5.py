"""circle-tensordump's HDF5 layout: a group for each tensor, with its weights and parameters."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from tensorlab._compute.threads import stream
from tensorlab._core.data import TensorData
from tensorlab._core.dims import unnamed
from tensorlab._core.dtypes import DTYPES, Array
from tensorlab._core.errors import FormatError
from tensorlab._core.graph import Key
from tensorlab._core.limits import MAX_INFLATED_BYTES
from tensorlab._core.storage import Blob, boxes
from tensorlab._formats.dumps import description
from tensorlab._formats.dumps.description import MARK, VERSION
from tensorlab._formats.dumps.entries import (
    DumpedTensor,
    one_tables,
    with_one_tables,
)
from tensorlab._formats.dumps.payload import BlobFile, checked_shape, dense_values
from tensorlab._formats.sources import Slice

MAGIC = b"\x89HDF\r\n\x1a\n"
_LONGEST_NAME = 4096
_BEST_DEFLATE_RATIO = 1032


def preview(data: TensorData) -> str:
    tables = {name: (t.dtype, t.shape) for name, t in one_tables(data.quantization).items()}
    datasets = {"weights": (data.dtype.numpy, data.shape), **tables}
    group = _group_name(data.name)
    return "\n".join(f"/{group}/{name}  {t} {shape}" for name, (t, shape) in datasets.items())


def _group_name(name: str) -> str:
    plain = name.replace("/", "_").replace("\0", "_").encode(errors="replace").decode()
    return plain[:_LONGEST_NAME] if plain not in ("", ".") else "unnamed"


class Hdf5Writer:
    def __init__(self, file: Any) -> None:
        self._file = file
        self._copies: dict[str, int] = {}

    def add(self, key: Key | None, data: TensorData, stored: dict[str, Array]) -> str:
        """Write a tensor and the ranges that its model has `stored`; return its group's name."""
        name, group = self._new_group(data.name)
        weights = group.create_dataset("weights", data.shape, data.dtype.numpy)
        pieces = stream(data.stored, boxes(data.shape))
        for box, piece in zip(boxes(data.shape), pieces, strict=True):
            weights[box] = piece
        ranges = {name: stored[name] for name in ("min", "max") if name in stored}
        group.update(ranges | one_tables(data.quantization))
        facts = {MARK: VERSION, **description.key_fields(key), **description.describe(data)}
        # Fixed-length, since a damaged variable-length string can hang the HDF5 library.
        group.attrs[MARK] = np.bytes_(description.to_json(facts))
        return name

    def add_parameters(self, name: str, tables: dict[str, Array]) -> None:
        self._new_group(name)[1].update(tables)

    def _new_group(self, tensor_name: str) -> tuple[str, Any]:
        name = wanted = _group_name(tensor_name)
        while name in self._file:
            self._copies[wanted] = self._copies.get(wanted, 1) + 1
            name = f"{wanted}#{self._copies[wanted]}"
        return name, self._file.create_group(name)


@contextmanager
def writing(path: Path) -> Iterator[Hdf5Writer]:
    import h5py

    with path.open("w+b") as out:
        # The 1.8 format is the oldest with checksums on its structure, and ONE's library reads it.
        file = h5py.File(out, "w", libver=("v108", "v108"), track_order=True)
        try:
            yield Hdf5Writer(file)
        except BaseException:
            with suppress(Exception):
                file.close()
            raise
        try:
            file.close()
        except (AttributeError, SystemError) as garbled:
            # After a failed write the library goes on calling `out`, which loses the exception.
            raise OSError("the write was interrupted, or the disk is full") from garbled


def scan(blob: Blob) -> list[DumpedTensor]:
    """The groups that hold weights, in the order of writing if the file records it."""
    import h5py

    found = []
    with h5py.File(BlobFile(blob), "r") as file:
        for name in file["/"]:  # in h5py 3.11 the file itself lists them by name
            group = _child(file, name, h5py.Group)
            if (
                group is not None
                and (weights := _child(group, "weights", h5py.Dataset)) is not None
            ):
                data, key = _tensor(blob, group, weights, str(name))
                found.append(DumpedTensor.loaded(key, str(name), data))
    return found


def _child(parent: Any, name: str, kind: type) -> Any:
    """A member of a group, never following a link out of the file."""
    import h5py

    if not isinstance(parent.get(name, getlink=True), h5py.HardLink):
        return None
    child = parent[name]
    return child if isinstance(child, kind) else None


def _tensor(blob: Blob, group: Any, weights: Any, name: str) -> tuple[TensorData, Key | None]:
    data, key = _values(blob, weights, name), None
    if MARK in group.attrs:
        if group.attrs.get_id(MARK).dtype.kind != "S":
            raise FormatError(f"the description of {name!r} is damaged")
        facts = description.versioned(description.from_json(bytes(group.attrs[MARK])))
        data, key = description.described(data, facts), description.key_in(facts)
    scale = _table(blob, group, "scale")
    # As in a model file, scales on a float tensor are a record, and are not applied.
    if scale is not None and scale.size and data.dtype.numpy.kind in "iu":
        zero_point, axis = (_table(blob, group, n) for n in ("zero_point", "quantized_dimension"))
        zero_point = np.array(0) if zero_point is None or not zero_point.size else zero_point
        data = with_one_tables(data, scale, zero_point, 0 if axis is None else int(axis.item()))
    return data, key


def _table(blob: Blob, group: Any, name: str) -> Array | None:
    import h5py

    dataset = _child(group, name, h5py.Dataset)
    return None if dataset is None else _values(blob, dataset, name).stored()


def _values(blob: Blob, dataset: Any, name: str) -> TensorData:
    """Plain datasets stay in the file, and are read by position without the library."""
    shape, held = checked_shape(dataset.shape), dataset.dtype
    if held.name not in DTYPES or dataset.external or dataset.is_virtual:
        raise FormatError(f"{name!r} holds {held} values or lies in another file")
    dtype, nbytes = DTYPES[held.name], math.prod(shape) * held.itemsize
    offset = dataset.id.get_offset()
    if offset is not None and held.isnative and offset + nbytes <= blob.nbytes:
        if dataset.id.get_storage_size() != nbytes:
            raise FormatError(f"the size of {name!r} does not fit its shape {shape}")
        values = dense_values(Slice(blob, offset, nbytes), dtype, shape)
        return TensorData(name, dtype, shape, unnamed(len(shape)), values)
    stored = min(dataset.id.get_storage_size(), blob.nbytes)
    if nbytes > min(MAX_INFLATED_BYTES, stored * _BEST_DEFLATE_RATIO):
        raise FormatError(f"{name!r} claims {nbytes} bytes, and {stored} are stored")
    return TensorData.of(np.asarray(dataset[()]), name)
