"""The same tour of the inspector in marimo, in voila and on ipywidgets 7.7: one page each."""

import os
import re
import secrets
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import nbformat
import numpy as np
import pytest

import tensorlab as tl
from tests.browser import harness

OPEN = "import tensorlab as tl; ui = tl.sample().inspect(reference=tl.sample())"
MARIMO_NOTEBOOK = f"""
import marimo
app = marimo.App(width="full")

@app.cell
def _():
    {OPEN}
    ui
    return (ui,)

@app.cell
def _(ui):
    ui.snapshot()
"""
GAPS = """(row) => [...row.cells].filter((cell) => cell.textContent).map((cell) => {
    const text = new Range();
    text.selectNodeContents(cell);
    return text.getBoundingClientRect();
}).map((box, at, boxes) => at ? box.left - boxes[at - 1].right : Infinity)"""


def require(is_there, reason):
    if not is_there:
        (pytest.fail if os.environ.get("TENSORLAB_REQUIRE_BROWSER") == "1" else pytest.skip)(reason)


@contextmanager
def visiting(server, place):
    with server.browser.new_context(viewport={"width": 1280, "height": 1400}) as context:
        context.set_default_timeout(harness.TIMEOUT * 1000)
        notebook = harness.Notebook(context.new_page(), server)
        notebook.page.on("pageerror", lambda error: notebook.problems.append(error.stack))
        notebook.page.goto(f"{server.url}/{place}")
        yield notebook


def tour(app, folder):
    """Use each kind of control, panels that are built late, a job and a download."""
    app.find(".tl-search input").press_sequentially("conv/w")
    app.row("hidden/weight").wait_for(state="detached")
    with app.redrawing("heatmap"):
        app.row("conv/weight").click()
    app.tab("Quantize", "score")
    with app.redrawing("score"):
        app.choose("granularity", "tensor")
    with app.redrawing("score"):
        app.find(".tl-bits :is(input, .noUi-handle, .ui-slider-handle)").press("ArrowLeft")
    app.page.wait_for_function(
        "(field) => field.value.startsWith('int7/tensor')",
        arg=app.find(".tl-spelling input").element_handle(),
    )
    app.type(".tl-spelling", "int4/channel")
    app.find(".tl-bits .widget-readout").get_by_text("4").wait_for()
    app.find(".tl-outcome .tl-primary").dblclick()
    assert "is now int4/channel" in app.message("done")

    app.find(".tl-files-save input").fill(str(folder / "toured.circle"))
    app.press("Save")
    app.message("done", "toured.circle")
    expected = tl.sample()["conv/weight"].tl.quantize("int4/channel")
    np.testing.assert_array_equal(tl.open(folder / "toured.circle")["conv/weight"], expected)
    with app.page.expect_download() as download:
        app.find(".tl-files-save .tl-download-button").click()
    assert download.value.path().read_bytes() == (folder / "toured.circle").read_bytes()

    app.tab("Dump", "text").choose("format", "npy")
    app.find(".tl-scales input").uncheck()
    app.type(".tl-files-dump", str(folder / "codes.npy"))
    app.find(".tl-status-words").filter(has_text="codes.npy").wait_for()
    assert [file.name for file in folder.glob("codes*")] == ["codes.npy"]  # and no scales beside it
    np.testing.assert_array_equal(np.load(folder / "codes.npy"), expected)

    np.save(folder / "toured.npy", tl.sample_data()[0][:4])
    app.tab("Compare", "drift").type(".tl-data", str(folder / "toured.npy"))
    app.find(".tl-drift .tl-outcome-figure").first.wait_for()


def test_marimo(jupyter, tmp_path):
    require(find_spec("marimo"), 'this test needs marimo: pip install ".[test]"')
    (tmp_path / "tour.py").write_text(MARIMO_NOTEBOOK)
    (tmp_path / ".marimo.toml").write_text(
        "[runtime]\nauto_instantiate = true\n[display]\ntheme = 'system'\n"
    )
    port, token = harness.free_port(), secrets.token_hex(16)
    server = harness.Jupyter(jupyter.browser, f"http://127.0.0.1:{port}", token, tmp_path)
    command = [sys.executable, "-m", "marimo", "edit", "tour.py", "--headless", "--no-sandbox"]
    command += ["--skip-update-check", f"--port={port}", f"--token-password={token}"]
    folders = {f"XDG_{kind}_HOME": str(tmp_path / kind) for kind in ("CONFIG", "STATE")}
    with (
        harness.serving(command, folders, tmp_path, f"{server.url}/health"),
        visiting(server, f"?access_token={token}") as notebook,
    ):
        app = notebook.app(0)
        tour(app, tmp_path)
        output = notebook.page.locator(".output-area").filter(has=app.root)
        assert output.bounding_box()["height"] > app.root.bounding_box()["height"]
        rows = notebook.page.locator(".tex2jax_ignore tr").all()
        assert rows and min(gap for row in rows for gap in row.evaluate(GAPS)) > 8
        notebook.page.emulate_media(color_scheme="dark")
        notebook.page.wait_for_function(
            "(app) => getComputedStyle(app).colorScheme === 'dark'", arg=app.root.element_handle()
        )
    assert not notebook.problems


def test_voila(jupyter, tmp_path):
    require(find_spec("voila"), 'this test needs voila: pip install ".[test]"')
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(f"{OPEN}; ui")])
    nbformat.write(book, jupyter.root / "voila.ipynb")
    with visiting(jupyter, f"voila/render/voila.ipynb?token={jupyter.token}") as notebook:
        tour(notebook.app(0), tmp_path)
        assert notebook.page.locator(".tl-still").is_hidden()
    voilas_own = re.compile(r"outside request: .*/(@fortawesome|mathjax)/")
    assert not [problem for problem in notebook.problems if not voilas_own.match(problem)]


def test_ipywidgets_7(jupyter, tmp_path):
    old = os.environ.get("TENSORLAB_IPYWIDGETS_7")
    require(old, "set TENSORLAB_IPYWIDGETS_7 to a folder with ipywidgets 7.7, as .ci/run does")
    variables = {
        "PYTHONPATH": os.pathsep.join([old, str(Path(tl.__file__).parents[1])]),
        "JUPYTER_PATH": str(Path(old, "share/jupyter")),
    }
    with (
        harness.lab_server(tmp_path, **variables) as (url, token),
        harness.Jupyter(jupyter.browser, url, token, tmp_path / "root").notebook("old") as notebook,
    ):
        app = notebook.show(f"{OPEN}; ui")
        assert notebook.value("__import__('ipywidgets').__version__").startswith("7.7")
        tour(app, tmp_path)
        assert app.root.locator(".ui-slider").count()  # so the browser's half is the old one too
        assert notebook.page.locator(".tl-still").is_hidden()
        notebook.execute("ui.close()")
        app.root.wait_for(state="detached")
    # For each label, ipywidgets 7 calls MathJax 2's `Hub.Queue`, which JupyterLab 4 lacks.
    assert not [problem for problem in notebook.problems if "reading 'Queue'" not in problem]
