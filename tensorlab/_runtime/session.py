"""`Session`: a graph that is ready to run, any number of times."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import RunError, UnsupportedError, check_choice, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.grids import is_encoded
from tensorlab._ops.entry import Keep, entry_of
from tensorlab._runtime.engine import Engine, RefusalError
from tensorlab._runtime.frames import frame_of
from tensorlab._runtime.input_ranges import RangeWatch
from tensorlab._runtime.inputs import Inputs
from tensorlab._runtime.litert import LiteRTEngine, ReferenceEngine, SimulatedEngine
from tensorlab._runtime.lowering import giving, isolate
from tensorlab._runtime.micro import MicroEngine
from tensorlab._runtime.ports import Port, known_value
from tensorlab._runtime.streams import CarriedState, has_variables

ENGINES: dict[str, type[Engine]] = {
    engine.kernels: engine
    for engine in (LiteRTEngine, ReferenceEngine, SimulatedEngine, MicroEngine)
}


class Session(AbstractContextManager["Session"]):
    """Chooses an engine, and converts between its arrays and the model's tensors.

    State is reset before each run, unless the sample is a later frame of the stream that the last
    one belonged to. Threads may share a session, and take turns.
    """

    def __init__(
        self,
        graph: Graph,
        keep: Keep = None,
        signature: str | None = None,
        kernels: str | None = None,
    ) -> None:
        self.graph, self.signature = graph, signature
        self.entry = entry = entry_of(graph, signature)
        self.inputs = Inputs(entry)
        self.outputs = entry.outputs
        self.keys = entry.results(keep)
        self._isolated = isolate(graph, entry.subgraph)
        self._known = {key: data for key in self.keys if (data := known_value(entry, key))}
        self._fed = [Port(graph, key) for key in entry.inputs]
        self._fetched = [Port(graph, key) for key in self.keys if key not in self._known]
        self._isolated = giving(self._isolated, [port.key[1] for port in self._fetched])
        self._state, self._has_variables = CarriedState(entry), has_variables(self._isolated)
        self._lock = threading.Lock()
        self._may_fall_back, self._is_closed = kernels is None, False
        kernels, self.reason = choose_kernels(self._isolated, kernels)
        """Why the run is simulated, when nobody asked for that."""
        self.engine = ENGINES[kernels](self._isolated, entry)
        if all(None not in input.sizes and input.tensor.has_shape for input in self.inputs.each):
            try:
                self._execute(None)
            except BaseException:
                self.close()
                raise

    @property
    def kernels(self) -> str:
        return self.engine.kernels

    def run(self, inputs: object) -> dict[Key, TensorData]:
        """The outputs and the kept tensors, which no later run touches."""
        return self(self.fitted(inputs))

    def fitted(self, inputs: object) -> list[Array]:
        """A user's inputs as a sample, with a warning if they do not suit the input's range."""
        sample, watch = self.inputs.fit(inputs), RangeWatch(self.entry, [self.entry])
        watch.add(sample)
        watch.report()
        return sample

    def __call__(self, sample: Sequence[Array]) -> dict[Key, TensorData]:
        """Like `run`, for arrays of the right types; they may have any shapes."""
        frame = frame_of(sample)
        with self._lock:
            if resume := self._state.resumes(frame):
                sample = [self._state.fed(at, array) for at, array in enumerate(sample)]
            results = self._received(self._execute(sample, resume and self._has_variables))
            self._state.remember(frame, results)
        return results

    def run_each(self, samples: Sequence[Sequence[Array]]) -> list[dict[Key, TensorData]]:
        """A call for each sample, in less time. All the results are in memory at once."""
        if any(map(frame_of, samples)) or self._is_closed:
            return list(map(self, samples))
        if self._may_fall_back and samples:  # the first run settles the kernels
            return [self(samples[0]), *self.run_each(samples[1:])]
        with self._lock:
            self._state.remember(None, {})
            try:
                results = self.engine.run_each([self._sent(self.engine, each) for each in samples])
            except RefusalError as refusal:
                raise refusal.error from None
            return list(map(self._received, results))

    def _received(self, results: Sequence[Array]) -> dict[Key, TensorData]:
        engine = self.engine
        notes = {"kernels": engine.kernels}
        found = {key: replace(data, notes=notes) for key, data in self._known.items()}
        for port, result in zip(self._fetched, results, strict=True):
            found[port.key] = port.receive(result, engine.is_simulated, notes)
        return {key: found[key] for key in self.keys}

    def close(self) -> None:
        """Free the engine. Dropping the session does so too."""
        self._is_closed = True
        self.engine.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _execute(self, arrays: Sequence[Array] | None, resume: bool = False) -> list[Array]:
        if self._is_closed:
            raise RunError(f"the session of {self.graph.name} is closed")
        try:
            results = self._run_on(self.engine, arrays, resume)
        except RefusalError as refusal:
            results = self._fall_back(arrays, refusal)
        self._may_fall_back &= arrays is None  # all runs of a session use the same kernels
        return results

    def _run_on(
        self, engine: Engine, arrays: Sequence[Array] | None, resume: bool = False
    ) -> list[Array]:
        return engine.run(None if arrays is None else self._sent(engine, arrays), resume)

    def _sent(self, engine: Engine, arrays: Sequence[Array]) -> list[Array]:
        pairs = zip(self._fed, arrays, strict=True)
        return [port.send(array, engine.is_simulated) for port, array in pairs]

    def _fall_back(self, arrays: Sequence[Array] | None, refusal: RefusalError) -> list[Array]:
        """Simulate a quantized model that was refused; if that fails too, raise the refusal."""
        is_quantized = any(is_encoded(self._isolated, key) for key, _ in self._isolated.tensors())
        if not (self._may_fall_back and is_quantized and not self.engine.is_simulated):
            raise refusal.error from None
        engine = SimulatedEngine(self._isolated, self.entry)
        try:
            results = self._run_on(engine, arrays)
        except (RefusalError, RunError):
            engine.close()
            raise refusal.error from None
        self.engine.close()
        self.engine, self.reason = engine, refusal.reason
        warn(f"{self.graph.name} is simulated in float, as {self.reason}")
        return results


def run_once(
    graph: Graph, signature: str | None, kernels: str, sample: Sequence[Array], keep: Keep
) -> dict[Key, TensorData]:
    with Session(graph, keep, signature, kernels) as session:
        return session(sample)


def check_kernels(asked: str | None) -> str:
    return "optimized" if asked is None else check_choice("kernels", asked, tuple(ENGINES))


def choose_kernels(graph: Graph, asked: str | None) -> tuple[str, str | None]:
    """The kernels for an isolated graph, and the reason if they are simulated unasked."""
    kernels = check_kernels(asked)
    obstacle = ENGINES[kernels].find_obstacle(graph)
    if obstacle is None:
        return kernels, None
    if asked is None and obstacle.kind != "off the specification":
        return "simulated", obstacle.reason
    if obstacle.kind == "lacking":
        raise UnsupportedError(
            f"{graph.name} cannot run on {asked} kernels: {obstacle.reason}. "
            "Leave out `kernels`, or pass kernels='simulated'"
        )
    warn(f"{graph.name}: {obstacle.reason}. kernels='simulated' computes what the model says")
    return kernels, None
