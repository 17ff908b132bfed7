"""The main path, and the honesty of what it leaves on the screen and on the disk."""

import numpy as np
import pytest
from PIL import Image

import tensorlab as tl

pytest.importorskip("ai_edge_litert")

INPUTS, LABELS = tl.sample_data()


def test_from_two_files_and_photos_to_a_c_array_at_720_pixels(lab):
    m = tl.sample("uneven")
    m.save(lab.root / "float.tflite")
    m.quantize(activations="int8", data=INPUTS[:20], check=False).save(lab.root / "int8.tflite")
    for n in range(40):
        (folder := lab.root / "digits" / str(LABELS[n])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(INPUTS[n, ..., 0] * 255)).save(folder / f"{n}.png")
    app = lab.show("ui = tl.open('int8.tflite').inspect(); ui")
    app.root.evaluate("(app) => (app.style.width = '720px')")

    app.tab("Data", "samples").type(".tl-reference", "float.tflite")
    app.type(".tl-data", "digits")
    app.find(".tl-samples img").first.wait_for()
    assert app.find(".tl-std input").input_value() == "255" and app.fits()
    app.press("Evaluate")
    assert app.find(".tl-verdict").inner_text() == "Degraded"
    sample = (tile := app.find(".tl-gallery button").first).get_attribute("data-sample")
    tile.click()
    app.view("activations").filter(has_text=f"for sample {sample}").wait_for()

    app.settle().tab("Blame", "blame").press("Diagnose")
    second = app.find(".tl-blame [role=row]").nth(1)
    assert "uneven-channels" in second.inner_text()
    app.settle()
    with app.redrawing("heading"):
        second.click()
    layer = second.locator(".tl-name").inner_text()
    assert lab.value("ui.selected") == layer and app.find(".tl-blame-bars").get_attribute("d")
    with app.redrawing("heading"):
        app.press("weight")
    assert lab.value("ui.selected") == f"{layer}/weight"

    app.press("Optimize →")
    app.view("optimize").wait_for()
    app.press("Optimize")
    app.message("done", "Optimized")
    before, after = (float(s.split()[0]) for s in app.figure("SQNR").split("→"))
    assert after > before + 10 and app.fits()
    assert "equalize" in app.find(".tl-steps [data-kept=true]").nth(1).inner_text()

    app.tab("Device", "device").choose("target", "onert")
    app.view("device").get_by_text("will not run").first.wait_for()
    app.tab("Graph", "graph").press("Device")
    app.find(".tl-graph-legend").get_by_text("will not run").wait_for()
    app.choose("model-file", "C array")
    app.press("Save")
    app.message("done", "int8.edited.h")
    assert tl.open(lab.root / "int8.edited.cc").inputs[0].dtype == "int8"


def test_what_is_shown_is_saved_and_the_code_spares_the_source(lab):
    source = lab.root / "source.circle"
    tl.sample().save(source)
    app = lab.show("ui = tl.open('source.circle').inspect(); ui.scheme = 'int4'; ui")
    app.choose("scope", "all weights")
    app.press("Apply")
    app.message("done", "All weights")
    app.press("Apply")
    app.message("note", "Nothing has changed")
    app.type(".tl-search", "hidden")
    app.choose("scope", "filtered weights")
    app.settle()
    with app.redrawing("score"):
        app.type(".tl-spelling", "int8")
    shown = float(app.figure("SQNR").removesuffix(" dB"))
    app.press("Apply")
    app.message("done", "1 weight is now int8")

    app.find(".tl-files-save input").fill(source.name)
    with lab.page.expect_download() as download:
        app.find(".tl-files-save .tl-download-button").click()
    download.value.save_as(lab.root / "fetched.circle")
    saved, exact = tl.open(lab.root / "fetched.circle"), tl.sample()["hidden/weight"]
    assert saved["hidden/weight"].tl.error(exact).sqnr[0] == pytest.approx(shown, abs=0.06)
    untouched = source.read_bytes()
    lab.execute(app.tab("Code", "text").find(".tl-text pre").inner_text())
    assert source.read_bytes() == untouched and "2 edits" in lab.value("repr(ui)")

    app.press("Save")
    app.press("Overwrite")
    app.message("done", "Wrote")
    code = app.find(".tl-text pre").inner_text()
    assert "tl.open" not in code and "# First set" in code


def test_an_integer_model_has_no_dead_ends_and_no_stale_state(lab):
    q = tl.sample().quantize(activations="int8", target="litert", data=INPUTS[:8], check=False)
    q.save(lab.root / "q.tflite")
    tl.sample().save(lab.root / "r.tflite")
    grid = q.inputs[0].quantization
    codes = (np.round(INPUTS[:6] / grid.scale) + grid.zero_point).astype("i1")
    np.save(lab.root / "codes.npy", codes)
    app = lab.show("ui = tl.open('q.tflite').inspect(data='codes.npy', reference='r.tflite'); ui")

    app.tab("Quantize", "score")
    with app.redrawing("score"):
        app.find(".tl-clip-handle").last.press("ArrowLeft")
    with app.redrawing("score"):
        app.type(".tl-spelling", "float16")
    with app.redrawing("score"):
        app.type(".tl-spelling", "int4")
    app.press("Apply")
    app.message("done", "is now int4")
    assert "clip" not in lab.value("ui.code"), "float16 has no bounds, and none stay hidden"
    app.press("Restore")
    app.message("done", "restored")
    assert lab.value("ui.model['hidden/weight'].equals(tl.open('q.tflite')['hidden/weight'])")

    app.tab("Sensitivity", "sensitivity").type(".tl-schemes", "int3")
    last = app.find(".tl-sensitivity [role=row]").last
    last.wait_for()
    app.settle().tab("Compare", "drift").type(".tl-reference", "./r.tflite")
    app.find(".tl-drift-worst button").wait_for()
    app.settle().tab("Sensitivity", "sensitivity")
    with app.redrawing("heading"):
        last.click()
    assert lab.value("ui.selected") == last.locator(".tl-name").get_attribute("title")

    app.tab("Activations", "activations")
    np.save(lab.root / "codes.npy", codes[:3])
    app.find(".tl-sample .noUi-handle").press("End")
    app.view("activations").filter(has_text="for sample 2").wait_for()
    assert app.settle().find(".tl-sample .widget-readout").inner_text() == "2"
