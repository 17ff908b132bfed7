"""Running a model a few operators at a time on all samples, while the rest is being edited."""

from collections.abc import Iterable
from itertools import chain

from tensorlab._core.dtypes import Array
from tensorlab._core.extraction import extract
from tensorlab._optimize.repair.shelf import Shelf
from tensorlab._passes.editor import Editor
from tensorlab._runtime.ports import Port
from tensorlab._runtime.samples import Sample
from tensorlab._runtime.session import Session


class Frontier(Shelf[Array]):
    """The stored values of each tensor that is computed already and still to be read."""

    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self._editor, self._done = editor, 0

    def feed(self, samples: Iterable[Sample]) -> None:
        ports = [Port(self._editor.graph, (0, index)) for index in self._editor.inputs]
        for sample in samples:
            for port, array in zip(ports, sample, strict=True):
                self.append(port.key[1], port.send(array, is_simulated=False))

    def advance(self, stop: int) -> None:
        """Run the operators before this position, as they are now."""
        whole = self._editor.original
        operators = whole.operators[self._done : stop]

        def is_needed(index: int) -> bool:
            return any(use.operator >= stop for use in whole.uses.get(index, ()))

        read = dict.fromkeys(chain.from_iterable(op.inputs for op in operators))
        # A stage that reads only constants still has to run once for each sample.
        inputs = [index for index in read if index in self.held] or [min(self.held)]
        if outputs := [index for op in operators for index in op.outputs if is_needed(index)]:
            ends = ([(0, index) for index in end] for end in (inputs, outputs))
            with Session(extract(self._editor.finish(), *ends)) as session:
                for results in map(session, zip(*map(self.read, inputs), strict=True)):
                    for index, key in zip(outputs, session.outputs, strict=True):
                        self.append(index, results[key].stored())
        for index in sorted(self.held):
            if not is_needed(index):
                self.drop(index)
        self._done = stop
