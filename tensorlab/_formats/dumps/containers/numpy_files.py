"""`.npy`, and `.npz` with the dims and the quantization beside the values. Never a pickle."""

import io
import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib import format as npy

from tensorlab._core.data import TensorData
from tensorlab._core.dims import unnamed
from tensorlab._core.dtypes import DTYPES, Array
from tensorlab._core.errors import FormatError, UnsupportedError
from tensorlab._core.storage import Blob
from tensorlab._formats.dumps import description
from tensorlab._formats.dumps.description import MARK, PARAMETERS, VERSION
from tensorlab._formats.dumps.folders import Folder, new_zip
from tensorlab._formats.dumps.payload import Stream, checked_shape, dense_values, head, write_held
from tensorlab._formats.sources import Slice

MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 10_016


def preview_npy(data: TensorData) -> str:
    return str({"descr": _held_as(data).str, "fortran_order": False, "shape": data.shape})


def _held_as(data: TensorData) -> np.dtype[Any]:
    if data.dtype.kind != "string":
        return data.dtype.numpy
    texts = data.stored().reshape(-1)
    if any(text.endswith(b"\0") for text in texts):
        raise UnsupportedError(
            f"NumPy drops the NUL that ends a string in {data.name!r}: dump it to a .bin file"
        )
    return np.dtype(f"S{max([1, *map(len, texts)])}")


def write_npy(data: TensorData, out: Stream) -> None:
    if data.dtype.kind == "string":
        write_array(data.stored().astype(_held_as(data)), out)
        return
    shape = tuple(map(int, data.shape))
    npy.write_array_header_1_0(
        out, {"descr": data.dtype.numpy.str, "fortran_order": False, "shape": shape}
    )
    write_held(data, out)


def write_array(array: Array, out: Stream) -> None:
    npy.write_array(out, np.asarray(array, order="C"), allow_pickle=False)


def read_npy(blob: Blob) -> TensorData:
    start = io.BytesIO(head(blob, _LONGEST_HEADER))
    old = npy.read_magic(start) == (1, 0)
    sizes, fortran, held = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(start)
    shape, payload = checked_shape(sizes), Slice(blob, start.tell(), blob.nbytes - start.tell())
    if held.name not in DTYPES and not (held.kind in "SU" and held.itemsize):
        raise FormatError(f"it holds {held} values, not numbers or text; pickles are never loaded")
    if (needed := math.prod(shape) * held.itemsize) != payload.nbytes:
        state = "cut short" if needed > payload.nbytes else "damaged"
        raise FormatError(f"{state}: the shape {shape} needs {needed} bytes, not {payload.nbytes}")
    if held.name in DTYPES and held.isnative and not fortran:
        dtype = DTYPES[held.name]
        return TensorData(
            "", dtype, shape, unnamed(len(shape)), dense_values(payload, dtype, shape)
        )
    array = np.frombuffer(payload.tobytes(), held).reshape(shape, order="F" if fortran else "C")
    return TensorData.of(np.strings.encode(array, "utf-8") if held.kind == "U" else array)


def preview_npz(data: TensorData) -> str:
    arrays = _arrays_beside(data)
    lines = [f"{'values':<12} {_held_as(data)} {data.shape}"]
    return "\n".join(lines + [f"{name:<12} {a.dtype} {a.shape}" for name, a in arrays.items()])


def write_npz(data: TensorData, out: Stream) -> None:
    with new_zip(out) as create:
        with create("values.npy") as member:
            write_npy(data, member)
        for name, array in _arrays_beside(data).items():
            with create(f"{name}.npy") as member:
                write_array(array, member)


def _arrays_beside(data: TensorData) -> dict[str, Array]:
    facts = description.to_json({MARK: VERSION, **description.describe(data)})
    return {
        "dims": np.array(data.dims, str),
        **description.parameter_arrays(data.quantization),
        MARK: np.array(facts.decode()),
    }


def is_our_npz(archive: Folder) -> bool:
    """A flipped bit in a member's name must not turn scaled codes into a stranger's array."""
    return f"{MARK}.npy" in archive.names or {"values.npy", "dims.npy"} <= archive.names


def read_npz(archive: Folder) -> TensorData:
    arrays = {name.removesuffix(".npy"): read_npy(archive.open(name)) for name in archive.names}
    data = arrays["values"]
    if MARK in arrays:
        facts = description.versioned(description.from_json(arrays[MARK].stored().item()))
    else:
        dims = [dim.decode() for dim in arrays["dims"].stored()]
        facts = description.describe(replace(data, dims=tuple(dims)))
    parameters = {name: arrays[name].stored() for name in PARAMETERS if name in arrays}
    return description.with_parameters(description.described(data, facts), parameters)
