"""Moving axes and changing shapes, with the scales following. Nothing is read."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from tensorlab._core import layouts
from tensorlab._core.data import TensorData
from tensorlab._core.dims import Dims, unnamed
from tensorlab._core.errors import ArgumentError, ArgumentTypeError
from tensorlab._core.layouts import Layout
from tensorlab._core.quantization import LazyTable, Quantization
from tensorlab._core.scale_tables import (
    along_axis,
    block_counts,
    fitting_dtype,
    map_blocks,
    table_shape,
)
from tensorlab._core.views import ValuesView

Shape = tuple[int, ...]


def to_layout(data: TensorData, layout: Layout) -> TensorData:
    return permute(data, layouts.permutation(data.dims, data.shape, layout))


def permute(data: TensorData, axes: Sequence[int]) -> TensorData:
    """The tensor whose axis `i` is axis `axes[i]` of `data`."""
    if list(axes) == sorted(axes):
        return data
    view = ValuesView.of(data.values, data.shape, data.dtype.numpy).transpose(axes)
    quantization = permute_quantization(data.quantization, axes)
    return replace(
        data,
        dtype=fitting_dtype(data.dtype, quantization, view.shape),
        shape=view.shape,
        dims=tuple(data.dims[axis] for axis in axes),
        values=view.plain,
        quantization=quantization,
    )


def permute_quantization(q: Quantization | None, axes: Sequence[int]) -> Quantization | None:
    if q is None or q.granularity == "tensor":
        return q
    if q.block_shape is None:
        return along_axis(q, list(axes).index(q.axis or 0))

    def transposed(table: ValuesView) -> LazyTable:
        view = table.transpose(axes)
        return LazyTable(view.plain, view.shape)

    return map_blocks(q, transposed, [q.block_shape[axis] for axis in axes])


def reshape(data: TensorData, shape: Sequence[int] | int, layout: Layout | None) -> TensorData:
    new = complete_shape(shape, data.shape)
    quantization = reshape_quantization(data.quantization, data.dims, data.shape, new)
    return replace(
        data,
        dtype=fitting_dtype(data.dtype, quantization, new),
        shape=new,
        dims=reshaped_dims(data.dims, new, layout),
        quantization=quantization,
    )


def as_shape(shape: Sequence[int] | int) -> Shape:
    try:
        return tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        raise ArgumentTypeError(f"a shape is a list of whole numbers, not {shape!r}") from None


def complete_shape(shape: Sequence[int] | int, old: Shape) -> Shape:
    """`shape` with its one -1 worked out, if it then has as many elements as `old`."""
    asked, count = as_shape(shape), math.prod(old)
    if asked.count(-1) > 1 or any(size < -1 for size in asked):
        raise ArgumentError(f"{asked} is not a shape: sizes are not negative, but for a single -1")
    known = math.prod(size for size in asked if size != -1)
    new = tuple(count // max(known, 1) if size == -1 else size for size in asked)
    if math.prod(new) != count:
        raise ArgumentError(f"cannot reshape {old} to {asked}: it must keep all {count} elements")
    return new


def reshaped_dims(dims: Dims, shape: Shape, layout: Layout | None) -> Dims:
    """With no layout, or with OpenVINO's `ANY`, the names stay as long as the rank does."""
    if layout is None or (isinstance(layout, str) and layout.upper() == "ANY"):
        return dims if len(dims) == len(shape) else unnamed(len(shape))
    return layouts.dims_for(layout, shape)


def reshape_quantization(
    q: Quantization | None, dims: Dims, old: Shape, new: Shape
) -> Quantization | None:
    if q is None or q.granularity == "tensor" or old == new:
        return q
    if q.block_shape is None:
        assert q.axis is not None
        is_single = old[q.axis] == 1 and _same_axis(q.axis, old, new) is None
        return along_axis(q, None if is_single else _scaled_axis(q.axis, dims, old, new))
    *outer, inner = q.block_shape
    only_merges = set(_products(new)) <= set(_products(old))
    if new and only_merges and set(outer) <= {1} and old[-1] % inner == new[-1] % inner == 0:
        block_shape = [*[1] * (len(new) - 1), inner]
    else:
        block_shape = [max(size, 1) for size in new]
        for axis, entries in enumerate(table_shape(q)):
            if entries > 1:
                block_shape[_scaled_axis(axis, dims, old, new)] = q.block_shape[axis]
    shape = block_counts(new, block_shape)
    if not shape:
        return map_blocks(q, ValuesView.load, None)
    return map_blocks(q, lambda table: LazyTable(table.plain, shape), block_shape)


def _products(shape: Shape) -> list[int]:
    """For each axis, and for the end, how many positions the axes before it have."""
    return list(accumulate(shape, operator.mul, initial=1))


def _same_axis(axis: int, old: Shape, new: Shape) -> int | None:
    wanted = (_products(old)[axis], old[axis])
    places = list(zip(_products(new), new, strict=False))
    return places.index(wanted) if wanted in places else None


def _scaled_axis(axis: int, dims: Dims, old: Shape, new: Shape) -> int:
    found = _same_axis(axis, old, new)
    if found is None:
        raise ArgumentError(
            f"cannot reshape {old} to {new}: that would split or merge dim {dims[axis]!r}, which "
            "the scales run along. Keep that dim whole, or reshape the real values"
        )
    return found
