"""The working copy on the chosen device: its cost, and what lint finds."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import pandas as pd

from tensorlab._core.dtypes import Array
from tensorlab._targets import TARGETS
from tensorlab._widgets.code import call

if TYPE_CHECKING:
    from tensorlab._widgets.state import InspectorState

PLACES = ("npu", "cpu", "fallback", "wrong", "none")
"""Where an operator runs, from the best to the worst. `fallback` is the CPU beside an NPU."""


class Deploying:
    def __init__(self, state: "InspectorState") -> None:
        self._state = state
        self._about: object = None
        self._tables: dict[str, pd.DataFrame] = {}

    def cost(self) -> pd.DataFrame:
        return self._table("cost", self._state.model.cost)

    def lint(self) -> pd.DataFrame:
        return self._table("lint", self._state.model.lint)

    def places(self) -> Array:
        """For each row of `cost`, a position in `PLACES`."""
        table = self.cost()
        names = table["runs_on"].mask(table["reason"].str.startswith("silently wrong"), "wrong")
        if TARGETS[table.attrs["target"]].npu:
            names = names.replace("cpu", "fallback")
        return names.map(PLACES.index).to_numpy("uint8")

    def _current_tables(self) -> dict[str, pd.DataFrame]:
        if (about := (self._state.history.current, self._state.editing.target)) != self._about:
            self._about, self._tables = about, {}
        return self._tables

    def _table(self, name: str, method: Callable[..., pd.DataFrame]) -> pd.DataFrame:
        if name not in (tables := self._current_tables()):
            current, target = self._state.history.current, self._state.editing.target
            tables[name] = method(target=target)
            self._state.note_look(call(f"{current.variable}.{name}", target=target), current)
        return tables[name]
