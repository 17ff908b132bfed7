from concurrent.futures import Future
from types import SimpleNamespace

import dask
import distributed
import numpy as np
import pytest
import xarray as xr

import tensorlab as tl
from tensorlab._compute import threads
from tensorlab._core.storage import PIECE

SCHEMES = ["int8/channel", "uint8/tensor", "int4/block32/mse", "float16"]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_quantizing_chunks_gives_the_codes_of_the_whole(scheme):
    w = tl.sample()["hidden/weight"]
    chunked = w.chunk({"O": 24, "I": 500})
    q = chunked.tl.quantize(scheme)
    assert q.chunksizes == chunked.chunksizes
    assert q.compute().identical(w.tl.quantize(scheme))


def test_fake_quantizing_chunks_gives_the_values_of_the_whole():
    w = tl.sample()["pointwise/weight"]
    bounds = (16, -w.max(["H", "W", "I"]), w.max(["H", "W", "I"]), -1, 1)
    result = w.chunk({"O": 24, "I": 20}).tl.fake_quantize(*bounds)
    assert result.chunks and result.equals(w.tl.fake_quantize(*bounds))


def test_tasks_do_not_wait_for_the_threads_that_may_be_waiting_for_them(monkeypatch):
    values = np.random.default_rng(0).normal(size=(8, PIECE)).astype(np.float32)
    q = xr.DataArray(values, dims=["O", "I"]).chunk({"O": 4}).tl.quantize("int8")
    expected = xr.DataArray(values, dims=["O", "I"]).tl.quantize("int8")
    with monkeypatch.context() as patch:
        never_free = SimpleNamespace(submit=lambda *task: Future())
        patch.setattr(threads, "_pool", lambda _: never_free)
        assert q.equals(expected)
    assert q.tl.stats().equals(expected.tl.stats())


def test_workers_in_other_processes_read_the_file_themselves(tmp_path):
    tl.sample().save(tmp_path / "net.circle")
    w = xr.open_dataarray(tmp_path / "net.circle", group="hidden/weight", chunks={"O": 16})
    real = w.tl.quantize("int8").tl.real()
    expected = real.compute()
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with dask.config.set(temporary_directory=str(tmp_path)), distributed.Client(**options):
        assert real.compute().identical(expected)
