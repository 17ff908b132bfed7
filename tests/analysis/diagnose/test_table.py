"""The verdict, the shares against NumPy, and the kinds of models and data that must work."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import tensorlab as tl
from tensorlab._commands import shell
from tensorlab._passes.editor import Editor
from tests import corpus
from tests.analysis.diagnose.test_causes import IMAGES, ROWS, dense, integer, noise, normal
from tests.builders import Builder, cnn
from tests.passes.rewrites.harness import Net, rewritten, samples_for

pytestmark = pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")


@pytest.fixture(scope="module")
def sick():
    m = cnn()
    return m, integer(m, IMAGES, ranges={"conv": (0, 500)})


def test_shares_are_what_numpy_gets_by_mending_each_weight():
    b, names = Builder(), ["a", "b", "c"]
    x = b.input("x", (1, 16))
    for name, shape in zip(names, [(24, 16), (20, 24), (8, 20)], strict=True):
        x = dense(b, x, name, normal(*shape))
    m = b.model(x)
    q = m.quantize("int4")

    def output(*exact):
        a, b, c = ((m if n in exact else q)[f"{n}/weight"].tl.real().values for n in names)
        return ROWS[:, 0] @ a.T @ b.T @ c.T

    def error(*exact):
        return np.square(output(*exact) - output(*names)).sum()

    table = tl.diagnose(m, q, iter(ROWS))
    expected = {f"{name}/weight": 1 - error(name) / error() for name in names}
    assert dict(zip(table.name, table.share, strict=True)) == pytest.approx(expected, abs=1e-3)
    assert table.share.is_monotonic_decreasing
    assert table.attrs["sqnr"] == pytest.approx(-10 * np.log10(noise(m, q, ROWS)), abs=0.01)


def test_verdicts(sick):
    m, q = sick
    assert tl.diagnose(m, q, IMAGES).attrs["verdict"] == "ruined"
    assert tl.diagnose(m, m.quantize("int4"), IMAGES).attrs["verdict"] == "degraded"
    healthy = tl.diagnose(m, integer(m, IMAGES), IMAGES)
    assert healthy.attrs["verdict"] == "healthy" and set(healthy.cause) == {"rounding"}
    same = tl.diagnose(m, m, IMAGES)
    assert same.empty and same.attrs["sqnr"] == np.inf and "nothing to mend" in repr(same)


def test_the_summary_stands_above_whole_sentences_and_names_stay_text(sick):
    editor = Editor(sick[1]._graph)
    editor.update(sick[1].info("conv").id, name="<b>conv")
    table = tl.diagnose(sick[0], tl.Model(editor.finish()), IMAGES)
    text, html = " ".join(repr(table.head(1)).split()), table._repr_html_()
    assert text.startswith(f"Ruined. {table.attrs['summary']}") and table.message[0] in text
    assert "<b>conv" not in html and html.index("Ruined") < html.index("<table")
    assert repr(table[["name", "share"]]) == repr(pd.DataFrame(table)[["name", "share"]])
    assert repr(pickle.loads(pickle.dumps(table))) == repr(table)


def test_from_files_in_a_shell_and_on_an_executor(sick, tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("a.tflite", "b.tflite", "x.npy", "out.csv")]
    for model, path in zip(sick, paths, strict=False):
        model.save(path)
    np.save(paths[2], IMAGES)
    shell.main(["diagnose", *paths[:2], "--data", paths[2], "-o", paths[3]])
    assert "coarse-range  'conv'" in capsys.readouterr().out
    with ThreadPoolExecutor(2) as executor:
        table = tl.diagnose(*paths[:2], IMAGES, executor=executor)
    assert table.share[0] == pytest.approx(pd.read_csv(paths[3]).share[0])


def test_a_streams_state_is_carried_through_every_trial():
    b = Builder()
    x, state = b.input("x", (1, 16)), b.input("state", (1, 16))
    total = b.op("ADD", [x, dense(b, state, "decayed", 0.9 * np.eye(16))], "next", (1, 16))
    m = b.model(dense(b, total, "y", normal(4, 16)), total)
    frames = tl.stream(ROWS, state={"state": "next"})
    q = integer(m, frames, ranges={"decayed": (-0.2, 0.2)})  # always zero without the state
    assert tl.diagnose(m, q, frames).loc[0, ["name", "cause"]].tolist() == ["decayed", "clipping"]


@pytest.mark.parametrize(("step", "fused"), [("equalize", "RELU"), ("gains in a MUL", "RELU6")])
def test_rescaled_channels_are_no_error(step, fused, tmp_path):
    n = Net()
    x = n.input("x", (1, 4, 4, 8))
    x = n.layer(x, 8, "DEPTHWISE_CONV_2D", fused, gains=np.logspace(-2, 1.5, 8))
    m = n.model(n.layer(x, 6, "CONV_2D"))
    data, better = samples_for(m), rewritten(m, step)[0]
    integer(better, data, "int8/tensor").save(path := tmp_path / "q.tflite")
    compared = tl.compare(m, path, data).query("match != 'unmatched'")
    assert compared.note.str.contains("rescaled").any() and len(compared) >= 7
    assert compared.sqnr.min() > 20 and compared.added_sqnr.min() > 20
    assert set(tl.diagnose(m, path, data).cause) == {"rounding"}


def test_weights_that_another_tool_equalized_are_not_blamed():
    m, gains = cnn(), np.float32([1, 3] * 4)
    moved = {
        "conv/weight": m["conv/weight"].values * gains[:, None, None, None],
        "conv/bias": m["conv/bias"].values * gains,
        "depthwise/weight": m["depthwise/weight"].values / gains,
    }
    with pytest.warns(tl.TensorlabWarning, match="3 constants .* were rewritten together"):
        table = tl.diagnose(m, integer(m.replace(moved), IMAGES), IMAGES)
    assert set(table.cause) == {"rounding"}


def test_a_relu_that_the_converter_left_to_the_grid(sick):
    editor = Editor(sick[1]._graph)
    editor.set_options(editor.nodes()[0], fused_activation_function="NONE")
    table = tl.diagnose(sick[0], tl.Model(editor.finish()), IMAGES)
    assert table.name[0] == "conv" and table.share[0] > 0.99


def test_bad_requests_name_the_cause(sick):
    with pytest.raises(tl.ArgumentError, match=r"sample 1.*NaN"):
        tl.diagnose(*sick, [IMAGES[0], IMAGES[1] * np.nan])
    with pytest.raises(tl.ArgumentError, match="no samples"):
        tl.diagnose(*sick, [])
    with pytest.raises(tl.ArgumentError, match="matches none"):
        tl.diagnose(sick[0], tl.sample(), IMAGES)


@corpus.needs_corpus
@pytest.mark.parametrize(("name", "std"), [("resnet8", 1), ("vww", 255)])
def test_mlperf_tiny_pairs_are_not_ruined(name, std):
    photos = tl.images(corpus.ROOT / "hard/photos/calibration", mean=0, std=std)[:12]
    pair = (corpus.ROOT / f"public/tflite/{name}_{kind}.tflite" for kind in ("float", "int8"))
    table = tl.diagnose(*pair, photos)
    assert table.attrs["verdict"] != "ruined" and not table.cause.str.contains("differ").any()
