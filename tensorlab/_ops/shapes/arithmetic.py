"""The values of the operators that models compute shapes with, in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._ops.operators import by_type, fused_activation
from tensorlab._ops.shapes.moves import strided_index
from tensorlab._ops.shapes.operands import Operands

Evaluator = Callable[[Operands, tuple[int, ...]], Any]
"""Gets the shape of the first output. Gives the values of all, in order, in any shape."""

READ_ONLY_SHAPES = frozenset({"SHAPE", "RANK", "ZEROS_LIKE"})
"""The operators whose results do not depend on their input's values."""

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ABS": np.abs, "ADD": np.add, "CEIL": np.ceil, "EQUAL": np.equal, "FLOOR": np.floor,
    "FLOOR_DIV": np.floor_divide, "FLOOR_MOD": np.mod, "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal, "LESS": np.less, "LESS_EQUAL": np.less_equal,
    "LOGICAL_AND": np.logical_and, "LOGICAL_NOT": np.logical_not, "LOGICAL_OR": np.logical_or,
    "MAXIMUM": np.maximum, "MINIMUM": np.minimum, "MUL": np.multiply, "NEG": np.negative,
    "NOT_EQUAL": np.not_equal, "POW": np.power, "ROUND": np.rint, "SELECT_V2": np.where,
    "SQRT": np.sqrt, "SQUARE": np.square, "SUB": np.subtract, "TILE": np.tile,
    "TRANSPOSE": np.transpose, "BROADCAST_TO": np.broadcast_to,
    "ADD_N": lambda *terms: sum(terms),
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "DIV": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "SELECT": lambda chosen, a, b: np.where(chosen.T, a.T, b.T).T,
    "REVERSE_V2": lambda x, axes: np.flip(x, tuple(axes.flat)),
    "BROADCAST_ARGS": lambda a, b: np.broadcast_shapes(tuple(a), tuple(b)),
}  # fmt: skip
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "SUM": np.sum, "REDUCE_PROD": np.prod, "REDUCE_MAX": np.max, "REDUCE_MIN": np.min,
    "REDUCE_ALL": np.all, "REDUCE_ANY": np.any,
}  # fmt: skip


def _arrays(call: Operands) -> list[Array]:
    return [call.read(position) for position in range(len(call.inputs))]


def _axis(call: Operands) -> int:
    return int(call.op.option("axis", 0))


def _reduce(call: Operands, shape: tuple[int, ...]) -> Any:
    x = call.read(0)
    axes = {axis % x.ndim for axis in call.integers(1) if x.ndim}
    return _REDUCTIONS[call.op.type](x, tuple(axes))


def _slice(call: Operands, shape: tuple[int, ...]) -> Any:
    spans = zip(call.integers(1), shape, strict=True)
    return call.read(0)[tuple(slice(start, start + size) for start, size in spans)]


_ROWS: dict[str, Evaluator] = {
    " ".join(_FUNCTIONS): lambda call, _: _FUNCTIONS[call.op.type](*_arrays(call)),
    " ".join(_REDUCTIONS): _reduce,
    "SHAPE": lambda call, _: call.shape(0),
    "RANK": lambda call, _: len(call.shape(0)),
    "ZEROS_LIKE": lambda _, shape: np.zeros(shape),
    "CAST EXPAND_DIMS RESHAPE SQUEEZE": lambda call, _: call.read(0),
    "CONCATENATION": lambda call, _: np.concatenate(_arrays(call), _axis(call)),
    "PACK": lambda call, _: np.stack(_arrays(call), _axis(call)),
    "UNPACK": lambda call, _: np.moveaxis(call.read(0), _axis(call), 0),
    "SPLIT": lambda call, _: np.split(call.read(1), len(call.op.outputs), *call.integers(0)),
    "SPLIT_V": lambda call, _: call.read(0) if call.read(0).ndim == 1 else None,
    "SLICE": _slice,
    "STRIDED_SLICE": lambda call, _: call.read(0)[strided_index(call)],
    "GATHER": lambda call, _: np.take(call.read(0), call.read(1), _axis(call)),
    "FILL": lambda call, shape: np.full(shape, call.read(1).item()),
    "RANGE": lambda call, shape: call.read(0) + call.read(2) * np.arange(*shape),
}
_EVALUATORS = by_type(_ROWS)


def can_evaluate(call: Operands) -> bool:
    is_plain = fused_activation(call.op) == "NONE" and not call.op.option("batch_dims")
    return is_plain and call.op.type in _EVALUATORS


def evaluate(call: Operands, shapes: list[tuple[int, ...]]) -> list[Array] | None:
    """The outputs, which have these shapes. None if the operator would fail on its values."""
    try:
        with np.errstate(all="raise", under="ignore"):
            found = _EVALUATORS[call.op.type](call, shapes[0])
        if found is None:
            return None
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
        parts = np.split(np.ravel(found), ends[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return None
