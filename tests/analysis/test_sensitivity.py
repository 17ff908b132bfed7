"""Blame, against networks that plain NumPy computes."""

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._compute.progress import watching
from tensorlab._formats.workers import scratch_folder
from tests.builders import Builder, cnn

RNG = np.random.default_rng(0)
DATA = RNG.normal(size=(6, 1, 32)).astype(np.float32)
IMAGES = RNG.normal(size=(4, 1, 8, 8, 3)).astype(np.float32)


def mlp(softmax=False, second_output=False):
    b = Builder()
    x = b.input("x", (1, 32))
    relu = {"fused_activation_function": "RELU"}
    hidden = b.op("FULLY_CONNECTED", [x, b.weight("w1", 64, 32), -1], "hidden", (1, 64), **relu)
    y = b.op("FULLY_CONNECTED", [hidden, b.weight("w2", 10, 64), -1], "y", (1, 10))
    if softmax:
        y = b.op("SOFTMAX", [y], "p", (1, 10), beta=1.0)
    return b.model(y, *[hidden] * second_output)


def logits(m, hidden=lambda h: h, **changed):
    w1, w2 = (changed.get(name, m[name].values).astype(float) for name in ("w1", "w2"))
    return hidden(np.maximum(DATA[:, 0] @ w1.T, 0)) @ w2.T


def rounded(w, largest):
    scale = np.abs(w).max(1, keepdims=True) / largest
    return np.round(w / scale) * scale


def sqnr(wanted, got):
    return 10 * np.log10((wanted**2).sum() / ((wanted - got) ** 2).sum())


def kl(wanted, got):
    p, q = (np.exp(z) / np.exp(z).sum(1, keepdims=True) for z in (wanted, got))
    return (p * np.log(p / q)).sum(1).mean()


@pytest.mark.parametrize("metric", [sqnr, kl])
def test_each_row_is_the_effect_of_that_tensor_alone(metric):
    m = mlp()
    frame = m.sensitivity(DATA, ["int4", "int8"], metric=metric.__name__)
    assert len(frame) == 4
    for row in frame.itertuples():
        w, bits = m[row.name].values, tl.Scheme(row.scheme).dtype
        got = logits(m, **{row.name: rounded(w, {"int4": 7, "int8": 127}[bits])})
        assert getattr(row, metric.__name__) == pytest.approx(metric(logits(m), got), rel=1e-3)
        assert row.nbytes == w.size * int(bits[3:]) // 8 + 12 * len(w)
    assert [text[:4] for text in frame.scheme] == ["int4", "int4", "int8", "int8"]


def test_kl_does_not_take_probabilities_for_logits():
    frames = [mlp(softmax).sensitivity(DATA, "int4", metric="kl") for softmax in (False, True)]
    np.testing.assert_allclose(frames[0].kl, frames[1].kl, rtol=1e-3)


def test_blame_follows_the_output_and_not_the_weight_error():
    m = mlp()
    w1 = m["w1"].values.copy()
    w1[:32, 0] = 30  # ruins these rows at int4, but the next layer ignores them
    w2 = m["w2"].values * (np.arange(64) >= 32)
    w1[32:] = rounded(w1[32:], 7)
    m = m.replace({"w1": w1, "w2": w2.astype(np.float32)})
    assert m.sensitivity(DATA, "int4").name.tolist() == ["w2", "w1"]


def test_activations_are_tried_on_their_calibrated_range():
    m = mlp()
    frame = m.sensitivity(DATA, [], activations="int8").set_index("name")
    assert sorted(frame.index) == ["hidden", "x", "y"] and set(frame.kind) == {"activation"}
    got = logits(m, lambda h: np.round(h / (h.max() / 255)) * (h.max() / 255))
    assert frame.sqnr["hidden"] == pytest.approx(sqnr(logits(m), got), abs=0.05)
    assert frame.scheme["hidden"] == "int8/tensor/asym/minmax"


def largest_error(reference, output):
    return np.abs(reference - output).max()


def cosine(reference, output):
    return (reference * output).sum() / np.linalg.norm(reference) / np.linalg.norm(output)


@pytest.mark.parametrize("metric", [largest_error, cosine])
def test_own_metric_is_averaged_and_ranked_whichever_way_it_points(metric):
    m = mlp()
    frame = m.sensitivity(DATA, ["int8", "int3"], metric=metric)
    worst = frame.iloc[0]
    got = logits(m, **{worst["name"]: rounded(m[worst["name"]].values, 3)})
    assert worst.scheme.startswith("int3")
    expected = np.mean([metric(*pair) for pair in zip(logits(m), got, strict=True)])
    assert worst[metric.__name__] == pytest.approx(expected, rel=1e-4)


def test_several_outputs_count_equally_and_reach_a_metric_as_a_list():
    m = mlp(second_output=True)
    frame = m.sensitivity(DATA, "int4", metric=lambda a, b: len(b)).set_index("name")
    alone = mlp().sensitivity(DATA, "int4").set_index("name")
    assert frame.metric.tolist() == [2, 2]
    assert frame.sqnr["w2"] == pytest.approx(alone.sqnr["w2"] + 10 * np.log10(2))


def test_a_scheme_that_a_layer_cannot_take_is_measured_as_quantize_would_give_it():
    frame = cnn().sensitivity(IMAGES, "int4/block32").set_index("name")
    assert frame.scheme["fc/weight"] == "int4/block32/sym/minmax"
    assert frame.scheme["conv/weight"] == "int4/channel/sym/minmax"
    assert "in place of int4/block32" in frame.note["conv/weight"]


