"""`Values` as an array that xarray indexes and transposes without reading it.

This is the only module that knows xarray's indexing classes. Its own lazy array would do for
slices, but transposes by building an index for every element.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from tensorlab._compute import threads
from tensorlab._core.dtypes import Array
from tensorlab._core.storage import PIECE, Values
from tensorlab._core.views import ValuesView


class LazyArray(indexing.ExplicitlyIndexedNDArrayMixin):
    __slots__ = ("view",)

    def __init__(self, view: ValuesView) -> None:
        self.view = view

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.view.dtype

    def get_duck_array(self) -> Array:
        values = self.view.plain
        if values is not self.view:
            return load(values, self.shape, self.dtype)
        return self.view.load()

    async def async_get_duck_array(self) -> Array:
        return self.get_duck_array()

    def transpose(self, order: Sequence[int]) -> Any:
        return _like_a_file(self.view.transpose(order))  # the wrappers drop off in a transpose

    def __getitem__(self, indexer: indexing.ExplicitIndexer) -> "LazyArray":
        return LazyArray(self.view.select(indexer.tuple))

    def _oindex_get(self, indexer: indexing.OuterIndexer) -> "LazyArray":
        return self[indexer]

    def _vindex_get(self, indexer: indexing.VectorizedIndexer) -> Any:
        """Pointwise indexing, by reading the grid that the points lie on."""
        grid: list[slice | Array] = []
        within: list[slice | Array] = []
        for part in indexer.tuple:
            if isinstance(part, slice):
                grid.append(part)
                within.append(slice(None))
            else:
                distinct, inverse = np.unique(part, return_inverse=True)
                grid.append(distinct)
                within.append(inverse.reshape(part.shape))
        loaded = indexing.NumpyIndexingAdapter(LazyArray(self.view.select(grid)).get_duck_array())  # type: ignore[no-untyped-call]
        return loaded.vindex[indexing.VectorizedIndexer(tuple(within))]

    def __deepcopy__(self, memo: object) -> "LazyArray":
        return self

    def __repr__(self) -> str:
        return f"LazyArray(shape={self.shape}, dtype={self.dtype})"


def lazy_array(values: Values, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Something to give xarray as a variable's data."""
    return _like_a_file(ValuesView.of(values, shape, dtype))


def unwrapped(variable: xr.Variable) -> Any:
    """A variable's data without the wrappers that remember a load or an assignment."""
    held: object = variable._data
    while isinstance(held, indexing.MemoryCachedArray | indexing.CopyOnWriteArray):
        held = held.array
    return held


def unread_values(variable: xr.Variable) -> Values | None:
    """The values behind a variable that is one of ours and has not been loaded or written to."""
    held = unwrapped(variable)
    return held.view.plain if isinstance(held, LazyArray) else None


def load(values: Values, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """All of `values`, as a new array."""
    out = np.empty(math.prod(shape), dtype)

    def fill(start: int) -> None:
        part = out[start : start + PIECE]
        piece = values.read(start, start + part.size, part)
        if not np.may_share_memory(piece, part):
            part[...] = piece

    list(threads.stream(fill, range(0, out.size, PIECE)))
    return out.reshape(shape)


def _like_a_file(view: ValuesView) -> Any:
    """Wrap as `xr.open_dataset` does: loading is remembered, and assignment goes to a copy."""
    return indexing.MemoryCachedArray(indexing.CopyOnWriteArray(LazyArray(view)))  # type: ignore[no-untyped-call, arg-type]
