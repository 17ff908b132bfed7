"""How a quantization's tables, in memory or still in the file, relate to a tensor's shape."""

from collections.abc import Callable, Sequence

import numpy as np

from tensorlab._core.dtypes import DTYPES, GGML_BLOCK, Array, DType
from tensorlab._core.errors import ArgumentError, ArgumentTypeError
from tensorlab._core.quantization import LazyTable, Quantization
from tensorlab._core.storage import ArrayValues
from tensorlab._core.views import ValuesView


def table_shape(quantization: Quantization) -> tuple[int, ...]:
    return quantization._scale.shape


def block_counts(shape: Sequence[int], block_shape: Sequence[int]) -> tuple[int, ...]:
    """The shape of the table for such blocks. The last one along an axis may be short."""
    return tuple(-(-size // block) for size, block in zip(shape, block_shape, strict=True))


def runs_along(quantization: Quantization | None, axis: int) -> bool:
    """Whether the number of scales depends on the size of an axis."""
    q = quantization
    return q is not None and (q.block_shape is not None or q.axis == axis)


def check_fits(quantization: Quantization, shape: Sequence[int]) -> None:
    """Refuse a quantization that a user made for some other shape."""
    q = quantization
    if not isinstance(q, Quantization):
        raise ArgumentTypeError(f"expected a tl.Quantization, not {type(q).__name__}")
    if (blocks := q.block_shape) is not None:
        fits = len(blocks) == len(shape) and block_counts(shape, blocks) == table_shape(q)
    else:
        fits = q.axis is None or tuple(shape[q.axis : q.axis + 1]) == table_shape(q)
    if not fits:
        raise ArgumentError(f"{q!r} does not fit shape {tuple(shape)}")


def map_blocks(
    quantization: Quantization,
    change: Callable[[ValuesView], Array | LazyTable],
    block_shape: Sequence[int] | None,
) -> Quantization:
    """Apply `change` to each table of a blockwise quantization."""
    q, shape = quantization, table_shape(quantization)

    def changed(table: Array | LazyTable, dtype: type) -> Array | LazyTable:
        if isinstance(table, LazyTable):
            return change(ValuesView.of(table.values, shape, table.values.read(0, 0).dtype))
        return change(
            ValuesView.of(ArrayValues(np.broadcast_to(table, shape)), shape, np.dtype(dtype))
        )

    def unless_shared(table: Array | LazyTable, dtype: type) -> Array | LazyTable:
        return changed(table, dtype) if table.shape or not shape else table

    return Quantization(
        changed(q._scale, np.float32),
        zero_point=unless_shared(q._zero_point, np.int64),
        offset=None if q._offset is None else unless_shared(q._offset, np.float32),
        block_shape=block_shape,
    )


def along_axis(quantization: Quantization, axis: int | None) -> Quantization:
    """The same per-channel parameters on another axis."""
    q = quantization
    return Quantization(q.scale, zero_point=q.zero_point, offset=q.offset, axis=axis)


def is_ggml_blocks(quantization: Quantization | None, shape: Sequence[int]) -> bool:
    """Whether the scales are those of whole blocks of 32 along the last axis."""
    blocks = (*[1] * (len(shape) - 1), GGML_BLOCK)
    return bool(quantization and quantization.block_shape == blocks and not shape[-1] % GGML_BLOCK)


def fitting_dtype(dtype: DType, quantization: Quantization | None, shape: Sequence[int]) -> DType:
    """A GGML type while the tensor still has GGML's blocks; else the type of its plain codes."""
    if dtype.kind != "ggml" or is_ggml_blocks(quantization, shape):
        return dtype
    return DTYPES[f"{'u' if dtype.numpy.kind == 'u' else ''}int{dtype.bits}"]
