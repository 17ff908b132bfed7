"""The quick ways of comparing must give what NumPy does."""

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._analysis.compare import activations
from tests.builders import Builder, cnn

IMAGES = np.random.default_rng(0).normal(size=(10, 1, 8, 8, 3)).astype(np.float32)


@pytest.mark.parametrize("size", [1, 1e-16])
def test_the_compiled_loop_agrees_with_numpy(size):
    m, data = cnn(), IMAGES * np.float32(size)
    q = m.quantize(activations="int8", data=data, ranges={"image": (-2 * size, 2 * size)})
    row = tl.compare(m, q, data).set_index("name_a").loc["image"]
    got = np.array([q.run(x, keep="image")["image"].tl.real().values for x in data], float)
    errors, step, each = got - data, 4 * size / 255, (1, 2, 3, 4)
    assert row.operator == "CONV_2D"
    assert row.sqnr == pytest.approx(
        10 * np.log10(np.square(data, dtype=float).sum() / (errors**2).sum())
    )
    assert row.max_error == pytest.approx(abs(errors).max(), rel=1e-5, abs=0)
    assert row.srmse == pytest.approx(np.sqrt(np.mean(errors**2)) / step, rel=1e-4)
    assert row.saturation == pytest.approx(np.mean(abs(errors) > 0.501 * step))
    assert row.mpeir == pytest.approx(
        np.mean(abs(errors).max(each) / (np.ptp(data, each) + 1e-6)), rel=1e-4
    )


def test_a_large_model_gets_the_third_run_on_some_samples(monkeypatch):
    m = cnn()
    q = m.quantize(activations="int8", data=IMAGES)
    whole, some = (tl.compare(m, q, x).set_index("name_a") for x in (IMAGES, IMAGES[[0, 1, 8]]))
    monkeypatch.setattr(activations, "_LARGE_RUN", 0)
    thinned = tl.compare(m, q, IMAGES).set_index("name_a")
    assert thinned.sqnr.to_dict() == whole.sqnr.to_dict()
    assert thinned.added_sqnr.dropna().to_dict() == some.added_sqnr.dropna().to_dict()


def test_clipping_that_no_reader_sees_is_no_error():
    b = Builder()
    x = b.op(
        "FULLY_CONNECTED", [b.input("x", (1, 192)), b.weight("w", 32, 192), -1], "sum", (1, 32)
    )
    m, data = b.model(b.op("RELU", [x], "y", (1, 32))), IMAGES.reshape(10, 1, 192)
    q = m.quantize(activations="int8", data=data)
    assert q.info("sum").quantization.zero_point == -128
    row = tl.compare(m, q, data).set_index("name_a").loc["sum"]
    assert row.saturation < 0.01 and min(row.sqnr, row.added_sqnr, row.inherited_sqnr) > 30


def test_both_models_carry_a_streams_state():
    b = Builder()
    m = b.model(b.op("ADD", [b.input("x", (1, 4)), b.input("state", (1, 4))], "next", (1, 4)))
    frames = tl.stream(np.ones((8, 1, 4), np.float32), state={"state": "next"})
    q = m.quantize(activations="int8", data=frames, ranges={"next": (0, 4), "state": (0, 4)})
    assert tl.compare(m, q, frames).set_index("name_a").max_error["next"] == pytest.approx(4)
