"""Which constants were learned, and may be replaced, and which decide what a model does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError
from tensorlab._core.graph import Graph, Key, Operator, Role, Subgraph, Tensor
from tensorlab._core.keys import mention
from tensorlab._core.storage import boxes
from tensorlab._formats.packings import as_stored_if_held
from tensorlab._formats.recipes.stored import holding, stored_count, stored_values
from tensorlab._ops.inference import final_uses, role_of
from tensorlab._ops.operators import rule_of

# Their constants are exponents, limits and thresholds, or must stay positive.
_DECISIVE = """POW SQRT RSQRT LOG MAXIMUM MINIMUM FLOOR_DIV FLOOR_MOD SELECT SELECT_V2 IF WHERE
    EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"""


class FillerChoice(NamedTuple):
    generated: bool
    reason: str
    values: Array | None = None
    """Explicit stored values to use instead of the model's."""


def default_choice(graph: Graph, key: Key) -> FillerChoice:
    role = role_of(graph, key)
    if reason := obstacle(graph.tensor(key)) or _reason_to_keep(graph, key, role):
        return FillerChoice(False, reason)
    return FillerChoice(
        True, f"a {role}" if role in ("weight", "bias") else "an operand that looks learned"
    )


def obstacle(tensor: Tensor) -> str | None:
    """Why no random values can be made for a constant."""
    if tensor.dtype.kind not in ("float", "int", "ggml"):
        return f"{tensor.dtype} values have no mean and spread"
    return None if stored_values(tensor) else "its bytes cannot be decoded"


def _reason_to_keep(graph: Graph, key: Key, role: Role) -> str | None:
    tensor, subgraph = graph.tensor(key), graph.subgraphs[key[0]]
    if role == "scales":
        return "the block parameters of another tensor"
    uses = [(subgraph.operators[at], position) for at, position in final_uses(subgraph, key[1])]
    for op, position in uses:
        if rule_of(op).operand(position).role == "parameter":
            return f"a parameter of {op.label}"
    if _holds_indices(tensor, role, [op for op, _ in uses]):
        return "plain integers, such as sizes or indices"
    if role in ("weight", "bias"):
        return None
    if decisive := next((op for op, _ in uses if _is_decisive(op, subgraph)), None):
        return f"decides what {decisive.label} does"
    return _pattern(tensor)


def _holds_indices(tensor: Tensor, role: Role, users: list[Operator]) -> bool:
    if tensor.dtype.kind != "int" or role == "bias":
        return False
    if role == "weight" and any(op.type.startswith("BCQ_") for op in users):
        return False  # bits packed into int32
    if tensor.dtype.bits > 16:
        return True
    has_scales = tensor.quant and (tensor.quant.scale is not None or tensor.quant.details)
    looked_up = any(op.type in ("GATHER", "EMBEDDING_LOOKUP") for op in users)
    codes = (role == "weight" and not looked_up) or any(op.type == "CAST" for op in users)
    return not (has_scales or codes)


def _is_decisive(op: Operator, subgraph: Subgraph) -> bool:
    if op.type == "CAST":  # to integers, which will be indices or sizes
        return any(
            subgraph.has(t) and subgraph.tensors[t].dtype.kind != "float" for t in op.outputs
        )
    return op.type in _DECISIVE.split()


def _pattern(tensor: Tensor) -> str | None:
    """Learned values vary. Epsilons, factors and masks do not."""
    data = stored_values(tensor)
    assert data
    seen: set[float] = set()
    for box in boxes(data.shape):
        seen.update(np.unique(data.stored(box))[:3].tolist())
        if len(seen) > 2:
            return None
    return "one value, such as an epsilon or a factor" if len(seen) < 2 else "a mask of two values"


def checked_values(graph: Graph, key: Key, given: object) -> Array:
    """`given` as the stored values of a constant, if they fit it."""
    tensor = graph.tensor(key)
    dtype, count, subject = tensor.dtype, stored_count(tensor), mention(graph, key)
    try:
        array = np.asarray(given, object if dtype.kind == "string" else None)
    except ValueError:
        raise ArgumentError(f"the values for {subject} have rows of different lengths") from None
    if array.ndim > 1 and array.shape != tensor.shape:
        raise ArgumentError(f"{subject} has the shape {tensor.shape}, and the values {array.shape}")
    if (array := array.flatten()).size != count:
        raise ArgumentError(f"{subject} holds {count} values, but {array.size} were given")
    if dtype.kind == "string" and all(isinstance(item, str | bytes) for item in array):
        return np.array([t.encode() if isinstance(t, str) else t for t in array], object)
    accepted = {"float": "biuf", "int": "biuf", "bool": "biu", "complex": "biufc"}
    if array.dtype.kind not in accepted.get(dtype.kind, ""):
        raise ArgumentError(f"{subject} holds {dtype}, and cannot take {array.dtype} values")
    if (stored := as_stored_if_held(array, dtype)) is not None:
        return stored
    low, high = dtype.limits
    wanted = f"whole numbers from {low} to {high}" if dtype.kind == "int" else "values in its range"
    raise ArgumentError(f"{subject} holds {dtype}: give {wanted}")


def with_given_values(graph: Graph, choices: Mapping[Key, FillerChoice]) -> Graph:
    """The graph with the explicit values that the user chose."""
    tensors = {}
    for key, choice in choices.items():
        if choice.values is not None:
            tensor = graph.tensor(key)
            data = TensorData.of(choice.values, tensor.name, dtype=tensor.dtype)
            tensors[key] = holding(replace(tensor, compression=0, damage=None), data)
    return with_tensors(graph, tensors)


def with_tensors(graph: Graph, tensors: Mapping[Key, Tensor]) -> Graph:
    subgraphs = tuple(
        replace(s, tensors=tuple(tensors.get((n, i), old) for i, old in enumerate(s.tensors)))
        for n, s in enumerate(graph.subgraphs)
    )
    return replace(graph, subgraphs=subgraphs)
