"""Which output of a model says the class, and how to read it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorlab._analysis.judged import holds_whole_numbers, origin
from tensorlab._analysis.rankings import DETECTION, RankedTensor
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Graph, Key
from tensorlab._ops.inference import dims_of


class ClassOutput(NamedTuple):
    """With neither an axis nor a threshold, the output holds class numbers."""

    key: Key
    classes: int | None = None
    axis: int | None = None
    """Of the scores."""
    threshold: float | None = None
    """For a single score, above which the class is 1."""
    rank_axis: int | None = None
    """If it is a ranked list, whose first row is then the prediction."""

    def read(self, values: Array) -> Array:
        """The classes in some samples' real values, which lie along an added first axis."""
        if self.threshold is not None:
            return (values > self.threshold).astype(int)
        if self.axis is None:
            return np.rint(values).astype(int)
        return np.asarray(values.argmax(self.axis + 1))

    def best(self, classes: Array) -> Array:
        """A row of predictions for each sample."""
        top = classes if self.rank_axis is None else classes.take([0], self.rank_axis + 1)
        return top.reshape(len(top), -1)


def class_output(
    graph: Graph, outputs: Sequence[Key], ranked: Mapping[Key, RankedTensor], has_labels: bool
) -> ClassOutput | None:
    """Probabilities before class numbers, and those before other scores; among equals the first."""
    found = [_candidate(graph, key, ranked.get(key), has_labels) for key in outputs]
    return min(filter(None, found), key=lambda each: each[0], default=(0, None))[1]


def _candidate(
    graph: Graph, key: Key, ranked: RankedTensor | None, has_labels: bool
) -> tuple[int, ClassOutput] | None:
    tensor, (maker, _) = graph.tensor(key), origin(graph, key)
    if holds_whole_numbers(graph, key):
        is_count = (maker == DETECTION or maker.startswith("NON_MAX")) and not ranked
        return None if is_count else (1, ClassOutput(key, rank_axis=ranked and ranked.axis))
    if ranked or maker == DETECTION or not tensor.count:
        return None
    dims = dims_of(graph, key)
    axis = dims.index("C") if "C" in dims else len(dims) - 1
    if dims and (classes := tensor.shape[axis]) > 1:
        # Of outputs that say nothing about themselves, a plain vector is the likeliest.
        return 0 if maker == "SOFTMAX" else 2 + (tensor.count > classes), ClassOutput(
            key, classes, axis
        )
    if maker == "LOGISTIC":
        return 3, ClassOutput(key, 2, threshold=0.5)
    return (4, ClassOutput(key, 2, threshold=0.0)) if has_labels else None
