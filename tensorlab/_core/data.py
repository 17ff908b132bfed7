"""`TensorData`: one tensor with its values, the currency between all layers."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tensorlab._core.dims import Dims, channel_axis, unnamed
from tensorlab._core.dtypes import Array, DType, TargetName, dtype_of
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.quantization import Quantization, dequantize
from tensorlab._core.storage import (
    ArrayValues,
    Box,
    Values,
    box_shape,
    box_span,
    boxes,
)


@dataclass(frozen=True, eq=False)
class TensorData:
    """A constant, an activation or a dump. Nothing is read until `stored` or `real` is called."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    dims: Dims
    values: Values
    quantization: Quantization | None = None
    """Always fits the shape, and always applies, whatever the type."""
    target: TargetName | None = None
    """The toolchain of the file that the tensor came from."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """JSON-ready facts that travel with the tensor, such as the kernels that computed it."""

    @classmethod
    def of(
        cls,
        array: Array,
        name: str = "",
        *,
        dims: Sequence[str] | None = None,
        dtype: DType | None = None,
        quantization: Quantization | None = None,
    ) -> "TensorData":
        """Wrap stored values that are in memory."""
        dtype = dtype or dtype_of(array.dtype)
        values = ArrayValues(array.astype(dtype.numpy, copy=False))
        names = unnamed(array.ndim) if dims is None else tuple(dims)
        return cls(name, dtype, array.shape, names, values, quantization)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def channel_axis(self) -> int | None:
        return channel_axis(self.dims)

    @property
    def real_dtype(self) -> type:
        """float32, or float64 for stored types whose values float32 would round."""
        held = self.dtype.numpy
        return np.float64 if held.itemsize > (4 if held.kind == "f" else 2) else np.float32

    def stored(self, box: Box | None = None, out: Array | None = None) -> Array:
        """The stored values of a box, or all of them; not to be written to."""
        if box is None:
            return self.values.read(0, self.count).reshape(self.shape)
        return self.values.read(*box_span(box, self.shape), out).reshape(box_shape(box))

    def real(self, box: Box | None = None, dtype: type | None = None) -> Array:
        """The real values of a box, or all of them; not to be written to."""
        if not self.dtype.is_numeric:
            raise UnsupportedError(f"{self.name!r} holds {self.dtype} values, not real numbers")
        dtype = dtype or self.real_dtype
        if self.quantization is None:
            with np.errstate(over="ignore", invalid="ignore"):
                return self.stored(box).astype(dtype, copy=False)
        if box is not None:
            return dequantize(self.stored(box), self.quantization, box, dtype)
        whole: Array = np.empty(self.shape, dtype)
        for piece in boxes(self.shape):
            whole[piece] = self.real(piece, dtype)
        return whole

    def dequantized(self, dtype: type | None = None) -> "TensorData":
        """The same tensor as plain floats, computed when read."""
        real = dtype_of(dtype or self.real_dtype)
        if self.quantization is None and self.dtype == real:
            return self
        return replace(self, dtype=real, values=_RealValues(self, real), quantization=None)


class BoxValues(Values):
    """Values that are computed a box at a time."""

    def __init__(self, shape: tuple[int, ...], dtype: DType) -> None:
        self.shape = shape
        self.dtype = dtype

    @abstractmethod
    def compute(self, box: Box) -> Array:
        """The values of a box of at most `PIECE` elements."""

    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        out = np.empty(stop - start, self.dtype.numpy) if out is None else out
        at = 0
        for box in boxes(self.shape, between=(start, stop)):
            piece = self.compute(box).reshape(-1)
            if piece.size == out.size:
                return piece.astype(out.dtype, copy=False)
            out[at : at + piece.size] = piece
            at += piece.size
        return out


class _RealValues(BoxValues):
    def __init__(self, source: TensorData, dtype: DType) -> None:
        super().__init__(source.shape, dtype)
        self._source = source

    def compute(self, box: Box) -> Array:
        return self._source.real(box, self.dtype.numpy.type)


def is_narrow(data: TensorData) -> bool:
    """Whether the lowest code of the type goes unused. Codes that we did not make are read."""
    return data.values.is_narrow or all(
        data.stored(box).min() > data.dtype.limits[0] for box in boxes(data.shape)
    )
