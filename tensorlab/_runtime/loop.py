"""The one loop over samples: a runner turns each into results, and a reducer sums those up.

Every runner reaches an engine through `Session.__call__`, which decides what state a run starts in.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol, Self, TypeVar

from tensorlab._compute.progress import track
from tensorlab._formats.workers import run_shared
from tensorlab._runtime.samples import Sample, batches


class Reducer(Protocol):
    def add(self, results: Any, /) -> None:
        """Take in what the runner gave for the next sample."""

    def empty(self) -> Self:
        """A reducer like this one that has seen nothing, for a worker to fill and send back."""

    def merge(self, later: Self, /) -> None:
        """Take in the next samples, as one from `empty` has seen them."""


S = TypeVar("S")
R = TypeVar("R", bound=Reducer)
OpenRunner = Callable[..., AbstractContextManager[Callable[[Sample], object]]]
"""Loads some models, and gives what runs them on a sample. `Session` is one."""


def feed(run: Callable[[S], object], samples: Iterable[S], reducer: R) -> R:
    """Run the samples in order, on models that are loaded already."""
    for sample in samples:
        reducer.add(run(sample))
    return reducer


def reduce_samples(
    open_runner: OpenRunner,
    models: Sequence[object],
    samples: Iterable[Sample],
    reducer: R,
    label: str,
    total: int | None = None,
    executor: Executor | None = None,
) -> R:
    """`feed` with `open_runner(*models)`: here, or in batches on an executor, merged in order."""
    if executor is None:
        with open_runner(*models) as run:
            return feed(run, track(samples, label, total), reducer)
    work = partial(_reduce_batch, open_runner, reducer.empty())
    for part in run_shared(work, models, batches(samples), label, executor):
        reducer.merge(part)
    return reducer


def _reduce_batch(open_runner: OpenRunner, blank: R, *models_and_batch: Any) -> R:
    *models, batch = models_and_batch
    with open_runner(*models) as run:
        return feed(run, batch, blank.empty())  # threads share `blank`
