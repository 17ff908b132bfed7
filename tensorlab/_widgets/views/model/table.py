"""Every tensor of the model, of which only the rows in sight are sent."""

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.state import InspectorState
from tensorlab._widgets.views.base import Frame, View

_MOST_ROWS = 120


class TableView(View[InspectorState]):
    module = "model/table"
    topics = ("model", "filter", "selection")

    def __init__(self, state: InspectorState) -> None:
        super().__init__(state)
        self._sort = "id", False
        self._first, self._count = 0, 24
        self._followed: object = None  # the selection and the order that were last scrolled to
        self._ordered: tuple[object, Array] = None, np.empty(0, int)

    def frame(self, exact: bool) -> Frame:
        listing = self.state.listing
        if exact:
            listing.measure()
        order = self._order()
        if not len(order):
            raise NothingToShowError(
                "No tensor passes the filter. Shorten the search, or clear it."
            )
        selected = self._selected_row(order)
        scroll_to = self._follow(selected, len(order))
        return {
            "draft": not listing.is_measured,
            "total": len(order),
            "unfiltered": len(listing.keys),
            "subgraphs": len(listing.graph.subgraphs),
            "sort": self._sort,
            "first": self._first,
            "rows": [listing.row(at) for at in order[self._first : self._first + self._count]],
            "selected": selected,
            "scroll_to": scroll_to,
        }

    def on_window(self, first: int, count: int) -> None:
        self._first, self._count = max(first, 0), min(count, _MOST_ROWS)
        self.refresh()

    def on_sort(self, by: str, descending: bool) -> None:
        self._sort = by, descending
        self.refresh()

    def on_select(self, row: int) -> None:
        order = self._order()
        if 0 <= row < len(order):
            self.state.select(self.state.listing.keys[order[row]])

    def _order(self) -> Array:
        listing = self.state.listing
        identity = listing, self.state.filter, self._sort
        if identity != self._ordered[0]:
            rows = listing.matching(self.state.filter)
            self._ordered = identity, listing.ordered(rows, *self._sort)
        return self._ordered[1]

    def _selected_row(self, order: Array) -> int | None:
        if self.state.selected is None:
            return None
        found = np.flatnonzero(order == self.state.listing.position(self.state.selected))
        return int(found[0]) if found.size else None

    def _follow(self, selected: int | None, total: int) -> int | None:
        """The row to bring into sight: the top of a new order, or a new selection."""
        before, now = self._followed, (self.state.selected, (self.state.filter, self._sort))
        self._followed = now
        is_reordered = isinstance(before, tuple) and before[1] != now[1]
        row = 0 if is_reordered else None if before == now else selected
        if row is not None and not self._first <= row < self._first + self._count:
            self._first = row - self._count // 2
        self._first = max(min(self._first, total - self._count), 0)
        return row
