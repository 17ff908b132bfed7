"""Long work on a real Dask cluster of local processes."""

import os
from concurrent.futures import Executor

import cloudpickle
import dask
import distributed
import numpy as np
import pandas as pd
import pytest

import tensorlab as tl
from tests.builders import Builder
from tests.integer import noise

pytestmark = pytest.mark.xdist_group("cluster")

DATA = tl.sample_data()[0][:8]
SCHEMES = ["int4/block32/gptq", "int8"]


class Weighing(Executor):
    """Passes tasks on, and notes how large each is."""

    def __init__(self, executor):
        self.executor, self.sizes = executor, []

    def submit(self, work, *arguments):
        self.sizes.append(len(cloudpickle.dumps((work, arguments))))
        return self.executor.submit(work, *arguments)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("cluster"))
    options = {"n_workers": 2, "threads_per_worker": 1, "env": {"TENSORLAB_SCRATCH": folder}}
    with (
        dask.config.set(temporary_directory=folder),
        distributed.Client(host="127.0.0.1", dashboard_address=None, **options) as client,
    ):
        yield client


def test_a_plan_is_the_local_one_and_tasks_carry_no_weights(client, tmp_path):
    m = tl.sample().refill(seed=1)  # so that no file holds it
    executor = Weighing(client.get_executor())
    for name, where in (("here", None), ("there", executor)):
        plan = m.plan(DATA, max_bytes=50_000, schemes=SCHEMES, metric="kl", executor=where)
        plan.save(tmp_path / f"{name}.json")
        m.quantize(plan).save(tmp_path / f"{name}.circle")
    for suffix in ("json", "circle"):
        assert (tmp_path / f"here.{suffix}").read_bytes() == (
            tmp_path / f"there.{suffix}"
        ).read_bytes()
    assert len(executor.sizes) > 5 and max(executor.sizes) < 2000


def test_a_sweep_is_the_local_one_when_a_worker_dies_midway(client, tmp_path):
    home, died = os.getpid(), tmp_path / "died"
    calls = tmp_path / "calls"

    def error(reference, output):
        if os.getpid() != home:
            with calls.open("ab") as tally:
                tally.write(b".")
            if calls.stat().st_size > 50 and not died.exists():
                died.touch()
                os._exit(1)
        return np.abs(reference - output).max()

    m, options = tl.sample(), {"metric": error, "activations": "int8"}
    there = m.sensitivity(DATA, "int4", executor=client.get_executor(), **options)
    assert died.exists()
    pd.testing.assert_frame_equal(there, m.sensitivity(DATA, "int4", **options), check_exact=True)


class Killing(Weighing):
    """The worker that gets the third task dies over it, once."""

    def __init__(self, executor, marker):
        super().__init__(executor)
        self.marker = marker

    def submit(self, work, *arguments):
        marker, is_fatal = self.marker, len(self.sizes) == 2

        def task(*arguments):
            if is_fatal and not marker.exists():
                marker.touch()
                os._exit(1)
            return work(*arguments)

        return super().submit(task, *arguments)


def test_calibration_is_the_local_one_when_a_worker_dies_midway(client, tmp_path):
    m, inputs = tl.sample(), tl.sample_data()[0][:130]
    executor = Killing(client.get_executor(), tmp_path / "died")
    there = m.calibrate(iter(inputs), method="moving_average", executor=executor)
    assert executor.marker.exists() and max(executor.sizes) < 20_000  # 32 samples, and no weights
    pd.testing.assert_frame_equal(
        there, m.calibrate(inputs, method="moving_average"), check_exact=True
    )


def test_a_survey_is_the_local_one_when_a_worker_dies_midway(client, tmp_path):
    for seed in range(4):
        tl.sample().refill(seed=seed).save(tmp_path / f"{seed}.circle")
    (tmp_path / "bad.tflite").write_text("no model")
    executor = Killing(client.get_executor(), tmp_path / "died")
    there = tl.survey(tmp_path, executor=executor)
    assert executor.marker.exists() and max(executor.sizes) < 2000
    assert there.path.nunique() == 5 and (there.error != "").sum() == 1
    pd.testing.assert_frame_equal(there, tl.survey(tmp_path), check_exact=True)


def test_compare_and_lint_are_the_local_ones(client):
    m, executor = tl.sample(), client.get_executor()
    small = m.quantize("int4/block32", target="litert")
    pd.testing.assert_frame_equal(
        tl.compare(m, small, DATA, executor=executor), tl.compare(m, small, DATA)
    )
    pd.testing.assert_frame_equal(small.lint(executor=executor), small.lint())


def test_optimize_gives_the_local_bytes(client, tmp_path):
    b, data = Builder(), noise((2, 8), 48)  # more than one batch to learn from
    x = b.op("FULLY_CONNECTED", [b.input("x", (2, 8)), b.weight("w", 8, 8), -1], "h", (2, 8))
    m = b.model(b.op("FULLY_CONNECTED", [x, b.weight("v", 4, 8), -1], "y", (2, 4)), format="circle")
    executor = Weighing(client.get_executor())
    for name, given in (("near.circle", None), ("far.circle", executor)):
        m.optimize(data, activations="uint8", executor=given).save(tmp_path / name)
    assert (tmp_path / "far.circle").read_bytes() == (tmp_path / "near.circle").read_bytes()
    assert executor.sizes
