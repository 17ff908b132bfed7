"""`max_bytes` in `optimize`, judged by the saved file."""

import re

import numpy as np
import pytest

import tensorlab as tl
from tests.integer import noise
from tests.optimize.test_widening import DATA as SPECTRA
from tests.optimize.test_widening import log_of_power, quality, types
from tests.passes.rewrites.harness import Net

DATA = noise((1, 64), 24)


def two_branches(has_bias=True):
    """Two layers of one size, of which the output hardly feels `faint`."""
    n = Net()
    x = n.input("x", (1, 64))
    branches = []
    for name, gain in ("loud", 1), ("faint", 0.05):
        weight = n.add_constant(name, n.rng.normal(0, gain, (128, 64)).astype(np.float32))
        bias = n.number(np.full(128, 0.1)) if has_bias else -1
        branches.append(n.op("FULLY_CONNECTED", [x, weight, bias], f"{name}/y", (1, 128)))
    return n.model(n.do("ADD", *branches))


def size(model, tmp_path):
    model.save(tmp_path / "model.tflite")
    return (tmp_path / "model.tflite").stat().st_size


@pytest.mark.parametrize("activations", ["int8", None])
def test_int4_goes_where_it_hurts_least(activations, tmp_path):
    m = two_branches()
    limit = size(m.quantize(activations=activations, data=activations and DATA), tmp_path) - 2000
    better = m.optimize(DATA, activations=activations, max_bytes=limit)
    assert size(better, tmp_path) == better.steps.query("kept").nbytes.iloc[-1] <= limit
    assert [better.info(name).dtype for name in ("loud", "faint")] == ["int8", "int4"]
    assert quality(m, better, noise((1, 64), 8, seed=1)) > 30


def test_a_model_that_fits_gets_no_int4():
    better = two_branches().optimize(DATA, activations="int8", max_bytes=10**6)
    assert better.info("faint").dtype == "int8"


def test_room_is_left_for_the_biases_that_fitting_adds(tmp_path):
    m = two_branches(has_bias=False)
    limit = size(m.quantize(activations="int8", data=DATA), tmp_path) - 2000
    steps = m.optimize(DATA, activations="int8", max_bytes=limit).steps
    assert steps.query("step == 'gptq'").nbytes.max() <= limit


@pytest.mark.parametrize("activations", ["int8", None])
def test_the_size_holds_when_time_runs_out(activations, tmp_path):
    m = two_branches()
    limit = size(m.quantize(activations=activations, data=activations and DATA), tmp_path) - 2000
    better = m.optimize(DATA, activations=activations, max_bytes=limit, seconds=1e-6)
    assert size(better, tmp_path) <= limit


@pytest.mark.parametrize("activations", ["int8", None])
def test_a_size_out_of_reach_names_one_that_is_not(activations, tmp_path):
    m = two_branches()
    with pytest.raises(tl.ArgumentError, match="5,000") as caught:
        m.optimize(DATA, activations=activations, max_bytes=5000)
    smallest = int(re.search(r"(?:takes|is) ([\d,]+) bytes", str(caught.value))[1].replace(",", ""))
    assert size(m.optimize(DATA, activations=activations, max_bytes=smallest), tmp_path) <= smallest


def test_widening_stays_within_the_size(tmp_path):
    m, options = log_of_power(), {"activations": "int8", "allow": "float"}
    with pytest.warns(tl.TensorlabWarning, match="collapsed"):
        limit = size(m.quantize(activations="int8", data=SPECTRA), tmp_path) + 1000
    better = m.optimize(SPECTRA, **options, max_bytes=limit)
    assert size(better, tmp_path) <= limit
    assert "LOG" in types(better)["float32"]
    assert quality(m, better) > 25


def test_weights_alone_are_widened_for_a_goal():
    m = two_branches()
    better = m.optimize(DATA, scheme="int4", allow="float", min_sqnr=30)
    assert [better.info(name).dtype for name in ("loud", "faint")] == ["int8", "int4"]


def test_a_full_integer_plan_predicts_what_it_measures():
    """The sigmoid's input spans hundreds, and `quantize` cuts its range."""
    n = Net()
    x = n.layer(n.input("x", (1, 64)), 32, gains=np.r_[np.ones(31), 100])
    x = n.layer(n.do("LOGISTIC", x), 64, gains=np.ones(64))
    m = n.model(n.layer(x, 64, gains=np.ones(64)))
    sizes = m.plan(DATA, activations="int8", max_bytes=10**6).frontier.nbytes
    assert len(sizes) > 2
    for limit in sizes.iloc[[1, -2]]:
        plan = m.plan(DATA, activations="int8", max_bytes=int(limit))
        assert plan.predicted == pytest.approx(plan.measured, abs=1.5)
