"""From what a user passes to one checked array per input."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from tensorlab._arrays.convert import to_data
from tensorlab._core.dims import is_unnamed, layout_name
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, ArgumentTypeError, TensorlabError, suggest
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.datasets import Raw
from tensorlab._formats.grids import grid_of, is_encoded
from tensorlab._formats.photos import is_photo
from tensorlab._ops.entry import Entry
from tensorlab._ops.inference import dims_of
from tensorlab._runtime.images import Images, Preprocessing
from tensorlab._runtime.preprocessing import PhotoReader
from tensorlab._runtime.streams import Stream


class Input:
    """One input of a model, and what may be given to it."""

    def __init__(self, entry: Entry, key: Key) -> None:
        self.graph, self.key = entry.graph, key
        self.tensor = entry.graph.tensor(key)
        self.names = [name for name, named in entry.input_names.items() if named == key]
        self.names.append(self.tensor.name)
        self.takes_reals = is_encoded(entry.graph, key) or self.tensor.dtype.kind == "float"
        shape, signature = self.tensor.shape, self.tensor.shape_signature or ()
        is_dynamic = [size < 0 for size in signature] if len(signature) == len(shape) else []
        self.sizes = tuple(
            None if any(is_dynamic[axis : axis + 1]) else size for axis, size in enumerate(shape)
        )
        """The shape, with None for each dynamic axis."""
        self.twins: list[tuple[Graph, Key]] = []
        """This input in other versions of the model."""
        self._readers: dict[Preprocessing, PhotoReader] = {}

    def __str__(self) -> str:
        return f"input {self.names[0]!r} of {self.graph.name}"

    @cached_property
    def dims(self) -> tuple[str, ...]:
        return dims_of(self.graph, self.key)

    def fit(self, value: object) -> Array:
        """`value` in this input's shape: as its stored type, or as float32 to be quantized."""
        if isinstance(value, Raw):
            value = self._from_bytes(value)
        elif isinstance(value, xr.DataArray):
            value = self._from_labelled(value)
        elif isinstance(value, Images):
            value = self._from_photo(value)
        elif isinstance(value, Stream):
            raise ArgumentTypeError(f"{self} takes one frame: a stream goes where `data` does")
        return self._shaped(self._typed(value))

    def photo_reader(self, asked: Preprocessing) -> PhotoReader:
        if asked not in self._readers:
            self._readers[asked] = PhotoReader(self.graph, self.key, asked, self.twins)
        return self._readers[asked]

    def _from_photo(self, photo: Images) -> Array:
        if len(photo) != 1:
            raise ArgumentError(f"{self} takes one photo, not {len(photo)}: pass photos[0]")
        return self.photo_reader(photo._preprocessing)(next(photo._paths))

    def _from_labelled(self, array: xr.DataArray) -> Array:
        data = to_data(array.transpose(*self._order(array.dims)), borrow=True)
        is_on_grid = (data.dtype, data.quantization) == (self.tensor.dtype, self._grid)
        return data.stored() if data.quantization is None or is_on_grid else data.real()

    def _order(self, given: Sequence[Hashable]) -> list[Hashable]:
        """Dims that the model also names take its places, and others fill the gaps in order."""
        places = self.dims[1:] if len(given) == len(self.dims) - 1 else self.dims
        if len(places) != len(given):
            return list(given)
        shared = {dim for dim in places if dim in given}
        if set(given) != shared:  # then `dim_1` is likely just xarray's default
            shared = {dim for dim in shared if not is_unnamed(dim)}
        others = (dim for dim in given if dim not in shared)
        return [dim if dim in shared else next(others) for dim in places]

    @cached_property
    def _grid(self) -> object:
        return grid_of(self.graph, self.key)

    def _from_bytes(self, raw: Raw) -> Array:
        """Codes or float32, by their number; where that fits both, by what the values look like."""
        stored = self._viewed(raw, self.tensor.dtype.numpy)
        real = self._viewed(raw, np.dtype(np.float32)) if self._grid else None
        if real is not None and (stored is None or _are_plausible_floats(real)):
            return real
        if stored is not None:
            return stored
        raise ArgumentError(
            f"{self} takes {self.tensor.nbytes} bytes ({self.tensor.dtype}, {self._shape_text}), "
            f"but {raw.source} has {len(raw.data)}"
        )

    def _viewed(self, raw: Raw, dtype: np.dtype[Any]) -> Array | None:
        if self.tensor.dtype.kind == "string":
            return None
        if len(raw.data) == self.tensor.count * dtype.itemsize:
            return np.frombuffer(raw.data, dtype).reshape(self.tensor.shape)
        step = math.prod(size for size in self.sizes if size is not None) * dtype.itemsize
        if self.sizes.count(None) == 1 and raw.data and step and len(raw.data) % step == 0:
            return np.frombuffer(raw.data, dtype).reshape(
                [-1 if n is None else n for n in self.sizes]
            )
        return None

    @property
    def real_nbytes(self) -> int:
        """The size of a raw sample that holds float32 in place of any codes."""
        return 4 * self.tensor.count if self._grid else self.tensor.nbytes

    def blank(self) -> Array:
        """Real zeros."""
        return np.zeros(self.tensor.shape, np.float32 if self._grid else self.tensor.dtype.numpy)

    def _typed(self, value: object) -> Array:
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ArgumentTypeError(f"{self} takes an array: {error}") from None
        wanted, given = self.tensor.dtype, array.dtype
        if wanted.kind == "string":
            return self._as_text(array)
        if given == wanted.numpy and wanted.kind != "mx":
            return array
        is_plain_number = given.kind in "iu" and not hasattr(value, "dtype")
        if self.takes_reals and (given.kind == "f" or (is_plain_number and not self._grid)):
            return self._cast(array, wanted.numpy if wanted.kind == "float" else np.float32)
        if wanted.kind == "int" and not self.takes_reals and given.kind in "iu":
            return self._cast(array, wanted.numpy)
        if wanted.kind == "complex" and given.kind in "fc":
            return self._cast(array, wanted.numpy)
        got = type(value).__name__ if given.kind in "OUS" else given.name
        takes = f"{wanted} codes or real values as floats" if self._grid else f"{wanted} values"
        is_path = isinstance(value, str | Path) and is_photo(value)
        advice = "pass tl.images(path)" if is_path else "prepare and cast them first"
        raise ArgumentTypeError(f"{self} takes {takes}, not {got}: {advice}")

    def _cast(self, array: Array, dtype: Any) -> Array:
        if array.dtype == dtype:
            return array
        with np.errstate(over="ignore"):
            cast: Array = array.astype(dtype, copy=False)
        lost = cast != array if cast.dtype.kind in "iu" else np.isinf(cast) & ~np.isinf(array)
        if lost.any():
            raise ArgumentError(f"{self} is {self.tensor.dtype}, too narrow for {array[lost][0]}")
        return cast

    def _as_text(self, array: Array) -> Array:
        items = array.reshape(-1).tolist()
        if not all(isinstance(item, str | bytes) for item in items):
            raise ArgumentTypeError(f"{self} takes strings, not {array.dtype}")
        encoded = [item.encode() if isinstance(item, str) else item for item in items]
        return np.array(encoded, object).reshape(array.shape)

    def _shaped(self, array: Array) -> Array:
        for shape in (array.shape, (1, *array.shape)):
            if _matches(shape, self.sizes) or not self.tensor.has_shape:
                return array.reshape(shape)
        raise ArgumentError(
            f"{self} takes the shape {self._shape_text}, not {array.shape}{self._hint(array.shape)}"
        )

    @property
    def _shape_text(self) -> str:
        return str(self.sizes).replace("None", "any")

    def _hint(self, shape: tuple[int, ...]) -> str:
        if shape and self.sizes and _matches(shape[1:], self.sizes[1:]):
            return f": pass {self.sizes[0]} at a time, or change the model with_batch({shape[0]})"
        is_shuffled = sorted(self.tensor.shape) in (sorted(shape), sorted((1, *shape)))
        if is_shuffled and not any(map(is_unnamed, self.dims)):
            layout = layout_name(self.dims)
            return f": transpose it to {layout}, or pass a DataArray with dims of those names"
        return ""


