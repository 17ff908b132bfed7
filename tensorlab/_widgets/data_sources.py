"""What the inspector measures with: data to run, and a reference model to compare with."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr

from tensorlab._analysis.compare.matching import match
from tensorlab._api.model import Model
from tensorlab._api.opening import open as open_model
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Graph, Key
from tensorlab._runtime.samples import sample_count, samples
from tensorlab._widgets.history import Code, Version, variable_holding


@dataclass(frozen=True, eq=False)
class SampleSource:
    """Samples in any form that `data=` takes, and the Python that stands for them."""

    given: Any
    count: int
    path: str | None
    variable: str | None

    @classmethod
    def of(cls, given: Any, graph: Graph) -> "SampleSource":
        """Check the first sample now, so that a mistake shows where it was made."""
        if isinstance(given, Iterator):  # it can be read once, and the panels read it often
            given = list(samples(graph, given))
        next(samples(graph, given))
        count = sample_count(given) or sum(1 for _ in samples(graph, given))
        return cls(given, count, _path_of(given), variable_holding(given))

    @property
    def code(self) -> Code:
        return Code(repr(self.path) if self.path else self.variable or "data")

    def sample(self, graph: Graph, number: int) -> list[Array]:
        return next(islice(samples(graph, self.given), number, None))

    def sample_code(self, number: int) -> Code | None:
        """None for the forms that have no short way to say it."""
        if self.path:
            return Code(f"np.load({self.code})[{number}]") if self.path.endswith(".npy") else None
        is_indexed = isinstance(self.given, Sequence | np.ndarray | xr.DataArray)
        return Code(f"{self.code}[{number}]") if is_indexed else None


@dataclass(frozen=True, eq=False)
class Reference:
    """Another model, and which of its tensors stands for which of the inspected one's."""

    version: Version
    original: Version
    path: str | None
    """As the user gave it."""

    @classmethod
    def of(cls, given: Any, original: Version) -> "Reference":
        model = given if isinstance(given, Model) else open_model(given)
        return cls(Version.opened(model, "reference", "reference"), original, _path_of(given))

    @cached_property
    def twins(self) -> dict[Key, Key]:
        """From the inspected model's keys to the reference's."""
        return {ours: theirs for theirs, ours in self.origins.items()}

    @cached_property
    def origins(self) -> dict[Key, Key]:
        return match(self.version.graph, self.original.graph)


def _path_of(given: Any) -> str | None:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else None
