import json

import ml_dtypes
import numpy as np
import pytest
import xarray as xr

import tensorlab as tl
from tensorlab._arrays.convert import to_data
from tensorlab._formats.packings import encode
from tensorlab._numerics import groups
from tensorlab._numerics.tensor import quantize
from tests import corpus

SCALED = """int8 uint8/tensor int16 int3/asym int4/block32 uint4/block32/mse int4/mse
    int8/percentile float8/channel mxint8 mxfp4 q4_0 q4_1 q8_0 binary""".split()  # noqa: SIM905


def weights(*shape, dims=None):
    values = np.random.default_rng(0).standard_t(5, shape).astype(np.float32)
    return xr.DataArray(values, dims=list(dims or "OI"), name="w")


def away(values):
    wide = values.astype(float)
    return np.sign(wide) * np.floor(np.abs(wide) + 0.5)


def sqnr(w, scheme):
    return w.tl.quantize(scheme).tl.error(w).sqnr[0]


def test_litert_divides_and_rounds_halves_away():
    w = weights(50, 301)
    w[0] = np.linspace(-127, 127, 509)[:301]
    scale = (np.abs(w.values).max(1).astype(float) / 127).astype(np.float32)
    q = w.tl.quantize("int8")
    assert np.array_equal(q.tl.quantization.scale, scale)
    assert np.array_equal(q, away(w.values / scale[:, None]))


@pytest.mark.parametrize(("dtype", "top", "floor"), [("int4", 7, 1e-5), ("int16", 32767, 1e-8)])
def test_ones_symmetric_arithmetic(dtype, top, floor):
    w = weights(200, 500)
    w[1] *= 1e-7
    scale = np.maximum(np.abs(w.values).max(1).astype(float) / top, floor).astype(np.float32)
    by = (1 / scale.astype(float)).astype(np.float32)
    q = w.tl.quantize(dtype, target="one")
    assert np.array_equal(q.tl.quantization.scale, scale)
    assert np.array_equal(q, np.clip(away(w.values * by[:, None]), -top, top))


def test_ones_asymmetric_arithmetic():
    w = weights(2000, 255)
    w[0], w[1], w[2], w[3] = np.linspace(-8, 8, 255), 0, abs(w[2]), -abs(w[3])
    low, high = np.minimum(w.values.min(1), 0), np.maximum(w.values.max(1), 0)
    step = np.maximum((high.astype(float) - low) / 255, 1e-5)
    zero = away(-low / step)
    first, last = (np.float32((code - zero) * step)[:, None] for code in (0, 255))
    by = np.float32(1 / np.float32(step).astype(float))[:, None]
    q = w.tl.quantize("uint8", target="one")
    assert q.tl.quantization.zero_point[:4].tolist() == [128, 0, 0, 255]
    assert np.array_equal(q.tl.quantization.zero_point, zero)
    assert np.array_equal(q, np.clip(away((np.clip(w.values, first, last) - first) * by), 0, 255))


@pytest.mark.parametrize("bits", range(2, 17))
def test_every_width_is_within_half_a_step(bits):
    w = weights(5, 70)
    for kind in ("int", "uint"):
        for rest in ("tensor/sym", "channel/asym", "block32/sym", "block16/asym"):
            q = w.tl.quantize(f"{kind}{bits}/{rest}")
            lowest = -(1 << bits - 1) if kind == "int" else 0
            assert q.min() >= lowest + (rest == "tensor/sym")
            assert q.max() < lowest + (1 << bits)
            assert abs(q.tl.real() - w).max() <= 0.51 * q.tl.quantization.scale.max()


def test_only_blocks_use_the_lowest_code():
    w = weights(20, 64)
    assert w.tl.quantize("int4/block32").min() == -8
    assert w.tl.quantize("int4/mse").min() == w.tl.quantize("int4/percentile90").min() == -7


@pytest.mark.parametrize("scheme", ["q4_0", "q4_1", "q8_0"])
def test_ggml_bytes_equal_ggufs(scheme):
    gguf = pytest.importorskip("gguf")
    w = weights(300, 96)
    w[0], w[1], w[2], w[3] = 0, 1.5, np.arange(96) % 32 - 15.5, w[3] * 1e-6
    kind = gguf.GGMLQuantizationType[scheme.upper()]
    expected, q = gguf.quantize(w.values, kind), w.tl.quantize(scheme)
    assert encode(to_data(q)).tobytes() == expected.tobytes()
    assert np.array_equal(q.tl.real(), gguf.dequantize(expected, kind))


