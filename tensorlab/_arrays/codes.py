"""Quantized codes as an array that knows what xarray has done to it.

xarray keeps coordinates and attributes whatever happens to the values, so they cannot tell whether
the scales still apply. But it does all its work through NumPy, which hands every call on `Codes`
to this module. A call that only moves or picks codes moves their scales along. Any other call
leaves the result marked as changed, and its real values are then refused.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.lib.mixins import NDArrayOperatorsMixin

from tensorlab._arrays import carried as scales
from tensorlab._arrays.carried import Carried
from tensorlab._core.dtypes import Array


@dataclass
class Edits:
    """What has made some codes meaningless. Views of the same memory share one of these."""

    cause: str | None = None


class Codes(NDArrayOperatorsMixin):
    def __init__(self, stored: Array, carried: Carried, edits: Edits | None = None) -> None:
        self.stored, self.carried, self.edits = stored, carried, edits or Edits()

    def __getattr__(self, name: str) -> Any:
        """The rest of an ndarray's attributes."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        found = getattr(self.stored, name)
        if not callable(found):
            return found
        return lambda *args, **options: self._call(name, found, args, options, is_method=True)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Programs, and NumPy's own test helpers, ask whether `q.data` is an ndarray."""
        return np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def real(self) -> "Codes":
        return self

    @property
    def imag(self) -> "Codes":
        return Codes(np.broadcast_to(np.zeros((), self.dtype), self.shape), {}, Edits("`imag`"))

    @property
    def T(self) -> Any:
        return np.transpose(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.stored, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return self._call(name, getattr(ufunc, method), args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if any(hasattr(kind, "__dask_graph__") for kind in types):
            from dask.array import from_array

            return function(*each(args, Codes, partial(from_array, asarray=False)), **options)
        if not all(issubclass(kind, Codes | np.ndarray) for kind in types):
            return NotImplemented  # codes that are still to be read go first
        return self._call(function.__name__, function, args, options)

    def __getitem__(self, key: Any) -> Any:
        key = bare(key)
        return self._moved(self.stored[key], lambda table: table[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        key = bare(key)
        value = value.data if isinstance(value, xr.Variable | xr.DataArray) else value
        self.stored[key] = bare(value)
        if isinstance(value, Codes) and self._is_blank:
            self.edits.cause = self.edits.cause or value.edits.cause
            for name, table in value.carried.items():
                self.carried.setdefault(name, np.zeros(self.shape, table.dtype))[key] = table
            return
        written = np.asarray(self.stored[key])
        if not _share_a_grid([self._moved(written, lambda t: t[key]), value]):
            self.edits.cause = "an assignment"

    def __len__(self) -> int:
        return len(self.stored)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.stored)

    def __bool__(self) -> bool:
        return bool(self.stored)

    def __int__(self) -> int:
        return int(self.stored)

    def __float__(self) -> float:
        return float(self.stored)

    def __format__(self, spec: str) -> str:
        return format(self.stored, spec)

    def __deepcopy__(self, memo: object) -> "Codes":
        return Codes(self.stored.copy(), self.carried, Edits(self.edits.cause))

    def __reduce__(self) -> tuple[Any, ...]:
        small = {name: scales.compact(table) for name, table in self.carried.items()}
        return _unpickled, (self.stored, small, self.edits)

    def __repr__(self) -> str:
        with np.printoptions(precision=6, threshold=200):
            return repr(self.stored)

    def _repr_inline_(self, max_width: int) -> str:
        text = " ".join(map(str, self.stored.flat[: max_width + 1]))
        return text if len(text) <= max_width else text[: max_width - 4].rsplit(" ", 1)[0] + " ..."

    @property
    def _is_blank(self) -> bool:
        """Whether these were made empty, to be filled with other codes."""
        return all(table.flags.owndata and table.flags.writeable for table in self.carried.values())

    def _moved(self, result: Any, move: Callable[[Array], Any]) -> Any:
        if not isinstance(result, np.ndarray):
            return result
        is_view = np.may_share_memory(result, self.stored)
        edits = self.edits if is_view else Edits(self.edits.cause)
        return Codes(result, _sealed(scales.moved(self.carried, move, result.shape)), edits)

    def _changed(self, result: Any, name: str) -> Any:
        """Another type speaks for itself, so only what could pass for codes is marked."""
        if isinstance(result, np.ndarray | np.generic) and result.dtype == self.dtype:
            return Codes(np.asarray(result), {}, Edits(self.edits.cause or f"`{name}`"))
        return result

    def _call(
        self, name: str, function: Any, args: Any, options: Any, *, is_method: bool = False
    ) -> Any:
        result = function(*bare(args), **{key: bare(value) for key, value in options.items()})
        written = [out for out in _tuple(options.get("out")) if isinstance(out, Codes)]
        operands = [self, *args] if is_method else list(args)
        is_in_place = name in _IN_PLACE or name.endswith(".at") or (is_method and name in _SORTS)
        for out in operands[:1] if is_in_place else written:
            if isinstance(out, Codes):
                out.edits.cause = f"`{name}`"
        if written:
            return written[0]
        if not isinstance(result, np.ndarray | np.generic) or result.dtype != self.dtype:
            return result

        def repeat(table: Array) -> Any:
            call = getattr(table, name) if is_method else lambda *a, **k: function(table, *a, **k)
            return call(*bare(operands[1:]), **options)

        if operands and operands[0] is self and _only_moves(name, options):
            return self._moved(np.asarray(result), np.asarray if name in _COPIES else repeat)
        if name in _BLANKS and (name == "empty_like" or options.get("shape") is not None):
            return Codes(np.asarray(result), {})
        carried = _scales_of(name, operands, options, result.shape, repeat)
        if carried is not None:
            return Codes(np.asarray(result), _sealed(carried))
        return result.item() if is_method and not result.ndim else self._changed(result, name)


_COPIES = {"astype", "copy", "real", "conj", "conjugate", "positive"}
_MOVES = _COPIES | {
    *("broadcast_to", "expand_dims", "flatten", "flip", "moveaxis", "ravel", "repeat", "reshape"),
    *("roll", "sliding_window_view", "squeeze", "swapaxes", "take", "tile", "transpose"),
}
_BLANKS = {"empty_like", "full_like"}
_IN_PLACE = {"copyto", "fill", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}
_SORTS = {"partition", "sort"}
"""In place only as methods."""
_EXTREMES = {"max", "min", "amax", "amin", "nanmax", "nanmin"}


def _only_moves(name: str, options: dict[str, Any]) -> bool:
    if name == "pad":
        is_copied = options.get("mode") in ("edge", "reflect", "symmetric", "wrap")
        return is_copied and options.get("reflect_type") != "odd"
    return name in _MOVES


def _scales_of(
    name: str,
    operands: list[Any],
    options: dict[str, Any],
    shape: tuple[int, ...],
    repeat: Callable[[Array], Any],
) -> Carried | None:
    """The result's scales, if the call does to the real values just what it did to the codes."""
    first = operands[0] if operands else None
    if name in ("concatenate", "stack"):
        axis = options.get("axis", operands[1] if operands[1:] else 0)
        parts = [np.expand_dims(part, axis) if name == "stack" else part for part in first or ()]
        return _concatenated(parts, axis, shape)
    if name == "where":
        return _picked(operands[1:], shape)
    if name in ("maximum", "minimum", "fmax", "fmin", "clip"):
        carried = _picked([x for x in (*operands, *options.values()) if x is not None], shape)
        return carried if carried and scales.keeps_order(carried) else None
    if not _is_sound(first):
        return None
    assert isinstance(first, Codes)
    if name in ("zeros_like", "full_like"):
        return _picked([first, options.get("fill_value", operands[1:2] or 0)], shape)
    if name == "pad" and options.get("mode", "constant") == "constant" and first.stored.size:
        width = operands[1] if operands[1:] else options["pad_width"]
        if _share_a_grid([first, options.get("constant_values", 0)]):
            return scales.moved(first.carried, lambda table: np.pad(table, width, "edge"), shape)
    if name in ("absolute", "negative") and first.dtype.kind == "i":
        wraps = (first.stored == np.iinfo(first.dtype).min).any()
        return (
            None if wraps or not scales.keeps_order(first.carried) else _picked([first, 0], shape)
        )
    if name in _EXTREMES and scales.keeps_order(first.carried) and options.keys() <= _REDUCING:
        axis = options.get("axis", operands[1] if operands[1:] else None)
        axes = range(first.ndim) if axis is None else np.atleast_1d(axis)
        if all(scales.compact(t).shape[a] == 1 for t in first.carried.values() for a in axes):
            return scales.moved(first.carried, repeat, shape)
    return None


_REDUCING = {"axis", "keepdims"}


def _concatenated(parts: list[Any], axis: int | None, shape: tuple[int, ...]) -> Carried | None:
    parts = [part for part in parts if np.size(part)] or parts[:1]
    if axis is None or not all(map(_is_sound, parts)):
        return None
    if len({tuple(part.carried) for part in parts}) > 1:
        return None
    return scales.joined([part.carried for part in parts], axis, shape)


def _picked(candidates: Sequence[Any], shape: tuple[int, ...]) -> Carried | None:
    """The scales of a result whose every element is that of one of the candidates."""
    if not _share_a_grid(candidates):
        return None
    first = next(candidate for candidate in candidates if isinstance(candidate, Codes))
    return {name: np.broadcast_to(table, shape) for name, table in first.carried.items()}


def _share_a_grid(candidates: Sequence[Any]) -> bool:
    """Whether these mean the same on one grid. Of plain numbers, only zero can."""
    codes = [candidate for candidate in candidates if isinstance(candidate, Codes)]
    plain = [candidate for candidate in candidates if not isinstance(candidate, Codes)]
    if not codes or not all(map(_is_sound, codes)):
        return False
    if plain and (any(map(np.any, plain)) or not scales.keeps_zero(codes[0].carried)):
        return False
    return all(scales.agree(codes[0].carried, other.carried) for other in codes[1:])


def _is_sound(codes: object) -> bool:
    return isinstance(codes, Codes) and bool(codes.carried) and codes.edits.cause is None


def _sealed(carried: Carried) -> Carried:
    return {name: np.broadcast_to(table, table.shape) for name, table in carried.items()}


def _unpickled(stored: Array, small: Carried, edits: Edits) -> Codes:
    return Codes(stored, {n: np.broadcast_to(t, stored.shape) for n, t in small.items()}, edits)


def _tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def each(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """`value` with `change` applied to whatever is of `kind`, in lists and tuples too."""
    if type(value) in (list, tuple):
        return type(value)(each(part, kind, change) for part in value)
    return change(value) if isinstance(value, kind) else value


def bare(value: Any) -> Any:
    return each(value, Codes, np.asarray)