def _are_plausible_floats(values: Array) -> bool:
    """Codes that are read as floats have exponents from all over the range."""
    with np.errstate(invalid="ignore"):
        size = np.abs(values)
        return bool(np.mean((size == 0) | ((size > 1e-15) & (size < 1e9))) > 0.9)


def _matches(shape: Sequence[int], sizes: Sequence[int | None]) -> bool:
    return len(shape) == len(sizes) and all(
        wanted in (None, size) for size, wanted in zip(shape, sizes, strict=True)
    )


class Inputs:
    """The inputs of an entry, in the subgraph's order, but for those at the positions `state`."""

    def __init__(self, entry: Entry, state: Collection[int] = ()) -> None:
        self._entry, self._has_state = entry, bool(state)
        self.each = [Input(entry, key) for at, key in enumerate(entry.inputs) if at not in state]

    def fit(self, given: object) -> list[Array]:
        """One array per input, from an array or a list or dict of them."""
        if isinstance(given, Mapping):
            values = self._by_name(given)
        elif isinstance(given, Raw) and len(self.each) > 1:
            values = self._cut(given)
        elif isinstance(given, list | tuple) and not self._is_one_array(given):
            values = list(given)
        else:
            values = [given]
        if len(values) != len(self.each):
            raise ArgumentError(f"{self._summary}, but got {len(values)}")
        return [input.fit(value) for input, value in zip(self.each, values, strict=True)]

    @property
    def _summary(self) -> str:
        names = ", ".join(repr(input.names[0]) for input in self.each)
        plural = "" if len(self.each) == 1 else "s"
        besides = " besides its state" * self._has_state
        return f"{self._entry.graph.name} takes {len(self.each)} input{plural} ({names}){besides}"

    def _is_one_array(self, items: Sequence[object]) -> bool:
        """Whether a list holds the only input's elements, and not arrays."""
        if len(self.each) != 1 or any(
            isinstance(i, Raw | Images) or getattr(i, "ndim", 0) for i in items
        ):
            return False
        return len(items) != 1 or (
            not isinstance(items[0], list | tuple) and bool(self.each[0].sizes)
        )

    def _by_name(self, given: Mapping[object, object]) -> list[object]:
        found: dict[Key, object] = {}
        for name, value in given.items():
            key = self._key_of(name)
            if all(input.key != key for input in self.each):
                raise ArgumentError(f"{self._summary}: leave {name!r} out of the frames")
            if key in found:
                raise ArgumentError(f"{self._summary}, and {name!r} gives one of them twice")
            found[key] = value
        for input in self.each:
            if input.key not in found:
                raise ArgumentError(f"{self._summary}, but {input.names[0]!r} is missing")
        return [found[input.key] for input in self.each]

    def _key_of(self, name: object) -> Key:
        if name in self._entry.input_names:
            return self._entry.input_names[str(name)]
        try:
            key = self._entry.resolve(name)
        except TensorlabError:
            key = None
        if key is None or key not in self._entry.inputs:
            near = suggest(str(name), (known for input in self.each for known in input.names))
            raise ArgumentError(f"{self._summary}, and {name!r} does not pick one of them.{near}")
        return key

    def _cut(self, raw: Raw) -> list[object]:
        """The parts of a file that holds all inputs back to back."""
        ends = np.cumsum([input.tensor.nbytes for input in self.each]).tolist()
        if len(raw.data) == sum(real := [input.real_nbytes for input in self.each]):
            ends = np.cumsum(real).tolist()
        if len(raw.data) != ends[-1]:
            raise ArgumentError(
                f"{self._summary}, {ends[-1]} bytes in all, but {raw.source} has {len(raw.data)}"
            )
        return [Raw(raw.source, raw.data[a:b]) for a, b in zip([0, *ends], ends, strict=False)]
