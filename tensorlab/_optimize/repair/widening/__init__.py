"""`allow=`: widening the operators that repay it most, to int16 or float.

Gradients put the possible moves in order. How far to go along it is then measured.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import NamedTuple

from tensorlab._analysis.sensitivity.metrics import noise_of, sqnr_of
from tensorlab._optimize.repair.budget import Budget
from tensorlab._optimize.repair.candidate import Candidate, Recipe
from tensorlab._optimize.repair.request import OptimizeRequest
from tensorlab._optimize.repair.search import Scored, Search
from tensorlab._optimize.repair.widening import recipes
from tensorlab._optimize.repair.widening.order import Widths, merged
from tensorlab._optimize.repair.widening.recipes import Wide
from tensorlab._optimize.repair.widening.survey import Survey

Polish = Callable[[Search], None]

_WORTH_MORE_OPERATORS = 0.5
"""In decibels."""
_OVERDRAFT = 0.01
"""The part of `max_bytes` that widening may take beyond what is free, for int4 to pay back."""


class Bargain(NamedTuple):
    """What a gain is worth, in decibels."""

    price: float
    """Of as much cost again as the model has without widening."""
    surcharge: float = 0.0
    """For widening any matrix product, input or output."""
    enough: float = math.inf
    """Gains fade out as the output nears this."""


_UNTIL_FLAT = Bargain(price=6.0, surcharge=3.0, enough=40.0)
_WITHIN_A_SIZE = Bargain(price=0.1, enough=80.0)


class Trial(NamedTuple):
    widths: Widths
    found: Scored
    parts: tuple[Recipe, Wide]


def widen(search: Search, request: OptimizeRequest, budget: Budget, polish: Polish) -> None:
    """Widen, and then polish. For `min_sqnr`, only if polishing alone does not get there."""
    assert request.allow
    widener, goal = _Widener(search, request.allow, budget), request.sqnr_goal
    widener.mend_shared_outputs()
    if goal is None:
        terms = _WITHIN_A_SIZE if request.byte_limit else _UNTIL_FLAT
        widener.bargain(terms)
        widener.add_gains(widener.kept, terms.enough)
        polish(search)
        return
    rough = search.best.score.sqnr
    polish(search)
    if search.best.score.sqnr >= goal:
        return
    polished = [widener.first]
    # Polishing will probably gain as much again, so less widening is tried first.
    for bar in goal - (search.best.score.sqnr - rough), goal:
        if all((trial := widener.cheapest(bar, goal)) is not each for each in polished):
            polished.append(trial)
            with _branching(search, trial.found, goal):
                widener.add_gains(trial, goal)
                polish(search)
                if search.best.score.sqnr >= goal:
                    return


@contextmanager
def _branching(search: Search, start: Scored, goal: float) -> Iterator[None]:
    """Go on from another model. Come back unless that meets the goal, or gets nearer to it."""
    before, count = search.best, len(search.steps)
    if start is not before:
        search.settle("widen", start, True, time.monotonic())
    try:
        yield
    finally:
        is_met = search.best.score.sqnr >= goal
        if not is_met and (before.score.sqnr >= goal or search.is_better(before)):
            search.best = before
            search.steps[count:] = [step._replace(kept=False) for step in search.steps[count:]]


class _Widener:
    def __init__(self, search: Search, allow: str, budget: Budget) -> None:
        search.check_time()
        self._search, self._budget = search, budget
        self._room = budget.max_bytes * (1 + _OVERDRAFT) - search.best.nbytes
        self._survey = Survey(search, allow)
        self._network = self._survey.network
        self.first = self.kept = Trial({}, search.best, (search.current.recipe, {}))
        """What all trials build on, and the last that was kept."""
        self._trials: dict[frozenset[object], Trial | None] = {}

    def mend_shared_outputs(self) -> None:
        """The output's SQNR hardly shows scores that are lost among boxes, so no price is asked."""
        if widths := merged(self._survey.starved_outputs()):
            self._try(widths, lambda trial: self._search.is_better(trial.found), "shared output")
            self.first = self.kept

    def bargain(self, terms: Bargain) -> None:
        def is_wanted(trial: Trial) -> bool:
            values = [self._value(terms, t.widths, t.found.score.sqnr) for t in (trial, self.kept)]
            return values[0] > values[1] and self._is_improvement(trial)

        started, count, to_beat = time.monotonic(), len(self._search.steps), -math.inf
        for last_resorts in (False, True) if terms.surcharge else (True,):
            moves = self._order(last_resorts)
            prefixes = [self._widths(moves[:n]) for n in range(len(moves) + 1)]
            values = [
                self._value(terms, w, sqnr_of(self._network.estimate(w).noise)) for w in prefixes
            ]
            if (best := values.index(max(values))) and values[best] > to_beat:
                to_beat = values[best]
                for n in sorted({math.ceil(best / 2), best, min(2 * best, len(moves))}):
                    self._try(prefixes[n], is_wanted)
        if len(self._search.steps) == count:
            note = "nothing would gain enough for what it costs"
            self._search.record("widen", self._search.best, False, started, note)

    def cheapest(self, bar: float, goal: float) -> Trial:
        """The cheapest trial that reaches `bar`, or else the best."""

        def is_wanted(trial: Trial) -> bool:
            if self._search.best.score.sqnr < goal:
                return self._search.is_better(trial.found)
            return self._reaches(trial, goal) and self._cost(trial) < self._cost(self.kept)

        def passes(moves: Sequence[Widths]) -> bool:
            return self._reaches(self._try(self._widths(moves), is_wanted), bar)

        moves, low, high = self._all_moves, 0, 1
        while high <= len(moves) and not passes(moves[:high]):
            low, high = high, max(min(2 * high, len(moves)), high + 1)
        if high <= len(moves):
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (low, middle) if passes(moves[:middle]) else (middle, high)
            passes(self._pruned(moves[:high], bar))
        trials = [self.first, *filter(None, self._trials.values())]
        if enough := [trial for trial in trials if self._reaches(trial, bar)]:
            return min(enough, key=self._cost)
        return min(trials, key=lambda trial: (len(trial.found.breaches), -trial.found.score.sqnr))

    def add_gains(self, trial: Trial, enough: float) -> None:
        """Where 8 bits meet wider types, a MUL can hold what evens out the channels."""
        search, parts = self._search, trial.parts
        proposed: tuple[Recipe, Wide] | None = None

        def make(rewrite: Callable[..., tuple[Recipe, Wide] | None]) -> Candidate | None:
            nonlocal proposed
            proposed = rewrite(search, *parts)
            return self._build(*proposed) if proposed else None

        def is_wanted(found: Scored) -> bool:
            gain = found.score.sqnr - search.best.score.sqnr
            return gain >= _WORTH_MORE_OPERATORS and search.is_better(found)

        noisy = self._survey.noisy_layer_inputs(trial.widths)
        steps: dict[str, Callable[..., tuple[Recipe, Wide] | None]] = {
            "smooth wide inputs": partial(recipes.with_smooth_inputs, more=noisy),
            "equalize wide readers": recipes.with_even_outputs,
        }
        for name, rewrite in steps.items():
            if search.best.score.sqnr >= enough:
                return
            if search.attempt(name, partial(make, rewrite), is_wanted) and proposed:
                parts = proposed

    @cached_property
    def _all_moves(self) -> list[Widths]:
        return self._order(last_resorts=True)

    def _order(self, last_resorts: bool) -> list[Widths]:
        moves = self._network.order(self.first.widths, self._room, last_resorts)
        return list(self._search.in_time(moves))

    def _pruned(self, moves: Sequence[Widths], bar: float) -> list[Widths]:
        """Without the cheap moves that a last, large one has made needless."""
        estimate, kept = self._network.estimate, list(moves)
        trial = self._trials[frozenset(self._widths(moves).items())]
        assert trial
        most = estimate(trial.widths).noise + noise_of(bar) - noise_of(trial.found.score.sqnr)
        for move in reversed(moves[:-1]):
            rest = [other for other in kept if other is not move]
            before, after = (estimate(self._widths(each)) for each in (kept, rest))
            kept = rest if after.noise <= most and after.cost < before.cost else kept
        return kept

    def _try(
        self, widths: Widths, is_wanted: Callable[[Trial], bool], kind: str = ""
    ) -> Trial | None:
        """A row in `steps`, unless these widths were tried before. None if they did not run."""
        key, parts = frozenset(widths.items()), self.first.parts

        def make() -> Candidate:
            nonlocal parts
            parts = recipes.widened(self._search, self._survey, widths)
            return self._build(*parts)

        def keeps(found: Scored) -> bool:
            trial = self._trials[key] = Trial(widths, found, parts)
            self.kept = trial if is_wanted(trial) else self.kept
            return self.kept is trial

        if key not in self._trials:
            self._trials[key] = None
            self._search.attempt(f"widen {kind}".strip(), make, keeps)
        return self._trials[key]

    def _build(self, recipe: Recipe, wide: Wide) -> Candidate:
        note = recipes.describe(recipe, wide)
        return self._budget.fitted(recipes.overridden(self._search, recipe, wide), note)

    def _widths(self, moves: Sequence[Widths]) -> Widths:
        return merged([self.first.widths, *moves])

    def _cost(self, trial: Trial) -> float:
        return self._network.estimate(trial.widths).cost

    def _value(self, terms: Bargain, widths: Widths, sqnr: float) -> float:
        network = self._network
        growth = network.estimate(widths).cost / network.estimate({}).cost
        added = (unit for unit in widths if unit not in self.first.widths)
        surcharge = terms.surcharge * any(network.units[unit].is_last_resort for unit in added)
        return sqnr_of(noise_of(sqnr) + noise_of(terms.enough)) - terms.price * growth - surcharge

    def _reaches(self, trial: Trial | None, bar: float) -> bool:
        return trial is not None and trial.found.score.sqnr >= bar and self._is_improvement(trial)

    def _is_improvement(self, trial: Trial) -> bool:
        return self._search.rank(trial.found) < self._search.rank(self.first.found)
