"""Compact forms of models, traces and plans, as text and as HTML. No weights are read for them."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import pandas as pd

from tensorlab._analysis.cost import cost
from tensorlab._core.data import TensorData
from tensorlab._core.dims import layout_name
from tensorlab._core.errors import FormatError, TensorlabError, collecting_warnings
from tensorlab._core.graph import Change, Graph, Key
from tensorlab._formats.tflite_metadata import class_names, model_metadata, packed_sizes
from tensorlab._ops.inference import dims_of
from tensorlab._render.costs import cost_facts
from tensorlab._render.formatting import format_bytes, format_shape, plural
from tensorlab._render.markup import Markup, table, tag
from tensorlab._render.overview import bytes_of, interface_of

_MOST_ROWS = 8
_MOST_OPERATORS_COSTED = 2000
_LONGEST_NAME = 56
_CELL = "padding: 0.35em 0.5em; "  # Jupyter pads the cells of a table, but marimo does not


class Section(NamedTuple):
    heads: Sequence[str]
    rows: Sequence[Sequence[str]]
    """Each starts with a name."""
    left: int
    """How many columns are words; the rest are numbers."""


class Card(NamedTuple):
    """A title, a few lines of facts, and the first rows of some tables."""

    title: str
    facts: Sequence[str]
    sections: Sequence[Section]

    def text(self) -> str:
        lines = [_one_line(f"{self.title}: {self.facts[0]}"), *map(_one_line, self.facts[1:])]
        for heads, rows, left in filter(lambda section: section.rows, self.sections):
            cells = [[_shortened(_one_line(c)) for c in row] for row in (heads, *rows[:_MOST_ROWS])]
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            pads = [str.ljust] * left + [str.rjust] * (len(heads) - left)
            lines.append("")
            for row in cells:
                padded = (pad(c, width) for pad, c, width in zip(pads, row, widths, strict=True))
                lines.append(f"  {'  '.join(padded)}".rstrip())
            lines += [f"  {rest}"] if (rest := _rest(rows)) else []
        return "\n".join(lines)

    def html(self) -> str:
        facts = [tag("div", fact, style="opacity: 0.7") for fact in self.facts]
        tables = [_html_section(section) for section in self.sections if section.rows]
        row = tag(
            "div", tables, style="display: flex; flex-wrap: wrap; gap: 0 28px; margin-top: 6px"
        )
        # Jupyter would typeset a name that holds dollar signs.
        return str(tag("div", tag("b", self.title), facts, row, class_="tex2jax_ignore"))


def model_card(graph: Graph, changes: Sequence[Change] = ()) -> Card:
    held = bytes_of(graph)
    total = sum(nbytes for _, nbytes in held.by_type)
    layers = [
        (
            label if len(name) > _LONGEST_NAME else name,
            operator,
            dtype,
            format_bytes(nbytes),
            f"{nbytes / total:.1%}",
        )
        for _, name, operator, dtype, nbytes, label in held.layers
    ]
    facts = [headline(graph)]
    if total:
        types = ", ".join(f"{dtype} {format_bytes(nbytes)}" for dtype, nbytes in held.by_type)
        facts.append(f"{format_bytes(total)} of constants ({types})")
    facts += _packed_facts(graph)
    if changes:
        actions = Counter(change.action for change in changes).most_common()
        facts.append(f"Changes: {', '.join(f'{count:,} {action}' for action, count in actions)}")
    facts += _cost_facts(graph)
    largest = Section(("Largest layers", "operator", "type", "size", "share"), layers, 3)
    return Card(graph.name, facts, [interface_section(graph), largest])


def _cost_facts(graph: Graph) -> list[str]:
    """Left out where it would keep a summary waiting, or the file can no longer be read."""
    if 0 < sum(len(subgraph.operators) for subgraph in graph.subgraphs) <= _MOST_OPERATORS_COSTED:
        with suppress(TensorlabError), collecting_warnings():
            return cost_facts(cost(graph))
    return []


def _packed_facts(graph: Graph) -> list[str]:
    """What TFLite's metadata and packed files hold. Damage to them must not hide the model."""
    facts = []
    try:
        about, normalizations, _ = model_metadata(graph)
        if about:
            texts = (textwrap.shorten(text[:1000], 160, placeholder="…") for text in about.values())
            facts.append(f"Metadata: {'; '.join(texts)}")
        for position, each in list(normalizations.items())[:_MOST_ROWS]:
            facts.append(f"Input {position} is (pixel - mean) / std, with {each}")
    except FormatError as error:
        facts.append(str(error))
    try:
        if sizes := list(packed_sizes(graph).items()):
            files = [f"{_shortened(name)} ({format_bytes(n)})" for name, n in sizes[:_MOST_ROWS]]
            facts.append(f"Packed files: {', '.join(files)} {_rest(sizes)}".rstrip())
        if names := class_names(graph):
            first = "; ".join(map(_shortened, names[:3])) + "; …" * (len(names) > 3)
            facts.append(f"{plural(len(names), 'label')}: {first}")
    except FormatError as error:
        facts.append(str(error))
    return facts


