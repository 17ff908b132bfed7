"""Why a model is worse than its reference, measured at the output and said in words.

`outputs` judges the real files. `sources` splits the difference into things that can be mended one
at a time, `search` finds those that matter, and the `*_causes` modules explain each of them.
"""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import pandas as pd

from tensorlab._analysis.compare import check_overlap
from tensorlab._analysis.compare.alignment import Alignment
from tensorlab._analysis.diagnose import other_causes
from tensorlab._analysis.diagnose.activation_causes import (
    Suspect,
    explain_activation,
    keys_to_observe,
)
from tensorlab._analysis.diagnose.branches import by_branches
from tensorlab._analysis.diagnose.constant_causes import (
    ChangedConstant,
    explain_constant,
    layer_input,
)
from tensorlab._analysis.diagnose.observations import Observation, observe
from tensorlab._analysis.diagnose.outputs import BothModels, Part, Run, Totals, Yardstick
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
from tensorlab._analysis.diagnose.verdict import HEALTHY_SQNR, Row, summarize, verdict_of
from tensorlab._analysis.diagnose.wording import Explanation
from tensorlab._analysis.sensitivity.metrics import noise_of, sqnr_of
from tensorlab._analysis.tables import operator_at, printable, typed_frame
from tensorlab._compute.progress import track
from tensorlab._core.errors import warn
from tensorlab._core.graph import Graph, Key
from tensorlab._ops.inference import role_of
from tensorlab._runtime.frames import Sample, frame_of
from tensorlab._runtime.placement import kernels_for
from tensorlab._runtime.samples import sample_count, samples
from tensorlab._runtime.session import check_kernels
from tensorlab._targets import TARGETS, choose_target

COLUMNS = {
    "subgraph": "int64", "id": "int64", "name": str, "kind": str, "operator": str, "cause": str,
    "share": float, "message": str, "fix": str, "sqnr_alone": float, "reference_id": "Int64",
    **dict.fromkeys(["grid_min", "grid_max", "data_min", "data_max"], float),
}  # fmt: skip

_OBSERVED = 16
_HARMFUL_SQNR = HEALTHY_SQNR + 10
"""Ten sources that each leave this much leave the model at the edge of health."""
_NOTICEABLE = 0.005
_UNEXPLAINED = 0.25
"""The share of the error from which a cause outside the grids and weights is looked for."""


class Findings(NamedTuple):
    table: pd.DataFrame
    twin: Twin
    observed: dict[Key, Observation]
    """The activations on which the rows' messages rest."""


def diagnose(reference: Graph, model: Graph, data: object, **options: Any) -> pd.DataFrame:
    return investigate(reference, model, data, **options).table


def investigate(
    reference: Graph,
    model: Graph,
    data: object,
    *,
    verdict_only: bool = False,
    target: object = None,
    signature: str | None = None,
    kernels: str | None = None,
    executor: Executor | None = None,
) -> Findings:
    check_kernels(kernels)
    rules = TARGETS[choose_target(target, model.target)]
    kernels = kernels or kernels_for(replace(model, quantized_for=rules.name))
    aligned = Alignment.of(reference, model, signature)
    check_overlap(aligned, will_run=True)
    stream = samples(reference, data, aligned.a.signature, [model])
    first = next(stream)
    with BothModels(aligned, kernels, first) as both:
        if reason := both.model.reason:
            warn(f"{model.name} was simulated in float: {reason}")
        totals = Totals(Yardstick(both.positions, list(map(Part, range(len(both.positions))))))
        for sample in track(chain([first], stream), "Running both models", sample_count(data)):
            totals.add(both(sample))
        twin = Twin(aligned, rules)
        totals.yardstick = by_branches(twin, totals.held, totals.yardstick)
        inquiry = _Inquiry(twin, both, totals, executor)
        rows, mended = inquiry.rows() if inquiry.noise and not verdict_only else ([], math.inf)
    verdict = verdict_of(totals, inquiry.worst_part)
    table = typed_frame((_cells(twin, row) for row in rows), COLUMNS)
    table.attrs = {
        "verdict": verdict,
        "summary": printable(summarize(twin, totals, inquiry.worst_part, rows, mended, verdict)),
        "sqnr": totals.sqnr,
        "sqnr_mended": mended,
        "samples": totals.count,
        "trial_samples": len(totals.held),
    }
    return Findings(table, twin, inquiry.observed)


