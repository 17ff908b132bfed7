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
OpenRunner = Callable[..., AbstractContextManager[Callable[[Any], object]]]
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
    in_batches: bool = False,
) -> R:
    """`feed` with `open_runner(*models)`: here, or in batches on an executor, merged in order.

    With `in_batches` the runner is given a list of samples at a time. A stream is never divided
    among workers.
    """
    if executor is None:
        with open_runner(*models) as run:
            return feed(run, _grouped(track(samples, label, total), in_batches), reducer)
    work = partial(_reduce_batch, open_runner, reducer.empty(), in_batches)
    for part in run_shared(work, models, batches(samples), label, executor):
        reducer.merge(part)
    return reducer


def _reduce_batch(open_runner: OpenRunner, blank: R, in_batches: bool, *models_and_batch: Any) -> R:
    *models, batch = models_and_batch
    with open_runner(*models) as run:
        return feed(run, _grouped(batch, in_batches), blank.empty())  # threads share `blank`


def _grouped(samples: Iterable[Sample], in_batches: bool) -> Iterable[Any]:
    return batches(samples, whole_streams=False) if in_batches else samples
