"""Other forms of operators that only move values about. All are exact."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from tensorlab._core.dtypes import INT32, Array
from tensorlab._core.editing import operator, with_input
from tensorlab._core.graph import Operator
from tensorlab._ops.operators import by_type
from tensorlab._passes.formulas import Formula
from tensorlab._passes.lowering.arithmetic import again, as_output, is_static

_MOST_JOINED = 10


def _parameter(f: Formula, op: Operator, position: int) -> Array:
    """Its values. Without them the form does not apply."""
    if not f.editor.is_constant(index := op.inputs[position]):
        raise LookupError(index)
    return f.editor.data(index).stored()


def _int32_parameter(f: Formula, op: Operator) -> int | None:
    values = _parameter(f, op, 1)
    if values.dtype != np.int64 or (values != values.astype(np.int32)).any():
        return None
    return again(f, with_input(op, 1, f.constant(values, "int32")))


def _int32_result(f: Formula, op: Operator) -> int | None:
    """Only at an output of the model, where no other operator expects int64."""
    if op.option("output_type") != "int64" or f.editor.readers(op.outputs[0]):
        return None
    return again(f, replace(op, options={"output_type": "int32"}), dtype=INT32)


def _joined(f: Formula, parts: list[int], axis: int) -> int:
    if len(parts) > _MOST_JOINED:
        runs = (parts[at : at + _MOST_JOINED] for at in range(0, len(parts), _MOST_JOINED))
        return _joined(f, [_joined(f, run, axis) if run[1:] else run[0] for run in runs], axis)
    shape = list(f.shape(parts[0]))
    shape[axis] = sum(f.shape(part)[axis] for part in parts)
    return f.emit("CONCATENATION", *parts, shape=tuple(shape), axis=axis)


def _in_stages(f: Formula, op: Operator) -> int | None:
    is_plain = op.option("fused_activation_function", "NONE") == "NONE"
    if len(op.inputs) <= _MOST_JOINED or not is_plain:
        return None
    return _joined(f, list(op.inputs), op.option("axis", 0))


def _tile(f: Formula, op: Operator) -> int | None:
    x = op.inputs[0]
    for axis, count in enumerate(_parameter(f, op, 1).tolist()):
        x = _joined(f, [x] * count, axis) if count > 1 else x
    return x if x != op.inputs[0] else f.reshape(x, f.shape(x))


def _shape_as_operand(f: Formula, op: Operator) -> int | None:
    return as_output(f, op.inputs[0], op) if is_static(f, op.outputs[0]) else None


def _select(f: Formula, op: Operator) -> int | None:
    """SELECT alone lines a vector of conditions up with the first axis."""
    if f.shape(op.inputs[0]) not in ((), f.shape(op.outputs[0])):
        return None
    return again(f, operator("SELECT_V2", op.inputs, op.outputs))


def _gather_a_run(f: Formula, op: Operator) -> int | None:
    x, positions = op.inputs[0], _parameter(f, op, 1).ravel()
    is_run = positions.size and positions[0] >= 0 and (np.diff(positions) == 1).all()
    if not is_run or op.option("batch_dims") or not is_static(f, x):
        return None
    run = f.slice(x, op.option("axis", 0), int(positions[0]), positions.size)
    return as_output(f, run, op)


def _look_up_by_gather(f: Formula, op: Operator) -> int:
    return again(f, operator("GATHER", op.inputs[::-1], op.outputs))


def _split_by_slices(f: Formula, op: Operator) -> list[int]:
    x, axis = op.inputs[0], int(_parameter(f, op, 2).item())
    ends = np.cumsum([0, *(f.shape(output)[axis] for output in op.outputs)]).tolist()
    return [f.slice(x, axis, start, end - start) for start, end in pairwise(ends)]


def _plain_slice(f: Formula, op: Operator) -> int | None:
    x, (starts, ends, steps) = op.inputs[0], (_parameter(f, op, at).tolist() for at in (1, 2, 3))
    is_odd = any(op.option(name) for name in ("ellipsis_mask", "new_axis_mask", "offset"))
    if is_odd or set(steps) != {1} or len(steps) != len(f.shape(x)) or not is_static(f, x):
        return None
    runs = []
    for axis, size in enumerate(f.shape(x)):
        opens, closes, shrinks = (
            op.option(f"{name}_mask", 0) >> axis & 1 for name in ("begin", "end", "shrink_axis")
        )
        run = range(size)[
            None if opens else starts[axis] : None if closes or shrinks else ends[axis]
        ]
        runs.append(run[:1] if shrinks else run)
    shape = tuple(map(len, runs))
    bounds = f.constant([run.start for run in runs], "int32"), f.constant(shape, "int32")
    return as_output(f, f.emit("SLICE", x, *bounds, shape=shape), op)


def _mirror_by_gather(f: Formula, op: Operator) -> int | None:
    x, is_symmetric = op.inputs[0], op.option("mode") == "SYMMETRIC"
    for axis, sides in enumerate(_parameter(f, op, 1).tolist()):
        if any(sides):
            own = np.arange(f.shape(x)[axis])
            x = f.take(x, np.pad(own, sides, "symmetric" if is_symmetric else "reflect"), axis)
    return x if x != op.inputs[0] else f.reshape(x, f.shape(x))


def _nearest_by_gather(f: Formula, op: Operator) -> int:
    x, aligns = op.inputs[0], bool(op.option("align_corners"))
    for axis, new in enumerate(_parameter(f, op, 1).ravel().tolist(), 1):
        old, less = f.shape(x)[axis], aligns and new > 1
        centres = np.arange(new, dtype=np.float32) + (0.5 if op.option("half_pixel_centers") else 0)
        places = centres * np.float32((old - less) / (new - less))
        x = f.take(x, np.minimum(np.floor(places + aligns / 2), old - 1), axis)
    return x


def _pad_first(f: Formula, op: Operator) -> int | None:
    x, sides = op.inputs[0], _parameter(f, op, 2)
    if not sides.any():
        return None
    padding = np.pad(sides, [(1, len(f.shape(x)) - len(sides) - 1), (0, 0)])
    shape = tuple((f.shape(x) + padding.sum(1)).tolist())
    padded = f.emit("PAD", x, f.constant(padding, "int32"), shape=shape)
    return again(f, replace(op, inputs=(padded, op.inputs[1], f.constant(sides * 0, "int32"))))


FORMS = by_type(
    {
        "ARG_MAX ARG_MIN": (_int32_parameter, _int32_result),
        "CONCATENATION": (_in_stages,),
        "EMBEDDING_LOOKUP": (_look_up_by_gather,),
        "GATHER": (_gather_a_run, _int32_parameter),
        "GATHER_ND PAD PADV2": (_int32_parameter,),
        "MIRROR_PAD": (_mirror_by_gather,),
        "RESIZE_NEAREST_NEIGHBOR": (_nearest_by_gather,),
        "RESHAPE": (_shape_as_operand,),
        "SELECT": (_select,),
        "SPACE_TO_BATCH_ND": (_pad_first,),
        "SPLIT_V": (_split_by_slices,),
        "STRIDED_SLICE": (_plain_slice,),
        "TILE": (_tile,),
    }
)
