"""Sparse constants: a tree of dense and compressed (CSR) levels over blocks."""

import math

import numpy as np

from tensorlab._core.dtypes import Array, DType
from tensorlab._core.errors import FormatError
from tensorlab._core.graph import SparseLevel, Sparsity
from tensorlab._core.limits import MAX_DENSE_COUNT
from tensorlab._core.storage import Values


def stored_count(sparsity: Sparsity, shape: tuple[int, ...]) -> int:
    """How many values the buffer must hold. Checks every index, and expands nothing."""
    if math.prod(shape) > MAX_DENSE_COUNT:
        raise FormatError(
            f"it is sparse and would expand to {math.prod(shape):,} values, "
            f"over the limit of {MAX_DENSE_COUNT:,}"
        )
    nodes = 1
    for level, (extent, _) in zip(sparsity.levels, _geometry(sparsity, shape), strict=True):
        nodes = _children(level, nodes, extent)
    return nodes


def positions(sparsity: Sparsity, shape: tuple[int, ...]) -> Array:
    """Where each stored value goes in the flattened dense tensor."""
    found = np.zeros(1, np.int64)
    for level, (extent, stride) in zip(sparsity.levels, _geometry(sparsity, shape), strict=True):
        if level.compressed:
            assert level.segments is not None and level.indices is not None
            counts: Array = np.diff(level.segments[: found.size + 1].astype(np.int64))
            found = np.repeat(found, counts)
            found += level.indices[: found.size].astype(np.int64) * stride
        else:
            found = (found[:, None] + np.arange(extent) * stride).reshape(-1)
    return found


class DenseValues(Values):
    """A checked sparse tensor, expanded one run at a time."""

    def __init__(
        self, stored: Values, sparsity: Sparsity, shape: tuple[int, ...], dtype: DType
    ) -> None:
        self._stored = stored
        self._layout = sparsity, shape
        self._dtype = dtype
        self._sorted: tuple[Array, Array] | None = None

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_sorted": None}

    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        if self._sorted is None:
            where = positions(*self._layout)
            order = np.argsort(where, kind="stable")
            self._sorted = where[order], order
        where, order = self._sorted
        first, last = np.searchsorted(where, [start, stop])
        dense = np.zeros(stop - start, self._dtype.numpy)
        if (wanted := order[first:last]).size:
            low, high = int(wanted.min()), int(wanted.max()) + 1
            dense[where[first:last] - start] = self._stored.read(low, high)[wanted - low]
        return dense


def _geometry(sparsity: Sparsity, shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """For each level, how many places it has and how far apart they lie in the dense tensor."""
    rank, order, blocked = len(shape), sparsity.traversal_order, sparsity.block_map
    if (
        sorted(order) != list(range(rank + len(blocked)))
        or len(sparsity.levels) != len(order)
        or len(set(blocked) & set(range(rank))) != len(blocked)
    ):
        raise FormatError(f"its sparse traversal {order} does not fit its shape {shape}")
    dims = [(shape[axis], math.prod(shape[axis + 1 :])) for axis in range(rank)]
    for at, axis in enumerate(blocked):
        size = sparsity.levels[order.index(rank + at)].dense_size
        extent, stride = dims[axis]
        if size <= 0 or extent % size:
            raise FormatError(f"its sparse blocks of {size} do not divide axis {axis} of {shape}")
        dims[axis] = extent // size, stride * size
        dims.append((size, stride))
    return [dims[dim] for dim in order]


def _children(level: SparseLevel, parents: int, extent: int) -> int:
    if not level.compressed:
        if level.dense_size != extent:
            raise FormatError(f"a sparse level has size {level.dense_size}, not {extent}")
        return parents * extent
    if level.segments is None or level.indices is None or level.segments.size <= parents:
        raise FormatError("a compressed sparse level has too few segments")
    segments = level.segments[: parents + 1].astype(np.int64)
    count = int(segments[-1])
    if segments[0] or (np.diff(segments) < 0).any() or count > level.indices.size:
        raise FormatError("its sparse segments are out of order or out of range")
    indices = level.indices[:count]
    if count and not 0 <= int(indices.min()) <= int(indices.max()) < extent:
        raise FormatError(f"a sparse index is outside 0..{extent - 1}")
    return count
