"""What the working copy costs on the chosen device, and what stands in its way there."""

from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from tensorlab._core.graph import Key
from tensorlab._render.descriptions import operator_of
from tensorlab._render.names import short_name
from tensorlab._targets import TARGETS
from tensorlab._widgets.deploying import PLACES
from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.views.base import Frame
from tensorlab._widgets.views.findings import lint_frame
from tensorlab._widgets.views.path.step import PathView

_MOST_OBSTACLES, _MOST_OF_A_KIND = 50, 3


class DeviceView(PathView):
    module = "path/device"
    topics = ("model", "choices", "selection")

    _costs: tuple[pd.DataFrame | None, Frame] = None, {}
    _lint: Frame | None = None

    def frame(self, exact: bool) -> Frame:
        state, table = self.state, self.state.deploying.cost()
        if table.empty:
            raise NothingToShowError("This model has no operators.")
        if self._costs[0] is not table:
            self._costs, self._lint = (table, self._cost_frame(table)), None
        if exact and self._lint is None:  # it reads weights, so the rest is drawn first
            self._lint = lint_frame(state.graph, state.deploying.lint(), _MOST_OF_A_KIND)
        key, rows = state.selected, np.empty(0, np.intp)
        if key and (at := operator_of(state.graph, key)) is not None:
            rows = np.flatnonzero(
                (table["subgraph"].to_numpy() == key[0]) & (table["id"].to_numpy() == at)
            )
        return {
            **self._costs[1],
            "draft": self._lint is None,
            "lint": self._lint,
            "selected": rows[0] if rows.size else None,
        }

    def _cost_frame(self, table: pd.DataFrame) -> Frame:
        target, places = TARGETS[table.attrs["target"]], self.state.deploying.places()
        hindered = table.assign(place=places)[places > PLACES.index("cpu")]
        groups = hindered.groupby(["place", "type", "reason"], sort=False).groups
        obstacles = [
            {"place": places[rows[0]], "count": len(rows), "mark": rows[0]}
            | {column: table[column][rows[0]] for column in ("type", "reason")}
            for rows in groups.values()
        ]
        return {
            **{str(name): total for name, total in table.attrs.items()},
            "title": target.title,
            "format": target.format,
            "has_arena": target.micro,
            "has_npu": target.npu is not None,
            "count": len(table),
            "places": places,
            "each_macs": table["macs"].to_numpy(float),
            "live_bytes": table["live_bytes"].to_numpy(float),
            "obstacles": sorted(obstacles, key=itemgetter("place"), reverse=True)[:_MOST_OBSTACLES],
        }

    def on_select(self, mark: int) -> None:
        if key := self._output(mark):
            self.state.select(key)

    def on_describe(self, mark: int) -> dict[Any, Any]:
        row, key = self.state.deploying.cost().iloc[mark], self._output(mark)
        output = key and short_name(self.state.graph, key)
        return {**row, "name": f"{row['type']} #{row['id']}", "output": output, "mark": mark}

    def _output(self, mark: int) -> Key | None:
        number, at = self.state.deploying.cost()[["subgraph", "id"]].to_numpy()[mark].tolist()
        subgraph = self.state.graph.subgraphs[number]
        return next(((number, i) for i in subgraph.operators[at].outputs if subgraph.has(i)), None)
