"""Shape rules for operators that only move values about, or make a tensor of a given shape."""

import math
from types import EllipsisType

from tensorlab._core.graph import ABSENT
from tensorlab._ops.shapes.operands import (
    Operands,
    Rule,
    Shape,
    Size,
    Unknown,
    agree,
    broadcast_pair,
    can_match,
    count_of,
    divides,
    times,
    with_size,
)

Index = int | slice | EllipsisType | None


def _axis(call: Operands, rank: int) -> int:
    return call.axis(int(call.op.option("axis", 0)), rank)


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
    count = count_of(call.shape(0))
    is_operand = call.op.input(1) != ABSENT
    asked = call.integers(1) if is_operand else call.op.option("new_shape", ())
    if not asked and is_operand and count == 1:
        return ()
    if not asked or 0 in asked:  # ONE reads 0 as "keep this size"
        raise Unknown
    known = math.prod(size for size in asked if size != -1)
    fits = divides(known, count) if -1 in asked else agree(known, count)
    call.require(fits, int(is_operand), f"{count} values do not fill the shape {tuple(asked)}")
    rest = None if count is None else count // known
    return tuple(rest if size == -1 else size for size in asked)


def _pad(call: Operands) -> Shape:
    x, pads = call.shape(0), call.integers(1)
    call.require(len(pads) == 2 * len(x), 1, "each axis needs two paddings")
    return tuple(
        None if n is None else n + sum(pads[2 * at : 2 * at + 2]) for at, n in enumerate(x)
    )


def _squeeze(call: Operands) -> Shape:
    x = call.shape(0)
    axes = {call.axis(axis, len(x)) for axis in call.op.option("squeeze_dims", ())}
    if not axes and None in x:
        raise Unknown
    call.require(all(agree(x[axis], 1) for axis in axes), 0, "only an axis of 1 can be dropped")
    return tuple(size for axis, size in enumerate(x) if (axis not in axes if axes else size != 1))


def _expand(call: Operands) -> Shape:
    x = call.shape(0)
    axis = call.axis(call.integers(1, 1)[0], len(x) + 1, 1)
    return (*x[:axis], 1, *x[axis:])


def _unpack(call: Operands) -> list[Shape]:
    x, parts = call.shape(0), len(call.op.outputs)
    axis = _axis(call, len(x))
    call.require(agree(x[axis], parts), 0, f"axis {axis} should have {parts} entries")
    return [with_size(x, axis)] * parts


