"""Scoring models on the held-out samples, against the float model's outputs."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from tensorlab._analysis.sensitivity.metrics import Outputs, OutputScore, Scorer, metric_for
from tensorlab._compute.progress import track
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import FLOAT32, Array
from tensorlab._core.errors import ArgumentError
from tensorlab._core.graph import Graph, Subgraph
from tensorlab._ops.entry import entry_of
from tensorlab._optimize.repair.shelf import Shelf
from tensorlab._runtime.frames import Sample, like, refuse_nan
from tensorlab._runtime.loop import reduce_samples
from tensorlab._runtime.placement import kernels_for
from tensorlab._runtime.session import Session


class Judge(AbstractContextManager["Judge"]):
    """Models run on their target's kernels. The float model runs once, on its usual ones."""

    def __init__(
        self,
        graph: Graph,
        samples: Sequence[Sample],
        metric: object,
        executor: Executor | None,
    ) -> None:
        entry = entry_of(graph)
        self.samples, self.metric = samples, metric_for(graph, entry.outputs, metric)
        self._felt = self.metric.judged
        """A stream's state is not scored, but errors in it reach the later frames."""
        self.metric = self.metric.without_state(entry, samples[0])
        self._graph, self._executor = graph, executor
        self._wanted: Shelf[list[Array]] = Shelf()
        self._perfect = math.inf
        self.weights: dict[int, float] = {}
        """For each judged output, the factor that gives it unit energy."""

    def __enter__(self) -> "Judge":
        try:
            self._run_float_model()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._wanted.__exit__()

    def score(self, graph: Graph) -> OutputScore:
        pairs = zip(self.samples, self._wanted.read(0), strict=True)
        cases = (like(sample, [*sample, *wanted]) for sample, wanted in pairs)
        job = Scorer(self.metric), "Judging", len(self.samples), self._executor
        return reduce_samples(_beside_reference, [graph], cases, *job).score

    def loss(self, score: OutputScore) -> tuple[float, float]:
        """Lower is better: the metric's distance from the float model's value, and then SQNR."""
        if math.isinf(self._perfect):
            distance = -score.value * math.copysign(1, self._perfect)
        else:
            distance = abs(score.value - self._perfect)
        return math.inf if math.isnan(distance) else distance, -score.sqnr

    def _run_float_model(self) -> None:
        scorer, energies = Scorer(self.metric), np.zeros(len(self._felt))
        with Session(self._graph) as session:
            for sample in track(self.samples, "Running the float model"):
                outputs = _outputs(session, sample)
                refuse_nan(self._graph, sample, outputs)
                scorer.add([outputs])
                self._wanted.append(0, [data.stored() for data in outputs])
                judged = (outputs[at].real() for at in self._felt)
                energies += [np.square(x[np.isfinite(x)], dtype=float).sum() for x in judged]
        if not energies.any():
            raise ArgumentError(
                f"the outputs of {self._graph.name} are only zero on the held-out samples, "
                "so no model can be judged: check the data, or look with run(keep='all')"
            )
        self._perfect = scorer.score.value
        keys = (session.outputs[at] for at in self._felt)
        pairs = zip(keys, energies / len(self.samples), strict=True)
        for (_, index), energy in pairs:
            for source in _float_sources(self._graph.subgraphs[0], index) if energy else ():
                self.weights[source] = float(energy**-0.5)


def _float_sources(whole: Subgraph, index: int) -> set[int]:
    """A float tensor itself; for indices such as ARG_MAX gives, the floats that decide them."""
    if whole.tensors[index].dtype == FLOAT32:
        return set() if whole.tensors[index].is_constant else {index}
    operands = whole.operators[whole.producers[index]].inputs if index in whole.producers else ()
    return {found for each in filter(whole.has, operands) for found in _float_sources(whole, each)}


def _outputs(session: Session, sample: Sample) -> list[TensorData]:
    return list(map(session(sample).__getitem__, session.outputs))


@contextmanager
def _beside_reference(graph: Graph) -> Iterator[Callable[[Sample], list[Outputs]]]:
    """The runner for samples that have the float model's outputs behind their inputs."""
    with Session(graph, kernels=kernels_for(graph)) as session:
        count = len(session.entry.inputs)

        def run(case: Sample) -> list[Outputs]:
            wanted = list(map(TensorData.of, case[count:]))
            return [wanted, _outputs(session, like(case, case[:count]))]

        yield run
