"""The table of statistics: a row for each tensor, or for each of its channels."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tensorlab._analysis.extremes import remeasure_extremes
from tensorlab._analysis.summaries import FIELDS, StatsRequest, summarize
from tensorlab._analysis.tables import printable
from tensorlab._compute.garbage import collector_paused
from tensorlab._core.data import TensorData
from tensorlab._core.dims import Dims, layout_name
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import FormatError, check_choice
from tensorlab._core.graph import Graph, Key, Role, Tensor
from tensorlab._core.quantization import Quantization
from tensorlab._formats import constants
from tensorlab._ops.inference import dims_of, role_of

_LABELS: dict[str, Any] = {
    "subgraph": "int64", "id": "int64", "name": str, "dtype": str, "shape": object, "layout": str,
    "role": str, "nbytes": "int64", "count": "int64", "granularity": str, "note": str,
}  # fmt: skip
_NOTHING = StatsRequest(TensorData.of(np.empty(0)))


class _Measured(NamedTuple):
    key: Key
    role: Role
    dims: Dims
    nbytes: int
    tensor: TensorData | Tensor
    """The bare record where the values cannot be read; `fault` then says why."""
    fault: str | None = None

    @property
    def note(self) -> str:
        if self.fault:
            return printable(f"damaged: {self.fault}")
        dtype = self.tensor.dtype
        return "" if dtype.is_numeric else f"{dtype} values are not real numbers"


@collector_paused()
def model_stats(graph: Graph, by: str | None = None) -> pd.DataFrame:
    """Statistics of every constant. A damaged one is a row with a note."""
    return _frame((_constant(graph, key) for key, _ in graph.constants()), by)


def stats_frame(
    items: Iterable[tuple[Key, Role, TensorData]], by: str | None = None
) -> pd.DataFrame:
    """Statistics of any tensors that have a place in a model, such as activations."""
    entries = (
        _Measured(key, role, data.dims, data.dtype.nbytes(data.count), data)
        for key, role, data in items
    )
    return _frame(entries, by)


def tensor_stats(data: TensorData, by: str | None = None) -> pd.DataFrame:
    """Statistics of a tensor on its own."""
    return stats_frame([((0, 0), "constant", data)], by).drop(columns=["subgraph", "id", "role"])


def _constant(graph: Graph, key: Key) -> _Measured:
    tensor = graph.tensor(key)
    try:
        data = constants.load(graph, key)
    except FormatError as error:
        fault = constants.fault_of(graph, key) or str(error)
        return _Measured(
            key, role_of(graph, key), dims_of(graph, key), tensor.nbytes, tensor, fault
        )
    return _Measured(key, role_of(graph, key), data.dims, tensor.nbytes, data)


def _frame(source: Iterable[_Measured], by: str | None) -> pd.DataFrame:
    if by is not None:
        check_choice("grouping", by, ["channel"])
    entries = list(source)
    requests = [_request(entry, by) for entry in entries]
    sizes = np.array([request.rows for request in requests], np.int64)
    starts, owner = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(entries)), sizes)
    columns = _label_columns(entries)
    if by is not None:
        columns = {name: column.take(owner) for name, column in columns.items()}
    scales = np.full((len(owner), 2), np.nan)
    for request, start in zip(requests, starts.tolist(), strict=True):
        if quantization := request.data.quantization:
            _fill_scale_ranges(quantization, request.axis, scales[start : start + request.rows])

    granularity, note = columns.pop("granularity"), columns.pop("note")
    shares = {name: columns.pop(name) // sizes[owner] for name in ("nbytes", "count")}
    if by is not None:
        columns["channel"] = np.arange(len(owner)) - starts[owner]
    columns |= shares | _measures(summarize(requests), missing=np.asarray(note != ""))
    remeasure_extremes(requests, columns)
    columns |= {"granularity": granularity, "scale_min": scales[:, 0], "scale_max": scales[:, 1]}
    return pd.DataFrame(columns | {"note": note}, copy=False)


def _request(entry: _Measured, by: str | None) -> StatsRequest:
    data = entry.tensor
    if not isinstance(data, TensorData) or not data.dtype.is_numeric or not data.count:
        return _NOTHING
    return StatsRequest(data, data.channel_axis if by else None)


def _label_columns(entries: list[_Measured]) -> dict[str, Any]:
    """As arrays: joining Series would take longer than measuring a small model."""
    cells = list(zip(*map(_labels, entries), strict=True)) or [()] * len(_LABELS)
    return {
        name: pd.Series(column, dtype=str).array if dtype is str else np.fromiter(column, dtype)
        for (name, dtype), column in zip(_LABELS.items(), cells, strict=True)
    }


def _labels(entry: _Measured) -> tuple[object, ...]:
    tensor = entry.tensor
    quantization = tensor.quantization if isinstance(tensor, TensorData) else None
    return (
        *entry.key,
        printable(tensor.name),
        tensor.dtype.name,
        tensor.shape,
        printable(layout_name(entry.dims)),
        entry.role,
        entry.nbytes,
        0 if entry.fault else tensor.count,
        "" if quantization is None else quantization.granularity,
        entry.note,
    )


def _measures(totals: Array, missing: Array) -> dict[str, Any]:
    field = dict(zip(FIELDS, totals.T, strict=True))
    finite = field["finite"]
    field["std"] = np.sqrt(np.maximum(field["spread"], 0) / np.maximum(finite, 1))
    moments = {
        name: np.where(finite > 0, field[name] + 0.0, np.nan)  # adding zero turns -0.0 into 0.0
        for name in ("min", "max", "mean", "std")
    }
    counts = {
        name: pd.arrays.IntegerArray(field[name].astype(np.int64), missing.copy())
        for name in ("zeros", "nans", "infs")
    }
    return moments | counts


def _fill_scale_ranges(quantization: Quantization, axis: int | None, ranges: Array) -> None:
    """The least and the greatest scale of each of a request's rows."""
    scale, blocks = quantization.scale, quantization.block_shape
    if axis is not None and blocks is not None:
        table = np.moveaxis(scale, axis, 0).reshape(scale.shape[axis], -1)
        block_of_row = np.arange(len(ranges)) // blocks[axis]
        ranges[:] = np.stack([table.min(1), table.max(1)], 1)[block_of_row]
    elif axis is not None and axis == quantization.axis:
        ranges[:] = scale[:, None]
    else:
        ranges[:] = scale.min(), scale.max()
