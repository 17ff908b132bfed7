"""LiteRT as an engine, with each of its sets of kernels."""

from tensorlab._compute.threads import thread_count
from tensorlab._core.graph import Graph
from tensorlab._ops.entry import Entry
from tensorlab._runtime import failures, process, support
from tensorlab._runtime.engine import RefusalError
from tensorlab._runtime.hosted import HostedEngine
from tensorlab._runtime.lowering import lower
from tensorlab._runtime.simulation import simulate

_BYTES_FOR_THREADS = 8 << 20
"""With fewer weights than this, waking threads costs more than they save."""


class LiteRTEngine(HostedEngine):
    runtime = process.Runtime("LiteRT", "ai_edge_litert", "run", "running a model")
    kernels = "optimized"
    _worker_kernels = "optimized"

    def __init__(self, graph: Graph, entry: Entry) -> None:
        source = simulate(graph) if self.is_simulated else graph
        lowered = lower(source, entry.graph, entry.subgraph)
        is_large = sum(tensor.nbytes for _, tensor in lowered.constants()) > _BYTES_FOR_THREADS
        threads = thread_count() if is_large else 1
        super().__init__(lowered, entry, kernels=self._worker_kernels, threads=threads)

    @classmethod
    def find_obstacle(cls, graph: Graph) -> support.Obstacle | None:
        return None if cls.is_simulated else support.find_obstacle(graph)

    def _refusal(self, said: process.InterpreterError) -> RefusalError:
        graph, number = self.entry.graph, self.entry.subgraph
        error = failures.refused(graph, number, self.graph, said.message, self.kernels)
        return RefusalError(error, f"LiteRT refused it ({failures.gist(said.message)})")


class ReferenceEngine(LiteRTEngine):
    kernels = _worker_kernels = "reference"


class SimulatedEngine(LiteRTEngine):
    kernels, is_simulated = "simulated", True
