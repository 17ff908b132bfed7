"""Trying one repair after another, and keeping each only if the held-out output improves."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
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
        self.steps: list[Step] = []
        self._format, self._deadline = format_for_target(graph, target.name), deadline

    @property
    def current(self) -> Candidate:
        return self.best.candidate

    def start(self, make: Callable[[], Candidate]) -> None:
        """Set the model to beat. That is never cut short, and its errors are the user's."""
        started = time.monotonic()
        self.best = self.measure(make())
        self.record("quantize", self.best, True, started)

    def attempt(self, name: str, make: Callable[[], Candidate | None]) -> bool:
        """Try one step, add its row, and say whether it was kept. None is for nothing to change."""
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
        if is_kept := self.is_better(found):
            self.best = found
        self.record(name, found, is_kept, started)
        return is_kept

    def measure(self, candidate: Candidate) -> Scored:
        nbytes = budgeted_size(candidate.graph, self._format)
        breaches = [breach for limit in self.limits for breach in limit(candidate.graph, nbytes)]
        return Scored(candidate, self.judge.score(candidate.graph), nbytes, breaches)

    def is_better(self, found: Scored) -> bool:
        """Breaking fewer limits comes before a better output."""
        ranks = [(len(each.breaches), self.judge.loss(each.score)) for each in (found, self.best)]
        return ranks[0] < ranks[1]

    def record(self, name: str, found: Scored, kept: bool, started: float, note: str = "") -> None:
        note = note or "; but ".join(filter(None, (found.candidate.note, *found.breaches[:1])))
        metric, seconds = self.judge.metric.name, time.monotonic() - started
        own = None if metric == "sqnr" else (metric, found.score.value)
        self.steps.append(Step(name, kept, found.score.sqnr, found.nbytes, seconds, note, own))
        announce(self.steps[-1])

    def check_time(self) -> None:
        if self.steps and time.monotonic() > self._deadline:
            raise OutOfTimeError

    def in_time(self, items: Iterable[T]) -> Iterator[T]:
        """Pass items through until `seconds` have passed."""
        for item in items:
            self.check_time()
            yield item
