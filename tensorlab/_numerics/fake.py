"""OpenVINO's FakeQuantize, and its bounds as scales and zero points."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from tensorlab._core.data import BoxValues, TensorData, is_narrow
from tensorlab._core.dims import layout_name
from tensorlab._core.dtypes import DTYPES, Array, DType
from tensorlab._core.errors import ArgumentError, UnsupportedError, warn
from tensorlab._core.quantization import Quantization, parameters_at
from tensorlab._core.storage import Box
from tensorlab._numerics.arithmetic import DEAD_SCALE, middle_code, round_away
from tensorlab._numerics.codecs import largest_float, narrow_float
from tensorlab._numerics.tensor import DESCRIPTION, called, recoded

PACKED_BITS = "b_fs_yx_32fp"


class Bounds(NamedTuple):
    """Each has the tensor's rank, with size 1 along the axes where it does not vary."""

    input_low: Array
    input_high: Array
    output_low: Array
    output_high: Array


@dataclass(frozen=True)
class FakeQuantize:
    levels: int
    bounds: Bounds
    ties: str = "even"

    def __post_init__(self) -> None:
        if not isinstance(self.levels, Integral) or not 2 <= self.levels <= 1 << 32:
            raise ArgumentError(
                f"levels must be a whole number from 2 to 2**32, not {self.levels!r}"
            )

    def apply(self, x: Array, box: Box) -> Array:
        """The reference implementation, whose order of operations decides the last bit."""
        low, high, first, last = (_part(bound, box).astype(x.dtype) for bound in self.bounds)
        steps = x.dtype.type(self.levels - 1)
        with np.errstate(all="ignore"):
            level = (x - low) / (high - low) * steps
            level = np.rint(level) if self.ties == "even" else round_away(level).astype(x.dtype)
            inside = level / steps * (last - first) + first
        inside = np.where(np.isnan(inside), np.nan, inside)  # the sign of a NaN varies by processor
        outside = np.where(x > np.maximum(low, high), last, inside)
        return np.where(x <= np.minimum(low, high), first, outside)


def fake_quantize(data: TensorData, operation: FakeQuantize, dtype: DType | None) -> TensorData:
    """The operation's result, computed when read, with its description among the notes."""
    source = data.dequantized()
    dtype = dtype or (source.dtype if data.quantization else data.dtype)
    _check_output(data, operation, dtype)
    _check_spans(operation)
    result = recoded(data, dtype, _Faked(source, operation, dtype), None)
    return replace(result, notes={**data.notes, DESCRIPTION: _description(data, operation, dtype)})


