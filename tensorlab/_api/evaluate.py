"""Judging models on the user's own data."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any, Literal

import pandas as pd

from tensorlab._api.model import MetricLike, Model
from tensorlab._api.opening import open as open_model
from tensorlab._core.errors import ArgumentError, ArgumentTypeError
from tensorlab._core.graph import Graph
from tensorlab._core.keys import KeyLike
from tensorlab._formats.files import PathLike

ModelLike = Model | PathLike


def evaluate(
    models: ModelLike | Iterable[ModelLike] | Mapping[str, ModelLike],
    data: Any,
    *,
    labels: Any = None,
    metric: MetricLike | None = None,
    by: Literal["model", "output", "sample"] | None = None,
    output: KeyLike | list[KeyLike] | None = None,
    signature: str | None = None,
    kernels: str | None = None,
    executor: Executor | None = None,
) -> pd.DataFrame:
    """A row for each model: its size, its accuracy, and how near its outputs are to the first's.

    `models` is a model or a path, a list of them, or a dict that names them. `agreement` is the
    share of predictions that are the first model's. Each figure has a 95% interval, such as
    `accuracy_low` to `accuracy_high`, and `note` says whether a change in accuracy is only noise.

    `labels` has a class number or name for each sample, or is the path of a table; photos bring
    their own. `metric` adds a column: `"kl"`, or the mean of `f(reference, output)` or of
    `f(reference, output, label)` over the samples. `output` limits which outputs are judged.
    `by="sample"` shows which predictions flipped, and `by="output"` gives each output a row.

    >>> m, (inputs, labels) = tl.sample(), tl.sample_data()
    >>> table = tl.evaluate({"float": m, "int2": m.quantize("int2")}, inputs, labels=labels)
    >>> table.columns[:6].tolist()
    ['model', 'nbytes', 'sqnr', 'cosine', 'agreement', 'accuracy']
    >>> bool(table.accuracy[1] < table.accuracy_low[0])
    True
    """
    from tensorlab._analysis import evaluate as analysis

    return analysis.evaluate(
        _named(models),
        data,
        labels=labels,
        metric=metric,
        by=by,
        output=output,
        signature=signature,
        kernels=kernels,
        executor=executor,
    )


def _named(models: Any) -> dict[str, Graph]:
    if isinstance(models, Mapping):
        named = {str(name): _graph(model) for name, model in models.items()}
    else:
        is_one = isinstance(models, Model | str | bytes) or not isinstance(models, Iterable)
        named = {}
        for number, graph in enumerate(map(_graph, [models] if is_one else models), 1):
            named[f"{graph.name} ({number})" if graph.name in named else graph.name] = graph
    if not named:
        raise ArgumentError("there is no model to evaluate")
    return named


def _graph(model: object) -> Graph:
    if isinstance(model, str | os.PathLike):
        model = open_model(model)
    if not isinstance(model, Model):
        raise ArgumentTypeError(f"evaluate takes models or their paths, not {type(model).__name__}")
    return model._graph
