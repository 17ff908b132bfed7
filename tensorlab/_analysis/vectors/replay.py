"""One run of a model, with its layers computed again from what their vectors hold."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import product, starmap

import numpy as np

from tensorlab._analysis.vectors.layers import Dialect, OperatorRun, prepare
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.extraction import extract
from tensorlab._core.fixed_point import ROUNDINGS
from tensorlab._core.graph import ABSENT, Key
from tensorlab._core.integer_layer import IntegerLayer
from tensorlab._core.storage import ArrayValues
from tensorlab._formats.constants import load
from tensorlab._formats.dumps.multipliers import rounding_of
from tensorlab._numerics.integer_kernels import compute
from tensorlab._ops.entry import Entry
from tensorlab._runtime.micro import MicroEngine
from tensorlab._runtime.session import Session

Values = Mapping[Key, TensorData]

_IN_FLOAT32 = {"BATCH_MATMUL", "LEAKY_RELU", "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"}
"""The operators whose factor both runtimes work out in single precision."""
_IN_FLOAT32_ON_LITERT = {"MUL", "PRELU", "SOFTMAX"}


class Replay:
    def __init__(self, entry: Entry, values: Values, kernels: str) -> None:
        self.entry, self.values, self.kernels = entry, values, kernels
        self.operators = entry.graph.subgraphs[entry.subgraph].operators

    def run_of(self, index: int, values: Values | None = None) -> OperatorRun:
        """An operator with the runtime's values, or with `values` in their place."""

        def value(tensor: int) -> TensorData:
            key = (self.entry.subgraph, tensor)
            if found := (values or {}).get(key) or self.values.get(key):
                return found
            if not self.entry.graph.tensor(key).is_constant:
                raise UnsupportedError("one of its operands is state, or a weight being decoded")
            return load(self.entry.graph, key)

        return OperatorRun(index, self.operators[index], value, partial(self._tabulate, index))

    def dialect(self, index: int) -> Dialect:
        """One in which the layer gives the runtime's output, bit for bit.

        The others are tried too, as runtimes change their arithmetic between releases.
        """
        run, others = (
            self.run_of(index),
            product(ROUNDINGS, (np.float64, np.float32), (False, True)),
        )
        for dialect in [self.known_dialect(index), *starmap(Dialect, others)]:
            layer = prepare(run, dialect)
            if np.array_equal(compute(layer), layer.arrays["output"].stored()):
                return dialect
        raise UnsupportedError(f"its {self.kernels} kernel computes in a way that is not known")

    def layers(self, rounding: str, chosen: set[int]) -> Iterator[tuple[int, IntegerLayer | str]]:
        """For each chosen operator, its layer with the output that it gives, or why it has none.

        A rounding that is not the runtime's changes the inputs of all that follows.
        """
        changed: dict[Key, TensorData] = {}
        for index in range(max(chosen) + 1) if rounding == "single" else sorted(chosen):
            layer = self._layer(index, rounding, changed)
            if index in chosen:
                yield index, layer

    def _layer(
        self, index: int, rounding: str, changed: dict[Key, TensorData]
    ) -> IntegerLayer | str:
        op, home = self.operators[index], self.entry.subgraph
        keys = [(home, output) for output in op.outputs]
        try:
            dialect = self.dialect(index)
        except UnsupportedError as error:
            if any((home, tensor) in changed for tensor in op.inputs):
                changed |= zip(keys, self._run_alone(index, changed), strict=True)
            return str(error)
        if rounding == "single" and dialect.rounding != "short":
            dialect = dialect._replace(rounding=rounding)
        layer = prepare(self.run_of(index, changed), dialect)
        if rounding != "single":
            return layer
        codes = ArrayValues(compute(layer))
        changed[keys[0]] = replace(self.values[keys[0]], values=codes)
        output = replace(layer.arrays["output"], values=codes)
        return replace(layer, arrays={**layer.arrays, "output": output})

    def known_dialect(self, index: int) -> Dialect:
        op, is_micro = self.operators[index], self.kernels == MicroEngine.kernels
        tensors = self.entry.graph.subgraphs[self.entry.subgraph].tensors
        is_single = op.type in _IN_FLOAT32 or (op.type in _IN_FLOAT32_ON_LITERT and not is_micro)
        precision = np.float32 if is_single else np.float64
        return Dialect(rounding_of(op, tensors, is_micro=is_micro), precision, is_micro)

    def _tabulate(self, index: int) -> Array:
        key = (self.entry.subgraph, self.operators[index].inputs[0])
        given = self.values[key]
        low, high = map(int, given.dtype.limits)
        codes = np.arange(low, high + 1, dtype=given.dtype.numpy)[None]
        (output,) = self._run_alone(index, {key: TensorData.of(codes)}, codes.shape)
        return output.stored().reshape(-1)

    def _run_alone(
        self, index: int, values: Values, shape: tuple[int, ...] | None = None
    ) -> list[TensorData]:
        """Run one operator on other inputs. `shape` is that of all its tensors, if it is new."""
        op, graph, home = self.operators[index], self.entry.graph, self.entry.subgraph
        read = [(home, tensor) for tensor in dict.fromkeys(op.inputs) if tensor != ABSENT]
        fed = [key for key in read if key in self.values and not graph.tensor(key).is_constant]
        part = extract(graph, fed, [(home, tensor) for tensor in op.outputs])
        if shape is not None:
            tensors = part.subgraphs[0].tensors
            resized = tuple(replace(t, shape=shape, shape_signature=None) for t in tensors)
            part = part.with_subgraph(0, replace(part.subgraphs[0], tensors=resized))
        with Session(part, kernels=self.kernels) as session:
            results = session([(values.get(key) or self.values[key]).stored() for key in fed])
            return [results[key] for key in session.outputs]