@pytest.mark.parametrize(
    ("scheme", "dtype"),
    [("float16", "float16"), ("bfloat16", ml_dtypes.bfloat16), ("float8", ml_dtypes.float8_e4m3fn)],
)
def test_small_floats_are_casts(scheme, dtype):
    w = weights(9, 40)
    assert np.array_equal(w.tl.quantize(scheme).tl.real(), w.values.astype(dtype).astype("f4"))


def test_float16_saturates_aloud():
    with pytest.warns(tl.TensorlabWarning, match="2 of its values exceed the largest float16"):
        q = xr.DataArray(np.float32([1e6, -3e38, np.inf, np.nan, 1])).tl.quantize("float16")
    np.testing.assert_array_equal(q, [65504, -65504, np.inf, np.nan, 1])


def test_mx_and_binary_by_hand():
    w = xr.DataArray(np.float32([[15, -5, 2.4, 0.5, -0.4, 7]]), dims=["O", "I"])
    assert w.tl.quantize("mxfp4").tl.real().values.tolist() == [[12, -6, 2, 1, 0, 8]]
    assert w.tl.quantize("mxint8").tl.real().values.tolist() == [[15, -5, 2.375, 0.5, -0.375, 7]]
    np.testing.assert_allclose(w.tl.quantize("binary").tl.real(), 5.05 * np.sign(w), 1e-6)


@pytest.mark.parametrize("base", ["int2", "int4/tensor", "int4/block32", "uint4/block32", "int8"])
def test_the_search_beats_minmax(base):
    w = weights(64, 256)
    assert sqnr(w, f"{base}/mse") > sqnr(w, base) + (0.05 if base == "int8" else 0.4)


def test_the_search_is_near_the_best_scale():
    w = weights(1, 4000)
    scales = np.linspace(0.1, 2, 400)[:, None]
    best = np.square(np.clip(np.rint(w.values / scales), -7, 7) * scales - w.values).mean(1).min()
    assert w.tl.quantize("int4/mse").tl.error(w).mse[0] < best * 1.002


def test_percentile_and_clip_set_the_range():
    w = weights(3, 1000)
    scale = w.tl.quantize("int8/percentile99").tl.quantization.scale
    np.testing.assert_allclose(scale * 127, np.percentile(abs(w), 99, axis=1), 1e-5)
    clipped = w.tl.quantize("uint8/tensor", clip=(-1, 1.55))
    assert clipped.tl.quantization == tl.Quantization(0.01, zero_point=100)
    assert clipped.tl.error(w).clipped[0] == ((w < -1.005) | (w > 1.555)).mean()


@pytest.mark.parametrize("scheme", [*SCALED, "int4/block24", "int4/tensor/mse", "float16"])
def test_pieces_and_laziness_change_nothing(scheme, monkeypatch):
    data, scheme = to_data(weights(5, 3, 64, dims="NCW")), tl.Scheme(scheme)
    whole = quantize(data, scheme, "one", eager=True)
    monkeypatch.setattr(groups, "_PIECE", 100)
    for eager in (True, False):
        pieces = quantize(data, scheme, "one", eager=eager)
        assert pieces.quantization == whole.quantization
        assert np.array_equal(pieces.values.read(77, 901), whole.values.read(77, 901))


def test_channels_follow_the_dims():
    w = weights(1, 3, 3, 8, dims="IHWO")
    assert w.tl.quantize("int8").tl.quantization.axis == 3
    scale = w.tl.quantize("int8", dim="H").tl.quantization.scale
    np.testing.assert_allclose(scale, abs(w).max(["I", "W", "O"]) / 127, 1e-6)


@pytest.mark.parametrize("target", ["one", "litert"])
@pytest.mark.parametrize("scheme", SCALED)
def test_hostile_values_spare_the_others(scheme, target):
    w = weights(6, 64)
    w[0], w[1], w[2, :4] = 0, 3, 0
    clean = w.tl.quantize(scheme, target=target)
    w[2, :4] = [np.nan, np.inf, -np.inf, np.finfo(np.float32).min]
    with pytest.warns(tl.TensorlabWarning, match="1 NaN and 2 infinite and 1 huge"):
        q = w.tl.quantize(scheme, target=target)
    scale, real = q.tl.quantization.scale, q.tl.real()
    assert q.tl.quantization == clean.tl.quantization
    assert np.isfinite(scale).all()
    assert scheme.startswith("q") or (scale > 0).all()  # ggml's own dead blocks have no scale
    assert np.array_equal(real[:, 4:], clean.tl.real()[:, 4:])
    assert real[2, 1] > 0 > real[2, 3]
    assert abs(real[0]).max() < 1e-30


