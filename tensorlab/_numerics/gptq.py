"""Error compensation: choosing codes so that a layer's output changes least, not its weights.

The columns of a weight are rounded one after another, and each makes up for the errors of those
before it, as far as the layer's inputs are correlated. This is GPTQ (Frantar et al., 2022), in a
form that needs one Cholesky factor and no inverse. The scales stay those of `minmax`, so the
result has the same size and runs on the same kernels.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array, TargetName
from tensorlab._core.errors import collecting_warnings
from tensorlab._core.quantization import parameters_at
from tensorlab._core.schemes import Scheme
from tensorlab._core.storage import ArrayValues, MemoryBlob
from tensorlab._formats.packings import decode, pack
from tensorlab._numerics.arithmetic import code_limits
from tensorlab._numerics.codecs import codec_for
from tensorlab._numerics.tensor import quantize

DAMPING = 0.01
"""The share of the inputs' mean energy that is assumed in every direction, seen or not."""

_VALUES_AT_ONCE = 1 << 21
_COLUMNS_AT_ONCE = 64
_PACKED_BITS = (2, 4, 8, 16)  # files define no packing for the other widths


class HessianTile(NamedTuple):
    """Part of a weight, seen as a matrix with a row per output, and what its inputs were like."""

    rows: slice
    columns: slice
    hessian: Array
    """The sum of `outer(x, x)` over the inputs `x` that these columns were multiplied by."""


def is_compensated(scheme: Scheme | None) -> bool:
    return scheme is not None and scheme.method == "gptq"


def uncompensated(scheme: Scheme) -> Scheme:
    """The scheme with the same scales, and plain rounding."""
    return replace(scheme, method="minmax") if is_compensated(scheme) else scheme


def compensate(
    weight: TensorData, scheme: Scheme, target: TargetName, tiles: Iterable[HessianTile]
) -> TensorData | None:
    """The quantized weight, held in memory; None if it holds NaN, infinity or a mask."""
    plain = uncompensated(scheme)
    with collecting_warnings() as losses:
        rounded = quantize(weight, plain, target, axis=0)
    if losses:
        return None
    limits = code_limits(rounded.dtype, narrow=codec_for(plain, target).is_narrow)
    codes = np.empty((weight.shape[0], weight.count // weight.shape[0]), rounded.dtype.numpy)
    step = max(1, _VALUES_AT_ONCE // codes.shape[1])
    for tile in tiles:
        damping = DAMPING * tile.hessian.diagonal().mean(dtype=np.float64) or 1
        order, feedback = error_feedback(tile.hessian, damping)
        columns = tile.columns.start + order
        for start in range(tile.rows.start, tile.rows.stop, step):
            rows = slice(start, min(start + step, tile.rows.stop))
            values, scale, zero_point = _columns(weight, rounded, rows, columns)
            codes[rows, columns] = round_in_turn(values, scale, zero_point, limits, feedback).T
    if rounded.dtype.bits not in _PACKED_BITS:
        return replace(rounded, values=ArrayValues(codes))
    blob = MemoryBlob(pack(codes.reshape(-1), rounded.dtype))
    return replace(rounded, values=decode(blob, rounded.dtype, rounded.shape))


def error_feedback(hessian: Array, damping: Array | float) -> tuple[Array, Array]:
    """The columns, strongest input first, and for each its share of the earlier ones' errors.

    `damping` is added to the diagonal. Any leading axes are for separate groups of rows.
    """
    damped = hessian.astype(np.float64)
    diagonal = np.einsum("...ii->...i", damped)
    weakest_first = np.argsort(diagonal, kind="stable")
    diagonal += damping
    damped = np.take_along_axis(damped, weakest_first[..., None], -2)
    factor = np.linalg.cholesky(np.take_along_axis(damped, weakest_first[..., None, :], -1))
    factor /= np.einsum("...ii->...i", factor)[..., None, :].copy()
    return weakest_first[..., ::-1], np.ascontiguousarray(factor[..., ::-1, ::-1].mT, np.float32)


def _columns(weight: TensorData, rounded: TensorData, rows: slice, columns: Array) -> list[Array]:
    """Values, scales and zero points, each with a contiguous row per column of the weight."""
    assert rounded.quantization is not None
    box = (rows, *(slice(0, size) for size in weight.shape[1:]))
    values = weight.real(box, np.float32)
    scale, zero_point, _ = parameters_at(rounded.quantization, box)
    tables = (np.broadcast_to(table, values.shape) for table in (values, scale, zero_point))
    return [table.reshape(len(values), -1).T[columns].astype(np.float32, "C") for table in tables]


def round_in_turn(
    values: Array, scale: Array, zero_point: Array, limits: tuple[int, int], feedback: Array
) -> Array:
    """The codes of arrays that have a row for each column of the weight, in `feedback`'s order."""
    codes, errors = np.empty_like(values), np.empty_like(values)
    for start in range(0, values.shape[-2], _COLUMNS_AT_ONCE):
        batch = np.s_[..., start : start + _COLUMNS_AT_ONCE, :]
        wanted = values[batch] + feedback[batch][..., :start] @ errors[..., :start, :]
        for at in range(start, start + wanted.shape[-2]):
            own = np.s_[..., at, None, :]
            column = wanted[..., at - start, None, :]
            column += feedback[own][..., start:at] @ errors[..., start:at, :]
            np.clip(np.rint(column / scale[own]) + zero_point[own], *limits, out=codes[own])
            errors[own] = values[own] - (codes[own] - zero_point[own]) * scale[own]
    return codes
