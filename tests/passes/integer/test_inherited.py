"""Models that bring their own grids: from training, in uint8, or in any other integer type."""

import warnings

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.graph import QuantParams
from tests import corpus
from tests.builders import Builder, cnn
from tests.integer import grid, litert, noise, reasons, sqnr

DATA = noise((1, 8), 16)


def scaled(b, index, scale, zero_point=0):
    scale = np.atleast_1d(np.float32(scale))
    b.update(index, quant=QuantParams(scale, np.full(scale.size, zero_point, np.int64)))
    return index


def fake(b, x, name, low, high, **options):
    options = {"num_bits": 8} | options
    return b.op("FAKE_QUANT", [x], name, b.tensors[x].shape, min=low, max=high, **options)


def pair(b, x, name, low, high):
    scale, shape = (high - low) / 255, b.tensors[x].shape
    codes = b.op("QUANTIZE", [x], f"{name}_codes", shape, "int8")
    return b.op("DEQUANTIZE", [scaled(b, codes, scale, round(-128 - low / scale))], name, shape)


def trained(mark):
    """Two layers, of which the first relies on its range for a RELU."""
    b = Builder()
    x = mark(b, b.input("x", (1, 8)), "xq", -2.0, 3.1)
    w = mark(b, b.weight("w", 8, 8), "wq", -1.28, 1.27)
    x = b.op("FULLY_CONNECTED", [x, w, b.weight("b", 8)], "h", (1, 8))
    x = mark(b, b.op("RESHAPE", [x, b.ints("shape", [1, 8])], "flat", (1, 8)), "hq", 0.0, 1.02)
    w = mark(b, b.weight("v", 4, 8), "vq", -1.28, 1.27)
    x = mark(b, b.op("FULLY_CONNECTED", [x, w, -1], "logits", (1, 4)), "lq", -1.0, 1.55)
    return b.model(b.op("SOFTMAX", [x], "y", (1, 4), beta=1.0))


@pytest.mark.parametrize("mark", [fake, pair])
@pytest.mark.parametrize("request_", [{}, {"data": DATA / 10}])
def test_trained_ranges_become_the_grids(mark, request_):
    m = trained(mark)
    q = m.quantize(activations="int8", **request_)
    assert q.operators.type.tolist() == ["FULLY_CONNECTED", "RESHAPE", "FULLY_CONNECTED", "SOFTMAX"]
    assert grid(q, "x") == ("int8", pytest.approx(0.02), -28)
    assert grid(q, "h") == grid(q, "hq") == ("int8", pytest.approx(0.004), -128)
    assert np.array_equal(q["w"].values, np.round(m["w"].values / 0.01))
    assert "from training" in reasons(q, "quantized")["lq"] and q.lint().empty
    for x in DATA:
        assert np.abs(litert(m, [x])[0] - litert(q, [x])[0]).max() < 1.5 / 256


def test_a_dict_pins_a_range_and_an_override_finds_its_layer():
    q = trained(fake).quantize(
        activations="int8", ranges={"x": (-1.28, 1.27)}, overrides={"logits": None}
    )
    assert grid(q, "x")[1:] == (pytest.approx(0.01), 0) and q.info("v").dtype == "float32"


def test_a_pinned_range_follows_a_tensor_into_its_marker():
    q = trained(fake).quantize(activations="int8", ranges={"logits": (-2.56, 2.54)})
    assert grid(q, "lq")[1:] == (pytest.approx(0.02), 0)


def test_what_training_left_out_needs_data():
    b = Builder()
    x = fake(b, b.input("x", (1, 8)), "xq", -2.0, 2.0)
    m = b.model(b.op("FULLY_CONNECTED", [x, b.weight("w", 4, 8), -1], "y", (1, 4)))
    with pytest.raises(tl.TensorlabError, match=r"from training have none for tensor 'y'.*data="):
        m.quantize(activations="int8")
    assert grid(m.quantize(activations="int8", data=DATA), "x")[1] == pytest.approx(4 / 255)


def test_a_tensor_that_is_read_both_ways_keeps_both_ranges():
    b = Builder()
    x = b.input("x", (1, 8))
    m = b.model(b.op("ADD", [x, fake(b, x, "xq", -0.5, 0.5)], "y", (1, 8)))
    q = m.quantize(activations="int8", data=DATA)
    assert sqnr(litert(m, [DATA[0]])[0], litert(q, [DATA[0]])[0]) > 30


def test_narrow_and_per_channel_weights_keep_their_codes():
    b = Builder()
    x, scales = fake(b, b.input("x", (1, 8)), "xq", -2.0, 2.0), np.linspace(0.01, 0.02, 8)
    codes = b.rng.integers(-50, 50, (8, 8)).astype(np.int8)
    w = b.op("DEQUANTIZE", [scaled(b, b.add_constant("w", codes), scales)], "wq", (8, 8))
    x = fake(b, b.op("FULLY_CONNECTED", [x, w, -1], "h", (1, 8)), "hq", -4.0, 4.0)
    v = fake(b, b.weight("v", 4, 8), "vq", -0.7, 0.7, num_bits=4, narrow_range=True)
    m = b.model(fake(b, b.op("FULLY_CONNECTED", [x, v, -1], "z", (1, 4)), "y", -4.0, 4.0))
    q = m.quantize(activations="int8")
    assert np.array_equal(q["w"].values, codes)
    assert np.array_equal(q["v"].values, np.round(m["v"].values / 0.1).clip(-7, 7))


