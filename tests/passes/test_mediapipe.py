"""Files as MediaPipe ships them: float16 and sparse weights, and a custom operator."""

import struct
import warnings

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.dtypes import FLOAT32
from tensorlab._core.graph import Operator, Tensor
from tests import corpus
from tests.builders import Builder, cnn
from tests.integer import interpreter_of, litert, noise, reasons, sqnr


def segmenter(padding=1, size=2, side=8):
    b = Builder()

    def half(name, *shape):
        stored = b.add_constant(name, b.rng.normal(0, 0.3, shape).astype(np.float16))
        return b.op("DEQUANTIZE", [stored], f"{name}_real", shape)

    operands = (half("w", 8, size, size, 64), half("b", 8))
    x, y = b.input("x", (1, 4, 4, 64)), b.add(Tensor("y", FLOAT32, (1, side, side, 8)))
    custom = {
        "custom_code": "Convolution2DTransposeBias",
        "custom_options": struct.pack("<3i", padding, 2, 2),
    }
    b.operators.append(Operator("CUSTOM", (x, *operands), (y,), **custom))
    return b.model(y)


@pytest.mark.parametrize(("padding", "size", "side"), [(1, 2, 8), (1, 4, 8), (2, 3, 9)])
def test_the_twin_computes_what_xnnpack_makes_of_the_custom_operator(padding, size, side):
    m, data = segmenter(padding, size, side), noise((1, 4, 4, 64), 4)
    (expected,) = litert(m, [data[0]])
    assert sqnr(expected, m.run(data[0], kernels="reference").outputs[0].values) > 100
    for q in (m.quantize("int8"), m.quantize(activations="int8", data=data)):
        assert q.operators.type.iloc[-1] == "TRANSPOSE_CONV"
        assert q.info("w").dtype == "int8"
        assert "y" in reasons(q, "replaced")
        assert sqnr(expected, litert(q, [data[0]], "BUILTIN_REF")[0]) > 30


def test_options_that_are_not_mediapipes_leave_the_operator_alone():
    with pytest.warns(tl.TensorlabWarning, match="no weight"):
        assert segmenter(padding=7).quantize("int8").operators.type.iloc[-1].startswith("CUSTOM")


def test_the_file_has_no_dead_tensor_and_the_model_keeps_its_ids(tmp_path):
    m, data = segmenter(), noise((1, 4, 4, 64), 4)
    q = m.quantize(activations="int8", data=data)
    q.save(tmp_path / "q.tflite")
    saved = tl.open(tmp_path / "q.tflite")
    assert q.info("y").id == m.info("y").id
    assert q.lint().empty and saved.lint().empty
    names = [entry["name"] for entry in interpreter_of(saved).get_tensor_details() if entry["name"]]
    assert sorted(names) == ["b", "w", "x", "y", "y_shape"]
    assert np.array_equal(litert(saved, [data[0]])[0], litert(q, [data[0]])[0])


def test_a_larger_file_is_announced():
    small = cnn().quantize("int4")
    with pytest.warns(tl.TensorlabWarning, match=r"larger, from [\d,]+ to [\d,]+ bytes"):
        small.quantize("int8")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        small.quantize("float32")


def test_keeping_most_weights_is_announced():
    b = Builder()
    x = b.op("MUL", [b.input("x", (64, 64)), b.weight("table", 64, 64)], "scaled", (64, 64))
    m = b.model(b.op("FULLY_CONNECTED", [x, b.weight("w", 16, 64), -1], "y", (64, 16)))
    with pytest.warns(tl.TensorlabWarning, match="80% of the weights.*not a layer's weight"):
        m.quantize("int8")


@pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")
@pytest.mark.parametrize("path", corpus.files("hard/selfie_as*", "public/tflite/face_*"))
def test_real_files(path, tmp_path):
    m = tl.open(path)
    data = np.abs(noise(m.inputs[0].shape, 1)).clip(0, 1)
    m.quantize(activations="int8", data=data).save(tmp_path / "q.tflite")
    q = tl.open(tmp_path / "q.tflite")
    assert "unused-tensor" not in q.lint().code.tolist()
    assert not q.operators.type.str.contains("CUSTOM|DEQUANTIZE|DENSIFY").any()
    assert litert(q, [data[0]], "BUILTIN_REF")[0].shape == m.outputs[0].shape
