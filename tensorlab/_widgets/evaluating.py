"""How good the working copy is on the data, and what is to blame."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from tensorlab._analysis.diagnose import investigate
from tensorlab._analysis.evaluate import evaluated
from tensorlab._core.errors import ArgumentError, TensorlabError, warn
from tensorlab._core.graph import Key
from tensorlab._render.evidence import Evidence, evidence_for
from tensorlab._widgets.code import Code, call
from tensorlab._widgets.history import Version
from tensorlab._widgets.jobs import Measurement

if TYPE_CHECKING:
    from tensorlab._widgets.state import InspectorState

NEEDS_REFERENCE = (
    "There is no other model to hold this one against. Type the float one into Reference, or if "
    "this is it, quantize it under Optimize."
)
_MOST_SAMPLES, _MOST_ROWS = 36, 60


class Gallery(NamedTuple):
    """The working copy's samples that are most worth a look."""

    kind: str
    """`flipped`, `wrong` if there is no other model, or else `noisy`."""
    total: int
    samples: list[dict[str, Any]]


class Scores(NamedTuple):
    table: pd.DataFrame
    gallery: Gallery
    verdict: str | None


class Causes(NamedTuple):
    table: pd.DataFrame
    evidence: list[Evidence | None]
    """For the first rows."""

    @property
    def keys(self) -> list[Key]:
        rows = self.table.head(len(self.evidence))
        return list(zip(rows["subgraph"].tolist(), rows["id"].tolist(), strict=True))


class Evaluating:
    def __init__(self, state: "InspectorState") -> None:
        self._state, sources, jobs = state, state.sources, state.jobs

        def about() -> object:
            return sources.data, sources.baseline, state.history.current

        self.scores: Measurement[Scores] = Measurement(
            jobs, "Evaluating", lambda: (about(), sources.labels)
        )
        self.causes: Measurement[Causes] = Measurement(jobs, "Diagnosing", about)

    def _models(self) -> dict[str, Version]:
        """The one that the others are held against comes first, and the working copy last."""
        sources, history = self._state.sources, self._state.history
        first = sources.reference.version if sources.reference else sources.float_model
        titles = {first: "reference" if sources.reference else "dequantized"}
        titles |= {history.original: "as opened"}
        titles.setdefault(history.current, "edited")
        return {title: version for version, title in titles.items()}

    def evaluate(self) -> None:
        state = self._state
        data, models = state.sources.require_data(), self._models()
        labels, (first, *others) = state.sources.labels, models.values()
        graphs = {title: version.graph for title, version in models.items()}

        def work() -> Scores:
            table = evaluated(graphs, data.given, labels=labels and labels.given)
            gallery = _gallery(table("sample"), list(models))
            numbers = [sample["sample"] for sample in gallery.samples]
            for sample, url in zip(gallery.samples, data.thumbnails(numbers), strict=True):
                sample["picture"] = url
            verdict = _verdict(first, others[-1], data.given) if others else None
            return Scores(table("model"), gallery, verdict)

        def note() -> None:
            named = {title: Code(version.variable) for title, version in models.items()}
            code = call("tl.evaluate", named, data.code, labels=labels and labels.code)
            state.note_look(code, *models.values())

        self.scores.start(work, then=note)

    def diagnose(self) -> None:
        state = self._state
        data, (first, *others) = state.sources.require_data(), self._models().values()
        if not others:
            raise ArgumentError(NEEDS_REFERENCE)
        current = others[-1]

        def work() -> Causes:
            found = investigate(first.graph, current.graph, data.given)
            rows = found.table.head(_MOST_ROWS)
            keys = zip(rows["subgraph"].tolist(), rows["id"].tolist(), strict=True)
            return Causes(found.table, [evidence_for(found, key) for key in keys])

        def finish() -> None:
            code = call("tl.diagnose", Code(first.variable), Code(current.variable), data.code)
            state.note_look(code, first, current)
            if (causes := self.causes.result) and causes.keys:
                state.select(causes.keys[0])

        self.causes.start(work, then=finish)

    def show_sample(self, number: int) -> None:
        """Open its activations, with the model's output selected."""
        state = self._state
        state.measurements.set_sample(number)
        state.set_tab("Activations")
        if state.selected is None or state.graph.tensor(state.selected).is_constant:
            state.select((0, state.graph.subgraphs[0].outputs[0]))


def _verdict(reference: Version, model: Version, data: object) -> str | None:
    """Unrelated models can be evaluated together, but not diagnosed."""
    try:
        found = investigate(reference.graph, model.graph, data, verdict_only=True)
    except TensorlabError as error:
        warn(f"There is no verdict: {error}")
        return None
    return str(found.table.attrs["verdict"])


def _gallery(table: pd.DataFrame, models: list[str]) -> Gallery:
    first, own = (table[table["model"] == models[at]].set_index("sample") for at in (0, -1))
    if len(models) == 1:
        kind, chosen = "wrong", own[(own["label"] != own["prediction"]).fillna(False)]
        chosen = chosen.dropna(subset=["label", "prediction"])
    elif own["flipped"].any():
        order = [column for column in ("agreement", "sqnr") if column in own]
        kind, chosen = "flipped", own[own["flipped"]].sort_values(order, kind="stable")
    else:
        kind, chosen = "noisy", own[own["sqnr"] < float("inf")].sort_values("sqnr", kind="stable")
    before = first.loc[chosen.index[:_MOST_SAMPLES]].to_dict("index")
    samples = [
        {
            "sample": number,
            "name": row.get("name"),
            "label": _class_of(row, "label"),
            "was": _class_of(before[number], "prediction"),
            "now": _class_of(row, "prediction"),
            "sqnr": row["sqnr"],
            "agreement": row.get("agreement"),
        }
        for number, row in chosen.head(_MOST_SAMPLES).to_dict("index").items()
    ]
    return Gallery(kind, len(chosen), samples)


def _class_of(row: Mapping[Any, Any], column: str) -> str | None:
    known = (row.get(name) for name in (f"{column}_name", column))
    return next((str(each) for each in known if pd.notna(each)), None)
