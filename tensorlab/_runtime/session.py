"""`Session`: a graph that is ready to run, any number of times."""

import os
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tensorlab._compute.threads import thread_count
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import RunError, UnsupportedError, check_choice, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.files import atomic_write
from tensorlab._formats.flatbuffer.writer import write_model
from tensorlab._formats.workers import scratch_errors
from tensorlab._ops.entry import Keep, entry_of
from tensorlab._runtime import failures, process
from tensorlab._runtime.inputs import Inputs
from tensorlab._runtime.lowering import giving, isolate, lower
from tensorlab._runtime.ports import Port, known_value
from tensorlab._runtime.simulation import simulate
from tensorlab._runtime.support import find_obstacle, is_encoded

KERNELS = ("optimized", "reference", "simulated")

_UNRESETTABLE = {"ASSIGN_VARIABLE", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"}
_BYTES_FOR_THREADS = 8 << 20
"""With fewer weights than this, waking threads costs more than they save."""


@dataclass(frozen=True)
class _Build:
    """The graph as it is handed to LiteRT, for one choice of kernels."""

    kernels: str
    reason: str | None
    lowered: Graph
    program: process.Program
    release: "weakref.finalize[..., Session]"


class Session:
    """A lowered copy of a graph in a scratch file, and an interpreter for it in a worker.

    Runs are independent: state is reset before each. Threads may share a session, and take turns.
    """

    def __init__(
        self,
        graph: Graph,
        keep: Keep = None,
        signature: str | None = None,
        kernels: str | None = None,
    ) -> None:
        self.graph = graph
        self.entry = entry = entry_of(graph, signature)
        self.inputs = Inputs(entry)
        self.outputs = entry.outputs
        self.keys = entry.results(keep)
        self._isolated = isolate(graph, entry.subgraph)
        self._known = {key: data for key in self.keys if (data := known_value(entry, key))}
        self._fed = [Port(graph, key) for key in entry.inputs]
        self._fetched = [Port(graph, key) for key in self.keys if key not in self._known]
        self._isolated = giving(self._isolated, [port.key[1] for port in self._fetched])
        self._lock = threading.Lock()
        self._build = self._prepare(*choose_kernels(self._isolated, kernels))
        self._may_fall_back = kernels is None
        if all(None not in input.sizes and input.tensor.has_shape for input in self.inputs.each):
            try:
                self._execute(None)
            except BaseException:
                self.close()
                raise

    @property
    def kernels(self) -> str:
        """`"optimized"`, `"reference"` or `"simulated"`."""
        return self._build.kernels

    @property
    def reason(self) -> str | None:
        """Why the run is simulated, when nobody asked for that."""
        return self._build.reason

    @property
    def nbytes(self) -> int:
        """The size of the weights that LiteRT was given."""
        return _weight_bytes(self._build.lowered)

    def run(self, inputs: object) -> dict[Key, TensorData]:
        """The outputs and the kept tensors, which no later run touches."""
        return self.run_unchecked(self.inputs.fit(inputs))

    def run_unchecked(self, arrays: Sequence[Array]) -> dict[Key, TensorData]:
        """Like `run`, for arrays of the right types; they may have any shapes."""
        with self._lock:
            results = self._execute(arrays)
            kernels = self.kernels
        notes = {"kernels": kernels}
        found = {key: replace(data, notes=notes) for key, data in self._known.items()}
        for port, result in zip(self._fetched, results, strict=True):
            found[port.key] = port.receive(result, kernels == "simulated", notes)
        return {key: found[key] for key in self.keys}

    def unload(self) -> None:
        """Free the interpreter's memory. The next run loads it again."""
        process.forget(self._build.program.path)

    def close(self) -> None:
        """Free the scratch file and the interpreter. Dropping the session does so too."""
        self._build.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _prepare(self, kernels: str, reason: str | None) -> _Build:
        source = simulate(self._isolated) if kernels == "simulated" else self._isolated
        lowered = lower(source, self.graph, self.entry.subgraph)
        path = process.scratch_file(".tflite")
        _write(lowered, path)
        release = weakref.finalize(self, _release, path, os.getpid())
        types = {op.type for subgraph in lowered.subgraphs for op in subgraph.operators}
        program = process.Program(
            str(path),
            "reference" if kernels == "reference" else "optimized",
            thread_count() if _weight_bytes(lowered) > _BYTES_FOR_THREADS else 1,
            single_use=bool(types & _UNRESETTABLE),
        )
        return _Build(kernels, reason, lowered, program, release)

    def _execute(self, arrays: Sequence[Array] | None) -> list[Array]:
        build, number = self._build, self.entry.subgraph
        if not build.release.alive:
            raise RunError(f"the session of {self.graph.name} is closed")
        try:
            results = self._call(build, arrays)
        except process.Refusal as refusal:
            error = failures.refused(self.graph, number, build.lowered, str(refusal), build.kernels)
            results = self._fall_back(arrays, error, failures.gist(str(refusal)))
        except process.Crash as crash:
            raise failures.crashed(self.graph, number, str(crash)) from None
        self._may_fall_back &= arrays is None  # all runs of a session use the same kernels
        return results

    def _call(self, build: _Build, arrays: Sequence[Array] | None) -> list[Array]:
        if not (path := Path(build.program.path)).exists():  # lost to a cleaner of old files
            _write(build.lowered, path)
        if arrays is None:
            return process.run(build.program, None)
        pairs = zip(self._fed, arrays, strict=True)
        is_simulated = build.kernels == "simulated"
        return process.run(build.program, [port.send(array, is_simulated) for port, array in pairs])

    def _fall_back(self, arrays: Sequence[Array] | None, error: RunError, gist: str) -> list[Array]:
        """Simulate a quantized model that LiteRT refused; if that fails too, raise the refusal."""
        is_quantized = any(is_encoded(self._isolated, key) for key, _ in self._isolated.tensors())
        if not (self._may_fall_back and is_quantized and self.kernels != "simulated"):
            raise error from None
        reason = f"LiteRT refused it ({gist})"
        build = self._prepare("simulated", reason)
        try:
            results = self._call(build, arrays)
        except (process.Refusal, process.Crash):
            build.release()
            raise error from None
        self.close()
        self._build = build
        warn(f"{self.graph.name} is simulated in float, as {reason}")
        return results


def choose_kernels(graph: Graph, asked: str | None) -> tuple[str, str | None]:
    """The kernels for an isolated graph, and the reason if they are simulated unasked."""
    if asked is not None and check_choice("kernels", asked, KERNELS) == "simulated":
        return asked, None
    obstacle = find_obstacle(graph)
    if obstacle is None:
        return asked or "optimized", None
    if asked is None and obstacle.kind != "off the specification":
        return "simulated", obstacle.reason
    if obstacle.kind == "lacking":
        raise UnsupportedError(
            f"{graph.name} cannot run on {asked} kernels: {obstacle.reason}. "
            "Leave out `kernels`, or pass kernels='simulated'"
        )
    warn(f"{graph.name}: {obstacle.reason}. kernels='simulated' computes what the model says")
    return asked or "optimized", None


def _write(lowered: Graph, path: Path) -> None:
    with scratch_errors(path):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with atomic_write(path) as file:
            write_model(lowered, file, "tflite", "Preparing to run")


def _weight_bytes(graph: Graph) -> int:
    return sum(tensor.nbytes for _, tensor in graph.constants())


def _release(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves its parent's files alone
        process.forget(str(path))
        path.unlink(missing_ok=True)
