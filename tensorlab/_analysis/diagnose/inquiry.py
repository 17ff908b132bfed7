"""From the held samples to the rows: the order of the trials, and what is made of them."""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from itertools import chain

import numpy as np

from tensorlab._analysis.diagnose import other_causes
from tensorlab._analysis.diagnose.activation_causes import (
    Suspect,
    explain_activation,
    keys_to_observe,
)
from tensorlab._analysis.diagnose.constant_causes import (
    ChangedConstant,
    explain_constant,
    layer_input,
)
from tensorlab._analysis.diagnose.observations import Observation, observe
from tensorlab._analysis.diagnose.outputs import BothModels, Run, Totals
from tensorlab._analysis.diagnose.search import (
    Bench,
    accept_rewritten,
    conspicuous,
    mend,
    screen,
    telling_runs,
)
from tensorlab._analysis.diagnose.sources import Source
from tensorlab._analysis.diagnose.twin import Twin
from tensorlab._analysis.diagnose.verdict import HEALTHY_SQNR, Row
from tensorlab._analysis.diagnose.wording import Explanation
from tensorlab._analysis.sensitivity.metrics import noise_of, sqnr_of
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Key
from tensorlab._runtime.frames import Sample, frame_of

_OBSERVED = 32
_HARMFUL_SQNR = HEALTHY_SQNR + 10
"""Ten sources that each leave this much leave the model at the edge of health."""
_FLOAT_SQNR = 80
"""Float kernels in another order may differ by this much."""
_NOTICEABLE, _MOST = 0.005, 0.5
_UNEXPLAINED = 0.25
"""The share of the error from which a cause outside the grids and weights is looked for."""


class Inquiry:
    def __init__(
        self, twin: Twin, both: BothModels, totals: Totals, executor: Executor | None
    ) -> None:
        self._twin, self._both, self._executor = twin, both, executor
        self._runs, self._yardstick = totals.held, totals.yardstick
        self._few = telling_runs(self._runs, self._yardstick)
        parts = self._noises(self._runs)
        self.noise, self._few_noise = float(parts.mean()), float(self._noises(self._few).mean())
        self.worst_part = sqnr_of(parts.max()) if len(parts) > 1 else math.inf
        """The SQNR of the output or branch that is worst off, if there are several."""
        self.observed: dict[Key, Observation] = {}

    def rows(self) -> tuple[list[Row], float]:
        """Worst first, and the output's SQNR with all of them mended."""
        twin, executor = self._twin, self._executor
        few, held = (Bench.of(twin, runs, self._yardstick) for runs in (self._few, self._runs))
        unrounded = accept_rewritten(twin, few)
        screened = screen(twin.graph, few, self._few_noise, executor)
        alone = dict.fromkeys(conspicuous(twin), math.nan)
        alone |= {source: n * self.noise / self._few_noise for source, n in screened.items()}
        mended = mend(twin.graph, held, alone, executor)
        kernel, graph = self._kernel(mended.none), self._graph(unrounded)
        total = self.noise if kernel else mended.none
        shares = {s: max(mended.none - mended.each[s], 0) / (total or 1) for s in alone}
        rows = [*filter(None, (kernel, graph)), *self._explained(shares, alone)]
        rows.sort(key=lambda row: (-row.share, math.inf if math.isnan(row.alone) else row.alone))
        misfit = self._misfit()
        if misfit and misfit.share > max([_MOST, *(row.share for row in rows)]):
            return [misfit], sqnr_of(self.noise * (1 - misfit.share))  # the others are its victims
        return rows, sqnr_of(max(mended.all - (unrounded if graph else 0), 0))

    def _kernel(self, simulated: float) -> Row | None:
        """If the real kernels give clearly more noise than all the sources do in float."""
        if (share := 1 - simulated / self.noise) <= _UNEXPLAINED:
            return None
        found = other_causes.faulty_kernel(self._twin, self._few, self._both.model.kernels)
        return found and Row(found, share)

    def _graph(self, unrounded: float) -> Row | None:
        """If much of the noise is there before any source is switched on."""
        if unrounded <= max(_UNEXPLAINED * self._few_noise, noise_of(_FLOAT_SQNR)):
            return None
        signature = self._both.reference.signature
        found = other_causes.differing_graph(self._twin, self._few, signature, unrounded)
        return Row(found, min(unrounded / self._few_noise, 1), sqnr_of(unrounded))

    def _misfit(self) -> Row | None:
        evidence = self._runs, self._yardstick, self.noise
        found = other_causes.misfit_input(self._twin, self._both, *evidence)
        return found and Row(*found)

    def _noises(self, runs: Sequence[Run]) -> Array:
        """That of each judged part."""
        wanted, got = [run.wanted for run in runs], [run.got for run in runs]
        return np.asarray(self._yardstick.noises(wanted, got).sum(0))

    def _explained(self, shares: dict[Source, float], alone: dict[Source, float]) -> Iterable[Row]:
        twin, bar = self._twin, noise_of(_HARMFUL_SQNR)
        harm = {source: max(share * self.noise, alone[source]) for source, share in shares.items()}
        listed = [s for s, share in shares.items() if share >= _NOTICEABLE or harm[s] > bar]
        keys = [
            keys_to_observe(twin, s) if s.is_activation else [layer_input(twin, s.key)]
            for s in listed
        ]
        observed = observe(twin, filter(None, chain.from_iterable(keys)), self._observed_samples())
        self.observed = observed
        for source in listed:
            is_harmful = harm[source] > bar and self.noise > noise_of(HEALTHY_SQNR)
            evidence = twin, source, observed, is_harmful
            explanation: Explanation = (
                explain_activation(Suspect(*evidence))
                if source.is_activation
                else explain_constant(ChangedConstant(*evidence))
            )
            if alone[source] > bar and is_harmful and shares[source] < _NOTICEABLE:
                left = f"{sqnr_of(alone[source]):.0f} dB"
                hidden = f" Alone it would leave about {left}, but the other errors hide it."
                explanation = explanation._replace(message=explanation.message + hidden)
            yield Row(explanation, shares[source], sqnr_of(alone[source]))

    def _observed_samples(self) -> list[Sample]:
        """The telling ones must be among them, and a stream's frames must stay in order."""
        if frame_of(self._runs[0].given):
            return [run.sample for run in self._runs]
        chosen = {id(run): run.sample for run in [*self._few, *self._runs]}
        return list(chosen.values())[:_OBSERVED]
