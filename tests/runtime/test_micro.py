"""kernels="tflm": the real TFLite Micro in a worker."""

import importlib.util
from dataclasses import replace

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._runtime import process
from tests.builders import Builder, cnn
from tests.integer import noise

pytest.importorskip("tflite_micro", reason="the tflm extra is not installed")

DATA = noise((1, 8, 8, 3), 4)


@pytest.mark.parametrize("format", ["tflite", "circle"])
def test_every_float_tensor_is_as_on_litert(format):
    model = cnn(format)
    micro, desktop = (model.run(DATA[0], keep="all", kernels=k) for k in ("tflm", "reference"))
    assert micro.kernels == micro["conv"].attrs["kernels"] == "tflm"
    for name in ("image", "conv", "depthwise", "logits"):
        np.testing.assert_allclose(micro[name], desktop[name], atol=1e-4)


def test_compare_runs_both_models_there():
    model = cnn()
    quantized = model.quantize(activations="int8", data=DATA)
    micro, desktop = (tl.compare(model, quantized, DATA, kernels=k) for k in ("tflm", "reference"))
    sqnr = [table.set_index("name_a").sqnr[["conv", "logits"]] for table in (micro, desktop)]
    np.testing.assert_allclose(*sqnr, atol=1)


def test_it_shows_what_the_runtime_gets_wrong():
    """Its DEQUANTIZE uses the first channel's scale for all."""
    b = Builder()
    weight = b.add_constant("w", np.float32([[1, 1], [8, 8]]))
    y = b.op("FULLY_CONNECTED", [b.input("x", (1, 2)), weight, -1], "y", (1, 2))
    model = b.model(y).quantize("int8/channel")
    with pytest.warns(tl.TensorlabWarning, match="DEQUANTIZE gives wrong values"):
        result = model.run(np.ones((1, 2), np.float32), kernels="tflm").outputs[0]
    np.testing.assert_allclose(result, [[2, 2]], rtol=1e-5)


def test_a_missing_kernel_names_its_operator():
    b = Builder()
    x = b.op("RELU", [b.input("x", (1, 4))], "relu", (1, 4))
    model = b.model(b.op("GELU", [x], "y", (1, 4)))
    with pytest.raises(tl.RunError, match=r"operator 1 \(GELU\).*has no kernel for GELU"):
        model.run(np.ones((1, 4), np.float32), kernels="tflm")


def test_a_refusal_quotes_the_runtime_and_is_never_simulated():
    hybrid = cnn().quantize("int8", activations="dynamic")
    with pytest.raises(tl.RunError, match=r"operator 0 \(CONV_2D\).*Hybrid models are not"):
        hybrid.run(DATA[0], kernels="tflm")


def test_state_is_reset_between_runs():
    b = Builder()
    x = b.input("x", (1, 4))
    state = b.add(replace(b.tensors[x], name="state", shape=(1, 6), is_variable=True))
    operands = [x, b.weight("feature", 2, 4), b.weight("time", 2, 3), b.weight("bias", 2), state]
    model, sample = b.model(b.op("SVDF", operands, "y", (1, 2), rank=1)), noise((4,), 1)
    for _ in range(3):
        found = model.run(sample, kernels="tflm").outputs[0]
        np.testing.assert_allclose(found, model.run(sample).outputs[0], atol=1e-6)


def test_another_input_size_is_refused_with_the_remedy():
    b = Builder()
    x = b.input("x", (1, 4), shape_signature=(-1, 4))
    with pytest.raises(tl.ArgumentError, match=r"with_shapes\({'x': \(3, 4\)}\)"):
        b.model(b.op("RELU", [x], "y", (1, 4))).run(noise((4,), 3), kernels="tflm")


def test_a_file_that_only_runs_once_mended_says_so():
    model = tl.Model(replace(cnn()._graph, outside_buffers=True))
    with pytest.warns(tl.TensorlabWarning, match="behind the flatbuffer"):
        found = model.run(DATA[0], kernels="tflm").outputs[0]
    np.testing.assert_allclose(found, model.run(DATA[0]).outputs[0], atol=1e-4)


def test_it_needs_its_own_extra_and_not_litert(monkeypatch):
    find_spec, hidden = importlib.util.find_spec, {"ai_edge_litert"}
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n: None if n in hidden else find_spec(n)
    )
    assert cnn().run(DATA[0], kernels="tflm").outputs[0].shape == (1, 10)
    psutil = pytest.importorskip("psutil")
    worker = next(w for w in process._workers if w.runtime.module == "tflite_micro")
    libraries = [each.path for each in psutil.Process(worker.process.pid).memory_maps()]
    assert not any("ai_edge_litert" in path for path in libraries)
    hidden.add("tflite_micro")
    with pytest.raises(ImportError, match=r"needs tflite-micro.*\[tflm\]"):
        cnn().run(DATA[0], kernels="tflm")
