"""The arguments of `Model.quantize`, as each stage of the pipeline reads them."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field

from tensorlab._core.dtypes import DType
from tensorlab._core.schemes import Scheme
from tensorlab._formats.qconfig import is_config
from tensorlab._numerics.gptq import is_compensated
from tensorlab._passes.context import EdgeGrids


@dataclass(frozen=True)
class QuantizeOptions:
    scheme: str | Scheme | None = None
    activations: str | None = None
    data: object = None
    ranges: object = None
    overrides: object = None
    input_type: object = None
    output_type: object = None
    target: object = None
    calibration: str | None = None
    executor: Executor | None = None
    signature: str | None = None
    """The one that GPTQ runs `data` on. Only a plan names it."""
    cut_ranges: bool = False
    edges: EdgeGrids | None = None
    end_types: Mapping[int, DType | None] = field(default_factory=dict)
    """These three are as in `IntegerRequest`, and only `optimize` sets them."""

    @property
    def weights(self) -> Scheme | None:
        return None if self.scheme is None else Scheme.parse(self.scheme)

    @property
    def is_integer(self) -> bool:
        return self.activations not in (None, "dynamic") or is_config(self.overrides)

    @property
    def has_gptq(self) -> bool:
        asked = [self.scheme]
        if isinstance(self.overrides, Mapping) and not is_config(self.overrides):
            asked += self.overrides.values()
        return any(is_compensated(Scheme.parse(text)) for text in asked if text is not None)

    def given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]
