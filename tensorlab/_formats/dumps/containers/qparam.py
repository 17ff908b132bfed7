"""q-implant's folder: `qparam.json`, keyed by tensor name, and the `.npy` files that it names."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import DTYPES, Array, DType
from tensorlab._core.errors import FormatError, UnsupportedError
from tensorlab._formats.dumps import description
from tensorlab._formats.dumps.containers.numpy_files import read_npy, write_array, write_npy
from tensorlab._formats.dumps.description import Json
from tensorlab._formats.dumps.entries import DumpedTensor, one_tables, with_one_tables
from tensorlab._formats.dumps.folders import Create, Folder
from tensorlab._formats.dumps.payload import reading
from tensorlab._targets import ONE

INDEX = "qparam.json"
TYPES = [DTYPES[name] for name in ("uint8", "int8", "int16", "int32", "int64")]
_FILES = {"scale": "scale", "zerop": "zero_point"}


def _entry(stem: str, dtype: DType, tables: Mapping[str, Array]) -> Json:
    files = {field: f"{stem}.{field}.npy" for field in _FILES}
    return {"dtype": dtype.name, **files, "quantized_dimension": int(tables["quantized_dimension"])}


def preview(data: TensorData) -> str:
    entry = _entry("0000", data.dtype, one_tables(data.quantization))
    return description.to_json({data.name: {**entry, "value": "0000.value.npy"}}).decode().rstrip()


class QparamWriter:
    def __init__(self, create: Create) -> None:
        self._create = create
        self._index: Json = {}

    @property
    def count(self) -> int:
        return len(self._index)

    def add(self, stem: str, data: TensorData) -> str:
        """Write a constant, and return the name of the file with its values."""
        self.add_parameters(stem, data.name, data.dtype, one_tables(data.quantization))
        file = self._index[data.name]["value"] = f"{stem}.value.npy"
        with self._create(file) as out:
            write_npy(data, out)
        return file

    def add_parameters(self, stem: str, name: str, dtype: DType, tables: dict[str, Array]) -> None:
        if name in self._index:
            raise UnsupportedError(f"q-implant finds tensors by name, and {name!r} is repeated")
        if dtype not in TYPES or not {*_FILES.values()} <= tables.keys():
            raise UnsupportedError(
                f"q-implant needs 8- to 64-bit integers with scales, and {name!r} is {dtype}"
                + ("" if dtype not in TYPES else " without them")
            )
        entry = self._index[name] = _entry(stem, dtype, tables)
        for field, table in _FILES.items():
            with self._create(entry[field]) as out:
                write_array(tables[table], out)

    def finish(self) -> None:
        with self._create(INDEX) as out:
            out.write(description.to_json(self._index))


def scan(folder: Folder, index: Json) -> list[DumpedTensor]:
    return [
        DumpedTensor(None, name, entry["value"], partial(_load, folder, name, entry))
        for name, entry in index.items()
        if "value" in entry
    ]


def _load(folder: Folder, name: str, entry: Mapping[str, Any]) -> TensorData:
    def array(field: str) -> TensorData:
        with reading(entry[field]):
            return read_npy(folder.open(entry[field]))

    data = replace(array("value"), name=name, target=ONE.name)
    if data.dtype.name != entry["dtype"]:
        raise FormatError(f"{name!r} is listed as {entry['dtype']}, but holds {data.dtype} values")
    scale, zero_point = array("scale").stored(), array("zerop").stored()
    return with_one_tables(data, scale, zero_point, int(entry["quantized_dimension"]))
