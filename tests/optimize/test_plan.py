"""Plans, judged by the files that they lead to."""

import itertools
import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorlab as tl
from tensorlab._compute.progress import watching
from tensorlab._core.graph import Signature
from tensorlab._optimize.plan import knapsack
from tests import corpus
from tests.builders import Builder, cnn

INPUTS, _ = tl.sample_data()
DATA, HELD_OUT = INPUTS[:12], INPUTS[200:240]


def saved(model, path):
    model.save(path)
    return path.stat().st_size


def sqnr(model, other, data):
    wanted, got = (
        np.array([m.run(x).outputs[0].tl.real().values for x in data], float)
        for m in (model, other)
    )
    return 10 * np.log10((wanted**2).sum() / ((wanted - got) ** 2).sum())


@pytest.fixture(scope="module")
def sample():
    return tl.sample()


@pytest.fixture(scope="module")
def effects(sample):
    return sample.sensitivity(DATA)


@given(st.lists(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), min_size=1, max_size=3),
                min_size=1, max_size=5))  # fmt: skip
def test_the_front_is_what_trying_everything_finds(groups):
    totals = {tuple(map(sum, zip(*way, strict=True))) for way in itertools.product(*groups)}
    best = sorted(t for t in totals if not any(o != t and o <= t and o[1] <= t[1] for o in totals))
    front = knapsack.ParetoFront(groups)
    assert list(zip(front.costs, front.losses, strict=True)) == best
    for at, total in enumerate(best):
        way = [group[pick] for group, pick in zip(groups, front.picks(at), strict=True)]
        assert tuple(map(sum, zip(*way, strict=True))) == total


def test_a_thinned_front_keeps_its_ends_and_stays_near_the_exact_one(monkeypatch):
    rng = np.random.default_rng(0)
    groups = [[(n, rng.random()), (2 * n, 0.0)] for n in rng.integers(100, 9000, 40)]
    exact = knapsack.ParetoFront(groups)
    monkeypatch.setattr(knapsack, "MAX_POINTS", 200)
    thinned = knapsack.ParetoFront(groups)
    assert len(thinned) <= 200 < len(exact)
    assert thinned.costs[[0, -1]].tolist() == exact.costs[[0, -1]].tolist()
    rivals = exact.losses[np.searchsorted(exact.costs, thinned.costs, "right") - 1]
    assert (thinned.losses - rivals).max() < 0.02 * exact.losses[0]


def test_the_frontier_holds_real_sizes_and_one_byte_less_is_never_exceeded(
    sample, effects, tmp_path
):
    frontier = sample.plan(DATA[:1], max_bytes=50_000, sensitivity=effects).frontier
    assert frontier.nbytes.is_monotonic_increasing and frontier.sqnr.is_monotonic_increasing
    for nbytes in frontier.nbytes[1:-1:8]:
        for budget in (nbytes, nbytes - 1):
            plan = sample.plan(DATA[:1], max_bytes=budget, sensitivity=effects)
            assert saved(sample.quantize(plan), tmp_path / "m.circle") == plan.nbytes <= budget
            assert (plan.nbytes == nbytes) == (budget == nbytes)


def test_an_impossible_budget_states_the_smallest_possible(sample, effects):
    stages = set()
    with (
        watching(lambda label, done, total: stages.add(label)),
        pytest.raises(tl.ArgumentError, match="cannot fit in 1,000 bytes") as caught,
    ):
        sample.plan(DATA, max_bytes=1000)
    assert stages and "Measuring tensors" not in stages
    smallest = int(re.search(r"is (\d+) bytes", str(caught.value))[1])
    assert sample.plan(DATA[:1], max_bytes=smallest, sensitivity=effects).nbytes == smallest
    with pytest.raises(tl.ArgumentError, match=str(smallest)):
        sample.plan(DATA, max_bytes=smallest - 1, sensitivity=effects)


@pytest.mark.parametrize("wanted", [10, 33, 45, 200])
def test_min_sqnr_is_met_by_a_run(sample, effects, wanted):
    plan = sample.plan(DATA, min_sqnr=wanted, sensitivity=effects)
    assert plan.measured >= wanted
    assert plan.frontier.query("nbytes < @plan.nbytes").sqnr.le(wanted + 3).all()
    if wanted < 200:
        assert plan.measured == pytest.approx(sqnr(sample, sample.quantize(plan), DATA), abs=0.01)
        assert plan.predicted == pytest.approx(plan.measured, abs=3)


def test_min_sqnr_holds_when_predictions_are_far_too_good(sample, effects):
    plan = sample.plan(DATA, min_sqnr=45, sensitivity=effects.assign(sqnr=effects.sqnr + 30))
    assert sqnr(sample, sample.quantize(plan), DATA) >= 45 and plan.nbytes < 200_000


