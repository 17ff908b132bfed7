"""Wrong entries, files that change, and code that must not harm its own sources."""

import sys
from pathlib import Path

import numpy as np
import pytest

import tensorlab as tl

pytest.importorskip("ai_edge_litert")

DATA = tl.sample_data()[0][:6]


@pytest.mark.parametrize(
    ("tab", "field", "wrong", "right", "button"),
    [
        ("Activations", "data", "absent.npy", "digits.npy", "Run"),
        ("Compare", "reference", "absent.circle", "", "Compare"),
        ("Sensitivity", "schemes", "int8/chanel", "int8", "Measure"),
        ("Tensors", "spelling", "int99", "int8", "Apply"),
    ],
)
def test_nothing_runs_while_a_field_is_wrong(drive, tab, field, wrong, right, button):
    np.save("digits.npy", DATA)
    app = drive(tl.sample().quantize("int4").inspect(data=DATA, reference=tl.sample()))
    app.set("tabs", tab)
    app.set("modes", "Quantize" if button == "Apply" else "Values")
    app.set(field, wrong)
    app.state.say(None)
    app.press(button)
    assert app.message.kind == "error" and app.message.text.split(":")[0].istitle()
    assert app.control("invalid").value == wrong and not app.state.history.edits
    app.set(field, right)
    app.press(button)
    assert app.message is None or app.message.kind != "error"


def test_a_typed_suffix_picks_the_dumps_format_and_a_qparam_download_reads_back(drive):
    q = tl.sample().quantize("int8")
    app = drive(q.inspect())
    app.set("modes", "Dump")
    files = app.control("files-dump")
    app.enter("path", "x.npy", files)
    np.testing.assert_array_equal(np.load("x.npy"), q["hidden/weight"].tl.real())
    app.set("format", "qparam")
    app.press("download", files)
    view = app.control("holds-download", files)
    app.call(view, "claim")
    archive = app.call(view, "chunk", start=0).tobytes()
    np.testing.assert_array_equal(tl.read_dump(archive), q["hidden/weight"])


def test_the_code_never_quantizes_its_own_result(drive):
    tl.sample().save("net.circle")
    source = Path("net.circle").read_bytes()
    app = drive(tl.open("net.circle").inspect())
    m, app.ui.scheme = app.ui.model, "int4"
    app.press("Apply")
    app.write("Save", "net.circle", button="download")
    exec(app.ui.code, {})
    assert Path("net.circle").read_bytes() == source
    app.press("Save")
    app.press("Overwrite")
    assert "tl.open" not in app.ui.code and "# First set m to" in app.ui.code
    clicked = Path("net.circle").read_bytes()
    exec(app.ui.code, {"m": m})
    assert Path("net.circle").read_bytes() == clicked


def test_the_code_names_only_variables_that_hold_the_right_thing(drive, monkeypatch):
    notebook, q = vars(sys.modules["__main__"]), tl.sample().quantize("int4")
    monkeypatch.setitem(notebook, "m", q)
    app = drive(q.inspect())
    assert "original = m\n" in app.ui.code
    monkeypatch.setitem(notebook, "m", tl.sample())
    assert "original = m_2\n" in app.ui.code and "First set m_2" in app.ui.code
    monkeypatch.setitem(notebook, "model", q)
    assert app.ui.code.endswith("original = model\nedited = original\n")


def test_a_second_reference_has_its_own_variable_and_takes_over(drive):
    tl.sample().save("a.circle")
    tl.sample().refill(1).save("b.circle")
    app = drive(tl.sample().quantize("int4").inspect(data=DATA, reference="a.circle"))
    app.ui.scheme = "int8"
    app.set("scope", "all")
    app.press("Apply")
    app.set("tabs", "Compare")
    app.set("reference", "b.circle")
    app.set("scope", "tensor")
    app.press("Apply")
    w = "hidden/weight"
    assert app.ui.model[w].tl.error(tl.open("b.circle")[w]).sqnr[0] > 35
    exec(app.ui.code, replayed := {})
    assert all(replayed["model"][key].equals(app.ui.model[key]) for key in app.ui.model)
    app.set("tabs", "Sensitivity")
    app.enter("schemes", "int4")
    last = app.frame("sensitivity")["rows"][-1]
    app.call("sensitivity", "select", key=last["key"])
    assert app.ui.selected == last["name"]


def test_export_is_replayed_with_its_guards(drive):
    app = drive(tl.sample().inspect())
    app.write("Export", "stats.json")
    clicked = Path("stats.json").read_bytes()
    exec(app.ui.code, {})
    assert Path("stats.json").read_bytes() == clicked


def test_input_codes_serve_the_float_reference_too(drive):
    q = tl.sample().quantize(activations="int8", target="litert", data=DATA)
    grid = q.info(q.inputs[0]).quantization
    codes = (np.round(DATA / grid.scale) + grid.zero_point).astype("i1")
    np.save("codes.npy", codes)
    app = drive(q.inspect(data="codes.npy", reference=tl.sample()))
    app.set("tabs", "Compare")
    app.press("Compare")
    assert app.frame("drift")["output"]["sqnr"] > 25
    app.ui.selected = "conv"
    app.set("modes", "Dump")
    app.write("Dump", "conv.npz")
    exec(app.ui.code, {"m": q})
    np.testing.assert_array_equal(tl.read_dump("conv.npz"), q.run(codes[0], keep="conv")["conv"])


def test_a_shorter_data_file_is_read_anew_and_a_cancel_takes_the_slider_back(drive, monkeypatch):
    np.save("digits.npy", DATA)
    app = drive(tl.sample().inspect(data="digits.npy"))
    app.set("tabs", "Activations")
    np.save("digits.npy", DATA[:3])
    app.set("sample", 5)
    assert app.message is None
    assert app.frame("activations")["sample"] == app.control("sample").value == 2

    def cancelled(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(tl.Model, "run", cancelled)
    app.set("sample", 0)
    assert "cancelled" in app.message.text
    assert app.frame("activations")["sample"] == app.control("sample").value == 2