def _split(call: Operands) -> list[Shape]:
    x, parts = call.shape(1), len(call.op.outputs)
    size = x[axis := call.axis(call.integers(0, 1)[0], len(x))]
    call.require(divides(parts, size), 1, f"{size} does not split into {parts} equal parts")
    return [with_size(x, axis, size and size // parts)] * parts


def _split_unevenly(call: Operands) -> list[Shape]:
    x, sizes = call.shape(0), call.integers(1, len(call.op.outputs))
    size = x[axis := call.axis(call.integers(2, 1)[0], len(x), 2)]
    rest = None if size is None else size - sum(part for part in sizes if part >= 0)
    fits = rest is None or rest == 0 or (rest > 0 and -1 in sizes)
    call.require(fits, 1, f"{size} does not split into {sizes}")
    return [with_size(x, axis, rest if part < 0 else part) for part in sizes]


def _slice(call: Operands) -> Shape:
    x = call.shape(0)
    sizes = call.integers(2, len(x))
    try:
        starts = call.integers(1, len(x))
    except Unknown:
        return tuple(None if size < 0 else size for size in sizes)
    left = [None if whole is None else whole - at for whole, at in zip(x, starts, strict=True)]
    fits = all(room is None or max(size, 0) <= room for room, size in zip(left, sizes, strict=True))
    call.require(fits, 2, f"{sizes} values from {starts} on lie outside it")
    return tuple(room if size < 0 else size for room, size in zip(left, sizes, strict=True))


def strided_index(call: Operands) -> tuple[Index, ...]:
    """What a STRIDED_SLICE would be between NumPy's brackets."""
    starts = call.integers(1)
    stops, steps = call.integers(2, len(starts)), call.integers(3, len(starts))
    call.require(0 not in steps, 3, "a stride is 0")

    def part(at: int) -> Index:
        def has(mask: str) -> bool:
            return bool(call.op.option(f"{mask}_mask", 0) >> at & 1)

        if has("ellipsis") or has("new_axis"):
            return ... if has("ellipsis") else None
        if has("shrink_axis"):
            return 0 if has("begin") else starts[at]
        stop = stops[at] + starts[at] * bool(call.op.option("offset"))
        return slice(None if has("begin") else starts[at], None if has("end") else stop, steps[at])

    return tuple(map(part, range(len(starts))))


def _strided_slice(call: Operands) -> Shape:
    x, index = call.shape(0), list(strided_index(call))
    skipped = len(x) - sum(isinstance(part, int | slice) for part in index)
    call.require(skipped >= 0 and index.count(...) < 2, 1, f"they do not index {len(x)} axes")
    at = index.index(...) if ... in index else len(index)
    index[at : at + 1] = [slice(None)] * skipped
    sizes, result = iter(x), list[Size]()
    for part in index:
        size = 1 if part is None else next(sizes)
        if not isinstance(part, int):
            result.append(size and len(range(size)[part]) if isinstance(part, slice) else size)
    return tuple(result)


def _gather(call: Operands) -> Shape:
    x, indices, shared = call.shape(0), call.shape(1), call.op.option("batch_dims", 0)
    return with_size(x, _axis(call, len(x)), *indices[shared:])


def _gather_nd(call: Operands) -> Shape:
    x, indices = call.shape(0), call.shape(1)
    if not indices or indices[-1] is None:
        raise Unknown
    return (*indices[:-1], *x[indices[-1] :])


def _one_hot(call: Operands) -> Shape:
    x = call.shape(0)
    axis = _axis(call, len(x) + 1)
    return (*x[:axis], *call.sizes(1, 1), *x[axis:])


def _tile(call: Operands) -> Shape:
    x = call.shape(0)
    return tuple(map(times, x, call.sizes(1, len(x))))


def _broadcast_to(call: Operands) -> Shape:
    asked = call.sizes(1)
    fits = can_match(asked, broadcast_pair(call, call.shape(0), asked, 1))
    call.require(fits, 1, f"it does not broadcast to {asked}")
    return asked


def _broadcast_args(call: Operands) -> Shape:
    (a,), (b,) = call.shape(0, 1), call.shape(1, 1)
    return (None if a is None or b is None else max(a, b),)


def _part(call: Operands, size: Size, parts: int) -> Size:
    call.require(divides(parts, size), 0, f"{size} does not split into blocks of {parts}")
    return size and size // parts


def _space_to_depth(call: Operands) -> Shape:
    (n, h, w, c), block = call.shape(0, 4), call.op.option("block_size", 0)
    return (n, _part(call, h, block), _part(call, w, block), times(c, block**2))


def _depth_to_space(call: Operands) -> Shape:
    (n, h, w, c), block = call.shape(0, 4), call.op.option("block_size", 0)
    return (n, times(h, block), times(w, block), _part(call, c, block**2))


def _space_and_batch(call: Operands) -> Shape:
    x, blocks = call.shape(0), call.integers(1)
    call.require(len(blocks) < len(x) and min(blocks, default=0) > 0, 1, "the blocks do not fit")
    edges, whole = call.integers(2, 2 * len(blocks)), math.prod(blocks)
    to_batch = call.op.type == "SPACE_TO_BATCH_ND"
    result = [times(x[0], whole) if to_batch else _part(call, x[0], whole), *x[1:]]
    for at, block in enumerate(blocks):
        if (size := x[at + 1]) is not None:
            edge = sum(edges[2 * at : 2 * at + 2])
            result[at + 1] = _part(call, size + edge, block) if to_batch else size * block - edge
    return tuple(result)


ROWS: dict[str, Rule] = {
    "CONCATENATION": _concatenation,
    "PACK": _pack,
    "UNPACK": _unpack,
    "SPLIT": _split,
    "SPLIT_V CUSTOM:SplitV": _split_unevenly,
    "TRANSPOSE": _transpose,
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": _expand,
    "PAD PADV2 MIRROR_PAD": _pad,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "EMBEDDING_LOOKUP": lambda call: (*call.shape(0), *call.shape(1)[1:]),
    "ONE_HOT": _one_hot,
    "TILE": _tile,
    "BROADCAST_TO CUSTOM:BroadcastTo": _broadcast_to,
    "BROADCAST_ARGS": _broadcast_args,
    "SPACE_TO_DEPTH": _space_to_depth,
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND": _space_and_batch,
    "DYNAMIC_UPDATE_SLICE MATRIX_SET_DIAG REVERSE_SEQUENCE REVERSE_V2": lambda call: call.shape(0),
    "MATRIX_DIAG": lambda call: (*call.shape(0), *call.shape(0)[-1:]),
    "SELECT": lambda call: call.shape(1),  # a vector of conditions runs along the first axis
    "FILL CONV_3D_TRANSPOSE RANDOM_STANDARD_NORMAL RANDOM_UNIFORM": lambda call: call.sizes(0),
    "SPARSE_TO_DENSE": lambda call: call.sizes(1),
    "SCATTER_ND": lambda call: call.sizes(2),
    "WHERE": lambda call: (None, len(call.shape(0))),
    "SHAPE": lambda call: (len(call.shape(0)),),
    "RANK": lambda call: (),
}
