"""From what the user asked for to the tensor that is written."""

from dataclasses import dataclass, replace

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import DTYPES
from tensorlab._core.errors import ArgumentError, UnsupportedError
from tensorlab._core.layouts import Layout, parse, permutation
from tensorlab._core.quantization import Quantization
from tensorlab._core.rearrange import permute
from tensorlab._formats.blocked import BLOCKED, nchw_axes
from tensorlab._formats.dumps.catalog import DumpFormat
from tensorlab._formats.dumps.write.conversion import Fitted, fit, move


@dataclass(frozen=True)
class DumpRequest:
    format: DumpFormat
    layout: Layout | None = None
    scales: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.layout, str | None):
            parse(self.layout)
        if self.blocked and not self.format.takes_blocked:
            raise ArgumentError(
                f"{self.format.name} cannot describe the blocked format {self.layout}: "
                "dump to a .bin file"
            )
        if not self.scales and self.format.capacity.needs_scales:
            raise ArgumentError(f"a {self.format.name} dump cannot leave out the scales")

    @property
    def blocked(self) -> str | None:
        return self.layout if isinstance(self.layout, str) and self.layout in BLOCKED else None


def prepare(data: TensorData, request: DumpRequest) -> Fitted:
    """Raises ArgumentError if the layout does not fit, UnsupportedError if the format does not."""
    moves: tuple[str, ...] = ()
    if not request.scales and data.quantization is not None:
        data, moves = replace(data, quantization=None), ("left out the scales, as asked",)
    blocked = request.blocked
    if request.layout is not None:
        axes = (
            nchw_axes(data.dims, blocked)
            if blocked
            else permutation(data.dims, data.shape, request.layout)
        )
        if list(axes) != sorted(axes):
            before, data = data, permute(data, axes)
            moves += (move(before, data, axes),)
    fitted = fit(data, request.format.capacity, keep_order=request.layout is not None)
    fitted = replace(fitted, moves=moves + fitted.moves, blocked=blocked)
    if blocked and not data.dtype.is_numeric:
        raise UnsupportedError(f"{blocked} holds real numbers, and {data.name!r} is {data.dtype}")
    if blocked and BLOCKED[blocked].one_bit:
        fitted = _as_bits(fitted)
    request.format.preview(fitted)
    return fitted


def _as_bits(fitted: Fitted) -> Fitted:
    """A bit stands for 0 or 1; for -1 or 1 it needs a scale and an offset."""
    data = fitted.data
    if data.dtype.name in ("bin", "bool") or np.isin(values := data.stored(), (0, 1)).all():
        return fitted
    if data.quantization is not None or not np.isin(values, (-1, 1)).all():
        raise UnsupportedError(
            f"{fitted.blocked} keeps one bit of each value, and {data.name!r} has others than 0 "
            "and 1, or -1 and 1: use .tl.fake_quantize(2, ..., dtype='bin') first"
        )
    bits = TensorData.of(values == 1, dtype=DTYPES["bin"])
    signs = replace(
        data, dtype=bits.dtype, values=bits.values, quantization=Quantization(2, offset=-1)
    )
    return fitted.converted(signs, "wrote -1 and 1 as bits, with a scale of 2 and an offset of -1")
