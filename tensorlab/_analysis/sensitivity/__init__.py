"""What quantizing one tensor alone does to a model's output."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from tensorlab._analysis.calibration.ranges import read_ranges
from tensorlab._analysis.gptq import Choice, compensate_weights, settle
from tensorlab._analysis.sensitivity.metrics import Scale, score_sessions
from tensorlab._analysis.sensitivity.study import Study
from tensorlab._analysis.sensitivity.sweep import Bench, sweep
from tensorlab._analysis.tables import printable, typed_frame
from tensorlab._core.dtypes import DTYPES
from tensorlab._core.errors import ArgumentError, UnsupportedError
from tensorlab._core.graph import Key
from tensorlab._core.quantization import Quantization
from tensorlab._core.schemes import Scheme
from tensorlab._numerics.gptq import is_compensated
from tensorlab._passes.integer.targets import RULES_OF
from tensorlab._runtime.session import Session
from tensorlab._runtime.trials import Grid

_COLUMNS = {
    "subgraph": "int64", "id": "int64", "name": str, "kind": str, "scheme": str, "nbytes": "int64",
}  # fmt: skip


def sensitivity(study: Study, schemes: list[Scheme]) -> pd.DataFrame:
    """A row for each tensor and scheme, the most harmful first."""
    graph, metric = study.graph, study.metric
    reasons = weight_choices(study, schemes)
    to_teach = [choice for choice in reasons if is_compensated(choice.scheme)]
    measuring, teaching = study.split(bool(to_teach))
    perfect = perfect_value(study, bool(to_teach))
    grids = _grids(study) if study.is_integer else {}
    for key, (dtype, _) in grids.items():
        scheme = Scheme(dtype.name, granularity="tensor", symmetric=dtype.bits > 8)
        reasons[Choice(key, scheme)] = ""
    if not reasons:
        raise UnsupportedError(f"{graph.name} has no tensor that these schemes apply to")
    compensated = compensate_weights(
        graph, to_teach, teaching, study.target, study.signature, study.executor
    )
    is_dynamic = study.activations == "dynamic"
    bench = Bench(measuring, study.signature, study.target, is_dynamic, compensated, grids)
    effects = sweep(graph, bench, metric, list(reasons), study.executor)
    scale = Scale.of(perfect, (effect.score.value for effect in effects))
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


def perfect_value(study: Study, has_gptq: bool) -> float:
    """What the metric says of the float model itself."""
    metric = study.metric
    if not metric.is_users:
        return np.inf if metric.name == "sqnr" else 0.0
    with Session(study.graph, None, study.signature) as session, np.errstate(divide="ignore"):
        value = score_sessions(metric, [session], study.split(has_gptq)[0]).value
    if np.isnan(value):
        raise ArgumentError(f"the metric {metric.name!r} gives NaN even for the float model")
    return value


def weight_choices(study: Study, schemes: Iterable[Scheme]) -> dict[Choice, str]:
    """Each weight with each scheme as `quantize` would give it, and why if that is another."""
    found: dict[Choice, str] = {}
    for key in study.weights:
        for asked in schemes:
            scheme, reason = settle(study.graph, Choice(key, asked), study.signature)
            if scheme == asked:
                found[Choice(key, asked)] = ""
            elif scheme is not None:
                found.setdefault(Choice(key, scheme), f"in place of {asked}, as {reason}")
    return found


def _grids(study: Study) -> dict[Key, Grid]:
    dtype, rules = DTYPES[str(study.activations)], RULES_OF[study.target]
    ranges = read_ranges(study.graph, study.ranges)
    grids = {key: rules.grid(ends, dtype) for key, ends in ranges.items() if _varies(study, key)}
    return {k: (dtype, Quantization(g.scale, zero_point=g.zero_point)) for k, g in grids.items()}


def _varies(study: Study, key: Key) -> bool:
    """Whether this is a true activation, and not a constant that an operator decodes."""
    subgraph = study.graph.subgraphs[key[0]]
    at = subgraph.producers.get(key[1])
    sources = [] if at is None else filter(subgraph.has, subgraph.operators[at].inputs)
    return at is None or not all(subgraph.tensors[index].is_constant for index in sources)
