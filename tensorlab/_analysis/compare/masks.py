"""Attention masks, whose depth means nothing: quantizers make them just deep enough."""

from dataclasses import replace

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Graph, Key
from tensorlab._core.storage import ArrayValues
from tensorlab._passes.integer.finite_masks import HUGE
from tensorlab._passes.integer.masks import PASS_MASK


def softmax_inputs(graph: Graph) -> frozenset[Key]:
    """What each SOFTMAX reads, and the tensors that this is only a rearrangement of."""
    found = set()
    for number, subgraph in enumerate(graph.subgraphs):
        wanted: set[int] = set()
        for op in reversed(subgraph.operators):
            if op.type == "SOFTMAX" or (op.type in PASS_MASK and wanted.intersection(op.outputs)):
                wanted.add(op.input(0))
        found |= {(number, index) for index in wanted}
    return frozenset(found)


def without_mask(*sides: TensorData) -> list[TensorData]:
    """Zeros where some side has a mask, and every side is below all of its own scores."""
    reals = [side.real(dtype=np.float32) for side in sides]
    hidden = np.logical_or.reduce([real <= -HUGE / 2 for real in reals])  # scores add to a mask
    if hidden.all() or not hidden.any():
        return list(sides)
    below = [real < real.min(where=~hidden, initial=np.inf) for real in reals]
    agreed = hidden & np.logical_and.reduce(below)
    return [_zeroed(side, agreed) for side in sides]


def _zeroed(data: TensorData, places: Array) -> TensorData:
    q = data.quantization
    if q is not None and q.granularity != "tensor":
        data, q = data.dequantized(np.float32), None
    stored = np.where(places, q.zero_point if q else 0, data.stored())
    return replace(data, values=ArrayValues(stored.astype(data.dtype.numpy)))
