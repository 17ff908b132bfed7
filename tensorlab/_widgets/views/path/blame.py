"""The causes of the working copy's error, and the evidence for the chosen one."""

from tensorlab._core.graph import Key
from tensorlab._render.names import short_name
from tensorlab._widgets.advice import for_clicks
from tensorlab._widgets.evaluating import Causes
from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.views.base import Frame
from tensorlab._widgets.views.path.step import PathView, records


class BlameView(PathView):
    module = "path/blame"
    topics = ("measurements", "selection")

    _listed: tuple[Causes | None, list[Frame]] = None, []
    _row = 0

    def frame(self, exact: bool) -> Frame:
        state, causes = self.state, self._causes()
        keys = causes.keys
        if self._listed[0] is not causes:
            rows = records(causes.table.head(len(keys)))
            self._listed, self._row = (causes, list(map(self._line, keys, rows))), 0
        if state.selected in keys and keys[self._row] != state.selected:
            self._row = keys.index(state.selected)
        chosen = records(causes.table.iloc[self._row : self._row + 1])
        return {
            "verdict": causes.table.attrs["verdict"],
            "summary": causes.table.attrs["summary"],
            "lacks_reference": state.sources.reference is None
            and state.history.original.types.is_integer,
            "total": len(causes.table),
            "rows": self._listed[1],
            "row": self._row,
            "chosen": {
                "message": chosen[0]["message"],
                "fix": for_clicks(chosen[0]["fix"]),
                "python": chosen[0]["fix"],
                "evidence": causes.evidence[self._row],
            }
            if chosen
            else None,
        }

    def _line(self, key: Key, row: Frame) -> Frame:
        shown = {name: row[name] for name in ("name", "kind", "operator", "cause", "share")}
        return {**shown, "label": short_name(self.state.graph, key)}

    def _causes(self) -> Causes:
        if (causes := self.state.evaluating.causes.result) is None:
            raise NothingToShowError(
                self.state.sources.lack
                or "Press Diagnose to find what causes this model's error, and how to mend it."
            )
        return causes

    def on_row(self, row: int) -> None:
        self._row = row
        self.state.select(self._causes().keys[row])
