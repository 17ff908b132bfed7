"""What is shown is what is saved, for each kind of model, scope and scheme."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import tensorlab as tl

pytest.importorskip("ai_edge_litert")

KEY = "pointwise/weight"
DATA = tl.sample_data()[0][:8]
KINDS = {
    "float": None,
    "int4 weights": {"scheme": "int4", "target": "litert"},
    "hybrid": {"activations": "dynamic", "target": "litert"},
    "int8": {"activations": "int8", "target": "litert", "data": DATA},
    "int4 in int8": {"scheme": "int4", "activations": "int8", "target": "litert", "data": DATA},
    "uint8": {"activations": "uint8", "data": DATA},
}
SCHEMES = ["int4", "int8/tensor", "uint4/block16", "int4/block64", "float16", "uint8", "int8/mse"]


@cache
def model_of(kind):
    return tl.sample().quantize(**KINDS[kind]) if KINDS[kind] else tl.sample()


def bytes_with_scales(m, key):
    tables = m.tensors.query("role == 'scales'")
    own = tables[tables.name.str.startswith(key)].nbytes.sum()
    q = m[key].tl.quantization
    return m.info(key).nbytes + (own if q is None or q.block_shape else 12 * q.scale.size)


def save(app, name="saved"):
    path = Path(f"{name}.{'circle' if app.state.graph.target == 'one' else 'tflite'}")
    path.unlink(missing_ok=True)
    app.write("Save", path)
    return path


@pytest.mark.parametrize("scope", ["tensor", "filtered", "all"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_preview_and_the_message_describe_the_file(drive, kind, scope):
    m, original = model_of(kind), tl.sample()[KEY]
    app, applied = drive(m.inspect(reference=tl.sample())), 0
    app.ui.selected, app.ui.scheme = KEY, "int8"
    app.set("search", "wise")
    app.set("scope", scope)
    for scheme in SCHEMES:  # each on top of the last
        app.set("spelling", scheme)
        shown, before = app.frame("score"), app.ui.model
        app.press("Apply")
        said = app.message.text
        if "sqnr" not in shown:
            assert "cannot take" in app.frame("heatmap")["error"] and ".tl." not in said
            assert app.ui.model[KEY].identical(before[KEY])
            continue
        saved, applied = tl.open(save(app)), applied + 1
        assert shown["sqnr"] == pytest.approx(saved[KEY].tl.error(original).sqnr[0], abs=1e-3)
        assert shown["after"] == bytes_with_scales(saved, KEY), scheme
        assert saved.info(KEY).dtype in said, scheme
        assert saved.info("conv").dtype == m.info("conv").dtype
        assert saved.inputs[0].dtype == m.inputs[0].dtype
        edits = app.state.history.edits
        app.press("Apply")
        assert "Nothing has changed" in app.message.text and app.state.history.edits == edits
    assert applied >= 2
    clicked = (path := save(app)).read_bytes()
    exec(app.ui.code, {"m": m})
    assert path.read_bytes() == clicked


def test_restore_gives_an_integer_layer_its_first_codes_or_more_bits(drive):
    q = model_of("int8")
    app = drive(q.inspect(reference=tl.sample()))
    app.ui.selected, app.ui.scheme = KEY, "int4"
    app.call("histogram", "clip", bounds=[-0.05, 0.05])
    app.press("Apply")
    app.press("Restore")
    for key in (KEY, "pointwise/bias"):
        assert app.ui.model[key].equals(q[key])

    app = drive(model_of("int4 in int8").inspect(reference=tl.sample()))
    app.ui.selected, app.ui.scheme = KEY, "int4"
    app.press("Restore")
    assert "restored from the reference, as int8/channel" in app.message.text
    assert app.ui.model[KEY].tl.error(tl.sample()[KEY]).sqnr[0] > 40


@pytest.mark.parametrize("reference", [None, tl.sample()], ids=["alone", "with its reference"])
def test_a_plan_stays_all_integer_and_within_its_budget(drive, reference):
    q = tl.sample().quantize(activations="int8", input_type="uint8", target="litert", data=DATA)
    app = drive(q.inspect(data=DATA, reference=reference))
    app.set("tabs", "Plan")
    app.press("Measure")
    assert bool(app.frame("frontier")["basis"]) == (reference is None)
    app.enter("bytes", "60,123")
    app.press("Apply plan")
    saved = tl.open(path := save(app))
    assert "float32" not in set(saved.tensors.dtype) and saved.inputs[0].dtype == "uint8"
    assert len(clicked := path.read_bytes()) <= 60_123
    exec(app.ui.code, {"m": q, "data": DATA})
    assert path.read_bytes() == clicked


def test_a_budget_holds_for_the_format_that_is_saved(drive):
    app = drive(tl.sample().inspect(data=DATA))
    app.set("tabs", "Plan")
    app.press("Measure")
    app.call("frontier", "budget", nbytes=60_012.7)
    assert app.control("bytes").value == "60,000"
    app.enter("bytes", "64 KiB")
    assert app.state.planning.budget == 65_536
    app.enter("bytes", str(budget := int(app.frame("frontier")["nbytes"][-3])))
    app.press("Apply plan")
    app.write("Save", "a.tflite")
    assert "over its budget" in app.message.text and not Path("a.tflite").exists()
    app.press("Apply plan")
    size = int(re.search(r"([\d,]+) bytes as \.tflite", app.message.text)[1].replace(",", ""))
    app.write("Save", "a.tflite")
    assert Path("a.tflite").stat().st_size == size <= budget


def test_blame_takes_schemes_that_no_plan_can_and_says_what_gptq_is_measured_on(drive):
    app = drive(tl.sample().inspect(data=DATA))
    app.set("tabs", "Sensitivity")
    app.enter("schemes", "int3")
    assert len(app.frame("sensitivity")["rows"]) == 5
    app.enter("schemes", "int4/gptq")
    assert "2 of the 8 samples" in app.frame("sensitivity")["basis"]


def test_a_circle_models_scheme_follows_its_activations_and_float16_drops_a_clip(drive):
    app = drive(tl.sample().inspect(data=DATA))
    app.ui.scheme = "int8"
    app.call("histogram", "clip", bounds=[-0.1, 0.1])
    app.set("type", "float16")
    assert app.frame("score")["sqnr"] > 60
    app.set("scope", "all")
    for activations in ("uint8", "int16"):
        app.set("activations", activations)
        shown = app.frame("score")["sqnr"]
        app.press("Apply")
        assert app.ui.model.info("conv").dtype == activations
        w = "hidden/weight"
        np.testing.assert_allclose(app.ui.model[w].tl.error(tl.sample()[w]).sqnr[0], shown, 1e-4)
