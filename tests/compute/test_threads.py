"""The shared threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._compute.threads import stream, stream_sized
from tests.builders import Builder


def test_results_come_in_order_and_errors_come_through():
    assert list(stream(abs, range(0, -100, -1))) == list(range(100))
    with pytest.raises(ZeroDivisionError):
        list(stream(lambda n: 1 / n, [2, 1, 0, 1]))


def test_a_caller_that_every_thread_waits_for_still_finishes():
    lock, asked = threading.Lock(), threading.Event()

    def needs_the_lock(n):
        asked.set()
        with lock:
            return n

    with ThreadPoolExecutor(1) as other:
        with lock:
            blocked = other.submit(lambda: list(stream(needs_the_lock, range(64))))
            asked.wait()
            assert list(stream(abs, range(20))) == list(range(20))
        assert blocked.result() == list(range(64))


def test_two_threads_share_one_model(tmp_path):
    b = Builder()
    operands = [b.input("x", (1, 1024)), b.weight("w", 1024, 1024), -1]
    b.model(b.op("FULLY_CONNECTED", operands, "y", (1, 1024))).save(tmp_path / "m.tflite")
    m = tl.open(tmp_path / "m.tflite")
    turned = m.quantize("int8")["w"].T

    def use(n):
        m.quantize("int4/block32").save(path := tmp_path / f"{n}.tflite")
        return m.stats()["std"].tolist(), np.asarray(turned.tl.real()), path.read_bytes()

    alone = use(0)
    with ThreadPoolExecutor(2) as threads:
        for together in threads.map(use, range(1, 5)):
            np.testing.assert_equal(together, alone)


def test_tensors_of_any_size_keep_their_order():
    sizes = [1, 5, 1 << 23, 1 << 20, 1 << 20, 0, 1 << 22, 3]
    assert list(stream_sized(str, sizes, int)) == list(map(str, sizes))