class _Inquiry:
    """The trials on the held samples."""

    def __init__(
        self, twin: Twin, both: BothModels, totals: Totals, executor: Executor | None
    ) -> None:
        self._twin, self._both, self._executor = twin, both, executor
        self._runs, self._yardstick = totals.held, totals.yardstick
        parts = self._noises(self._runs)
        self.noise = sum(parts) / len(parts)
        self.worst_part = sqnr_of(max(parts)) if len(parts) > 1 else math.inf
        self._few = telling_runs(self._runs, self._yardstick)
        self.observed: dict[Key, Observation] = {}

    def rows(self) -> tuple[list[Row], float]:
        """Worst first, and the output's SQNR with all of them mended."""
        twin, few, yardstick = self._twin, self._few, self._yardstick
        few_noise = sum(parts := self._noises(few)) / len(parts)
        exact = accept_rewritten(twin, Bench.of(twin, few, yardstick))
        screened = screen(twin.graph, Bench.of(twin, few, yardstick), few_noise, self._executor)
        screened = dict.fromkeys(conspicuous(twin), math.nan) | screened
        mended = mend(twin.graph, Bench.of(twin, self._runs, yardstick), screened, self._executor)
        total, others = mended.none, []
        if self.noise * (1 - _UNEXPLAINED) > mended.none and (
            kernel := other_causes.faulty_kernel(twin, few, self._both.model.kernels)
        ):
            total = self.noise
            others.append(Row(kernel, 1 - mended.none / total))
        if exact > _UNEXPLAINED * few_noise and exact > noise_of(80):
            graph = other_causes.differing_graph(twin, few, self._both.reference.signature, exact)
            others.append(Row(graph, min(exact / few_noise, 1), sqnr_of(exact)))
        alone = {source: noise * self.noise / few_noise for source, noise in screened.items()}
        shares = {s: max(mended.none - mended.each[s], 0) / (total or 1) for s in screened}
        rows = sorted(
            [*others, *self._explained(shares, alone)],
            key=lambda row: (-row.share, row.alone if row.alone > -math.inf else math.inf),
        )
        if (misfit := self._misfit()) and misfit.share > max([0.5, *(r.share for r in rows[:1])]):
            return [misfit], sqnr_of(self.noise * (1 - misfit.share))  # the others are its victims
        return rows, sqnr_of(max(mended.all - (exact if others else 0), 0))

    def _misfit(self) -> Row | None:
        found = other_causes.misfit_input(
            self._twin, self._both, self._runs, self._yardstick, self.noise
        )
        return found and Row(*found)

    def _noises(self, runs: Sequence[Run]) -> list[float]:
        wanted, got = [run.wanted for run in runs], [run.got for run in runs]
        return list(map(float, self._yardstick.noises(wanted, got).sum(0)))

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


def _cells(twin: Twin, row: Row) -> tuple[object, ...]:
    found, model = row.explanation, twin.model
    key = twin.root(found.key)
    is_output = any(form in twin.entry.outputs for form in twin.forms(key))
    role, original = role_of(model, key), twin.originals.get(key)
    return (
        *key,
        printable(model.tensor(key).name),
        "output" if is_output and role != "input" else role,
        operator_at(model, key),
        found.cause,
        row.share,
        printable(found.message),
        printable(found.fix),
        row.alone,
        original and original[1],
        *found.grid,
        *found.values,
    )
