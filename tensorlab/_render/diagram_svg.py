"""A diagram as a still SVG, styled by the report's sheet."""

from tensorlab._render.diagram import CONSTANT_HEIGHT, FAMILIES, TITLE_HEIGHT, Diagram
from tensorlab._render.markup import Markup, tag

_MARGIN, _PADDING, _LETTER = 16, 9, 6.6


def diagram_svg(diagram: Diagram) -> Markup:
    boxes, lanes = diagram.boxes, diagram.routes[:, 2]
    left = min(boxes[:, 0].min(initial=0), lanes.min(initial=0)) - _MARGIN
    right = max((boxes[:, 0] + boxes[:, 2]).max(initial=0), lanes.max(initial=0)) + _MARGIN
    height = (boxes[:, 1] + boxes[:, 3]).max(initial=0) + 2 * _MARGIN
    edges = tag("path", d="".join(_edge(*route) for route in diagram.routes.tolist()))
    nodes = [_node(diagram, at) for at in range(len(diagram.nodes))]
    moved = tag("g", edges, nodes, transform=f"translate({-left:.0f} {_MARGIN})")
    return tag("svg", moved, width=f"{right - left:.0f}", height=f"{height:.0f}", role="img")


def _edge(
    x0: float, y0: float, lane: float, top: float, bottom: float, x1: float, y1: float
) -> str:
    def bend(xa: float, ya: float, xb: float, yb: float) -> str:
        return f"C{xa:.0f} {(ya + yb) / 2:.0f} {xb:.0f} {(ya + yb) / 2:.0f} {xb:.0f} {yb:.0f}"

    turn = max(y0, top - 32)
    leaving = f"M{x0:.0f} {y0:.0f}V{turn:.0f}{bend(x0, turn, lane, top)}"
    return f"{leaving}V{bottom:.0f}{bend(lane, bottom, x1, y1 - 5)}v5m-3 -5l3 5l3 -5"


def _node(diagram: Diagram, at: int) -> Markup:
    (x, y, width, height), label = diagram.boxes[at].round().astype(int), diagram.label(at)
    title = " + ".join(filter(None, (label["title"], label["activation"])))
    name = label["tensors"][0]["name"] if label["tensors"] else ""
    room = int((width - 2 * _PADDING) / _LETTER) - len(title) - 3

    def ends(start: str, end: str, line: float, **style: str) -> list[Markup]:
        right = tag("text", end, x=width - _PADDING, y=line, class_="end")
        return [tag("text", start, x=_PADDING, y=line, **style), right]

    short = label["tensors"][0]["label"].strip("…") if label["tensors"] else ""
    short = short if len(short) <= room else f"{short[: room - 1]}…" if room > 3 else ""
    parts = [
        tag("title", name),
        tag("rect", width=width, height=height, rx=7),
        *ends(title, short, 17, font_weight="600"),
    ]
    for row, constant in enumerate(label["constants"]):
        line = TITLE_HEIGHT + 13 + row * CONSTANT_HEIGHT
        parts += ends(f"{constant['role']} {constant['shape']}", constant["dtype"], line)
    if label["more"]:
        parts.append(tag("text", f"and {label['more']} more", x=_PADDING, y=height - 10))
    if label["title"] != "output":
        parts.append(tag("text", label["shapes"], x=width // 2 - 7, y=height + 14, class_="end"))
    tint = f"--tint: var(--series-{FAMILIES.index(diagram.nodes[at].family)})"
    return tag("g", parts, transform=f"translate({x} {y})", style=tint)
