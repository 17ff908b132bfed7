"""Lining one tensor's axes up with another's, by name where they have names."""

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dims import Dims, is_unnamed
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError
from tensorlab._core.rearrange import permute


def in_order_of(data: TensorData, dims: Dims) -> TensorData:
    """`data` transposed to `dims` if it has those very names; otherwise as it is.

    Axes then pair up by position, which a name that stands elsewhere in `dims` would contradict.
    """
    if data.dims != dims and sorted(data.dims) == sorted(dims):
        return permute(data, [data.dims.index(dim) for dim in dims])
    for given, wanted in zip(data.dims, dims, strict=False):
        if given != wanted and given in dims and not is_unnamed(given):
            raise ArgumentError(
                f"the dims {data.dims} do not line up with {dims}, as {given} is in another place: "
                "transpose or rename them"
            )
    return data


def along_dims(part: TensorData, dims: Dims, what: str) -> Array:
    """The real values of `part`, with size 1 along each of `dims` that it lacks."""
    if not set(part.dims) <= set(dims):
        if all(map(is_unnamed, part.dims)):
            return part.real()
        raise ArgumentError(f"{what} has the dims {part.dims}, and the tensor only {dims}")
    ordered = in_order_of(part, tuple(dim for dim in dims if dim in part.dims))
    return np.expand_dims(
        ordered.real(), [at for at, dim in enumerate(dims) if dim not in part.dims]
    )
