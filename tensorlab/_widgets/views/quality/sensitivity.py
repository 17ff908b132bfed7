"""The weights, ranked by what quantizing each one alone does to the model's output."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from tensorlab._render.names import short_name
from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.state import InspectorState
from tensorlab._widgets.views.base import Frame, View

_MOST_ROWS = 250


class SensitivityView(View[InspectorState]):
    module = "quality/sensitivity"
    topics = ("measurements", "selection")

    def __init__(self, state: InspectorState) -> None:
        super().__init__(state)
        self._scheme: str | None = None
        self._ranked: tuple[object, str | None, Frame] = None, None, {}

    def frame(self, exact: bool) -> Frame:
        state, selected = self.state, self.state.selected
        if (effects := state.planning.effects.result) is None:
            raise NothingToShowError(
                state.sources.lack
                or "Press Measure to rank the weights by what quantizing each does to the output."
            )
        scheme, baseline = self._scheme or self._type_in_use(), state.sources.float_model
        if self._ranked[0] is not effects or self._ranked[1] != scheme:
            ranked = ranking(effects.sensitivity.query("kind == 'weight'"), scheme)
            for row in ranked["rows"]:
                row["label"] = short_name(baseline.graph, row["key"])
            self._ranked = effects, scheme, ranked
        twin = selected and state.counterparts.translate(selected, state.history.current, baseline)
        return {**self._ranked[2], "selected": twin, "basis": effects.basis}

    def _type_in_use(self) -> str | None:
        """That of most of the working copy's weights: its errors are the ones to explain."""
        columns = self.state.listing.columns
        dtypes = Counter(columns["dtype"][columns["role"] == "weight"])
        return str(dtypes.most_common(1)[0][0]) if dtypes else None

    def on_rank(self, scheme: str) -> None:
        self._scheme = scheme
        self.refresh()

    def on_select(self, key: list[int]) -> None:
        self.state.select_in_baseline((key[0], key[1]))


def ranking(measured: pd.DataFrame, scheme: str | None) -> dict[str, Any]:
    """A row per tensor, worst first under a scheme or type; else under the most harmful one.

    Noise powers add up, so each tensor has a share of the whole.
    """
    place = ["subgraph", "id", "name"]
    # A layer that cannot take blocks gets channels. Both go in one column, named after the type.
    dtypes = measured["scheme"].str.partition("/")[0]
    is_tried_twice = measured.assign(dtype=dtypes).duplicated([*place, "dtype"])
    is_mixed = measured.groupby(dtypes)["scheme"].transform("nunique") > 1
    columns = dtypes.where(is_mixed & ~dtypes.isin(dtypes[is_tried_twice]), measured["scheme"])
    table = measured.assign(scheme=columns).pivot_table("sqnr", place, "scheme", "min", sort=False)
    noise = 10 ** (-table.clip(lower=-300) / 10)
    totals = noise.sum().sort_values()
    named = [name for name in totals.index if scheme in (name, name.partition("/")[0])]
    by = str((named or list(totals.index))[-1])
    shares = (noise[by].fillna(0) / (totals[by] or np.inf)).to_numpy()
    labels, cells = table.index.tolist(), table[totals.index].to_numpy().tolist()
    return {
        "schemes": list(totals.index),
        "by": by,
        "total": len(shares),
        "rows": [
            {"key": labels[at][:2], "name": labels[at][2], "share": shares[at], "sqnr": cells[at]}
            for at in np.argsort(-shares, kind="stable")[:_MOST_ROWS]
        ],
    }