def test_gptq_is_measured_on_samples_that_it_did_not_learn_from():
    m = mlp()
    frame = m.sensitivity(DATA, "int4/gptq", trial_samples=2).set_index("name")
    learned = m.quantize(overrides={"w1": "int4/gptq"}, data=DATA[[1, 2, 4, 5]])
    got = logits(m, w1=learned["w1"].tl.real().values)
    assert frame.sqnr["w1"] == pytest.approx(sqnr(logits(m)[::3], got[::3]), abs=0.01)


def test_compressed_weights_are_the_reference_and_it_says_so():
    with pytest.warns(tl.TensorlabWarning, match="compressed already"):
        frame = mlp().quantize("float16").sensitivity(iter(DATA), "int4")
    np.testing.assert_allclose(frame.sqnr, mlp().sensitivity(DATA, "int4").sqnr, atol=0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "snr"}, "Did you mean 'sqnr'"),
        ({"metric": lambda a, b: a - b}, "must return one number"),
        ({"metric": lambda a, b: np.nan}, "NaN even for the float model"),
        ({"schemes": []}, "schemes is empty"),
        ({"schemes": 8}, "schemes is a list"),
        ({"schemes": "int4/gptq", "data": DATA[:1]}, "pass more data"),
        ({"activations": "int9"}, "unknown activations"),
        ({"trial_samples": 0}, "at least 1"),
        ({"data": []}, "no samples"),
        ({"executor": 4}, "concurrent.futures"),
    ],
)
def test_bad_requests_name_the_remedy(options, message):
    with pytest.raises(tl.TensorlabError, match=message):
        mlp().sensitivity(**{"data": DATA} | options)


@pytest.mark.parametrize(
    "label", ["Observing layers", "Compensating", "Measuring tensors", "Verifying the plan"]
)
def test_an_interrupt_at_any_stage_leaves_nothing_behind(label):
    def interrupt(heard, done, total):
        if heard == label and done:
            raise KeyboardInterrupt

    before = set(scratch_folder().rglob("*.tflite"))
    with watching(interrupt), pytest.raises(KeyboardInterrupt):
        mlp().plan(DATA, max_bytes=5000, schemes="int4/gptq")
    assert set(scratch_folder().rglob("*.tflite")) <= before


@pytest.mark.parametrize("scheme", ["int8", "int4/block32", "float16"])
def test_dynamic_trials_are_runs_of_the_hybrid_model(scheme):
    m = mlp()
    hybrid = m.quantize(overrides={"w1": scheme}, activations="dynamic")
    got = np.array([hybrid.run(x).outputs[0].values[0] for x in DATA])
    frame = m.sensitivity(DATA, scheme, activations="dynamic").set_index("name")
    assert frame.sqnr["w1"] == pytest.approx(sqnr(logits(m), got), abs=0.01)


def pooled():
    """A pool, which must keep its input's grid, and then two operators that stay float."""
    b = Builder()
    window = {"filter_width": 8, "filter_height": 8, "stride_w": 1, "stride_h": 1}
    x = b.input("x", (1, 8, 8, 3))
    x = b.op("AVERAGE_POOL_2D", [x], "pool", (1, 1, 1, 3), padding="VALID", **window)
    x = b.op("RESHAPE", [x, b.ints("shape", [1, 3])], "flat", (1, 3))
    x = b.op("SIN", [b.op("SIN", [x], "sine", (1, 3))], "second", (1, 3))
    return b.model(b.op("FULLY_CONNECTED", [x, b.weight("w", 4, 3), -1], "y", (1, 4)))


@pytest.mark.parametrize("ranges", [None, {"x": (-20, 20)}])
def test_activations_are_tried_on_the_grids_that_quantize_gives(ranges):
    m = pooled()
    frame = m.sensitivity(IMAGES, [], activations="int8", ranges=ranges).set_index("name")
    assert sorted(frame.index) == ["flat", "pool", "second", "x", "y"]
    assert frame.operator[["pool", "y"]].tolist() == ["AVERAGE_POOL_2D", "FULLY_CONNECTED"]
    step = np.ptp(ranges["x"] if ranges else IMAGES) / 255
    means = IMAGES.mean((1, 2, 3), dtype=float)
    wanted, got = (
        np.sin(np.sin(x)) @ m["w"].values.T for x in (means, np.round(means / step) * step)
    )
    assert frame.sqnr["pool"] == frame.sqnr["flat"] == pytest.approx(sqnr(wanted, got), abs=0.05)


def test_a_type_that_the_target_lacks_is_tried_on_each_own_range():
    frame = mlp().sensitivity(DATA, [], activations="uint8")
    assert len(frame) == 3 and frame.note.str.contains("on its own range").all()


def test_ranges_need_integer_activations():
    with pytest.raises(tl.ArgumentError, match="ranges would change nothing"):
        mlp().sensitivity(DATA, ranges={"x": (0, 1)})


def test_of_many_rows_the_leaders_are_exact_and_the_rest_say_that_they_are_not(monkeypatch):
    monkeypatch.setattr("tensorlab._analysis.sensitivity._CONFIRMED", 2)
    data = np.random.default_rng(1).normal(size=(12, 1, 32)).astype(np.float32)
    schemes = ["int3", "int4", "int5", "int6", "int8"]
    quick, exact = (mlp().sensitivity(data, schemes, trial_samples=n) for n in (None, 12))
    assert quick.head(2).equals(exact.head(2)) and (exact.note == "").all()
    assert quick.note.iloc[-1] == "estimated from 4 of the 12 samples"
    np.testing.assert_allclose(quick.sqnr, exact.sqnr, atol=3)
