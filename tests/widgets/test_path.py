"""The main path: data, evaluate, blame, optimize, device, and what is written at the end."""

import io
import re
from base64 import b64decode
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tensorlab as tl
from tensorlab._widgets.advice import for_clicks
from tests import builders

pytest.importorskip("ai_edge_litert")
pytestmark = pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")

FLOAT = tl.sample("uneven")
INPUTS, LABELS = tl.sample_data()
FEW = INPUTS[:12]


@cache
def plain_int8():
    return FLOAT.quantize(activations="int8", data=INPUTS[:60], check=False)


def save_photos(folder, numbers):
    for n in numbers:
        Path(folder, str(LABELS[n])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(INPUTS[n, ..., 0] * 255)).save(f"{folder}/{LABELS[n]}/{n}.png")


def pixels(url):
    return np.asarray(Image.open(io.BytesIO(b64decode(url.partition(",")[2]))))


def predictions(model, inputs):
    return model.with_batch(len(inputs)).run(inputs).outputs[0].values.argmax(1)


def test_evaluate_shows_the_samples_that_flipped_and_a_click_opens_one(drive):
    app = drive(plain_int8().inspect(data=INPUTS, labels=LABELS, reference=FLOAT))
    app.set("tabs", "Data")
    app.press("Evaluate")
    frame = app.frame("scores")
    before, after = predictions(FLOAT, INPUTS), predictions(plain_int8(), INPUTS)
    accuracies = [row["accuracy"] for row in frame["models"]]
    assert accuracies == pytest.approx([np.mean(before == LABELS), np.mean(after == LABELS)])
    assert accuracies[1] < accuracies[0] - 0.02 and frame["verdict"] == "degraded"
    shown = frame["gallery"]["samples"]
    assert {each["sample"] for each in shown} == set(np.flatnonzero(before != after))
    n = shown[0]["sample"]
    assert [shown[0][k] for k in ("label", "was", "now")] == [
        str(each[n]) for each in (LABELS, before, after)
    ]
    np.testing.assert_allclose(pixels(shown[0]["picture"]), INPUTS[n, ..., 0] * 255, atol=1)
    app.call("scores", "sample", number=n)
    assert app.frame("activations")["sample"] == n and app.ui.selected == "logits"


def test_photos_wait_for_their_scaling_which_can_be_edited_and_is_replayed(drive):
    save_photos("digits", range(6))
    app = drive(FLOAT.inspect(data="digits"))
    app.set("tabs", "Data")
    frame = app.frame("data")
    assert "choose under Pixels" in frame["data"]["caveat"] and len(frame["samples"]) == 6
    assert [each["label"] for each in frame["samples"]] == sorted(map(str, LABELS[:6]))
    app.set("mean", "0")
    app.press("Evaluate")
    assert "Set Mean and Std" in app.message.text
    for wrong in ("white", "0", "1, 2"):
        app.set("std", wrong)
        app.press("Evaluate")
        assert app.message.text.startswith("Std:")
    app.set("std", "255")
    assert app.control("scaling").value == "0 to 1"
    app.set("resize", "pad")
    app.press("Evaluate")
    assert app.frame("scores")["models"][0]["accuracy"] == 1
    assert "tl.images('digits', mean=0.0, std=255.0, resize='pad')" in app.ui.code
    save_photos("digits", [6])
    app.press("Evaluate")
    assert app.frame("scores")["count"] == 7, "a new photo in a class folder is noticed"


def test_photos_from_python_keep_their_files_and_a_misfit_is_pointed_out(drive, capsys):
    save_photos("digits", range(6))
    photos = tl.images("digits")[:4]
    app = drive(plain_int8().inspect(data=photos))
    app.set("tabs", "Data")
    assert app.control("std").value == "255" and not app.frame("data")["data"]["caveat"]
    app.set("scaling", "0 to 255")
    assert "so it is clipped" in app.frame("data")["data"]["caveat"]
    app.set("scaling", "0 to 1")
    app.press("Evaluate")
    frame = app.frame("scores")
    assert [row["model"] for row in frame["models"]] == ["dequantized", "as opened"]
    exec(app.ui.code, {"m": plain_int8(), "photos": photos})
    assert frame["count"] == 4 and "as opened" in capsys.readouterr().out


