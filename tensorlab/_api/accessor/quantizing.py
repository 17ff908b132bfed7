"""Quantizing one tensor, and measuring the error."""

from typing import Any

import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, DTypeLike

from tensorlab._api.accessor.base import AccessorBase
from tensorlab._arrays.convert import to_array, to_data
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array, dtype_of
from tensorlab._core.errors import ArgumentError, check_choice
from tensorlab._core.layouts import axis_of
from tensorlab._core.schemes import Scheme, choose_target
from tensorlab._numerics import fake
from tensorlab._numerics.alignment import along_dims, in_order_of
from tensorlab._numerics.error import error_frame
from tensorlab._numerics.tensor import quantize

# Up to this many codes are kept, so that the values are read once; more are computed when read.
_KEPT_CODES = 1 << 26


class Quantizing(AccessorBase):
    def quantize(
        self,
        scheme: str | Scheme,
        *,
        target: str | None = None,
        dim: str | int | None = None,
        clip: tuple[float, float] | None = None,
    ) -> xr.DataArray:
        """The real values as codes of `scheme`, with their scales.

        `target` is whose arithmetic applies, `"one"` or `"litert"`; by default that of the file
        that the tensor came from, else LiteRT's. `dim` picks the channels, which are otherwise
        `O`, else `C`, else the second axis. `clip=(low, high)` bounds the ranges.

        NaN, infinities and attention masks are left out of the ranges, with a warning.

        >>> q = tl.sample()["hidden/weight"].tl.quantize("int4/block32/mse")
        >>> q.attrs["stored_dtype"], int(q.min()), int(q.max()), q.tl.quantization
        ('int4', -8, 7, Quantization(block32, 2048 scales))
        """
        scheme, array = Scheme.parse(scheme), self._array
        if array.chunks is not None and array.ndim == 1 and scheme.block_size:
            array = array.chunk(-1)  # a task must see whole blocks
        data = to_data(array, borrow=True)
        if dim is not None and scheme.granularity != "channel":
            raise ArgumentError(
                f"dim picks the channels, and {scheme} has none. Blocks run along the last axis: "
                "transpose the tensor to change it"
            )
        result = quantize(
            data,
            scheme,
            choose_target(target, data.target),
            axis=None if dim is None else axis_of(dim, data.dims),
            clip=clip,
            eager=array.chunks is None and data.count <= _KEPT_CODES,
        )
        return to_array(result, like=array)

    def error(self, reference: xr.DataArray | Array, *, by: str | None = None) -> pd.DataFrame:
        """How far the real values are from `reference`: one row, or a row per channel.

        The columns are `sqnr` in dB, `mse`, `mae`, `max_error`, `cosine`, `clipped` (the share of
        values beyond the outermost codes) and `skipped` (the pairs that are not finite). A
        reference with the same dims in another order is transposed.

        >>> w = tl.sample()["conv/weight"]
        >>> bool(w.tl.quantize("int8").tl.error(w).sqnr[0] > 45)
        True
        >>> len(w.tl.quantize("int8").tl.error(w, by="channel"))
        32
        """
        data, wanted = to_data(self._array, borrow=True), to_data(reference, borrow=True)
        if isinstance(reference, xr.DataArray):  # a plain array goes by position
            wanted = in_order_of(wanted, data.dims)
        return error_frame(data, wanted, by)

    def fake_quantize(
        self,
        levels: int,
        input_low: ArrayLike,
        input_high: ArrayLike,
        output_low: ArrayLike,
        output_high: ArrayLike,
        *,
        dtype: DTypeLike | None = None,
        ties: str = "even",
    ) -> xr.DataArray:
        """OpenVINO's FakeQuantize of the real values, to the bit.

        A bound that is a DataArray broadcasts by dim name, and any other by position, from the
        right. `ties` go to the `"even"` level or `"away"` from zero. `dtype` is the input's by
        default; it may be an integer type, or `"bin"`, which `.tl.pack("b_fs_yx_32fp")` packs.
        The result's `attrs["fake_quantize"]` describes the operation, ready for JSON.

        >>> y = xr.DataArray([-1.0, 0.3, 0.6, 9.0]).tl.fake_quantize(5, 0, 1, 0, 100)
        >>> y.values.tolist(), y.attrs["fake_quantize"]["levels"]
        ([0.0, 25.0, 50.0, 100.0], 5)
        """
        data = to_data(self._array, borrow=True)
        operation = _operation(data, levels, ties, input_low, input_high, output_low, output_high)
        result = fake.fake_quantize(data, operation, None if dtype is None else dtype_of(dtype))
        return to_array(result, like=self._array)

    def to_bounds(self) -> dict[str, Any]:
        """The arguments of `fake_quantize` that match this tensor's scales and zero points.

        >>> q = xr.DataArray(np.uint8([0, 7])).tl.with_scales(0.5, zero_point=10)
        >>> bounds = q.tl.to_bounds()
        >>> bounds["levels"], float(bounds["input_low"]), float(bounds["input_high"])
        (256, -5.0, 122.5)
        """
        levels, *ends = fake.to_bounds(to_data(self._array, borrow=True))
        constant = [dim for dim, n in zip(self._array.dims, ends[0].shape, strict=True) if n == 1]
        low, high = (xr.DataArray(end, dims=self._array.dims).squeeze(constant) for end in ends)
        return {"levels": levels, **dict(zip(fake.Bounds._fields, [low, high] * 2, strict=True))}

    def from_bounds(
        self,
        levels: int,
        input_low: ArrayLike,
        input_high: ArrayLike,
        output_low: ArrayLike | None = None,
        output_high: ArrayLike | None = None,
        *,
        dtype: DTypeLike | None = None,
        ties: str = "even",
    ) -> xr.DataArray:
        """What `fake_quantize` gives, as integer codes with a scale and a zero point.

        The output bounds are the input's by default. `dtype` has 8 or 16 bits by default, and is
        signed for an odd number of levels.

        >>> q = xr.DataArray([-9.0, 0.0, 1.0]).tl.from_bounds(256, -5, 122.5)
        >>> q.values.tolist(), q.tl.quantization
        ([0, 10, 12], Quantization(tensor, scale=0.5, zero_point=10))
        """
        data = to_data(self._array, borrow=True)
        first = input_low if output_low is None else output_low
        last = input_high if output_high is None else output_high
        operation = _operation(data, levels, ties, input_low, input_high, first, last)
        result = fake.from_bounds(data, operation, None if dtype is None else dtype_of(dtype))
        return to_array(result, like=self._array)


def _operation(data: TensorData, levels: int, ties: str, *given: ArrayLike) -> fake.FakeQuantize:
    bounds = []
    for name, bound in zip(fake.Bounds._fields, given, strict=True):
        if isinstance(bound, xr.DataArray):
            bound = along_dims(to_data(bound), data.dims, name)
        bounds.append(fake.broadcast_bound(name, bound, data))
    ties = check_choice("ties", ties, ("even", "away"))
    return fake.FakeQuantize(levels, fake.Bounds(*bounds), ties)
