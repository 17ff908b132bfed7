"""LiteRT as an engine: a lowered graph in a scratch file, and an interpreter in a worker."""

import os
import weakref
from collections.abc import Sequence
from pathlib import Path

from tensorlab._compute.threads import thread_count
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Graph
from tensorlab._formats.files import atomic_write
from tensorlab._formats.flatbuffer.writer import write_model
from tensorlab._formats.workers import scratch_errors
from tensorlab._ops.entry import Entry
from tensorlab._runtime import failures, process, support
from tensorlab._runtime.engine import Engine, RefusalError
from tensorlab._runtime.lowering import lower
from tensorlab._runtime.simulation import simulate

_UNRESETTABLE = {"ASSIGN_VARIABLE", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"}
_BYTES_FOR_THREADS = 8 << 20
"""With fewer weights than this, waking threads costs more than they save."""


class LiteRTEngine(Engine):
    kernels = "optimized"
    _worker_kernels = "optimized"

    def __init__(self, graph: Graph, entry: Entry) -> None:
        source = simulate(graph) if self.is_simulated else graph
        super().__init__(lower(source, entry.graph, entry.subgraph), entry)
        self.path = process.scratch_file(".tflite")
        self._write()
        self._release = weakref.finalize(self, _release, self.path, os.getpid())
        types = {op.type for subgraph in self.graph.subgraphs for op in subgraph.operators}
        self._spec = process.InterpreterSpec(
            str(self.path),
            self._worker_kernels,
            thread_count() if self.nbytes > _BYTES_FOR_THREADS else 1,
            single_use=bool(types & _UNRESETTABLE),
        )

    @classmethod
    def find_obstacle(cls, graph: Graph) -> support.Obstacle | None:
        return None if cls.is_simulated else support.find_obstacle(graph)

    def run(self, inputs: Sequence[Array] | None) -> list[Array]:
        if not self.path.exists():  # lost to a cleaner of old files
            self._write()
        graph, number = self.entry.graph, self.entry.subgraph
        try:
            return process.run(self._spec, None if inputs is None else list(inputs))
        except process.InterpreterError as said:
            error = failures.refused(graph, number, self.graph, str(said), self.kernels)
            raise RefusalError(error, f"LiteRT refused it ({failures.gist(str(said))})") from None
        except process.CrashError as crash:
            raise failures.crashed(graph, number, str(crash)) from None

    def unload(self) -> None:
        process.forget(str(self.path))

    def close(self) -> None:
        self._release()

    def _write(self) -> None:
        with scratch_errors(self.path):
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with atomic_write(self.path) as file:
                write_model(self.graph, file, "tflite", "Preparing to run")


class ReferenceEngine(LiteRTEngine):
    kernels = _worker_kernels = "reference"


class SimulatedEngine(LiteRTEngine):
    kernels, is_simulated = "simulated", True


def _release(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves its parent's files alone
        process.forget(str(path))
        path.unlink(missing_ok=True)
