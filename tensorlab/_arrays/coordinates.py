"""A quantization as coordinates, which xarray slices and transposes along with the values.

Per-tensor and per-channel parameters are the coordinates `scale` and `zero_point`. Blocks would
need a coordinate as large as the tensor. So their compact table is the one value of a scalar
`scale`, and `block_0`, `block_1`... say for each position where in that table it belongs.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from tensorlab._arrays.carried import BlockTable, Carried
from tensorlab._arrays.lazy import lazy_array
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError
from tensorlab._core.quantization import Quantization
from tensorlab._core.scale_tables import block_counts, map_blocks, table_shape
from tensorlab._core.storage import Values
from tensorlab._core.views import ValuesView

MARK = "made_by_tensorlab"
"""A key of `encoding`, which xarray keeps when it moves values and drops when it computes."""


class _BlockNumbers(Values):
    def __init__(self, block_size: int) -> None:
        self._block_size = block_size

    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        return np.arange(start, stop, dtype=np.int64) // self._block_size


def to_coordinates(data: TensorData) -> dict[str, xr.Variable]:
    q = data.quantization
    if q is None:
        return {}
    if q.block_shape is None:
        dims = () if q.axis is None else (data.dims[q.axis],)
        tables = {"scale": q.scale, "zero_point": q.zero_point, "offset": q.offset}
        return {name: _coordinate(dims, t) for name, t in tables.items() if t is not None}
    # Writing to netCDF then asks the table for a float, which says what to do instead.
    coordinates = {"scale": _coordinate((), np.array(BlockTable(q), object), dtype="float32")}
    for axis, block_size in enumerate(q.block_shape):
        numbers = lazy_array(_BlockNumbers(block_size), (data.shape[axis],), np.dtype(np.int64))
        coordinates[f"block_{axis}"] = _coordinate((data.dims[axis],), numbers)
    return coordinates


def _coordinate(dims: tuple[str, ...], values: Any, **encoding: str) -> xr.Variable:
    return xr.Variable(dims, values, encoding={MARK: True, **encoding})


def is_ours(array: xr.DataArray, name: Hashable) -> bool:
    """Whether a coordinate came with some tensor's codes, rather than from the user."""
    return MARK in array.coords.variables[name].encoding


def spread(array: xr.DataArray, names: Sequence[str]) -> Carried:
    """Those of the coordinates `names` that the user did not set, for each element."""
    variables = array.coords.variables
    return {
        name: _aligned(variables[name].copy(deep=False).load(), array.sizes)
        for name in names
        if is_ours(array, name)
    }


def from_coordinates(array: xr.DataArray, names: Sequence[str]) -> Quantization:
    """The quantization that the coordinates `names` now describe, after whatever xarray did."""
    if missing := [name for name in names if name not in array.coords]:
        raise lost_scales(array.name, f"has lost its coordinate {missing[0]!r}")
    found = {name: array.coords.variables[name] for name in names}
    scale = found["scale"]
    if scale.dtype.kind != "O":
        return _from_plain(array, found)
    tables = set(scale.values.flat)
    if len(tables) != 1 or not isinstance(table := tables.pop(), BlockTable):
        raise lost_scales(array.name, "joins tensors that have different block scales")
    return _from_blocks(array, table.quantization)


def lost_scales(name: Hashable, problem: str) -> ArgumentError:
    subject = "this array" if name is None else f"tensor {name!r}"
    return ArgumentError(
        f"{subject} holds quantized codes but {problem}, so its real values are unknown. "
        "Take .tl.real() first. To work on the codes themselves, take .tl.without_scales(), "
        "and give the scales back with .tl.with_scales()"
    )


def _integers(array: xr.DataArray, name: str) -> xr.Variable:
    if name not in array.coords:
        raise lost_scales(array.name, f"has lost its coordinate {name!r}")
    variable: xr.Variable = array.coords.variables[name]
    if variable.dtype.kind not in "iu":  # padding and coarsening leave floats
        raise lost_scales(array.name, f"its coordinate {name!r} no longer holds integers")
    return variable


