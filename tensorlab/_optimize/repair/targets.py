"""What each float layer gave at some of its positions, and how much the model's output cared."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorlab._analysis.calibration.ranges import read_ranges
from tensorlab._analysis.gradients import Backward, Gradients
from tensorlab._core.dtypes import Array
from tensorlab._core.editing import operator
from tensorlab._core.graph import ABSENT, Graph
from tensorlab._numerics.derivatives import before_activation
from tensorlab._numerics.windows import PatchLayer
from tensorlab._optimize.repair.candidate import Recipe
from tensorlab._optimize.repair.shelf import Shelf
from tensorlab._passes.editor import Editor, Layer
from tensorlab._runtime.samples import Sample

_EXAMPLES_PER_INPUT = 16
_MIN_EXAMPLES = 4096
_MAX_VALUES = 1 << 25
"""In all examples of one layer, which are in memory together."""


class Wanted(NamedTuple):
    """One sample's part of a layer's examples. Arrays are as in `Examples`."""

    shape: tuple[int, ...]
    positions: Array
    targets: Array
    """Before the fused activation."""
    importance: Array


class FloatLayer:
    def __init__(self, editor: Editor, layer: Layer) -> None:
        self.op, (self.source, weight, bias) = layer.node.op, layer.operands
        self.weight = editor.data(weight).real()
        self._bias = None if bias == ABSENT else editor.data(bias).real()

    def sampled(
        self, run: Backward, gradient: Array, samples: int, rng: np.random.Generator
    ) -> Wanted:
        source, result = run.values[self.source], run.values[self.op.outputs[0]]
        layer = PatchLayer(self.op, self.weight.shape, source.shape, result.shape)
        matrices, count = layer.matrices(self.weight), len(layer.taps)
        groups, outputs, width = matrices.shape
        most = _MAX_VALUES // (groups * (width + 2 * outputs))
        share = math.ceil(min(max(_MIN_EXAMPLES, _EXAMPLES_PER_INPUT * width), most + 1) / samples)
        positions = np.sort(rng.choice(count, min(share, count), replace=False))
        targets = matrices @ layer.columns(layer.patches(source, positions))
        if self._bias is not None:
            targets += self._bias.reshape(groups, outputs, 1)
        result, gradient = (each.reshape(count, -1)[positions] for each in (result, gradient))
        importance = layer.columns(before_activation(self.op, result, gradient)) ** 2
        importance /= importance.mean() or 1  # or a few doubtful samples would outweigh the rest
        return Wanted(run.values[self.op.outputs[0]].shape, positions, targets, importance)


class Targets(Shelf[Wanted]):
    """By the layer's output. The more samples there are, the fewer positions each gives."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self._graph = _with_clipping(recipe)
        editor = Editor(self._graph)
        self.layers = {
            layer.node.op.outputs[0]: FloatLayer(editor, layer)
            for layer in editor.layers()
            if not editor.is_constant(layer.operands[0])
        }

    def gather(self, samples: Iterable[Sample], count: int, weights: Mapping[int, float]) -> None:
        rng = np.random.default_rng(0)
        with Gradients(self._graph, weights) as gradients:
            for run in map(gradients, samples):
                for index, gradient in run.gradients:
                    if index in self.layers and gradient.size:
                        self.append(index, self.layers[index].sampled(run, gradient, count, rng))


def _with_clipping(recipe: Recipe) -> Graph:
    """The float model, clipping where ranges were narrowed.

    That clipping costs the output little, but it is by far the largest error that a layer sees, and
    a fit that chased it would spoil the values that matter.
    """
    editor, ranges = Editor(recipe.source), read_ranges(recipe.source, recipe.options.ranges)
    narrowed, clipped = {c.id for c in recipe.changes if c.action == "narrowed"}, dict[int, int]()
    for node in editor.nodes():
        for index in sorted(narrowed.intersection(node.op.inputs) - clipped.keys()):
            clipped[index] = index
            for kind, end in zip(("MAXIMUM", "MINIMUM"), ranges[0, index], strict=False):
                if end:  # a range that ends at 0 has nothing beyond it that its readers see
                    operands = clipped[index], editor.constant(end)
                    clipped[index] = editor.add(editor.tensors[index])
                    editor.insert(operator(kind, operands, [clipped[index]]), node)
        inputs = tuple(clipped.get(index, index) for index in node.op.inputs)
        editor.replace(node, replace(node.op, inputs=inputs))
    return editor.finish()
