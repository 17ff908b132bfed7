"""Between the units of two models, where exact rewrites have rescaled channels in either."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from tensorlab._core.data import BoxValues, TensorData
from tensorlab._core.dtypes import FLOAT32, Array
from tensorlab._core.graph import Graph, Key
from tensorlab._core.storage import Box
from tensorlab._formats.rescalings import Rescaling, rescalings_of


class Units(NamedTuple):
    rescalings: Mapping[Key, tuple[Rescaling, Rescaling]] = {}
    """Those of `a` and of `b`, by the key in `b`, where they are not the same."""

    @classmethod
    def between(cls, a: Graph, b: Graph, originals: Mapping[Key, Key]) -> Self:
        """`originals` has the key in `a` for each in `b`."""
        return cls.of(rescalings_of(a), rescalings_of(b), originals)

    @classmethod
    def of(
        cls,
        ones: Mapping[Key, Rescaling],
        others: Mapping[Key, Rescaling],
        originals: Mapping[Key, Key],
    ) -> Self:
        none = Rescaling()
        both = {j: (ones.get(i, none), others.get(j, none)) for j, i in originals.items()}
        return cls({key: pair for key, pair in both.items() if not _are_same(*pair)})

    def forward(self, key: Key, data: TensorData) -> TensorData:
        """Values of `a` in the units of the tensor `key` of `b`, computed when read."""
        return _converted(data, *self.rescalings[key]) if key in self.rescalings else data

    def backward(self, key: Key, data: TensorData) -> TensorData:
        """Values of the tensor `key` of `b` in the units of `a`."""
        return _converted(data, *self.rescalings[key][::-1]) if key in self.rescalings else data


def _are_same(one: Rescaling, other: Rescaling) -> bool:
    return len(one.steps) == len(other.steps) and all(
        ours[0] == theirs[0] and np.array_equal(ours[1], theirs[1])
        for ours, theirs in zip(one.steps, other.steps, strict=True)
    )


def _converted(data: TensorData, old: Rescaling, new: Rescaling) -> TensorData:
    return replace(data, dtype=FLOAT32, values=_Converted(data, old, new), quantization=None)


class _Converted(BoxValues):
    def __init__(self, source: TensorData, old: Rescaling, new: Rescaling) -> None:
        super().__init__(source.shape, FLOAT32)
        self._source, self._old, self._new = source, old, new

    def compute(self, box: Box) -> Array:
        return self._new.apply(self._old.undo(self._source.real(box, np.float32), box), box)
