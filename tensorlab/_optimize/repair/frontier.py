"""Running a model a few operators at a time on all samples, while the rest is being edited."""

from collections.abc import Iterator, Sequence
from itertools import chain

from tensorlab._core.dtypes import Array
from tensorlab._core.extraction import extract
from tensorlab._optimize.repair.shelf import Shelf
from tensorlab._passes.editor import Editor
from tensorlab._runtime.frames import Sample, like
from tensorlab._runtime.ports import Port
from tensorlab._runtime.session import Session


class Frontier(Shelf[Array]):
    """Holds the stored values of each tensor that is computed already and still to be read."""

    def __init__(self, editor: Editor, samples: Sequence[Sample]) -> None:
        super().__init__()
        self._editor, self._samples, self._done = editor, samples, 0
        self._is_whole = any(tensor.dtype.kind == "opaque" for tensor in editor.tensors)
        """A variable's handle cannot pass from one stage to the next, so each starts afresh."""

    def values(self, index: int, reader: int) -> Iterator[Array]:
        """For each sample, a tensor as the operator at some position gets it. Never go back."""
        if self._is_whole:
            return (results[0] for results in self._run(self._editor.inputs, [index]))
        self._advance(reader)
        return self._column(index)

    def _advance(self, stop: int) -> None:
        whole = self._editor.original
        operators = whole.operators[self._done : stop]

        def is_needed(index: int) -> bool:
            return any(use.operator >= stop for use in whole.uses.get(index, ()))

        read = dict.fromkeys(chain.from_iterable(op.inputs for op in operators))
        inputs = [index for index in read if index in self.held or index in whole.inputs]
        if outputs := [index for op in operators for index in op.outputs if is_needed(index)]:
            for results in self._run(inputs, outputs):
                for index, result in zip(outputs, results, strict=True):
                    self.append(index, result)
        for index in sorted(self.held):
            if not is_needed(index):
                self.drop(index)
        self._done = stop

    def _run(self, inputs: list[int], outputs: list[int]) -> Iterator[list[Array]]:
        ends = ([(0, index) for index in end] for end in (inputs, outputs))
        with Session(extract(self._editor.finish(), *ends)) as session:
            for sample, *arrays in zip(self._samples, *map(self._column, inputs), strict=True):
                results = session(like(sample, arrays))
                yield [results[key].stored() for key in session.outputs]

    def _column(self, index: int) -> Iterator[Array]:
        if index in self.held:
            return self.read(index)
        at, port = self._editor.inputs.index(index), Port(self._editor.graph, (0, index))
        return (port.send(sample[at], is_simulated=False) for sample in self._samples)
