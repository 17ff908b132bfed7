"""`allow=` and `min_sqnr`, judged on samples that `optimize` has not seen."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._optimize.repair.widening.groups import group_operators, spell_for_int16
from tensorlab._optimize.repair.widening.order import Link, Network, Unit, Width, merged
from tensorlab._passes.editor import Editor
from tests.integer import noise, sqnr
from tests.passes.integer.test_outputs import classifier, detector
from tests.passes.rewrites.harness import Net, assert_exact, kinds, rewritten

SPECTRA = noise((1, 16), 48) * np.logspace(-2, 0, 16, dtype=np.float32)
DATA, UNSEEN = SPECTRA[:32], SPECTRA[32:]
INT8 = {"activations": "int8"}


def outputs(model, data):
    return np.array([model.run(x).outputs[0].tl.real().values for x in data])


def quality(model, other, data=UNSEEN):
    return sqnr(outputs(model, data), outputs(other, data))


def types(model):
    """The operators that write each type, conversions aside."""
    whole, found = model._graph.subgraphs[0], {}
    for op in whole.operators:
        if "QUANTIZE" not in op.type:
            found.setdefault(whole.tensors[op.outputs[0]].dtype.name, []).append(op.type)
    return found


def log_of_power():
    n = Net()
    x = n.input("x", (1, 16))
    log = n.do("LOG", n.do("ADD", n.do("MUL", x, x), 1e-6))
    return n.model(n.layer(n.layer(log, 64, gains=np.ones(64)), 8, gains=np.ones(8)))


def normed(width=256):
    """L2_NORMALIZATION fixes a scale of 1/128, which leaves so many channels few steps each."""
    n = Net()
    x = n.layer(n.input("x", (1, 16)), width, gains=np.ones(width))
    weight = n.weight("w", 256, width)
    return n.model(n.do("FULLY_CONNECTED", n.do("L2_NORMALIZATION", x), weight, -1, shape=(1, 256)))


def test_a_goal_widens_the_log_and_leaves_the_layers():
    m = log_of_power()
    better = m.optimize(DATA, **INT8, input_type="float32", allow="float", min_sqnr=28)
    assert quality(m, better) > 26
    assert types(better) == {"float32": ["MUL", "ADD", "LOG"], "int8": ["FULLY_CONNECTED"] * 2}
    assert len(better.changes.query("action == 'widened'")) == 3
    assert better.steps.query("kept").sqnr.iloc[-1] >= 28


def test_a_goal_that_8_bits_reach_widens_nothing():
    better = normed().optimize(noise((1, 16), 16), **INT8, allow="float", min_sqnr=15)
    assert set(types(better)) == {"int8"}
    assert "widen" not in better.steps.step.tolist()


def test_without_a_goal_it_stops_where_the_gain_flattens():
    m, data = normed(1024), noise((1, 16), 48)
    better = m.optimize(data[:40], **INT8, allow="int16")
    plain = m.quantize(**INT8, data=data[:40])
    assert quality(m, better, data[40:]) > quality(m, plain, data[40:]) + 6
    assert types(better)["int8"] == ["FULLY_CONNECTED"] * 2
    assert set(types(better)) == {"int8", "int16"}
    assert "DEQUANTIZE" not in kinds(better)
    assert not better.lint().query("severity == 'error'").code.tolist()


def test_an_input_is_widened_only_if_its_type_was_not_given():
    m = log_of_power()
    free = m.optimize(DATA, **INT8, allow="float")
    assert free.inputs[0].dtype == "float32"
    assert "the input 'x' is float32" in " ".join(free.steps.query("kept").note)
    assert m.optimize(DATA, **INT8, allow="float", input_type="int8").inputs[0].dtype == "int8"


def test_an_executor_gives_the_same_bytes(tmp_path):
    optimize = partial(log_of_power().optimize, DATA[:12], **INT8, allow="float")
    optimize().save(tmp_path / "a.tflite")
    with ThreadPoolExecutor(2) as pool:
        optimize(executor=pool).save(tmp_path / "b.tflite")
    assert (tmp_path / "a.tflite").read_bytes() == (tmp_path / "b.tflite").read_bytes()


def test_a_goal_out_of_reach_gives_the_best_figure():
    with pytest.raises(tl.ArgumentError, match=r"reach 60 dB: .* -?\d+\.\d dB.*allow='float'"):
        log_of_power().optimize(DATA[:12], **INT8, allow="int16", min_sqnr=60)


def test_a_goal_missed_for_lack_of_time_is_a_warning():
    with pytest.warns(tl.TensorlabWarning, match="`seconds` passed before optimize reached 30 dB"):
        log_of_power().optimize(DATA, **INT8, allow="float", min_sqnr=30, seconds=1e-6)


@pytest.mark.parametrize(
    ("gain", "allow", "dtype"), [(100, "int16", "int16"), (1e4, "float", "float32")]
)
def test_scores_beside_boxes_are_mended(gain, allow, dtype):
    m, data = detector(gain), noise((1, 8), 32)
    better = m.optimize(data, **INT8, allow=allow)
    assert sqnr(outputs(m, data)[:, 4:], outputs(better, data)[:, 4:]) > 28
    assert better.outputs[0].dtype == dtype
    assert types(better)["int8"].count("FULLY_CONNECTED") == 2


def test_class_numbers_stay_exact():
    better = classifier().optimize(noise((1, 8), 16), **INT8, allow="int16")
    assert better.outputs[0].dtype == "float32"


def test_one_widens_weights_with_their_layer():
    m, data = normed(32), noise((1, 16), 64)
    better = m.optimize(data, activations="uint8", target="one", allow="int16", min_sqnr=50)
    assert quality(m, better, data) > 48
    assert not better.lint(target="one").query("severity == 'error'").code.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({**INT8, "allow": "int32"}, "allow"),
        ({"allow": "int16"}, "add activations='int8'"),
        ({"allow": "float"}, "add activations='int8'"),
        ({"activations": "int16", "allow": "int16"}, "all layers have them"),
        ({"activations": "uint8", "target": "onert", "allow": "int16"}, "has none"),
        ({**INT8, "min_sqnr": np.inf}, "finite"),
        ({**INT8, "max_bytes": 0}, "at least 1"),
    ],
)
def test_goals_that_make_no_sense_are_refused(arguments, message):
    with pytest.raises(tl.ArgumentError, match=message):
        normed(8).optimize(DATA, **arguments)


def test_a_norm_and_a_log_with_its_floor_are_units():
    n = Net()
    x = n.do("TANH", n.input("x", (1, 4, 16)))
    root = n.do("RSQRT", n.do("ADD", n.reduce("MEAN", n.do("MUL", x, x), 2), 1e-5))
    y = n.do("LOG", n.reshape(n.do("MAXIMUM", n.do("MUL", x, root), 1e-6), 4, 16))
    groups = [[node.op.type for node in nodes] for nodes in group_operators(Editor(n.graph(y)))]
    assert groups == [
        ["TANH"],
        ["MUL", "MEAN", "ADD", "RSQRT", "MUL"],
        ["MAXIMUM", "RESHAPE", "LOG"],
    ]


@pytest.mark.parametrize("target", ["litert", "tflm"])
def test_the_int16_form_of_l2_normalization_is_exact(target):
    n = Net()
    m = n.model(n.do("L2_NORMALIZATION", n.input("x", (2, 16))))
    spelt, _ = rewritten(m, partial(spell_for_int16, results=range(9)), target=target)
    assert "L2_NORMALIZATION" not in kinds(spelt)
    assert_exact(m, spelt, sizes=(0, 1e-9, 1e-4, 1, 300))


@pytest.mark.parametrize("seed", range(20))
def test_each_move_lowers_the_noise_until_none_is_left(seed):
    rng, units, links = np.random.default_rng(seed), [], []
    for at in range(8):
        power, cost = rng.exponential(size=2) + 0.01
        units.append(Unit(tuple(Width), (cost, 4 * cost, 8 * cost), (power, power / 1e4, 0)))
        readers = {int(reader) for reader in rng.integers(at + 1, 9, 2) if reader < 8}
        shares = tuple((reader, 1 / len(readers)) for reader in readers)
        links.append(Link(at, shares, units[-1].noises, (1, 2, 4)))
    network = Network(units, links)
    moves = list(network.order({}, np.inf, last_resorts=True))
    noises = [network.estimate(merged(moves[:n])).noise for n in range(len(moves) + 1)]
    assert (np.diff(noises) < 0).all()
    assert noises[-1] == 0
