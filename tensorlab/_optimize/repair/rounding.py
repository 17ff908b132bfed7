"""What rounding each tensor would add to the outputs' noise, estimated from gradients."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Self

import numpy as np

from tensorlab._analysis.gradients import Backward, Gradients
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Operator
from tensorlab._core.schemes import Scheme
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._numerics.derivatives import before_activation
from tensorlab._numerics.windows import PatchLayer
from tensorlab._ops.operators import rule_of
from tensorlab._optimize.repair.search import Search
from tensorlab._passes.editor import Editor, Layer
from tensorlab._runtime.loop import reduce_samples

Shape = tuple[int, ...]

_SAMPLES = 32
_PATCH_VALUES = 1 << 22
_EXACT = 1e-4
"""An error under this part of a step is float32's own."""


class RoundingNoise:
    """The reducer. Noise is a share of the outputs' energy, as in `noise_of`."""

    def __init__(
        self,
        grids: Mapping[int, Sequence[TensorGrid]],
        layers: Mapping[int, tuple[Operator, Shape]],
    ) -> None:
        """`layers` has each layer's operator and the shape of its weight, by its output."""
        self._grids, self._layers, self._count = grids, layers, 0
        self._sums: dict[tuple[object, ...], Array] = defaultdict(partial(np.zeros, ()))

    def add(self, run: Backward) -> None:
        self._count += 1
        for index, gradient in run.gradients:
            values = run.values[index]
            for grid in set(self._grids.get(index, ())):
                self._add((index, grid), _rounding_effect(values, gradient, grid))
            if index in self._layers and gradient.size:
                self._add((index,), _weight_energies(*self._layers[index], run.values, gradient))
        for edge, energy in run.by_reader.items():
            self._add(edge, energy)

    def empty(self) -> Self:
        return type(self)(self._grids, self._layers)

    def merge(self, later: Self) -> None:
        self._count += later._count
        for key, value in later._sums.items():
            self._add(key, value)

    def of_activation(self, index: int, grid: TensorGrid) -> float:
        return float(self._sums[index, grid]) / self._count

    def of_weight(self, editor: Editor, layer: Layer, scheme: Scheme) -> float:
        weight, axis = editor.data(layer.operands[1]).real(), layer.weight_axis("O")
        reach = np.abs(weight).max(tuple(a for a in range(weight.ndim) if a != axis), initial=0)
        reach = reach if scheme.granularity == "channel" else reach.max(initial=0)
        steps = reach / (2 ** (int(scheme.dtype.lstrip("uint")) - 1) - 1)
        return float((self._sums[layer.node.op.outputs[0],] * steps**2).sum()) / 12 / self._count

    def shares(self, index: int, readers: Sequence[int]) -> list[float]:
        """How much of a tensor's effect goes through each reader, which its output stands for."""
        energies = np.array([self._sums[index, reader] for reader in readers], float)
        if not 0 < energies.sum() < np.inf:
            energies = np.ones(len(readers))
        return list(energies / energies.sum())

    def _add(self, key: tuple[object, ...], value: Array | float) -> None:
        self._sums[key] = self._sums[key] + value


def measure_rounding(
    search: Search, editor: Editor, grids: Mapping[int, Sequence[TensorGrid]]
) -> RoundingNoise:
    """For these grids of the editor's activations, and for the weights of all its layers."""
    layers = {
        layer.node.op.outputs[0]: (layer.node.op, editor.shape(layer.operands[1]))
        for layer in editor.layers()
        if not editor.is_constant(layer.operands[0])
    }
    weights = search.judge.weights
    scaled = {index: weight / len(weights) ** 0.5 for index, weight in weights.items()}
    samples = search.learning[:: -(-len(search.learning) // _SAMPLES)]
    executor = search.current.recipe.options.executor
    job = RoundingNoise(grids, layers), "Pricing roundings", len(samples), executor
    return reduce_samples(partial(Gradients, weights=scaled), [editor.graph], samples, *job)


def _rounding_effect(values: Array, gradient: Array, grid: TensorGrid) -> float:
    """A 16-bit grid will be made to span the tensor's extremes, so it clips nothing."""
    low, high = (code - grid.zero_point for code in grid.dtype.limits)
    with np.errstate(all="ignore"):
        steps = values.ravel() / np.float32(grid.scale)
        errors = (steps.clip(low, high) if grid.dtype.bits == 8 else steps).round() - steps
        matters = (np.abs(errors) > _EXACT) & (gradient.ravel() != 0)
        effects = np.where(matters, errors * gradient.ravel(), 0)
        # Errors that lean one way add up, which one draw of signs measures only roughly.
        mean = (float(effects.sum()) ** 2 + float(effects @ effects)) / 2 * grid.scale**2
    return mean if mean < 1 else 1.0  # a gradient says nothing of so large an error


def _weight_energies(
    op: Operator, weight: Shape, values: Mapping[int, Array], gradient: Array
) -> Array:
    """For each output channel, the sum of squares of its weights' gradients."""
    affine = rule_of(op).affine
    assert affine
    source, result = values[op.inputs[affine[0]]], values[op.outputs[0]]
    layer = PatchLayer(op, weight, source.shape, result.shape)
    count, taps = layer.taps.shape
    rows = before_activation(op, result, gradient).reshape(count, -1)
    pieces = np.array_split(np.arange(count), min(count, source.size * taps // _PATCH_VALUES + 1))
    total = sum(
        layer.columns(rows[piece]) @ layer.columns(layer.patches(source, piece)).mT
        for piece in pieces
    )
    return np.asarray(np.einsum("gow,gow->go", total, total), float).ravel()
