"""The vocabulary of the full-integer passes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import DType
from tensorlab._core.graph import Key, Operator
from tensorlab._core.quantization import Quantization
from tensorlab._core.schemes import Scheme
from tensorlab._passes.overrides import Override
from tensorlab._passes.weights import SettledWeight


class Range(NamedTuple):
    low: float
    high: float
    infinite: bool = False
    """Whether the tensor also held infinities or float32's extremes, which the ends leave out."""


class TensorGrid(NamedTuple):
    """The real values that an integer activation can take."""

    dtype: DType
    scale: float
    zero_point: int

    @property
    def quantization(self) -> Quantization:
        return Quantization(self.scale, zero_point=self.zero_point)


class Layer(NamedTuple):
    """The precision of an integer operator."""

    activations: DType
    weights: Scheme


class Request(NamedTuple):
    """What the user asked for. None stands for float32 throughout."""

    default: Layer
    input_type: DType | None
    output_type: DType | None
    overrides: Sequence[Override]
    """Weakest first."""
    settled: Mapping[Key, SettledWeight]
    """The weights that GPTQ was asked for."""


@dataclass
class Step:
    """An operator, and what has been decided about it."""

    op: Operator
    layer: Layer | None = None
    """None for an operator that is left as it is, and for a conversion."""
    converts: bool = False
    """Whether this is a QUANTIZE or DEQUANTIZE of ours."""
    constants: dict[int, TensorData] = field(default_factory=dict)
    """The quantized form of the constant at each input position."""
