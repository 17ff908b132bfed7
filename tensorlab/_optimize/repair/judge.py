"""Scoring models on the held-out samples, against the float model's outputs."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager
from functools import partial

import numpy as np

from tensorlab._analysis.sensitivity.metrics import Metric, Outputs, OutputScore, Scorer
from tensorlab._compute.progress import track
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError
from tensorlab._core.graph import Graph
from tensorlab._optimize.repair.shelf import Shelf
from tensorlab._runtime.loop import reduce_samples
from tensorlab._runtime.samples import Sample
from tensorlab._runtime.session import Session


class Judge(AbstractContextManager["Judge"]):
    """`kernels` run the models that are scored. The float model runs once, on its usual ones."""

    def __init__(
        self,
        graph: Graph,
        samples: Sequence[Sample],
        metric: Metric,
        kernels: str | None,
        executor: Executor | None,
    ) -> None:
        self.samples, self.metric = samples, metric
        self._graph, self._kernels, self._executor = graph, kernels, executor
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
        pairs = zip(self.samples, self._wanted.read("outputs"), strict=True)
        cases = ([*sample, *wanted] for sample, wanted in pairs)
        runner, scorer = partial(_beside_reference, self._kernels), Scorer(self.metric)
        total, executor = len(self.samples), self._executor
        return reduce_samples(runner, [graph], cases, scorer, "Judging", total, executor).score

    def loss(self, score: OutputScore) -> tuple[float, float]:
        """Lower is better: the metric's distance from the float model's value, and then SQNR."""
        if math.isinf(self._perfect):
            distance = -score.value * math.copysign(1, self._perfect)
        else:
            distance = abs(score.value - self._perfect)
        return math.inf if math.isnan(distance) else distance, -score.sqnr

    def _run_float_model(self) -> None:
        scorer, energies = Scorer(self.metric), np.zeros(len(self.metric.judged))
        with Session(self._graph) as session:
            for sample in track(self.samples, "Running the float model"):
                outputs = _outputs(session, sample)
                scorer.add([outputs])
                self._wanted.append("outputs", [data.stored() for data in outputs])
                judged = (outputs[at].real() for at in self.metric.judged)
                energies += [np.square(x[np.isfinite(x)], dtype=float).sum() for x in judged]
        if not energies.any():
            raise ArgumentError(
                f"the outputs of {self._graph.name} are only zero or NaN on the held-out samples, "
                "so no model can be judged: check the data, or look with run(keep='all')"
            )
        self._perfect = scorer.score.value
        keys = (session.outputs[at] for at in self.metric.judged)
        pairs = zip(keys, energies / len(self.samples), strict=True)
        self.weights = {key[1]: float(energy**-0.5) for key, energy in pairs if energy}


def _outputs(session: Session, sample: Sample) -> list[TensorData]:
    return list(map(session(sample).__getitem__, session.outputs))


@contextmanager
def _beside_reference(
    kernels: str | None, graph: Graph
) -> Iterator[Callable[[Sample], list[Outputs]]]:
    """The runner for samples that have the float model's outputs behind their inputs."""
    with Session(graph, kernels=kernels) as session:
        count = len(session.entry.inputs)
        yield lambda case: [list(map(TensorData.of, case[count:])), _outputs(session, case[:count])]
