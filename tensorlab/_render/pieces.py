"""Parts of a tensor that know where they lie, so that one drawing routine serves both the whole
tensor and a sample of it."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.storage import Box, box_span, boxes

Region = tuple[slice, ...]
"""A slice with explicit bounds for every axis. Unlike a `Box`, it need not be one run."""

Positions = tuple[Array, ...]
"""For every axis, the ascending indices that a piece covers."""

_RUNS = 32


class Patch(NamedTuple):
    positions: Positions
    layers: tuple[Array, ...]
    """The real values there, of each tensor that was asked for."""


def whole(shape: Sequence[int]) -> Region:
    return tuple(slice(0, size) for size in shape)


def span_of(region: Region, shape: Sequence[int]) -> tuple[int, int]:
    """The shortest run of the flattened tensor that holds a region."""
    first, _ = box_span(tuple(slice(part.start, part.start + 1) for part in region), shape)
    _, last = box_span(tuple(slice(part.stop - 1, part.stop) for part in region), shape)
    return first, last


def covering(shape: Sequence[int], region: Region) -> Iterator[Box]:
    """Cache-sized boxes that together hold a region."""
    for box in boxes(shape, between=span_of(region, shape)):
        if all(a.start < b.stop and b.start < a.stop for a, b in zip(box, region, strict=True)):
            yield box


def piece_at(tensors: Sequence[TensorData], box: Box) -> Patch:
    positions = tuple(np.arange(part.start, part.stop) for part in box)
    return Patch(positions, tuple(tensor.real(box) for tensor in tensors))


def sample(
    data: TensorData, limit: int, region: Region | None = None, runs: int = _RUNS
) -> tuple[TensorData, Positions]:
    """About `limit` real values from evenly spaced places in a region, and where they came from.

    Only leading axes are thinned. Rows stay whole, so the scales of their channels and blocks are
    the ones that the whole tensor would get.
    """
    if not data.shape or not data.count:
        return data.dequantized(), tuple(np.arange(size) for size in data.shape)
    parts = _thin(data.shape, region or whole(data.shape), limit, runs)
    positions = tuple(np.concatenate([np.arange(p.start, p.stop) for p in axis]) for axis in parts)
    values = np.concatenate([data.real(box).reshape(-1) for box in product(*parts)])
    values = values.reshape([len(axis) for axis in positions])
    taken = TensorData.of(values, data.name, dims=data.dims)
    return taken, positions


def _thin(shape: Sequence[int], region: Region, limit: int, runs: int) -> list[list[slice]]:
    """The slices to take along each axis; any choice of one per axis is a box."""
    start, size, row = region[0].start, region[0].stop - region[0].start, math.prod(shape[1:])
    if row > limit:
        taken = _spread(start, size, min(size, 4), 1)
        return [taken, *_thin(shape[1:], region[1:], max(1, limit // len(taken)), runs)]
    rows = limit // row
    if rows >= size:
        taken = [region[0]]
    else:
        taken = _spread(start, size, min(rows, runs), rows // min(rows, runs))
    return [taken, *([part] for part in whole(shape[1:]))]


def _spread(start: int, size: int, count: int, length: int) -> list[slice]:
    firsts = (start + step * size // count for step in range(count))
    return [slice(first, first + length) for first in firsts]
