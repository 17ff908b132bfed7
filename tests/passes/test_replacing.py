import numpy as np
import pytest
import xarray as xr

import tensorlab as tl
from tensorlab._core.graph import QuantParams
from tests.builders import Builder, cnn
from tests.passes.layers import run_file
from tests.passes.test_weights import reopened, twins


def integer_layer():
    def scale(value):
        return QuantParams(np.float32([value]), np.int64([0]))

    b = Builder()
    x = b.input("x", (1, 8), "int8", quant=scale(0.1))
    w = b.add_constant("w", b.rng.integers(-20, 20, (4, 8), np.int8))
    bias = b.ints("bias", [3000, -2000, 100, 0])
    y = b.op("FULLY_CONNECTED", [x, w, bias], "y", (1, 4), "int8")
    for index, value in ((w, 0.01), (bias, 0.001), (y, 0.05)):
        b.update(index, quant=scale(value))
    return b.model(y)


def test_only_the_tensor_asked_for_changes(tmp_path):
    model, zeros = twins(), np.zeros((64, 64))
    edited = model.replace({"a": zeros})
    zeros += 1
    saved = reopened(edited, tmp_path / "m.tflite")
    assert saved["a"].dtype == np.float32
    assert not saved["a"].any()
    assert np.array_equal(saved["b"], model["a"])
    assert edited.changes[["name", "action"]].values.tolist() == [["a", "replaced"]]


def test_dims_are_matched_by_name():
    model = cnn()
    q = model["conv/weight"].tl.quantize("int8")
    xr.testing.assert_identical(model.replace({1: q.transpose("I", "W", "O", "H")})[1], q)


def test_the_float_original_can_be_put_back():
    model = cnn()
    quantized = model.replace({"fc/weight": model["fc/weight"].tl.quantize("int4/block32")})
    back = quantized.replace({"fc/weight": model["fc/weight"]})
    assert back.operators.equals(model.operators)
    xr.testing.assert_identical(back["fc/weight"], model["fc/weight"])


def test_blocks_that_no_layer_could_decode_become_floats():
    model = cnn()
    q = model["fc/weight"].tl.quantize("int4/block100")
    with pytest.warns(tl.TensorlabWarning, match="real values"):
        assert np.array_equal(model.replace({"fc/weight": q})["fc/weight"], q.tl.real())


def test_parameters_keep_their_type():
    shape = cnn().replace({"flat/shape": np.array([-1, 512])})["flat/shape"]
    assert (shape.dtype, shape.values.tolist()) == (np.int32, [-1, 512])


def test_an_integer_layer_takes_floats_and_bare_codes():
    model = integer_layer()
    w = model["w"]
    for same in (w.tl.real(), w.values):
        xr.testing.assert_identical(model.replace({"w": same})["w"], w)
    with pytest.warns(tl.TensorlabWarning, match="32 values lie beyond"):
        assert (model.replace({"w": np.full((4, 8), -9.0)})["w"] == -127).all()


def test_a_bias_follows_its_weights_new_scales(tmp_path):
    model, path = integer_layer(), tmp_path / "m.tflite"
    edited = model.replace({"w": model["w"].tl.quantize("int8")})
    assert edited.changes["action"].tolist() == ["replaced", "rescaled"]
    np.testing.assert_allclose(edited["bias"].scale, 0.1 * edited["w"].scale, 1e-6)
    np.testing.assert_allclose(run_file(edited, path), run_file(model, path), atol=1)


@pytest.mark.parametrize(
    ("scheme", "message"), [("int3", "read as int8"), ("int8/asym", "zero points")]
)
def test_an_integer_layer_refuses_what_it_would_misread(scheme, message):
    model = integer_layer()
    with pytest.raises(tl.UnsupportedError, match=message):
        model.replace({"w": model["w"].tl.quantize(scheme)})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"fc/weight": np.zeros((512, 10))}, r"shape \(10, 512\)"),
        ({"conv": np.zeros((1, 8, 8, 8))}, "not a constant"),
        ({"flat/shape": np.array([0.5, 1])}, "cannot hold"),
        ({"fc/bias": "zeros"}, "DataArray or a NumPy array"),
        ({"conv/bias": np.zeros(8), 2: np.zeros(8)}, "same tensor"),
        ([1], "takes a dict"),
    ],
)
def test_mistakes_are_named(values, message):
    with pytest.raises(tl.TensorlabError, match=message):
        cnn().replace(values)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn"])
def test_a_narrow_float_holds_what_its_file_will_and_never_overflows(dtype, tmp_path):
    filler = 'filler { tag: "constant" arg: "0" }'
    model = tl.from_recipe(f'operand {{ name: "c" type: {dtype.upper()} shape {{ }} {filler} }}')
    edited = model.replace({"c": np.float32(0.1)})
    assert edited["c"].item() == reopened(edited, tmp_path / "m.tflite")["c"].item() != 0
    with pytest.raises(tl.ArgumentError, match="cannot hold"):
        model.replace({"c": np.float32(3.4e38)})


def test_codes_without_scales_for_a_float_tensor_are_reported():
    codes = cnn()["fc/weight"].tl.quantize("int8").values
    with pytest.warns(tl.TensorlabWarning, match="without scales"):
        assert np.array_equal(cnn().replace({"fc/weight": codes})["fc/weight"], codes)


def test_an_integer_layer_moves_between_int4_and_int8_and_keeps_room_for_its_bias(tmp_path):
    m, inputs = tl.sample(), tl.sample_data()[0][:8]
    key, options = "pointwise/weight", {"activations": "int8", "data": inputs, "target": "litert"}
    q8, q4 = (m.quantize("int8", overrides={key: s}, **options) for s in ("int8", "int4"))
    for before, wanted in ((q8, q4), (q4, q8)):
        after = before.replace({key: wanted[key], "pointwise/bias": wanted["pointwise/bias"]})
        assert after.operators.version.tolist() == wanted.operators.version.tolist()
        np.testing.assert_array_equal(*(x.run(inputs[0]).outputs[0] for x in (after, wanted)))

    faint = m[key].copy()
    faint[0] *= 1e-12
    after = q8.replace({key: faint.tl.quantize("int8", target="litert")})
    assert "so that the bias fits" in after.changes.reason[0]
    biases = (x["pointwise/bias"].tl.real() for x in (after, q8))
    np.testing.assert_allclose(*biases, atol=1e-4)
