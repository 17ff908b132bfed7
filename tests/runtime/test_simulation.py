"""Quantization that LiteRT lacks or gets wrong, against the same arithmetic in NumPy."""

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._arrays.convert import to_data
from tensorlab._core.graph import MXDetails, QuantParams
from tests.builders import Builder

X = np.random.default_rng(2).normal(size=(2, 64)).astype(np.float32)

SCHEMES = """int8 int8/asym uint8 int16 int4 uint4 int4/block32 int8/block32 int4/block16/asym int3
    int2 float16 bfloat16 float8 float8/channel mxint8 mxfp4 q4_0 q4_1 q8_0 binary"""


def grid(scale, zero_point=0):
    return QuantParams(np.float32([scale]), np.int64([zero_point]))


def dense(scheme=None, format="tflite"):
    """A dense layer that reads its weight in `scheme` directly."""
    b = Builder()
    weight = b.weight("w", 8, 64)
    y = b.op("FULLY_CONNECTED", [b.input("x", X.shape), weight, -1], "y", (2, 8))
    if scheme:
        b.store(weight, to_data(b.model(y)["w"].tl.quantize(scheme)))
    return b.model(y, format=format)


@pytest.mark.parametrize("scheme", SCHEMES.split())
def test_every_weight_scheme_runs(scheme):
    for m in (
        dense(scheme, "circle"),
        dense().quantize(scheme),
        dense(None, "circle").quantize(scheme),
    ):
        np.testing.assert_allclose(m.run(X)["y"], X @ m["w"].tl.real().values.T, atol=1e-4)


@pytest.mark.parametrize(
    ("scheme", "format", "kernels"),
    [
        ("int8", "tflite", "optimized"),
        ("int4/block32", "tflite", "optimized"),
        ("int8/asym", "tflite", "simulated"),  # LiteRT would ignore the zero points
        ("int8", "circle", "simulated"),  # ONE does not round the activations
    ],
)
def test_the_trace_says_what_ran(scheme, format, kernels):
    m = dense(scheme, format)
    trace = m.run(X)
    assert trace.kernels == trace["y"].attrs["kernels"] == kernels
    assert ("'w'" in repr(trace)) == (kernels == "simulated")
    np.testing.assert_allclose(trace["y"], X @ m["w"].tl.real().values.T, atol=0.1)


def test_kernels_that_were_asked_for_are_never_swapped():
    with pytest.raises(tl.UnsupportedError, match=r"'w' as uint4/channel/asym.*simulated"):
        dense("uint4").run(X, kernels="reference")
    with pytest.warns(tl.TensorlabWarning, match="round the activations"):
        assert dense("int8", "circle").run(X, kernels="reference").kernels == "reference"


def test_a_gathered_table_keeps_its_scales():
    b = Builder()
    table = b.weight("table", 6, 8)
    y = b.op("GATHER", [table, b.input("ids", (2,), "int32")], "y", (2, 8))
    b.store(table, to_data(b.model(y)["table"].tl.quantize("int8")))
    m = b.model(y)
    np.testing.assert_array_equal(m.run([4, 1])["y"], m["table"].tl.real()[[4, 1]])


@pytest.mark.parametrize(("dtype", "zero_point"), [("uint8", 100), ("int16", 0)])
def test_activations_are_rounded_and_clipped(dtype, zero_point):
    b = Builder()
    weight, bias = b.weight("w", 8, 64), b.add_constant("bias", np.arange(8, dtype=np.int32) * 900)
    x = b.input("x", X.shape, dtype, quant=grid(0.03, zero_point))
    y = b.op("FULLY_CONNECTED", [x, weight, bias], "y", (2, 8), dtype)
    b.update(y, quant=grid(0.02, zero_point))
    w = b.model(y)["w"].tl.quantize(dtype)
    b.store(weight, to_data(w))
    trace = b.model(y, format="circle").run(X, keep="all")
    real = trace["x"].tl.real().values.astype(float) @ w.tl.real().values.T
    real += np.arange(8) * 900 * 0.03 * w.tl.quantization.scale
    limits = np.iinfo(dtype)
    expected = (np.round(real / 0.02) + zero_point).clip(limits.min, limits.max)
    assert (trace.kernels, trace["y"].dtype) == ("simulated", dtype)
    np.testing.assert_array_equal(trace["y"], expected)


