import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import tensorlab as tl
from tests import corpus
from tests.builders import Builder, cnn
from tests.passes.layers import layer, run_file

WEIGHTS = ["conv/weight", "depthwise/weight", "fc/weight"]


def types(model):
    return [model.info(name).dtype for name in WEIGHTS]


def reopened(model, path):
    model.save(path)
    return tl.open(path)


def twins():
    """Two layers whose weights are different tensors on one buffer."""
    b = Builder()
    x, first = b.input("x", (1, 64)), b.weight("a", 64, 64)
    second = b.add(replace(b.tensors[first], name="b"))
    x = b.op("FULLY_CONNECTED", [x, first, -1], "hidden", (1, 64))
    return b.model(b.op("FULLY_CONNECTED", [x, second, -1], "y", (1, 64)))


@pytest.mark.parametrize("format", ["circle", "tflite"])
@pytest.mark.parametrize("scheme", ["int8", "uint8/tensor", "int16", "uint4/block32", "float16"])
def test_a_weight_keeps_its_key_and_dims(format, scheme, tmp_path):
    model = cnn(format)
    saved = reopened(model.quantize(scheme), tmp_path / f"m.{format}")
    xr.testing.assert_identical(saved["fc/weight"], model["fc/weight"].tl.quantize(scheme))
    assert saved.info("fc/weight").id == model.info("fc/weight").id
    assert saved.info("fc/weight").role == "weight"
    assert model["fc/weight"].dtype == saved["fc/bias"].dtype == np.float32


def test_ones_layers_read_their_weights_directly():
    model = cnn("circle")
    assert model.quantize("int4").operators["type"].equals(model.operators["type"])


def test_later_edits_keep_the_target():
    model = cnn("circle").quantize("int8", activations="dynamic", target="litert")
    edited = model.replace({"conv/weight": model["conv/weight"].tl.quantize("int16")})
    assert edited.operators["type"].tolist()[:3] == ["CAST", "MUL", "CONV_2D"]


def test_changes_explain_every_constant():
    changes = cnn().quantize("int4/block32").changes
    assert list(changes) == ["subgraph", "id", "name", "action", "reason"]
    assert changes["action"].tolist() == [*["fell back", "kept"] * 2, "quantized", "kept"]
    assert changes["reason"][0].startswith("int4/channel/sym/minmax, as its shape (8, 3, 3, 3)")
    assert cnn().changes.empty


def test_a_key_beats_a_glob_which_beats_an_operator_type():
    overrides = {"conv/weight": None, "*c*/weight": "int16", "CONV_2D": "int2"}
    with pytest.warns(tl.TensorlabWarning, match="'CONV_2D' changes nothing"):
        assert types(cnn().quantize("int8", overrides=overrides)) == ["float32", "int8", "int16"]
    only = cnn().quantize(overrides={"DEPTHWISE_CONV_2D": "int4", "logits": "float16"})
    assert types(only) == ["float32", "int4", "float16"]
    assert cnn().quantize(overrides={"fc/bias": "float16"})["fc/bias"].dtype == np.float16


@pytest.mark.parametrize("pattern", ["fc/wieght", "lstm*", "*/bias", "GATHER", "RESHAPE", 99])
def test_an_override_must_match_a_weight(pattern):
    with pytest.raises(tl.TensorKeyError):
        cnn().quantize("int8", overrides={pattern: "int4"})


def test_arguments_that_would_change_nothing():
    with pytest.raises(tl.ArgumentError, match="input_type would change nothing"):
        cnn().quantize("int8", input_type="int8")
    with pytest.warns(tl.TensorlabWarning, match="no weight"):
        cnn().quantize("float32")


@pytest.mark.parametrize("scheme", ["int8", "int4/block32"])
def test_shared_buffers_stay_shared(scheme, tmp_path):
    graph = reopened(twins().quantize(scheme), tmp_path / "m.tflite")._graph
    large = [tensor.data for _, tensor in graph.constants() if tensor.nbytes > 100]
    assert len(set(large)) == len(large) / 2 > 0


def test_a_tied_embedding_is_stored_once():
    tensors = layer("tied").quantize("int8", activations="dynamic").tensors
    assert tensors.query("constant and nbytes > 100")["nbytes"].tolist() == [9 * 64]


@pytest.mark.parametrize(
    ("scheme", "suffix", "named"),
    [
        ("int3", "tflite", "int3"),
        ("int2", "circle", "int2"),
        ("q4_0", "tflite", "q4_0"),
        ("mxfp4", "circle", "mxfp4"),
        ("binary", "circle", "bin"),
        ("float8/channel", "tflite", "float8"),
    ],
)
def test_what_no_file_holds_can_be_tried(scheme, suffix, named, tmp_path):
    model = layer("dense", suffix)
    tried = model.quantize(scheme)
    assert np.array_equal(tried["w"].tl.real(), model["w"].tl.quantize(scheme).tl.real())
    with pytest.raises(tl.UnsupportedError, match=f"'w'.*{named}"):
        tried.save(tmp_path / f"m.{suffix}")
    assert not list(tmp_path.iterdir())


