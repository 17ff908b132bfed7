"""The shape of an operator's first output, from its operands."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from tensorlab._core.dtypes import Array
from tensorlab._core.graph import ABSENT, Operator, Tensor
from tensorlab._ops.operators import by_type, rule_of

Size = int | None
"""None is a dynamic size, which fits any other."""
Shape = tuple[Size, ...]


class _Unknown(Exception):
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
            raise _Unknown
        self.require(rank in (None, len(shape)), position, f"it should have {rank} axes")
        return shape

    def integers(self, position: int) -> list[Any]:
        tensor = self.tensor(position)
        if not (tensor and tensor.is_constant and tensor.dtype.kind == "int") or tensor.count > 64:
            raise _Unknown
        return list(self.read(position).reshape(-1).tolist())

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


def _agree(a: Size, b: Size) -> bool:
    return a is None or b is None or a == b


def can_match(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(_agree, a, b))


def _count(shape: Shape) -> Size:
    return None if None in shape else math.prod(size or 0 for size in shape)


def _broadcast_pair(call: Operands, a: Shape, b: Shape, position: int) -> Shape:
    pairs = list(zip_longest(a[::-1], b[::-1], fillvalue=1))[::-1]
    call.require(
        all(1 in pair or _agree(*pair) for pair in pairs), position, "they do not broadcast"
    )
    return tuple(y if x == 1 or (x is None and y != 1) else x for x, y in pairs)


def _elementwise(call: Operands) -> Shape:
    result = call.shape(0)
    for position in range(1, len(call.op.inputs)):
        result = _broadcast_pair(call, result, call.shape(position), position)
    return result


def _check_bias(call: Operands, position: int, channels: Size) -> None:
    if (bias := call.tensor(position)) and bias.is_constant:
        count = _count(call.shape(position))
        call.require(_agree(count, channels), position, f"the bias should have {channels} values")


def _slid(call: Operands, image: Shape, window: Shape) -> Shape:
    """The height and width after sliding a window over an NHWC image."""
    sizes: list[Size] = []
    for side, size, extent in zip("hw", image[1:3], window, strict=True):
        stride = call.op.option(f"stride_{side}", 1)
        dilation = call.op.option(f"dilation_{side}_factor", 1)
        call.require(stride > 0, 0, f"its stride is {stride}")
        if size is None or extent is None:
            sizes.append(None)
        else:
            lost = (extent - 1) * dilation if call.op.option("padding") == "VALID" else 0
            sizes.append(max(-(-(size - lost) // stride), 0))
    return tuple(sizes)


def _divides(part: Size, whole: Size) -> bool:
    return part is None or whole is None or (part > 0 and whole % part == 0)


def _conv(call: Operands) -> Shape:
    x, w = call.shape(0, 4), call.shape(1, 4)
    call.require(_divides(w[3], x[3]), 1, f"the filter reads {w[3]} channels of {x[3]}")
    _check_bias(call, 2, w[0])
    return (x[0], *_slid(call, x, w[1:3]), w[0])


def _depthwise(call: Operands) -> Shape:
    x, w = call.shape(0, 4), call.shape(1, 4)
    fits = _agree(w[0], 1) and _divides(x[3], w[3])
    call.require(fits, 1, f"the filter should be (1, H, W, a multiple of {x[3]})")
    _check_bias(call, 2, w[3])
    return (x[0], *_slid(call, x, w[1:3]), w[3])


def _transposed_conv(call: Operands) -> Shape:
    x, w = call.shape(2, 4), call.shape(1, 4)
    call.require(_agree(w[3], x[3]), 1, f"the filter reads {w[3]} channels of {x[3]}")
    _check_bias(call, 3, w[0])
    return (x[0], None, None, w[0])


def _pool(call: Operands) -> Shape:
    x = call.shape(0, 4)
    window = (call.op.option("filter_height"), call.op.option("filter_width"))
    return (x[0], *_slid(call, x, window), x[3])


def _fully_connected(call: Operands) -> Shape:
    outputs, width = call.shape(1, 2)
    _check_bias(call, 2, outputs)
    x = call.shape(0)
    count, keeps_axes = _count(x), call.op.option("keep_num_dims") and x
    fits = _agree(x[-1], width) if keeps_axes else _divides(width, count)
    call.require(fits, 1, f"the input does not split into rows of {width}")
    if keeps_axes:
        return (*x[:-1], outputs)
    return (count // width if count is not None and width else None, outputs)


def _matmul(*flags: str) -> Callable[[Operands], Shape]:
    def rule(call: Operands) -> Shape:
        sides = []
        for position, flag in enumerate(flags):
            shape = call.shape(position)
            call.require(len(shape) >= 2, position, "a matrix has at least 2 axes")
            sides.append((*shape[:-2], shape[-1], shape[-2]) if call.options.get(flag) else shape)
        a, b = sides
        call.require(_agree(a[-1], b[-2]), 1, f"rows of {a[-1]} meet columns of {b[-2]}")
        return (*_broadcast_pair(call, a[:-2], b[:-2], 1), a[-2], b[-1])

    return rule


def _axis(call: Operands, rank: int) -> int:
    axis = int(call.op.option("axis", 0))
    call.require(-rank <= axis < rank, 0, f"there is no axis {axis}")
    return axis % rank


def _concatenation(call: Operands) -> Shape:
    shapes = [call.shape(position) for position in range(len(call.op.inputs) or 1)]
    axis = _axis(call, len(shapes[0]) or 1)
    common = (*shapes[0][:axis], None, *shapes[0][axis + 1 :])
    for position, shape in enumerate(shapes):
        call.require(can_match(shape or (1,), common), position, f"only axis {axis} may differ")
    sizes = [(shape or (1,))[axis] for shape in shapes]
    total = None if None in sizes else sum(size or 0 for size in sizes)
    return (*common[:axis], total, *common[axis + 1 :])


def _pack(call: Operands) -> Shape:
    first = call.shape(0)
    for position in range(len(call.op.inputs)):
        call.require(can_match(first, call.shape(position)), position, "all should have one shape")
    axis = _axis(call, len(first) + 1)
    return (*first[:axis], len(call.op.inputs), *first[axis:])


def _transpose(call: Operands) -> Shape:
    x, order = call.shape(0), call.integers(1)
    axes = [axis + len(x) if axis < 0 else axis for axis in order]
    call.require(sorted(axes) == list(range(len(x))), 1, f"{order} is no order of {len(x)} axes")
    return tuple(x[axis] for axis in axes)


def _reshape(call: Operands) -> Shape:
    count = _count(call.shape(0))
    asked = call.integers(1) if call.op.input(1) != ABSENT else call.op.option("new_shape")
    if not asked or 0 in asked:  # ONE reads 0 as "keep this size"
        raise _Unknown
    known = math.prod(size for size in asked if size != -1)
    fits = _divides(known, count) if -1 in asked else _agree(known, count)
    blamed = 1 if call.op.input(1) != ABSENT else 0
    call.require(fits, blamed, f"{count} values do not fill the shape {tuple(asked)}")
    rest = None if count is None else count // known
    return tuple(rest if size == -1 else size for size in asked)


def _pad(call: Operands) -> Shape:
    x, pads = call.shape(0), call.integers(1)
    call.require(len(pads) == 2 * len(x), 1, "each axis needs two paddings")
    return tuple(
        None if n is None else n + sum(pads[2 * at : 2 * at + 2]) for at, n in enumerate(x)
    )


_ROWS: dict[str, Callable[[Operands], Shape] | None] = {
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise,
    "TRANSPOSE_CONV": _transposed_conv,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _matmul("adjoint_lhs", "adjoint_rhs"),
    "CUSTOM:BatchMatMulV2": _matmul("adj_x", "adj_y"),
    "CUSTOM:MatMul": _matmul("transpose_a", "transpose_b"),
    "CUSTOM:AddV2": _elementwise,
    "CONCATENATION": _concatenation,
    "PACK": _pack,
    "TRANSPOSE": _transpose,
    "RESHAPE": _reshape,
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": _pool,
    "PAD PADV2 MIRROR_PAD": _pad,
    "SELECT": None,  # a vector of conditions runs along the first axis, not the last
}
_RULES = by_type(_ROWS)


def output_shape(call: Operands) -> Shape | None:
    """None if there is no telling. Raises `Disagreement` if the operands do not fit each other."""
    default = _elementwise if rule_of(call.op).flow == "broadcast" else None
    rule = _RULES.get(call.op.label, default)
    try:
        return rule(call) if rule else None
    except _Unknown:
        return None
