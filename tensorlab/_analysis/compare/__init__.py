"""The error between two models, or a model and dumps, tensor by tensor.

`topology` and `matching` pair two graphs and `dumps` pairs by name; `alignment` sorts the pairs,
`weights` and `activations` fill in their `metrics`, and `result` and `visq` present them.
"""

import math
from concurrent.futures import Executor
from contextlib import nullcontext
from numbers import Real

import pandas as pd

from tensorlab._analysis.compare.activations import Side, measure_activations
from tensorlab._analysis.compare.alignment import Alignment
from tensorlab._analysis.compare.dumps import Dump
from tensorlab._analysis.compare.explaining import explain_divergence
from tensorlab._analysis.compare.result import result_frame
from tensorlab._analysis.compare.samples import sample_stream
from tensorlab._analysis.compare.visq import METRICS, visq_text
from tensorlab._analysis.compare.weights import measure_weights
from tensorlab._core.errors import ArgumentError, check_choice
from tensorlab._formats.files import PathLike, atomic_write
from tensorlab._runtime.samples import sample_count
from tensorlab._runtime.session import check_kernels
from tensorlab._targets import TARGETS


def compare(
    a: Side,
    b: Side,
    data: object = None,
    *,
    signature: str | None = None,
    kernels: str | None = None,
    tolerance: float | None = None,
    visq: PathLike | None = None,
    visq_metric: str = "MPEIR",
    executor: Executor | None = None,
) -> pd.DataFrame:
    metric = check_choice("visq_metric", str(visq_metric).upper(), METRICS)
    check_kernels(kernels)
    aligned = Alignment.of(a, b, signature)
    _check_tolerance(aligned, tolerance)
    if any(isinstance(side, Dump) and side.is_exact for side in (a, b)) and aligned.lead.entry:
        kernels = kernels or TARGETS[aligned.lead.entry.graph.target].kernels or "reference"
        tolerance = tolerance or 0
    check_overlap(aligned, will_run=data is not None or aligned.has_dump)
    stream = sample_stream(aligned, data)
    if dumped := list(stream) if aligned.has_dump and stream is not None else []:
        stream = iter(dumped)
    if visq is not None and stream is None:
        raise ArgumentError("visq's file holds the errors of activations: pass `data` too")
    # The file is opened first, so that a wrong path does not cost a long run.
    with nullcontext() if visq is None else atomic_write(visq) as file:
        # Activations come first: they are what a wrong argument makes fail.
        measured = {}
        if stream is not None and aligned.computed:
            job = aligned.job(kernels)
            measured = measure_activations(job, a, b, stream, sample_count(data), executor)
        measured |= measure_weights(aligned, executor)
        if file:
            named = {aligned.a.tensor(p.a).name: measured[p] for p in aligned.computed}
            file.write(visq_text(a.name, named, metric).encode())
    frame = result_frame(aligned, measured, ran=stream is not None, tolerance=tolerance)
    if dumped:
        explain_divergence(frame, aligned, dumped[0], kernels)
    return frame


def _check_tolerance(aligned: Alignment, tolerance: object) -> None:
    if tolerance is None:
        return
    if not aligned.has_dump:
        raise ArgumentError("tolerance says when a dump diverges, but both sides are models")
    if not isinstance(tolerance, Real) or not 0 <= float(tolerance) < math.inf:
        raise ArgumentError(f"tolerance must be a number of 0 or more, not {tolerance!r}")


def check_overlap(aligned: Alignment, *, will_run: bool) -> None:
    """Inputs and sizes match by chance, so they alone do not count."""

    def any_of(*kinds: str) -> bool:
        pairs = [*aligned.stored, *aligned.computed]
        return any(aligned.lead.kind(aligned.lead_key(pair)) in kinds for pair in pairs)

    if any_of("weight") or (will_run and any_of("activation", "output")):
        return
    names = f"{aligned.a.side.name} and {aligned.b.side.name}"
    if aligned.has_dump:
        raise ArgumentError(
            f"nothing matches between {names}: name each dumped file after its tensor"
        )
    if any_of("activation", "output"):
        raise ArgumentError(f"no weights match between {names}: pass `data` to compare activations")
    raise ArgumentError(f"nothing matches between {names}: are they versions of the same model?")
