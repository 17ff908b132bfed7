"""Why a model is worse than its reference, measured at the output and said in words.

`outputs` judges the real files. `twin` and `sources` split the difference into things that can be
mended one at a time. `inquiry` has `search` find those that matter, for `*_causes` to explain.
"""

import math
from concurrent.futures import Executor
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import pandas as pd

from tensorlab._analysis.compare import check_overlap
from tensorlab._analysis.compare.alignment import Alignment
from tensorlab._analysis.diagnose.branches import by_branches
from tensorlab._analysis.diagnose.inquiry import Inquiry
from tensorlab._analysis.diagnose.observations import Observation
from tensorlab._analysis.diagnose.outputs import BothModels, Totals, Yardstick
from tensorlab._analysis.diagnose.twin import Twin
from tensorlab._analysis.diagnose.verdict import Row, summarize, verdict_of
from tensorlab._analysis.judged import before_the_choice
from tensorlab._analysis.tables import operator_at, printable, typed_frame
from tensorlab._compute.progress import track
from tensorlab._core.errors import warn
from tensorlab._core.graph import Graph, Key
from tensorlab._ops.inference import role_of
from tensorlab._passes.inheriting import with_trained_weights
from tensorlab._runtime.placement import kernels_for
from tensorlab._runtime.samples import sample_count, samples
from tensorlab._runtime.session import check_kernels
from tensorlab._targets import TARGETS, choose_target

COLUMNS = {
    "subgraph": "int64", "id": "int64", "name": str, "kind": str, "operator": str, "cause": str,
    "share": float, "message": str, "fix": str, "sqnr_alone": float, "reference_id": "Int64",
    **dict.fromkeys(["grid_min", "grid_max", "data_min", "data_max"], float),
}  # fmt: skip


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
    reference, subject = with_trained_weights(reference)[0], "the output"
    scored = [before_the_choice(graph, signature) for graph in (reference, model)]
    if scored[0] is not reference and scored[1] is not model:
        (reference, model), subject = scored, "the tensor from which the class is picked"
    aligned = Alignment.of(reference, model, signature)
    check_overlap(aligned, will_run=True)
    stream = samples(reference, data, aligned.a.signature, [model])
    first = next(stream)
    with BothModels(aligned, kernels, first) as both:
        if reason := both.model.reason:
            warn(f"{model.name} was simulated in float: {reason}")
        totals = Totals(Yardstick.of(both.model.entry, both.positions))
        for sample in track(chain([first], stream), "Running both models", sample_count(data)):
            totals.add(both(sample))
        twin = Twin(aligned, rules, first)
        totals.yardstick = by_branches(twin, totals.held, totals.yardstick)
        inquiry = Inquiry(twin, both, totals, executor)
        rows, mended = inquiry.rows() if inquiry.noise and not verdict_only else ([], math.inf)
    verdict = verdict_of(twin, totals, inquiry.worst_part)
    table = typed_frame((_cells(twin, row) for row in rows), COLUMNS)
    table.attrs = {
        "verdict": verdict,
        "summary": printable(
            summarize(twin, totals, inquiry.worst_part, rows, mended, verdict, subject)
        ),
        "sqnr": totals.sqnr,
        "sqnr_mended": mended,
        "samples": totals.count,
        "trial_samples": len(totals.held),
    }
    return Findings(table, twin, inquiry.observed)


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
