"""Giving an array's codes their scales to carry, and checking later that those still apply."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from tensorlab._arrays import carried
from tensorlab._arrays.codes import Codes, bare
from tensorlab._arrays.coordinates import MARK, is_ours, lost_scales, spread
from tensorlab._arrays.lazy import LazyCodes, unwrapped, was_assigned_to
from tensorlab._core.quantization import Quantization


def guarded(values: Any, quantization: Quantization | None) -> Any:
    """A NumPy or Dask array as codes that carry `quantization`, or as plain values for None."""
    if isinstance(values, np.ndarray | np.generic | Codes):
        stored = np.asarray(values)
        return (
            Codes(stored, carried.carried_by(quantization, stored.shape))
            if quantization
            else stored
        )
    meta = np.empty((0,) * values.ndim, values.dtype)
    if quantization is None:
        return values.map_blocks(bare, meta=meta)
    return values.map_blocks(
        _Scales(carried.carried_by(quantization, values.shape)).give, meta=meta
    )


def checked(array: xr.DataArray, names: Sequence[str]) -> Any:
    """The data of `array`, if the coordinates `names` still describe it.

    Dask's chunks are checked when they are computed. A plain NumPy array was put there on purpose,
    as by `copy(data=...)`, and is trusted.
    """
    # xarray reads netCDF into plain arrays. It notes their source, and forgets it when it computes.
    if "source" in array.coords.variables["scale"].encoding and "source" not in array.encoding:
        raise lost_scales(array.name, "was changed after it was read from its file")
    if was_assigned_to(array.variable):
        raise lost_scales(array.name, "they were changed by an assignment")
    held = unwrapped(array.variable)
    if array.chunks is not None:
        # Dask makes plain chunks of its own, as for padding.
        takes_plain = MARK in array.encoding or not is_ours(array, "scale")
        scales = _Scales(spread(array, names), array.name, takes_plain)
        return held.map_blocks(scales.check, meta=np.empty((0,) * array.ndim, array.dtype))
    if isinstance(held, Codes | LazyCodes):
        codes = held if isinstance(held, Codes) else held.unloaded()
        _Scales(spread(array, names), array.name).check(codes)
    return held


@dataclass
class _Scales:
    """Those of a whole array, for itself or for any of its chunks."""

    tables: carried.Carried
    name: Hashable = None
    takes_plain: bool = True

    def __post_init__(self) -> None:
        self.tables = {name: carried.compact(table) for name, table in self.tables.items()}

    def give(self, chunk: Any, block_info: Any = None) -> Codes:
        return Codes(np.asarray(chunk), self._of(chunk, block_info))

    def check(self, codes: Any, block_info: Any = None) -> Any:
        if not isinstance(codes, Codes) and self.takes_plain:
            return codes
        if cause := codes.edits.cause if isinstance(codes, Codes) else "Dask":
            raise lost_scales(self.name, f"they were changed by {cause}")
        own = {name: table for name, table in codes.carried.items() if name in self.tables}
        if not codes.carried or not carried.agree(own, self._of(codes, block_info)):
            raise lost_scales(
                self.name,
                "its coordinates are not the scales that they were made with, as happens when "
                "codes are rolled, joined, or put in one Dataset with other quantized codes",
            )
        return codes if block_info is None else codes.stored

    def _of(self, chunk: Any, block_info: Any) -> carried.Carried:
        shape, box = chunk.shape, [(0, size) for size in chunk.shape]
        if block_info:
            shape, box = block_info[0]["shape"], block_info[0]["array-location"]
        key: Any = (*(slice(*span) for span in box), ...)
        return {name: np.broadcast_to(table, shape)[key] for name, table in self.tables.items()}
