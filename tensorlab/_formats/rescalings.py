"""How rewrites changed the units of tensors, kept in a metadata entry so that files remember it.

The entry is deflated JSON: a `version`, a table of `vectors`, and for each of the `tensors` its
subgraph, its id and its steps. A step is an action, a row of the table, and the shape that makes
that row broadcast against the tensor. Even an empty entry says that the model was rewritten, so a
tensor in the same place as one of the original need not hold the same values.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.errors import warn
from tensorlab._core.graph import Graph, Key, Metadata
from tensorlab._core.limits import MAX_RESCALING_BYTES
from tensorlab._core.storage import Box, MemoryBlob

ENTRY = "tensorlab_rescalings"
_VERSION = 1

Action = Literal["multiply", "divide", "add"]
_FORWARD = {"multiply": np.multiply, "divide": np.divide, "add": np.add}
_BACKWARD = {"multiply": np.divide, "divide": np.multiply, "add": np.subtract}


class Rescaling(NamedTuple):
    """The steps that lead from a tensor's values in the original model to its present ones."""

    steps: tuple[tuple[Action, Array], ...] = ()

    def then(self, action: Action, operand: Array) -> "Rescaling":
        """`operand` has the tensor's rank, or is a scalar."""
        return Rescaling((*self.steps, (action, np.asarray(operand, np.float32))))

    def apply(self, values: Array, box: Box | None = None) -> Array:
        """Original values in the present units. They are the whole tensor's, or a box's."""
        for action, operand in self.steps:
            values = _FORWARD[action](values, _part(operand, box))
        return values

    def undo(self, values: Array, box: Box | None = None) -> Array:
        """Present values in the original units. A channel that was multiplied by 0 gives 0."""
        for action, operand in reversed(self.steps):
            if action == "multiply":
                operand = np.where(operand == 0, np.float32(np.inf), operand)
            values = _BACKWARD[action](values, _part(operand, box))
        return values


def _part(operand: Array, box: Box | None) -> Array:
    if box is None or not operand.ndim:
        return operand
    sides = zip(box, operand.shape, strict=True)
    return operand[tuple(side if size > 1 else slice(None) for side, size in sides)]


def rescalings_of(graph: Graph) -> dict[Key, Rescaling]:
    """For the tensors that have one. A damaged entry gives a warning, and none."""
    blob = next((entry.data for entry in graph.metadata if entry.name == ENTRY), None)
    if blob is None:
        return {}
    try:
        return _decode(graph, zlib.decompressobj().decompress(blob.tobytes(), MAX_RESCALING_BYTES))
    except (zlib.error, ValueError, LookupError, TypeError) as error:
        warn(f"{graph.name} has a record of rescaled channels that cannot be used: {error}")
        return {}


def _decode(graph: Graph, text: bytes) -> dict[Key, Rescaling]:
    record, found = json.loads(text), {}
    if record["version"] != _VERSION:
        raise ValueError(f"it has version {record['version']!r}, which needs a newer tensorlab")
    vectors = [np.array(vector, np.float32) for vector in record["vectors"]]
    for number, index, steps in record["tensors"]:
        rescaling, whole = Rescaling(), graph.tensor((number, index)).shape
        if whole == (0,):  # a later edit dropped the tensor
            continue
        for action, row, shape in steps:
            fits = len(shape) in (0, len(whole)) and np.broadcast_shapes(shape, whole) == whole
            if action not in _FORWARD or not fits:
                raise ValueError(f"it does not fit tensor {index}")
            rescaling = rescaling.then(action, vectors[row].reshape(shape))
        found[number, index] = rescaling
    return found


def with_rescalings(graph: Graph, rescalings: Mapping[Key, Rescaling]) -> Graph:
    rows: dict[bytes, int] = {}
    tensors = [
        [*key, [[a, rows.setdefault(v.tobytes(), len(rows)), v.shape] for a, v in each.steps]]
        for key, each in sorted(rescalings.items())
    ]
    # float32's own shortest spelling is half as long as that of the same number in float64.
    vectors = [np.frombuffer(row, np.float32).astype(str).astype(float).tolist() for row in rows]
    record = {"version": _VERSION, "vectors": vectors, "tensors": tensors}
    blob = MemoryBlob(zlib.compress(json.dumps(record, separators=(",", ":")).encode(), 9))
    others = tuple(entry for entry in graph.metadata if entry.name != ENTRY)
    return replace(graph, metadata=(*others, Metadata(ENTRY, blob)))
