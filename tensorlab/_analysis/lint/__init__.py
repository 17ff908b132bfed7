"""Checking a model's structure and quantization under a target's rules, without running it."""

from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd

from tensorlab._analysis.lint.checks import CHECKS, SEVERITIES
from tensorlab._analysis.lint.measures import measure_all
from tensorlab._analysis.lint.subject import Subject
from tensorlab._analysis.tables import printable, typed_frame
from tensorlab._compute.garbage import collector_paused
from tensorlab._core.graph import Graph, Tensor
from tensorlab._formats.constants import fault_of
from tensorlab._targets import TARGETS, choose_target

_COLUMNS = {
    "severity": str, "code": str, "subgraph": "int64", "id": "Int64", "name": str,
    "message": str, "fix": str,
}  # fmt: skip


@collector_paused()
def lint(
    graph: Graph, target: str | None = None, *, executor: Executor | None = None
) -> pd.DataFrame:
    """A row for each finding, errors first. `id` is missing where no tensor is at fault."""
    chosen = TARGETS[choose_target(target, graph.target)]
    faults = {key: fault for key, _ in graph.tensors() if (fault := fault_of(graph, key))}
    keys = [key for key, tensor in graph.constants() if key not in faults and _has_reals(tensor)]
    measures = measure_all(graph, keys, executor)
    subjects = (Subject(graph, n, chosen, faults, measures) for n in range(len(graph.subgraphs)))
    with np.errstate(all="ignore"):  # the scales under test can be anything
        rows = [row for subject in subjects for row in _rows(subject)]
    if not graph.subgraphs:
        rows = [
            ("error", "index-range", 0, None, "", "The model has no subgraph.", "Export it again.")
        ]
    return typed_frame(sorted(rows, key=lambda row: SEVERITIES.index(row[0])), _COLUMNS)


def _has_reals(tensor: Tensor) -> bool:
    """Floats and codes, as opposed to shapes, indices and strings."""
    return tensor.dtype.kind in ("float", "ggml") or (
        tensor.dtype.kind == "int" and tensor.quant is not None
    )


def _rows(subject: Subject) -> Iterator[tuple[Any, ...]]:
    for check in CHECKS:
        if severity := subject.target.severities.get(check.code, check.severity):
            blamed = set()
            for index, message, fix in check.find(subject):
                if index is None or index not in blamed:  # one finding of a kind for each tensor
                    blamed.add(index)
                    name = "" if index is None else printable(subject.tensors[index].name)
                    texts = printable(message), printable(fix)
                    yield severity, check.code, subject.number, index, name, *texts
