"""The table of statistics: a row for each tensor, or for each of its channels."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tensorlab._analysis.extremes import remeasure_extremes
from tensorlab._analysis.summaries import FIELDS, StatsRequest, summarize
from tensorlab._analysis.tables import printable, typed_frame
from tensorlab._core.data import TensorData
from tensorlab._core.dims import layout_name
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import FormatError, check_choice
from tensorlab._core.graph import Graph, Key, Role, Tensor
from tensorlab._formats import constants
from tensorlab._ops.inference import dims_of, role_of

_LABELS = {
    "subgraph": "int64", "id": "int64", "name": str, "dtype": str, "shape": object, "layout": str,
    "role": str, "nbytes": "int64", "count": "int64", "granularity": str, "note": str,
}  # fmt: skip
_NOTHING = StatsRequest(TensorData.of(np.empty(0)))


class _Measured(NamedTuple):
    key: Key
    role: Role
    layout: str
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


def model_stats(graph: Graph, by: str | None = None) -> pd.DataFrame:
    """Statistics of every constant. A damaged one is a row with a note."""
    return _frame((_constant(graph, key) for key, _ in graph.constants()), by)


def stats_frame(
    items: Iterable[tuple[Key, Role, TensorData]], by: str | None = None
) -> pd.DataFrame:
    """Statistics of any tensors that have a place in a model, such as activations."""
    entries = (
        _Measured(key, role, layout_name(data.dims), data.dtype.nbytes(data.count), data)
        for key, role, data in items
    )
    return _frame(entries, by)


def tensor_stats(data: TensorData, by: str | None = None) -> pd.DataFrame:
    """Statistics of a tensor on its own."""
    return stats_frame([((0, 0), "constant", data)], by).drop(columns=["subgraph", "id", "role"])


def _constant(graph: Graph, key: Key) -> _Measured:
    tensor = graph.tensor(key)
    place = key, role_of(graph, key), layout_name(dims_of(graph, key)), tensor.nbytes
    try:
        return _Measured(*place, constants.load(graph, key))
    except FormatError as error:
        return _Measured(*place, tensor, constants.fault_of(graph, key) or str(error))


def _frame(source: Iterable[_Measured], by: str | None) -> pd.DataFrame:
    if by is not None:
        check_choice("grouping", by, ["channel"])
    entries = list(source)
    requests = [_request(entry, by) for entry in entries]
    sizes = np.array([request.rows for request in requests], np.int64)
    owner = np.repeat(np.arange(len(entries)), sizes)
    labels = typed_frame(map(_labels, entries), _LABELS).take(owner).reset_index(drop=True)
    scales = np.concatenate([np.empty((0, 2)), *map(_scale_ranges, requests)])

    columns: dict[str, Any] = {name: labels[name] for name in _LABELS}
    granularity, note = columns.pop("granularity"), columns.pop("note")
    shares = {name: columns.pop(name) // sizes[owner] for name in ("nbytes", "count")}
    if by is not None:
        columns["channel"] = np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner]
    columns |= shares | _measures(summarize(requests), missing=(note != "").to_numpy())
    remeasure_extremes(requests, columns)
    columns |= {"granularity": granularity, "scale_min": scales[:, 0], "scale_max": scales[:, 1]}
    return pd.DataFrame(columns | {"note": note})


def _request(entry: _Measured, by: str | None) -> StatsRequest:
    data = entry.tensor
    if not isinstance(data, TensorData) or not data.dtype.is_numeric or not data.count:
        return _NOTHING
    return StatsRequest(data, data.channel_axis if by else None)


def _labels(entry: _Measured) -> tuple[object, ...]:
    tensor = entry.tensor
    quantization = tensor.quantization if isinstance(tensor, TensorData) else None
    return (
        *entry.key,
        printable(tensor.name),
        tensor.dtype.name,
        tensor.shape,
        printable(entry.layout),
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


def _scale_ranges(request: StatsRequest) -> Array:
    """The least and the greatest scale of each of a request's rows."""
    quantization, axis = request.data.quantization, request.axis
    ranges = np.full((request.rows, 2), np.nan)
    if quantization is None:
        return ranges
    scale, blocks = quantization.scale, quantization.block_shape
    if axis is not None and blocks is not None:
        table = np.moveaxis(scale, axis, 0).reshape(scale.shape[axis], -1)
        block_of_row = np.arange(request.rows) // blocks[axis]
        ranges[:] = np.stack([table.min(1), table.max(1)], 1)[block_of_row]
    elif axis is not None and axis == quantization.axis:
        ranges[:] = scale[:, None]
    else:
        ranges[:] = scale.min(), scale.max()
    return ranges
