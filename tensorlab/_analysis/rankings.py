"""Results that are ranked lists, such as a detector's boxes, whose order says nothing.

Two scores that are nearly equal swap places at the least error. So the rows of the two sides are
paired by likeness before they are measured.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Graph, Key, Subgraph
from tensorlab._core.storage import ArrayValues

DETECTION = "CUSTOM:TFLite_Detection_PostProcess"
MAX_ROWS = 4096
"""Pairing takes the square of this in memory. Longer lists are compared in their order."""

# For each operator that ranks: how many of its outputs are lists, and the axis of their rows.
_RANKINGS = {
    "TOPK_V2": (2, -1),
    "NON_MAX_SUPPRESSION_V4": (1, 0),
    "NON_MAX_SUPPRESSION_V5": (2, 0),
    DETECTION: (3, 1),
}

K = TypeVar("K", Key, int)


class RankedTensor(NamedTuple):
    ranking: int
    """The operator that decided the order."""
    axis: int
    operator: str

    @property
    def note(self) -> str:
        return f"the rows that {self.operator} ranked were matched by likeness, not by their order"


def ranked_tensors(graph: Graph, number: int) -> dict[Key, RankedTensor]:
    """What a ranking operator writes, and all that is computed from that and keeps its rows."""
    subgraph, found = graph.subgraphs[number], dict[int, RankedTensor]()
    for at, op in enumerate(subgraph.operators):
        if op.label in _RANKINGS:
            count, axis = _RANKINGS[op.label]
            lists = (i for i in op.outputs[:count] if subgraph.has(i))
            found |= {
                i: RankedTensor(
                    at, axis if axis >= 0 else len(subgraph.tensors[i].shape) - 1, op.label
                )
                for i in lists
            }
        elif sources := [index for index in op.inputs if index in found]:
            source = max(sources, key=found.__getitem__)
            for index in filter(subgraph.has, op.outputs):
                if (kept := _row_axis(subgraph, source, found[source].axis, index)) is not None:
                    found[index] = found[source]._replace(axis=kept)
    return {
        (number, index): ranked
        for index, ranked in found.items()
        if ranked.axis >= 0
        and math.prod(subgraph.tensors[index].shape[ranked.axis :][:1]) <= MAX_ROWS
    }


def ranked_outputs(graph: Graph, outputs: Sequence[Key]) -> dict[int, RankedTensor]:
    """Those that are ranked lists, by their position."""
    ranked = ranked_tensors(graph, outputs[0][0])
    return {at: ranked[key] for at, key in enumerate(outputs) if key in ranked}


def in_matching_order(
    ranked: Mapping[int, RankedTensor], reference: Sequence[TensorData], other: Sequence[TensorData]
) -> Sequence[TensorData]:
    """`with_rows_matched` for lists of outputs."""
    if not ranked:
        return other
    sides = dict(enumerate(reference)), dict(enumerate(other))
    return list(with_rows_matched(ranked, ranked, *sides).values())


def _row_axis(subgraph: Subgraph, source: int, axis: int, output: int) -> int | None:
    before, after = subgraph.tensors[source].shape, subgraph.tensors[output].shape
    if before == after:
        return axis
    if axis >= len(before):
        return None
    fitting = [at for at, size in enumerate(after) if size == before[axis] > 1]
    same_lists = [at for at in fitting if math.prod(after[:at]) == math.prod(before[:axis])]
    return next(iter(same_lists or fitting), None)


def with_rows_matched(
    ranked: Mapping[K, RankedTensor],
    outputs: Collection[K],
    reference: Mapping[K, TensorData],
    other: Mapping[K, TensorData],
) -> dict[K, TensorData]:
    """`other`, with the rows of its ranked tensors in the order of the reference's likest ones."""
    result = dict(other)
    groups: dict[tuple[int, int, int], dict[K, int]] = {}
    for key in ranked.keys() & reference.keys() & other.keys():
        (ranking, axis, _), shape = ranked[key], reference[key].shape
        if (
            shape == other[key].shape
            and axis < len(shape)
            and reference[key].count
            and shape[axis] <= MAX_ROWS
        ):
            groups.setdefault((ranking, math.prod(shape[:axis]), shape[axis]), {})[key] = axis
    for (_, lists, rows), axes in groups.items():
        telling = sorted([key for key in axes if key in outputs] or axes)
        costs = sum(_distances(reference[key], other[key], lists, rows) for key in telling)
        order = np.array([_pair_rows(cost) for cost in np.asarray(costs)])[..., None]
        for key in axes:
            data = other[key]
            moved = np.take_along_axis(data.stored().reshape(lists, rows, -1), order, 1)
            result[key] = replace(data, values=ArrayValues(moved.reshape(data.shape)))
    return result


def _distances(reference: TensorData, other: TensorData, lists: int, rows: int) -> Array:
    """Between each row of one and each of the other, with every column weighing about the same."""
    a, b = (
        np.nan_to_num(d.real(dtype=np.float64), posinf=0, neginf=0).reshape(lists, rows, -1)
        for d in (reference, other)
    )
    if reference.dtype.kind == "int" and reference.quantization is None:  # indices or classes
        unequal = (a[:, :, None, at] != b[:, None, :, at] for at in range(a.shape[2]))
        return np.asarray(4.0 * sum(unequal))
    spread = a.std(1, keepdims=True)
    a, b = (side / np.where(spread > 0, spread, 1) for side in (a, b))
    squares = np.square(a).sum(2)[:, :, None] + np.square(b).sum(2)[:, None]
    return np.asarray(squares - 2 * a @ b.transpose(0, 2, 1))


def _pair_rows(costs: Array) -> Array:
    """For each row of the reference, one of the other side's. The closest pairs go first."""
    order = np.empty(len(costs), int)
    ours, theirs = np.arange(len(costs)), np.arange(len(costs))
    # Among equal rows, such as a detector's padding, the nearest in rank is taken.
    costs = costs + 1e-9 * np.abs(ours[:, None] - theirs)
    while ours.size:
        best = costs.argmin(1)
        mutual = costs.argmin(0)[best] == np.arange(len(ours))
        order[ours[mutual]] = theirs[best[mutual]]
        left = np.delete(np.arange(len(theirs)), best[mutual])
        ours, theirs, costs = ours[~mutual], theirs[left], costs[~mutual][:, left]
    return order
