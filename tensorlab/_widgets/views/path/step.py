"""What the views of the main path have in common."""

from typing import Any

import pandas as pd

from tensorlab._widgets.state import InspectorState
from tensorlab._widgets.views.base import View


class PathView(View[InspectorState]):
    def on_go(self, tab: str) -> None:
        self.state.set_tab(tab)

    def on_choose(self, key: list[int]) -> None:
        self.state.select((key[0], key[1]))


def records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """With None for what is missing."""
    cells = table.astype(object)
    return cells.where(cells.notna(), None).to_dict("records")
