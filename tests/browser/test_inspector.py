"""The inspector in real JupyterLab and Notebook 7, driven as a person would."""

import numpy as np
import pytest

import tensorlab as tl

KEY = "pointwise/weight"
HOSTILE = "<img src=x onerror=window.pwned=1>"


def decibels(text):
    return float(text.removesuffix(" dB"))


def drag(page, locator, dx, *, release=True):
    box = locator.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + dx, y, steps=3)
    if release:
        page.mouse.up()


def main_job(notebook, dump):
    """Open a file by the magic, quantize a tensor, dump it, and read the dump back."""
    tl.sample().save(notebook.root / "my net.circle")
    app = notebook.show('%load_ext tensorlab\n%tl "my net.circle"')
    with app.redrawing("heading"):
        app.row(KEY).click()
    app.tab("Quantize", "score")
    at_eight_bits = decibels(app.figure("SQNR"))
    with app.redrawing("score"):
        app.find(".tl-bits .noUi-handle").press("ArrowLeft")
    assert decibels(app.figure("SQNR")) == pytest.approx(at_eight_bits - 6, abs=1)
    with app.redrawing("score"):
        app.type(".tl-spelling", "int8/tensor")

    w = tl.sample()[KEY]
    expected = w.tl.quantize("int8/tensor")
    assert decibels(app.figure("SQNR")) == pytest.approx(expected.tl.error(w).sqnr[0], abs=0.06)
    app.press("Apply")
    app.message("done", "int8/tensor")
    assert "int8" in app.row(KEY).inner_text()
    app.tab("Dump", "text")
    assert "IEB" in app.view("text").inner_text()
    app.type(".tl-files-dump", dump)
    app.message("done", dump)
    written = tl.read_dump(notebook.root / dump).tl.real().values
    np.testing.assert_array_equal(written.squeeze(), expected.tl.real().values.squeeze())


def test_the_main_job(lab):
    main_job(lab, "lab.ieb")


def test_the_main_job_in_notebook_7(jupyter):
    with jupyter.notebook("seven", front="notebook") as notebook:
        main_job(notebook, "seven.ieb")
        assert not notebook.problems


def test_the_table_is_virtual_and_sorts_filters_and_takes_keys(lab):
    app = lab.show("from tests import builders\nb = builders.Builder()\n"
                   "for n in range(3000): b.weight(f'w{n}', 1 + n % 7, 2)\n"
                   "ui = b.model().inspect(); ui")  # fmt: skip
    rows, scroller = app.find(".tl-table-rows > div"), app.find(".tl-table-scroller")
    assert rows.count() < 60
    with app.redrawing("heading"):
        scroller.press("End")
    with app.redrawing("heading"):
        scroller.press("ArrowUp")
    assert lab.value("ui.selected") == "w2998"
    assert app.row("w2998").get_attribute("aria-selected") == "true"
    with app.redrawing("table"):
        app.type(".tl-search", "w123")
    with app.redrawing("table"):
        app.press("Size")
    assert (rows.count(), rows.first.locator(".tl-name").get_attribute("title")) == (11, "w1231")
    assert rows.first.locator("svg path").get_attribute("d")
    with app.redrawing("table"):
        app.type(".tl-search", "")
    with app.redrawing("table"):
        lab.execute("ui.selected = 'w1400'")
    assert app.row("w1400").is_visible()


