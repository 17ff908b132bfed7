from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._commands.shell import main
from tensorlab._formats.tables import export_table, read_table
from tests.stateful import (
    FRAMES,
    STATE,
    expected,
    on_litert,
    passed_state,
    sqnr,
    states,
    variable_state,
)

pytestmark = pytest.mark.filterwarnings("error::tensorlab.TensorlabWarning")
BOTH = pytest.mark.parametrize(("make", "state"), [(passed_state, STATE), (variable_state, None)])


def largest(table, name):
    return table.set_index("name")["max"][name]


@BOTH
def test_calibration_sees_the_state_grow(make, state):
    m = make()
    table = m.calibrate(tl.stream(FRAMES, state=state))
    assert largest(table, "y") == pytest.approx(expected(m).max(), rel=1e-5)
    assert largest(table, "faded") == pytest.approx(0.9 * states()[:-1].max(), rel=1e-5)


@BOTH
def test_each_stream_starts_afresh_and_stays_whole_on_an_executor(make, state):
    streams = [tl.stream(part, state=state) for part in (FRAMES[:3], FRAMES, FRAMES[:40] / 2)]
    m = make()
    with ThreadPoolExecutor(2) as pool:
        table = m.calibrate(streams, executor=pool)
    assert table.equals(m.calibrate(streams))
    assert largest(table, "y") == pytest.approx(expected(m).max(), rel=1e-5)
    short = m.calibrate([streams[0]] * 5)
    assert largest(short, "y") == pytest.approx(expected(m, FRAMES[:3]).max(), rel=1e-5)


@BOTH
@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_what_is_reported_is_what_firmware_gets(make, state, activations, tmp_path):
    m, frames = make(), tl.stream(FRAMES, state=state)
    q = m.quantize(activations=activations, data=frames)
    real = sqnr(expected(m), on_litert(q, tmp_path / "q.tflite"))
    assert real > 25
    assert not {"QUANTIZE", "DEQUANTIZE"} & set(q.operators["type"])
    assert q.lint().query("severity != 'note'").empty
    assert tl.evaluate([m, q], frames).sqnr[1] == pytest.approx(real, abs=0.5)
    assert tl.compare(m, q, frames).set_index("name_a").sqnr["y"] == pytest.approx(real, abs=0.5)


@pytest.mark.parametrize("kernels", ["reference", "simulated", "tflm"])
def test_an_integer_variable_starts_from_its_first_value(kernels):
    if kernels == "tflm":
        pytest.importorskip("tflite_micro")
    m, frames = variable_state(first=20.0), tl.stream(FRAMES)
    q = m.quantize(activations="int8", data=frames)
    assert (q.info("old").dtype, q.info((1, 1)).dtype) == ("int8", "int8")
    assert "stays float" not in " ".join(q.changes.query("subgraph == 0").reason)
    seen = []
    tl.evaluate(q, [frames, frames], kernels=kernels, metric=lambda _, y: seen.append(y) or 0)
    assert sqnr(np.concatenate([expected(m, first=20)] * 2), np.array(seen)) > 25


def test_a_variable_that_a_float_layer_reads_stays_float():
    q = variable_state().quantize(
        activations="int8", data=tl.stream(FRAMES), overrides={"faded": None}
    )
    assert q.info("old").dtype == "float32"


@pytest.mark.parametrize(
    ("squash", "options", "conversions"),
    [
        ("TANH", {}, 0),
        ("LOGISTIC", {"activations": "int16"}, 0),
        (None, {"output_type": "float32"}, 1),
        (None, {"input_type": "uint8"}, 3),
        (None, {"input_type": "float32"}, 3),
        (None, {"overrides": {"state_out": None}}, None),
    ],
)
def test_both_ends_get_one_grid(squash, options, conversions):
    m, frames = passed_state(squash), tl.stream(FRAMES - 0.9, state=STATE)
    q = m.quantize(**{"activations": "int8", **options}, data=frames)
    fed, given = q.inputs[1], q.outputs[1]
    assert (fed.dtype, fed.quantization) == (given.dtype, given.quantization)
    assert conversions in (None, q.operators["type"].str.contains("QUANTIZE").sum())
    assert tl.evaluate([m, q], frames).sqnr[1] > 20


