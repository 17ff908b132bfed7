"""The integer LSTM, against the float one on LiteRT's own kernels."""

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.dtypes import FLOAT32
from tensorlab._core.graph import Tensor
from tests import corpus
from tests.builders import Builder
from tests.integer import KERNELS, grid, interpreter_of, invoke, litert, noise, reasons, sqnr

CELLS, WIDTH = 16, 8


def add_lstm(b, x, features="", type="UNIDIRECTIONAL_SEQUENCE_LSTM", **options):
    size = 12 if "projection" in features else CELLS
    *lead, _ = b.tensors[x].shape
    batch = lead[-1 if options.get("time_major") else 0]

    def per_gate(name, *shape, gates="ifco", wanted=True):
        absent = "ifco" if not wanted else "i" if "cifg" in features else ""
        return [-1 if gate in absent else b.weight(f"{name}_{gate}", *shape) for gate in gates]

    inputs = [x, *per_gate("w", CELLS, WIDTH), *per_gate("r", CELLS, size)]
    inputs += per_gate("peephole", CELLS, gates="ifo", wanted="peephole" in features)
    inputs += per_gate("b", CELLS)
    projects = "projection" in features
    inputs += [b.weight("p", size, CELLS), b.weight("pb", size)] if projects else [-1, -1]
    for name, count in (("h", size), ("c", CELLS)):
        inputs.append(b.add(Tensor(name, FLOAT32, (batch, count), is_variable=True)))
    inputs += per_gate("gain", CELLS, wanted="norm" in features)
    options = {"fused_activation_function": "TANH"} | options
    return b.op(type, inputs, "y", (*lead, size), **options)


def lstm(features="", shape=(1, 6, WIDTH), **options):
    b = Builder()
    return b.model(add_lstm(b, b.input("x", shape), features, **options))


CASES = {
    "plain": {},
    "clipped": {"cell_clip": 0.5},
    "batch": {"shape": (3, 6, WIDTH), "cell_clip": 10.0},
    "time major": {"shape": (6, 3, WIDTH), "time_major": True},
    "one step": {"shape": (2, WIDTH), "type": "LSTM"},
    "no input gate": {"features": "cifg"},
    "peepholes": {"features": "peephole"},
    "projection": {"features": "projection"},
    "clipped projection": {"features": "projection", "proj_clip": 0.4},
    "layer norm": {"features": "norm"},
    "everything": {"features": "cifg peephole projection norm", "cell_clip": 100.0},
}


@pytest.mark.parametrize("case", CASES)
def test_each_form_is_close_to_float(case):
    m = lstm(**CASES[case])
    data = noise(m.inputs[0].shape, 16)
    q = m.quantize(activations="int8", data=data)
    assert len(q.operators) == 1 and not reasons(q, "kept")
    assert grid(q, "h") == grid(q, "y") and grid(q, "c")[0] == "int16"
    assert set(q.lint().code) <= {"wrong-elsewhere"}
    (expected,) = litert(m, [data[0]])
    for kernels in KERNELS:
        assert sqnr(expected, litert(q, [data[0]], kernels)[0]) > 28
    assert sqnr(expected, litert(q.dequantize(), [data[0]])[0]) > 28


def test_the_state_lasts_between_runs():
    m, data = lstm(), noise((1, 6, WIDTH), 16)
    real, integer = map(interpreter_of, (m, m.quantize(activations="int8", data=data)))
    for sample in data[:4]:
        assert sqnr(invoke(real, [sample])[0], invoke(integer, [sample])[0]) > 25


def test_a_reader_does_not_impose_its_grid_on_the_state():
    b = Builder()
    x = b.input("x", (1, 6, WIDTH))
    large = b.op("MUL", [x, b.add_constant("gain", np.float32([20]))], "large", (1, 6, WIDTH))
    m = b.model(b.op("CONCATENATION", [add_lstm(b, x), large], "z", (1, 6, 24), axis=2))
    with pytest.warns(tl.TensorlabWarning, match="shares the output"):
        q = m.quantize(activations="int8", data=noise((1, 6, WIDTH), 8))
    assert grid(q, "h")[1] < 2 / 255


def test_another_activation_stays_float():
    b = Builder()
    y = add_lstm(b, b.input("x", (1, 6, WIDTH)), fused_activation_function="RELU")
    m = b.model(b.op("LOGISTIC", [y], "z", (1, 6, CELLS)))
    q = m.quantize(activations="int8", data=noise((1, 6, WIDTH), 4))
    assert "would use TANH" in reasons(q, "kept")["y"]
    assert q.info("w_f").dtype == q.info("h").dtype == "float32"


def test_int4_weights_fall_back():
    q = lstm().quantize("int4", activations="int8", data=noise((1, 6, WIDTH), 4))
    assert q.info("w_f").dtype == "int8" and "w_f" in reasons(q, "fell back")


def test_tflite_micro_agrees_with_litert():
    pytest.importorskip("tflite_micro")
    data = noise((2, 6, WIDTH), 8)
    q = lstm(shape=(2, 6, WIDTH)).quantize(activations="int8", data=data)
    micro, desktop = (q.run(data[0], kernels=k).outputs[0].values for k in ("tflm", "reference"))
    assert np.abs(micro.astype(int) - desktop).max() <= 2


@corpus.needs_corpus
def test_mnist_keeps_its_accuracy_on_tflite_micro():
    pytest.importorskip("tflite_micro")
    m = tl.open(corpus.ROOT / "public/tflite/mnist_lstm_float.tflite")
    digits = np.load(corpus.ROOT / "public/mnist_200.npz")
    images, labels = digits["images"], digits["labels"]
    images = (images.reshape(-1, 1, 28, 28) / 255).astype(np.float32)
    q = m.quantize(activations="int8", data=images[:100])
    assert not reasons(q, "kept")

    def right(model, kernels):
        found = [model.run(x, kernels=kernels).outputs[0].values.argmax() for x in images]
        return np.sum(found == labels)

    assert right(q, "tflm") >= right(m, None) - 1 > 180
