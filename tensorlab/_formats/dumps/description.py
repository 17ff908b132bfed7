"""The JSON that says what a dump's bytes mean. It is the same in every format with room for it."""

import codecs
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dims import layout_name
from tensorlab._core.dtypes import DTYPES, Array, DType
from tensorlab._core.errors import FormatError, suggest
from tensorlab._core.graph import Key
from tensorlab._core.limits import MAX_DESCRIPTION_BYTES, MAX_TEXT_BYTES
from tensorlab._core.quantization import Quantization
from tensorlab._core.scale_tables import block_counts
from tensorlab._core.storage import Blob
from tensorlab._formats.documents import parse_json
from tensorlab._formats.dumps.payload import checked_shape, head
from tensorlab._formats.files import check_size
from tensorlab._targets import TARGETS

Json = dict[str, Any]

MARK = "tensorlab"
"""The field that holds the version of our formats."""
VERSION = 1
PARAMETERS = ("scale", "zero_point", "offset", "axis", "block_shape")


def describe(data: TensorData) -> Json:
    """All but the values and their quantization."""
    return {
        "name": data.name,
        "dtype": data.dtype.name,
        "shape": [int(size) for size in data.shape],
        "dims": list(data.dims),
        "layout": layout_name(data.dims),
        "target": data.target,
        "notes": dict(data.notes),
    }


def described(data: TensorData, facts: Mapping[str, Any]) -> TensorData:
    """`data`, with the name, dims, type and notes that its bytes alone could not give."""
    shape, dims = checked_shape(facts["shape"]), tuple(map(str, facts.get("dims", data.dims)))
    if shape != data.shape:
        raise FormatError(f"it is described as {shape}, but holds {data.shape} values")
    if not len(set(dims)) == len(dims) == len(shape):
        raise FormatError(f"the dims {dims} do not fit the shape {shape}")
    dtype = named_dtype(facts["dtype"])
    if dtype.numpy != data.dtype.numpy:
        raise FormatError(f"it is described as {dtype}, but holds {data.dtype} values")
    return replace(
        data,
        name=str(facts.get("name", data.name)),
        dtype=dtype,
        dims=dims,
        target=next((name for name in TARGETS if name == facts.get("target")), None),
        notes=dict(facts.get("notes", {})),
    )


def named_dtype(name: object) -> DType:
    if not isinstance(name, str) or name not in DTYPES or DTYPES[name].kind == "opaque":
        raise FormatError(f"{name!r} is not a tensor type.{suggest(str(name), DTYPES)}")
    return DTYPES[name]


def key_fields(key: Key | None) -> Json:
    return {} if key is None else {"subgraph": int(key[0]), "id": int(key[1])}


def key_in(facts: Mapping[str, Any]) -> Key | None:
    return (int(facts["subgraph"]), int(facts["id"])) if "id" in facts else None


def parameter_arrays(quantization: Quantization | None) -> dict[str, Array]:
    """A quantization as named arrays, leaving out what it lacks."""
    if quantization is None:
        return {}
    found = {name: getattr(quantization, name) for name in PARAMETERS}
    return {name: np.asarray(value) for name, value in found.items() if value is not None}


def with_parameters(data: TensorData, found: Mapping[str, Any] | None) -> TensorData:
    """The inverse of `parameter_arrays`, from arrays or lists, checked against the shape."""
    if not found:
        return data
    if unknown := [name for name in found if name not in PARAMETERS]:
        raise FormatError(f"a quantization has {', '.join(PARAMETERS)}, but no {unknown[0]!r}")
    axis, blocks, offset = found.get("axis"), found.get("block_shape"), found.get("offset")
    table_shape: tuple[int, ...] = ()
    if blocks is not None:
        axis, blocks = None, _numbers("block_shape", blocks, np.int64).ravel().tolist()
        if len(blocks) != len(data.shape) or min(blocks) < 1:
            raise FormatError(f"blocks of {blocks} do not fit the shape {data.shape}")
        table_shape = block_counts(data.shape, blocks)
    elif axis is not None:
        if (given := _numbers("axis", axis, np.int64)).size != 1:
            raise FormatError(f"the quantization's 'axis' must be one number, not {axis!r}")
        if not 0 <= (axis := given.item()) < len(data.shape):
            raise FormatError(f"scales run along axis {axis}, which the shape {data.shape} lacks")
        table_shape = (data.shape[axis],)
    if not data.dtype.is_numeric:
        raise FormatError(f"{data.dtype} values cannot have scales")

    def table(name: str, dtype: type) -> Array:
        values = _numbers(name, found.get(name, 0), dtype)
        if values.size == math.prod(table_shape):
            return values.reshape(table_shape)
        if values.size == 1 and name == "zero_point":
            return values.reshape(())
        raise FormatError(
            f"{values.size} values of {name} do not fit the shape {data.shape}, "
            f"which needs {math.prod(table_shape)}"
        )

    if found.get("scale") is None:
        raise FormatError("the quantization has no scale")
    quantization = Quantization(
        table("scale", np.float32),
        zero_point=table("zero_point", np.int64),
        axis=axis,
        block_shape=blocks,
        offset=None if offset is None else table("offset", np.float32),
    )
    return replace(data, quantization=quantization)


def _numbers(name: str, given: Any, dtype: type) -> Array:
    """NumPy alone would take null for NaN, and 1.5 for the integer 1."""
    is_whole = dtype is np.int64
    with suppress(TypeError, ValueError, ArithmeticError), np.errstate(invalid="raise"):
        found = np.asarray(given)
        values: Array = found.astype(dtype)
        is_lossy = is_whole and found.dtype.kind == "f" and (values != found).any()
        if found.dtype.kind not in "Ob" and not is_lossy:
            return values
    wanted = "whole numbers" if is_whole else "numbers that fit float32"
    raise FormatError(f"the quantization's {name!r} must hold {wanted}, not {given!r:.80}")


def to_json(document: Mapping[str, Any]) -> bytes:
    """Strict JSON, with a line for each field and lists of numbers kept on one line."""
    return (_laid_out(document, "") + "\n").encode()


def _laid_out(value: Any, indent: str) -> str:
    inner = indent + "  "
    if isinstance(value, Mapping) and value:
        lines = [f"{inner}{json.dumps(str(k))}: {_laid_out(v, inner)}" for k, v in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        return "[\n" + ",\n".join(inner + _laid_out(v, inner) for v in value) + f"\n{indent}]"
    plain = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    try:
        return json.dumps(plain, allow_nan=False, default=str)
    except ValueError:  # JSON has no NaN or infinity, and NumPy reads their names back
        return json.dumps(json.loads(json.dumps(plain, default=str), parse_constant=str))


def from_json(source: Blob | bytes) -> Json:
    if isinstance(source, Blob) and source.nbytes > MAX_TEXT_BYTES:
        check_size("it", source.nbytes, MAX_DESCRIPTION_BYTES)
        if not head(source, 64).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
            raise FormatError("the JSON is not an object")
    document = parse_json(source if isinstance(source, bytes) else source.tobytes())
    if not isinstance(document, dict):
        raise FormatError("the JSON is not an object")
    return document


def versioned(document: Json) -> Json:
    """`document`, if it is of a version that we know. One written by hand may leave it out."""
    if not isinstance(version := document.get(MARK, VERSION), int | float):
        raise FormatError(f"its version, {MARK!r}, must be a number, not {version!r:.40}")
    if version != VERSION:
        raise FormatError(
            f"it is version {version!r} of this format, and this tensorlab reads version "
            f"{VERSION}: upgrade tensorlab"
        )
    return document
