"""DataArrays to records and back."""

import json
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from tensorlab._arrays.chunked import DaskValues, map_chunks
from tensorlab._arrays.codes import Codes
from tensorlab._arrays.coordinates import (
    MARK,
    from_coordinates,
    is_ours,
    lost_scales,
    to_coordinates,
)
from tensorlab._arrays.guard import checked, guarded
from tensorlab._arrays.lazy import (
    LazyCodes,
    is_chunked,
    lazy_array,
    lazy_codes,
    load,
    unread_values,
    unwrapped,
)
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array, DType, dtype_of
from tensorlab._core.errors import ArgumentError, ArgumentTypeError, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._core.keys import KeyLike, resolve
from tensorlab._core.quantization import Quantization
from tensorlab._core.scale_tables import fitting_dtype
from tensorlab._core.storage import ArrayValues, Values
from tensorlab._formats.packings import as_stored
from tensorlab._targets import TARGETS

STORED_DTYPE = "stored_dtype"
QUANTIZATION = "quantization"
"""The attribute that lists the coordinates without which the values mean nothing."""

NODE_VARIABLE = "tensor"
"""The variable of a tree's node, which cannot take every name: the real one is in its attrs."""

_OWN_ATTRS = (STORED_DTYPE, QUANTIZATION, "target", "name")


def to_array(data: TensorData, *, like: xr.DataArray | None = None) -> xr.DataArray:
    """A DataArray of the stored values, which reads nothing until they are needed.

    `like` is the array that `data` was computed from, element by element. The result keeps its
    labels and is held as it is: by Dask, in memory, or lazily.
    """
    attrs: dict[Hashable, Any] = {"target": data.target} if data.target else {}
    attrs |= {name: note for name, note in data.notes.items() if name not in _OWN_ATTRS}
    scales = to_coordinates(data)
    array = xr.DataArray(
        xr.Variable(data.dims, _backing(data, like)),
        {**(strip_scales(like).coords if like is not None and like.coords else {}), **scales},
        attrs=_stored_attrs(data, scales) | attrs,
    )
    array.name = data.name or None
    if scales:
        array.encoding[MARK] = True
    return array


def to_data(array: xr.DataArray | Array, *, borrow: bool = False) -> TensorData:
    """The record of a DataArray or a NumPy array. Lazy and Dask-backed values stay unread.

    Values that their owner could still change are copied. `borrow` saves that copy, for callers
    that are done with the record when they return.
    """
    if isinstance(array, np.ndarray | np.generic):
        array = xr.DataArray(array)
    if not isinstance(array, xr.DataArray):
        raise ArgumentTypeError(
            f"expected a DataArray or a NumPy array, not {type(array).__name__}"
        )
    names = _scale_names(array)
    quantization = from_coordinates(array, names) if names else None
    dtype = _stored_dtype(array, is_quantized=bool(names))
    name = array.attrs.get("name", array.name) if array.name == NODE_VARIABLE else array.name
    target = array.attrs.get("target")
    return TensorData(
        "" if name is None else str(name),
        fitting_dtype(dtype, quantization, array.shape),
        array.shape,
        tuple(map(str, array.dims)),
        _values(array, names, dtype, borrow),
        quantization,
        next((known for known in TARGETS if known == str(target)), None),
        {k: v for k, v in array.attrs.items() if k not in _OWN_ATTRS and _is_json({k: v})},
    )


def strip_scales(array: xr.DataArray) -> xr.DataArray:
    """The same stored values with no quantization, even one that xarray has broken."""
    names = {*_scale_names(array), *(name for name in array.coords if is_ours(array, name))}
    bare = array.drop_vars(names, errors="ignore").copy(deep=False)
    bare.attrs = {name: value for name, value in array.attrs.items() if name != QUANTIZATION}
    if is_chunked(bare) or isinstance(unwrapped(bare.variable), Codes | LazyCodes):
        bare.data = _with_scales(bare, None)
    return bare


def rescaled(array: xr.DataArray, data: TensorData) -> xr.DataArray:
    """`array` with the quantization and the stored type of `data`, in place of its own."""
    scales = to_coordinates(data)
    result = strip_scales(array).assign_coords(scales).assign_attrs(_stored_attrs(data, scales))
    if scales:
        result.data = _with_scales(result, data.quantization)
        result.encoding[MARK] = True
    return result


def _with_scales(array: xr.DataArray, quantization: Quantization | None) -> Any:
    if (unread := unread_values(array.variable)) is not None:
        return _unread(unread, array.shape, array.dtype, quantization)
    return guarded(array.data, quantization)


def _unread(
    values: Values, shape: tuple[int, ...], dtype: np.dtype[Any], q: Quantization | None
) -> Any:
    return lazy_codes(values, shape, dtype, q) if q else lazy_array(values, shape, dtype)


