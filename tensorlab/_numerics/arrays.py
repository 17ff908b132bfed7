"""Quantizing a DataArray and measuring its error. Results keep the array's labels."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, DTypeLike

from tensorlab._arrays.convert import to_array, to_data
from tensorlab._arrays.lazy import is_chunked
from tensorlab._core.dtypes import Array, dtype_of
from tensorlab._core.errors import ArgumentError, check_choice
from tensorlab._core.layouts import axis_of
from tensorlab._core.schemes import Scheme
from tensorlab._numerics import fake, tensor
from tensorlab._numerics.alignment import along_dims, in_order_of
from tensorlab._numerics.error import error_frame
from tensorlab._targets import choose_target

# Up to this many codes are kept, so that the values are read once; more are computed when read.
_KEPT_CODES = 1 << 26


def quantize(
    array: xr.DataArray,
    scheme: Scheme,
    target: str | None,
    dim: str | int | None,
    clip: tuple[float, float] | None,
) -> xr.DataArray:
    if is_chunked(array) and array.ndim == 1 and scheme.block_size:
        array = array.chunk(-1)  # a task must see whole blocks
    data = to_data(array, borrow=True)
    if dim is not None and scheme.granularity != "channel":
        raise ArgumentError(
            f"dim picks the channels, and {scheme} has none. Blocks run along the last axis: "
            "transpose the tensor to change it"
        )
    result = tensor.quantize(
        data,
        scheme,
        choose_target(target, data.target),
        axis=None if dim is None else axis_of(dim, data.dims),
        clip=clip,
        eager=not is_chunked(array) and data.count <= _KEPT_CODES,
    )
    return to_array(result, like=array)


def error(array: xr.DataArray, reference: xr.DataArray | Array, by: str | None) -> pd.DataFrame:
    data, wanted = to_data(array, borrow=True), to_data(reference, borrow=True)
    if isinstance(reference, xr.DataArray):  # a plain array goes by position
        wanted = in_order_of(wanted, data.dims)
    return error_frame(data, wanted, by)


def fake_quantize(
    array: xr.DataArray,
    levels: int,
    given: Sequence[ArrayLike],
    dtype: DTypeLike | None,
    ties: str,
    *,
    as_codes: bool = False,
) -> xr.DataArray:
    data, bounds = to_data(array, borrow=True), []
    for name, bound in zip(fake.Bounds._fields, given, strict=True):
        if isinstance(bound, xr.DataArray):
            bound = along_dims(to_data(bound), data.dims, name)
        bounds.append(fake.broadcast_bound(name, bound, data))
    ties = check_choice("ties", ties, ("even", "away"))
    operation = fake.FakeQuantize(levels, fake.Bounds(*bounds), ties)
    apply = fake.from_bounds if as_codes else fake.fake_quantize
    return to_array(apply(data, operation, None if dtype is None else dtype_of(dtype)), like=array)


def to_bounds(array: xr.DataArray) -> dict[str, Any]:
    levels, *ends = fake.to_bounds(to_data(array, borrow=True))
    constant = [dim for dim, n in zip(array.dims, ends[0].shape, strict=True) if n == 1]
    low, high = (xr.DataArray(end, dims=array.dims).squeeze(constant) for end in ends)
    return {"levels": levels, **dict(zip(fake.Bounds._fields, [low, high] * 2, strict=True))}
