"""Raw bytes in any layout or blocked format, with a JSON description in a file beside them."""

import difflib
from collections.abc import Mapping
from dataclasses import replace
from types import UnionType
from typing import Any

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dims import unnamed
from tensorlab._core.dtypes import DType, dtype_of
from tensorlab._core.errors import ArgumentError, FormatError, warn
from tensorlab._core.layouts import dims_for
from tensorlab._core.storage import Blob
from tensorlab._formats.blocked import BLOCKED, pack_blocked, unpack_blocked
from tensorlab._formats.dumps import description
from tensorlab._formats.dumps.description import MARK, PARAMETERS, VERSION, Json
from tensorlab._formats.dumps.payload import Stream, checked_shape, dense_values, write_blob
from tensorlab._formats.dumps.write.conversion import Fitted
from tensorlab._formats.packings import encode

SIDECAR = ".json"
"""Appended to the name of the raw file, so that `plan.bin` leaves `plan.json` alone."""

_FIELDS: dict[str, tuple[type | UnionType, str]] = {
    "shape": (list | tuple, "a list of sizes, such as [1, 8]"),
    "dtype": (str, 'the name of a type, such as "int8"'),
    "dims": (list | tuple | str, "a list of names"),
    "layout": (list | tuple | str | None, 'a layout, such as "NHWC"'),
    "quantization": (Mapping | None, 'an object with a "scale"'),
    "notes": (Mapping, "an object"),
    **dict.fromkeys((MARK, "name", "target", "element", "byte_order"), (object, "")),
}


def _element_of(dtype: DType, blocked: str | None) -> DType:
    """Values are packed as in a model file, unless no file packs them apart from their scales."""
    storable = dtype.circle is not None or dtype.tflite is not None
    packed = storable and dtype.kind not in ("ggml", "mx") and not blocked
    return dtype if packed else dtype_of(dtype.numpy)


def describe(fitted: Fitted) -> Json:
    data = fitted.data
    parameters = description.parameter_arrays(data.quantization)
    return {
        MARK: VERSION,
        **description.describe(data),
        "layout": fitted.layout,
        "element": _element_of(data.dtype, fitted.blocked).name,
        "byte_order": "little",
        "quantization": {name: array.tolist() for name, array in parameters.items()} or None,
    }


def preview(fitted: Fitted) -> str:
    q = fitted.data.quantization
    brief = describe(replace(fitted, data=replace(fitted.data, quantization=None)))
    return description.to_json({**brief, "quantization": q and repr(q)}).decode().rstrip()


def write(fitted: Fitted, out: Stream) -> None:
    data = fitted.data
    if fitted.blocked:
        out.write(pack_blocked(data.stored(), fitted.blocked).tobytes())
    else:
        element = _element_of(data.dtype, None)
        write_blob(encode(replace(data, dtype=element, quantization=None)), out)


def read(blob: Blob, facts: Mapping[str, Any]) -> TensorData:
    facts = description.versioned(dict(facts))
    _check_fields(facts)
    facts["shape"] = [int(n) if isinstance(n, float) and n % 1 == 0 else n for n in facts["shape"]]
    shape, dtype = checked_shape(facts["shape"]), description.named_dtype(facts["dtype"])
    blocked = facts["layout"] if str(facts.get("layout")) in BLOCKED else None
    element = _element_of(dtype, blocked)
    expected = {"element": element.name, "byte_order": "little"}
    if any(facts.get(field, value) != value for field, value in expected.items()):
        raise FormatError(f"raw {dtype} values must be little-endian {element} elements")
    if blocked:
        if (dims := tuple(facts.get("dims", "NCHW"))) not in (tuple("NCHW"), tuple("OIHW")):
            raise FormatError(f"the shape of {blocked} is given as NCHW or OIHW, not as {dims}")
        try:
            array = unpack_blocked(blob.tobytes(), blocked, shape, element.numpy)
        except ArgumentError as error:
            raise FormatError(str(error)) from None
        data = TensorData.of(array, dims="NCHW", dtype=element)
    else:
        dims = _dims_of(facts, shape)
        data = TensorData("", element, shape, dims, dense_values(blob, element, shape))
    data = description.described(data, facts)
    data = description.with_parameters(data, facts.get("quantization"))
    if data.quantization and not np.isfinite(data.quantization.scale).all():
        warn("the description's 'scale' holds NaN or infinity, and so will the real values")
    return data


def _check_fields(facts: Json) -> None:
    """People write descriptions by hand, and a field that is passed over changes the values."""
    for name, value in facts.items():
        if name in PARAMETERS:
            raise FormatError(f"the description's {name!r} belongs inside 'quantization'")
        if name in _FIELDS:
            if not isinstance(value, _FIELDS[name][0]):
                raise FormatError(
                    f"the description's {name!r} must be {_FIELDS[name][1]}, not {value!r:.60}"
                )
        elif near := difflib.get_close_matches(str(name).lower(), _FIELDS.keys() - facts, 1, 0.8):
            raise FormatError(f"the description has a field {name!r}: did you mean {near[0]!r}?")
        else:
            warn(f"the description's {name!r} was passed over: it can have {', '.join(_FIELDS)}")
    for name in ("shape", "dtype"):
        if name not in facts:
            raise FormatError(f"the description lacks {name!r}: add {_FIELDS[name][1]}")


def _dims_of(facts: Mapping[str, Any], shape: tuple[int, ...]) -> tuple[str, ...]:
    layout, dims = facts.get("layout"), facts.get("dims")
    if dims is None:
        try:
            return dims_for(layout, shape) if layout else unnamed(len(shape))
        except ArgumentError as error:
            raise FormatError(f"the description's 'layout': {error}") from None
    if layout and tuple(layout) != tuple(dims) and set(layout) == set(dims):
        raise FormatError(
            f"the description's 'layout' is {layout}, but its 'dims' are {dims}: keep one of them"
        )
    return unnamed(len(shape))