def _aligned(variable: xr.Variable, dims: Iterable[Hashable]) -> Array:
    """The values with just these dims, in this order; broadcast if `dims` maps them to sizes."""
    return np.asarray(variable.set_dims(dims))  # type: ignore[no-untyped-call]


def _from_plain(array: xr.DataArray, found: dict[str, xr.Variable]) -> Quantization:
    if "zero_point" in found:
        _integers(array, "zero_point")
    dims = [dim for dim in array.dims if any(dim in table.dims for table in found.values())]
    sizes = {dim: array.sizes[dim] for dim in dims}
    tables = {name: _aligned(table, sizes) for name, table in found.items()}
    tables = {name: t.copy() if t.flags.writeable else t for name, t in tables.items()}
    axis, block_shape = array.dims.index(dims[0]) if len(dims) == 1 else None, None
    if len(dims) > 1:  # pointwise indexing and joining can spread scales over several dims
        block_shape = [1 if dim in dims else max(size, 1) for dim, size in array.sizes.items()]
        shape = block_counts(array.shape, block_shape)
        spread = tuple(slice(None) if dim in dims else None for dim in array.dims)
        tables = {name: np.broadcast_to(table[spread], shape) for name, table in tables.items()}
    return Quantization(
        tables["scale"],
        zero_point=tables.get("zero_point", 0),
        offset=tables.get("offset"),
        axis=axis,
        block_shape=block_shape,
    )


def _from_blocks(array: xr.DataArray, original: Quantization) -> Quantization:
    assert original.block_shape is not None
    variables = [_integers(array, f"block_{axis}") for axis in range(len(original.block_shape))]
    # A copy is loaded, so that the array's own coordinates stay lazy and pickle small.
    numbers = [xr.Variable(v.dims, v.copy(deep=False).values) for v in variables]
    if _is_untouched(array, numbers, original):
        return original
    for axis, (variable, count) in enumerate(zip(numbers, table_shape(original), strict=True)):
        if ((variable.values < 0) | (variable.values >= count)).any():  # a `fill_value`
            raise lost_scales(array.name, f"its coordinate 'block_{axis}' names no block")
    block_shape = [_block_size(array, dim, numbers, original.block_shape) for dim in array.dims]
    firsts = {dim: slice(None, None, n) for dim, n in zip(array.dims, block_shape, strict=True)}
    shape = block_counts(array.shape, block_shape)
    index = [_aligned(n.isel(firsts, missing_dims="ignore"), array.dims) for n in numbers]
    distinct = [np.unique(part) for part in index]
    within = tuple(map(np.searchsorted, distinct, index))

    def pick(table: ValuesView) -> Array:
        return np.broadcast_to(table.select(distinct).load()[within], shape)

    return map_blocks(original, pick, block_shape or None)


def _is_untouched(array: xr.DataArray, numbers: list[xr.Variable], original: Quantization) -> bool:
    if [n.dims for n in numbers] != [(dim,) for dim in array.dims]:
        return False
    return all(
        -(-n.size // size) == count and np.array_equal(n.values, np.arange(n.size) // size)
        for n, size, count in zip(
            numbers, original.block_shape or (), table_shape(original), strict=True
        )
    )


def _block_size(
    array: xr.DataArray, dim: object, numbers: list[xr.Variable], sizes: Sequence[int]
) -> int:
    """The longest blocks along `dim` inside which the table entry never changes."""
    size, longest = 0, array.sizes[dim]
    for variable, original in zip(numbers, sizes, strict=True):
        if dim in variable.dims:
            lines = np.moveaxis(variable.values, variable.dims.index(dim), 0)
            changes = (lines[1:] != lines[:-1]).any(axis=tuple(range(1, lines.ndim)))
            size = int(np.gcd.reduce(np.flatnonzero(changes) + 1, initial=size))
            longest = max(longest, original)
    return size or max(longest, 1)
