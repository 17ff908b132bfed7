"""Running samples, here or on an executor, and boiling each activation down to a few numbers."""

from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorlab._analysis.calibration.histogram import Histogram
from tensorlab._compute.progress import run_tasks, track
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.workers import Parcel, ship
from tensorlab._numerics.fitting import MASK
from tensorlab._runtime.samples import Sample, batches, sample_count, samples
from tensorlab._runtime.session import Session


class Watch(NamedTuple):
    """What to record."""

    keys: tuple[Key, ...]
    signature: str | None
    histograms: bool


class Observations(NamedTuple):
    """What some samples showed. The last axis of each array runs over the watched tensors."""

    low: Array
    """A row of minima for each sample, with NaN where a tensor held no ordinary number."""
    high: Array
    infinite: Array
    nans: Array
    histograms: list[Histogram]


def observe_all(
    graph: Graph, watch: Watch, data: object, executor: Executor | None
) -> Iterator[Observations]:
    """The observations of all samples, in their order."""
    stream = samples(graph, data, watch.signature)
    if executor is None:
        with Session(graph, watch.keys, watch.signature) as session:
            for sample in track(stream, "Calibrating", sample_count(data)):
                yield _observe(session, watch, [sample])
    else:
        with ship(graph) as parcel:
            work = partial(_observe_shipped, parcel, watch)
            yield from run_tasks(work, batches(stream), "Calibrating", executor=executor)


def _observe_shipped(parcel: Parcel[Graph], watch: Watch, batch: list[Sample]) -> Observations:
    with Session(parcel.open(), watch.keys, watch.signature) as session:
        return _observe(session, watch, batch)


def _observe(session: Session, watch: Watch, batch: list[Sample]) -> Observations:
    low, high = np.full((2, len(batch), len(watch.keys)), np.nan, np.float32)
    infinite, nans = np.zeros((2, len(watch.keys)), bool)
    histograms = [Histogram() for _ in watch.keys] if watch.histograms else []
    for row, sample in enumerate(batch):
        tensors = session.run_unchecked(sample)
        for column, key in enumerate(watch.keys):
            values = tensors[key].real().reshape(-1)
            least, most = _extremes(values)
            if not (-MASK <= least <= most <= MASK):
                size = np.abs(values)
                infinite[column] |= (size > MASK).any()
                nans[column] |= np.isnan(size).any()
                values = values[size <= MASK]
                least, most = _extremes(values)
            low[row, column], high[row, column] = least, most
            if histograms and values.size:
                histograms[column].merge(Histogram.of(values, max(-least, most)))
    return Observations(low, high, infinite, nans, histograms)


def _extremes(values: Array) -> tuple[float, float]:
    return (float(values.min()), float(values.max())) if values.size else (np.nan, np.nan)
