"""Quantize, undo, write, and the code that repeats it all."""

import io
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import tensorlab as tl
from tensorlab._formats.dumps.catalog import FORMATS
from tests import builders

KEY = "hidden/weight"


@pytest.fixture
def app(drive):
    driver = drive(tl.sample().inspect())
    driver.set("modes", "Quantize")
    return driver


def replay(code, **variables):
    """Run the code, and check that it writes each file in the folder again, byte for byte."""
    written = {path: path.read_bytes() for path in Path().iterdir()}
    for path in written:
        path.unlink()
    exec(code, variables)
    assert written and {path: path.read_bytes() for path in Path().iterdir()} == written
    return variables["model"]


@pytest.mark.parametrize(
    "scheme", ["int4/block32/mse", "uint8/tensor", "int3/percentile99", "float8", "q4_1", "binary"]
)
def test_the_score_is_the_error_of_the_python_call(app, scheme):
    app.set("spelling", scheme)
    w = tl.sample()[KEY]
    assert app.ui.scheme == tl.Scheme(scheme)
    assert app.frame("score")["sqnr"] == pytest.approx(w.tl.quantize(scheme).tl.error(w).sqnr[0])
    assert [pane["title"] for pane in app.frame("heatmap")["panes"]] == [
        "Original",
        "Quantized",
        "Error",
    ]


def test_the_menus_spell_a_scheme_and_follow_one(app):
    for control, value in [
        ("type", "uint"),
        ("bits", 5),
        ("granularity", "block64"),
        ("method", "percentile"),
    ]:
        app.set(control, value)
    app.set("percentile", 99.5)
    assert app.control("spelling").value == "uint5/block64/asym/percentile99.5"
    app.ui.scheme = "int3/block20/asym/mse"
    shown = [
        app.control(name).value for name in ("type", "bits", "granularity", "symmetry", "method")
    ]
    assert shown == ["int", 3, "block20", "asym", "mse"]


def test_every_type_in_the_menu_previews(app):
    for name in app.control("type").options:
        app.set("type", name)
        assert app.frame("score")["sqnr"] > 0, name
        assert "bins" in app.frame("histogram") and app.message is None


def test_a_bad_scheme_is_an_error_in_the_widget_until_it_is_mended(app):
    app.set("spelling", "int8/chanel")
    assert app.message.kind == "error" and "'channel'" in app.message.text
    app.set("spelling", "int4")
    assert app.message is None


def test_tries_start_from_the_original_and_can_be_undone(app):
    original = app.ui.model
    for scheme in ("int2", "int8"):
        app.ui.scheme = scheme
        app.press("Apply")
    assert app.ui.model[KEY].tl.error(original[KEY]).sqnr[0] > 35
    app.press("Undo")
    assert app.ui.model.info(KEY).dtype == "int2"
    app.press("Undo")
    assert app.ui.model is original
    app.press("Redo")
    app.press("Restore")
    np.testing.assert_array_equal(app.ui.model[KEY], original[KEY])


def test_the_code_writes_the_same_files_as_the_clicks(app):
    app.set("scope", "all")
    app.press("Apply")
    app.write("Save", "all.circle")
    app.press("Undo")  # the file stays, and so must the step that made it
    app.set("spelling", "int4/block32")
    app.set("search", "wise")
    app.set("scope", "filtered")
    app.press("Apply")
    app.set("scope", "tensor")
    app.set("spelling", "int8/tensor")
    app.call("histogram", "clip", bounds=[-0.1, 0.1])
    app.press("Apply")
    app.ui.selected = "logits/weight"
    app.set("type", "FakeQuantize")
    app.set("level-count", 5)
    app.press("Apply")
    app.set("type", "bfloat16")
    app.press("Apply")
    app.press("Undo")  # nothing came of this one
    app.write("Save", "mixed.circle")
    app.write("Export", "stats.csv")
    app.ui.selected = KEY
    app.set("modes", "Dump")
    app.write("Dump", "w.ieb")

    m = app.ui.model
    assert [m.info(f"{name}/weight").dtype for name in ("conv", "pointwise", "hidden")] == [
        "float32",
        "int4",
        "int8",
    ]
    assert np.abs(tl.read_dump("w.ieb").tl.real()).max() == pytest.approx(0.1)
    assert len(np.unique(m["logits/weight"])) == 5
    assert "bfloat16" not in app.ui.code
    assert replay(app.ui.code).tensors.equals(m.tensors)