def test_the_ranges_table_remembers_the_state(tmp_path):
    m = passed_state()
    export_table(m.calibrate(tl.stream(FRAMES, state=STATE)), tmp_path / "ranges.csv")
    q = m.quantize(activations="int8", ranges=read_table(tmp_path / "ranges.csv"))
    assert q.info("state_in").quantization == q.info("state_out").quantization


def test_gptq_and_sensitivity_take_a_stream():
    m, frames = passed_state(), tl.stream(FRAMES, state=STATE)
    q = m.quantize("int4/gptq", data=frames)
    noise = np.square(states() @ (q["w"].tl.real().values - m["w"].values).T).sum()
    plain = np.square(states() @ (m.quantize("int4")["w"].tl.real().values - m["w"].values).T).sum()
    assert noise < plain
    found = variable_state().sensitivity(tl.stream(FRAMES), ["int4"]).set_index("name").sqnr["w"]
    assert found == pytest.approx(10 * np.log10(np.square(expected(m)).sum() / plain), abs=0.1)


def test_separate_samples_give_a_warning():
    with pytest.warns(tl.TensorlabWarning, match=r"keeps state in variables.*tl\.stream"):
        variable_state().calibrate(FRAMES)
    with pytest.warns(tl.TensorlabWarning, match="state={'state_in': 'state_out'}"):
        passed_state().calibrate([[x, 0 * x] for x in FRAMES])


def test_ends_with_two_grids_are_converted_and_remarked_on():
    m, frames = passed_state(), tl.stream(FRAMES, state=STATE)
    ranges = m.calibrate(frames).drop(columns="feeds")
    ranges.loc[ranges.name == "state_in", "max"] *= 2
    with pytest.warns(tl.TensorlabWarning, match="firmware that copies the codes"):
        assert tl.evaluate([m, m.quantize(activations="int8", ranges=ranges)], frames).sqnr[1] > 20


def test_a_generator_can_be_read_many_times():
    def reusing():
        buffer = np.empty((1, 8), "float32")
        for buffer[:] in FRAMES:
            yield buffer

    m, frames = variable_state(), tl.stream(reusing())
    assert (len(frames), len(frames[:5])) == (48, 5)
    assert m.calibrate(frames).equals(m.calibrate(frames))
    assert m.calibrate(frames).equals(m.calibrate(tl.stream(FRAMES)))


@pytest.mark.parametrize(
    ("state", "frames", "message"),
    [
        ({"state_out": "state_in"}, FRAMES, "'state_out' is no input"),
        ({"state_in": "y"}, FRAMES, "cannot feed"),
        (STATE, {"x": FRAMES, "state_in": FRAMES}, "leave 'state_in' out"),
        (STATE, FRAMES[..., :7], "frame 0: input 'x'"),
    ],
)
def test_mistakes_are_named(state, frames, message):
    with pytest.raises(tl.ArgumentError, match=message):
        passed_state().calibrate(tl.stream(frames, state=state))


def test_the_commands_take_a_stream(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    passed_state().save("s.tflite"), np.save("f.npy", FRAMES)
    line = "quantize s.tflite --activations int8 --data f.npy --state state_in=state_out"
    assert main([*line.split(), "-o", "q.tflite"]) == 0
    q = tl.open("q.tflite")
    assert q.inputs[1].quantization == q.outputs[1].quantization


@BOTH
def test_optimize_and_diagnose_take_a_stream(make, state, tmp_path):
    m, frames = make(), tl.stream(FRAMES, state=state)
    better = m.optimize(frames, activations="int8", target="tflm")
    real = sqnr(expected(m), on_litert(better, tmp_path / "q.tflite"))
    assert real > 25 and better.lint(target="tflm").empty
    assert tl.diagnose(m, better, frames).attrs["sqnr"] == pytest.approx(real, abs=0.5)