def test_labels_are_checked_and_do_not_outlive_their_data(drive):
    np.save("a.npy", FEW), np.save("b.npy", FEW[::-1]), np.save("labels.npy", LABELS[:12])
    np.save("short.npy", LABELS[:5])
    app = drive(FLOAT.inspect(data="a.npy"))
    app.set("tabs", "Data")
    app.set("labels", "short.npy")
    assert "12 samples, but 5 labels" in app.message.text
    app.set("labels", "labels.npy")
    app.set("data", "b.npy")
    assert app.control("labels").value == "" and app.state.sources.labels is None


def test_blame_is_diagnose_with_its_evidence_and_leads_to_the_weights(drive):
    q = FLOAT.quantize(activations="int8", data=FEW, ranges={"depthwise2": (0, 900)}, check=False)
    app = drive(q.inspect(data=FEW, reference=FLOAT))
    app.set("tabs", "Blame")
    app.press("Diagnose")
    frame, table = app.frame("blame"), tl.diagnose(FLOAT, q, FEW)
    assert [(row["name"], row["cause"]) for row in frame["rows"]] == [
        *zip(table["name"], table["cause"], strict=True)
    ]
    assert app.ui.selected == "depthwise2" and "quantize(" not in frame["chosen"]["fix"]
    evidence = frame["chosen"]["evidence"]
    values = FLOAT.with_batch(12).run(FEW, keep="all")["depthwise2"].values
    assert evidence["bins"]["counts"].sum() == values.size
    assert (evidence["grid"]["high"], evidence["step"]) == pytest.approx((900, 900 / 255))
    np.testing.assert_allclose(evidence["peaks"], np.sort(values.max((0, 1, 2))), rtol=1e-3)
    app.call("heading", "select", key=app.frame("heading")["parts"][0]["key"])
    assert app.ui.selected == "depthwise2/weight"


def test_compare_names_and_selects_the_worst_layer_whose_weight_is_behind_a_decoder(drive):
    q = tl.sample().quantize("float16", overrides={"pointwise/weight": "int4/tensor"})
    app = drive(q.inspect(data=FEW[:2], reference=tl.sample()))
    app.set("tabs", "Compare")
    app.press("Compare")
    assert app.frame("drift")["worst"]["label"] == app.ui.selected == "pointwise"
    weight = app.frame("heading")["parts"][0]
    assert q.info(tuple(weight["key"])).name == "pointwise/weight"


def test_optimize_keeps_an_integer_model_integer_within_a_budget_and_is_replayed(drive):
    plain_int8().save("int8.tflite")
    np.save("digits.npy", FEW)
    app = drive(tl.open("int8.tflite").inspect(data="digits.npy", reference=FLOAT))
    app.set("tabs", "Optimize")
    app.frame("optimize")
    app.set("model-file", ".cc")
    app.enter("max-bytes", "12,000")
    frame, better = app.frame("optimize"), app.ui.model
    assert [step["step"] for step in frame["steps"]] == better.steps["step"].tolist()
    assert frame["scores"][2]["sqnr"] > frame["scores"][1]["sqnr"] + 10
    assert (better.inputs[0].dtype, better.outputs[0].dtype) == ("int8", "int8")
    app.press("Save")
    saved = tl.open("int8.edited.cc")
    saved.save("saved.tflite")
    size = Path("saved.tflite").stat().st_size
    assert size <= 12_000 and f"the {size:,} bytes of the .tflite" in app.message.text
    app.set("tabs", "Evaluate")
    app.press("Evaluate")
    assert app.frame("scores")["has_learned"]
    exec(app.ui.code, replayed := {})
    assert all(replayed["model"][key].equals(better[key]) for key in better)

    app.ui.selected = "stem"  # its channels are rescaled now, and the reference's values with them
    now, before, _ = app.state.shown()
    assert np.abs(now.real() - before.real()).max() < 0.05 * before.real().max()
    app.ui.selected, app.ui.scheme = "depthwise1/weight", "int4"
    app.press("Apply")
    assert app.ui.model[app.ui.selected].tl.error(better[app.ui.selected]).sqnr[0] > 15
    app.press("Restore")
    assert all(app.ui.model[key].equals(better[key]) for key in better)
    for _ in range(3):
        app.press("Undo")
    app.set("tabs", "Optimize")
    assert app.frame("optimize")["outcome"] == "replaced"


