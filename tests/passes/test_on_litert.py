"""Every encoding that we write, run by LiteRT itself against the float model."""

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._runtime.support import find_obstacle
from tests.builders import Builder
from tests.passes.layers import LAYERS, layer, run_file, sqnr

SCHEMES = """int8 int8/tensor int8/asym uint8 uint8/tensor int4 int4/tensor int4/asym uint4 int2
    int16 int16/tensor int16/tensor/asym uint16 int4/block32 int4/block32/mse int4/block16
    int4/block64 uint4/block32 int8/block32 int2/block32 float16 bfloat16 float8""".split()  # noqa: SIM905


def check(model, quantized, path, least, label):
    twin = model.replace({"w": quantized["w"].tl.real()})
    expected = run_file(twin, path, xnnpack=False)
    for xnnpack in (True, False):
        assert sqnr(run_file(quantized, path, xnnpack=xnnpack), expected) > least, (label, xnnpack)
    assert find_obstacle(tl.open(path)._graph) is None, label  # or `run` would simulate it


@pytest.mark.parametrize("name", LAYERS)
def test_weights_only_is_exact(name, tmp_path):
    model = layer(name)
    for scheme in SCHEMES:
        check(model, model.quantize(scheme), tmp_path / "m.tflite", 100, scheme)


@pytest.mark.parametrize("name", LAYERS)
def test_hybrid_kernels_only_round_the_activations(name, tmp_path):
    model = layer(name)
    for scheme in SCHEMES[:8] + SCHEMES[14:18]:
        quantized = model.quantize(scheme, activations="dynamic")
        check(model, quantized, tmp_path / "m.tflite", 33, scheme)


@pytest.mark.parametrize("name", ["conv", "depthwise", "dense", "tied"])
@pytest.mark.parametrize("scheme", ["int4", "int8", "int16", "int4/block32"])
def test_a_model_quantized_for_one_is_right_as_tflite(name, scheme, tmp_path):
    model = layer(name, "circle")
    check(model, model.quantize(scheme), tmp_path / "m.tflite", 100, scheme)


@pytest.mark.parametrize(("name", "scheme"), [("depthwise", "int4"), ("dense", "int16")])
def test_converting_ones_file_decodes_what_litert_cannot_read(name, scheme, tmp_path):
    model = layer(name, "circle")
    model.quantize(scheme).save(tmp_path / "m.circle")
    reopened = tl.open(tmp_path / "m.circle")
    assert len(reopened.operators) == 1
    with pytest.warns(tl.TensorlabWarning, match="decode them first"):
        check(model, reopened, tmp_path / "m.tflite", 100, scheme)


@pytest.mark.parametrize("name", ["conv", "dense", "tied"])
def test_replace_wires_any_codes(name, tmp_path):
    model = layer(name)
    hybrid, w = model.quantize("int8", activations="dynamic"), model["w"]
    lowest = w.copy(data=np.clip(np.rint(w.values * 20), -8, 7).astype(np.int8))
    lowest.attrs["stored_dtype"] = "int4"
    for q in (
        w.tl.quantize("int8", dim=-1),
        w.tl.quantize("int8/asym"),
        w.tl.quantize("int4/block32"),
        w.tl.quantize("float16"),
        lowest.tl.with_scales(0.05),
        w.tl.from_bounds(256, 0.1, 0.5),
        w.copy(data=np.abs(w.values * 1e4).astype(np.uint32))
        .assign_attrs(stored_dtype="uint32")
        .tl.with_scales(1e-4),
    ):
        check(model, model.replace({"w": q}), tmp_path / "m.tflite", 100, q.attrs)
        check(model, hybrid.replace({"w": q}), tmp_path / "m.tflite", 33, q.attrs)


def test_a_lookup_keeps_its_dynamic_length():
    b = Builder()
    ids = b.input("x", (1, 1), "int64", shape_signature=(1, -1))
    rows = b.op("GATHER", [b.weight("w", 9, 64), ids], "y", (1, 1, 64))
    b.update(rows, shape_signature=(1, -1, 64))
    quantized = b.model(rows).quantize("int4/block32")
    assert "EMBEDDING_LOOKUP" in quantized.operators["type"].tolist()
    pytest.importorskip("ai_edge_litert")
    (found,) = quantized.run(np.array([[3, 1, 4]])).outputs
    np.testing.assert_allclose(found[0], quantized["w"].tl.real()[[3, 1, 4]], 1e-6)


def test_the_hybrid_routes_are_taken():
    def operators(name, scheme):
        return layer(name).quantize(scheme, activations="dynamic").operators["type"].tolist()

    assert operators("conv", "int4") == ["CONV_2D"]
    assert operators("depthwise", "int8") == ["DEPTHWISE_CONV_2D"]
    assert operators("dense", "int4/block32") == ["FULLY_CONNECTED"]
    assert operators("depthwise", "int4") == ["DEQUANTIZE", "DEPTHWISE_CONV_2D"]
    assert operators("tied", "int8") == [
        "CAST", "RESHAPE", "EMBEDDING_LOOKUP", "RESHAPE", "FULLY_CONNECTED",
    ]  # fmt: skip


def test_a_hybrid_layer_gets_a_float32_bias(tmp_path):
    halves = layer("conv").quantize("float16", overrides={"bias": "float16"})
    hybrid = halves.quantize("int8", activations="dynamic")
    for model in (hybrid, hybrid.replace({"bias": halves["bias"]})):
        assert model.changes["action"].tolist()[-1] == "dequantized"
        assert np.array_equal(model["bias"], halves["bias"])
        check(halves, model, tmp_path / "m.tflite", 33, "bias")
    assert halves.quantize("int8")["bias"].dtype == np.float16


def test_converting_ones_file_says_that_its_layers_turn_hybrid(tmp_path):
    layer("dense", "circle").quantize("int8").save(tmp_path / "m.circle")
    with pytest.warns(tl.TensorlabWarning, match="hybrid kernels"):
        tl.open(tmp_path / "m.circle").save(tmp_path / "m.tflite")
