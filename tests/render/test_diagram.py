"""The graph's layout, and what its nodes stand for."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorlab as tl
from tensorlab._render.diagram import Diagram
from tensorlab._render.diagram_svg import diagram_svg
from tensorlab._render.graph_layout import Link, place
from tests import builders, corpus


def overlap(a, b):
    return all(a[at] < b[at] + b[at + 2] and b[at] < a[at] + a[at + 2] for at in (0, 1))


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 15)), max_size=40), st.randoms())
def test_boxes_never_overlap_and_edges_run_down_between_them(pairs, random):
    links = [Link(min(pair), max(pair), min(pair)) for pair in pairs if pair[0] != pair[1]]
    sizes = [(random.choice([170, 232]), random.choice([26, 66])) for _ in range(16)]
    boxes, routes = place(sizes, links)
    assert not any(overlap(a, b) for a, b in combinations(boxes, 2))
    for link, (_, start, lane, top, bottom, _, end) in zip(links, routes, strict=True):
        assert start == boxes[link.source, 1] + boxes[link.source, 3]
        assert start <= top <= bottom < end == boxes[link.target, 1]
        assert not any(overlap((lane - 1, top, 2, bottom - top), box) for box in boxes)


def test_a_cycle_is_still_drawn():
    boxes, routes = place([(10, 10)] * 2, [Link(0, 1, 0), Link(1, 0, 1)])
    assert np.isfinite(routes).all()
    assert not overlap(*boxes)


@pytest.mark.parametrize("scheme", ["int8", "int4/block32"])
def test_constants_and_their_decoders_fold_into_the_layer(scheme):
    m = tl.sample()
    plain, quantized = (Diagram(x._graph, 0) for x in (m, m.quantize(scheme, target="litert")))
    assert [n.title for n in quantized.nodes] == [n.title for n in plain.nodes]
    layer = quantized.label(quantized.homes[m.info("hidden/weight").id])
    assert (layer["title"], layer["activation"]) == ("FULLY_CONNECTED", "RELU")
    assert [c["dtype"] for c in layer["constants"]] == [scheme[:4], "float32"]


def test_search_and_short_parameters():
    m = tl.sample()
    diagram = Diagram(m._graph, 0)
    assert [m.info(index).name for _, index in diagram.find("fully LOGITS")] == ["logits"]
    ((node, _),) = diagram.find("flat/shape")
    assert diagram.label(node)["constants"][0]["shape"] == "= 1, 1024"


@pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")
@pytest.mark.parametrize("path", corpus.files("public/tflite/*", "public/circle/*.circle"))
def test_every_operand_of_a_real_model_has_a_place(path):
    graph = tl.open(path)._graph
    for number, subgraph in enumerate(graph.subgraphs):
        diagram = Diagram(graph, number)
        written = {t for node in diagram.nodes for t in node.tensors}
        assert written <= diagram.homes.keys()
        assert set(subgraph.outputs) <= written
        assert all(diagram.label(at)["title"] for at in range(len(diagram.nodes)))


def test_a_node_counts_the_operands_that_it_has_no_room_for():
    b = builders.Builder()
    joined = b.op("CONCATENATION", [b.weight(f"w{n}", 1) for n in range(8)], "joined", (8,))
    parts = [b.add(builders.Tensor(f"p{n}", builders.dtype_of("float32"), ())) for n in range(8)]
    b.operators.append(builders.operator("UNPACK", [joined], parts))
    drawn = diagram_svg(Diagram(b.graph(*parts), 0))
    assert "and 2 more" in drawn and "8 outputs" in drawn
