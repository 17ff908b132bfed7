"""`IntegerLayer`: all that it takes to compute one operator of an integer model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tensorlab._core.data import TensorData


@dataclass(frozen=True)
class IntegerLayer:
    operator: int
    type: str
    name: str
    """That of its output."""
    kernel: str
    """The arithmetic, which several types of operator can share."""
    arrays: Mapping[str, TensorData]
    """By role: `input`, `weight`, `multiplier`, `table`, `accumulator`, `output`..."""
    parameters: Mapping[str, int]
    rounding: str | None = None
    """One of `ROUNDINGS`; None if the kernel has no multiplier."""
    ids: Mapping[str, int] = field(default_factory=dict)
    """The tensors behind those arrays that are in the model."""
    note: str = ""
