"""How much each value of each activation matters to a float model's outputs.

Random signs are put on the outputs and carried back to every tensor. If `g` is a tensor's
gradient, a small error `e` in it adds `(g . e) ** 2` to the outputs' squared error, on average
over the signs. So one run forward and one back tell what an error anywhere would cost.
"""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorlab._core.dtypes import FLOAT32, Array
from tensorlab._core.extraction import extract
from tensorlab._core.graph import ABSENT, Graph, Operator
from tensorlab._formats.constants import load
from tensorlab._numerics.derivatives import Call, before_activation, input_gradient
from tensorlab._ops.operators import rule_of
from tensorlab._runtime.lowering import isolate, lower
from tensorlab._runtime.samples import Sample
from tensorlab._runtime.session import Session

_HELD_BYTES = 1 << 27
"""Of constants that are kept between samples. Rewritten ones are computed at every read."""


class Backward(NamedTuple):
    """One sample's run, on the way back."""

    values: Mapping[int, Array]
    gradients: Iterator[tuple[int, Array]]
    """Of each float activation that the outputs depend on, last first."""
    by_reader: Mapping[tuple[int, int], float]
    """For a tensor with several readers, and the first output of one: the sum of squares of the
    gradient that comes from it. It is filled as `gradients` are read."""


class Gradients(AbstractContextManager["Gradients"]):
    """The runner for the first subgraph. `weights` say how much each output's error counts."""

    def __init__(self, graph: Graph, weights: Mapping[int, float]) -> None:
        self._graph = lower(isolate(graph, 0), graph, 0)  # circle's own operators need no rules
        self._subgraph, self._weights = self._graph.subgraphs[0], weights
        self._session = Session(self._graph, "all")
        self._constants, self._room = dict[int, Array](), _HELD_BYTES
        self._sources: dict[tuple[Operator, int], tuple[object, dict[int, Array]]] = {}

    def __call__(self, sample: Sample) -> Backward:
        values = {key[1]: data.stored() for key, data in self._session(sample).items()}
        # A sample gets the same signs whichever worker runs it.
        rng = np.random.default_rng([zlib.crc32(array.tobytes()) for array in sample])
        by_reader: dict[tuple[int, int], float] = {}
        return Backward(values, self._backward(values, rng, by_reader), by_reader)

    def __exit__(self, *exception: object) -> None:
        self._session.close()

    def _backward(
        self,
        values: Mapping[int, Array],
        rng: np.random.Generator,
        by_reader: dict[tuple[int, int], float],
    ) -> Iterator[tuple[int, Array]]:
        found = {i: _signs(rng, values[i]) * weight for i, weight in self._weights.items()}
        for op in reversed(self._subgraph.operators):
            results = {index: _finite(found.pop(index)) for index in op.outputs if index in found}
            yield from results.items()
            for at, index in enumerate(op.inputs if results else ()):
                if index in values and values[index].dtype == np.float32 and values[index].size:
                    with np.errstate(all="ignore"):
                        gradient = self._gradient(op, at, values, results, rng)
                        found[index] = found[index] + gradient if index in found else gradient
                        if len(self._subgraph.uses[index]) > 1:
                            by_reader[index, op.outputs[0]] = float(np.vdot(gradient, gradient))
        yield from ((index, _finite(gradient)) for index, gradient in found.items())

    def _gradient(
        self,
        op: Operator,
        at: int,
        values: Mapping[int, Array],
        results: Mapping[int, Array],
        rng: np.random.Generator,
    ) -> Array:
        operand, source = partial(self._operand, op, values), values[op.inputs[at]]
        results = {i: before_activation(op, values[i], each) for i, each in results.items()}
        if (first := op.outputs[0]) in results:
            gradient = input_gradient(Call(op, at, operand, values[first], results[first]))
            if gradient is not None:
                return gradient
        if rule_of(op).copies and op.type != "TOPK_V2":
            sources = self._copied_from(op, at, values)
            sums = sum(
                np.bincount(sources[i], results[i].ravel(), source.size + 1) for i in results
            )
            return np.asarray(sums, np.float32)[1:].reshape(source.shape)
        # With no rule, assume that the operator passes on a relative error unchanged.
        effect = sum(np.square(each * values[i]).sum() for i, each in results.items())
        return np.asarray(_signs(rng, source) * np.sqrt(effect / np.square(source).sum()))

    def _operand(self, op: Operator, values: Mapping[int, Array], at: int) -> Array:
        index = op.inputs[at]
        if (found := values.get(index, self._constants.get(index))) is None:
            found = load(self._graph, (0, index)).stored()
            if found.nbytes <= self._room:
                self._constants[index], self._room = found, self._room - found.nbytes
        return found

    def _copied_from(self, op: Operator, at: int, values: Mapping[int, Array]) -> dict[int, Array]:
        """For each output value, its place in one input, counted from 1; 0 if it is from another.

        LiteRT says so when that input holds the places themselves.
        """
        tensors = self._subgraph.tensors
        fed = {
            index: self._operand(op, values, position)
            for position, index in enumerate(op.inputs)
            if index != ABSENT and (index in values or tensors[index].dtype == FLOAT32)
        }
        form = tuple(x.shape if x.dtype == np.float32 else x.tobytes() for x in fed.values())
        if self._sources.get((op, at), (None,))[0] != form:
            fed = {i: np.zeros_like(x) if x.dtype == np.float32 else x for i, x in fed.items()}
            places = fed[op.inputs[at]]
            places.flat[:] = np.arange(1, places.size + 1)
            part = extract(self._graph, *([(0, i) for i in end] for end in (fed, op.outputs)))
            with Session(part) as session:
                results = session(list(fed.values()))
            found = (results[key].stored().ravel().astype(np.int32) for key in session.outputs)
            self._sources[op, at] = form, dict(zip(op.outputs, found, strict=True))
        return self._sources[op, at][1]


def _signs(rng: np.random.Generator, like: Array) -> Array:
    return np.asarray(rng.integers(2, size=like.shape) * 2 - 1, np.float32)


def _finite(gradient: Array) -> Array:
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(np.vdot(gradient, gradient))
    return gradient if is_finite else np.nan_to_num(gradient, posinf=0, neginf=0)
