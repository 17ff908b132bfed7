"""Back to float, against NumPy and against the quantized model's own outputs."""

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.graph import QuantParams
from tests import corpus
from tests.builders import Builder, cnn

IMAGES = np.random.default_rng(0).normal(size=(8, 1, 8, 8, 3)).astype(np.float32)


def quant(scale, zero_point=0):
    return QuantParams(np.float32([scale]), np.int64([zero_point]))


@pytest.mark.parametrize(
    ("format", "how"),
    [
        ("tflite", {"scheme": "int4/block32"}),
        ("tflite", {"scheme": "float16"}),
        ("tflite", {"activations": "dynamic"}),
        ("tflite", {"activations": "int8", "data": IMAGES}),
        ("tflite", {"activations": "int16", "data": IMAGES, "input_type": "float32"}),
        ("tflite", {"activations": "int8", "data": IMAGES, "output_type": "uint8"}),
        ("tflite", {"activations": "int8", "data": IMAGES, "overrides": {"depthwise": None}}),
        ("circle", {"activations": "uint8", "data": IMAGES}),
    ],
)
def test_it_is_the_float_model_with_the_real_weights(format, how, tmp_path):
    m = cnn(format)
    q = m.quantize(**how)
    q.dequantize().save(tmp_path / f"back.{format}")
    back = tl.open(tmp_path / f"back.{format}")
    expected = m.replace({key: q[key].tl.real() for key in m if m[key].dtype == "float32"})
    assert back.operators["type"].tolist() == m.operators["type"].tolist()
    assert [e.name for e in back.inputs + back.outputs] == [e.name for e in q.inputs + q.outputs]
    assert back.lint().query("severity != 'note'").empty
    got, wanted = (model.run(IMAGES[0]).outputs[0].values for model in (back, expected))
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("high", "expected"), [(6, [0, 6]), (20, [0, 8])])
def test_a_relu_that_the_grid_stood_for_comes_back(high, expected):
    b = Builder()
    x = b.input("x", (1, 1), "uint8", quant=quant(0.1))
    w = b.add_constant("w", np.uint8([[126], [130]]))
    b.update(w, quant=quant(1, 128))
    y = b.op("FULLY_CONNECTED", [x, w, -1], "y", (1, 2), "uint8")
    b.update(y, quant=quant(high / 255))
    got = b.model(y).dequantize().run(np.float32([[4]])).outputs[0].values
    assert got.tolist() == [expected]


def test_a_float_model_stays_and_says_so():
    with pytest.warns(tl.TensorlabWarning, match="nothing quantized"):
        assert cnn().dequantize().changes.empty


@pytest.mark.parametrize("kernels", ["optimized", "simulated"])
def test_an_int32_activation_keeps_its_scale(kernels):
    b = Builder()
    y = b.op("QUANTIZE", [b.input("x", (1, 2), "int16", quant=quant(1e-3))], "y", (1, 2), "int32")
    flat = b.op("RESHAPE", [y, b.ints("shape", [2])], "flat", (2,), "int32")
    for index in (y, flat):
        b.update(index, quant=quant(5e-4))
    m, x = b.model(flat), np.float32([[0.5, -0.25]])
    got = m.run(x, kernels=kernels).outputs[0]
    assert got.values.tolist() == [1000, -500]
    np.testing.assert_allclose(got.tl.real(), x[0], atol=1e-6)
    assert m.dequantize().run(x).outputs[0].values.tolist() == x[0].tolist()


@pytest.mark.parametrize("path", corpus.files("public/tflite/*_int8.tflite"))
def test_real_files_give_about_the_same_outputs(path):
    q = tl.open(path)
    shape, grid = q.inputs[0].shape, q.inputs[0].quantization
    codes = np.random.default_rng(0).integers(100, 140, shape) + np.iinfo(q.inputs[0].dtype).min
    x = np.float32((codes - grid.zero_point) * grid.scale)
    got, wanted = (m.run(x).outputs[0].tl.real().values for m in (q.dequantize(), q))
    np.testing.assert_allclose(got, wanted, atol=0.15)