def headline(graph: Graph) -> str:
    counts = [
        plural(sum(len(subgraph.operators) for subgraph in graph.subgraphs), "operator"),
        plural(sum(len(subgraph.tensors) for subgraph in graph.subgraphs), "tensor"),
        *([plural(len(graph.subgraphs), "subgraph")] if len(graph.subgraphs) > 1 else []),
    ]
    return f"{graph.format} model, {', '.join(counts)}"


def interface_section(graph: Graph) -> Section:
    ends = interface_of(graph)
    rows = [
        (
            end["name"],
            side,
            end["dtype"],
            shape_with_layout(end["shape"], dims_of(graph, end["key"])),
        )
        for side in ("input", "output")
        for end in ends[f"{side}s"]
    ]
    return Section(("Interface", "", "type", "shape"), rows, 4)


def trace_card(
    graph: Graph, tensors: Mapping[Key, TensorData], outputs: Sequence[Key], kernels: str
) -> Card:
    rows = [
        (
            data.name,
            "output" * (key in outputs),
            data.dtype.name,
            shape_with_layout(data.shape, data.dims),
        )
        for key, data in sorted(tensors.items(), key=lambda item: item[0] not in outputs)
    ]
    facts = [f"{plural(len(rows), 'tensor')}, {kernels}"]
    return Card(
        f"Trace of {graph.name}", facts, [Section(("Tensor", "", "type", "shape"), rows, 4)]
    )


def plan_card(summary: str, weights: pd.DataFrame) -> Card:
    """The weights that cost the output most come first."""
    title, *facts = summary.splitlines()
    counts = weights["scheme"].replace("", "unchanged").value_counts()
    schemes = [(str(scheme), f"{count:,}") for scheme, count in counts.items()]
    rows = [
        (
            row["name"],
            row["scheme"],
            format_bytes(row["nbytes"]) if row["nbytes"] else "",
            _decibels(row["sqnr"]),
        )
        for row in weights.sort_values("sqnr", kind="stable").to_dict("records")
    ]
    costliest = Section(("Weight", "scheme", "size", "output SQNR"), rows, 2)
    return Card(title, facts, [Section(("Scheme", "weights"), schemes, 1), costliest])


def shape_with_layout(shape: Sequence[int], dims: Sequence[str]) -> str:
    layout = layout_name(dims)
    return f"{format_shape(shape)} {layout}" if layout.strip("?") else format_shape(shape)


def name_tag(name: str, short: str = "") -> Markup:
    """A long name gives way in the middle, and is whole in its tooltip."""
    return tag(
        "code", _shortened(short or name) or "(unnamed)", title=name, style="background: none"
    )


def _html_section(section: Section) -> Markup:
    heads, rows, left = section
    named = [(name_tag(name), *rest) for name, *rest in rows[:_MOST_ROWS]]
    more = tag("small", rest, style="opacity: 0.7") if (rest := _rest(rows)) else None
    return tag("div", table(heads, named, left=left, cell_style=_CELL, style="margin: 0"), more)


def _decibels(value: float) -> str:
    return "" if math.isnan(value) else "exact" if value == math.inf else f"{value:.1f} dB"


def _rest(rows: Sequence[object]) -> str:
    return f"and {len(rows) - _MOST_ROWS:,} more" if len(rows) > _MOST_ROWS else ""


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[:16]}…{name[17 - _LONGEST_NAME :]}"


def _one_line(text: str) -> str:
    """A model's text must not move a terminal's cursor."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)