def test_the_heatmap_finds_an_outlier_and_is_exact_on_release(lab):
    app = lab.show("w = np.random.default_rng(0).normal(size=(4, 600, 700)).astype('f4')\n"
                   "w[2, 300, 350] = 99\n"
                   "ui = xr.DataArray(w, dims=('N', 'H', 'W')).tl.show(); ui")  # fmt: skip
    for side, dim in (("Rows", "height (H)"), ("Columns", "width (W)")):
        with app.redrawing("heatmap"):
            app.root.get_by_label(side, exact=True).select_option(label=dim)
    with app.redrawing("heatmap"):
        app.root.get_by_label("N", exact=True).fill("2")
    canvas = app.find(".tl-heatmap canvas")
    box = canvas.bounding_box()
    outlier = {"x": box["width"] * 350.5 / 700, "y": box["height"] * 300.5 / 600}
    canvas.hover(position=outlier)
    tip = app.find(".tl-heatmap .tl-tip").filter(has_text="N 2, H 300, W 350").inner_text()
    assert "99.0" in tip and "largest of" in tip
    for _ in range(5):
        with app.redrawing("heatmap"):
            app.press("+")
    assert "largest of" not in app.view("heatmap").inner_text()

    app.tab("Quantize", "score")
    drag(lab.page, app.find(".tl-clip-handle").last, -300, release=False)
    app.find(".tl-score .tl-badge").filter(has_text="sample").wait_for()
    lab.page.mouse.up()
    app.settle()
    assert app.find(".tl-badge").count() == 0 and app.figure("Clipped") != "0%"
    linear = app.find(".tl-histogram-bars").get_attribute("d")
    app.press("log")
    assert app.find(".tl-histogram-bars").get_attribute("d") != linear


def test_the_code_repeats_the_clicks_and_files_can_be_downloaded(lab):
    app = lab.show("ui = tl.sample().inspect(); ui").tab("Quantize", "score")
    app.choose("scope", "all weights")
    app.press("Apply")
    app.message("done", "All weights")
    app.press("Undo")
    app.message("done", "Undone")
    app.press("Redo")
    app.message("done", "Redone")
    file = lab.root / "clicked.circle"
    file.write_text("precious")
    app.type(".tl-files-save", file.name)
    app.message("warning", "exists")
    assert file.read_text() == "precious"
    app.press("Overwrite")
    app.message("done", "Wrote")
    clicked = file.read_bytes()
    with lab.page.expect_download() as download:
        app.find(".tl-files-save .tl-download-button").click()
    assert (download.value.suggested_filename, download.value.path().read_bytes()) == (
        file.name,
        clicked,
    )
    file.unlink()
    lab.execute(app.tab("Code", "text").find(".tl-text pre").inner_text())
    assert file.read_bytes() == clicked


def test_the_panels_that_run_the_model(lab):
    pytest.importorskip("ai_edge_litert")
    app = lab.show("m = tl.sample()\n"
                   f"worse = m.quantize('int8', overrides={{{KEY!r}: 'int4/tensor'}})\n"
                   "ui = worse.inspect(data=tl.sample_data()[0][:4], reference=m); ui")  # fmt: skip
    app.tab("Activations", "activations")
    with app.redrawing("heading"):
        app.find(".tl-activations .tl-series").press("ArrowRight")
    before = app.view("heading").inner_text()
    with app.redrawing("activations"):
        app.find(".tl-sample .noUi-handle").press("ArrowRight")
    assert lab.value("ui.selected") == "image" and app.view("heading").inner_text() != before

    app.tab("Compare", "drift")
    app.press("Compare")
    app.find(".tl-drift .tl-series").hover()
    assert "this layer alone" in app.find(".tl-drift .tl-tip").inner_text()

    app.tab("Sensitivity", "sensitivity")
    app.press("Measure")
    worst = app.find(".tl-sensitivity [role=row]").first
    with app.redrawing("heading"):
        worst.click()
    lab.page.wait_for_selector(".tl-sensitivity [aria-selected=true]")
    assert lab.value("ui.selected") == worst.locator(".tl-name").get_attribute("title")

    app.tab("Plan", "frontier")
    budget = app.figure("budget")
    with app.redrawing("frontier"):
        drag(lab.page, app.find(".tl-budget .noUi-handle"), 80)
    assert app.figure("budget") != budget
    app.press("Apply plan")
    app.find(".tl-title b").wait_for()
    assert ".plan(data, max_bytes=" in lab.value("ui.code")


