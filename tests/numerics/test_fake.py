import json

import numpy as np
import pytest
import xarray as xr

import tensorlab as tl
from tests import corpus

BOUNDS = ("input_low", "input_high", "output_low", "output_high")
IMAGE = xr.DataArray(
    np.random.default_rng(0).normal(size=(1, 3, 2, 3)).astype("f4"), dims=list("NCHW"), name="x"
)


def fake(values, *arguments, **options):
    return xr.DataArray(np.float32(values)).tl.fake_quantize(*arguments, **options).values.tolist()


@corpus.needs_corpus
@pytest.mark.filterwarnings("ignore:the input bounds lie too far apart")
def test_openvinos_reference_bit_for_bit():
    cases = json.loads((corpus.ROOT / "fakequantize.json").read_text())["cases"]
    assert len(cases) == 40
    for case in cases:
        x, expected, *bounds = (np.array(case[k], np.float32) for k in ("x", "reference", *BOUNDS))
        result = xr.DataArray(x).tl.fake_quantize(case["levels"], *bounds).values
        assert result.tobytes() == expected.tobytes(), case["name"]


def test_ties_and_odd_bounds():
    assert fake([0.5, 1.5, 2.5], 5, 0, 4, 0, 4) == [0, 2, 2]
    assert fake([0.5, 1.5, 2.5], 5, 0, 4, 0, 4, ties="away") == [1, 2, 3]
    assert fake([-1, -0.9, 0, 1, 1.1], 5, 1, -1, 0, 4) == [0, 4, 2, 0, 4]
    assert fake([-1, 0.5, 0.6, np.inf], 256, 0.5, 0.5, -1, 1) == [-1, -1, 1, 1]


def test_bounds_broadcast_by_name_or_from_the_right():
    high = np.float32([1, 2, 3])
    named = IMAGE.tl.fake_quantize(16, 0, xr.DataArray(high, dims="C"), 0, 1)
    assert np.array_equal(named, IMAGE.tl.fake_quantize(16, 0, high[:, None, None], 0, 1))
    plain = IMAGE.tl.fake_quantize(16, 0, high, 0, 1)
    assert np.array_equal(plain, IMAGE.tl.fake_quantize(16, 0, xr.DataArray(high, dims="W"), 0, 1))
    assert not np.array_equal(named, plain)


def test_output_types():
    assert IMAGE.astype("f2").tl.fake_quantize(4, 0, 1, 0, 1).dtype == np.float16
    assert IMAGE.tl.quantize("int8").tl.fake_quantize(4, 0, 1, 0, 1).dtype == np.float32
    assert fake([-9, 0.3, 9, np.nan], 256, 0, 1, -128, 127, dtype="int8") == [-128, -52, 127, 0]
    with pytest.warns(tl.TensorlabWarning, match="saturates"):
        assert fake([9], 256, 0, 1, 0, 255, dtype=np.int8) == [127]


def test_an_infinite_bound_is_described_as_text():
    ends = [0, 1, np.inf]
    described = IMAGE.tl.fake_quantize(2, ends, ends, 0, 1).attrs["fake_quantize"]
    assert json.dumps(described["input_low"], allow_nan=False) == '[[[[0.0, 1.0, "inf"]]]]'


def test_bits_and_their_description():
    bits = IMAGE.tl.fake_quantize(2, 0, 0, -1, 1, dtype="bin")
    words = sum((IMAGE.values[0, c] > 0) << c for c in range(3))
    assert bytes(bits.tl.pack("b_fs_yx_32fp")) == words.astype("<u4").tobytes()
    assert json.loads(json.dumps(bits.attrs["fake_quantize"])) == {
        "input": {"name": "x", "dtype": "float32", "shape": [1, 3, 2, 3], "layout": "NCHW"},
        **dict(zip(BOUNDS, (0, 0, -1, 1), strict=True)),
        "levels": 2,
        "ties": "even",
        "output_type": "bin",
        "output_layout": "b_fs_yx_32fp",
    }
    assert fake([-1, 1, np.nan], 2, 0, 0, 1, -1, dtype="bin") == [1, 0, 1]


@pytest.mark.parametrize(
    ("scheme", "levels"), [("int8", 255), ("uint8/tensor", 256), ("uint4", 16)]
)
def test_bounds_and_scales_convert_both_ways(scheme, levels):
    q = IMAGE.tl.quantize(scheme)
    bounds = q.tl.to_bounds()
    assert bounds["levels"] == levels
    np.testing.assert_allclose(IMAGE.tl.fake_quantize(**bounds), q.tl.real(), atol=1e-6)
    back = IMAGE.tl.from_bounds(**bounds)
    assert np.array_equal(back, q)
    assert np.array_equal(back.tl.quantization.zero_point, q.tl.quantization.zero_point)
    np.testing.assert_allclose(back.tl.quantization.scale, q.tl.quantization.scale, 1e-6)


def test_a_grid_without_zero_is_reported():
    with pytest.warns(tl.TensorlabWarning, match="0.5 of a step"):
        IMAGE.tl.from_bounds(256, -1, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1, 0, 1, 0, 1), "levels"),
        ((2.5, 0, 1, 0, 1), "levels"),
        ((4, np.zeros((2, 1, 1, 1)), 1, 0, 1), "does not broadcast"),
        ((4, 0, xr.DataArray([1, 2], dims="O"), 0, 1), "has the dims"),
        ((4, 0, 1, np.nan, 1), "output_low holds NaN"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(tl.ArgumentError, match=message):
        IMAGE.tl.fake_quantize(*arguments)


@pytest.mark.parametrize(("dtype", "largest"), [("float16", 65504), ("float8_e4m3fn", 448)])
def test_a_narrow_float_output_saturates_aloud(dtype, largest):
    with pytest.warns(tl.TensorlabWarning, match="saturates"):
        assert fake([0, 1], 2, 0, 1, 0, 1e6, dtype=dtype) == [0, largest]


def test_bounds_that_give_nan_are_reported():
    with pytest.warns(tl.TensorlabWarning, match="input bounds lie too far apart"):
        assert np.isnan(fake([0], 256, -np.inf, 1, 0, 1)).all()


def test_equal_bounds_give_codes_for_their_one_value():
    ends = np.float32([0, 3, -1000])
    q = xr.DataArray(np.float32([[-2000] * 3, [2000] * 3])).tl.from_bounds(256, ends, ends)
    assert (q.tl.real() == ends).all()
    assert q.tl.quantization.zero_point.tolist() == [0, 0, 1]
