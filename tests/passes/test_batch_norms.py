import numpy as np
import pytest

import tensorlab as tl
from tests.builders import Builder
from tests.integer import litert, noise, sqnr

DATA = noise((1, 4, 4, 4), 4)
GAINS = np.array([100, -0.5, 0.02, 1], np.float32)
WINDOW = {"stride_w": 1, "stride_h": 1}


def normalized(layer="CONV_2D", transposed=False, gain_shape=None, fused="NONE", peek=False):
    """A layer whose channels differ in size, and the batch norm that evens them out."""
    b = Builder()
    x, shape = b.input("x", (1, 4, 4, 4)), (1, 4, 4, 4)
    depthwise = layer == "DEPTHWISE_CONV_2D"
    weight = noise((3, 3, 4), 1) / GAINS if depthwise else (noise((3, 3, 4), 4).T / GAINS).T
    operands = [x, b.add_constant("w", weight), b.add_constant("b", 1 / GAINS)]
    if layer == "TRANSPOSE_CONV":
        operands = [b.ints("shape", shape), operands[1], x]
    options = WINDOW | ({"depth_multiplier": 1} if depthwise else {})
    x = first = b.op(layer, operands, "layer", shape, fused_activation_function=fused, **options)
    if transposed:
        x = b.op("TRANSPOSE", [x, b.ints("order", [0, 3, 1, 2])], "nchw", shape)
    gain_shape = gain_shape or ((1, 4, 1, 1) if transposed else (4,))
    x = b.op("MUL", [b.add_constant("gain", GAINS.reshape(gain_shape)), x], "scaled", shape)
    operands = [x, b.weight("shift", *gain_shape)]
    x = b.op("ADD", operands, "out", shape, fused_activation_function="RELU")
    return b.model(*([x, first] if peek else [x]))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("layer", ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"])
def test_the_folded_model_computes_the_same(layer, transposed):
    model = normalized(layer, transposed)
    folded = model.fold_batch_norms()
    assert folded.operators.type.tolist() == [layer, "TRANSPOSE"][: 1 + transposed]
    assert folded.changes.action.tolist() == ["folded"] * 2
    assert "error" not in set(folded.lint().severity)
    assert sqnr(litert(model, DATA[:1])[0], litert(folded, DATA[:1])[0]) > 110


@pytest.mark.parametrize(
    "options",
    [
        {"gain_shape": (4, 1)},
        {"gain_shape": (4,), "transposed": True},
        {"fused": "RELU"},
        {"peek": True},
    ],
)
def test_what_is_no_batch_norm_is_left(options):
    with pytest.warns(tl.TensorlabWarning, match="no batch norm"):
        assert "MUL" in normalized(**options).fold_batch_norms().operators.type.tolist()


def test_quantizing_points_to_folding_and_folding_helps():
    model = normalized(transposed=True)
    with pytest.warns(tl.TensorlabWarning, match=r"5000 times.*fold_batch_norms"):
        plain = model.quantize(activations="int8", data=DATA)
    folded = model.fold_batch_norms().quantize(activations="int8", data=DATA)
    expected, bad, good = (litert(each, DATA[:1])[0] for each in (model, plain, folded))
    assert sqnr(expected, bad) < 10 and sqnr(expected, good) > 30
