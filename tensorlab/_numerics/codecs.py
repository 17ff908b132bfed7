"""One codec per family of schemes: how it fits parameters to rows of values, and encodes them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from tensorlab._core.dtypes import Array, DType, TargetName
from tensorlab._core.schemes import Family, Scheme, family_of, stored_type
from tensorlab._numerics import arithmetic
from tensorlab._numerics.arithmetic import DEAD_SCALE, Grid, round_away
from tensorlab._numerics.search import least_squares, percentile_range
from tensorlab._targets import TARGETS
from tensorlab._targets.description import Arithmetic

Tables = dict[str, Array]
"""Parameters by name, each a vector with an entry per row, or a scalar for all rows.

`scale`, `zero_point` and `offset` become the `Quantization`; others only serve `encode`.
"""

_LARGEST_HALF = np.float32(np.finfo(np.float16).max)
_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal


@dataclass(frozen=True)
class Codec(ABC):
    scheme: Scheme
    rules: Arithmetic
    half_scales: bool = True
    """Whether block scales are rounded to float16, where that costs no precision to speak of."""

    @property
    def dtype(self) -> DType:
        return stored_type(self.scheme)

    @property
    def needs_values(self) -> bool:
        """Whether `fit` looks at more than the range."""
        return self.scheme.method != "minmax"

    @property
    def is_narrow(self) -> bool:
        """Whether the lowest code goes unused, as it does in symmetric weights."""
        scheme = self.scheme
        return family_of(scheme) == "integer" and scheme.symmetric and not scheme.block_size

    @abstractmethod
    def fit(self, rows: Array, low: Array, high: Array) -> Tables:
        """Parameters for finite `rows`, whose ranges, widened to hold zero, are given."""

    @abstractmethod
    def encode(self, rows: Array, tables: Tables, out: Array) -> None:
        """Write the codes of `rows`, which may hold anything."""

    def misfit(self, tables: Tables, peak: float) -> str | None:
        """Why the format cannot span values whose largest magnitude is `peak`, if it cannot."""
        return _vanishing(peak, self._finest(tables)) if peak else None

    def _finest(self, tables: Tables) -> float:
        """The smallest step between two values of the result."""
        return float(np.abs(tables["scale"]).min())


class _Integers(Codec):
    def fit(self, rows: Array, low: Array, high: Array) -> Tables:
        scheme, dtype, blocks = self.scheme, self.dtype, self.scheme.block_size is not None
        if scheme.percentile is not None:
            low, high = percentile_range(rows, low, high, scheme.percentile, scheme.symmetric)
        grid = arithmetic.grid_for(low, high, dtype, scheme.symmetric, self.rules, blocks=blocks)
        if scheme.method == "mse":
            grid = least_squares(rows, grid, scheme, self.rules)
        tables = {name: table for name, table in grid._asdict().items() if table is not None}
        if blocks and self.half_scales and dtype.bits <= 8:
            tables["scale"] = arithmetic.as_half(grid.scale, dtype, upward=scheme.method != "mse")
        return tables

    def encode(self, rows: Array, tables: Tables, out: Array) -> None:
        grid = Grid(tables["scale"], tables["zero_point"], tables.get("origin"))
        arithmetic.encode(rows, grid, self.dtype, self.rules, narrow=self.is_narrow, out=out)


class _Floats(Codec):
    """Finite values saturate; NaN and infinity stay, where the type has them."""

    def fit(self, rows: Array, low: Array, high: Array) -> Tables:
        if self.scheme.granularity == "none":
            return {}
        scale = np.maximum(-low, high) / largest_float(self.dtype)
        return {"scale": np.where(scale == 0, DEAD_SCALE, np.maximum(scale, _SMALLEST_NORMAL))}

    def encode(self, rows: Array, tables: Tables, out: Array) -> None:
        largest = largest_float(self.dtype)
        scaled = rows / tables["scale"][:, None] if tables else rows
        out[...] = np.clip(scaled, -largest, largest).astype(narrow_float(self.dtype))
        if self.dtype.name != "float8_e4m3fn":
            np.copyto(out, rows, casting="unsafe", where=np.isinf(rows))

    def _finest(self, tables: Tables) -> float:
        import ml_dtypes

        smallest = float(ml_dtypes.finfo(narrow_float(self.dtype)).smallest_subnormal)
        return smallest * super()._finest(tables) if tables else smallest


class _Microscaled(Codec):
    """The OCP's MX formats, as TICO simulates them: a power of two for each block."""

    def fit(self, rows: Array, low: Array, high: Array) -> Tables:
        peak = np.maximum(-low, high)
        exponent = np.frexp(np.where(peak == 0, DEAD_SCALE, peak))[1] - 1
        if self.dtype.name == "mxint8":  # its elements are 64ths, which we hold as integers
            return {"scale": np.ldexp(np.float32(1), np.maximum(exponent, -127) - 6)}
        return {"scale": np.ldexp(np.float32(1), np.maximum(exponent - 2, -127))}

    def encode(self, rows: Array, tables: Tables, out: Array) -> None:
        steps = np.nan_to_num(rows / tables["scale"][:, None])
        if self.dtype.name == "mxint8":
            out[...] = round_away(np.clip(steps, -127, 127))
        else:
            size = np.minimum(np.abs(steps), 6)
            gap = np.where(size < 2, 0.5, np.where(size < 4, 1, 2))  # 0 .5 1 1.5 2 3 4 6
            out[...] = np.copysign(round_away(size / gap) * gap, steps)

    def _finest(self, tables: Tables) -> float:
        return super()._finest(tables) / (2 if self.dtype.name == "mxfp4" else 1)


