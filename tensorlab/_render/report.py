"""One self-contained page about a model, for someone without tensorlab. It has no script."""

import math
from pathlib import Path
from typing import Any

from tensorlab._analysis.cost import cost
from tensorlab._analysis.lint import lint
from tensorlab._compute.progress import track
from tensorlab._core.graph import Graph
from tensorlab._formats.files import PathLike, atomic_write
from tensorlab._ops.inference import dims_of
from tensorlab._render.cards import headline, interface_section, name_tag, shape_with_layout
from tensorlab._render.costs import cost_facts, format_macs
from tensorlab._render.descriptions import options_of
from tensorlab._render.diagram import Diagram
from tensorlab._render.diagram_svg import diagram_svg
from tensorlab._render.formatting import format_bytes, plural
from tensorlab._render.listing import Listing
from tensorlab._render.markup import Markup, join, table, tag
from tensorlab._render.names import short_name
from tensorlab._render.overview import bytes_of, interface_of

_MOST_LAYERS = 15
_MOST_OPERATORS_DRAWN = 5000
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
    "style-src 'unsafe-inline'\">"
)


def write_report(graph: Graph, path: PathLike) -> None:
    sections = {
        "Interface": _interface(graph),
        "Findings": _findings(graph),
        "Where the bytes are": _bytes(graph),
        "Cost": _cost(graph),
        "Constants": _constants(graph),
        "Operators": _operators(graph),
        "Graph": _graphs(graph),
    }
    sheet = Markup(Path(__file__).with_name("report.css").read_text("utf-8"))
    head = tag("head", _HEAD, tag("title", graph.name), tag("style", sheet))
    links = [tag("a", title, href=f"#part{at}") for at, title in enumerate(sections)]
    body = tag(
        "body",
        tag("header", tag("h1", graph.name), tag("p", headline(graph)), tag("nav", links)),
        [
            tag("section", tag("h2", title), content, id=f"part{at}")
            for at, (title, content) in enumerate(sections.items())
        ],
        tag("footer", "Made with tensorlab. Statistics are of finite real values."),
    )
    with atomic_write(path) as file:
        file.write(
            f"<!doctype html>\n{tag('html', head, body, lang='en')}\n".encode(errors="replace")
        )


def _interface(graph: Graph) -> Markup:
    ends, (heads, rows, left) = interface_of(graph), interface_section(graph)
    lines = [tag("p", ends["description"])] if ends["description"] else []
    for signature in ends["signatures"]:
        call = f"{signature['name']}({', '.join(signature['inputs'])})"
        lines.append(
            tag("p", "Signature ", name_tag(f"{call} → {', '.join(signature['outputs'])}"))
        )
    lines += [
        tag("p", "Metadata ", name_tag(n), f", {format_bytes(b)}") for n, b in ends["metadata"]
    ]
    named = [(name_tag(name), *rest) for name, *rest in rows]
    return join([table(("name", *heads[1:]), named, left=left), lines])


def _findings(graph: Graph) -> Markup:
    rows = [
        (
            tag("span", found["severity"], class_=f"chip {found['severity']}"),
            found["code"],
            name_tag(found["name"]) if found["name"] else "",
            tag("div", found["message"], " ", tag("small", found["fix"]), class_="prose"),
        )
        for found in lint(graph, None).to_dict("records")
    ]
    if not rows:
        return tag("p", f"Lint finds nothing under the rules of target {graph.target}.")
    return _scrolling(table(("", "check", "tensor", "finding and fix"), rows, left=4))


def _bytes(graph: Graph) -> Markup:
    held = bytes_of(graph)
    total = sum(nbytes for _, nbytes in held.by_type)
    if not total:
        return tag("p", "This model has no constants.")

    def share(nbytes: int) -> tuple[object, ...]:
        return _bar(nbytes / total), format_bytes(nbytes), f"{nbytes / total:.1%}"

    layers = [
        (name_tag(layer.name, layer.label), layer.operator, layer.dtype, *share(layer.nbytes))
        for layer in held.layers[:_MOST_LAYERS]
    ]
    types = ", ".join(f"{dtype} {format_bytes(nbytes)}" for dtype, nbytes in held.by_type)
    heads = ("largest layers", "operator", "type", "", "size", "share")
    return join([tag("p", f"{format_bytes(total)} in all: {types}."), table(heads, layers, left=4)])


