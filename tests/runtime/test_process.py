"""The worker: crashes, interrupts, threads, and what is left behind."""

import _thread
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import tensorlab as tl
from tensorlab._core.graph import Graph, QuantParams
from tensorlab._runtime import cache, process
from tensorlab._runtime.session import Session
from tests.builders import Builder, cnn


def negation():
    b = Builder()
    return b.model(b.op("NEG", [b.input("x", (2000,))], "y", (2000,)))


def check_runs(m, value=1.0):
    assert (m.run(np.full(2000, value)).outputs[0].values == -value).all()


def endless():
    """A loop that goes on for as long as its input is true."""
    main, condition, body = Builder(), Builder(), Builder()
    calls = {"cond_subgraph_index": 1, "body_subgraph_index": 2}
    main.outputs = [main.op("WHILE", [main.input("x", (), "bool")], "y", (), "bool", **calls)]
    for b in (condition, body):
        b.outputs = [b.op("LOGICAL_OR", [b.input("x", (), "bool")] * 2, "y", (), "bool")]
    return tl.Model(Graph("tflite", tuple(b.finish() for b in (main, condition, body)), 3))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def busy_workers():
    return [worker for worker in process._workers if worker.lock.locked()]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_crash_is_an_error_and_the_next_call_works():
    healthy, b = negation(), Builder()
    check_runs(healthy)
    x = b.input("x", (2,), "int8", quant=QuantParams(np.float32([1]), np.int64([0])))
    y = b.op("ADD", [x, x], "sum", (2,), "int8")
    b.update(y, quant=QuantParams(np.float32([0]), np.int64([0])))
    with pytest.raises(
        tl.RunError, match=r"crashed.*operator 0 \(ADD\).*'sum' has no usable scale"
    ):
        b.model(y).run(np.ones(2), kernels="reference")
    check_runs(healthy)


@pytest.mark.parametrize(
    "interrupt", [_thread.interrupt_main, lambda: os.kill(os.getpid(), signal.SIGINT)]
)
def test_an_endless_loop_can_be_interrupted(interrupt):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets interrupts")
    m, other, stuck = endless(), negation(), []
    assert not m.run(False).outputs[0].item()

    def meanwhile():
        wait_until(busy_workers)
        stuck.extend(busy_workers())
        try:
            check_runs(other)  # not held up by the loop
        finally:
            interrupt()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
            helper = pool.submit(meanwhile)
            m.run(True)
    finally:
        signal.signal(signal.SIGINT, previous)
    helper.result()
    assert is_gone(stuck[0].process.pid)
    assert not m.run(False).outputs[0].item()


def test_an_interrupt_reaches_an_endless_loop_on_an_executor():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets interrupts")
    stuck = []

    def meanwhile():
        wait_until(busy_workers)
        stuck.extend(busy_workers())
        _thread.interrupt_main()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor(2) as pool, pytest.raises(KeyboardInterrupt):
            pool.submit(meanwhile)
            tl.evaluate(endless(), [True], executor=pool)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert is_gone(stuck[0].process.pid)


def test_threads_share_models():
    models = [negation(), negation()]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda i: check_runs(models[i % 2], float(i)), range(60)))


def test_a_model_is_prepared_once_and_freed_with_its_last_reference():
    m = negation()
    check_runs(m)
    session = cache.prepared(m, m._graph, None, None, None)
    path = session.engine.path
    check_runs(m)
    assert cache.prepared(m, m._graph, None, None, None) is session and path.exists()
    check_runs(pickle.loads(pickle.dumps(m)))
    trace = m.run(np.ones(2000))
    del m, session
    gc.collect()
    assert not path.exists() and trace["y"][0] == -1
    assert not any(str(path) in worker.loaded for worker in process._workers)


def test_the_cache_is_bounded():
    models = [negation() for _ in range(cache.MAX_SESSIONS + 2)]
    for m in models * 2:
        check_runs(m)
    assert len(cache._sessions) == cache.MAX_SESSIONS


def test_a_closed_session_says_so():
    with Session(negation()._graph) as session:
        session.run([np.ones(2000)])
    with pytest.raises(tl.RunError, match="closed"):
        session.run([np.ones(2000)])


def test_a_scratch_file_that_was_cleaned_away_is_written_again():
    m = negation()
    check_runs(m)
    cache.prepared(m, m._graph, None, None, None).engine.path.unlink()
    for worker in process._workers:
        worker._exchange.unlink()
    check_runs(m)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(ImportError, match=r"pip install .*\[run\]"):
        cnn().run(np.zeros((1, 8, 8, 3), np.float32))


PARENT = """
import multiprocessing, os, sys, threading
from tests.runtime.test_process import *

multiprocessing.current_process()._config["daemon"] = True  # as in a Dask worker
check_runs(m := negation())
assert "ai_edge_litert" not in sys.modules
threading.Thread(target=endless().run, args=[True], daemon=True).start()
wait_until(busy_workers)
print(process._workers[0].process.pid, flush=True)
sys.stdin.read()
"""


def test_nothing_outlives_a_killed_parent(tmp_path):
    environment = os.environ | {"TENSORLAB_SCRATCH": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", PARENT], env=environment, cwd=root, **pipes) as p:
        worker = int(p.stdout.readline())
        assert list(tmp_path.rglob("*.tflite"))
        p.kill()
    wait_until(lambda: is_gone(worker))
    assert not list(tmp_path.iterdir())
