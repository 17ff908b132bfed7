"""A model's tensors and operators as DataFrames that every export takes whole."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from tensorlab._compute.garbage import collector_paused
from tensorlab._core.dims import layout_name
from tensorlab._core.graph import Change, Graph, Key, Operator
from tensorlab._formats.constants import fault_of
from tensorlab._formats.custom_options import decode_custom_options
from tensorlab._ops.inference import dims_of, final_uses, role_of

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_LONGEST_OPTION = 1000
_LARGEST_SIZE = (1 << 63) - 1

_TENSOR_COLUMNS = {
    "subgraph": "int64", "id": "int64", "name": str, "dtype": str, "shape": object, "layout": str,
    "role": str, "constant": bool, "nbytes": "int64", "note": str,
}  # fmt: skip
_OPERATOR_COLUMNS = {
    "subgraph": "int64", "id": "int64", "type": str, "inputs": object, "outputs": object,
    "options": str, "version": "int64",
}  # fmt: skip


def printable(text: str) -> str:
    """Text from a model with the control characters that spreadsheets refuse spelled out."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


@collector_paused()
def typed_frame(rows: Iterable[Sequence[Any]], columns: Mapping[str, Any]) -> pd.DataFrame:
    """A frame whose columns have these names and types even when it has no rows."""
    cells = list(zip(*rows, strict=True)) or [()] * len(columns)
    typed = zip(columns.items(), cells, strict=True)
    return pd.DataFrame({name: pd.Series(column, dtype=dtype) for (name, dtype), column in typed})


def operator_at(graph: Graph, key: Key) -> str:
    """The type of the operator that writes a tensor, or else of the first that puts it to work."""
    subgraph = graph.subgraphs[key[0]]
    at = subgraph.producers.get(key[1])
    if at is None:
        uses = final_uses(subgraph, key[1], frozenset({"QUANTIZE", "DEQUANTIZE", "DENSIFY"}))
        at = min((use.operator for use in uses), default=None)
    return "" if at is None else printable(subgraph.operators[at].label)


def tensor_table(graph: Graph) -> pd.DataFrame:
    rows = (
        (
            *key,
            printable(tensor.name),
            tensor.dtype.name,
            tensor.shape,
            layout_name(dims_of(graph, key)),
            role_of(graph, key),
            tensor.is_constant,
            min(tensor.nbytes, _LARGEST_SIZE),
            fault_of(graph, key) or "",
        )
        for key, tensor in graph.tensors()
    )
    return typed_frame(rows, _TENSOR_COLUMNS)


def operator_table(graph: Graph) -> pd.DataFrame:
    rows = (
        (number, at, printable(op.label), op.inputs, op.outputs, options_text(op), op.version)
        for number, subgraph in enumerate(graph.subgraphs)
        for at, op in enumerate(subgraph.operators)
    )
    return typed_frame(rows, _OPERATOR_COLUMNS)


def options_text(op: Operator) -> str:
    """An operator's options, builtin or custom, as strict JSON."""
    options = dict(op.options or {})
    if op.custom_options:
        options |= decode_custom_options(op.custom_options)
    if attributes := options.get("composite_attributes"):
        options["composite_attributes"] = decode_custom_options(bytes(attributes))
    return json.dumps(_fit_for_a_cell(options))


def _fit_for_a_cell(value: Any) -> Any:
    """A custom option can hold a whole vocabulary, and a spreadsheet cell 32,767 characters."""
    if isinstance(value, dict):
        return {name: _fit_for_a_cell(item) for name, item in value.items()}
    if isinstance(value, str) and len(value) > _LONGEST_OPTION:
        return f"{value[:_LONGEST_OPTION]}... ({len(value):,} characters)"
    if isinstance(value, list | tuple):
        shown = [_fit_for_a_cell(item) for item in value[:_LONGEST_OPTION]]
        return shown if len(value) <= _LONGEST_OPTION else [*shown, f"... ({len(value):,} items)"]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def change_table(changes: Iterable[Change]) -> pd.DataFrame:
    frame = pd.DataFrame(list(changes), columns=list(Change._fields))
    return frame.astype({"subgraph": "int64", "id": "int64"})
