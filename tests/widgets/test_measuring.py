"""The panels that run the model, and the jobs behind them."""

import threading
import time
from pathlib import Path

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._compute.progress import track
from tensorlab._widgets.events import Events
from tensorlab._widgets.jobs import Jobs

pytest.importorskip("ai_edge_litert")

DATA = tl.sample_data()[0][:6]


def damaged():
    return tl.sample().quantize("int8", overrides={"pointwise/weight": "int4/tensor"})


def test_without_data_each_panel_says_what_it_needs(drive):
    app = drive(tl.sample().inspect())
    for tab, module in [
        ("Activations", "activations"),
        ("Sensitivity", "sensitivity"),
        ("Plan", "frontier"),
    ]:
        app.set("tabs", tab)
        assert "needs data" in app.frame(module)["empty"]
    app.set("data", "absent.npy")
    assert app.message.kind == "error" and "absent.npy" in app.message.text


def test_activations_follow_the_sample_and_can_be_dumped(drive):
    m = tl.sample()
    np.save("digits.npy", DATA)
    app = drive(m.inspect())
    app.set("tabs", "Activations")
    app.set("data", "digits.npy")
    app.set("sample", 4)
    trace = m.run(DATA[4:5], keep="all")
    np.testing.assert_array_equal(app.frame("activations")["max"], trace.stats()["max"])
    app.call("activations", "select", mark=2)
    assert app.ui.selected == "depthwise"
    app.set("modes", "Dump")
    app.set("format", "npy")
    app.press("Dump")
    np.testing.assert_array_equal(np.load("depthwise.npy"), trace["depthwise"])
    Path("depthwise.npy").unlink()
    exec(app.ui.code, {})
    np.testing.assert_array_equal(np.load("depthwise.npy"), trace["depthwise"])


def test_a_generator_serves_every_panel(drive):
    app = drive(tl.sample().inspect(data=(sample for sample in DATA)))
    app.set("tabs", "Activations")
    app.set("sample", 5)
    assert app.frame("activations")["count"] == 8 and app.message is None


def test_compare_finds_the_damaged_layer_and_restore_mends_it(drive):
    app = drive(damaged().inspect(data=DATA, reference=tl.sample()))
    app.set("tabs", "Compare")
    app.press("Compare")
    frame = app.frame("drift")
    assert frame["labels"][:4] == ["image", "conv", "depthwise", "pointwise"]
    errors = app.state.measurements.errors()
    assert errors[0, tl.sample().info("pool").id] == np.inf, "it only passes an error on"
    app.call("drift", "select", mark=int(np.nanargmin(frame["added_sqnr"])))
    assert app.ui.selected == "pointwise"
    assert [pane["title"] for pane in app.frame("heatmap")["panes"]] == [
        "Reference",
        "Now",
        "Error",
    ]

    app.ui.selected, app.ui.scheme = "pointwise/weight", "int8"
    app.press("Apply")
    assert "Press Compare" in app.frame("drift")["empty"], "an edit puts the result out of date"
    app.press("Compare")
    assert app.frame("drift")["output"]["sqnr"] > frame["output"]["sqnr"] + 10


def test_from_a_worse_file_to_a_saved_plan_without_code(drive):
    damaged().save("worse.circle")
    tl.sample().save("float.circle")
    np.save("digits.npy", DATA)
    app = drive(tl.open("worse.circle").inspect())
    app.set("tabs", "Compare")
    app.set("reference", "float.circle")
    app.set("data", "digits.npy")

    app.set("tabs", "Sensitivity")
    app.set("schemes", "int8, int4/block32")
    app.press("Measure")
    assert app.frame("sensitivity")["by"].startswith("int8"), "the type that the model mostly has"
    app.call("sensitivity", "rank", scheme="int4")
    blame = app.frame("sensitivity")
    measured = tl.sample().sensitivity(DATA, ["int4/block32"]).sort_values("sqnr")
    assert [row["name"] for row in blame["rows"]] == measured["name"].tolist()
    assert blame["by"] == "int4", "with the layers that fall back to channels"
    assert sum(row["share"] for row in blame["rows"]) == pytest.approx(1)
    app.call("sensitivity", "select", key=blame["rows"][0]["key"])
    assert app.ui.selected == blame["rows"][0]["name"]

    app.set("tabs", "Plan")
    app.call("frontier", "budget", nbytes=60_000)
    app.press("Apply plan")
    app.write("Save", "better.circle")
    clicked = Path("better.circle").read_bytes()
    assert len(clicked) <= 60_000
    Path("better.circle").unlink()
    exec(app.ui.code, {})
    assert Path("better.circle").read_bytes() == clicked


def test_a_job_shows_progress_keeps_others_out_and_can_be_cancelled():
    events, results = Events(), []
    jobs, at_step, go_on = Jobs(events), threading.Event(), threading.Event()
    jobs.in_background = True

    def finish():
        while jobs.current:
            time.sleep(0.001)
        with events.lock:  # the job holds it until it has left its message
            pass

    def work():
        for step in track(range(10), "Counting"):
            if step == 3:
                at_step.set()
                go_on.wait()

    jobs.start("A sweep", work, results.append)
    at_step.wait()
    assert (jobs.current.step, jobs.current.done, jobs.current.total) == ("Counting", 3, 10)
    with pytest.raises(tl.ArgumentError, match="still running"):
        jobs.start("Another", work, results.append)
    jobs.cancel()
    go_on.set()
    finish()
    assert not results and "cancelled" in events.message.text
    jobs.start("A division", lambda: 1 / 0, results.append)
    finish()
    assert events.message == ("error", "Unexpected ZeroDivisionError: division by zero")


def test_a_full_integer_model_says_what_the_code_needs_and_what_restore_did(drive):
    app = drive(tl.sample().inspect(data=DATA))
    assert "#" not in app.ui.code
    app.ui.scheme = "uint8"
    app.set("scope", "all")
    app.set("activations", "uint8")
    app.press("Apply")
    assert "are now uint8 → uint8" in app.message.text
    assert app.ui.model.info("conv").dtype == "uint8" and "# First set data" in app.ui.code
    app.set("scope", "tensor")
    app.press("Restore")
    assert "nothing to restore" in app.message.text
