"""`Model.with_batch`: a batch must give what its samples give alone, in the shapes declared."""

import numpy as np
import pytest

import tensorlab as tl
from tests.builders import Builder, cnn

X = (1, 4, 6)

# The operator, its operands ("x", or the values of a parameter), its result's shape, its options
CASES = [
    ("RESHAPE", ["x", [4, 6]], (4, 6), {}),
    ("RESHAPE", ["x", [1, -1]], (1, 24), {}),
    ("RESHAPE", ["x", [-1, 8]], (3, 8), {}),
    ("RESHAPE", ["x"], (1, 24), {"new_shape": (1, 24)}),
    ("SQUEEZE", ["x"], (4, 6), {}),
    ("EXPAND_DIMS", ["x", [0]], (1, 1, 4, 6), {}),
    ("TRANSPOSE", ["x", [1, 0, 2]], (4, 1, 6), {}),
    ("MEAN", ["x", [-1]], (1, 4), {}),
    ("SLICE", ["x", [0, 1, 0], [1, 2, 6]], (1, 2, 6), {}),
    ("STRIDED_SLICE", ["x", [0, 1, 0], [1, 2, 6], [1, 1, 2]], (1, 3), {"shrink_axis_mask": 2}),
    ("PAD", ["x", [[0, 0], [1, 1], [0, 0]]], (1, 6, 6), {}),
    ("BROADCAST_TO", ["x", [2, 1, 4, 6]], (2, 1, 4, 6), {}),
    ("GATHER", ["x", [3, 0]], (1, 2, 6), {"axis": 1}),
    ("CONCATENATION", ["x", "x"], (1, 8, 6), {"axis": 1}),
    ("PACK", ["x", "x"], (2, 1, 4, 6), {"axis": 0, "values_count": 2}),
    ("BATCH_MATMUL", ["x", "x"], (1, 4, 4), {"adjoint_rhs": True}),
    ("SOFTMAX", ["x"], X, {"beta": 1.0}),
    ("CUMSUM", ["x", 1], X, {}),
]


def single(type, operands, shape, options):
    b = Builder()
    x = b.input("x", X)
    inputs = [x if operand == "x" else b.ints("parameter", operand) for operand in operands]
    return b.model(b.op(type, inputs, "y", shape, **options))


def check(m, size=3):
    shape = m.info(m._graph.subgraphs[0].inputs[0]).shape
    inputs = np.random.default_rng(0).normal(size=(size, *shape))
    batched = m.with_batch(size)
    together = batched.run(np.concatenate(inputs), keep="all")
    alone = [m.run(x, keep="all") for x in inputs]
    for key in together:
        assert together[key].shape == batched.info(key).shape
        (axis,) = np.flatnonzero(np.not_equal(together[key].shape, alone[0][key].shape))
        expected = np.concatenate([trace[key] for trace in alone], axis)
        np.testing.assert_allclose(together[key], expected, atol=1e-4)
    return batched


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_operators(case):
    check(single(*case))


def test_a_network_there_and_back(tmp_path):
    batched = check(cnn())
    assert batched.changes["name"].tolist() == ["image", "conv", "depthwise", "flat", "logits"]
    batched.save(tmp_path / "three.tflite")
    back = tl.open(tmp_path / "three.tflite").with_batch(1)
    x = np.ones((8, 8, 3))
    np.testing.assert_array_equal(back.run(x)["logits"], cnn().run(x)["logits"])


@pytest.mark.parametrize(
    "case",
    [
        ("SUM", ["x", [0, 1]], (6,), {}),
        ("CONCATENATION", ["x", "x"], (2, 4, 6), {"axis": 0}),
        ("TILE", ["x", [2, 1, 1]], (2, 4, 6), {}),
        ("GATHER", ["x", [0]], X, {}),
        ("ADD", ["x", np.ones((5, 1, 1)).tolist()], (5, 4, 6), {}),
        ("WHERE", ["x"], (1, 3), {}),
    ],
    ids=lambda case: case[0],
)
def test_the_operator_that_prevents_it_is_named(case):
    with pytest.raises(tl.UnsupportedError, match=rf"operator 0 \({case[0]}\) prevents it"):
        single(*case).with_batch(5)


def test_arguments():
    with pytest.warns(tl.TensorlabWarning, match="already"):
        cnn().with_batch(1)
    for size in (0, -1, 2.0, True, "3", 2**40):
        with pytest.raises(tl.TensorlabError):
            cnn().with_batch(size)
