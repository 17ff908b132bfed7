"""Weights inside IF and WHILE, and passed into them."""

from dataclasses import replace

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.editing import operator
from tensorlab._core.graph import Graph
from tests.builders import Builder
from tests.integer import litert, noise, sqnr

SIDE = 64
ROW, MATRIX = (1, SIDE), (SIDE, SIDE)
DATA = noise(ROW, 8)


def finish(b, *outputs):
    return b.graph(*outputs).subgraphs[0]


def parameters(b, name):
    return b.input(f"{name}/i", (1,), "int32"), b.input(f"{name}/x", ROW), b.input(name, MATRIX)


def looping(changes_weight=False):
    """Two rounds of a layer with a passed weight and one with its own, after a plain layer."""
    test, body, b = Builder(), Builder(1), Builder(2)
    go_on = test.op("LESS", [parameters(test, "test")[0], test.ints("n", [2])], "go", (1,), "bool")
    i, x, w = parameters(body, "matrix")
    x = body.op("FULLY_CONNECTED", [x, w, -1], "first", ROW)
    x = body.op("FULLY_CONNECTED", [x, body.weight("inner", *MATRIX), -1], "second", ROW)
    i = body.op("ADD", [i, body.ints("one", [1])], "next", (1,), "int32")
    w = body.op("NEG", [w], "negated", MATRIX) if changes_weight else w
    start = b.op("FULLY_CONNECTED", [b.input("x", ROW), b.weight("outer", *MATRIX), -1], "h", ROW)
    inputs = [b.ints("zero", [0]), start, b.weight("passed", *MATRIX)]
    outputs = [b.add(replace(b.tensors[at], name=f"end{at}", data=None)) for at in inputs]
    b.operators.append(
        operator("WHILE", inputs, outputs, cond_subgraph_index=1, body_subgraph_index=2)
    )
    subgraphs = finish(b, outputs[1]), finish(test, go_on), finish(body, i, x, w)
    return tl.Model(Graph("tflite", subgraphs, version=3))


def branching():
    """Nothing but an IF, whose branches read the matrix that it is handed."""
    b, branches = Builder(), []
    for name in ("then", "else"):
        each = Builder()
        operands = [each.input(f"{name}/x", ROW), each.input(f"{name}/w", MATRIX), -1]
        branches.append(finish(each, each.op("FULLY_CONNECTED", operands, name, ROW)))
    inputs = [b.input("flag", (1,), "bool"), b.input("x", ROW), b.weight("passed", *MATRIX)]
    y = b.op("IF", inputs, "y", ROW, then_subgraph_index=1, else_subgraph_index=2)
    return tl.Model(Graph("tflite", (finish(b, y), *branches), version=3))


def types(model):
    return [model.info(name).dtype for name in ("outer", "passed", "inner")]


@pytest.mark.parametrize("activations", [None, "dynamic"])
def test_weights_only(activations):
    m = looping()
    q = m.quantize("int8", activations=activations)
    assert types(q) == ["int8"] * 3 and q.info("passed").quantization.axis == 0
    assert sqnr(litert(m, [DATA[0]])[0], litert(q, [DATA[0]])[0]) > 30


def test_full_integer():
    m = looping()
    with pytest.warns(tl.TensorlabWarning, match="still compute in float"):
        q = m.quantize(activations="int8", data=DATA)
    assert types(q) == ["int8"] * 3 and q.info("h").dtype == "int8"
    assert set(q.changes.query("action == 'quantized'").name) >= {"passed", "inner"}
    assert sqnr(litert(m, [DATA[0]])[0], litert(q, [DATA[0]])[0]) > 28


@pytest.mark.filterwarnings("ignore:.*still compute in float")
@pytest.mark.parametrize("request_", [{}, {"activations": "int8", "data": DATA}])
def test_overrides_reach_inside(request_):
    q = looping().quantize("int8", overrides={"first": "int4", "inner": None}, **request_)
    assert types(q) == ["int8", "int4", "float32"]


def test_a_value_that_the_loop_changes_is_no_weight():
    assert types(looping(changes_weight=True).quantize("int8")) == ["int8", "float32", "int8"]


@pytest.mark.filterwarnings("ignore:.*still compute in float")
def test_a_model_that_is_only_a_branch():
    m, data = branching(), [[np.array([True]), x] for x in DATA]
    for q in (m.quantize("int8"), m.quantize(activations="int8", data=data)):
        assert q.info("passed").dtype == "int8"
        assert sqnr(litert(m, data[0])[0], litert(q, data[0])[0]) > 35
