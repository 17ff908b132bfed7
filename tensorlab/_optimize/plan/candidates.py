"""The plans worth having, from the smallest to the best: predicted, sized and run."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tensorlab._analysis.sensitivity.job import SensitivityJob
from tensorlab._analysis.sensitivity.metrics import noise_of, score_sessions, sqnr_of
from tensorlab._compute.progress import track
from tensorlab._core.dtypes import Array, Format
from tensorlab._core.errors import collecting_warnings
from tensorlab._core.graph import Key
from tensorlab._core.schemes import Scheme
from tensorlab._formats.plans import Point
from tensorlab._optimize.options import QuantizeOptions
from tensorlab._optimize.pipeline import Built, run_pipeline
from tensorlab._optimize.plan.effects import Effects, TiedWeights
from tensorlab._optimize.plan.knapsack import ParetoFront
from tensorlab._optimize.plan.sizes import budgeted_size, quickest
from tensorlab._runtime.session import Session


class Verified(NamedTuple):
    at: int
    built: Built
    measured: Point
    kernels: str


class Candidates:
    """The knapsack's front. A candidate is a position on it, and the first is the smallest."""

    def __init__(
        self, job: SensitivityJob, effects: Effects, groups: list[TiedWeights], format: Format
    ) -> None:
        self._job, self._groups, self._format = job, groups, format
        self.effects, self._scale = effects, effects.scale
        self._held_out, self._calibration = (
            job.split(True) if effects.has_gptq else [job.samples] * 2
        )
        self._front = ParetoFront(
            [[(o.cost, _ranked(o.loss, o.noise)) for o in g.options] for g in groups]
        )
        self.costs = self._front.costs
        """Stand-ins for sizes, nearly linear in them, which cost nothing to know."""
        self._sums = np.tile(effects.floor(groups), (len(self), 1)).astype(float)
        for group, picks in zip(groups, self._front.picks(np.arange(len(self))), strict=True):
            self._sums += np.array([(option.loss, option.noise) for option in group.options])[picks]
        self.sizes: dict[int, int] = {}
        """The real sizes that have been worked out."""

    def __len__(self) -> int:
        return len(self._front)

    @cached_property
    def sqnrs(self) -> Array:
        return np.array([sqnr_of(noise) for noise in self._totals[:, 1]])

    @cached_property
    def _totals(self) -> Array:
        """Each candidate's loss and noise.

        With integer activations, sums are far too high. A tensor that is tried alone has a range
        that its readers would cut, and large errors saturate. So the two ends are run.
        """
        if not self._job.is_integer:
            return self._sums
        with collecting_warnings():
            ends = [self.verify(at).measured for at in sorted({0, len(self) - 1})]
        losses = [self._scale.loss(end.value) for end in ends]
        noises = [noise_of(end.sqnr) for end in ends]
        pairs = zip(self._sums.T, (losses, noises), strict=True)
        return np.stack([_through_ends(sums, known[0], known[-1]) for sums, known in pairs], 1)

    def largest_within(self, max_bytes: float) -> int | None:
        """Bisects on real sizes, between those that are known."""
        for end in 0, len(self) - 1:
            self.size(end)
        while fitting := [at for at, size in self.sizes.items() if size <= max_bytes]:
            low = max(fitting)
            high = min((at for at in self.sizes if at > low), default=low + 1)
            if high - low == 1:
                return low
            self.size((low + high) // 2)
        return None

    def schemes(self, at: int) -> dict[Key, Scheme]:
        picked = zip(self._groups, self._front.picks(at), strict=True)
        chosen = {key: group.options[pick].scheme for group, pick in picked for key in group.keys}
        return dict(sorted(chosen.items()))

    def size(self, at: int) -> int:
        """The saved file's size."""
        if at not in self.sizes:
            job = self._job
            schemes = {key: quickest(scheme) for key, scheme in self.schemes(at).items()}
            with collecting_warnings():
                graph, _ = self._build(schemes, ranges=job.ranges if job.is_integer else None)
            self.sizes[at] = budgeted_size(graph, self._format)
        return self.sizes[at]

    def predicted(self, at: int) -> Point:
        return Point(
            self.size(at), float(self.sqnrs[at]), self._scale.value(float(self._totals[at, 0]))
        )

    def verify(self, at: int) -> Verified:
        """Build the model just as `quantize` would, and run it on data that gptq has not seen."""
        job = self._job
        built = self._build(
            self.schemes(at), data=self._calibration, signature=job.signature, executor=job.executor
        )
        self.sizes[at] = budgeted_size(built[0], self._format)
        as_saved = replace(built[0], format=self._format)
        with (
            Session(job.graph, None, job.signature) as before,
            Session(as_saved, None, job.signature) as after,
        ):
            samples = track(self._held_out, "Verifying the plan")
            score = score_sessions(job.metric, [before, after], samples)
            return Verified(at, built, Point(self.sizes[at], *score), after.kernels)

    def _build(self, schemes: dict[Key, Scheme], **more: Any) -> Built:
        job = self._job
        options = QuantizeOptions(None, job.activations, overrides=schemes, target=job.target)
        return run_pipeline(job.original, replace(options, **more))


def _through_ends(sums: Array, worst: float, best: float) -> Array:
    """Falling sums, moved to end at `best`, and flattened if they then start above `worst`."""
    with np.errstate(all="ignore"):
        added = sums - sums[-1]
        saturation = np.maximum(1 / np.float64(max(worst - best, 0)) - 1 / added[0], 0)
        bent = best + np.where(added > 0, 1 / (1 / added + saturation), 0)
    return np.where(np.isnan(bent), sums, bent)


def _ranked(loss: float, noise: float) -> float:
    """A finite loss, in which noise breaks the ties of a coarse metric such as accuracy."""
    return min(loss, 1e30) + 1e-9 * min(noise, 1e30)
