"""What a runtime has to offer in order to run our graphs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from tensorlab._core.dtypes import Array
from tensorlab._core.errors import RunError
from tensorlab._core.graph import Graph
from tensorlab._ops.entry import Entry
from tensorlab._runtime.support import Obstacle


class RefusalError(Exception):
    """The runtime would not run a model, which a simulation may still do."""

    def __init__(self, error: RunError, reason: str) -> None:
        self.error, self.reason = error, reason


class Engine(ABC):
    """One graph, loaded on one runtime. `session.ENGINES` lists the kinds by `kernels`.

    Subgraph 0 of `graph` is the one to run. It was cut from the user's `entry`, which errors name.
    """

    kernels: ClassVar[str]
    is_simulated: ClassVar[bool] = False
    """Whether it takes and gives real values where the graph has codes."""

    def __init__(self, graph: Graph, entry: Entry) -> None:
        self.graph, self.entry = graph, entry

    @classmethod
    def find_obstacle(cls, graph: Graph) -> Obstacle | None:
        """Why this runtime would not compute what the graph says, if that is known beforehand."""
        return None

    @property
    def nbytes(self) -> int:
        """The size of the weights that the runtime holds."""
        return sum(tensor.nbytes for _, tensor in self.graph.constants())

    @abstractmethod
    def run(self, inputs: Sequence[Array] | None, resume: bool = False) -> list[Array]:
        """The outputs. With no inputs, only load the graph and check it.

        Variables start afresh, or with `resume` as the last run left them.
        """

    def run_each(self, samples: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """`run` for each sample, from a fresh state."""
        return [self.run(inputs) for inputs in samples]

    def unload(self) -> None:  # noqa: B027
        """Free the memory that the next run can load again."""

    def close(self) -> None:
        """Free everything. Dropping the engine must do so too."""
        self.unload()
