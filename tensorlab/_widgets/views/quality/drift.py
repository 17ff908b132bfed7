"""The error along the graph: what each layer has, and what it adds by itself."""

import pandas as pd

from tensorlab._render.names import short_name
from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.views.base import Frame
from tensorlab._widgets.views.series import SeriesView

_OURS = {"subgraph_b": "subgraph", "id_b": "id", "name_b": "name"}


class DriftView(SeriesView):
    module = "quality/drift"

    def rows(self) -> pd.DataFrame:
        """The activations; without data, the weights."""
        matched = self._comparison().dropna(subset=["id_a", "id_b", "sqnr"])
        computed = matched[~matched["kind"].isin(["weight", "parameter"])]
        rows = computed if len(computed) else matched[matched["kind"] == "weight"]
        if rows.empty:
            raise NothingToShowError("The two models have no weights in common. Add data.")
        ordered = rows.sort_values(["step", "subgraph_b", "id_b"])
        return ordered.rename(columns=_OURS).astype({"subgraph": int, "id": int})

    def frame(self, exact: bool) -> Frame:
        rows = self.rows()
        outputs = rows[rows["kind"] == "output"].astype(object)
        worst = self.state.measurements.worst_layer()
        return {
            "worst": worst and {"label": short_name(self.state.graph, worst[0]), "sqnr": worst[1]},
            "against": self._against,
            "weights_only": bool((rows["kind"] == "weight").all()),
            "output": outputs.sort_values("sqnr").iloc[0].dropna().to_dict()
            if len(outputs)
            else None,
            "unmatched": int(self._comparison()[["id_a", "id_b"]].isna().any(axis=1).sum()),
            **self.series_frame(rows, "sqnr", "added_sqnr"),
        }

    def on_worst(self) -> None:
        if worst := self.state.measurements.worst_layer():
            self.state.select(worst[0])

    @property
    def _against(self) -> str:
        return self.state.counterparts.title_of(self.state.sources.baseline).lower()

    def _comparison(self) -> pd.DataFrame:
        sources = self.state.sources
        if (frame := self.state.measurements.comparison.result) is not None:
            return frame
        if sources.baseline is self.state.history.current:
            raise NothingToShowError(
                "This shows where a quantized model drifts from its float original.\n"
                "Apply a scheme below, or type the float model's path into Reference."
            )
        what = (
            "layer by layer"
            if sources.data
            else "weight by weight. Add data to see activations too"
        )
        raise NothingToShowError(
            f"Press Compare to measure this model against the {self._against}, {what}."
        )
