"""The places where values cross between us and LiteRT."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dims import unnamed
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError
from tensorlab._core.graph import Graph, Key
from tensorlab._core.keys import mention
from tensorlab._core.quantization import Quantization, dequantize, parameters_at
from tensorlab._core.rearrange import permute
from tensorlab._core.schemes import Scheme
from tensorlab._core.storage import ArrayValues, Box
from tensorlab._formats.constants import load
from tensorlab._formats.grids import grid_of
from tensorlab._numerics.arithmetic import round_away
from tensorlab._numerics.tensor import quantize
from tensorlab._ops.entry import Entry
from tensorlab._ops.inference import dims_of
from tensorlab._runtime.simulation import activation_grid, mx_axis

_UNDER_HALF = np.nextafter(np.float32(0.5), np.float32(0))
"""Adding a whole half would round the largest float below 0.5 up to 1."""


class Port:
    """An input or a result. A simulation holds real values where the model has codes."""

    def __init__(self, graph: Graph, key: Key) -> None:
        self.key = key
        self._graph = graph
        self._tensor = graph.tensor(key)
        self._dims = dims_of(graph, key)
        self._grid = grid_of(graph, key)

    def send(self, array: Array, is_simulated: bool) -> Array:
        if self._grid is None:
            return array
        if array.dtype.kind == "f":
            if np.isnan(array).any():
                raise ArgumentError(f"{mention(self._graph, self.key)} has no code for NaN")
            array = self._codes(array)
        return dequantize(array, self._grid, _whole(array), np.float32) if is_simulated else array

    def receive(self, array: Array, is_simulated: bool, notes: Mapping[str, str]) -> TensorData:
        dtype = self._tensor.dtype
        if dtype.kind == "mx":
            return replace(self._as_mx(array), target=self._graph.target, notes=notes)
        if is_simulated and self._grid is not None:
            array = self._codes(array)
        return TensorData(
            self._tensor.name,
            dtype,
            array.shape,
            self._dims if len(self._dims) == array.ndim else unnamed(array.ndim),
            ArrayValues(array.astype(dtype.numpy, copy=False)),
            self._grid,
            self._graph.target,
            notes,
        )

    def _as_mx(self, real: Array) -> TensorData:
        """The values are on their grid already, so this only finds its scales again."""
        order = list(range(real.ndim))
        axis = mx_axis(self._graph, self.key)
        order[axis], order[-1] = order[-1], order[axis]
        data = permute(TensorData.of(real, self._tensor.name, dims=self._dims), order)
        scheme = Scheme(self._tensor.dtype.name)
        return permute(quantize(data, scheme, self._graph.target, eager=True), order)

    def _codes(self, real: Array) -> Array:
        """The nearest codes; halves go away from zero, in both toolchains."""
        scale, zero_point, _ = parameters_at(self._usable_grid, _whole(real))
        dtype = self._tensor.dtype
        with np.errstate(all="ignore"):
            steps = np.asarray(real / scale)
            if dtype.bits > 16 or steps.dtype != np.float32:
                steps = round_away(steps)
            else:  # the same in place, and several times faster
                steps += np.copysign(_UNDER_HALF, steps)
                np.trunc(steps, out=steps)
            steps += zero_point.astype(steps.dtype)
            return np.asarray(np.clip(steps, *dtype.limits, out=steps), dtype.numpy)

    @cached_property
    def _usable_grid(self) -> Quantization:
        grid = activation_grid(self._graph, self.key)
        assert grid is not None
        return grid


def _whole(array: Array) -> Box:
    return tuple(slice(0, size) for size in array.shape)


def known_value(entry: Entry, key: Key) -> TensorData | None:
    """The value of a constant, or of its dense or dequantized form: lazy, and needing no run."""
    graph, (number, index) = entry.graph, key
    subgraph, tensor = graph.subgraphs[number], graph.tensor(key)
    if index not in subgraph.producers:
        is_fixed = tensor.is_constant and key not in entry.inputs and not tensor.is_variable
        return load(graph, key) if is_fixed else None
    at = subgraph.producers[index]
    op = subgraph.operators[at]
    if op.type not in ("DEQUANTIZE", "DENSIFY") or not subgraph.has(op.input(0)):
        return None
    if subgraph.producers.get(op.inputs[0], -1) >= at:  # a damaged graph may run in a circle
        return None
    source = known_value(entry, (number, op.inputs[0]))
    if source is None:
        return None
    return replace(
        source if op.type == "DENSIFY" else source.dequantized(np.float32), name=tensor.name
    )