def test_saving_ggml_that_no_kernel_reads_says_so(tmp_path):
    model = layer("conv", "circle")
    with pytest.warns(tl.TensorlabWarning, match="only tensorlab's simulation"):
        model.replace({"w": model["w"].tl.quantize("q8_0")}).save(tmp_path / "m.circle")


def test_float8_is_decoded_through_a_table(tmp_path):
    saved = reopened(cnn().quantize("float8_e5m2"), tmp_path / "m.tflite")
    assert saved["conv/weight"].dims == tuple("OHWI")
    assert saved.quantize("float32").operators["type"].equals(cnn().operators["type"])


def test_ggml_goes_only_where_a_kernel_reads_it(tmp_path):
    assert layer("conv", "circle").quantize("q4_0").info("w").dtype == "int8"
    saved = reopened(layer("tied", "circle").quantize("q4_0"), tmp_path / "m.circle")
    assert (saved.info("w").dtype, len(saved.operators)) == ("ggml_q4_0", 2)


def test_a_weight_with_a_mask_is_kept():
    model = cnn()
    values = model["fc/weight"].values.copy()
    values[0, 0] = -3.4e38
    with pytest.warns(tl.TensorlabWarning, match="'fc/weight', as it holds 1 huge value"):
        assert types(model.replace({"fc/weight": values}).quantize("int8"))[2] == "float32"


def test_requantizing_leaves_no_litter(tmp_path):
    model, path = cnn(), tmp_path / "m.tflite"
    blocks = reopened(model.quantize("uint4/block32"), path)
    assert len(blocks.quantize("uint4/block32").tensors) == len(blocks.tensors)
    again, floats = blocks.quantize("int8"), blocks.quantize("float32")
    assert np.array_equal(again["fc/weight"], blocks["fc/weight"].tl.quantize("int8"))
    assert floats.operators["type"].equals(model.operators["type"])
    assert floats.tensors.equals(model.tensors)
    np.testing.assert_allclose(run_file(floats, path), run_file(blocks, path), atol=1e-4)
    np.testing.assert_allclose(run_file(again, path), run_file(blocks, path), atol=0.3)


def test_an_executor_and_a_pickle_give_the_same_model():
    model = cnn()
    with ThreadPoolExecutor(2) as pool:
        shipped = pickle.loads(pickle.dumps(model.quantize("int4/mse", executor=pool)))
    xr.testing.assert_identical(shipped["fc/weight"], model.quantize("int4/mse")["fc/weight"])


@pytest.mark.parametrize("path", corpus.files("public/**/*.tflite"))
def test_real_models_keep_their_weights_values(path, tmp_path):
    with warnings.catch_warnings(action="ignore", category=tl.TensorlabWarning):
        model = tl.open(path)
        quantized = model.quantize("int8")
        saved = reopened(quantized, tmp_path / "m.tflite")
        done = quantized.changes.query("action != 'kept'")
        for key in list(zip(done["subgraph"], done["id"], strict=True))[:3]:
            assert saved[key].tl.error(model[key])["sqnr"][0] > 25
        assert saved.info((0, 0)).name == model.info((0, 0)).name


def test_an_override_that_others_hide_is_reported():
    with pytest.warns(tl.TensorlabWarning, match=r"'conv/\*' changes nothing"):
        cnn().quantize(overrides={"conv/*": "int16", "*": "int4"})


@pytest.mark.parametrize(
    ("format", "scheme", "says"),
    [
        ("tflite", "int3", "no file holds it"),
        ("tflite", "float8/channel", "no file holds it"),
        ("tflite", "q4_0", "only a .circle file holds it"),
        ("circle", "int2", "only a .tflite file holds it"),
        ("circle", "q4_1", "only as q4_0 or q8_0"),
        ("circle", "q4_0", "its layer's own kernel"),
    ],
)
def test_changes_say_who_can_run_a_weight(format, scheme, says):
    assert layer("dense", format).quantize(scheme).changes["reason"][0].endswith(says)


def test_changes_say_that_precision_was_lost_before():
    reason = layer("dense").quantize("int4").quantize("int8").changes["reason"][0]
    assert reason.endswith("made from its int4 codes")


@pytest.mark.parametrize("scheme", ["int8", "float16", "int4/block32"])
def test_an_earlier_scheme_leaves_only_empty_tensors_whose_ids_keep_their_names(scheme):
    earlier = cnn().quantize("uint4/block32").quantize("bfloat16")
    again, fresh = (m.quantize(scheme)._graph.subgraphs[0].tensors for m in (earlier, cnn()))
    assert sorted(t.name for t in again if t.count) == sorted(t.name for t in fresh)
    assert not any(t.is_constant for t in again if not t.count)
    assert all(t.name == name for t, name in zip(again, earlier.tensors["name"], strict=False))
