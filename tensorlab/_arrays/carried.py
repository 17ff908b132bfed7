"""The scales that codes carry with them, one for each element.

They have the names and the values of the coordinates. Each is a broadcast view, so it takes
memory only along the axes where it varies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentTypeError
from tensorlab._core.quantization import Quantization
from tensorlab._core.scale_tables import table_shape

Carried = dict[str, Array]
Shape = tuple[int, ...]


@dataclass(frozen=True, repr=False)
class BlockTable:
    """The value of the coordinate `scale` in a blockwise tensor."""

    quantization: Quantization

    def __deepcopy__(self, memo: object) -> "BlockTable":
        return self

    def __float__(self) -> float:
        raise ArgumentTypeError(
            "a blockwise tensor has a table of scales, which is no single number and which netCDF "
            "and Zarr cannot hold. Read it from .tl.quantization, save the tensor with "
            ".tl.dump('w.npz'), or write its .tl.real()"
        )

    def __repr__(self) -> str:
        return f"{self.quantization.granularity} table {table_shape(self.quantization)}"


def carried_by(q: Quantization, shape: Shape) -> Carried:
    def along(axis: int | None, vector: Array) -> Array:
        spread = [vector.size if other == axis else 1 for other in range(len(shape))]
        return np.broadcast_to(vector.reshape(spread), shape)

    if q.block_shape is None:
        tables = {"scale": q.scale, "zero_point": q.zero_point, "offset": q.offset}
        return {name: along(q.axis, t) for name, t in tables.items() if t is not None}
    return {"scale": along(None, np.array(BlockTable(q), object))} | {
        f"block_{axis}": along(axis, np.arange(shape[axis]) // size)
        for axis, size in enumerate(q.block_shape)
    }


def compact(table: Array) -> Array:
    """A broadcast view, cut down to size 1 along the axes that only repeat it."""
    return table[(*(slice(None) if stride else slice(1) for stride in table.strides), ...)]


def moved(carried: Carried, move: Callable[[Array], Any], shape: Shape) -> Carried:
    """The scales after `move` has rearranged their codes into `shape`."""

    def one(table: Array) -> Array:
        if (small := compact(table)).size == 1:
            return np.broadcast_to(small.reshape(()), shape)
        return np.asarray(move(table), table.dtype)

    return {name: one(table) for name, table in carried.items()}


def selected(carried: Carried, key: Sequence[int | slice | Array], shape: Shape) -> Carried:
    """Index each axis on its own, without spelling out a scale for every element."""

    def select(table: Array) -> Array:
        small = compact(table)
        for axis, part in reversed(list(enumerate(key))):
            if small.shape[axis] == 1:
                part = slice(None) if isinstance(part, slice | np.ndarray) else 0
            small = small[(*[slice(None)] * axis, part, ...)]
        return np.broadcast_to(small, shape)

    return moved(carried, select, shape)


def joined(parts: Sequence[Carried], axis: int, shape: Shape) -> Carried:
    """The scales of codes that were concatenated along `axis`."""

    def join(tables: list[Array]) -> Array:
        widths = np.max([compact(table).shape for table in tables], axis=0)
        key: list[slice] = [slice(width) for width in widths]
        key[axis] = slice(None)
        return np.broadcast_to(np.concatenate([t[tuple(key)] for t in tables], axis), shape)

    return {name: join([part[name] for part in parts]) for name in parts[0]}


def agree(one: Carried, other: Carried) -> bool:
    def same(a: Array, b: Array) -> bool:
        return bool(((a == b) | (a != a) & (b != b)).all())  # a damaged file may hold NaN

    return one.keys() == other.keys() and all(
        same(compact(one[name]), compact(other[name])) for name in one
    )


def keeps_zero(carried: Carried) -> bool:
    """Whether the code 0 stands for the real value 0."""
    return not any(np.any(t) for t in _numbers(carried, "zero_point") + _numbers(carried, "offset"))


def keeps_order(carried: Carried) -> bool:
    """Whether a larger code stands for a larger real value, which GGML does not promise."""
    return all((table > 0).all() for table in _numbers(carried, "scale"))


def _numbers(carried: Carried, name: str) -> list[Array]:
    if carried["scale"].dtype.kind != "O":
        return [compact(carried[name])] if name in carried else []
    found = [getattr(t.quantization, name) for t in set(compact(carried["scale"]).flat)]
    return [table for table in found if table is not None]