def test_names_stay_text_in_code_and_in_spreadsheets(drive):
    b = builders.Builder()
    names = ["=1+1", "'); raise SystemExit  #\n"]
    x = b.input("x", (1, 4))
    for name in names:
        x = b.op("FULLY_CONNECTED", [x, b.weight(name, 4, 4), -1], f"after {name}", (1, 4))
    m = b.model(x)
    app = drive(m.inspect())
    app.ui.selected, app.ui.scheme = names[1], "int8"
    app.press("Apply")
    app.write("Save", "a.tflite")
    replay(app.ui.code, m=m)
    app.write("Export", "stats.xlsx")
    cell = openpyxl.load_workbook("stats.xlsx").active["C2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


@pytest.mark.parametrize("format", FORMATS)
def test_every_dump_format_has_a_header_and_reads_back(app, format):
    app.press("Apply")
    app.set("modes", "Dump")
    app.set("format", format)
    assert app.frame("text")["text"]
    app.press("Dump")
    written = tl.read_dump(f"hidden_weight{FORMATS[format].suffix}")
    real = written.tl.real().values
    real = real.T if format == "ieb" else real  # IEB has the scaled axis second
    np.testing.assert_array_equal(real, app.ui.model[KEY].tl.real())


def test_a_layout_applies_to_the_dump_and_lapses_with_the_tensor(app):
    app.ui.selected = "conv/weight"
    app.set("modes", "Dump")
    app.set("format", "npy")
    app.set("layout", "HWIO")
    app.press("Dump")
    np.testing.assert_array_equal(
        np.load("conv_weight.npy"), app.ui.model["conv/weight"].values.transpose(1, 2, 3, 0)
    )
    app.ui.selected = KEY
    assert app.state.dump_options.layout is None


def test_it_asks_before_overwriting(app):
    Path("old.circle").write_text("precious")
    app.write("Save", "old.circle")
    assert "exists" in app.message.text
    app.press("Keep")
    assert Path("old.circle").read_text() == "precious"
    app.press("Save")
    app.press("Overwrite")
    assert tl.open("old.circle").format == "circle"


@pytest.mark.parametrize(
    ("path", "words"), [("", "file name"), ("no/folder/a.circle", "no"), ("a.txt", "circle")]
)
def test_a_bad_path_is_an_error_in_the_widget(app, path, words):
    app.write("Save", path)
    assert app.message.kind == "error" and words in app.message.text
    assert "save" not in app.ui.code


def test_a_download_brings_all_files_of_a_dump_and_leaves_none(app):
    app.set("modes", "Dump")
    app.set("format", "bin")
    app.write("Dump", "somewhere/w.bin", button="download")
    view = app.control("holds-download", app.control("files-dump"))
    assert app.call(view, "claim") and not app.call(view, "claim")
    archive = app.call(view, "chunk", start=0).tobytes()
    assert sorted(zipfile.ZipFile(io.BytesIO(archive)).namelist()) == ["w.bin", "w.bin.json"]
    assert not app.call(view, "chunk", start=len(archive)).size and not list(Path().iterdir())


def test_requests_that_cannot_be_met_say_so_and_change_nothing(app):
    original = app.ui.model
    app.press("Restore")
    assert "nothing to restore" in app.message.text
    app.call("histogram", "clip", bounds=[-0.1, 0.1])
    app.set("scope", "all")
    app.press("Apply")
    assert "one tensor only" in app.message.text
    app.ui.selected = "conv"
    app.set("activations", "uint8")
    app.press("Apply")
    assert "needs data" in app.message.text
    assert app.ui.model is original
