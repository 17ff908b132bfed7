from dataclasses import replace

import pytest

import tensorlab as tl
from tensorlab._formats.constants import load
from tensorlab._render.descriptions import describe_tensor, size_with_scales
from tensorlab._render.overview import bytes_of, interface_of
from tests import builders


def test_a_layer_holds_its_weight_and_its_bias():
    found = bytes_of(builders.cnn()._graph)
    assert found.layers[0][1:5] == ("fc/weight", "FULLY_CONNECTED", "float32", 4 * (5120 + 10))
    assert dict(found.by_type) == {"float32": 4 * (5130 + 216 + 8 + 72 + 8), "int32": 8}


def test_block_scales_count_for_their_layer_and_nothing_is_lost():
    m = tl.sample().quantize("int4/block32")
    layers = bytes_of(m._graph).layers
    assert (layers[0].name, layers[0].dtype) == ("hidden/weight", "int4")
    assert layers[0].nbytes == 65536 // 2 + 2048 * 2 + 64 * 4
    assert sum(layer.nbytes for layer in layers) == m.tensors.query("constant")["nbytes"].sum()


def test_the_interface_and_a_tensors_neighbours():
    graph = builders.cnn()._graph
    assert [port["name"] for port in interface_of(graph)["outputs"]] == ["logits"]
    conv = describe_tensor(graph, graph.keys_by_name["conv"][0])
    assert conv["producer"] == {"id": 0, "type": "CONV_2D"}
    assert conv["consumers"] == [{"id": 1, "type": "DEPTHWISE_CONV_2D"}]


@pytest.mark.parametrize("scheme", ["int8", "int4/block32", "float16", "q4_0"])
def test_the_previewed_size_is_what_saving_gains(scheme, tmp_path):
    m, key = tl.sample(), "hidden/weight"
    smaller = m.replace({key: m[key].tl.quantize(scheme)})
    for name, model in (("a", m), ("b", smaller)):
        model.save(tmp_path / f"{name}.circle")
    gained = (tmp_path / "a.circle").stat().st_size - (tmp_path / "b.circle").stat().st_size
    previewed = m.info(key).nbytes - size_with_scales(load(smaller._graph, (0, m.info(key).id)))
    assert previewed == pytest.approx(gained, abs=2000)  # the operators that decode it


def test_a_compiled_program_counts_among_the_bytes():
    graph = builders.cnn()._graph
    first, *others = graph.subgraphs[0].operators
    compiled = replace(first, type="CUSTOM", custom_code="npu", custom_options=bytes(90_000))
    subgraph = replace(graph.subgraphs[0], operators=(compiled, *others))
    found = bytes_of(graph.with_subgraph(0, subgraph))
    assert found.by_type[0] == ("custom options", 90_000)
    assert found.layers[0].operator == "CUSTOM:npu"
