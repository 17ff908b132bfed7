"""The error along the graph: what each layer has, and what it adds by itself."""

import pandas as pd

from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.views.base import Frame
from tensorlab._widgets.views.series import Series

_OURS = {"subgraph_b": "subgraph", "id_b": "id", "name_b": "name"}


class DriftView(Series):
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
        rows, evidence = self.rows(), self.state.evidence
        outputs = rows[rows["kind"] == "output"].astype(object)
        return {
            "against": evidence.title_of(evidence.baseline).lower(),
            "weights_only": bool((rows["kind"] == "weight").all()),
            "output": outputs.sort_values("sqnr").iloc[0].dropna().to_dict()
            if len(outputs)
            else None,
            "unmatched": len(self._comparison())
            - len(self._comparison().dropna(subset=["id_a", "id_b"])),
            **self.series_frame(rows, "sqnr", "added_sqnr"),
        }

    def _comparison(self) -> pd.DataFrame:
        evidence = self.state.evidence
        frame: pd.DataFrame | None = evidence.result("comparison")
        if frame is not None:
            return frame
        if evidence.baseline is self.state.history.current:
            raise NothingToShowError(
                "This shows where a quantized model drifts from its float original.\n"
                "Apply a scheme below, or type the float model's path into Reference."
            )
        what = (
            "layer by layer"
            if evidence.data
            else "weight by weight. Add data to see activations too"
        )
        title = evidence.title_of(evidence.baseline).lower()
        raise NothingToShowError(
            f"Press Compare to measure this model against the {title}, {what}."
        )
