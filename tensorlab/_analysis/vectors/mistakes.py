"""Telling the usual slips in a kernel from the codes that it wrote."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import permutations

import numpy as np

from tensorlab._analysis.vectors.layers import prepare
from tensorlab._analysis.vectors.replay import Replay, Values
from tensorlab._core.data import TensorData
from tensorlab._core.dims import layout_name
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, UnsupportedError
from tensorlab._core.fixed_point import ROUNDINGS
from tensorlab._core.graph import Key
from tensorlab._core.integer_layer import IntegerLayer
from tensorlab._formats import blocked
from tensorlab._formats.vectors.hex_files import WORD_BITS
from tensorlab._numerics.integer_kernels import compute

Guesses = Iterator[tuple[Array, str]]
_MOST_AXES = 5


def explain(replay: Replay, key: Key, got: Array, dumped: Values) -> str | None:
    """The one slip that gives exactly `got` for a tensor. `dumped` has what the device fed it."""
    for codes, slip in _guesses(replay, key, dumped):
        if np.array_equal(codes.reshape(-1), got.reshape(-1)):
            return slip
    return None


def _guesses(replay: Replay, key: Key, dumped: Values) -> Guesses:
    expected = replay.values[key]
    yield from _rearranged(expected)
    yield from _byte_swapped(expected.stored())
    if expected.quantization and (zero := int(expected.quantization.zero_point.flat[0])):
        centred, dtype = expected.stored().astype(np.int64) - zero, expected.dtype
        for codes in (centred.clip(*dtype.limits), centred.astype(dtype.numpy)):
            yield codes, f"only the output's zero point, {zero}, is missing"
    index = replay.entry.graph.subgraphs[key[0]].producers.get(key[1])
    if index is None:
        return
    with suppress(UnsupportedError):
        yield from _miscomputed(replay, index, dumped)
    for _, layer in replay.layers("single", {index}):
        if isinstance(layer, IntegerLayer):
            slip = "only the rounding differs: this layer and those before use single rounding"
            yield layer.arrays["output"].stored(), slip


def _rearranged(data: TensorData) -> Guesses:
    values, own = data.stored(), layout_name(data.dims)
    if values.ndim > _MOST_AXES:
        return
    # With a batch of one, many orders give the same bytes. The usual one should name them.
    usual = [(0, 3, 1, 2)] if values.ndim == 4 else []
    for axes in [*usual, *permutations(range(values.ndim))]:
        name = layout_name(tuple(data.dims[axis] for axis in axes))
        order = (
            f"{name} instead of {own}" if "?" not in own else f"the axes are in the order {axes}"
        )
        yield values.transpose(axes), f"only the layout is swapped: {order}"
    for format, blocking in blocked.BLOCKED.items():
        with suppress(ArgumentError):
            nchw = values.transpose(blocked.nchw_axes(data.dims, format))
            if not blocking.one_bit:
                yield (
                    blocked.pack_blocked(nchw, format),
                    f"only the layout is swapped: {format} instead of {own}",
                )


def _byte_swapped(values: Array) -> Guesses:
    """A line of bytes, as from `xxd -p -c 16`, cannot be told from a packed word."""
    raw = values.tobytes()
    for size in (bits // 8 for bits in WORD_BITS[1:] if bits < 16 * len(raw)):
        swapped = b"".join(raw[at : at + size][::-1] for at in range(0, len(raw), size))
        slip = f"only the byte order differs: every {size} bytes are reversed"
        yield np.frombuffer(swapped, values.dtype), slip


def _miscomputed(replay: Replay, index: int, dumped: Values) -> Guesses:
    dialect = replay.known_dialect(index)
    run = replay.run_of(index, dumped)
    layer = prepare(run, dialect)
    for rounding in [name for name in ROUNDINGS if layer.rounding]:
        codes = compute(prepare(run, dialect._replace(rounding=rounding)))
        yield codes, f"only the rounding differs: these are the values with {rounding} rounding"
    arrays = {role: data for role, data in layer.arrays.items() if role != "accumulator"}
    low, high = map(int, layer.arrays["output"].dtype.limits)
    for role in ("input", "other", "output"):
        if zero := layer.parameters.get(f"{role}_zero_point"):
            whose = "second input" if role == "other" else role
            # A kernel that drops the output's zero point may or may not move its clamp along.
            for clamp in ({}, {"output_min": low, "output_max": high}):
                parameters = {**layer.parameters, f"{role}_zero_point": 0, **clamp}
                codes = compute(replace(layer, arrays=arrays, parameters=parameters))
                yield codes, f"only the {whose}'s zero point, {zero}, is missing"
