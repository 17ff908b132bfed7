"""Turning a tensor into one that a format can hold, with exactly the same real values."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tensorlab._core.data import BoxValues, TensorData
from tensorlab._core.dims import layout_name
from tensorlab._core.dtypes import DTYPES, Array, DType, dtype_of
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.quantization import Quantization, parameters_at
from tensorlab._core.rearrange import permute
from tensorlab._core.storage import Box

_LOGICAL_ORDERS = ("NCHW", "NCDHW", "CHW", "OIHW", "OIDHW")
_SIGNED = [DTYPES[name] for name in ("int8", "int16", "int32", "int64")]


@dataclass(frozen=True)
class Capacity:
    """What a format has room for."""

    title: str
    dtypes: Collection[DType]
    scales: Literal["none", "second_axis", "integer", "any"]
    """`second_axis` has no zero points; `integer` is per tensor or channel, on integers only."""
    logical_order: bool = False
    """Whether images must be channels-first."""
    needs_scales: bool = False


@dataclass(frozen=True)
class Fitted:
    """A tensor as it is written, and how it came to differ from the one that was given."""

    data: TensorData
    conversions: tuple[str, ...] = ()
    """Changes to the stored values or their type. These are warned about."""
    moves: tuple[str, ...] = ()
    axes: tuple[int, ...] | None = None
    """The permutation that the format forced."""
    added_axes: int = 0
    """Leading axes of size 1 that the format forced."""
    blocked: str | None = None

    @property
    def remarks(self) -> tuple[str, ...]:
        return self.conversions + self.moves

    @property
    def layout(self) -> str:
        return self.blocked or layout_name(self.data.dims)

    def converted(self, data: TensorData, remark: str) -> "Fitted":
        return replace(self, data=data, conversions=(*self.conversions, remark))


def fit(data: TensorData, capacity: Capacity, *, keep_order: bool) -> Fitted:
    """`keep_order` says that the user chose the order of the axes."""
    fitted = Fitted(data)
    if lack := _lacking_room(data, capacity, keep_order):
        if capacity.needs_scales:
            raise UnsupportedError(f"{capacity.title} {lack}: dump {data.name!r} as npz")
        real = data.dequantized()
        fitted = fitted.converted(
            real, f"wrote {real.dtype} real values, as {capacity.title} {lack}"
        )
    elif data.quantization is None and capacity.needs_scales:
        raise UnsupportedError(
            f"{capacity.title} holds only quantized tensors, and {data.name!r} has no scales"
        )
    elif capacity.scales == "second_axis" and (wide := _type_without_zero_points(data)):
        fitted = fitted.converted(
            _without_zero_points(data, wide),
            f"subtracted the zero points and wrote {wide}, as {capacity.title} has no zero points",
        )
    fitted = _with_known_type(fitted, capacity)
    if capacity.logical_order and not keep_order:
        fitted = _reordered(fitted, _order_of(fitted.data))
    return _with_second_axis(fitted) if capacity.scales == "second_axis" else fitted


def unfit(data: TensorData, axes: Sequence[int] | None, added_axes: int) -> TensorData:
    """Undo the moves that a format forced."""
    if added_axes:
        shape, q = data.shape[added_axes:], data.quantization
        if q is not None:
            q = Quantization(q.scale, axis=0) if shape else Quantization(q.scale)
        data = replace(data, shape=shape, dims=data.dims[added_axes:], quantization=q)
    return data if axes is None else permute(data, np.argsort(axes).tolist())


def _lacking_room(data: TensorData, capacity: Capacity, keep_order: bool) -> str | None:
    """Why the format cannot hold this quantization, if it cannot."""
    q = data.quantization
    if q is None or capacity.scales == "any":
        return None
    if capacity.scales == "none":
        return "has no scales"
    if q.block_shape is not None:
        return "has no block scales"
    if q.offset is not None:
        return "has no offsets"
    if capacity.scales == "integer":
        return None if data.dtype.numpy.kind in "iu" else f"has no scales for {data.dtype}"
    if keep_order and q.axis not in (None, 1) and len(data.shape) > 1:
        return f"has scales only on the second axis, and the layout puts them on axis {q.axis}"
    if q.zero_point.any() and not _type_without_zero_points(data):
        return "has no zero points"
    return None


def _type_without_zero_points(data: TensorData) -> DType | None:
    """The narrowest type for `stored - zero_point` in which the real values round as before."""
    q = data.quantization
    if q is None or data.dtype.kind != "int" or not q.zero_point.any():
        return None
    low, high = data.dtype.limits
    low, high = low - int(q.zero_point.max()), high - int(q.zero_point.min())
    wide = next((t for t in _SIGNED if t.limits[0] <= low and high <= t.limits[1]), None)
    return wide if wide and replace(data, dtype=wide).real_dtype == data.real_dtype else None


def _without_zero_points(data: TensorData, wide: DType) -> TensorData:
    assert data.quantization is not None
    scales = Quantization(data.quantization.scale, axis=data.quantization.axis)
    return replace(data, dtype=wide, values=_Widened(data, wide, True), quantization=scales)


class _Widened(BoxValues):
    def __init__(self, source: TensorData, dtype: DType, centred: bool) -> None:
        super().__init__(source.shape, dtype)
        self._source = source
        self._quantization = source.quantization if centred else None

    def compute(self, box: Box) -> Array:
        codes = self._source.stored(box).astype(self.dtype.numpy)
        if self._quantization is not None:
            codes -= parameters_at(self._quantization, box)[1].astype(codes.dtype)
        return codes


def _with_known_type(fitted: Fitted, capacity: Capacity) -> Fitted:
    data = fitted.data
    if data.dtype in capacity.dtypes:
        return fitted
    held = dtype_of(data.dtype.numpy)
    options = [held]
    if data.dtype.kind == "int" and data.dtype.limits[1] <= _SIGNED[1].limits[1]:
        options.append(_SIGNED[1])
    wide = next((t for t in options if t in capacity.dtypes), None)
    if wide is None or data.dtype.kind == "opaque":
        other = "" if data.dtype.kind == "opaque" else ": dump it as npz"
        raise UnsupportedError(f"{capacity.title} cannot hold {data.dtype} ({data.name!r}){other}")
    values = data.values if wide == held else _Widened(data, wide, False)
    return fitted.converted(
        replace(data, dtype=wide, values=values),
        f"widened {data.dtype} to {wide}, as {capacity.title} has no {data.dtype}",
    )


def _logical_axes(data: TensorData) -> list[int]:
    """The axes in OpenVINO's logical order: NHWC gives NCHW, and OHWI gives OIHW."""
    for order in _LOGICAL_ORDERS:
        if set(order) == set(data.dims):
            return [data.dims.index(dim) for dim in order]
    return list(range(len(data.dims)))


