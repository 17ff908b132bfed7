"""The `.tl` accessor of every DataArray: arguments, docstrings and a delegation for each call."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, DTypeLike

from tensorlab._analysis.stats import tensor_stats
from tensorlab._arrays import scaling, shaping
from tensorlab._arrays.convert import to_data
from tensorlab._core.dims import layout_name
from tensorlab._core.dtypes import Array
from tensorlab._core.layouts import Layout
from tensorlab._core.quantization import Quantization
from tensorlab._core.schemes import Scheme
from tensorlab._formats.dumps.write.writer import Destination, DumpReport, write_tensor

if TYPE_CHECKING:
    from tensorlab._widgets.inspector import TensorViewer


@xr.register_dataarray_accessor("tl")  # type: ignore[no-untyped-call]
class Accessor:
    """Layouts, scales, statistics, quantization and dumps of a DataArray, as `array.tl`."""

    def __init__(self, array: xr.DataArray) -> None:
        self._array = array

    # Layouts

    @property
    def layout(self) -> str:
        """The dims as one word, with `?` for an axis that has no name.

        >>> tl.sample()["conv/weight"].tl.layout
        'OHWI'
        """
        return layout_name([str(dim) for dim in self._array.dims])

    def to_layout(self, layout: Layout) -> xr.DataArray:
        """Move the axes into another order, without reading or copying anything.

        Axes that the layout leaves open, with `?` or `...`, keep their order.

        >>> w = tl.sample()["conv/weight"]
        >>> w.tl.to_layout("OIHW").shape, w.tl.to_layout("...O").tl.layout
        ((32, 1, 3, 3), 'HWIO')
        """
        return shaping.to_layout(self._array, layout)

    def relabel(self, layout: Layout) -> xr.DataArray:
        """Give the axes other names, and leave the values where they are.

        >>> xr.DataArray(np.zeros((1, 3, 8, 8))).tl.relabel("NCHW").sizes["C"]
        3
        """
        return shaping.relabel(self._array, layout)

    def reshape(self, shape: Sequence[int] | int, layout: Layout | None = None) -> xr.DataArray:
        """The same values in the same order under another shape, in which one size may be -1.

        A dim that scales run along must stay whole. Without `layout`, the dims keep their names
        only if the rank stays.

        >>> tl.sample()["conv/weight"].tl.reshape((32, -1), "OI").sizes
        Frozen({'O': 32, 'I': 9})
        """
        return shaping.reshape(self._array, shape, layout)

    def pack(self, format: str) -> Any:
        """The stored values in a blocked memory format, as a NumPy array; Dask stays Dask.

        The dims are N, C, H and W, or O, I, H and W, in any order. For nChw8c, nChw16c,
        b_fs_yx_fsv16 and b_fs_yx_fsv32 the result has the shape (N, blocks, H, W, block size);
        for the one-bit b_fs_yx_32fp it is (N, blocks, H, W) 32-bit words.

        >>> xr.DataArray(np.ones((1, 3, 2, 2), np.int8), dims=[*"NCHW"]).tl.pack("nChw8c")[0, 0, 0]
        array([[1, 1, 1, 0, 0, 0, 0, 0],
               [1, 1, 1, 0, 0, 0, 0, 0]], dtype=int8)
        """
        return shaping.pack(self._array, format)

    # Scales

    @property
    def quantization(self) -> Quantization | None:
        """The scales and zero points as they apply to this very slice; None if it has none.

        >>> tl.sample()["conv/weight"].tl.quantize("int8").tl.quantization
        Quantization(channel, axis=0, 32 scales)
        """
        return to_data(self._array, borrow=True).quantization

    def real(self) -> xr.DataArray:
        """The real values, `(stored - zero_point) * scale`, as floats without a quantization.

        They are float32, or float64 where that would round the stored values. A lazy or a
        Dask-backed array stays so.

        >>> codes = xr.DataArray(np.array([2, 4], np.int8)).tl.with_scales(0.5, zero_point=2)
        >>> codes.tl.real().values
        array([0., 1.], dtype=float32)
        """
        return scaling.real(self._array)

    def with_scales(
        self,
        scales: ArrayLike | Quantization,
        *,
        dim: str | int | None = None,
        zero_point: ArrayLike = 0,
    ) -> xr.DataArray:
        """The same stored values with these scales, in place of any that they had.

        Give one scale, or one for each position of `dim`, which defaults to the channel dim.
        A `Quantization`, a blockwise one included, is taken whole.

        >>> codes = xr.DataArray(np.ones((2, 1), np.int8), dims=["O", "I"])
        >>> codes.tl.with_scales([0.5, 2.0]).tl.real().values.tolist()
        [[0.5], [2.0]]
        """
        return scaling.with_scales(self._array, scales, dim, zero_point)

    def without_scales(self) -> xr.DataArray:
        """The stored values as plain numbers. This works where the scales were lost, too.

        >>> codes = xr.DataArray(np.array([2, 4], np.int8)).tl.with_scales(0.5)
        >>> codes.tl.without_scales().tl.real().values
        array([2., 4.], dtype=float32)
        """
        return scaling.without_scales(self._array)

    # Quantizing

    def quantize(
        self,
        scheme: str | Scheme,
        *,
        target: str | None = None,
        dim: str | int | None = None,
        clip: tuple[float, float] | None = None,
    ) -> xr.DataArray:
        """The real values as codes of `scheme`, with their scales.

        `target` is whose arithmetic applies, such as `"one"`; by default that of the file
        that the tensor came from, else LiteRT's. `dim` picks the channels, which are otherwise
        `O`, else `C`, else the second axis. `clip=(low, high)` bounds the ranges.

        NaN, infinities and attention masks are left out of the ranges, with a warning.

        >>> q = tl.sample()["hidden/weight"].tl.quantize("int4/block32/mse")
        >>> q.attrs["stored_dtype"], int(q.min()), int(q.max()), q.tl.quantization
        ('int4', -8, 7, Quantization(block32, 2048 scales))
        """
        from tensorlab._numerics import arrays

        return arrays.quantize(self._array, Scheme.parse(scheme), target, dim, clip)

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
        from tensorlab._numerics import arrays

        bounds = input_low, input_high, output_low, output_high
        return arrays.fake_quantize(self._array, levels, bounds, dtype, ties)

    def to_bounds(self) -> dict[str, Any]:
        """The arguments of `fake_quantize` that match this tensor's scales and zero points.

        >>> q = xr.DataArray(np.uint8([0, 7])).tl.with_scales(0.5, zero_point=10)
        >>> bounds = q.tl.to_bounds()
        >>> bounds["levels"], float(bounds["input_low"]), float(bounds["input_high"])
        (256, -5.0, 122.5)
        """
        from tensorlab._numerics import arrays

        return arrays.to_bounds(self._array)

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
        low = input_low if output_low is None else output_low
        high = input_high if output_high is None else output_high
        from tensorlab._numerics import arrays

        bounds = input_low, input_high, low, high
        return arrays.fake_quantize(self._array, levels, bounds, dtype, ties, as_codes=True)

    # Measuring, showing and dumping

    def stats(self, *, by: Literal["channel"] | None = None) -> pd.DataFrame:
        """The columns of `Model.stats` for this tensor: one row, or one for each channel.

        >>> w = xr.DataArray([[1.0, 3.0], [0.0, np.nan]], dims=("O", "I"))
        >>> w.tl.stats(by="channel")[["channel", "max", "mean", "zeros", "nans"]]
           channel  max  mean  zeros  nans
        0        0  3.0   2.0      0     0
        1        1  0.0   0.0      1     1
        """
        return tensor_stats(to_data(self._array, borrow=True), by)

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
        from tensorlab._numerics import arrays

        return arrays.error(self._array, reference, by)

    def show(self, *, reference: xr.DataArray | Array | None = None) -> "TensorViewer":
        """The inspector's tensor view: heatmap, histogram and channels, with Quantize and Dump.

        With a `reference` of the same shape, the two and their difference lie side by side.

        >>> w = tl.sample()["conv/weight"]
        >>> w.tl.quantize("int4").tl.show(reference=w)
        <tensorlab viewer: 'conv/weight', int4 32×3×3×1>
        """
        from tensorlab._widgets.inspector import TensorViewer

        return TensorViewer(self._array, reference)

    def dump(
        self,
        path: Destination,
        *,
        format: str | None = None,
        layout: str | Sequence[str] | None = None,
        scales: bool = True,
    ) -> DumpReport:
        """Write the tensor to a path or a stream, and report what was written in which order.

        `format` is `ieb`, `ieb-text`, `npz`, `npy`, `bin`, `h5` or `qparam`, and follows the
        suffix by default. `layout` orders the axes; for `bin` it may be a blocked format such as
        `nChw8c`. IEB otherwise gets NCHW order, with the scaled axis second.

        `tl.read_dump` always gives back the same real values: where the format has no room for
        the type or the quantization, wider codes or real values are written, with a warning.
        `scales=False` writes the bare codes instead.

        >>> q = tl.sample()["depthwise/weight"].tl.quantize("int8/channel")
        >>> q.tl.dump("w.ieb")
        w.ieb: ieb, int8 (1, 32, 3, 3) in IOHW order with scales
          transposed from IHWO to IOHW with axes (0, 3, 1, 2)
        """
        return write_tensor(to_data(self._array, borrow=True), path, format, layout, scales=scales)


def unpack(
    buffer: Array | bytes | bytearray | memoryview,
    format: str,
    shape: Sequence[int],
    *,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCHW",
) -> xr.DataArray:
    """Undo `.tl.pack`: the tensor of `shape` and `layout` in a buffer of a blocked format.

    Raw bytes need a `dtype`. One-bit values come back as 0 and 1.

    >>> x = xr.DataArray(np.arange(12.0).reshape(1, 3, 2, 2), dims=[*"NCHW"])
    >>> tl.unpack(x.tl.pack("nChw16c"), "nChw16c", x.shape).equals(x)
    True
    """
    return shaping.unpack(buffer, format, shape, dtype, layout)
