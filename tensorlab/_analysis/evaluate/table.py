"""The tables of `evaluate`: a row for each model, for each of its outputs, or for each sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tensorlab._analysis.evaluate import intervals
from tensorlab._analysis.evaluate.intervals import Estimate
from tensorlab._analysis.evaluate.labels import Labels
from tensorlab._analysis.evaluate.runner import SampleScores
from tensorlab._analysis.tables import printable
from tensorlab._core.dtypes import Array

FIGURES = ("sqnr", "cosine", "agreement", "accuracy")


@dataclass(frozen=True)
class EvaluationTables:
    models: Sequence[str]
    measured: SampleScores
    labels: Labels | None
    shift: int
    """1 if the models have a background class that the labels lack."""
    metric: str | None

    def by_model(self, sizes: Sequence[int | None]) -> pd.DataFrame:
        rows = [
            {"model": name, "nbytes": sizes[at]}
            | _spread_out(self._figures(at))
            | {"note": "; ".join(self._notes(at))}
            for at, name in enumerate(self.models)
        ]
        return pd.DataFrame(rows).astype({"nbytes": "Int64" if None in sizes else "int64"})

    def by_output(self, outputs: Sequence[str]) -> pd.DataFrame:
        return pd.DataFrame(
            {"model": name, "output": printable(output)}
            | _spread_out(self._errors(self.measured.column(at, "sums")[:, [position]]))
            for at, name in enumerate(self.models)
            for position, output in enumerate(outputs)
        )

    def by_sample(self, names: Sequence[str] | None, classes: Sequence[str] | None) -> pd.DataFrame:
        """`names` are those of the samples, and `classes` those of the predictions."""
        frames = [self._samples_of(at) for at in range(len(self.models))]
        frame = pd.concat(frames, ignore_index=True)
        if names:
            frame["name"] = [*names] * len(frames)
        for column in ("label", "prediction") if classes else ():
            frame[f"{column}_name"] = frame[column].map(
                dict(enumerate(map(printable, classes or ())))
            )
        return frame

    @cached_property
    def _groups(self) -> Array:
        return intervals.independent_groups(np.array(self.measured.streams))

    def _hits(self, model: int) -> Array:
        return self.measured.column(model, "shifted_hits" if self.shift else "hits")

    def _errors(self, sums: Array) -> dict[str, Estimate]:
        return {
            "sqnr": intervals.jackknife(_sqnr, sums, self._groups),
            "cosine": intervals.mean(sums[..., 2].mean(1), self._groups).within(-1, 1),
        }

    def _figures(self, model: int) -> dict[str, Estimate]:
        agreed, predictions, trials = (
            self.measured.column(model, f) for f in ("agreed", "predictions", "trials")
        )
        agreement = intervals.proportion(agreed, predictions, self._groups)
        found = self._errors(self.measured.column(model, "sums")) | {
            "agreement": agreement if model else Estimate(*[agreement.value] * 3),
            "accuracy": intervals.proportion(self._hits(model), trials, self._groups),
        }
        if self.metric:
            found[self.metric] = intervals.mean(self.measured.column(model, "metric"), self._groups)
        return found

    def _notes(self, model: int) -> Iterator[str]:
        before, after, trials = (
            self._hits(0),
            self._hits(model),
            self.measured.column(model, "trials"),
        )
        if change := (after - before).sum():
            is_real = intervals.is_real_change(before, after, trials, self._groups)
            points, way = abs(change) / trials.sum() * 100, "above" if change > 0 else "below"
            size = "more than" if is_real else "within"
            yield f"accuracy is {points:.1f} points {way} {self.models[0]}, {size} noise"
        if reason := self.measured.simulated.get(model):
            yield f"simulated in float: {printable(reason)}"

    def _samples_of(self, model: int) -> pd.DataFrame:
        count = len(self.measured.streams)
        values = self.labels.values.reshape(count, -1) if self.labels else np.empty((count, 0))
        label = values[:, 0] if values.shape[1] == 1 else np.full(count, np.nan)
        agreed, predictions = (
            self.measured.column(model, "agreed"),
            self.measured.column(model, "predictions"),
        )
        columns: dict[str, Any] = {
            "model": self.models[model],
            "sample": np.arange(count),
            "label": pd.Series(label).convert_dtypes(),
            "prediction": pd.array(self.measured.column(model, "prediction") - self.shift, "Int64"),
            "flipped": agreed < predictions,
            "sqnr": _sqnr(self.measured.column(model, "sums")),
        }
        if predictions.max() > 1:
            columns["agreement"] = agreed / np.maximum(predictions, 1)
        if self.metric:
            columns[self.metric] = self.measured.column(model, "metric")
        return pd.DataFrame(columns)


def _sqnr(sums: Array) -> Array:
    """For each row. Every output counts the same, however large its values are."""
    signal, noise = sums[..., 0], sums[..., 1]
    with np.errstate(all="ignore"):
        return np.asarray(-10 * np.log10(np.where(noise > 0, noise / signal, 0).mean(1)))


def _spread_out(figures: dict[str, Estimate]) -> dict[str, float]:
    """The values first, and then the ends of their intervals."""
    ends = {
        f"{name}_{end}": getattr(each, end)
        for name, each in figures.items()
        for end in ("low", "high")
    }
    return {name: each.value for name, each in figures.items()} | ends
