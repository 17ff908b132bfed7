"""Finding the sources that matter, without a trial for each.

Sources are first tried alone, in groups, on a few samples, and only the guilty groups are split.
Then each leader is mended in the whole model, on all the held samples, which gives its share.
"""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from tensorlab._analysis.diagnose.outputs import Run, Yardstick
from tensorlab._analysis.diagnose.sources import Source, together
from tensorlab._analysis.diagnose.twin import Twin
from tensorlab._compute.progress import track
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import warn
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.workers import run_shared
from tensorlab._runtime.frames import Sample, frame_of
from tensorlab._runtime.trials import Trials, span_of

LEADERS = 10
_TASKS = 4
_SPLIT = 3
_NEGLIGIBLE = 0.01
"""Of the model's noise. But what alone would leave under 20 dB is never negligible."""
_NEVER_NEGLIGIBLE = 0.01
_REWRITTEN = 0.03
"""Noise in a constant, relative to its signal, that few roundings reach."""
_CONSPICUOUS, _MOST_CONSPICUOUS = 0.003, 3
"""That of four bits, in a model whose other constants have eight."""
_SCREENED = 8
"""One sample in so many is used for screening."""


class Bench(NamedTuple):
    """What trials need besides the twin's graph."""

    sources: list[Source]
    samples: list[Sample]
    wanted: list[list[Array]]
    yardstick: Yardstick
    signature: str | None

    @classmethod
    def of(cls, twin: Twin, runs: Sequence[Run], yardstick: Yardstick) -> "Bench":
        samples, wanted = [run.sample for run in runs], [run.wanted for run in runs]
        return cls(twin.sources, samples, wanted, yardstick, twin.signature)


def telling_runs(runs: Sequence[Run], yardstick: Yardstick) -> list[Run]:
    """A few runs, drawn in proportion to their error, as a few often carry most of it."""
    count = min(max(math.ceil(len(runs) / _SCREENED), 2), len(runs))
    if frame_of(runs[0].given):
        return list(runs[: 2 * count])
    noises = yardstick.noises([run.wanted for run in runs], [run.got for run in runs]).mean(1)
    order = np.argsort(-noises, kind="stable")
    total = np.cumsum(noises[order])
    drawn = np.searchsorted(total, total[-1] * (np.arange(count) + 0.5) / count).tolist()
    chosen = list(dict.fromkeys([*drawn, *range(count)]))[:count]
    return [runs[order[at]] for at in chosen]


def accept_rewritten(twin: Twin, bench: Bench) -> float:
    """Drop the sources that only make sense together, and give the noise of the exact twin.

    Another tool may have moved gains between layers, or folded a batch norm. Such weights are far
    from the reference's, but the model is much better with all of them than with one or none.
    """
    far = [s for s in twin.sources if not s.is_activation and twin.errors[s.key] > _REWRITTEN]
    with Trials(twin.graph, bench.samples, bench.signature, expected=1) as trials:
        none, one, all = (
            bench.yardstick.noise(bench.wanted, trials.run(together(chosen)))
            for chosen in ([], far[:1], far)
        )
    if all >= max(none, one) / 4:
        return none
    twin.accept(far)
    warn(
        f"{len(far)} constants of {twin.model.name} were rewritten together and are taken as "
        "right, so their rounding is not measured. Use the rewritten float model as the reference"
    )
    return 0.0


def conspicuous(twin: Twin) -> list[Source]:
    """The few constants that are much further off than the rest, which screening might miss."""
    errors = {s: twin.errors[s.key] for s in twin.sources if not s.is_activation}
    odd = sorted((s for s in errors if errors[s] > _CONSPICUOUS), key=errors.__getitem__)
    return odd if len(odd) <= _MOST_CONSPICUOUS else []


def screen(
    graph: Graph, bench: Bench, noise: float, executor: Executor | None
) -> dict[Source, float]:
    """The leaders, each with the noise that it gives alone. `noise` is the whole model's."""
    bar = min(_NEGLIGIBLE * noise, _NEVER_NEGLIGIBLE)
    tasks = [(bar, task) for task in _tasks(graph, bench, range(len(bench.sources)), executor)]
    found = chain.from_iterable(run_shared(_screen, [graph, bench], tasks, "Screening", executor))
    return {bench.sources[at]: alone for alone, at in heapq.nlargest(LEADERS, found)}


class Mended(NamedTuple):
    """The noise of the twin with its sources applied."""

    none: float
    each: dict[Source, float]
    all: float


def mend(
    graph: Graph, bench: Bench, leaders: Iterable[Source], executor: Executor | None
) -> Mended:
    places = list(map(bench.sources.index, leaders))
    singles = _tasks(graph, bench, places, executor) or [[]]
    tasks = [[[at] for at in task] for task in singles]
    tasks[-1] += [places, []]
    done = run_shared(_mend, [graph, bench], tasks, "Mending", executor)
    *each, all, none = chain.from_iterable(done)
    order = (bench.sources[at] for at in chain.from_iterable(singles))
    return Mended(none, dict(zip(order, each, strict=True)), all)


def _tasks(
    graph: Graph, bench: Bench, places: Iterable[int], executor: Executor | None
) -> list[list[int]]:
    """The sources in the order of execution, in one run or in a few."""
    order = sorted(places, key=lambda at: span_of(graph, _keys(bench.sources[at])))
    size = max(math.ceil(len(order) / (_TASKS if executor else 1)), 1)
    return [order[at : at + size] for at in range(0, len(order), size)]


def _keys(source: Source) -> list[Key]:
    return [*source.weights, *source.grids]


def _screen(graph: Graph, bench: Bench, task: tuple[float, list[int]]) -> list[tuple[float, int]]:
    bar, places = task
    leaders: list[tuple[float, int]] = []  # a heap
    with Trials(graph, bench.samples, bench.signature, expected=len(places) // 4 + 1) as trials:
        exact = list(map(bench.yardstick.judged, trials.baseline))

        def examine(group: list[int]) -> None:
            altered = together(bench.sources[at] for at in group)
            noise = bench.yardstick.noise(exact, trials.run(altered))
            if noise <= max(bar, leaders[0][0] if len(leaders) == LEADERS else 0):
                return
            if len(group) > 1:
                for part in _split(group):
                    examine(part)
            else:
                push = heapq.heappush if len(leaders) < LEADERS else heapq.heappushpop
                push(leaders, (noise, group[0]))

        def stage(at: int) -> tuple[tuple[int, int], bool]:
            """Constants go apart, as one trial usually clears them all."""
            return trials.position(_keys(bench.sources[at])), bench.sources[at].is_activation

        stages = [list(group) for _, group in groupby(sorted(places, key=stage), stage)]
        for group in track(stages, "Screening tensors"):
            examine(group)
    return leaders


def _split(group: list[int]) -> Iterator[list[int]]:
    size = 1 if len(group) <= _SPLIT + 1 else math.ceil(len(group) / _SPLIT)
    return (group[at : at + size] for at in range(0, len(group), size))


def _mend(graph: Graph, bench: Bench, groups: list[list[int]]) -> list[float]:
    usual, found = together(bench.sources), []
    with Trials(graph, bench.samples, bench.signature, usual, len(groups)) as trials:
        for group in track(groups, "Mending the leaders"):
            rest = together(source for at, source in enumerate(bench.sources) if at not in group)
            found.append(bench.yardstick.noise(bench.wanted, trials.run(rest)))
    return found