def test_one_rescales_where_litert_copies_codes():
    b = Builder()
    x = b.input("x", (1, 1, 2, 1), "uint8", quant=grid(0.5))
    window = dict.fromkeys(["stride_w", "stride_h", "filter_width", "filter_height"], 1)
    y = b.op("MAX_POOL_2D", [x], "y", (1, 1, 2, 1), "uint8", **window)
    b.update(y, quant=grid(0.25))
    trace = b.model(y, format="circle").run(np.reshape([1.0, 7.0], (2, 1))[None])
    assert trace["y"].tl.real().values.ravel().tolist() == [1, 7]


def test_a_refused_integer_operator_is_simulated_with_a_warning():
    b = Builder()
    y = b.op("SIN", [b.input("x", (2,), "uint8", quant=grid(0.5))], "y", (2,), "uint8")
    b.update(y, quant=grid(0.01, 100))
    with pytest.warns(tl.TensorlabWarning, match="simulated in float, as LiteRT refused"):
        trace = b.model(y).run([0.5, 4.0])
    assert (trace.kernels, trace["y"].values.tolist()) == ("simulated", [148, 24])


@pytest.mark.parametrize("dtype", ["mxint8", "mxfp4"])
@pytest.mark.parametrize("axis", [0, -1])
def test_mx_activations(dtype, axis):
    rng = np.random.default_rng(3)
    x = (rng.normal(size=(40, 40)) * 2.0 ** rng.integers(-3, 3, (40, 40))).astype(np.float32)
    x[:32, :32][0], x[1, 1] = 0, 64
    b = Builder()
    mx = b.op("QUANTIZE", [b.input("x", x.shape)], "mx", x.shape, dtype)
    b.update(mx, quant=QuantParams(details=MXDetails(axis)))
    trace = b.model(b.op("DEQUANTIZE", [mx], "y", x.shape), format="circle").run(x, keep="all")

    steps = np.arange(128) / 64 if dtype == "mxint8" else np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6]) / 4
    expected = np.zeros_like(x)
    for row, out in zip(np.moveaxis(x, axis, -1), np.moveaxis(expected, axis, -1), strict=True):
        for block in (np.s_[:32], np.s_[32:]):
            if peak := abs(row[block]).max():
                sizes = steps * 2 ** np.floor(np.log2(peak))
                nearest = abs(abs(row[block])[:, None] - sizes).argmin(1)
                out[block] = np.sign(row[block]) * sizes[nearest]
    np.testing.assert_array_equal(trace["y"], expected)
    np.testing.assert_array_equal(trace["mx"].tl.real(), expected)
    assert trace["mx"].tl.quantization.block_shape[axis] == 32


def test_a_zero_scale_cannot_be_simulated():
    b = Builder()
    y = b.op("QUANTIZE", [b.input("x", (1,))], "y", (1,), "int8")
    b.update(y, quant=grid(0))
    with pytest.raises(tl.FormatError, match=r"'y'.*scale 0"):
        b.model(y).run([1.0], kernels="simulated")


def test_unpacking_a_weight_makes_no_activations():
    assert list(dense().quantize("int4/block32").run(X, keep="all")) == ["x", "y"]


@pytest.mark.parametrize("scheme", ["int2/tensor", "uint4/block32", "uint16"])
def test_what_litert_decodes_is_not_simulated(scheme):
    assert dense().quantize(scheme).run(X).kernels == "optimized"


def test_a_single_row_of_blocks_is_simulated():
    b = Builder()
    weight = b.weight("w", 1, 64)
    y = b.op("FULLY_CONNECTED", [b.input("x", X.shape), weight, -1], "y", (2, 1))
    b.store(weight, to_data(b.model(y)["w"].tl.quantize("int4/block32")))
    assert "cannot take 'w'" in repr(b.model(y).run(X))
