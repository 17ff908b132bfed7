"""What a layer's weight is multiplied by: its inputs as rows, and their second moments."""

import math
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import FLOAT32, Array
from tensorlab._core.graph import Key
from tensorlab._numerics.gptq import HessianTile
from tensorlab._passes.constants import Constant

MAX_COLUMNS = 3072
"""A wider weight is compensated in runs of columns, since a Hessian grows with their square."""

_ROWS_AT_ONCE = 256
_PATCH_VALUES = 1 << 22


class Window(NamedTuple):
    """How a convolution slides; each pair is for height and width."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    is_padded: bool


class LayerInput(NamedTuple):
    """An activation as a layer reads it. Layers with equal inputs share a Hessian."""

    source: int
    depth: int
    """The values that a weight's row takes from one position."""
    groups: int = 1
    window: Window | None = None

    @property
    def width(self) -> int:
        return self.depth * (math.prod(self.window.size) if self.window else 1)

    @property
    def spans(self) -> list[slice]:
        count = math.ceil(self.width / MAX_COLUMNS)
        return [
            slice(*ends) for ends in pairwise(self.width * n // count for n in range(count + 1))
        ]

    @property
    def sizes(self) -> list[int]:
        return [span.stop - span.start for span in self.spans]

    @property
    def nbytes(self) -> int:
        """The memory that gathering its moments takes."""
        return 4 * self.groups * (sum(n * n for n in self.sizes) + _ROWS_AT_ONCE * self.width)


def layer_inputs(const: Constant) -> list[LayerInput]:
    """The inputs of the fully connected layers and convolutions whose weight this is."""
    tensors, shape = const.graph.subgraphs[const.key[0]].tensors, const.tensor.shape
    inputs = []
    for op, operand in const.layers:
        source = tensors[op.inputs[0]]
        if operand.role != "weight" or source.dtype != FLOAT32 or source.is_constant:
            continue
        if op.type == "FULLY_CONNECTED" and len(shape) == 2:
            inputs.append(LayerInput(op.inputs[0], shape[1]))
        elif op.type == "CONV_2D" and len(shape) == len(source.shape) == 4:
            window = Window(
                shape[1:3],
                tuple(op.option(f"stride_{axis}", 1) for axis in "hw"),
                tuple(op.option(f"dilation_{axis}_factor", 1) for axis in "hw"),
                op.option("padding", "SAME") == "SAME",
            )
            inputs.append(
                LayerInput(op.inputs[0], shape[3], max(source.shape[3] // shape[3], 1), window)
            )
    return [
        input
        for input in inputs
        if (input.width, input.groups) == (inputs[0].width, inputs[0].groups)
    ]


class Hessians:
    """Sums `outer(x, x)` over the rows `x` of each input, for each group and run of columns."""

    def __init__(self, subgraph: int, inputs: Collection[LayerInput]) -> None:
        self._subgraph = subgraph
        self._waiting: dict[LayerInput, list[Array]] = {input: [] for input in inputs}
        self._sums = {
            input: [np.zeros((input.groups, n, n), np.float32) for n in input.sizes]
            for input in inputs
        }

    def add(self, tensors: Mapping[Key, TensorData]) -> None:
        for input, waiting in self._waiting.items():
            for rows in _rows(tensors[self._subgraph, input.source].real(dtype=np.float32), input):
                waiting.append(rows)
                if sum(each.shape[1] for each in waiting) >= _ROWS_AT_ONCE:
                    self._flush(input)

    def empty(self) -> Self:
        return type(self)(self._subgraph, self._sums)

    def merge(self, later: Self) -> None:
        for input, parts in later.finish().items():
            self._sums[input] = list(map(np.add, self._sums[input], parts))

    def finish(self) -> dict[LayerInput, list[Array]]:
        for input in filter(self._waiting.get, self._sums):
            self._flush(input)
        return self._sums

    def _flush(self, input: LayerInput) -> None:
        rows = np.concatenate(self._waiting[input], axis=1)
        self._waiting[input].clear()
        for span, sums in zip(input.spans, self._sums[input], strict=True):
            for part, total in zip(rows[:, :, span], sums, strict=True):
                with np.errstate(over="ignore", invalid="ignore"):
                    total += part.T @ part


def tiles_of(input: LayerInput, sums: list[Array], outputs: int) -> Iterator[HessianTile]:
    share = outputs // input.groups
    for span, hessians in zip(input.spans, sums, strict=True):
        for group, hessian in enumerate(hessians):
            yield HessianTile(slice(group * share, (group + 1) * share), span, hessian)


def _rows(activation: Array, input: LayerInput) -> Iterator[Array]:
    """Arrays of shape (groups, rows, width), with columns in the weight's own order."""
    if input.window is None:
        yield activation.reshape(1, -1, input.depth)
        return
    for patches in _patches(activation, input.window):
        step = max(1, _PATCH_VALUES // patches[0].size)
        for top in range(0, len(patches), step):
            strip = patches[top : top + step]
            grouped = strip.reshape(-1, input.groups, input.depth, *input.window.size)
            yield grouped.transpose(1, 0, 3, 4, 2).reshape(input.groups, -1, input.width)


def _patches(images: Array, window: Window) -> Array:
    """A view of shape (batch, y, x, channels, height, width) of what each output is made from."""
    reach = [(n - 1) * gap + 1 for n, gap in zip(window.size, window.dilation, strict=True)]
    if window.is_padded:
        axes = zip(images.shape[1:3], reach, window.stride, strict=True)
        missing = [max((size - 1) // step * step + far - size, 0) for size, far, step in axes]
        images = np.pad(images, [(0, 0), *((n // 2, n - n // 2) for n in missing), (0, 0)])
    (down, across), (tall, wide) = window.stride, window.dilation
    every = sliding_window_view(images, tuple(reach), axis=(1, 2))
    return every[:, ::down, ::across, :, ::tall, ::wide]
