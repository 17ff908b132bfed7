"""Convolutions, pools and fully connected layers in one form: matrices that multiply patches."""

import math
from functools import lru_cache

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Operator

Shape = tuple[int, ...]

PADDING = -1
"""The tap that lies outside the input. As an index, it picks a row that is added at the end."""


def window_taps(op: Operator, window: Shape, source: Shape, result: Shape) -> Array:
    """For each pixel of the result and each place in the window, the pixel that is read."""
    strides = tuple(op.option(f"stride_{axis}", 1) for axis in "hw")
    gaps = tuple(op.option(f"dilation_{axis}_factor", 1) for axis in "hw")
    flags = op.option("padding", "SAME") == "SAME", op.type == "TRANSPOSE_CONV"
    down, across = zip(source[1:3], result[1:3], window, strides, gaps, strict=True)
    return _taps(source[0], down, across, *flags)


@lru_cache(maxsize=32)
def _taps(batch: int, down: Shape, across: Shape, is_padded: bool, is_transposed: bool) -> Array:
    y, x = (_taps_along(*axis, is_padded, is_transposed) for axis in (down, across))
    y, x = y[:, None, :, None], x[None, :, None, :]
    image = np.arange(batch).reshape(-1, 1, 1, 1, 1)
    pixels = np.where((y < 0) | (x < 0), PADDING, (image * down[0] + y) * across[0] + x)
    return pixels.reshape(-1, y.shape[2] * x.shape[3]).astype(np.int32)


def _taps_along(*axis: int) -> Array:
    source, result, size, stride, gap, is_padded, is_transposed = axis
    wide = result if is_transposed else source
    before = max((wide - 1) // stride * stride + (size - 1) * gap + 1 - wide, 0) // 2 * is_padded
    position, offset = np.ogrid[:result, :size]
    if is_transposed:
        read, between = np.divmod(position + before - offset, stride)
    else:
        read, between = position * stride + offset * gap - before, 0
    return np.where((between == 0) & (read >= 0) & (read < source), read, PADDING)


class PatchLayer:
    """A layer as one matrix for each group of channels, and a patch for each output position."""

    def __init__(self, op: Operator, weight: Shape, source: Shape, result: Shape) -> None:
        self._weight, self._source = weight, source
        self._is_depthwise = op.type == "DEPTHWISE_CONV_2D"
        if op.type == "FULLY_CONNECTED":
            self._depth, self.groups = weight[1], 1
            self.taps = np.arange(math.prod(source) // weight[1], dtype=np.int32)[:, None]
        else:
            self._depth = source[3]
            self.groups = source[3] if self._is_depthwise else source[3] // weight[3]
            self.taps = window_taps(op, weight[1:3], source, result)

    def matrices(self, weight: Array) -> Array:
        """The weight with the shape (groups, outputs, width)."""
        if self._is_depthwise:
            weight = np.moveaxis(weight, 3, 0)
        return weight.reshape(self.groups, len(weight) // self.groups, -1)

    def weight(self, matrices: Array) -> Array:
        """The inverse of `matrices`."""
        rows = matrices.reshape(-1, matrices.shape[2])
        return np.ascontiguousarray(rows.T if self._is_depthwise else rows).reshape(self._weight)

    def patches(self, source: Array, positions: Array, padding: float = 0) -> Array:
        """What some output positions are made from, with the shape (positions, taps, channels)."""
        taps = self.taps[positions]
        found = source.reshape(-1, self._depth)[taps]
        found[taps == PADDING] = padding
        return found

    def columns(self, rows: Array) -> Array:
        """Patches, or rows of the result, in float32 with the shape (groups, width, positions)."""
        grouped = rows.reshape(len(rows), -1, self.groups, rows.shape[-1] // self.groups)
        columns = grouped.transpose(2, 1, 3, 0).astype(np.float32, "C")
        return columns.reshape(self.groups, -1, len(rows))

    def backward(self, gradient: Array, weight: Array) -> Array:
        """The gradient of the input, from that of the result."""
        from tensorlab._compute.gradient_loops import scatter, scatter_weighted

        rows, (count, taps) = gradient.reshape(len(self.taps), -1), self.taps.shape
        pixels = math.prod(self._source) // self._depth
        if self._is_depthwise:
            out = np.zeros((pixels + 1, rows.shape[1]), np.float32)
            scatter_weighted(np.ascontiguousarray(rows), weight.reshape(taps, -1), self.taps, out)
            out = out[:-1].reshape(*self._source, -1)
            return out[..., 0] if out.shape[-1] == 1 else out.sum(-1)
        by_group = rows.reshape(count, self.groups, -1).swapaxes(0, 1)
        grouped = (by_group @ self.matrices(weight)).reshape(self.groups, count, taps, -1)
        patches = np.ascontiguousarray(grouped.transpose(1, 2, 0, 3)).reshape(count, taps, -1)
        if taps == 1 and np.array_equal(self.taps[:, 0], np.arange(pixels)):
            return patches.reshape(self._source)
        out = np.zeros((pixels + 1, self._depth), np.float32)
        scatter(patches, self.taps, out)
        return out[:-1].reshape(self._source)