def _cost(graph: Graph) -> Markup:
    costs = cost(graph)
    peak = costs.attrs["peak_bytes"] or 1
    rows = [
        (
            f"{row['subgraph']}:{row['id']}" if row["subgraph"] else str(row["id"]),
            row["type"],
            tag("div", row["runs_on"], " ", tag("small", row["reason"]), class_="prose"),
            _bar(row["live_bytes"] / peak),
            format_bytes(row["live_bytes"]),
            format_macs(row["macs"]) if row["macs"] else "",
            format_bytes(row["weight_bytes"]) if row["weight_bytes"] else "",
        )
        for row in costs.to_dict("records")
    ]
    heads = ("operator", "type", "runs on", "", "live activations", "MACs", "weights")
    facts = [tag("p", f"{fact}.") for fact in cost_facts(costs)]
    return join([facts, _scrolling(table(heads, rows, left=4))])


def _bar(share: float) -> Markup:
    return tag("div", tag("i", style=f"width: {share:.1%}"), class_="bar")


def _constants(graph: Graph) -> Markup:
    listing = Listing(graph)
    listing.measure()
    largest_first = sorted(graph.constants(), key=lambda item: -item[1].nbytes)
    rows = [
        (
            name_tag(row["name"], row["label"]),
            row["role"],
            row["dtype"],
            shape_with_layout(row["shape"], dims_of(graph, row["key"])),
            tag("span", row["fault"], class_="prose") if row["fault"] else _histogram(row["spark"]),
            format_bytes(row["nbytes"]),
            *(_number(row.get(measure)) for measure in ("min", "max", "mean", "std")),
            f"{row['zeros'] / row['count']:.1%}" if "zeros" in row else "",
            _number(row.get("nans", 0) + row.get("infs", 0) or None),
        )
        for row in (listing.row(listing.position(k)) for k, _ in track(largest_first, "Report"))
    ]
    heads = "name,role,type,shape,values (sampled),size,min,max,mean,std,zeros,not finite"
    return _scrolling(table(heads.split(","), rows, left=5))


def _operators(graph: Graph) -> Markup:
    rows = [
        (
            f"{number}:{at}" if len(graph.subgraphs) > 1 else at,
            op.label,
            [
                name_tag(subgraph.tensors[index].name, short_name(graph, (number, index)))
                for index in filter(subgraph.has, op.outputs[:1])
            ],
            tag("div", ", ".join(map(" ".join, options_of(op))), class_="prose"),
        )
        for number, subgraph in enumerate(graph.subgraphs)
        for at, op in enumerate(subgraph.operators)
    ]
    return _scrolling(table(("#", "type", "output", "options"), rows, left=4))


def _histogram(heights: list[int]) -> Markup:
    step = 72 / max(len(heights), 1)
    bars = "".join(
        f"H{at * step:.0f}V{16 - height * 0.16:.1f}" for at, height in enumerate(heights)
    )
    return tag("svg", tag("path", d=f"M0 16{bars}H72V16z"), width=72, height=16, class_="spark")


def _number(value: Any) -> str:
    return "" if value is None or math.isnan(value) else f"{value:.4g}".replace("-", "−")


def _graphs(graph: Graph) -> Markup:
    parts, allowance = [], _MOST_OPERATORS_DRAWN
    for number, subgraph in enumerate(graph.subgraphs):
        count = len(subgraph.operators)
        drawing = tag("p", "Too large to draw here: open the model in the inspector.")
        if count <= allowance:
            allowance -= count
            drawing = tag("div", diagram_svg(Diagram(graph, number)), class_="scrolling graph")
        title = tag(
            "summary", f"{subgraph.name or f'Subgraph {number}'}: {plural(count, 'operator')}"
        )
        parts.append(tag("details", title, drawing, **({} if number else {"open": ""})))
    return join(parts)


def _scrolling(content: Markup) -> Markup:
    return tag("div", content, class_="scrolling")
