"""The table of a model's tensors: filtered and sorted here, and handed out a few rows at a time."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tensorlab._analysis.stats import stats_frame
from tensorlab._core.dims import layout_name
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Graph, Key
from tensorlab._formats import constants
from tensorlab._ops.inference import dims_of, role_of
from tensorlab._render.histograms import sparkline
from tensorlab._render.names import short_name
from tensorlab._render.search import Query

MEASURES = ("min", "max", "mean", "std", "zeros", "nans", "infs")

Row = dict[str, Any]


@dataclass(frozen=True)
class Filter:
    text: str = ""
    """See `Query`."""
    dtype: str = ""
    role: str = ""

    @cached_property
    def query(self) -> Query:
        return Query(self.text)


class Listing:
    """One model's rows. Statistics come later, and are inherited for unchanged tensors."""

    def __init__(self, graph: Graph, earlier: "Listing | None" = None) -> None:
        self.graph = graph
        self.keys = [key for key, _ in graph.tensors()]
        tensors = [graph.tensor(key) for key in self.keys]
        self.columns: dict[str, Array] = {
            "id": np.arange(len(tensors)),
            "name": np.array([tensor.name.casefold() for tensor in tensors], object),
            "dtype": np.array([tensor.dtype.name for tensor in tensors], object),
            "role": np.array([role_of(graph, key) for key in self.keys], object),
            "shape": np.array([tensor.count for tensor in tensors], float),
            "nbytes": np.array([tensor.nbytes for tensor in tensors], float),
        }
        self.is_measured = False
        self._summaries: dict[Key, Row] = {}
        self._sparklines: dict[Key, list[int]] = {}
        self._ranks: dict[str, Array] = {}
        if earlier is not None:
            self._inherit(earlier)

    def measure(self) -> None:
        """Read the constants that have no statistics yet."""
        if self.is_measured:
            return
        graph = self.graph
        wanted = [key for key, _ in graph.constants() if key not in self._summaries]
        wanted = [key for key in wanted if self._is_readable(key)]
        frame = stats_frame((key, "constant", constants.load(graph, key)) for key in wanted)
        measures = frame[list(MEASURES)].astype(float).to_dict("records")
        self._summaries.update(zip(wanted, measures, strict=True))  # type: ignore[arg-type]
        for name in MEASURES:
            column = [self._summaries.get(key, {}).get(name, np.nan) for key in self.keys]
            self.columns[name] = np.array(column, float)
        self.columns["zeros"] /= np.maximum(self.columns["shape"], 1)
        self.is_measured = True

    def position(self, key: Key) -> int:
        return bisect_left(self.keys, key)

    def summary(self, key: Key) -> Row | None:
        return self._summaries.get(key)

    def choices(self, column: str) -> list[str]:
        return sorted(set(self.columns[column]))

    def matching(self, wanted: Filter) -> Array:
        """The positions of the rows that pass a filter."""
        kept = np.ones(len(self.keys), bool)
        for column, value in (("dtype", wanted.dtype), ("role", wanted.role)):
            if value:
                kept &= self.columns[column] == value
        if wanted.text.strip():
            kept &= np.array([self._is_found(key, wanted) for key in self.keys], bool)
        return np.flatnonzero(kept)

    def passes(self, key: Key, wanted: Filter) -> bool:
        dtype, role = (self.columns[name][self.position(key)] for name in ("dtype", "role"))
        return (
            wanted.dtype in ("", dtype)
            and wanted.role in ("", role)
            and self._is_found(key, wanted)
        )

    def _is_found(self, key: Key, wanted: Filter) -> bool:
        return wanted.query.accepts(self.graph.subgraphs[key[0]], key[1])

    def ordered(self, rows: Array, by: str, descending: bool) -> Array:
        """Rows by a column, with blanks last and ties in the model's order."""
        if by in MEASURES:
            self.measure()
        if by not in self._ranks:
            column = self.columns[by]
            self._ranks[by] = _natural_ranks(column) if column.dtype == object else column
        ranks = self._ranks[by][rows]
        return rows[np.argsort(-ranks if descending else ranks, kind="stable")]

    def row(self, position: int) -> Row:
        key = self.keys[position]
        tensor = self.graph.tensor(key)
        return {
            "key": key,
            "name": tensor.name,
            "label": tensor.name and short_name(self.graph, key),
            "dtype": tensor.dtype.name,
            "shape": tensor.shape,
            "layout": layout_name(dims_of(self.graph, key)),
            "role": self.columns["role"][position],
            "nbytes": tensor.nbytes,
            "count": tensor.count,
            "constant": tensor.is_constant,
            "fault": constants.fault_of(self.graph, key),
            "spark": self._sparkline(key),
            **self._summaries.get(key, {}),
        }

    def _sparkline(self, key: Key) -> list[int]:
        if key not in self._sparklines:
            readable = self.graph.tensor(key).is_constant and self._is_readable(key)
            self._sparklines[key] = sparkline(constants.load(self.graph, key)) if readable else []
        return self._sparklines[key]

    def _is_readable(self, key: Key) -> bool:
        return self.graph.tensor(key).dtype.is_numeric and not constants.fault_of(self.graph, key)

    def _inherit(self, earlier: "Listing") -> None:
        before = dict(earlier.graph.constants())
        same = {key for key, tensor in self.graph.constants() if before.get(key) is tensor}
        self._summaries = {key: row for key, row in earlier._summaries.items() if key in same}
        self._sparklines = {key: bars for key, bars in earlier._sparklines.items() if key in same}


def _natural_ranks(texts: Array) -> Array:
    """Ranks that put `layer2` before `layer10`."""
    padded = pd.Series(texts, dtype=object).str.replace(
        r"\d+", lambda n: n[0].zfill(12), regex=True
    )
    return pd.factorize(padded, sort=True)[0]
