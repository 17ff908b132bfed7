import gc
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest

import tensorlab as tl
from tensorlab._compute.garbage import collector_paused


def test_only_the_outermost_pause_ends_it():
    with collector_paused():
        with collector_paused():
            assert not gc.isenabled()
        assert not gc.isenabled()
    assert gc.isenabled()


def test_the_collector_runs_again_after_an_error():
    with pytest.raises(tl.FormatError):
        tl.open(b"not a model at all")
    assert gc.isenabled()


def test_a_collector_that_the_user_switched_off_stays_off():
    gc.disable()
    try:
        tl.sample().quantize("int8").stats()
        assert not gc.isenabled()
    finally:
        gc.enable()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_worker_that_is_forked_during_a_pause_collects():
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool, collector_paused():
        assert pool.submit(gc.isenabled).result()