def test_a_long_job_shows_progress_and_can_be_cancelled(lab):
    app = lab.show("import time\nfrom tensorlab._compute.progress import track\n"
                   "ui = tl.sample().inspect(); ui")  # fmt: skip
    work = "lambda: [time.sleep(0.05) for _ in track(range(9000), 'Step')]"
    lab.execute(f"ui._state.jobs.start('A sweep', {work}, print)")
    app.find("[data-kind=job]").filter(has_text="of 9,000").wait_for()
    app.row(KEY).click()
    app.find(".tl-heading").filter(has_text=KEY).wait_for()  # the rest still answers
    app.press("Cancel")
    assert "cancelled" in app.message("note")


def test_names_stay_text_and_lint_leads_to_its_tensor(lab):
    app = lab.show(f"""from tests import builders
b = builders.Builder()
x, broken = b.input({HOSTILE!r} + 'x', (1, 4)), np.full((2, 4), np.nan, 'f4')
y = b.op('FULLY_CONNECTED', [x, b.add_constant({HOSTILE!r}, broken), -1], {HOSTILE!r} + 'y', (1, 2))
ui = b.model(y).inspect(); ui.selected = 0; ui""")
    assert HOSTILE in app.view("table").text_content()
    app.tab("Overview", "overview").find(".tl-treemap > div").hover()
    assert HOSTILE in app.find(".tl-overview .tl-tip").text_content()
    with app.redrawing("heading"):
        app.find(".tl-finding").first.click()
    assert lab.value("ui.selected") == HOSTILE and "NaN" in app.view("heatmap").inner_text()
    app.tab("Dump", "text").press("Dump")
    app.message("done")
    assert HOSTILE in app.tab("Code", "text").view("text").first.text_content()
    assert app.root.locator("img").count() == 0 and not lab.page.evaluate("window.pwned")


def test_two_inspectors_fit_700_pixels_follow_the_theme_and_close(lab):
    lab.run("ui, other = tl.sample().inspect(), tl.sample().inspect(); display(ui, other)")
    first, second = lab.app(0), lab.app(1)
    first.root.evaluate("(app) => (app.style.width = '700px')")
    with first.redrawing("heading"):
        first.row("conv/bias").click()
    assert lab.value("(ui.selected, other.selected)") == ("conv/bias", "hidden/weight")
    for tab, module in (("Quantize", "score"), ("Overview", "overview"), ("Dump", "text")):
        assert first.tab(tab, module).root.evaluate("(app) => app.scrollWidth <= app.clientWidth")

    background = "(app) => getComputedStyle(app).backgroundColor"
    light = second.root.evaluate(background)
    lab.set_theme("Dark")
    assert second.root.evaluate(background) != light
    lab.execute("other.close()")
    second.root.wait_for(state="detached")
    with first.redrawing("heading"):
        lab.execute("ui.selected = 'conv/weight'")
    lab.set_theme("Light")


def test_a_name_keeps_to_one_line_an_axis_has_a_scale_and_a_hint_is_said_once(lab):
    app = lab.show("from tests import builders\nb = builders.Builder()\nb.input('x', (1,))\n"
                   "b.add_constant('two\\nlines', np.array([[-0.4, 0.36]] * 2, 'f4'))\n"
                   "ui = b.model().inspect(); ui")  # fmt: skip
    assert app.find(".tl-heading .tl-name").inner_text() == "two lines"
    assert "0.2" in app.view("channels").text_content()
    with app.redrawing("heatmap"):
        app.row("x").click()
    assert app.root.inner_text().count("only while the model runs") == 1


def test_a_family_of_layers_keeps_the_numbers_that_all_share(lab):
    app = lab.show("from tests import builders\nb = builders.Builder()\n"
                   "for n in range(4): b.weight(f'conv2d_{n}', 8)\n"
                   "ui = b.model().inspect(); ui")  # fmt: skip
    assert "conv2d_*" in app.tab("Overview", "overview").view("overview").inner_text()
