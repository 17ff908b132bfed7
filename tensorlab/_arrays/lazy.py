"""`Values` as an array that xarray indexes and transposes without reading it.

This is the only module that knows xarray's indexing classes. Its own lazy array would do for
slices, but transposes by building an index for every element.
"""

import inspect
import math
import traceback
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from tensorlab._arrays.carried import Carried, carried_by, selected
from tensorlab._arrays.codes import Codes, each
from tensorlab._compute import threads
from tensorlab._core.dtypes import Array
from tensorlab._core.quantization import Quantization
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
        grid, within = _grid_of(indexer)
        loaded = LazyArray(self.view.select(grid)).get_duck_array()
        return indexing.NumpyIndexingAdapter(loaded).vindex[within]  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: object) -> "LazyArray":
        return self

    def __repr__(self) -> str:
        return f"LazyArray(shape={self.shape}, dtype={self.dtype})"


class LazyCodes(indexing.ExplicitlyIndexedNDArrayMixin):
    """`Codes` that have not been read yet.

    xarray's wrappers for caching and assignment would turn them into a plain array, in `chunk`
    and on an assignment. So this class does their work as well.
    """

    __slots__ = ("_is_copy", "_scales", "codes", "unread")

    def __init__(
        self, unread: LazyArray, scales: Callable[[], Carried], *, is_copy: bool = False
    ) -> None:
        self.unread, self._scales, self._is_copy = unread, scales, is_copy
        self.codes: Codes | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.unread.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.unread.dtype

    def unloaded(self) -> Codes:
        """The scales without the values, which is enough to check them."""
        return Codes(np.broadcast_to(np.zeros((), self.dtype), self.shape), self._scales())

    def get_duck_array(self) -> Any:
        if self.codes is None and _is_being_shown():
            return self
        # `compute` shares this object with the array that it leaves lazy, so it must not keep them.
        return self._kept() if self._is_copy or self.codes is not None else self._read()

    async def async_get_duck_array(self) -> Any:
        return self.get_duck_array()

    def __array__(self, dtype: Any = None, /, *, copy: bool | None = None) -> Array:
        return np.asarray(self._kept(), dtype, copy=copy)

    # `concat` and `reindex` pass this object straight to NumPy.
    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return function(*_loaded(args), **options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*_loaded(args), **options)

    def astype(self, *args: Any, **options: Any) -> Any:
        return self.get_duck_array().astype(*args, **options)

    def __repr__(self) -> str:
        return f"[{self.size} values with dtype={self.dtype}]"

    def _repr_inline_(self, max_width: int) -> str:
        return "..." if self.codes is None else self.codes._repr_inline_(max_width)

    def transpose(self, order: Sequence[int]) -> Any:
        if self.codes is not None:
            return self.codes.transpose(order)
        view = self.unread.view.transpose(order)
        return LazyCodes(LazyArray(view), partial(_transposed, self._scales, order))

    def __getitem__(self, indexer: indexing.ExplicitIndexer) -> Any:
        if self.codes is not None:
            return indexing.apply_indexer(self._indexable(), indexer)
        part = self.unread[indexer]
        return LazyCodes(part, partial(_selected, self._scales, indexer.tuple, part.shape))

    def _oindex_get(self, indexer: indexing.OuterIndexer) -> Any:
        part = self[indexer]
        # Only Dask asks for an outer index of slices alone, and it makes a lazy chunk plain.
        is_chunk = all(isinstance(key, slice | int) for key in indexer.tuple)
        return part.get_duck_array() if is_chunk and isinstance(part, LazyCodes) else part

    def _vindex_get(self, indexer: indexing.VectorizedIndexer) -> Any:
        if self.codes is not None:
            return self[indexer]
        grid, within = _grid_of(indexer)
        return self[indexing.OuterIndexer(grid)]._indexable().vindex[within]

    def __setitem__(self, indexer: indexing.ExplicitIndexer, value: Any) -> None:
        indexing.set_with_indexer(self._indexable(), indexer, value)

    _oindex_set = _vindex_set = __setitem__  # type: ignore[assignment]

    def __deepcopy__(self, memo: object) -> "Codes | LazyCodes":
        if self.codes is not None:
            return deepcopy(self.codes)
        return LazyCodes(self.unread, self._scales, is_copy=True)

    def _read(self) -> Codes:
        return Codes(self.unread.get_duck_array(), self._scales())

    def _kept(self) -> Codes:
        if self.codes is None:
            self.codes = self._read()
        return self.codes

    def _indexable(self) -> Any:
        return indexing.as_indexable(self._kept())  # type: ignore[no-untyped-call]


def _is_being_shown() -> bool:
    """xarray loads any array that NumPy can call in order to print it, and has no hook for that."""
    callers = islice(traceback.walk_stack(inspect.currentframe()), 6)
    return any(frame.f_code.co_name == "short_data_repr" for frame, _ in callers)


def _loaded(value: Any) -> Any:
    return each(value, LazyCodes, LazyCodes.get_duck_array)


def _grid_of(
    indexer: indexing.VectorizedIndexer,
) -> tuple[tuple[slice | Array, ...], indexing.VectorizedIndexer]:
    """Pointwise indexing reads the grid that the points lie on, and picks them from that."""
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
    return tuple(grid), indexing.VectorizedIndexer(tuple(within))


def _transposed(scales: Callable[[], Carried], order: Sequence[int]) -> Carried:
    return {name: table.transpose(order) for name, table in scales().items()}


def _selected(scales: Callable[[], Carried], key: Any, shape: tuple[int, ...]) -> Carried:
    return selected(scales(), key, shape)


def lazy_codes(
    values: Values, shape: tuple[int, ...], dtype: np.dtype[Any], quantization: Quantization
) -> LazyCodes:
    unread = LazyArray(ValuesView.of(values, shape, dtype))
    return LazyCodes(unread, partial(carried_by, quantization, shape))


def lazy_array(values: Values, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Something to give xarray as a variable's data."""
    return _like_a_file(ValuesView.of(values, shape, dtype))


def unwrapped(variable: xr.Variable) -> Any:
    """A variable's data without the wrappers that remember a load or an assignment."""
    held: object = variable._data
    while isinstance(held, indexing.MemoryCachedArray | indexing.CopyOnWriteArray):
        held = held.array
    if isinstance(held, LazyCodes) and held.codes is not None:
        return held.codes
    return held.array if isinstance(held, indexing.NumpyIndexingAdapter) else held


def is_chunked(array: xr.DataArray) -> bool:
    """As `array.chunks is not None`, which checks a protocol and takes a hundred times as long."""
    return hasattr(array.variable._data, "chunks") and array.chunks is not None


def was_assigned_to(variable: xr.Variable) -> bool:
    """Whether xarray has copied an array that it opened from a file, in order to write to it."""
    held: object = variable._data
    if isinstance(held, indexing.MemoryCachedArray):
        held = held.array
    return isinstance(held, indexing.CopyOnWriteArray) and held._copied


def unread_values(variable: xr.Variable) -> Values | None:
    """The values behind a variable that is one of ours and has not been loaded or written to."""
    held = unwrapped(variable)
    if isinstance(held, LazyCodes):
        held = held.unread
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
