"""Building HTML and SVG so that text stays text: only `Markup` is ever left unescaped."""

from collections.abc import Iterable, Sequence
from html import escape


class Markup(str):
    """Text that is already HTML."""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element. `class_` and `text_anchor` become `class` and `text-anchor`."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{pairs}>{join(children)}</{name}>")


def join(children: Iterable[object]) -> Markup:
    """Nested lists are flattened, and None is skipped."""
    return Markup("".join(map(_markup, children)))


def table(
    heads: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    left: int,
    cell_style: str = "",
    **attributes: object,
) -> Markup:
    """A table whose first `left` columns are words, and the rest numbers."""
    numbers = {"style": f"{cell_style}text-align: right"} if cell_style else {}

    def line(cell: str, values: Sequence[object]) -> Markup:
        words = [tag(cell, value, style=f"{cell_style}text-align: left") for value in values[:left]]
        return tag("tr", words, [tag(cell, value, **numbers) for value in values[left:]])

    body = tag("tbody", [line("td", row) for row in rows])
    return tag("table", tag("thead", line("th", heads)), body, **attributes)


def _markup(child: object) -> str:
    if isinstance(child, list):
        return join(child)
    return child if isinstance(child, Markup) else "" if child is None else escape(str(child))
