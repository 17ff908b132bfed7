"""What quantizing one tensor alone does to a model's output."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from tensorlab._analysis.gptq import TensorScheme, compensate_weights, settle
from tensorlab._analysis.sensitivity.grids import trial_grids
from tensorlab._analysis.sensitivity.job import SensitivityJob
from tensorlab._analysis.sensitivity.metrics import LossScale, score_sessions
from tensorlab._analysis.sensitivity.sweep import Effect, TrialInputs, sweep
from tensorlab._analysis.tables import operator_at, printable, typed_frame
from tensorlab._core.dtypes import FLOAT32
from tensorlab._core.errors import ArgumentError, UnsupportedError
from tensorlab._core.graph import Graph, Key
from tensorlab._core.schemes import Scheme
from tensorlab._numerics.gptq import is_compensated
from tensorlab._runtime.frames import Sample, frame_of, refuse_nan
from tensorlab._runtime.session import Session

_COLUMNS = {
    "subgraph": "int64", "id": "int64", "name": str, "kind": str, "scheme": str, "nbytes": "int64",
}  # fmt: skip
_CONFIRMED = 16
_SCREENED, _LEAST_SCREENED = 8, 4
"""Where rows are many, one sample in so many ranks them, and only the leaders get the rest."""


def sensitivity(
    job: SensitivityJob, schemes: list[Scheme], quantized: Graph | None, *, for_plan: bool = False
) -> pd.DataFrame:
    """A row for each tensor and scheme, the most harmful first.

    `quantized` has the grids that activations are tried on. A plan adds up all the rows, so for
    one, each weight is kept and measured on all the samples.
    """
    graph, metric = job.graph, job.metric
    reasons = weight_choices(job, schemes)
    if quantized is not None and not for_plan:
        reasons = {c: why for c, why in reasons.items() if not _stays_float(quantized, c.key)}
    to_teach = [choice for choice in reasons if is_compensated(choice.scheme)]
    measuring, teaching = job.split(bool(to_teach))
    perfect = perfect_value(job, bool(to_teach))
    grids = trial_grids(job, quantized) if job.is_integer else {}
    for key, (dtype, _, _) in grids.items():
        scheme = Scheme(dtype.name, granularity="tensor", symmetric=dtype.bits > 8)
        remark = "" if quantized else f"on its own range, as quantize gives no {dtype} model"
        reasons[TensorScheme(key, scheme)] = remark
    if not reasons:
        raise UnsupportedError(f"{graph.name} has no tensor that these schemes apply to")
    compensated = compensate_weights(
        graph, to_teach, teaching, job.target, job.signature, job.executor
    )
    is_dynamic = job.activations == "dynamic"
    given = TrialInputs(measuring, job.signature, job.target, is_dynamic, compensated, grids)
    may_screen = not for_plan and job.trial_samples is None
    effects = _measure(job, given, list(reasons), perfect, may_screen)
    scores = dict.fromkeys([metric.name, "sqnr"], "float64")
    rows = (
        (
            *key,
            printable(graph.tensor(key).name),
            "activation" if key in grids else "weight",
            str(scheme),
            nbytes,
            *(score.value, score.sqnr)[: len(scores)],
            "; ".join(filter(None, (reasons[TensorScheme(key, scheme)], note))),
            operator_at(graph, key),
        )
        for (key, scheme), (score, nbytes, note) in effects.items()
    )
    return typed_frame(rows, _COLUMNS | scores | {"note": str, "operator": str})


def _stays_float(quantized: Graph, key: Key) -> bool:
    """A weight that several layers share may have been split, into copies named after it."""
    tensor = quantized.tensor(key)
    copies = (t for _, t in quantized.constants() if t.name.startswith(f"{tensor.name}_"))
    is_float = tensor.is_constant and tensor.dtype == FLOAT32
    return is_float and not any(t.shape == tensor.shape and t.dtype != FLOAT32 for t in copies)


def _measure(
    job: SensitivityJob,
    given: TrialInputs,
    choices: list[TensorScheme],
    perfect: float,
    may_screen: bool,
) -> dict[TensorScheme, Effect]:
    """The most harmful first."""
    total = len(given.samples)
    count = max(total // _SCREENED, _LEAST_SCREENED)

    def measured(some: list[TensorScheme], samples: list[Sample]) -> dict[TensorScheme, Effect]:
        inputs = given._replace(samples=samples)
        return sweep(job.graph, inputs, job.metric, some, job.executor)

    if not may_screen or len(choices) <= 4 * _CONFIRMED or total <= 2 * count:
        return _ranked(measured(choices, given.samples), perfect)
    is_stream = frame_of(given.samples[0]) is not None
    few = [given.samples[n if is_stream else total * n // count] for n in range(count)]
    remark = f"estimated from {count} of the {total} samples"
    effects = {
        choice: effect._replace(note="; ".join(filter(None, (effect.note, remark))))
        for choice, effect in measured(choices, few).items()
    }
    confirmed: dict[TensorScheme, Effect] = {}
    # Measuring more than is needed at first usually saves a second round.
    wanted = list(_ranked(effects, perfect))[: _CONFIRMED * 3 // 2]
    while wanted:
        confirmed |= measured(wanted, given.samples)
        effects = _ranked(effects | confirmed, perfect)
        wanted = [choice for choice in list(effects)[:_CONFIRMED] if choice not in confirmed]
    return effects


def _ranked(effects: dict[TensorScheme, Effect], perfect: float) -> dict[TensorScheme, Effect]:
    scale = LossScale.of(perfect, (effect.score.value for effect in effects.values()))
    harm = {c: (-scale.loss(e.score.value), e.score.sqnr) for c, e in effects.items()}
    return {choice: effects[choice] for choice in sorted(effects, key=harm.__getitem__)}


def perfect_value(job: SensitivityJob, has_gptq: bool) -> float:
    """What the metric says of the float model itself, whose outputs must hold no NaN."""
    metric = job.metric
    with Session(job.graph, None, job.signature) as session:
        for sample in job.samples:
            refuse_nan(job.graph, sample, session(sample).values())
    if not metric.is_users:
        return np.inf if metric.name == "sqnr" else 0.0
    with Session(job.graph, None, job.signature) as session, np.errstate(divide="ignore"):
        value = score_sessions(metric, [session], job.split(has_gptq)[0]).value
    if np.isnan(value):
        raise ArgumentError(f"the metric {metric.name!r} gives NaN even for the float model")
    return value


def weight_choices(job: SensitivityJob, schemes: Iterable[Scheme]) -> dict[TensorScheme, str]:
    """Each weight with each scheme as `quantize` would give it, and why if that is another."""
    found: dict[TensorScheme, str] = {}
    for key in job.weights:
        for asked in schemes:
            scheme, reason = settle(job.graph, TensorScheme(key, asked), job.signature)
            if scheme == asked:
                found[TensorScheme(key, asked)] = ""
            elif scheme is not None:
                found.setdefault(TensorScheme(key, scheme), f"in place of {asked}, as {reason}")
    return found
