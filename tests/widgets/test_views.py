"""What the views are sent, and the widgets as Python objects."""

import gc
import io
import re
import subprocess
import sys
import weakref
from base64 import b64decode
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from ipywidgets.widgets.widget import _instances
from PIL import Image

import tensorlab as tl
from tensorlab._widgets.panels import MODEL_PANELS
from tensorlab._widgets.views.transport import FOLDER, bundle
from tests import builders, corpus

PICTURES = ("heading", "heatmap", "histogram", "channels")


def chain(layers):
    b = builders.Builder()
    x = b.input("x", (1, 2))
    for layer in range(layers):
        x = b.op("ADD", [x, b.weight(f"w{layer}", 1, 2)], f"y{layer}", (1, 2))
    return b.model(x)


def test_the_table_sends_a_window_that_follows_the_selection(drive):
    app = drive(chain(500).inspect())
    assert app.frame("table")["total"] == 1001
    app.ui.selected = "w400"
    frame = app.pushed("table")
    assert len(frame["rows"]) < 50
    assert frame["rows"][frame["scroll_to"] - frame["first"]]["name"] == "w400"
    app.set("search", "w49")
    app.call("table", "sort", by="name", descending=True)
    app.call("table", "select", row=1)
    assert (app.ui.selected, app.pushed("table")["total"]) == ("w498", 11)
    app.set("roles", "input")
    assert "filter" in app.pushed("table")["empty"]


def test_a_hover_gives_the_index_and_both_values(drive):
    q = tl.sample()["conv/weight"].tl.quantize("int4")
    app = drive(q.tl.show())
    app.call("heatmap", "axes", rows=[1], columns=[2])
    app.call("heatmap", "index", index=[7, 0, 0, 0])
    np.testing.assert_array_equal(
        app.frame("heatmap")["panes"][0]["cells"], q.tl.real()[7].values.ravel()
    )
    found = app.call("heatmap", "probe", rows=[2, 3], columns=[1, 2], pane=0)
    [value] = found["values"]
    assert (found["index"], int(value["stored"])) == ([7, 2, 1, 0], q.values[7, 2, 1, 0])
    assert np.float32(value["real"]) == q.tl.real().values[7, 2, 1, 0]


def test_a_large_tensor_is_a_labelled_sample_first_and_then_exact(drive):
    w = xr.DataArray(
        np.random.default_rng(0).normal(size=(1024, 512)).astype("f4"), dims=("O", "I")
    )
    w[1001, 77] = 40
    app = drive(w.tl.show())
    app.ui.scheme = "int8/tensor"
    for module in ("score", "heatmap", "histogram", "channels"):
        assert app.frame(module, exact=False)["draft"]
        assert not app.frame(module)["draft"]
    assert app.pushed("score")["sqnr"] == pytest.approx(
        w.tl.quantize("int8/tensor").tl.error(w).sqnr[0]
    )
    assert app.pushed("heatmap")["panes"][0]["cells"].max() == 40
    app.press("Apply")
    assert app.ui.tensor.dtype == np.int8


@pytest.mark.parametrize(
    "values",
    [np.float32(3), np.zeros((0, 4)), np.array([True, False]), np.full((2, 2), np.nan),
     np.array([2**63 - 1, 0]), np.array([1j]), np.array([b"text"]), np.ones((2,) * 6, "f2")],
    ids=lambda values: f"{values.dtype}{values.shape}",
)  # fmt: skip
@pytest.mark.filterwarnings("error")
def test_any_array_is_drawn_or_explained(drive, values):
    app = drive(xr.DataArray(values).tl.show())
    for mode in ("Values", "Quantize"):
        app.set("modes", mode)
        for module in PICTURES:
            assert "error" not in app.frame(module), (mode, module)
    assert "text/plain" in app.ui._repr_mimebundle_()


@pytest.mark.parametrize("path", corpus.models()[::12])
def test_real_files_are_drawn_or_explained(drive, path):
    app = drive(tl.open(path).inspect())
    assert "error" not in app.frame("table")
    app.set("tabs", "Overview")
    for module in ("title", "overview", *PICTURES):
        assert "Unexpected" not in app.frame(module).get("error", ""), module


