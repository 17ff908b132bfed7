"""Roles and axis names, found from operators."""

import pytest

import tensorlab as tl
from tensorlab._ops.unpacking import unpacking_steps
from tests import corpus
from tests.builders import Builder, cnn
from tests.disguises import scrambled


def layouts(m):
    return dict(zip(m.tensors["name"], m.tensors["layout"], strict=True))


def test_operands_take_their_operators_layouts_and_roles():
    table = cnn().tensors.set_index("name")
    assert table.loc[:, ["layout", "role"]].T.to_dict("list") == {
        "image": ["NHWC", "input"],
        "conv/weight": ["OHWI", "weight"],
        "conv/bias": ["O", "bias"],
        "conv": ["NHWC", "activation"],
        "depthwise/weight": ["IHWO", "weight"],
        "depthwise/bias": ["O", "bias"],
        "depthwise": ["NHWC", "activation"],
        "flat/shape": ["?", "parameter"],
        "flat": ["??", "activation"],
        "fc/weight": ["OI", "weight"],
        "fc/bias": ["O", "bias"],
        "logits": ["??", "output"],
    }


def test_names_spread_through_transposes_elementwise_operators_and_dequantize():
    b = Builder()
    x = b.op("MUL", [b.input("x", (1, 3, 4, 5)), b.weight("gain", 3, 1, 1)], "scaled", (1, 3, 4, 5))
    x = b.op("TRANSPOSE", [x, b.ints("order", [0, 2, 3, 1])], "moved", (1, 4, 5, 3))
    w = b.op("DEQUANTIZE", [b.weight("stored", 2, 1, 1, 3)], "w", (2, 1, 1, 3))
    x = b.op("CONV_2D", [x, w, -1], "conv", (1, 4, 5, 2))
    m = b.model(b.op("TRANSPOSE", [x, b.ints("back", [0, 3, 1, 2])], "y", (1, 2, 4, 5)))
    found = layouts(m)
    assert [found[name] for name in ("x", "gain", "stored", "y")] == ["NCHW", "CHW", "OHWI", "NCHW"]
    assert m.info("stored").role == "weight"


def test_a_reshape_names_axes_only_when_it_moves_ones():
    b = Builder()
    x = b.op("RESHAPE", [b.input("x", (1, 1, 4, 6))], "moved", (1, 4, 6, 1))
    x = b.op("MAX_POOL_2D", [x], "pool", (1, 4, 6, 1))
    found = layouts(b.model(b.op("RESHAPE", [x], "y", (1, 6, 4, 1))))
    assert (found["x"], found["y"]) == ("NCHW", "????")


@pytest.mark.parametrize(("adjoint", "layout"), [(False, "?IO"), (True, "?OI")])
def test_only_a_stored_matmul_operand_is_named(adjoint, layout):
    b = Builder()
    x = b.input("x", (1, 4, 4))
    y = b.op("BATCH_MATMUL", [x, b.weight("w", 1, 4, 4)], "y", (1, 4, 4), adjoint_rhs=adjoint)
    found = layouts(b.model(b.op("BATCH_MATMUL", [y, x], "z", (1, 4, 4))))
    assert (found["w"], found["x"]) == (layout, "???")


@pytest.mark.parametrize("path", corpus.files("made/tiny/cnn_*.circle", "made/tiny/inst*.circle"))
def test_a_pytorch_export_takes_nchw(path):
    m = tl.open(path)
    assert [info.layout for info in m.inputs + m.outputs] == ["NCHW", "NCHW"]


def test_an_empty_constant_has_the_role_of_its_use():
    b = Builder()
    y = b.op("RESHAPE", [b.input("x", (1,)), b.ints("shape", [])], "y", ())
    assert b.model(y).info("shape").role == "parameter"


@pytest.mark.parametrize("scheme", ["int4/block32/asym", "int16/asym", "bfloat16", "float8"])
def test_decoding_arithmetic_is_told_by_its_form_and_not_by_names(scheme):
    m, new = scrambled(cnn().quantize(scheme))
    weight = m.info(new[cnn().info("fc/weight").id])
    assert (weight.role, weight.layout) == ("weight", "OI")


def test_a_models_own_arithmetic_on_integers_is_no_decoding():
    b = Builder()
    counts = b.op("CAST", [b.ints("counts", [1, 2])], "real", (2,))
    scaled = b.op("MUL", [counts, b.weight("gain", 1)], "counts_unpacked", (2,))
    m = b.model(b.op("ADD", [b.input("x", (2,)), scaled], "y", (2,)))
    assert not unpacking_steps(m._graph.subgraphs[0])
