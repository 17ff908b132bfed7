"""An engine whose runtime lives in a worker, and reads the graph from a scratch file."""

import os
import weakref
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Graph
from tensorlab._formats.files import atomic_write
from tensorlab._formats.flatbuffer.writer import write_model
from tensorlab._formats.workers import scratch_errors
from tensorlab._ops.entry import Entry
from tensorlab._runtime import failures, process
from tensorlab._runtime.engine import Engine, RefusalError

_UNRESETTABLE = {"ASSIGN_VARIABLE", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"}


class HostedEngine(Engine):
    runtime: ClassVar[process.Runtime]

    def __init__(self, lowered: Graph, entry: Entry, **options: object) -> None:
        """`options` go to the runtime's class in `worker.py`."""
        self.runtime.check_installed()
        super().__init__(lowered, entry)
        self.path = process.scratch_file(".tflite")
        self._write()
        self._release = weakref.finalize(self, _release, self.path, os.getpid())
        types = {op.type for subgraph in lowered.subgraphs for op in subgraph.operators}
        options["single_use"] = bool(types & _UNRESETTABLE)
        self._spec = process.InterpreterSpec(self.runtime, str(self.path), options)

    def run(self, inputs: Sequence[Array] | None, resume: bool = False) -> list[Array]:
        return self._request([inputs], resume)[0]

    def run_each(self, samples: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """In one request, as a trip to the worker takes longer than a small model's run."""
        return self._request(samples, resume=False)

    def _request(
        self, samples: Sequence[Sequence[Array] | None], resume: bool
    ) -> list[list[Array]]:
        if not self.path.exists():  # lost to a cleaner of old files
            self._write()
        try:
            return process.run(
                self._spec, [None if x is None else list(x) for x in samples], resume
            )
        except process.InterpreterError as said:
            raise self._refusal(said) from None
        except process.CrashError as crash:
            graph, number = self.entry.graph, self.entry.subgraph
            raise failures.crashed(graph, number, str(crash), self.runtime.title) from None

    def unload(self) -> None:
        process.forget(str(self.path))

    def close(self) -> None:
        self._release()

    @abstractmethod
    def _refusal(self, said: process.InterpreterError) -> RefusalError:
        """The runtime's complaint, in terms of the user's model."""

    def _write(self) -> None:
        with scratch_errors(self.path):
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with atomic_write(self.path) as file:
                write_model(self.graph, file, "tflite", "Preparing to run")


def _release(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves its parent's files alone
        process.forget(str(path))
        process.remove_scratch_file(path)