def from_bounds(data: TensorData, operation: FakeQuantize, dtype: DType | None) -> TensorData:
    """The operation's levels as integer codes, with the scales that give its output."""
    levels = int(operation.levels)
    signed = levels % 2  # an odd number of levels is a symmetric grid
    dtype = dtype or DTYPES[f"{'' if signed else 'u'}int{8 if levels <= 256 else 16}"]
    if dtype.kind != "int" or not 2 <= dtype.bits <= 16 or levels > 1 << dtype.bits:
        raise ArgumentError(
            f"{levels} levels need an integer type of up to 16 bits that holds them"
        )
    bottom = -(levels // 2) if dtype.limits[0] else 0
    _check_spans(operation)
    quantization, first, last = _scales_of(data, operation, bottom)
    counting = replace(operation, bounds=Bounds(*operation.bounds[:2], first, last))
    values = _Faked(data.dequantized(), counting, dtype)
    return recoded(data, dtype, values, quantization)


def to_bounds(data: TensorData) -> tuple[int, Array, Array]:
    """The levels and the real range of a quantized tensor's codes, shaped like `Bounds`."""
    quantization, dtype = data.quantization, data.dtype
    if quantization is None or dtype.numpy.kind not in "iu":
        raise UnsupportedError(f"{called(data)} has no integer codes and scales: quantize it first")
    lowest, highest = dtype.limits
    narrow = (
        quantization.block_shape is None
        and quantization.offset is None
        and bool((quantization.zero_point == middle_code(dtype)).all())
        and is_narrow(data)
    )
    scale, zero_point, offset = parameters_at(quantization, [slice(0, n) for n in data.shape])
    ends = [
        (code - zero_point) * scale + (0 if offset is None else offset)
        for code in (lowest + narrow, highest)
    ]
    low, high = np.array(np.sort(ends, axis=0), np.float32, ndmin=1)
    shape = (*[1] * (len(data.shape) - low.ndim), *low.shape)
    return highest - lowest - narrow + 1, low.reshape(shape), high.reshape(shape)


def broadcast_bound(name: str, bound: object, data: TensorData) -> Array:
    """A bound at the tensor's rank, aligned on the right as NumPy would."""
    try:
        array = np.array(bound, np.float64)
    except (TypeError, ValueError):
        raise ArgumentError(
            f"{name} must be a number or an array of numbers, not {bound!r}"
        ) from None
    if np.isnan(array).any():
        raise ArgumentError(f"{name} {'is None' if bound is None else 'holds NaN'}")
    shape = (*[1] * (len(data.shape) - array.ndim), *array.shape)
    if len(shape) > len(data.shape) or any(
        n not in (1, size) for n, size in zip(shape, data.shape, strict=True)
    ):
        raise ArgumentError(
            f"{name} of shape {array.shape} does not broadcast to {data.shape}. Plain arrays align "
            f"on the right; to pick an axis, pass a DataArray with some of the dims {data.dims}"
        )
    with np.errstate(over="ignore"):
        return array.reshape(shape).astype(data.real_dtype)


def _scales_of(
    data: TensorData, operation: FakeQuantize, bottom: int
) -> tuple[Quantization, Array, Array]:
    """The parameters, and the codes of the first and the last level."""
    low, high = np.broadcast_arrays(*(b.astype(np.float64) for b in operation.bounds[2:]))
    varying = [axis for axis, size in enumerate(low.shape) if size != 1]
    if len(varying) > 1 or (high < low).any() or np.isinf([low, high]).any():
        raise UnsupportedError(
            "scales need finite output bounds that vary along one axis at most, and do not "
            "descend: use fake_quantize for others"
        )
    # Equal bounds leave one value, which is one step from the zero point.
    flat, one_step = high == low, np.where(low == 0, DEAD_SCALE, np.abs(low))
    scale = np.where(flat, one_step, (high - low) / (operation.levels - 1))
    first = np.asarray(bottom + (flat & (low > 0)))
    steps = round_away(-low / scale)
    if (shift := np.abs(steps + low / scale).max(initial=0)) > max(0.01, operation.levels * 2e-7):
        warn(
            f"zero is not one of the levels of {called(data)}, so a whole zero "
            f"point shifts its real values by up to {shift:.2g} of a step"
        )
    axis = varying[0] if varying else None
    quantization = Quantization(scale.ravel(), zero_point=(steps + first).ravel(), axis=axis)
    return quantization, first, np.where(flat, first, bottom + operation.levels - 1)


def _check_spans(operation: FakeQuantize) -> None:
    bounds = operation.bounds
    for side, (low, high) in (("input", bounds[:2]), ("output", bounds[2:])):
        with np.errstate(all="ignore"):
            if (np.isinf(high - low) & (low != high)).any():
                warn(f"the {side} bounds lie too far apart for {low.dtype}: the levels are lost")


def _check_output(data: TensorData, operation: FakeQuantize, dtype: DType) -> None:
    if not data.dtype.is_numeric:
        raise UnsupportedError(f"{called(data)} holds {data.dtype} values, not real numbers")
    if dtype.kind not in ("float", "int"):
        raise ArgumentError(f"the output is a float type, an integer type or 'bin', not {dtype}")
    ends = np.concatenate([bound.ravel() for bound in operation.bounds[2:]])
    if dtype.name == "bin":
        if operation.levels != 2:
            raise ArgumentError(f"a 'bin' output has 2 levels, not {operation.levels}")
        if not (ends == 1).any():
            warn("a 'bin' output is 1 only where the result equals 1.0, and no output bound does")
    elif dtype.kind == "int" and (np.clip(np.rint(ends), *dtype.limits) != np.rint(ends)).any():
        warn(f"the output bounds exceed {dtype}, so the result saturates at {dtype.limits}")
    elif _narrows(ends, dtype) and np.abs(ends).max(initial=0) > largest_float(dtype):
        warn(f"the output bounds exceed {dtype}, so the result saturates")


def _narrows(values: Array, dtype: DType) -> bool:
    return dtype.kind == "float" and dtype.bits < 8 * values.itemsize


def _description(data: TensorData, operation: FakeQuantize, dtype: DType) -> dict[str, Any]:
    layout = layout_name(data.dims)
    return {
        "input": {
            "name": data.name,
            "dtype": data.dtype.name,
            "shape": list(data.shape),
            "layout": layout,
        },
        **{name: _for_json(bound) for name, bound in operation.bounds._asdict().items()},
        "levels": int(operation.levels),
        "ties": operation.ties,
        "output_type": dtype.name,
        "output_layout": PACKED_BITS if dtype.name == "bin" else layout,
    }


def _for_json(bound: Array) -> object:
    """A number, or nested lists of the tensor's rank. JSON has no infinity, so that is text."""
    plain = np.where(np.isinf(bound), bound.astype(str).astype(object), bound.astype(object))
    return plain.item() if plain.size == 1 else plain.tolist()


def _part(bound: Array, box: Box) -> Array:
    where = (part if size > 1 else slice(None) for part, size in zip(box, bound.shape, strict=True))
    return np.asarray(bound[tuple(where)])


class _Faked(BoxValues):
    def __init__(self, source: TensorData, operation: FakeQuantize, dtype: DType) -> None:
        super().__init__(source.shape, dtype)
        self._source = source
        self._operation = operation

    def compute(self, box: Box) -> Array:
        x, dtype = self._source.real(box), self.dtype
        if dtype.name == "bin":  # the kernel only asks whether x is above, which NaN is not
            return np.asarray(self._operation.apply(np.fmax(x, -np.inf), box) == 1, np.uint8)
        result = self._operation.apply(x, box)
        if _narrows(result, dtype):
            result = np.asarray(np.clip(result, -largest_float(dtype), largest_float(dtype)))
        if dtype.kind == "float":
            return result.astype(narrow_float(dtype)).astype(dtype.numpy, copy=False)
        whole = np.rint(result) if self._operation.ties == "even" else round_away(result)
        lowest, highest = dtype.limits
        highest = min(highest, int(np.nextafter(highest + 1, 0)))  # one that float64 holds
        return np.asarray(
            np.clip(np.nan_to_num(whole.astype(np.float64)), lowest, highest), dtype.numpy
        )
