"""How far a tensor is from its reference."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tensorlab._compute.threads import stream
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, check_choice
from tensorlab._core.quantization import parameters_at
from tensorlab._core.storage import Box, boxes
from tensorlab._numerics.arithmetic import frozen
from tensorlab._numerics.codecs import largest_float
from tensorlab._numerics.tensor import called

_FIELDS = (
    "count", "signal", "energy", "product", "noise", "absolute", "largest", "clipped", "skipped",
)  # fmt: skip
_LARGEST, _CLIPPED, _SKIPPED = map(_FIELDS.index, ("largest", "clipped", "skipped"))


@dataclass(frozen=True)
class ErrorSums:
    """Running sums over pairs of finite values, a column per channel. `+` merges two."""

    table: Array

    @classmethod
    def zero(cls, channels: int = 1) -> "ErrorSums":
        return cls(np.zeros((len(_FIELDS), channels)))

    @classmethod
    def of(
        cls,
        values: Array,
        reference: Array,
        *,
        axis: int | None = None,
        clipped: Array | None = None,
    ) -> "ErrorSums":
        """The sums of two arrays of real values, whole or along `axis`; `clipped` is a mask."""
        from tensorlab._compute.quantize_loops import error_sums

        dtype = np.result_type(values, reference, np.float32)
        left, right = (_rows(side.astype(dtype, copy=False), axis) for side in (values, reference))
        table = cls.zero(len(left)).table
        error_sums(frozen(left), frozen(right), table)
        table[_SKIPPED] = left.shape[1] - table[0]
        if clipped is not None and clipped.any():
            table[_CLIPPED] = _rows(clipped & np.isfinite(reference), axis).sum(1)
        return cls(table)

    def __add__(self, other: "ErrorSums") -> "ErrorSums":
        table = self.table + other.table
        table[_LARGEST] = np.maximum(self.table[_LARGEST], other.table[_LARGEST])
        return ErrorSums(table)

    def columns(self) -> dict[str, Array]:
        """`sqnr`, `mse`, `mae`, `max_error`, `cosine`, `clipped` and `skipped`, per channel."""
        count, signal, energy, product, noise, absolute, largest, clipped, skipped = self.table
        count = np.where((count == 0) & (skipped > 0), np.nan, np.maximum(count, 1))
        with np.errstate(all="ignore"):
            sqnr = np.where(noise == 0, np.inf, 10 * np.log10(signal / noise))
            cosine = np.nan_to_num(product / (np.sqrt(signal) * np.sqrt(energy)))
        unknown = count * 0  # NaN where no pair could be compared
        return {
            "sqnr": sqnr + unknown,
            "mse": noise / count,
            "mae": absolute / count,
            "max_error": largest + unknown,
            "cosine": np.where(noise == 0, 1, np.clip(cosine, -1, 1)) + unknown,
            "clipped": clipped / count,
            "skipped": skipped.astype(np.int64),
        }

    def metrics(self) -> dict[str, float]:
        """`columns` as plain numbers, for sums over a whole tensor."""
        return {name: column.item() for name, column in self.columns().items()}


def error_frame(data: TensorData, reference: TensorData, by: str | None = None) -> pd.DataFrame:
    """One row of errors, or with `by="channel"` a row per channel."""
    if by is None:
        return pd.DataFrame(error_sums(data, reference).columns())
    check_choice("by", by, ("channel",))
    axis = data.quantization.axis if data.quantization else None
    columns = error_sums(data, reference, data.channel_axis if axis is None else axis).columns()
    return pd.DataFrame({"channel": np.arange(len(columns["sqnr"])), **columns})


def error_sums(data: TensorData, reference: TensorData, axis: int | None = None) -> ErrorSums:
    """The sums over two tensors of one shape, streamed."""
    if data.shape != reference.shape:
        raise ArgumentError(
            f"{called(data)} has shape {data.shape} and its reference {reference.shape}: "
            "they must be the same"
        )

    def measure(box: Box) -> tuple[Box, ErrorSums]:
        wanted = reference.real(box)
        real, clipped = _real_and_clipped(data, box, wanted)
        return box, ErrorSums.of(real, wanted, axis=axis, clipped=clipped)

    pieces: Iterator[tuple[Box, ErrorSums]] = stream(measure, boxes(data.shape))
    total = ErrorSums.zero(1 if axis is None else data.shape[axis])
    for box, sums in pieces:
        part = slice(None) if axis is None else box[axis]
        total.table[:, part] = (ErrorSums(total.table[:, part]) + sums).table
    return total


def _real_and_clipped(data: TensorData, box: Box, wanted: Array) -> tuple[Array, Array | None]:
    """A value is clipped if it has an outermost code, and lies over half a step beyond that."""
    quantization, dtype = data.quantization, data.dtype
    if quantization is None:
        narrow = dtype.kind == "float" and dtype.bits < 32
        return data.real(box), np.abs(wanted) > largest_float(dtype) if narrow else None
    stored = data.stored(box)
    scale, zero_point, offset = parameters_at(quantization, box)
    if dtype.numpy.kind == "f":
        highest = 6.0 if dtype.kind == "mx" else float(largest_float(dtype))
        lowest, half_step = -highest, highest / 6 if dtype.kind == "mx" else highest / 28
    else:
        lowest, highest = dtype.limits
        lowest, half_step = lowest + (dtype.bits > 1), 0.501  # narrow ranges stop one code early
    with np.errstate(all="ignore"):
        real: Array = (stored.astype(data.real_dtype) - zero_point.astype(data.real_dtype)) * scale
        real = real if offset is None else real + offset
        beyond = (wanted - real) / scale
    above, below = beyond > half_step, beyond < -half_step
    return real, (above & (stored >= highest)) | (below & (stored <= lowest))


def _rows(array: Array, axis: int | None) -> Array:
    if axis is None:
        return array.reshape(1, array.size)
    channels = array.shape[axis]
    return np.moveaxis(array, axis, 0).reshape(channels, array.size // max(channels, 1))
