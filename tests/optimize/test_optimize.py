"""`Model.optimize`, judged by LiteRT alone on samples that it never saw."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._compute.progress import watching
from tensorlab._formats.workers import scratch_folder
from tensorlab._optimize.repair.search import Search
from tensorlab._optimize.repair.steps import watching_steps
from tests.builders import Builder
from tests.integer import grid, interpreter_of, invoke, noise, sqnr

pytest.importorskip("ai_edge_litert")

SHAPE = (1, 8, 8, 3)
DATA, FRESH = np.split(noise(SHAPE, 96).cumsum(2).clip(-3, 3), [48])
HARD = {"scheme": "int8/tensor", "activations": "int8"}


def uneven(format="tflite", side=8):
    """A depthwise layer whose channels differ a hundred times, between two RELU6s."""
    b, sizes = Builder(), np.logspace(-1.5, 0.5, 12, dtype=np.float32)
    plain = {"stride_w": 1, "stride_h": 1}
    window, shape = {**plain, "fused_activation_function": "RELU6"}, (1, side, side, 12)
    x = b.input("image", (1, side, side, 3))
    operands = [x, b.weight("conv/weight", 12, 3, 3, 3), b.weight("conv/bias", 12)]
    x = b.op("CONV_2D", operands, "conv", shape, **window)
    filters, mixing = (b.rng.normal(0, 0.3, s).astype("f4") for s in [(1, 3, 3, 12), (4, 1, 1, 12)])
    operands = [x, b.add_constant("deep/weight", filters * sizes)]
    operands.append(b.add_constant("deep/bias", sizes))
    x = b.op("DEPTHWISE_CONV_2D", operands, "deep", shape, depth_multiplier=1, **window)
    operands = [x, b.add_constant("mix/weight", mixing / sizes**0.5), b.weight("mix/bias", 4)]
    x = b.op("CONV_2D", operands, "mix", (1, side, side, 4), **plain)
    x = b.op("RESHAPE", [x, b.ints("shape", [1, 4 * side**2])], "flat", (1, 4 * side**2))
    return b.model(x, format=format)


def quality(model, other, data=FRESH):
    runners = interpreter_of(model), interpreter_of(other)
    return sqnr(*([invoke(runner, [x])[0] for x in data] for runner in runners))


def saved(model, folder, name="model.tflite"):
    model.save(folder / name)
    return (folder / name).read_bytes()


def scratch_files():
    """But for those of the LiteRT processes, which stay warm."""
    return {p for p in scratch_folder().rglob("*.*") if p.suffix not in (".log", ".results")}


@pytest.fixture(scope="module")
def model():
    return uneven()


@pytest.fixture(scope="module")
def better(model):
    return model.optimize(DATA, **HARD)


def test_it_beats_quantize_on_other_samples(model, better):
    assert quality(model, better) > quality(model, model.quantize(data=DATA, **HARD)) + 4
    assert "error" not in set(better.lint().severity)
    assert better.info("deep/weight").quantization.granularity == "tensor"


def test_steps_hold_what_litert_measures(model, better, tmp_path):
    steps, plain = better.steps, model.quantize(data=DATA, **HARD)
    assert list(steps) == ["step", "kept", "sqnr", "nbytes", "seconds", "note"]
    assert {"equalize", "range search", "bias correction", "gptq", "refit"} < set(steps.step)
    kept = steps[steps.kept]
    assert (kept.sqnr.diff()[1:] > 0).all() and kept.sqnr.iloc[-1] == steps.sqnr.max()
    for row, built in ((kept.iloc[0], plain), (kept.iloc[-1], better)):
        assert row.sqnr == pytest.approx(quality(model, built, DATA[::4]), abs=0.01)
        assert row["nbytes"] == len(saved(built, tmp_path))
    assert pickle.loads(pickle.dumps(better)).steps.equals(steps) and plain.steps.empty


def test_keys_stay_and_changes_name_every_tensor_touched(model, better):
    before, after = model.tensors.set_index("id"), better.tensors.set_index("id")
    assert after.name[before.index].tolist() == before.name.tolist()
    assert set(after.index[after.name != "shape"]) == set(better.changes.id)
    assert set(tl.compare(model, better, DATA[:2]).name_a) >= {"conv", "deep", "mix"}


def test_an_executor_gives_the_same_bytes(model, better, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        again = model.optimize(iter(DATA), executor=pool, **HARD)
    assert saved(again, tmp_path) == saved(better, tmp_path)


def test_nothing_is_fitted_to_the_held_out_samples(model, better, tmp_path):
    shuffled = DATA.copy()
    shuffled[::4] = DATA[::4][::-1]
    assert saved(model.optimize(shuffled, **HARD), tmp_path) == saved(better, tmp_path)


@pytest.mark.filterwarnings("ignore:input 'x' of model holds")
def test_a_range_gives_up_values_that_the_output_ignores():
    b = Builder()
    x, mask = b.input("x", (16, 8)), b.input("mask", (16, 1))
    x = b.op("FULLY_CONNECTED", [x, b.weight("w", 32, 8), -1], "h", (16, 32))
    model, is_real = b.model(b.op("MUL", [x, mask], "y", (16, 32))), np.arange(16)[:, None] > 0
    data = [
        [x * np.where(is_real, 1, 30).astype("f4"), is_real.astype("f4")]
        for x in noise((16, 8), 48)
    ]
    better = model.optimize(data[:32], activations="int8")
    plain = model.quantize(data=data[:32], activations="int8")
    assert grid(better, "h")[1] < grid(plain, "h")[1] / 5
    rows = tl.evaluate([model, plain, better], data[32:])
    assert rows.sqnr[2] > rows.sqnr[1] + 8
    assert "h" in set(better.changes.query("action == 'narrowed'").name)


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("circle", {"scheme": "uint8/tensor", "activations": "uint8"}),
        ("circle", {"scheme": "int4", "activations": "int16", "target": "litert"}),
        ("tflite", {**HARD, "target": "ethos-u", "input_type": "uint8", "output_type": "float32"}),
        ("tflite", {"scheme": "int4"}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*stay on the CPU")
def test_other_targets_and_types(format, options):
    model = uneven(format)
    better = model.optimize(DATA[:16], **options)
    plain = model.quantize(data=DATA[:16] if "activations" in options else None, **options)
    rows = tl.evaluate([model, plain, better], FRESH)
    assert rows.sqnr[2] > rows.sqnr[1] + 1
    assert "error" not in set(better.lint().severity)
    for ends in ("inputs", "outputs"):
        assert getattr(better, ends)[0].dtype == getattr(plain, ends)[0].dtype


@pytest.mark.parametrize("sign", [1, -1])
def test_a_metric_decides_whichever_way_is_better(model, sign):
    def worst(wanted, got):
        return 5 + sign * np.abs(wanted - got).max()

    steps = model.optimize(DATA[:12], metric=worst, **HARD).steps
    kept = sign * steps.worst[steps.kept]
    assert len(kept) > 1 and kept.is_monotonic_decreasing


def test_seconds_cut_it_short(model, tmp_path):
    hasty = model.optimize(DATA, seconds=1e-6, **HARD)
    assert len(hasty.steps) == 2 and "`seconds` had passed" in hasty.steps.note[1]
    assert saved(hasty, tmp_path) == saved(model.quantize(data=DATA, **HARD), tmp_path)


@pytest.mark.parametrize("during", ["Judging", "Observing layers", "Fitting layers"])
def test_an_interrupt_leaves_nothing_behind(model, during):
    def interrupt(label, done, total):
        if label == during and done == 2:
            raise KeyboardInterrupt

    before, heard = scratch_files(), []
    with pytest.raises(KeyboardInterrupt), watching(interrupt), watching_steps(heard.append):
        model.optimize(DATA[:12], **HARD)
    assert scratch_files() <= before
    assert bool(heard) == (during != "Judging")


def test_memory_does_not_grow_with_the_samples():
    model, peaks = uneven(side=32), []
    for count in (16, 64):
        data = noise((1, 32, 32, 3), count)
        tracemalloc.start()
        model.optimize(data, activations="int8")
        peaks.append(tracemalloc.get_traced_memory()[1] - data.nbytes)
        tracemalloc.stop()
    assert peaks[1] < 1.15 * peaks[0]


def test_an_output_that_stays_collapsed_gives_a_warning():
    b = Builder()
    power = b.op("SQUARE", [b.input("x", (1, 8))], "power", (1, 8))
    model = b.model(b.op("LOG", [power], "y", (1, 8)))
    data = noise((1, 8), 8) * np.logspace(-3, 0, 8, dtype="f4")
    with pytest.warns(tl.TensorlabWarning, match=r"still collapsed.* dB.*allow='float'"):
        model.optimize(data, activations="int8")


def test_too_few_samples_are_named_with_the_figure(model):
    with pytest.raises(tl.ArgumentError, match=r"only one, on which quantize gives [\d.]+ dB"):
        model.optimize(DATA[:1], **HARD)
    with pytest.warns(tl.TensorlabWarning, match=r"3 samples are too few.*[\d.]+ dB"):
        model.optimize(DATA[:3], **HARD)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": 0}, "above 0"),
        ({"seconds": "1"}, "is a number"),
        ({"metric": "psnr"}, "unknown metric"),
        ({"input_type": "int8"}, "add activations="),
        ({"activations": "uint8"}, "has no uint8 activations"),
    ],
)
def test_bad_arguments(model, options, message):
    with pytest.raises(tl.TensorlabError, match=message):
        model.optimize(DATA[:8], **options)


def test_an_integer_model_is_pointed_to_its_float_one(better):
    with pytest.raises(tl.UnsupportedError, match="like= this one"):
        better.optimize(DATA, **HARD)


def test_a_stream_is_judged_with_its_own_state():
    b = Builder()
    x, before = b.input("x", (1, 6)), b.input("before", (1, 16))
    both = b.op("CONCATENATION", [x, before], "both", (1, 22), axis=1)
    sums = b.op(
        "FULLY_CONNECTED", [both, b.weight("w", 16, 22), b.weight("b", 16)], "sums", (1, 16)
    )
    after = b.op("TANH", [sums], "after", (1, 16))
    y = b.op("FULLY_CONNECTED", [after, b.weight("v", 4, 16), b.weight("c", 4)], "y", (1, 4))
    model, frames = b.model(y, after), noise((1, 6), 240).cumsum(2)
    data, start, fresh = (
        tl.stream(part, state={"before": "after"})
        for part in (frames[:160], frames[:40], frames[160:])
    )
    options = {"scheme": "int4", "activations": "int8"}
    better, plain = model.optimize(data, **options), model.quantize(data=data, **options)
    assert grid(better, better.inputs[1].id) == grid(better, better.outputs[1].id)
    best = better.steps.query("kept").sqnr.iloc[-1]
    assert tl.evaluate([model, better], start).sqnr[1] == pytest.approx(best, abs=0.01)
    rows = tl.evaluate([model, plain, better], fresh)
    assert rows.sqnr[2] > rows.sqnr[1] + 1


@pytest.mark.parametrize("is_bound", [False, True])
def test_a_layer_gets_a_bias_only_if_there_is_room(is_bound):
    b, data = Builder(), noise((8, 32), 16).cumsum(2) + 3
    operands = [b.input("x", (8, 32)), b.weight("w", 64, 32), -1]
    model = b.model(b.op("FULLY_CONNECTED", operands, "y", (8, 64)))
    options = {"scheme": "int4", "activations": "int8"}
    plain = model.quantize(data=data, **options)
    better = model.optimize(data, **{"like": plain} if is_bound else options)
    assert ("y/bias" in better) != is_bound
    assert quality(model, better, data[::4]) > quality(model, plain, data[::4]) + 3


def test_a_model_that_gives_only_indices_is_repaired():
    whole, b = uneven()._graph.subgraphs[0], Builder()
    for tensor in whole.tensors:
        b.add(tensor)
    b.operators, b.inputs = list(whole.operators[:-1]), list(whole.inputs)
    operands = [b.operators[-1].outputs[0], b.ints("axis", 3)]
    model = b.model(b.op("ARG_MAX", operands, "class", (1, 8, 8), "int32", output_type="int32"))
    steps = model.optimize(DATA[:16], scheme="int4/tensor", activations="int8").steps
    assert steps.set_index("step").kept[["gptq", "refit"]].any()


@pytest.mark.parametrize(("gain", "is_kept"), [(1, False), (3, True)])
def test_a_rewrite_must_pay_for_its_bytes(model, monkeypatch, gain, is_kept):
    def pretend(search, candidate):
        if "changed" not in candidate.note:
            return measure(search, candidate)
        best = search.best
        score = best.score._replace(sqnr=best.score.sqnr + gain, value=best.score.sqnr + gain)
        return replace(best, score=score, nbytes=int(best.nbytes * 1.5))  # which is 1.8 dB

    measure = Search.measure
    monkeypatch.setattr(Search, "measure", pretend)
    steps = model.optimize(DATA[:8], **HARD).steps
    assert steps.query("step == 'gains in a MUL'").kept.any() == is_kept
