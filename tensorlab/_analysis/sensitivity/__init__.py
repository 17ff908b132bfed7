"""What quantizing one tensor alone does to a model's output."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from tensorlab._analysis.calibration.ranges import read_ranges
from tensorlab._analysis.gptq import TensorScheme, compensate_weights, settle
from tensorlab._analysis.sensitivity.job import SensitivityJob
from tensorlab._analysis.sensitivity.metrics import LossScale, score_sessions
from tensorlab._analysis.sensitivity.sweep import TrialInputs, sweep
from tensorlab._analysis.tables import printable, typed_frame
from tensorlab._core.dtypes import DTYPES
from tensorlab._core.errors import ArgumentError, UnsupportedError
from tensorlab._core.graph import Key
from tensorlab._core.schemes import Scheme
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._numerics.gptq import is_compensated
from tensorlab._runtime.frames import refuse_nan
from tensorlab._runtime.session import Session
from tensorlab._targets import TARGETS

_COLUMNS = {
    "subgraph": "int64", "id": "int64", "name": str, "kind": str, "scheme": str, "nbytes": "int64",
}  # fmt: skip


def sensitivity(job: SensitivityJob, schemes: list[Scheme]) -> pd.DataFrame:
    """A row for each tensor and scheme, the most harmful first."""
    graph, metric = job.graph, job.metric
    reasons = weight_choices(job, schemes)
    to_teach = [choice for choice in reasons if is_compensated(choice.scheme)]
    measuring, teaching = job.split(bool(to_teach))
    perfect = perfect_value(job, bool(to_teach))
    grids = _grids(job) if job.is_integer else {}
    for key, (dtype, _, _) in grids.items():
        scheme = Scheme(dtype.name, granularity="tensor", symmetric=dtype.bits > 8)
        reasons[TensorScheme(key, scheme)] = ""
    if not reasons:
        raise UnsupportedError(f"{graph.name} has no tensor that these schemes apply to")
    compensated = compensate_weights(
        graph, to_teach, teaching, job.target, job.signature, job.executor
    )
    is_dynamic = job.activations == "dynamic"
    given = TrialInputs(measuring, job.signature, job.target, is_dynamic, compensated, grids)
    effects = sweep(graph, given, metric, list(reasons), job.executor)
    scale = LossScale.of(perfect, (effect.score.value for effect in effects))
    ranked = sorted(
        zip(reasons.items(), effects, strict=True),
        key=lambda pair: (-scale.loss(pair[1].score.value), pair[1].score.sqnr),
    )
    scores = dict.fromkeys([metric.name, "sqnr"], "float64")
    rows = (
        (
            *key,
            printable(graph.tensor(key).name),
            "activation" if key in grids else "weight",
            str(scheme),
            nbytes,
            *(score.value, score.sqnr)[: len(scores)],
            "; ".join(filter(None, (reason, note))),
        )
        for ((key, scheme), reason), (score, nbytes, note) in ranked
    )
    return typed_frame(rows, _COLUMNS | scores | {"note": str})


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


def _grids(job: SensitivityJob) -> dict[Key, TensorGrid]:
    dtype, target = DTYPES[str(job.activations)], TARGETS[job.target]
    return {
        key: TensorGrid.of_range(ends.low, ends.high, dtype, target)
        for key, ends in read_ranges(job.graph, job.ranges).items()
        if _varies(job, key)
    }


def _varies(job: SensitivityJob, key: Key) -> bool:
    """Whether this is a true activation, and not a constant that an operator decodes."""
    subgraph = job.graph.subgraphs[key[0]]
    at = subgraph.producers.get(key[1])
    sources = [] if at is None else filter(subgraph.has, subgraph.operators[at].inputs)
    return at is None or not all(subgraph.tensors[index].is_constant for index in sources)
