"""The editor: its answers follow its edits, and ids keep their meaning."""

from dataclasses import replace

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import FLOAT32
from tensorlab._core.editing import operator
from tensorlab._core.graph import ABSENT, Tensor
from tensorlab._passes.context import rewrite
from tensorlab._passes.editor import Editor
from tensorlab._passes.rewrites.batch_norms import fold_batch_norms
from tests.builders import Builder, cnn


def two_layers(shared=False):
    """Two fully connected layers without biases, each with a gain behind it."""
    b = Builder()
    x, weight = b.input("x", (1, 4)), b.weight("w0", 4, 4)
    for n in range(2):
        weight = b.weight("w1", 4, 4) if n and not shared else weight
        x = b.op("FULLY_CONNECTED", [x, weight, ABSENT], f"fc{n}", (1, 4))
        x = b.op("MUL", [x, b.weight(f"gain{n}", 4)], f"out{n}", (1, 4))
    return b.model(x)


def double_weights(editor, context):
    for layer in editor.layers():
        doubled = TensorData.of(2 * editor.data(layer.operands[1]).real())
        editor.set_constant(layer.node, layer.weight_at, doubled, "doubled", "for the test")


@pytest.mark.parametrize("shared", [False, True])
def test_each_rewrite_sees_the_values_that_the_last_one_left(shared):
    model = two_layers(shared)
    graph, changes = rewrite(model._graph, double_weights, fold_batch_norms, double_weights)
    editor = Editor(graph)
    assert [node.op.type for node in editor.nodes()] == ["FULLY_CONNECTED"] * 2
    for n, layer in enumerate(editor.layers()):
        weight, gain = model["w0" if shared else f"w{n}"].values, model[f"gain{n}"].values
        found = editor.data(layer.operands[1]).real()
        np.testing.assert_allclose(found, 4 * weight * gain[:, None], rtol=1e-6)
    actions = ["doubled"] * 2 + ["folded"] * 4 + ["doubled"] * 2
    assert [change.action for change in changes] == actions
    assert "error" not in set(tl.Model(graph).lint().severity)


def test_a_shared_constant_is_copied_for_the_node_that_changes_it():
    model = two_layers(shared=True)
    editor, ones = Editor(model._graph), np.ones((4, 4), np.float32)
    first, second = editor.layers()
    old = first.operands[1]
    new = editor.set_constant(first.node, 1, TensorData.of(ones), "set", "a reason")
    assert (first.operands[1], second.operands[1]) == (new, old)
    assert editor.sole_reader(old) is second.node
    np.testing.assert_array_equal(editor.data(new).real(), ones)
    np.testing.assert_array_equal(editor.data(old).real(), model["w0"].values)
    assert editor.changes == [(0, new, "w0_1", "set", "a reason")]


def test_a_constant_with_one_reader_keeps_its_id_and_the_given_model_its_values():
    model = two_layers()
    before = model["w0"].values.copy()
    graph, _ = rewrite(model._graph, double_weights)
    assert len(graph.subgraphs[0].tensors) == len(model._graph.subgraphs[0].tensors)
    np.testing.assert_array_equal(tl.Model(graph)["w0"].values, 2 * before)
    np.testing.assert_array_equal(model["w0"].values, before)


def test_a_vacant_id_goes_to_no_other_tensor():
    model = two_layers()
    vacant = model.info("gain0").id
    editor = Editor(rewrite(model._graph, fold_batch_norms)[0])
    assert editor.tensors[vacant].data is None
    count = len(editor.tensors)
    assert editor.constant([1.0], name="other") == count
    assert editor.name(vacant) == "gain0"


def test_what_the_caller_reads_has_no_sole_reader():
    editor = Editor(two_layers()._graph)
    layer, gain = editor.nodes()[:2]
    (result,) = layer.op.outputs
    assert editor.sole_reader(result, "MUL") is gain
    assert editor.sole_reader(result, "ADD") is None
    editor.outputs.append(result)
    assert editor.sole_reader(result) is None


def test_layers_know_their_channel_axes():
    axes = [(x.weight_axis("O"), x.weight_axis("I")) for x in Editor(cnn()._graph).layers()]
    assert axes == [(0, 3), (3, 3), (0, 1)]


@pytest.mark.parametrize("seed", range(10))
def test_producers_and_readers_match_a_fresh_scan_after_any_edits(seed):
    rng, editor = np.random.default_rng(seed), Editor(cnn()._graph)
    order = editor.nodes()

    def any_tensor():
        return int(rng.integers(len(editor.tensors)))

    def fresh():
        return editor.add(Tensor("t", FLOAT32, (1,)))

    for _ in range(60):
        node = order[at := int(rng.integers(len(order)))]
        match rng.integers(6 if order[1:] else 5):
            case 0:
                op = operator("ADD", [any_tensor(), any_tensor()], [fresh()])
                order.insert(at, editor.insert(op, before=node))
            case 1:
                editor.replace(node, replace(node.op, inputs=(any_tensor(),) * 2))
            case 2:
                editor.set_input(node, int(rng.integers(2)), any_tensor())
            case 3:
                editor.set_outputs(node, fresh())
            case 4:
                editor.set_constant(node, 1, TensorData.of(np.ones(2, np.float32)), "set", "", "c")
            case 5:
                editor.remove(order.pop(at))
        assert editor.nodes() == order
        scanned = editor.finish().subgraphs[0]
        for index in range(len(editor.tensors)):
            maker = scanned.producers.get(index)
            assert editor.producer(index) is (None if maker is None else order[maker])
            readers = {order[use.operator] for use in scanned.uses.get(index, ())}
            assert set(editor.readers(index)) == readers
