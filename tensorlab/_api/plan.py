"""`Plan`: a scheme for each weight, with what it costs and what it was measured to do."""

import math
from typing import Any

import pandas as pd

from tensorlab._analysis.tables import printable, typed_frame
from tensorlab._core.graph import Change, Graph
from tensorlab._formats import plans
from tensorlab._formats.files import PathLike
from tensorlab._formats.plans import PlanRecord, Point

_UNKNOWN = Point(0, math.nan, math.nan)


class Plan:
    """The result of `Model.plan` or `read_plan`. `Model.quantize` applies it.

    Editing a saved plan voids its measurements: they are then None, or missing in tables.

    >>> inputs, _ = tl.sample_data()
    >>> plan = tl.sample().plan(inputs[:8], max_bytes=50_000)
    >>> plan.nbytes <= 50_000, plan.metric, plan.measured > 20
    (True, 'sqnr', True)
    """

    def __init__(
        self, record: PlanRecord, verified: tuple[Graph, Graph, list[Change]] | None = None
    ) -> None:
        self._record = record
        self._verified = verified
        """The model that was planned for, the result that was run, and its changes."""

    @property
    def table(self) -> pd.DataFrame:
        """A row per weight: its scheme, its bytes, and what it alone does to the output.

        >>> plan = tl.sample().plan(tl.sample_data()[0][:8], max_bytes=50_000)
        >>> plan.table.set_index("name").scheme["hidden/weight"]
        'int4/channel/sym/minmax'
        """
        record, results = self._record, self._record.results
        effects = results.effects if results else [_UNKNOWN] * len(record.weights)
        rows = (
            (
                entry.subgraph,
                entry.id,
                printable(entry.name or ""),
                str(entry.scheme or ""),
                effect.nbytes or None,
                *self._scores(effect),
            )
            for entry, effect in zip(record.weights, effects, strict=True)
        )
        columns = {"subgraph": "int64", "id": "Int64", "name": str, "scheme": str}
        return typed_frame(rows, columns | {"nbytes": "Int64"} | self._score_columns)

    @property
    def frontier(self) -> pd.DataFrame:
        """What other budgets would buy: saved sizes, smallest first, with predicted errors.

        >>> plan = tl.sample().plan(tl.sample_data()[0][:8], min_sqnr=30)
        >>> plan.frontier.columns.tolist(), int(plan.frontier.chosen.sum())
        (['nbytes', 'sqnr', 'chosen'], 1)
        """
        results = self._record.results
        points = results.frontier if results else ()
        rows = ((p.nbytes, *self._scores(p), p.nbytes == self.nbytes) for p in points)
        return typed_frame(rows, {"nbytes": "int64"} | self._score_columns | {"chosen": bool})

    @property
    def nbytes(self) -> int | None:
        """The size of the saved model."""
        return results.measured.nbytes if (results := self._record.results) else None

    @property
    def metric(self) -> str | None:
        """The name of the metric that `predicted` and `measured` are in."""
        return results.metric if (results := self._record.results) else None

    @property
    def predicted(self) -> float | None:
        """The metric, as the effects of single tensors add up."""
        return results.predicted.value if (results := self._record.results) else None

    @property
    def measured(self) -> float | None:
        """The metric, from running the finished model on the data."""
        return results.measured.value if (results := self._record.results) else None

    def save(self, path: PathLike) -> None:
        """Write the plan as JSON, with a line for each weight.

        >>> tl.sample().plan(tl.sample_data()[0][:8], max_bytes=50_000).save("plan.json")
        """
        plans.write_plan(self._record, path)

    def __repr__(self) -> str:
        return f"{self._summary}\n{self.table.round(6).to_string(index=False, max_rows=40)}"

    def _repr_html_(self) -> str:
        from tensorlab._render.cards import plan_card

        return plan_card(self._summary, self.table).html()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._record,)

    @property
    def _summary(self) -> str:
        record, results = self._record, self._record.results
        title = f"Plan for {printable(record.model)}" if record.model else "Plan"
        settings = {"target": record.target, "activations": record.activations}
        title += "".join(f", {name} {value}" for name, value in settings.items() if value)
        if results is None:
            return f"{title}: written or edited by hand, and not measured"
        budget = f" of {record.max_bytes:,}" if record.max_bytes else ""
        unit = " dB" if results.metric == "sqnr" else ""
        return (
            f"{title}: {self.nbytes:,}{budget} bytes\n{results.metric}: {self.measured:.4g}{unit} "
            f"measured on {results.kernels} kernels, {self.predicted:.4g}{unit} predicted"
        )

    @property
    def _score_columns(self) -> dict[str, str]:
        return dict.fromkeys([self.metric or "sqnr", "sqnr"], "float64")

    def _scores(self, point: Point) -> tuple[float, ...]:
        return (point.sqnr,) if self.metric in (None, "sqnr") else (point.value, point.sqnr)


def read_plan(path: PathLike) -> Plan:
    """Read a plan that `Plan.save` wrote, or that you wrote or edited.

    >>> from pathlib import Path
    >>> _ = Path("plan.json").write_text('''{"format": "tensorlab-plan", "version": 1,
    ...     "weights": [{"name": "hidden/weight", "scheme": "int8"}]}''')
    >>> tl.sample().quantize(tl.read_plan("plan.json"))["hidden/weight"].dtype
    dtype('int8')
    """
    return Plan(plans.read_plan(path))
