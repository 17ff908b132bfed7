"""Comparing two models, or a model and dumps."""

import os
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from tensorlab._api.model import Model
from tensorlab._api.trace import Trace
from tensorlab._core.errors import ArgumentTypeError
from tensorlab._core.graph import Graph
from tensorlab._formats.c_arrays import has_c_suffix
from tensorlab._formats.dumps.payload import head
from tensorlab._formats.files import PathLike, as_path
from tensorlab._formats.flatbuffer.identify import format_in
from tensorlab._formats.flatbuffer.reader import read_blob, read_model
from tensorlab._formats.sources import open_source
from tensorlab._ops.entry import entry_of

if TYPE_CHECKING:
    from tensorlab._analysis.compare.activations import Side


def compare(
    a: Model | Trace | PathLike,
    b: Model | Trace | PathLike,
    data: object = None,
    *,
    signature: str | None = None,
    kernels: str | None = None,
    tolerance: float | None = None,
    visq: PathLike | None = None,
    visq_metric: str = "MPEIR",
    executor: Executor | None = None,
) -> pd.DataFrame:
    """The error of `b` against the reference `a`, a row per tensor, the likeliest culprit first.

    Each side is a model, a model's path, a `Trace`, or a folder or file of dumps. Models are
    matched by structure, so names need not agree; unmatched tensors are listed last. Weights are
    always compared, and activations on `data`. There, `added_sqnr` is the error that a layer
    makes itself and `inherited_sqnr` what it only passes on; `step` is the order of execution.

    With dumps, the first row and `attrs["first_divergence"]` name the first layer whose largest
    error exceeds `tolerance`, a share of the tensor's largest magnitude. The default allows 0.001
    and one quantization step, but raw `.bin` and `.hex` files of codes must match the reference
    kernels exactly; `attrs["cause"]` names a slip that explains them. `signature` and
    `kernels` are as in `Model.run`. `visq` is a path for the JSON of ONE's visq, with
    `visq_metric`: MPEIR, MSE, TAE or SRMSE.

    >>> m = tl.sample()
    >>> small = m.quantize("int8", overrides={"pointwise/weight": "int4/tensor"})
    >>> table = tl.compare(m, small, tl.sample_data()[0][:8])
    >>> table.name_a[0]
    'pointwise'
    """
    from tensorlab._analysis import compare as analysis

    return analysis.compare(
        *_sides(a, b, signature),
        data,
        signature=signature,
        kernels=kernels,
        tolerance=tolerance,
        visq=visq,
        visq_metric=visq_metric,
        executor=executor,
    )


def _sides(a: object, b: object, signature: str | None) -> tuple["Side", "Side"]:
    """Dumps are read last, as the model may have to say what their bytes are."""
    from tensorlab._analysis.compare.firmware import read_dumps

    one, other = _side(a), _side(b)
    models = [side for side in (one, other) if isinstance(side, Graph)]
    entry = entry_of(models[0], signature) if len(models) == 1 else None
    return (
        read_dumps(one, entry) if isinstance(one, Path) else one,
        read_dumps(other, entry) if isinstance(other, Path) else other,
    )


def _side(given: object) -> "Side | Path":
    from tensorlab._analysis.compare.dumps import Dump
    from tensorlab._formats.dumps.read.reader import read_many

    if isinstance(given, Model):
        return given._graph
    if isinstance(given, Trace):
        return Dump.of(f"a trace of {given._graph.name}", given._tensors.items())
    if not isinstance(given, str | os.PathLike):
        kind = type(given).__name__
        raise ArgumentTypeError(
            f"compare takes models, traces, or paths of models or dumps, not {kind}"
        )
    path = as_path(given)
    if path.exists() and not (path.is_file() or path.is_dir()):  # a pipe can be read only once
        blob = open_source(path)
        if format_in(head(blob, 8)):
            return read_blob(blob, path.name)
        return Dump.of(path.name, read_many(blob.tobytes()))
    if not path.is_dir():
        is_model = format_in(head(open_source(path), 8)) or has_c_suffix(path)
        if is_model or path.suffix.lower() in (".circle", ".tflite"):
            return read_model(path)
    return path