class _Ggml(Codec):
    """ggml's reference arithmetic, in which codes come from a step not yet rounded to float16."""

    def fit(self, rows: Array, low: Array, high: Array) -> Tables:
        tables = {}
        if self.scheme.dtype == "q4_0":
            step = np.take_along_axis(rows, np.abs(rows).argmax(1)[:, None], 1)[:, 0] / -8
        elif self.scheme.dtype == "q4_1":
            origin = np.clip(rows.min(1), -_LARGEST_HALF, _LARGEST_HALF)
            step = (rows.max(1) - origin) / 15
            tables = {"origin": origin, "offset": _through_half(origin)}
        else:
            step = np.abs(np.maximum(-low, high)) / 127
        step = np.clip(step, -_LARGEST_HALF, _LARGEST_HALF)
        return tables | {"step": step, "scale": _through_half(step)}

    def encode(self, rows: Array, tables: Tables, out: Array) -> None:
        step = tables["step"][:, None]
        by = np.where(np.abs(step) < _SMALLEST_NORMAL, 0, 1 / step)
        rows = np.nan_to_num(rows)
        if self.scheme.dtype == "q4_0":
            out[...] = np.clip(np.trunc(rows * by + np.float32(8.5)), 0, 15) - 8
        elif self.scheme.dtype == "q4_1":
            out[...] = np.clip((rows - tables["origin"][:, None]) * by + np.float32(0.5), 0, 15)
        else:
            out[...] = round_away(np.clip(rows * by, -127, 127))

    def misfit(self, tables: Tables, peak: float) -> str | None:
        largest = max(np.abs(tables[name]).max(initial=0) for name in tables)
        if largest >= _LARGEST_HALF:
            return f"its float16 scales cannot reach values up to {peak:.3g}, which saturate"
        is_dead = not tables["scale"].any() and not np.any(tables.get("offset", 0))
        return _vanishing(peak, np.inf) if peak and is_dead else None


class _Binary(Codec):
    """A sign, times the mean magnitude, which is the least-squares fit."""

    def fit(self, rows: Array, low: Array, high: Array) -> Tables:
        size = np.abs(rows).mean(1, np.float64).astype(np.float32)
        size = np.maximum(size, _SMALLEST_NORMAL)
        return {"scale": 2 * size, "offset": -size}

    def misfit(self, tables: Tables, peak: float) -> str | None:
        return None  # no code stands for zero

    def encode(self, rows: Array, tables: Tables, out: Array) -> None:
        out[...] = rows > 0


_CODECS: dict[Family, type[Codec]] = {
    "integer": _Integers,
    "float": _Floats,
    "mx": _Microscaled,
    "ggml": _Ggml,
    "binary": _Binary,
}


def codec_for(scheme: Scheme, target: TargetName) -> Codec:
    rules = Arithmetic() if scheme.block_size else TARGETS[target].arithmetic  # none has its own
    return _CODECS[family_of(scheme)](scheme, rules)


def largest_float(dtype: DType) -> np.float32:
    import ml_dtypes

    return np.float32(ml_dtypes.finfo(narrow_float(dtype)).max)


def narrow_float(dtype: DType) -> np.dtype[np.generic]:
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, dtype.name, dtype.numpy))


def _vanishing(peak: float, step: float) -> str | None:
    if peak >= step / 2:
        return None
    return f"no step is fine enough for values up to {peak:.3g}, so all become zero"


def _through_half(values: Array) -> Array:
    return values.astype(np.float16).astype(np.float32)