def test_an_empty_range_is_an_error():
    b = Builder()
    m = b.model(fake(b, b.input("x", (1, 8)), "y", 0.0, 0.0))
    with pytest.raises(tl.FormatError, match="gives no grid"):
        m.quantize(activations="int8")


def old_layer(codes, zero_point):
    b = Builder()
    x = scaled(b, b.input("x", (1, 8), "uint8"), 1 / 64, 128)
    w = scaled(b, b.add_constant("w", codes.astype(np.uint8)), 0.01, zero_point)
    bias = scaled(b, b.ints("b", [100, -200, 300, 0]), 0.01 / 64)
    return b.model(scaled(b, b.op("FULLY_CONNECTED", [x, w, bias], "y", (1, 4), "uint8"), 0.03, 90))


@pytest.mark.parametrize("seed", range(4))
def test_uint8_becomes_int8_without_data(seed):
    codes = np.random.default_rng(seed).integers(0, 240, (4, 8))
    codes[0, 0] = 255
    m = old_layer(codes, 120)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        q = m.quantize(activations="int8")
    assert grid(q, "x") == ("int8", 1 / 64, 0) and grid(q, "y") == ("int8", grid(m, "y")[1], -38)
    assert np.array_equal(q["w"].values[1:], codes[1:] - 120)
    assert q["b"].values[1:].tolist() == [-200, 300, 0]
    assert reasons(q, "rescaled")["w"].startswith("25.0% of its channels")
    for x in DATA:
        assert np.abs(litert(m, [x])[0] - litert(q, [x])[0]).max() < 1.01 * 0.03


@pytest.mark.parametrize(
    "request_",
    [
        {"activations": "int16"},
        {"activations": "uint8", "target": "one"},
        {"activations": "int8", "data": noise((1, 8, 8, 3), 8)},
    ],
)
def test_another_integer_model_is_quantized_again_with_a_note(request_):
    data = noise((1, 8, 8, 3), 8)
    old = cnn().quantize(activations="int8", data=data, input_type="float32")
    with pytest.warns(tl.TensorlabWarning, match="quantized already.*does not come back"):
        new = old.quantize(**request_)
    assert new.outputs[0].dtype == request_["activations"]
    assert np.allclose(new["fc/weight"].tl.real(), old["fc/weight"].tl.real())
    assert sqnr(*(m.run(data[0]).outputs[0].tl.real().values for m in (old, new))) > 30


def test_data_gives_an_int8_model_new_ranges():
    data = noise((1, 8, 8, 3), 8)
    old = cnn().quantize(activations="int8", data=data * 100)
    with pytest.warns(tl.TensorlabWarning, match="quantized already"):
        new = old.quantize(activations="int8", data=data)
    assert grid(new, "image")[1] == pytest.approx(grid(old, "image")[1] / 100)


@corpus.needs_corpus
def test_mobilenet_v1_runs_on_tflite_micro():
    pytest.importorskip("tflite_micro")
    m = tl.open(corpus.ROOT / "public/tflite/mobilenet_v1_uint8.tflite")
    q = m.quantize(activations="int8")
    assert q.operators.type.tolist() == m.operators.type.tolist()
    x = np.abs(noise((1, 128, 128, 3), 1)[0]).clip(0, 1) - 0.5
    old, new = m.run(x, keep="all"), q.run(x, kernels="tflm")
    assert new.outputs[0].dtype == np.int8
    for op in m._graph.subgraphs[0].operators:
        source, result = op.inputs[0], op.outputs[0]
        layer = q.extract([source], [result]).run(old[source].tl.real().values).outputs[0].values
        steps = np.abs(layer.astype(int) + 128 - old[result].values)
        assert np.mean(steps <= 1) > 0.97


@pytest.mark.parametrize("mark", [fake, pair])
def test_marked_weights_keep_their_codes_when_activations_stay_float(mark):
    m = trained(mark)
    q = m.quantize("int8")
    assert q.info("w").dtype == q.info("v").dtype == "int8"
    assert np.array_equal(q["w"].values, np.round(m["w"].values / 0.01))
    assert np.allclose(litert(m, [DATA[0]])[0], litert(q, [DATA[0]])[0], atol=1e-6)
    assert m.quantize("int4").info("w").dtype == "int4"


@pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")
def test_a_trained_model_is_judged_like_any_other():
    m = trained(fake)
    table = tl.diagnose(m, m.quantize(activations="int8"), DATA)
    assert table.attrs["verdict"] == "healthy" and set(table.cause) == {"rounding"}
    assert set(m.sensitivity(DATA, ["int4"]).name) == {"w", "v"}