def _order_of(data: TensorData) -> list[int]:
    axes = _logical_axes(data)
    scaled = None if data.quantization is None else data.quantization.axis
    if scaled is not None and len(axes) > 1:
        axes.remove(scaled)
        axes.insert(1, scaled)
    return axes


def _reordered(fitted: Fitted, axes: list[int]) -> Fitted:
    if axes == sorted(axes):
        return fitted
    data = permute(fitted.data, axes)
    return replace(fitted, data=data, axes=tuple(axes), moves=(move(fitted.data, data, axes),))


def move(before: TensorData, after: TensorData, axes: Sequence[int]) -> str:
    old, new = layout_name(before.dims), layout_name(after.dims)
    names = "" if old == new else f" from {old} to {new}"
    return f"transposed{names} with axes {tuple(axes)}"


def _with_second_axis(fitted: Fitted) -> Fitted:
    """A scaled vector or scalar has no second axis, so it becomes one row."""
    data, q = fitted.data, fitted.data.quantization
    added = 2 - len(data.shape)
    if q is None or added <= 0:
        return fitted
    names = [name for name in ("dim_0", "dim_1", "dim_2") if name not in data.dims][:added]
    shape = (*[1] * added, *data.shape)
    scales = Quantization(np.broadcast_to(q.scale, shape[1]), axis=1)
    return replace(
        fitted,
        data=replace(data, shape=shape, dims=(*names, *data.dims), quantization=scales),
        added_axes=added,
        moves=(f"reshaped to {shape}, as scales run along the second axis",),
    )
