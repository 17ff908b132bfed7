"""Finding a tensor, and telling it from the others."""

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.data import TensorData
from tensorlab._render.channels import channels
from tensorlab._render.diagram import Diagram
from tensorlab._render.displayed import Reading
from tensorlab._render.listing import Filter, Listing
from tensorlab._render.names import short_name
from tensorlab._render.report import write_report
from tests import builders


def test_a_long_name_is_cut_to_what_tells_it_apart():
    b = builders.Builder()
    for n in range(12):
        for part in ("weights_quant", "act_quant"):
            b.weight(f"Net/Net/Conv2d_{n}/{part}/FakeQuantWithMinMaxVars", 1)
    graph = b.graph()
    labels = [short_name(graph, key) for key, _ in graph.tensors()]
    assert labels[2] == "…Conv2d_1/weights_quant…" and len(set(labels)) == 24


@pytest.mark.parametrize(
    ("text", "name"), [("#1", "depthwise"), ("relu #0", "conv"), ("#0 weight", "conv/weight")]
)
def test_search_finds_operators_fused_activations_and_numbers(text, name):
    m = tl.sample()
    index, listing, diagram = m.info(name).id, Listing(m._graph), Diagram(m._graph, 0)
    for words in (text, str(index)):
        assert diagram.find(words)[0][1] == index
        assert index in (rows := listing.matching(Filter(words))) and len(rows) <= 3


def test_a_dead_channel_has_no_say_in_the_error():
    values = np.float32([[1, -1], [1e-20, 0], [2, 1], [3, 1]])
    marks = channels(Reading(TensorData.of(values), TensorData.of(values * 0.9)), 0, 4, 64)
    assert marks.dead == 1
    np.testing.assert_allclose(marks.sqnr, [20, np.nan, 20, 20], 1e-4)
    mostly_dead = TensorData.of(np.float32([[1e-30]] * 240 + [[1]] * 16))
    assert channels(Reading(mostly_dead, None), 0, 256, 64).dead == 240


def test_the_report_has_the_operators_options(tmp_path):
    write_report(tl.sample()._graph, tmp_path / "r.html")
    assert "stride_w 1" in (tmp_path / "r.html").read_text()
