"""`max_bytes` for a full-integer model: int4 for the weights where it hurts least."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tensorlab._core.dtypes import DType
from tensorlab._core.graph import ABSENT, Graph, Operator, Tensor
from tensorlab._core.schemes import Scheme
from tensorlab._ops.operators import rule_of
from tensorlab._optimize.integer_model import integer_request
from tensorlab._optimize.plan.knapsack import ParetoFront
from tensorlab._optimize.repair.candidate import Candidate, Recipe
from tensorlab._optimize.repair.rounding import measure_rounding
from tensorlab._optimize.repair.search import OutOfTimeError, Search
from tensorlab._passes.editor import Editor
from tensorlab._targets import Kernel

_BIAS_BYTES = 256, 20
"""At most, for a new bias: for its tensor, and for each channel's value, scale and zero point."""


class Budget:
    """Without `max_bytes`, everything fits."""

    def __init__(self, search: Search, max_bytes: int | None) -> None:
        self._search, self.max_bytes = search, max_bytes or np.inf

    def breaches(self, graph: Graph, nbytes: int) -> Iterator[str]:
        if nbytes > self.max_bytes:
            yield f"it takes {nbytes:,} bytes, and max_bytes is {self.max_bytes:,}"

    @contextmanager
    def shrinking_afterwards(self) -> Iterator[None]:
        """Steps in this block may exceed the budget by what int4 can make up for.

        The model is made to fit even if `seconds` have passed.
        """
        search, limits = self._search, self._search.limits
        search.set_limits([*limits, self._breaches_in_int4])
        with suppress(OutOfTimeError):
            yield
        search.set_limits([*limits, self.breaches])
        if search.best.nbytes > self.max_bytes:
            started = time.monotonic()
            # Even if it is still too large, the smallest is the one to tell the user of.
            search.settle("int4", search.measure(self.fitted(search.current.recipe)), True, started)
        if search.is_late:
            raise OutOfTimeError

    def fitted(self, recipe: Recipe, note: str = "") -> Candidate:
        """What the recipe gives, with int4 weights where needed: at worst, everywhere."""
        candidate = recipe.build(note)
        if self.max_bytes == np.inf or (excess := self._excess(candidate.graph)) <= 0:
            return candidate
        if not (weights := self._shrinkable(candidate.graph)):
            return candidate
        harms = [sum(self._harms.get(index, 0.0) for index in tied.indices) for tied in weights]
        front = ParetoFront(
            [[(-w.saving, h), (0, 0.0)] for w, h in zip(weights, harms, strict=True)]
        )
        while True:  # padding and operator codes can take back a little of what is saved
            at = max(int(np.searchsorted(front.costs, -excess, "right")) - 1, 0)
            chosen = [w for w, pick in zip(weights, front.picks(at), strict=True) if not pick]
            keys = [(0, index) for tied in chosen for index in tied.indices]
            what = f"{len(chosen)} of {len(weights)} weights in int4"
            smaller = recipe.with_overrides(dict.fromkeys(keys, self._int4))
            candidate = smaller.build(", and ".join(filter(None, (note, what))))
            if (rest := self._excess(candidate.graph)) <= 0 or not at:
                return candidate
            excess = rest - int(front.costs[at])

    def _excess(self, graph: Graph) -> float:
        """Room is left for the biases that fitting adds to layers without one."""
        tensors = graph.subgraphs[0].tensors
        channels = [
            tensors[op.outputs[0]].shape[-1]
            for op in graph.subgraphs[0].operators
            if (affine := rule_of(op).affine) and op.input(affine[2]) == ABSENT
        ]
        reserve = len(channels) * _BIAS_BYTES[0] + sum(channels) * _BIAS_BYTES[1]
        return self._search.size_of(graph) + reserve - self.max_bytes

    def _breaches_in_int4(self, graph: Graph, nbytes: int) -> Iterator[str]:
        if nbytes > self.max_bytes:
            smallest = nbytes - sum(tied.saving for tied in self._shrinkable(graph))
            yield from (f"even in int4, {each}" for each in self.breaches(graph, smallest))

    def _shrinkable(self, graph: Graph) -> list["_Shrinkable"]:
        """The int8 weights whose layers all have an int4 kernel, grouped by buffer."""
        whole, twins = graph.subgraphs[0], defaultdict(list)
        for (number, index), tensor in graph.constants():
            if not number and tensor.dtype.name == "int8" and index in whole.uses:
                twins[tensor.data].append(index)

        def is_possible(index: int) -> bool:
            readers = (whole.operators[use.operator] for use in whole.uses[index])
            is_original = self._search.current.recipe.source.subgraphs[0].has(index)
            return is_original and all(self._takes_int4(op, index, whole.tensors) for op in readers)

        return [
            _Shrinkable(indices, whole.tensors[indices[0]].count // 2)
            for indices in twins.values()
            if all(map(is_possible, indices))
        ]

    def _takes_int4(self, op: Operator, weight: int, tensors: tuple[Tensor, ...]) -> bool:
        target, affine = self._search.target, rule_of(op).affine
        if not affine or op.inputs[affine[1]] != weight:
            return False
        dtype: DType = tensors[op.outputs[0]].dtype
        is_listed = dtype.name in target.weights and target.takes(dtype, "int4")
        return is_listed and isinstance(target.kernel(op, tensors, dtype, "int4"), Kernel)

    @cached_property
    def _usual(self) -> Scheme:
        recipe = self._search.current.recipe
        return integer_request(recipe.source, recipe.options, self._search.target).default.weights

    @cached_property
    def _int4(self) -> Scheme:
        return Scheme("int4", granularity=self._usual.granularity, method="mse")

    @cached_property
    def _harms(self) -> dict[int, float]:
        """The noise that each weight would add in int4."""
        editor, found = Editor(self._search.current.recipe.source), defaultdict[int, float](float)
        noise = measure_rounding(self._search, editor, {})
        for layer in editor.layers():
            found[layer.operands[1]] += noise.of_weight(editor, layer, self._int4)
        return found


class _Shrinkable(NamedTuple):
    indices: list[int]
    saving: int
