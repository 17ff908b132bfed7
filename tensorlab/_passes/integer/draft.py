"""The subgraph that the passes work on, with the decisions made so far."""

from collections.abc import Iterable
from dataclasses import replace

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import FLOAT32, DType
from tensorlab._core.editing import SubgraphEditor
from tensorlab._core.graph import Change, Graph, Operator, Subgraph
from tensorlab._core.keys import mention
from tensorlab._formats import constants
from tensorlab._passes.integer.records import Range, Request, Step, TensorGrid
from tensorlab._passes.integer.targets import Rules


class Draft(SubgraphEditor):
    """Tensors stay float32 until `finish`; what they will become is kept beside them."""

    def __init__(
        self,
        graph: Graph,
        number: int,
        rules: Rules,
        request: Request,
        rounded: dict[object, TensorData],
    ) -> None:
        super().__init__(graph.subgraphs[number])
        self.graph = graph
        self.number = number
        self.rules = rules
        self.request = request
        self.steps = [Step(op) for op in self.operators]
        self.ranges: dict[int, Range] = {}
        self.masks: set[int] = set()
        """Activations that must stay float, because they hold an attention mask or infinities."""
        self.types: dict[int, DType] = {}
        """The activations that become integers."""
        self.grids: dict[int, TensorGrid] = {}
        self.origins: dict[int, str] = {}
        """Where each grid came from, in words."""
        self.obeyed: set[int] = set()
        """The positions of the overrides that named something here."""
        self.changes: list[Change] = []
        self.loaded: dict[int, TensorData] = {}
        self.rounded = rounded
        """The quantized constants of all subgraphs, so that a shared one is measured once."""

    def is_float(self, index: int) -> bool:
        return index >= 0 and self.tensors[index].dtype == FLOAT32

    def activations(self, indices: Iterable[int]) -> list[int]:
        """Those of the tensors that are float and computed."""
        return [i for i in indices if self.is_float(i) and not self.tensors[i].is_constant]

    def constants(self, op: Operator) -> dict[int, int]:
        """An operator's float constants, by input position."""
        return {
            position: index
            for position, index in enumerate(op.inputs)
            if self.is_float(index) and self.tensors[index].is_constant
        }

    def values(self, index: int) -> TensorData:
        if index not in self.loaded:
            self.loaded[index] = constants.load(self.graph, (self.number, index))
        return self.loaded[index]

    def set_values(self, index: int, data: TensorData) -> None:
        self.loaded[index] = data
        constants.store(self, index, data)

    def producers(self) -> dict[int, Step]:
        return {index: step for step in self.steps for index in step.op.outputs}

    def readers(self) -> dict[int, list[Step]]:
        found: dict[int, list[Step]] = {}
        for step in self.steps:
            for index in set(step.op.inputs):
                found.setdefault(index, []).append(step)
        return found

    def name(self, index: int) -> str:
        return self.tensors[index].name

    def mention(self, index: int) -> str:
        return mention(self.graph, (self.number, index))

    def report(self, index: int, action: str, reason: str) -> None:
        self.changes.append(Change(self.number, index, self.name(index), action, reason))

    def finish(self) -> Subgraph:
        return replace(super().finish(), operators=tuple(step.op for step in self.steps))
