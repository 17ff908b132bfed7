"""Dask arrays as `Values`, and element-by-element results as Dask arrays again."""

import io
import math
import pickle
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tensorlab._arrays.lazy import load
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.storage import ArrayValues, Box, Values
from tensorlab._core.views import BandedValues


class DaskValues(BandedValues):
    """Computes a row of chunks at a time, so that reading in small pieces repeats no work."""

    def __init__(self, array: Any, dtype: np.dtype[Any], source: str) -> None:
        """`source` names the user's Dask array, which `array` is or has checked."""
        super().__init__(array.shape, dtype)
        self.array, self.source = array, source

    def fetch(self, box: Box) -> Array:
        return np.asarray(self.array[box].compute(), self.dtype)

    def band_edges(self) -> Sequence[int] | None:
        return [0, *accumulate(self.array.chunks[0])] if self.shape else None


def map_chunks(result: TensorData, source: Any) -> Any:
    """`result` as a Dask array, where each of its values depends only on that one of `source`.

    `result.values` reads from `DaskValues` somewhere inside. Left so, every task would carry
    and compute a graph of its own. So it is pickled with a hole there, which a task fills with
    the chunk that Dask hands it.
    """
    recipe = io.BytesIO()
    pickler = _HolePickler(recipe, source)
    pickler.dump(result.values)
    rows = pickler.source.rechunk(dict.fromkeys(range(1, source.ndim), -1))
    dtype = result.dtype.numpy
    meta = np.empty((0,) * source.ndim, dtype)
    mapped = rows.map_blocks(_compute_chunk, recipe.getvalue(), dtype, dtype=dtype, meta=meta)
    return mapped.rechunk(source.chunks)


class _Shifted(Values):
    """Elements from `origin` on. A negative one puts a chunk back at its place in the tensor."""

    def __init__(self, values: Values, origin: int) -> None:
        self._values, self._origin = values, origin

    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        assert self._origin + start >= 0, "not elementwise"
        return self._values.read(self._origin + start, self._origin + stop, out)


class _HolePickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, source: Any) -> None:
        super().__init__(stream)
        self.source, self._name = source, source.name

    def persistent_id(self, obj: object) -> str | None:
        if not isinstance(obj, DaskValues) or obj.source != self._name:
            return None
        self.source = obj.array
        return obj.dtype.str


class _HoleFiller(pickle.Unpickler):
    def __init__(self, recipe: bytes, chunk: Array, origin: int) -> None:
        super().__init__(io.BytesIO(recipe))
        self._chunk, self._origin = chunk, origin

    def persistent_load(self, dtype: str) -> Values:
        return _Shifted(ArrayValues(np.ascontiguousarray(self._chunk, dtype)), -self._origin)


def _compute_chunk(
    chunk: Array, recipe: bytes, held_as: np.dtype[Any], block_info: Any = None
) -> Array:
    first_row = block_info[0]["array-location"][0][0] if chunk.ndim else 0
    origin = first_row * math.prod(chunk.shape[1:])
    values = _HoleFiller(recipe, chunk, origin).load()
    return load(_Shifted(values, origin), chunk.shape, held_as)