def _stored_attrs(data: TensorData, scales: Collection[str]) -> dict[Hashable, Any]:
    return {STORED_DTYPE: data.dtype.name, **({QUANTIZATION: " ".join(scales)} if scales else {})}


def _backing(data: TensorData, like: xr.DataArray | None) -> Any:
    if like is not None and is_chunked(like):
        held = map_chunks(data, like.data)
    elif isinstance(data.values, ArrayValues):
        held = data.stored()
    elif like is not None and unread_values(like.variable) is None:
        held = load(data.values, data.shape, data.dtype.numpy)
    else:
        return _unread(data.values, data.shape, data.dtype.numpy, data.quantization)
    return guarded(held, data.quantization) if data.quantization else held


def _values(array: xr.DataArray, scale_names: list[str], dtype: DType, borrow: bool) -> Values:
    data = checked(array, scale_names) if scale_names else None
    if is_chunked(array):
        return DaskValues(array.data if data is None else data, dtype.numpy, array.data.name)
    if (unread := unread_values(array.variable)) is not None:
        return unread
    held = array.values
    if dtype.kind == "string":
        return ArrayValues(np.array([_as_bytes(text, array) for text in held.flat], object))
    must_copy = held.flags.writeable and not borrow
    return ArrayValues(np.array(held, dtype.numpy, order="C", copy=must_copy or None))


def _as_bytes(text: object, array: xr.DataArray) -> bytes:
    if not isinstance(text, str | bytes):
        raise ArgumentTypeError(
            f"{array.name or 'an array'} holds {text!r} as a Python object: "
            "give it a numeric dtype, or only strings"
        )
    return text.encode(errors="backslashreplace") if isinstance(text, str) else bytes(text)


def _scale_names(array: xr.DataArray) -> list[str]:
    if isinstance(listed := array.attrs.get(QUANTIZATION), str) and listed.startswith("scale "):
        return listed.split()
    if STORED_DTYPE in array.attrs and "scale" in array.coords and is_ours(array, "scale"):
        return []  # a tensor with no scales has met one with, as in a Dataset
    # The attributes are gone, or the array was put together by hand.
    names = [
        name
        for name in map(str, array.coords)
        if name in ("scale", "zero_point", "offset") or name.removeprefix("block_").isdigit()
    ]
    if "zero_point" in names or {"scale", "block_0"} <= set(names):
        return list(dict.fromkeys(["scale", *names]))
    scale = None if "scale" in array.dims else array.coords.variables.get("scale")
    is_step = scale is not None and scale.dtype.kind == "f" and array.dtype.kind in "iu"
    return names if is_step else []


def _stored_dtype(array: xr.DataArray, *, is_quantized: bool) -> DType:
    """The type in `attrs`, if the values still are of it: attributes outlive arithmetic."""
    actual = dtype_of(array.dtype)
    if STORED_DTYPE not in array.attrs:
        if is_quantized and actual.kind != "int":
            raise lost_scales(array.name, f"its type has become {actual}")
        return actual
    stated = dtype_of(array.attrs[STORED_DTYPE])
    if actual not in (stated, dtype_of(stated.numpy)):
        problem = f"its type has changed from {stated} to {actual}"
    elif not _still_fits(array, stated):
        problem = f"some of them no longer fit {stated}"
    else:
        return stated
    if is_quantized:
        raise lost_scales(array.name, problem)
    return actual


def _still_fits(array: xr.DataArray, dtype: DType) -> bool:
    """Whether values that are held in a wider type are all of the narrow one, where we can see."""
    if dtype.is_native or is_chunked(array) or unread_values(array.variable) is not None:
        return True
    held = np.asarray(array.values, dtype.numpy)
    if dtype.kind == "float":
        return np.array_equal(as_stored(held, dtype), held, equal_nan=True)
    if dtype.kind in ("int", "ggml") and held.size:
        return bool(dtype.limits[0] <= held.min() and held.max() <= dtype.limits[1])
    return True


def _is_json(value: object) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True


def replacements(
    graph: Graph, values: Mapping[KeyLike, xr.DataArray | Array]
) -> dict[Key, TensorData]:
    """The argument of `Model.replace`, checked and turned into records."""
    if not isinstance(values, Mapping):
        raise ArgumentTypeError(
            f"replace takes a dict from keys to arrays, not {type(values).__name__}"
        )
    resolved = {resolve(graph, key): to_data(value) for key, value in values.items()}
    if len(resolved) < len(values):
        raise ArgumentError("two of the keys name the same tensor: keep one")
    if not resolved:
        warn("replace was given no tensors, so the model is the same")
    return resolved
