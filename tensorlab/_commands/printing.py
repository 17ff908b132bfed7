"""Results as text for a terminal."""

from typing import Any

import pandas as pd

import tensorlab as tl


class PlainText(str):
    """A string that IPython shows as it is, without quotes and escapes."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def table(frame: pd.DataFrame) -> str:
    """Every row and every whole name, without the columns that are empty throughout."""
    if frame.empty:
        return "(no rows)"
    cells = frame.astype(object).map(_cell)
    return cells.loc[:, (cells != "").any()].to_string(index=False)


def _cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def anything(result: object) -> str:
    return table(result) if isinstance(result, pd.DataFrame) else str(result)


def changes(model: tl.Model) -> str:
    return table(model.changes)


def evaluation(frame: pd.DataFrame) -> str:
    """Each interval stands beside its figure, and the notes follow the table."""
    shown = frame.drop(columns="note", errors="ignore")
    for name in [column[:-4] for column in map(str, frame) if column.endswith("_low")]:
        ends = zip(shown[name], shown.pop(f"{name}_low"), shown.pop(f"{name}_high"), strict=True)
        shown[name] = [_estimate(*each) for each in ends]
    notes = zip(frame["model"], frame.get("note", ()), strict=False)
    return "\n".join([table(shown), *(f"{model}: {note}" for model, note in notes if note)])


def _estimate(value: float, low: float, high: float) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.4g} ({low:.4g} to {high:.4g})" if low < high else f"{value:.4g}"


def steps(model: tl.Model) -> str:
    return table(model.steps.round({"sqnr": 2, "seconds": 1}))


def cost(frame: pd.DataFrame) -> str:
    from tensorlab._render.costs import cost_facts

    size = frame.attrs["file_bytes"]
    file = [] if size is None else [f"The file takes {size:,} bytes"]
    return "\n".join([table(frame), "", *cost_facts(frame), *file])


def findings(frame: pd.DataFrame) -> str:
    """A finding to a paragraph, as compilers print them: sentences do not fit in columns."""
    counts = frame["severity"].value_counts(sort=False)
    total = ", ".join(f"{n} {kind}{'s' * (n > 1)}" for kind, n in counts.items() if n)
    return "\n".join([*map(_finding, frame.itertuples()), total or "No findings."])


def _finding(row: Any) -> str:
    where = "" if pd.isna(row.id) else f" {row.name!r} ({row.subgraph}, {row.id})"
    return f"{row.severity} {row.code}{where}: {row.message}\n    fix: {row.fix}"