def test_the_choices_become_the_arguments_and_a_failure_changes_nothing(drive, monkeypatch):
    calls = []

    def refuse(model, data, **arguments):
        calls.append({name: value for name, value in arguments.items() if value})
        raise tl.ArgumentError("it takes 9 bytes, and max_bytes is 5")

    monkeypatch.setattr(tl.Model, "optimize", refuse)
    q = FLOAT.quantize("int8/tensor", activations="int8", data=FEW, input_type="uint8", check=False)
    app = drive(q.inspect(data=FEW, reference=FLOAT))
    app.set("tabs", "Optimize")
    for control, value in [("drop-in", True), ("optimize-allow", "int16"), ("target", "onert")]:
        app.set(control, value)
        app.press("Optimize")
    assert calls == [
        {"like": q},
        {"activations": "int8", "input_type": "uint8", "scheme": "int8/tensor", "allow": "int16"},
        {"activations": "uint8", "scheme": "uint8/channel", "target": "onert"},
    ]
    assert "the budget is 5" in app.message.text and app.ui.model is q


def test_the_device_view_and_the_graph_say_what_will_not_run(drive):
    b = builders.Builder()
    x = b.op("RELU", [b.input("x", (1, 4))], "relu", (1, 4))
    m = b.model(b.op("ATAN2", [x, x], "angle", (1, 4)))
    app = drive(m.inspect())
    app.set("tabs", "Device")
    app.set("target", "tflm")
    frame = app.frame("device")
    assert frame["live_bytes"].tolist() == [32, 32] and frame["places"].tolist() == [1, 4]
    [obstacle] = frame["obstacles"]
    assert obstacle["type"] == "ATAN2" and frame["lint"]["counts"]["error"]
    app.call("device", "select", mark=obstacle["mark"])
    assert app.ui.selected == "angle" and ".cost(target='tflm')" in app.ui.code
    app.set("tabs", "Graph")
    np.testing.assert_array_equal(app.call("graph", "places")["places"], [np.nan, 1, 4, np.nan])


def test_golden_vectors_are_those_of_the_selected_layer_and_sample(drive):
    app = drive(plain_int8().inspect(data=FEW))
    app.state.measurements.set_sample(3)
    app.ui.selected = "pointwise1/weight"
    app.set("modes", "Dump")
    app.write("Write", "golden")
    table = plain_int8().dump_vectors("expected", FEW[3], operators="pointwise1")
    file = table["file"][0]
    assert Path("golden", file).read_text() == Path("expected", file).read_text()
    Path("golden", file).unlink()
    exec(app.ui.code, {"m": plain_int8(), "data": FEW})
    assert Path("golden", file).read_text() == Path("expected", file).read_text()


@pytest.mark.parametrize(
    "advice",
    [
        "Try optimize(data), which cuts ranges. Or give it 16 bits: "
        "quantize(..., overrides={'a': 'int16', 3: 'int16'}, input_type='int16').",
        "Keep it in float: quantize(..., overrides={'a': None}).",
        "See what lint() says of it, or keep this operator in float: "
        "quantize(..., overrides={2: None}).",
        "Give each channel a scale: quantize(..., overrides={'w': 'int8/channel'}). "
        "If not, use optimize(data).",
        "Cut the range to what is read: quantize(..., ranges={'a': (0, 6)}).",
        "Quantize the float model with target='ethos-u' and activations='int8'.",
        "Give the inputs the sizes that they are meant to have: m.with_shapes({name: shape}).",
    ],
)
def test_advice_names_controls_and_no_python(advice):
    assert not re.search(r"[(){}=]", for_clicks(advice))
