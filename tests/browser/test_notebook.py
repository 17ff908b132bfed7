"""The inspector among the notebook's keys, clicks, kernels and narrow windows."""

import numpy as np

import tensorlab as tl


def test_fields_double_clicks_and_details_in_a_narrow_window(lab):
    np.save(lab.root / "four.npy", tl.sample_data()[0][:4])
    app = lab.show("ui = tl.sample().quantize('int4').inspect(reference=tl.sample()); ui")
    app.root.evaluate("(app) => (app.style.width = '420px')")
    assert app.settle().row("conv/weight").locator(".tl-name").bounding_box()["width"] > 70
    details = app.tab("Details", "details").view("details").inner_text()
    scale = tl.sample().quantize("int4")["hidden/weight"].tl.quantization.scale[3]
    assert "fused_activation_function RELU" in details and str(scale) in details

    assert not app.view("heatmap").count()

    app.tab("Compare", "drift").find(".tl-data input").fill("absent.npy")
    app.press("Compare")
    assert "absent.npy" in app.message("error", "Data:")
    assert app.view("drift").get_attribute("data-state") == "empty"
    app.type(".tl-data", "four.npy")
    app.find(".tl-drift .tl-outcome-figure").first.wait_for()
    with app.settle().redrawing("heading"):
        app.press("weight")  # of the worst layer, which Compare has selected

    app.tab("Quantize", "score").find(".tl-outcome .tl-primary").dblclick()
    assert "is now int8/channel" in app.message("done")
    app.choose("scope", "all weights")
    app.find(".tl-target").wait_for()
    assert not app.view("details").count()
    assert app.fits() and "1 edit" in lab.value("repr(ui)")

    (file := lab.root / "precious.circle").write_text("precious")
    app.find(".tl-files-save input").fill(file.name)
    app.press("Save")
    app.message("warning", "exists")
    overwrite = app.find(".tl-danger")
    overwrite.dispatch_event("click", {"detail": 2})  # as the rest of a double click on Save
    app.press("Keep")
    app.message("note", "Nothing was written")
    assert file.read_text() == "precious"


def test_a_magic_in_mid_cell_ctrl_s_a_restart_and_reopening(jupyter):
    tl.sample().save(jupyter.root / "mid.circle")
    with jupyter.notebook("life") as notebook:
        page = notebook.page
        app = notebook.show("%load_ext tensorlab\n%tl mid.circle\nx = 1")
        assert page.locator(".tl-still").is_hidden()
        with page.expect_response(lambda r: r.request.method == "PUT" and "life.ipynb" in r.url):
            app.find(".tl-search input").press("Control+s")
        assert "tl-still" in (jupyter.root / "life.ipynb").read_text()

        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        page.wait_for_selector(".tl-app.jupyter-widgets-disconnected")
        page.reload()
        page.locator(".tl-still").get_by_text("Run the cell").wait_for()
        assert page.locator(".tl-still img").is_visible()
        assert page.locator(".jp-OutputArea-child").locator("visible=true").count() == 1
