"""An operator's operands as a shape rule sees them, and arithmetic on shapes."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Operator, Tensor

Size = int | None
"""None is a dynamic size, which fits any other."""
Shape = tuple[Size, ...]

_MOST_NUMBERS = 1024


class Unknown(Exception):
    """An operand has no known rank or value, so neither has the result."""


class Disagreement(Exception):
    """The operand at `position` does not fit the others."""

    def __init__(self, position: int, reason: str) -> None:
        self.position = position
        self.reason = reason


class Operands(NamedTuple):
    op: Operator
    inputs: Sequence[Tensor | None]
    """None for one that is absent or cannot be read."""
    read: Callable[[int], Array]
    """The values of the constant at a position."""
    options: Mapping[str, Any]
    """Decoded, for a custom operator."""

    def tensor(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def shape(self, position: int, rank: int | None = None) -> Shape:
        if (tensor := self.tensor(position)) is None or (shape := declared_shape(tensor)) is None:
            raise Unknown
        self.require(rank in (None, len(shape)), position, f"it should have {rank} axes")
        return shape

    def numbers(self, position: int, count: int | None = None) -> list[Any]:
        """The values of a short constant, which should have `count` of them."""
        tensor = self.tensor(position)
        if tensor is None or tensor.dtype.kind not in ("int", "float"):
            raise Unknown
        if tensor.count > _MOST_NUMBERS or not (tensor.is_constant or tensor.shape == (0,)):
            raise Unknown
        self.require(count in (None, tensor.count), position, f"it should have {count} values")
        return list(self.read(position).reshape(-1).tolist()) if tensor.count else []

    def integers(self, position: int, count: int | None = None) -> list[int]:
        if (tensor := self.tensor(position)) and tensor.dtype.kind != "int":
            raise Unknown
        return self.numbers(position, count)

    def sizes(self, position: int, count: int | None = None) -> Shape:
        """An operand that lists sizes. If it is computed, only their number is known."""
        try:
            sizes = self.integers(position, count)
        except Unknown:
            listed = count_of(self.shape(position))
            if listed is None or listed > _MOST_NUMBERS:
                raise
            return (None,) * (listed if count is None else count)
        self.require(min(sizes, default=0) >= 0, position, f"{sizes} has a negative size")
        return tuple(sizes)

    def axis(self, axis: int, rank: int, position: int = 0) -> int:
        """Counted from 0. `position` is that of the operand that names it."""
        self.require(-rank <= axis < rank, position, f"there is no axis {axis}")
        return axis % rank

    def require(self, holds: bool, position: int, reason: str) -> None:
        if not holds:
            raise Disagreement(position, reason)


def declared_shape(tensor: Tensor) -> Shape | None:
    # Most writers cannot tell a scalar activation from one of unknown rank.
    if not (tensor.shape or tensor.is_constant or tensor.has_rank):
        return None
    hints = (tensor.shape_signature or ())[: len(tensor.shape)]
    sizes = zip_longest(tensor.shape, hints, fillvalue=0)
    return tuple(None if min(size, hint) < 0 else size for size, hint in sizes)


def agree(a: Size, b: Size) -> bool:
    return a is None or b is None or a == b


def can_match(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(agree, a, b))


def count_of(shape: Shape) -> Size:
    return None if None in shape else math.prod(size or 0 for size in shape)


def times(size: Size, factor: Size) -> Size:
    return count_of((size, factor))


def with_size(shape: Shape, axis: int, *sizes: Size) -> Shape:
    """With none, one or several sizes in place of an axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast_pair(call: Operands, a: Shape, b: Shape, position: int) -> Shape:
    pairs = list(zip_longest(a[::-1], b[::-1], fillvalue=1))[::-1]
    call.require(
        all(1 in pair or agree(*pair) for pair in pairs), position, "they do not broadcast"
    )
    return tuple(y if x == 1 or (x is None and y != 1) else x for x, y in pairs)


def divides(part: Size, whole: Size) -> bool:
    return part is None or whole is None or (part > 0 and whole % part == 0)


Rule = Callable[[Operands], Shape | list[Shape]]
"""Gives a list for an operator with several outputs."""