@pytest.mark.parametrize("scheme", ["int8/tensor", "uint8", "int4/block2/mse", "int16/mse"])
def test_a_pure_mask_stays_one(scheme):
    mask = xr.DataArray(np.triu(np.full((4, 4), np.finfo(np.float32).min), 1))
    np.testing.assert_allclose(mask.tl.quantize(scheme).tl.real(), mask, rtol=0.02)


def test_tiny_values_survive_or_are_reported():
    w = weights(4, 64) * 1e-9
    assert sqnr(w, "int4/block32") > 17
    with pytest.warns(tl.TensorlabWarning, match="all become zero"):
        w.tl.quantize("int8", target="one")


@pytest.mark.parametrize("scheme", SCALED)
@pytest.mark.parametrize("shape", [(0, 32), (3, 0)])
def test_empty_tensors(scheme, shape):
    assert weights(*shape).tl.quantize(scheme).tl.real().values.shape == shape


def test_scalars_and_requantizing():
    assert xr.DataArray(2.5).tl.quantize("int8").tl.real() == pytest.approx(2.5)
    q = weights(8, 64).tl.quantize("int8")
    xr.testing.assert_identical(q.tl.quantize("q4_0"), q.tl.real().tl.quantize("q4_0"))


@pytest.mark.parametrize("shape", [(12, 64), (100,)])
@pytest.mark.parametrize("scheme", ["int8", "int4/block32/mse"])
def test_dask_arrays_stay_dask(shape, scheme):
    pytest.importorskip("dask")
    w = weights(*shape, dims="OI"[: len(shape)])
    q = w.chunk(7).tl.quantize(scheme)
    assert q.chunks is not None
    xr.testing.assert_identical(q.compute(), w.tl.quantize(scheme))


@pytest.mark.parametrize(
    ("scheme", "options", "message"),
    [
        ("q4_0", {}, "multiple of 32"),
        ("int4/gptq", {}, "data="),
        ("int8", {"target": "tflite"}, "one, litert"),
        ("int8", {"clip": (1, 1)}, "low below high"),
        ("int8/tensor", {"dim": "O"}, "has none"),
        (8, {}, "a scheme is text"),
    ],
)
def test_mistakes_are_named(scheme, options, message):
    with pytest.raises(tl.TensorlabError, match=message):
        weights(2, 33).tl.quantize(scheme, **options)


@pytest.mark.parametrize(
    "path",
    corpus.files(
        "quantization/*Conv*[0-9t].json",
        "quantization/Fully*[0-9].json",
        "quantization/*.weights.json",
    ),
)
def test_ones_own_cases(path):
    case = json.loads(path.read_text())
    model = tl.from_recipe(corpus.ROOT / "recipes" / case["recipe"])
    scheme = f"{case['dtype']}/{case['granularity'].replace('layer', 'tensor')}"
    (name,) = model.tensors.query("role == 'weight'")["name"]
    whole = case["mode"] == "weights"
    q = model.quantize(scheme)[name] if whole else model[name].tl.quantize(scheme)
    expected = case["expected"]["quantization"][name]
    # The range [-8, 8] is an exact tie, where ONE's code gives 128 and its expected files 127.
    tie = int(np.all(q.tl.quantization.zero_point == 128) and expected["zero_point"] == 127)
    np.testing.assert_allclose(q.tl.quantization.scale, expected["scale"], 3e-7)
    assert np.all(q.tl.quantization.zero_point - tie == expected["zero_point"])
    assert np.array_equal(q, np.minimum(np.array(expected["weights"]) + tie, 255 if tie else 1e9))


@pytest.mark.parametrize("scheme", ["q4_0", "q4_1", "q8_0"])
def test_values_beyond_ggmls_scales_are_reported(scheme):
    with pytest.warns(tl.TensorlabWarning, match="float16 scales cannot reach"):
        (weights(2, 32) * 1e8).tl.quantize(scheme)


@pytest.mark.parametrize(
    ("scheme", "size"), [("float8", 1e-4), ("float16", 1e-9), ("q8_0", 1e-9), ("mxfp4", 1e-42)]
)
def test_a_tensor_that_vanishes_is_reported(scheme, size):
    with pytest.warns(tl.TensorlabWarning, match="^the tensor at .* all become zero"):
        assert not (weights(2, 32).rename(None) * size).tl.quantize(scheme).tl.real().any()


@pytest.mark.filterwarnings("error")
def test_constant_blocks_and_pure_masks_lose_nothing():
    assert (xr.DataArray(np.full((2, 32), 3.5)).tl.quantize("q4_1").tl.real() == 3.5).all()
    mask = xr.DataArray(np.triu(np.full((16, 16), np.finfo(np.float32).min), 1))
    np.testing.assert_allclose(mask.tl.quantize("int2/tensor/mse").tl.real(), mask, rtol=0.02)
