"""Trying one repair after another, and keeping each only if the held-out output improves."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from tensorlab._analysis.sensitivity.metrics import OutputScore
from tensorlab._core.errors import RunError, UnsupportedError, collecting_warnings
from tensorlab._core.graph import Graph
from tensorlab._optimize.plan.sizes import budgeted_size, format_for_target
from tensorlab._optimize.repair.candidate import Candidate
from tensorlab._optimize.repair.judge import Judge
from tensorlab._optimize.repair.splitting import Split
from tensorlab._optimize.repair.steps import Step, announce
from tensorlab._targets import Target

T = TypeVar("T")

Limit = Callable[[Graph, int], Iterable[str]]
"""Given a model and its size in bytes, gives each reason why it will not do."""


class OutOfTimeError(Exception):
    """`seconds` have passed."""


@dataclass(frozen=True)
class Scored:
    candidate: Candidate
    score: OutputScore
    nbytes: int
    breaches: list[str]


class Search:
    """`samples` are all of them, for calibration. Anything else learns from `learning` alone."""

    best: Scored

    def __init__(
        self,
        graph: Graph,
        target: Target,
        split: Split,
        judge: Judge,
        deadline: float,
    ) -> None:
        self.target, self.judge = target, judge
        self.samples, self.learning, _ = split
        self.limits: list[Limit] = []
        self.as_saved: Callable[[Graph], Graph] = lambda graph: graph
        """What will be done to the winner, and counts towards its size."""
        self.steps: list[Step] = []
        self.is_late = False
        """Whether `seconds` have cut something short."""
        self._format, self._deadline = format_for_target(graph, target.name), deadline

    @property
    def current(self) -> Candidate:
        return self.best.candidate

    def start(self, make: Callable[[], Candidate]) -> None:
        """Set the model to beat. That is never cut short, and its errors are the user's."""
        started = time.monotonic()
        self.best = self.measure(make())
        self.record("quantize", self.best, True, started)

    def attempt(
        self,
        name: str,
        make: Callable[[], Candidate | None],
        keeps: Callable[[Scored], bool] | None = None,
    ) -> bool:
        """Try one step, add its row, and say whether it was kept: by default, if it is better.

        `make` gives None if there is nothing to change.
        """
        started = time.monotonic()
        try:
            self.check_time()
            with collecting_warnings():
                candidate = make()
                found = self.measure(candidate) if candidate else None
        except OutOfTimeError:
            self.record(name, self.best, False, started, "stopped here, as `seconds` had passed")
            raise
        except (RunError, UnsupportedError) as error:
            self.record(name, self.best, False, started, f"it failed: {error}")
            return False
        if found is None:
            self.record(name, self.best, False, started, "it found nothing to change")
            return False
        self.settle(name, found, is_kept := (keeps or self.is_better)(found), started)
        return is_kept

    def settle(self, name: str, found: Scored, is_kept: bool, started: float) -> None:
        """Add the row of a step that has been measured, and go on from it if it is kept."""
        self.best = found if is_kept else self.best
        self.record(name, found, is_kept, started)

    def set_limits(self, limits: list[Limit]) -> None:
        self.limits, best = limits, self.best
        self.best = replace(best, breaches=self._breaches(best.candidate.graph, best.nbytes))

    def size_of(self, graph: Graph) -> int:
        return budgeted_size(self.as_saved(graph), self._format)

    def measure(self, candidate: Candidate) -> Scored:
        graph, nbytes = candidate.graph, self.size_of(candidate.graph)
        return Scored(candidate, self.judge.score(graph), nbytes, self._breaches(graph, nbytes))

    def rank(self, found: Scored) -> tuple[float, ...]:
        """Lower is better. Breaking fewer limits comes before a better output."""
        return len(found.breaches), *self.judge.loss(found.score)

    def is_better(self, found: Scored) -> bool:
        return self.rank(found) < self.rank(self.best)

    def admits(self, graph: Graph) -> bool:
        """Whether a model breaks no more limits than the best one does."""
        return len(self._breaches(graph, self.size_of(graph))) <= len(self.best.breaches)

    def _breaches(self, graph: Graph, nbytes: int) -> list[str]:
        return [breach for limit in self.limits for breach in limit(graph, nbytes)]

    def record(self, name: str, found: Scored, kept: bool, started: float, note: str = "") -> None:
        note = note or "; but ".join(filter(None, (found.candidate.note, *found.breaches[:1])))
        metric, seconds = self.judge.metric.name, time.monotonic() - started
        own = None if metric == "sqnr" else (metric, found.score.value)
        self.steps.append(Step(name, kept, found.score.sqnr, found.nbytes, seconds, note, own))
        announce(self.steps[-1])

    def check_time(self) -> None:
        if self.steps and time.monotonic() > self._deadline:
            self.is_late = True
            raise OutOfTimeError

    def in_time(self, items: Iterable[T]) -> Iterator[T]:
        """Pass items through until `seconds` have passed."""
        for item in items:
            self.check_time()
            yield item