def test_a_plan_with_gptq_is_verified_on_samples_that_it_did_not_learn_from(sample):
    plan = sample.plan(DATA, min_sqnr=30, schemes=["int4/gptq", "int8"])
    assert plan.table.scheme.str.endswith("gptq").any()
    assert plan.measured == pytest.approx(sqnr(sample, sample.quantize(plan), DATA[::4]), abs=0.01)


def test_an_unreachable_sqnr_states_the_best_possible(sample):
    with pytest.raises(tl.ArgumentError, match=r"the best possible .* is \d\d\.\d dB"):
        sample.plan(DATA[:4], min_sqnr=90, activations="int8", target="litert")


def in_layer_order(model, weights, budget, path):
    best = model.quantize("int4")
    for count in range(1, len(weights) + 1):
        wider = model.quantize("int4", overrides=dict.fromkeys(weights[:count], "int8"))
        if saved(wider, path) > budget:
            break
        best = wider
    return best


def assert_beats_layer_order(model, data, held_out, share, path):
    small, large = (saved(model.quantize(scheme), path) for scheme in ("int4", "int8"))
    budget = int(small + share * (large - small))
    plan = model.plan(data, max_bytes=budget, schemes=["int4", "int8"])
    layers = model.operators.explode("inputs").inputs
    weights = [int(index) for index in layers if index in set(plan.table.id)]
    rival = in_layer_order(model, weights, budget, path)
    assert saved(model.quantize(plan), path) <= budget
    assert sqnr(model, model.quantize(plan), held_out) > sqnr(model, rival, held_out)


def test_a_plan_beats_layer_order_on_held_out_data(sample, tmp_path):
    assert_beats_layer_order(sample, DATA, HELD_OUT, 0.2, tmp_path / "m.circle")


@pytest.mark.parametrize(
    "path", corpus.files("made/tiny/cnn_float.circle", "made/tiny/rms*.circle")
)
def test_exported_models_keep_their_budget(path, tmp_path):
    m = tl.open(path)
    data = np.random.default_rng(0).normal(size=(4, *m.inputs[0].shape)).astype(np.float32)
    budget = saved(m.quantize("int8", target="litert"), tmp_path / "m.circle")
    plan = m.plan(data, max_bytes=budget, target="litert")
    assert saved(m.quantize(plan), tmp_path / "m.circle") <= budget
    assert plan.measured == pytest.approx(sqnr(m, m.quantize(plan), data), abs=0.01)


def test_weights_of_other_signatures_are_left_alone():
    one = cnn()._graph
    (main,) = one.subgraphs
    entries = [Signature(key, at, (("x", 0),), ()) for at, key in enumerate(("first", "second"))]
    both = (main, *cnn(seed=1)._graph.subgraphs)
    m = tl.Model(replace(one, subgraphs=both, signatures=tuple(entries)))
    data = np.random.default_rng(0).normal(size=(4, 8, 8, 3)).astype(np.float32)
    with pytest.warns(tl.TensorlabWarning, match="3 weights .* other signatures"):
        plan = m.plan(data, min_sqnr=5, schemes="int4/gptq", signature="second")
    small = m.quantize(plan, data=data).tensors.query("name == 'fc/weight'")
    assert small.dtype.tolist() == ["float32", "int4"]


@pytest.mark.parametrize(
    ("options", "suffix"),
    [
        ({"target": "litert", "metric": "kl"}, "tflite"),
        ({"target": "litert", "activations": "dynamic"}, "tflite"),
        ({"target": "litert", "activations": "int8"}, "tflite"),
        ({"activations": "uint8", "max_bytes": 90_000}, "circle"),
        ({"schemes": ["q4_0", "q8_0", "int8"]}, "circle"),
        ({"schemes": ["int4/block32/gptq", "int4/mse", "int8/gptq"]}, "circle"),
        ({"metric": lambda a, b: a.argmax() == b.argmax()}, "circle"),
    ],
)
def test_a_saved_plan_gives_the_model_that_was_verified(sample, options, suffix, tmp_path):
    options = {"max_bytes": 55_000} | options
    plan = sample.plan(DATA[:8], **options)
    first, again = (tmp_path / f"{name}.{suffix}" for name in ("first", "again"))
    assert saved(sample.quantize(plan), first) <= plan.nbytes <= options["max_bytes"]
    plan.save(tmp_path / "plan.json")
    taught = np.delete(DATA[:8], [0, 4], 0) if "gptq" in str(options) else DATA[:8]
    sample.quantize(tl.read_plan(tmp_path / "plan.json"), data=taught).save(again)
    assert first.read_bytes() == again.read_bytes()
    assert sqnr(sample, tl.open(first), HELD_OUT[:8]) > 20
    assert "error" not in set(tl.open(first).lint().severity)


