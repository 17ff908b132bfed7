"""The table of `diagnose`, shown under its verdict and with its sentences whole."""

import textwrap
from collections.abc import Callable
from typing import Any

import pandas as pd

from tensorlab._analysis.diagnose.wording import shortened
from tensorlab._render.markup import Markup, join, tag

_COLOURS = {"healthy": "#1a7f37", "degraded": "#9a6700", "ruined": "#cf222e"}
_SHOWN = {"subgraph", "id", "name", "kind", "operator", "cause", "share", "message", "fix"}
_WIDTH = 100
_CELL = "text-align: left; vertical-align: top; padding: 0.45em 0.8em 0.45em 0"
_QUIET = "opacity: 0.7"


class Diagnosis(pd.DataFrame):
    """A DataFrame in all but its looks. With other columns it looks like any other, too."""

    @property
    def _constructor(self) -> Callable[..., "Diagnosis"]:
        return Diagnosis

    def __repr__(self) -> str:
        return as_text(self) if self._is_whole() else super().__repr__()

    def _repr_html_(self) -> str | None:
        return as_html(self) if self._is_whole() else pd.DataFrame(self)._repr_html_()  # type: ignore[operator]

    def _is_whole(self) -> bool:
        has_columns = set(self.columns) > _SHOWN and self.columns[-1] == "data_max"
        return (
            has_columns and self.attrs.get("verdict") in _COLOURS and self["share"].dtype == float
        )


def as_text(table: pd.DataFrame) -> str:
    """A row to a paragraph: sentences do not fit in columns."""

    def wrapped(text: str, indent: str = "") -> str:
        wrapper = textwrap.TextWrapper(_WIDTH, indent, indent, break_on_hyphens=False)
        return wrapper.fill(text)

    parts = [wrapped(f"{table.attrs['verdict'].capitalize()}. {table.attrs['summary']}")]
    for row in table.to_dict("records"):
        title = f"{_share(row):>4}  {row['cause']}  {shortened(row['name'])!r} ({_place(row)})"
        lines = [title, wrapped(row["message"], " " * 6), f"      Fix: {row['fix']}"]
        parts.append("\n".join(lines))
    return "\n\n".join(parts)


def as_html(table: pd.DataFrame) -> Markup:
    verdict = table.attrs["verdict"]
    badge = (
        f"background: {_COLOURS[verdict]}; color: white; border-radius: 0.3em; padding: 0.1em 0.5em"
    )
    summary = tag("p", tag("b", verdict.capitalize(), style=badge), " ", table.attrs["summary"])
    heads = [tag("th", head, style=_CELL) for head in ("share", "tensor", "cause", "what to do")]
    body = tag("tbody", [_html_row(row) for row in table.to_dict("records")])
    rows = tag("table", tag("thead", tag("tr", heads)), body, style="table-layout: auto; margin: 0")
    return tag("div", summary, rows if len(table) else None, style="max-width: 75em")


def _html_row(row: dict[Any, Any]) -> Markup:
    filled = _share(row)
    gradient = f"linear-gradient(to right, currentColor {filled}, rgba(128,128,128,0.25) {filled})"
    bar = tag("div", style=f"width: 4em; height: 0.35em; margin-top: 0.3em; background: {gradient}")
    plain = "overflow-wrap: anywhere; background: none; padding: 0"
    name = tag("code", shortened(row["name"], 64), title=row["name"], style=plain)
    cells = [
        join([tag("b", filled), bar]),
        tag(
            "div",
            name,
            tag("div", _place(row), style=_QUIET),
            style="min-width: 11em; max-width: 20em",
        ),
        join([tag("b", row["cause"]), tag("div", row["message"])]),
        tag("div", row["fix"], style="overflow-wrap: anywhere; min-width: 16em; max-width: 28em"),
    ]
    return tag("tr", [tag("td", cell, style=_CELL) for cell in cells])


def _share(row: dict[Any, Any]) -> str:
    """100% is kept for a row that leaves no error at all."""
    return f"{min(row['share'], 0.99) if row['share'] < 1 else 1:.0%}"


def _place(row: dict[Any, Any]) -> str:
    key = (row["subgraph"], row["id"]) if row["subgraph"] else row["id"]
    has_operator = row["operator"] and row["kind"] != "input"
    kind = "output" if row["kind"] == "activation" else row["kind"]
    return f"id {key}, " + (f"{kind} of {row['operator']}" if has_operator else row["kind"])
