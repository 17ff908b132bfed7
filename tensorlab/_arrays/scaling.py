"""Applying, setting and removing the scales of a DataArray."""

from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from tensorlab._arrays.convert import rescaled, strip_scales, to_array, to_data
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from tensorlab._core.layouts import axis_of
from tensorlab._core.quantization import Quantization
from tensorlab._core.scale_tables import check_fits


def real(array: xr.DataArray) -> xr.DataArray:
    data = to_data(array, borrow=True)
    if not data.dtype.is_numeric:
        raise UnsupportedError(f"{data.name!r} holds {data.dtype} values, not real numbers")
    real = data.dequantized()
    if real is data:
        return array.copy(deep=False)
    return to_array(real, like=array)


def with_scales(
    array: xr.DataArray,
    scales: ArrayLike | Quantization,
    dim: str | int | None,
    zero_point: ArrayLike,
) -> xr.DataArray:
    data = to_data(strip_scales(array), borrow=True)
    quantization = quantization_for(data, scales, dim, zero_point)
    return rescaled(array, replace(data, quantization=quantization))


def without_scales(array: xr.DataArray) -> xr.DataArray:
    return rescaled(array, to_data(strip_scales(array), borrow=True))


def quantization_for(
    data: TensorData, scales: ArrayLike | Quantization, dim: str | int | None, zero_point: ArrayLike
) -> Quantization:
    """One scale for `data`, one per position of `dim`, or a `Quantization` that fits it."""
    if data.dtype.kind not in ("int", "float", "ggml", "mx"):
        raise ArgumentError(f"{data.name!r} holds {data.dtype} values, which cannot have scales")
    if isinstance(scales, Quantization):
        if dim is not None or np.any(zero_point):
            raise ArgumentError("a Quantization has its own axis and zero points: pass it alone")
        check_fits(scales, data.shape)
        return scales
    steps, zeros = _steps(scales), _zero_points(zero_point, data)
    if dim is None:
        labelled = (x for x in (scales, zero_point) if isinstance(x, xr.DataArray) and x.ndim)
        dim = next((str(x.dims[0]) for x in labelled if x.dims[0] in data.dims), None)
    if dim is None and steps.size == zeros.size == 1:
        return Quantization(steps, zero_point=zeros)
    axis = data.channel_axis if dim is None else axis_of(dim, data.dims)
    if axis is None:
        raise ArgumentError(f"{data.name!r} is a scalar, which takes a single scale")
    for what, given in (("scales", steps), ("zero points", zeros)):
        if given.size not in (1, data.shape[axis]):
            raise ArgumentError(
                f"got {given.size} {what}, but dim {data.dims[axis]!r} of {data.name!r} has size "
                f"{data.shape[axis]}: give one for each position, or pick another dim with dim="
            )
    steps, zeros = (np.broadcast_to(given, data.shape[axis]) for given in (steps, zeros))
    return Quantization(steps, zero_point=zeros, axis=axis)


def _vector(what: str, given: ArrayLike) -> Array:
    try:
        numbers = np.array(given, np.float64)
    except (TypeError, ValueError):
        raise ArgumentTypeError(f"{what} must be a number or a list of numbers") from None
    if sum(size != 1 for size in numbers.shape) > 1:
        raise ArgumentError(
            f"{what} must be a number or a vector, not of shape {numbers.shape}; "
            "for blocks pass tl.Quantization(table, block_shape=...)"
        )
    return numbers.reshape(-1)


def _steps(scales: ArrayLike) -> Array:
    with np.errstate(over="ignore"):
        steps = _vector("scales", scales).astype(np.float32)
    if (bad := steps[~np.isfinite(steps) | (steps <= 0)]).size:
        raise ArgumentError(f"scales must be positive and finite as float32, but one is {bad[0]}")
    return steps


def _zero_points(zero_point: ArrayLike, data: TensorData) -> Array:
    zeros = _vector("zero points", zero_point)
    low, high = data.dtype.limits if data.dtype.numpy.kind in "iu" else (-(2**31), 2**31 - 1)
    if (bad := zeros[(zeros != np.round(zeros)) | (zeros < low) | (zeros > high)]).size:
        raise ArgumentError(
            f"zero points of {data.dtype} are whole numbers from {low} to {high}, not {bad[0]:g}"
        )
    return zeros.astype(np.int64)