def test_schemes_that_the_target_cannot_run_are_left_out(sample):
    with pytest.warns(tl.TensorlabWarning, match="cannot run int3.*cannot run q4_0"):
        plan = sample.plan(
            DATA[:2], max_bytes=9e4, schemes=["int3", "q4_0", "int8"], target="litert"
        )
    assert {tl.Scheme(text).dtype for text in plan.table.scheme} <= {"int8", "float32"}
    with pytest.raises(tl.UnsupportedError, match="no scheme is left"):
        sample.plan(DATA[:2], max_bytes=9e4, schemes="mxfp4")


def test_weights_on_one_buffer_take_one_scheme_and_are_stored_once(tmp_path):
    b = Builder()
    x, first = b.input("x", (1, 128)), b.weight("first", 128, 128)
    for weight in (first, b.add(replace(b.tensors[first], name="twin"))):
        x = b.op("FULLY_CONNECTED", [x, weight, -1], "y", (1, 128))
    m, data = b.model(x), b.rng.normal(size=(8, 128)).astype(np.float32)
    plan = m.plan(data, max_bytes=22_000, schemes=["int4", "int8/gptq"])
    assert plan.table.scheme.tolist() == ["int8/channel/sym/gptq"] * 2
    assert saved(m.quantize(plan), tmp_path / "m.tflite") <= 22_000


def test_overrides_beat_a_plan_and_a_broken_budget_is_reported(sample, effects):
    plan = pickle.loads(pickle.dumps(sample.plan(DATA[:1], max_bytes=50_000, sensitivity=effects)))
    with pytest.warns(tl.TensorlabWarning, match="over the plan's max_bytes of 50,000"):
        wider = sample.quantize(plan, overrides={"hidden/*": None})
    assert wider["hidden/weight"].dtype == np.float32
    with pytest.raises(tl.ArgumentError, match="the plan has activations=None"):
        sample.quantize(plan, activations="dynamic")
    with pytest.raises(tl.TensorKeyError, match=r"made for digits\.circle, does not fit"):
        cnn().quantize(plan)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs one goal"),
        ({"max_bytes": 1, "min_sqnr": 1}, "needs one goal"),
        ({"max_bytes": "50kB"}, "whole number"),
        ({"max_bytes": np.nan}, "finite"),
        ({"min_sqnr": np.inf}, "finite"),
        ({"min_sqnr": 9, "activations": "int8", "sensitivity": None}, "has no int8 activations"),
        ({"min_sqnr": 9, "metric": "kl"}, "no column 'kl'"),
        ({"min_sqnr": 9, "schemes": "int8"}, "filter its rows"),
    ],
)
def test_bad_requests_name_the_remedy(sample, effects, options, message):
    with pytest.raises(tl.TensorlabError, match=message):
        sample.plan(DATA[:1], **{"sensitivity": effects} | options)


def test_a_table_from_another_model_is_refused(sample, effects):
    with pytest.raises(tl.ArgumentError, match="made for another model"):
        sample.plan(DATA[:1], min_sqnr=9, sensitivity=effects.assign(name="other"))


@pytest.mark.parametrize("path", corpus.files("public/tflite/mnist_lstm_float.tflite"))
def test_an_integer_plan_lists_weights_without_a_kernel_as_float(path):
    m = tl.open(path)
    data = np.random.default_rng(0).random((2, *m.inputs[0].shape), np.float32)
    plan = m.plan(data, min_sqnr=5, activations="int16")  # the LSTM has no int16 kernel
    planned = [tl.Scheme(text).dtype for text in plan.table.scheme]
    assert "float32" in planned
    assert planned == m.quantize(plan).tensors.dtype[plan.table.id].tolist()


def test_an_integer_plan_lists_only_schemes_that_layers_have_kernels_for():
    b = Builder()
    x = b.op("FULLY_CONNECTED", [b.input("x", (1, 32)), b.weight("fc", 32, 32), -1], "h", (1, 32))
    m = b.model(b.op("BATCH_MATMUL", [x, b.weight("product", 32, 32)], "y", (1, 32)))
    plan = m.plan(b.rng.normal(size=(4, 32)).astype(np.float32), min_sqnr=1, activations="int8")
    planned = [tl.Scheme(text).dtype for text in plan.table.scheme]
    assert planned == m.quantize(plan).tensors.dtype[plan.table.id].tolist() == ["int4", "int8"]
