"""Ranges cut to what readers see, and masks that the model computes."""

import numpy as np
import pytest

from tensorlab._passes.editor import Editor
from tensorlab._passes.integer.visible import visible_ranges
from tests.integer import grid, litert, noise, reasons, sqnr
from tests.passes.rewrites.harness import Net

SHAPE = (1, 512)
INF = np.inf
READERS = {
    "relu": (lambda n, x: n.do("RELU", n.reshape(x, 2, 256)), 0, INF),
    "relu6": (lambda n, x: n.do("RELU6", x), 0, 6),
    "hard swish": (lambda n, x: n.do("HARD_SWISH", x), -3, INF),
    "spelt out": (lambda n, x: n.do("MUL", x, n.do("ADD", x, 3.0, fused="RELU6")), -3, INF),
    "logistic": (lambda n, x: n.do("LOGISTIC", x), -6.2, 6.2),
    "tanh": (lambda n, x: n.do("TANH", x), -3.1, 3.1),
    "elu": (lambda n, x: n.do("ELU", x), -6.2, INF),
    "gelu": (lambda n, x: n.do("GELU", x), -3.8, INF),
    "silu": (lambda n, x: n.do("MUL", n.do("LOGISTIC", x), x), -9.8, INF),
    "floor": (lambda n, x: n.do("MAXIMUM", x, -2.0), -2, INF),
    "gains": (lambda n, x: n.do("MUL", x, [[2.0], [-3.0]], fused="RELU6"), -2, 3),
    "shift": (lambda n, x: n.do("SUB", 1.0, x, fused="RELU"), -INF, 1),
    "both": (lambda n, x: n.do("ADD", n.do("RELU6", x), n.do("TANH", x)), -3.1, 6),
    "all": (lambda n, x: n.do("ADD", n.do("RELU", x), x), -INF, INF),
}


@pytest.mark.parametrize("reader", READERS)
def test_clipping_to_the_visible_range_changes_nothing(reader):
    n, (build, low, high) = Net(), READERS[reader]
    model = n.model(build(n, n.input("x", SHAPE)))
    ends = visible_ranges(Editor(model._graph)).get(0, (-INF, INF))
    assert ends == pytest.approx((low, high), abs=0.06)
    x = np.linspace(-50, 50, 512, dtype=np.float32).reshape(SHAPE)
    whole, clipped = (litert(model, [each])[0] for each in (x, np.clip(x, *ends)))
    assert np.abs(whole - clipped).max() <= np.ptp(np.minimum(whole, 1)) / 500


def test_quantize_cuts_but_not_for_one_nor_at_the_ends():
    n = Net()
    x = n.input("x", SHAPE)
    wide = n.do("MUL", x, 100.0)
    y, data = n.do("LOGISTIC", wide), noise(SHAPE, 2)
    q = n.model(y).quantize(activations="int8", data=data)
    assert grid(q, wide)[1] == pytest.approx(12.5 / 255, rel=0.02) and grid(q, x)[1] > 0.02
    assert "cut to" in reasons(q, "quantized")[n.tensors[wide].name]
    assert grid(n.model(y).quantize(activations="uint8", data=data, target="one"), wide)[1] > 1
    assert grid(n.model(y, wide).quantize(activations="int8", data=data), wide)[1] > 1


def selected(n, scores, keep):
    operands = [n.op("CAST", [keep], "flag", (1, 8), "bool"), n.number(0), n.number(-3.4e38)]
    return n.do("ADD", scores, n.reshape(n.op("SELECT_V2", operands, "mask", (1, 8)), 1, 1, 8))


def hidden(n, keep):
    return n.do("SUB", 1.0, n.reshape(n.op("CAST", [keep], "flag", (1, 8)), 1, 1, 8))


def with_causal(n, scores, keep):
    causal = np.where(np.tri(8), 0, -np.inf)
    return n.do("ADD", n.do("ADD", n.do("MUL", hidden(n, keep), -1e9), causal), scores)


MASKS = {
    "selected": selected,
    "multiplied": lambda n, scores, keep: n.do("ADD", scores, n.do("MUL", hidden(n, keep), -1e4)),
    "subtracted": lambda n, scores, keep: n.do("SUB", scores, n.do("MUL", 1e9, hidden(n, keep))),
    "scaled": lambda n, scores, keep: n.do("MUL", selected(n, scores, keep), 0.5),
    "with causal": with_causal,
}


def attention(mask, peek=False):
    n = Net()
    masked = MASKS[mask](n, n.input("scores", (1, 8, 8)), n.input("keep", (1, 8), "int32"))
    weights = n.do("SOFTMAX", masked, beta=1.0)
    return n.model(weights, masked) if peek else n.model(weights)


@pytest.mark.parametrize("calibrated_length", [5, 8])
@pytest.mark.parametrize("mask", MASKS)
def test_computed_masks_hide_for_all_scores(mask, calibrated_length):
    model, scores = attention(mask), noise((1, 8, 8), 4)
    keep, fewer = (np.int32(np.arange(8) < length)[None] for length in (calibrated_length, 3))
    q = model.quantize(activations="int8", data=[[each, keep] for each in scores])
    assert reasons(q, "clamped") and q.info(q.outputs[0].id).dtype == "int8"
    assert all("CAST" in reason for reason in reasons(q, "kept").values())
    assert sqnr(*(litert(m, [scores[0], fewer])[0] for m in (model, q))) > 27
    adverse = np.broadcast_to(np.where(fewer, -1e3, 1e3), (1, 8, 8))
    assert not litert(q, [adverse, fewer])[0][..., 3:].any()


def test_a_mask_that_is_also_an_output_keeps_its_depth():
    data = [[noise((1, 8, 8), 1)[0], np.int32(np.arange(8) < 5)[None]]]
    assert not reasons(
        attention("selected", True).quantize(activations="int8", data=data), "clamped"
    )
