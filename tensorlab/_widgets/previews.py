"""The quantization being tried: as a preview, as a public call, and as that call's text."""

from dataclasses import dataclass, field, replace

import xarray as xr

from tensorlab._core.data import TensorData
from tensorlab._core.schemes import Scheme
from tensorlab._numerics import fake
from tensorlab._numerics.tensor import quantize
from tensorlab._targets import choose_target
from tensorlab._widgets.code import call

Range = tuple[float, float]

REMARK = "preview"
"""The note on a previewed tensor that says how it differs from what was asked for."""


def remarked(data: TensorData, *remarks: str) -> TensorData:
    remark = "; ".join(filter(None, remarks))
    return replace(data, notes={**data.notes, REMARK: remark}) if remark else data


@dataclass(frozen=True)
class SchemeTrial:
    scheme: Scheme = field(default_factory=lambda: Scheme("int8"))
    clip: Range | None = None

    @property
    def is_symmetric(self) -> bool:
        return self.scheme.symmetric

    def __str__(self) -> str:
        return f"{self.scheme} {self.details}".rstrip()

    @property
    def details(self) -> str:
        """What the stored type does not tell."""
        return "clipped from {:.4g} to {:.4g}".format(*self.clip) if self.clip else ""

    def clipped(self, bounds: Range | None) -> "SchemeTrial":
        return replace(self, clip=bounds)

    def preview(
        self, data: TensorData, target: str | None = None, axis: int | None = None
    ) -> TensorData:
        # gptq needs the layer's inputs. It starts from these scales, and can only improve on them.
        scheme = replace(self.scheme, method="mse") if self.scheme.method == "gptq" else self.scheme
        chosen = choose_target(target, data.target)
        return quantize(data, scheme, chosen, axis=axis, clip=self.clip, eager=True)

    def apply(self, array: xr.DataArray, code: str) -> tuple[xr.DataArray, str]:
        """The result for an array, and the Python for it, given the Python for the array."""
        result = array.tl.quantize(self.scheme, clip=self.clip)
        return result, call(f"{code}.tl.quantize", str(self.scheme), clip=self.clip)


@dataclass(frozen=True)
class FakeTrial:
    """OpenVINO's FakeQuantize. Bounds that are None are the tensor's own range."""

    levels: int = 256
    clip: Range | None = None
    """The input bounds."""
    output: Range | None = None
    """None to repeat the input bounds."""
    is_symmetric = False

    def __str__(self) -> str:
        return f"FakeQuantize with {self.levels:,} levels"

    @property
    def details(self) -> str:
        return str(self)

    def clipped(self, bounds: Range | None) -> "FakeTrial":
        return replace(self, clip=bounds, output=None)

    def within(self, extent: Range) -> "FakeTrial":
        """With all four bounds given, for a tensor whose values span `extent`."""
        return replace(self, clip=self.clip or extent, output=self.output or self.clip or extent)

    @property
    def bounds(self) -> tuple[float, ...]:
        assert self.clip and self.output
        return (*self.clip, *self.output)

    def preview(self, data: TensorData) -> TensorData:
        named = zip(fake.Bounds._fields, self.bounds, strict=True)
        bounds = fake.Bounds(*(fake.broadcast_bound(name, bound, data) for name, bound in named))
        return fake.fake_quantize(data, fake.FakeQuantize(self.levels, bounds), None)

    def apply(self, array: xr.DataArray, code: str) -> tuple[xr.DataArray, str]:
        result = array.tl.fake_quantize(self.levels, *self.bounds)
        return result, call(f"{code}.tl.fake_quantize", self.levels, *self.bounds)


Trial = SchemeTrial | FakeTrial
