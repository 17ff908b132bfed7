"""TFLite's integer kernels in NumPy. They read an `IntegerLayer`, and nothing of its model.

`_formats/vectors/check.c` is the same arithmetic in C.
"""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.fixed_point import nearest, rescale
from tensorlab._core.integer_layer import IntegerLayer
from tensorlab._numerics import integer_softmax

Taps = Iterator[tuple[int, int, tuple[slice, ...], tuple[slice, ...]]]


def accumulate(layer: IntegerLayer) -> Array:
    """The sums of products of a convolution or a matrix product, with the bias."""
    # float64 has fast matrix products, and holds sums of 2**22 products of int16 codes exactly.
    x, w = (_centred(layer, role).astype(np.float64) for role in ("input", "weight"))
    sums = SUMS[layer.kernel](layer, x, w).astype(np.int64).reshape(layer.arrays["output"].shape)
    return sums + _codes(layer, "bias") if "bias" in layer.arrays else sums


def compute(layer: IntegerLayer) -> Array:
    """The output's codes. An `accumulator` that the layer has is taken as it is."""
    p, output = layer.parameters, layer.arrays["output"]
    values = _KERNELS.get(layer.kernel, _rescaled_sums)(layer) + p["output_zero_point"]
    clamped = np.clip(values, p["output_min"], p["output_max"])
    return np.asarray(clamped, output.dtype.numpy).reshape(output.shape)


def _codes(layer: IntegerLayer, role: str) -> Array:
    return layer.arrays[role].stored().astype(np.int64)


def _centred(layer: IntegerLayer, role: str) -> Array:
    return _codes(layer, role) - layer.parameters.get(f"{role}_zero_point", 0)


def _rescaled(layer: IntegerLayer, x: Array, at: int | slice = slice(None)) -> Array:
    if layer.rounding == "float":
        return nearest(x * layer.arrays["factor"].stored()[at])
    multiplier, shift = _codes(layer, "multiplier")[at], _codes(layer, "shift")[at]
    return rescale(x, multiplier, shift, str(layer.rounding))


def _taps(layer: IntegerLayer, size: tuple[int, ...], strided: Array, dense: Array) -> Taps:
    """For each place in a window, the parts of the two images that it connects."""

    def spans(axis: int, tap: int) -> tuple[slice, slice]:
        p, (name, side) = layer.parameters, [("h", "top"), ("w", "left")][axis - 1]
        stride = p[f"stride_{name}"]
        offset = tap * p.get(f"dilation_{name}", 1) - p[f"pad_{side}"]
        first = max(-(offset // stride), 0)
        count = max(min(-((offset - strided.shape[axis]) // stride), dense.shape[axis]) - first, 0)
        start = first * stride + offset
        return slice(start, start + count * stride, stride), slice(first, first + count)

    for y, x in product(*map(range, size)):
        yield y, x, *((slice(None), *parts) for parts in zip(spans(1, y), spans(2, x), strict=True))  # type: ignore[misc]


def _convolution(layer: IntegerLayer, x: Array, w: Array) -> Array:
    sums, groups = np.zeros(layer.arrays["output"].shape), x.shape[3] // w.shape[3]
    for row, column, read, written in _taps(layer, w.shape[1:3], x, sums):
        parts = zip(np.split(x[read], groups, 3), np.split(w[:, row, column], groups), strict=True)
        sums[written] += np.concatenate([part @ filters.T for part, filters in parts], 3)
    return sums


def _depthwise(layer: IntegerLayer, x: Array, w: Array) -> Array:
    sums, x = np.zeros(layer.arrays["output"].shape), x.repeat(w.shape[3] // x.shape[3], 3)
    for row, column, read, written in _taps(layer, w.shape[1:3], x, sums):
        sums[written] += x[read] * w[0, row, column]
    return sums


def _transposed(layer: IntegerLayer, x: Array, w: Array) -> Array:
    sums = np.zeros(layer.arrays["output"].shape)
    for row, column, written, read in _taps(layer, w.shape[1:3], sums, x):
        sums[written] += x[read] @ w[:, row, column].T
    return sums


def _matrix_product(layer: IntegerLayer, x: Array, w: Array) -> Array:
    p = layer.parameters
    return np.asarray((x.mT if p["adj_x"] else x) @ (w.mT if p["adj_y"] else w))


SUMS: dict[str, Callable[[IntegerLayer, Array, Array], Array]] = {
    "conv": _convolution,
    "depthwise": _depthwise,
    "transposed": _transposed,
    "dense": lambda layer, x, w: x.reshape(-1, w.shape[1]) @ w.T,
    "matmul": _matrix_product,
}


def _rescaled_sums(layer: IntegerLayer) -> Array:
    has_sums = "accumulator" in layer.arrays
    return _rescaled(layer, _codes(layer, "accumulator") if has_sums else accumulate(layer))


def _add(layer: IntegerLayer) -> Array:
    a, b = (
        _rescaled(layer, _centred(layer, role) << layer.parameters["left_shift"], at)
        for at, role in enumerate(["input", "other"])
    )
    return _rescaled(layer, a - b if layer.kernel == "sub" else a + b, 2)


def _pool(layer: IntegerLayer) -> Array:
    x, shape, p = _codes(layer, "input"), layer.arrays["output"].shape, layer.parameters
    sums, counts = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    largest = np.full(shape, np.iinfo(np.int32).min)
    for _, _, read, written in _taps(layer, (p["filter_h"], p["filter_w"]), x, sums):
        sums[written] += x[read]
        counts[written] += 1
        largest[written] = np.maximum(largest[written], x[read])
    if layer.kernel == "max_pool":
        return largest
    return np.asarray(np.sign(sums) * ((np.abs(sums) + counts // 2) // np.maximum(counts, 1)))


def _mean(layer: IntegerLayer) -> Array:
    axes = tuple(axis for axis, size in enumerate(layer.arrays["output"].shape) if size == 1)
    return _rescaled(layer, _centred(layer, "input").sum(axes, keepdims=True))


def _softmax(layer: IntegerLayer) -> Array:
    x = _codes(layer, "input")
    if "inverse_table" not in layer.arrays:
        bits = layer.arrays["output"].dtype.bits
        return integer_softmax.from_int8(x, _codes(layer, "table"), bits)
    distances = _rescaled(layer, x - x.max(-1, keepdims=True))
    tables = (_codes(layer, role) for role in ("table", "inverse_table"))
    return integer_softmax.from_int16(distances, *tables)


def _rectifier(layer: IntegerLayer) -> Array:
    x = _centred(layer, "input")
    slope = _centred(layer, "other") if "other" in layer.arrays else 1
    return np.where(x >= 0, _rescaled(layer, x, 0), _rescaled(layer, x * slope, -1))


def _table(layer: IntegerLayer) -> Array:
    lowest = layer.arrays["input"].dtype.limits[0]
    return np.asarray(_codes(layer, "table")[_codes(layer, "input") - int(lowest)])


_KERNELS: dict[str, Callable[[IntegerLayer], Array]] = {
    "add": _add,
    "sub": _add,
    "mul": lambda layer: _rescaled(layer, _centred(layer, "input") * _centred(layer, "other")),
    "average_pool": _pool,
    "max_pool": _pool,
    "mean": _mean,
    "softmax": _softmax,
    "rectifier": _rectifier,
    "table": _table,
}
