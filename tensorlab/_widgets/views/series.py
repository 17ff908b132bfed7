"""What the charts that run along a model have in common; see `shared/series.js`."""

from typing import Any

import pandas as pd

from tensorlab._core.graph import Key
from tensorlab._render.names import short_name
from tensorlab._widgets.state import InspectorState
from tensorlab._widgets.views.base import Frame, View

_MOST_LABELS = 40


class SeriesView(View[InspectorState]):
    topics = ("measurements", "selection")

    def rows(self) -> pd.DataFrame:
        """A row per mark, with the working copy's `subgraph`, `id` and `name`."""
        raise NotImplementedError

    def series_frame(self, rows: pd.DataFrame, *columns: str) -> Frame:
        keys = self._keys(rows)
        return {
            "count": len(rows),
            "labels": [short_name(self.state.graph, key) for key in keys]
            if len(rows) <= _MOST_LABELS
            else None,
            "selected": keys.index(self.state.selected) if self.state.selected in keys else None,
            **{column: rows[column].to_numpy(float, na_value=float("nan")) for column in columns},
        }

    def on_select(self, mark: int) -> None:
        self.state.select(self._keys(self.rows())[mark])

    def on_describe(self, mark: int) -> dict[Any, Any]:
        row = self.rows().iloc[mark].dropna()
        subgraph = self.state.graph.subgraphs[row["subgraph"]]
        producer = subgraph.producers.get(row["id"])
        return {**row, "operator": None if producer is None else subgraph.operators[producer].label}

    @staticmethod
    def _keys(rows: pd.DataFrame) -> list[Key]:
        return list(zip(rows["subgraph"].tolist(), rows["id"].tolist(), strict=True))