def test_a_file_that_changed_is_an_error_in_the_views(drive, tmp_path):
    builders.cnn().save(path := tmp_path / "a.tflite")
    app = drive(tl.open(path).inspect())
    path.write_bytes(b"")
    assert "reopen" in app.frame("heatmap")["error"]


def test_a_lint_finding_leads_to_its_tensor(drive):
    m = builders.cnn()
    app = drive(m.replace({"conv/bias": np.full(8, np.nan, "f4")}).inspect())
    app.set("tabs", "Overview")
    assert app.frame("overview", exact=False)["lint"] is None
    finding = app.frame("overview")["lint"]["findings"][0]
    app.call("overview", "select", key=[finding["subgraph"], finding["id"]])
    assert app.ui.selected == "conv/bias"
    assert app.frame("heading")["stats"]["nans"] == 8


def test_python_mistakes_raise_in_python():
    m = tl.sample()
    with pytest.raises(tl.TensorKeyError, match="conv/weight"):
        m.inspect().selected = "conv/wieght"
    with pytest.raises(tl.ArgumentError, match="sample 0"):
        m.inspect(data=np.zeros((2, 5)))
    with pytest.raises(tl.ArgumentTypeError, match="Model"):
        tl.Inspector("net.circle")
    with pytest.raises(tl.ArgumentError, match="shape"):
        m["conv/weight"].tl.show(reference=m["conv/bias"])


def test_the_still_form_has_a_picture_and_keeps_names_as_text():
    b = builders.Builder()
    bundle = b.model(b.weight("<img src=x onerror=alert(1)>", 4, 4)).inspect()._repr_mimebundle_()
    assert "application/vnd.jupyter.widget-view+json" in bundle
    assert "<img src=x" not in bundle["text/html"] and "&lt;img src=x" in bundle["text/html"]
    picture = Image.open(io.BytesIO(b64decode(bundle["image/png"]))).convert("RGBA")
    assert len(picture.getcolors()) > 10


def test_inspectors_are_independent_and_closing_one_frees_its_model(drive):
    other, known = tl.sample().inspect(), set(_instances)
    app = drive(tl.sample().inspect())
    for tab in MODEL_PANELS:
        app.set("tabs", tab)
    app.set("modes", "Dump")
    app.ui.selected, app.ui.scheme = "conv/weight", "int4"
    app.press("Apply")
    assert (other.selected, other.scheme.dtype) == ("hidden/weight", "int8")
    ui, graph = app.ui, weakref.ref(app.state.history.original.graph)
    ui.close()
    del app
    gc.collect()
    assert graph() is None and set(_instances) <= known
    with pytest.raises(tl.ArgumentError, match="closed"):
        ui.model  # noqa: B018


def test_the_modules_of_a_view_do_not_define_a_name_twice():
    for path in set(FOLDER.glob("*/*.js")) - set(FOLDER.glob("shared/*")):
        text = bundle(f"{path.parent.name}/{path.stem}")
        names = re.findall(
            r"^(?:export )?(?:async )?(?:function|const|let|class) (\w+)", text, re.M
        )
        assert len(names) == len(set(names)) and "\nimport " not in text, path.name


def test_importing_the_package_leaves_the_widgets_for_later():
    check = "import sys, tensorlab; assert not {'ipywidgets', 'anywidget'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_the_first_tensor_shown_is_one_that_can_be_read(drive):
    b = builders.Builder()
    b.weight("whole", 4)
    at = b.weight("damaged", 64)
    graph = b.graph()
    tensors = list(graph.subgraphs[0].tensors)
    tensors[at] = replace(tensors[at], shape=(3,))
    damaged = replace(graph, subgraphs=(replace(graph.subgraphs[0], tensors=tuple(tensors)),))
    assert drive(tl.Model(damaged).inspect()).ui.selected == "whole"
