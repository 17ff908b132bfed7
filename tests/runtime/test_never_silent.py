import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorlab as tl
from tensorlab._runtime.ports import Port
from tensorlab._runtime.samples import samples

pytestmark = pytest.mark.filterwarnings("error::tensorlab.TensorlabWarning")
X = tl.sample_data()[0][:20]
INT8 = {"activations": "int8", "target": "litert"}


def test_a_collapsed_output_gives_a_warning_that_can_be_turned_off():
    m, ruin = tl.sample(), {"conv": (0, 5000)}
    with pytest.warns(tl.TensorlabWarning, match="'logits'.* collapsed.*diagnose.*optimize"):
        q = m.quantize(**INT8, data=iter(X), ranges=ruin)
    silent = m.quantize(**INT8, data=X, ranges=ruin, check=False)
    assert q.changes.equals(silent.changes)


@pytest.mark.parametrize("input_type", ["int8", "float32"])
@pytest.mark.parametrize(
    ("gain", "message"), [(255, "is clipped"), (1 / 255, "only 2 of 256 codes")]
)
def test_floats_that_do_not_suit_the_input(gain, message, input_type):
    m = tl.sample()
    q = m.quantize(**INT8, data=X, input_type=input_type)
    for feed in (
        lambda x: q.run(x[0]),
        lambda x: tl.evaluate([m, q], x),
        lambda x: tl.compare(m, q, x),
    ):
        with pytest.warns(tl.TensorlabWarning, match=f"input 'image'.*{message}"):
            feed(X[:2] * gain)
    q.run(X[0] * 0), q.run(X[0] * 1.1)
    tl.evaluate(q, [X[0] / 255, X[1]])  # one quiet sample among others is no mistake


def dynamic_int8():
    return tl.from_recipe(
        """operand { name: "x" type: INT8 shape { dim: [1, 32] } shape_signature { dim: [-1, 32] }
                     quant { scale: 0.5 zero_point: 3 } }
        input: "x" output: "x" """,
        format="tflite",
    )


@pytest.mark.parametrize("rows", [1, 2, 4])
def test_raw_floats_and_raw_codes_are_told_apart(rows, tmp_path):
    real = np.random.default_rng(rows).normal(0, 20, (rows, 32)).astype("float32")
    for number, written in enumerate([real, real.astype("int8")]):
        written.tofile(tmp_path / f"{number}.bin")
    floats, codes = (sample[0] for sample in samples(dynamic_int8()._graph, tmp_path))
    np.testing.assert_array_equal(floats, real, strict=True)
    np.testing.assert_array_equal(codes, real.astype("int8"), strict=True)


@given(st.integers(-300, 300), st.sampled_from([-np.inf, 0, np.inf]))
def test_halves_round_away_from_zero_and_their_neighbours_do_not(quarters, towards):
    value = np.float32(quarters / 4)
    value = np.nextafter(value, np.float32(towards)) if towards else value
    wanted = np.sign(value) * np.floor(abs(float(value)) * 2 + 0.5) + 3
    assert PORT.send(np.array([value]), False)[0] == np.clip(wanted, -128, 127)


PORT = Port(dynamic_int8()._graph, (0, 0))
