"""Worker processes: started on first use, kept warm, and replaced when they die.

A call has a worker to itself. Another thread that calls meanwhile gets another worker, so that an
endless or fatal model holds up nobody else.
"""

import atexit
import contextlib
import importlib.util
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import uuid
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.errors import missing_extra
from tensorlab._formats.workers import scratch_errors, scratch_folder

_SCRIPT = Path(__file__).with_name("worker.py")
_PATIENCE = 0.1
"""Seconds to wait at a time: some kinds of interrupt are only noticed between waits."""


class InterpreterSpec(NamedTuple):
    """All that a worker needs to know in order to run a model."""

    path: str
    kernels: str
    threads: int
    single_use: bool
    """Whether each run needs a new interpreter, as the model has state that cannot be reset."""


class InterpreterError(Exception):
    """LiteRT raised an error, whose text this holds."""


class CrashError(Exception):
    """The worker died; this says how."""


def scratch_file(suffix: str) -> Path:
    """A new name in the folder that workers remove if this process is killed."""
    folder = scratch_folder() / "run"
    with scratch_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{uuid.uuid4().hex}{suffix}"


class Worker:
    """One process. Only the thread that holds `lock` may talk to it."""

    def __init__(self) -> None:
        if importlib.util.find_spec("ai_edge_litert") is None:
            raise missing_extra("ai-edge-litert", "run", "running a model")
        self.lock = threading.Lock()
        self.loaded: set[str] = set()
        self.unwanted: deque[str] = deque()
        self._exchange = scratch_file(".results")
        self._log = self._exchange.with_suffix(".log")
        with scratch_errors(self._exchange), self._log.open("wb") as log:
            self._exchange.touch()
            # Not `multiprocessing`, whose children Dask's workers may not have.
            self.process = subprocess.Popen(
                [sys.executable, "-P", _SCRIPT, self._exchange],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=_environment(),
                start_new_session=True,  # an interrupt of other work must not end an idle worker
            )
        self._replies: queue.SimpleQueue[tuple[bool, Any] | None] = queue.SimpleQueue()
        threading.Thread(target=self._listen, name="tensorlab-litert", daemon=True).start()

    @property
    def is_sound(self) -> bool:
        """A kernel can live for weeks, and lose its worker or its files to the system meanwhile."""
        return self.process.poll() is None and self._exchange.exists()

    def run(self, spec: InterpreterSpec, feeds: list[Array] | None) -> list[Array]:
        self.loaded.add(spec.path)
        try:
            self._send("run", tuple(spec), feeds)
            reply = self._receive()
        except BaseException:  # LiteRT ignores signals, and its late reply would mislead us
            self.kill()
            raise
        if reply is None:
            cause = self._cause_of_death()
            self.kill()
            raise CrashError(cause)
        succeeded, results = reply
        if not succeeded:
            raise InterpreterError(results)
        with scratch_errors(self._exchange), self._exchange.open("rb") as exchange:
            return [_fetch(exchange, *got) if isinstance(got, tuple) else got for got in results]

    def tidy(self) -> None:
        """Unload the unwanted models, unless a call is under way: its end will do that."""
        while self.unwanted and self.lock.acquire(blocking=False):
            try:
                while self.unwanted:
                    self._send("forget", self.unwanted.popleft())
            finally:
                self.lock.release()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(ValueError):
            _workers.remove(self)
        assert self.process.stdin
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        self._exchange.unlink(missing_ok=True)
        self._log.unlink(missing_ok=True)

    def _send(self, method: str, *arguments: object) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError, ValueError):  # a dead worker shows in the reply
            pickle.dump((method, arguments), self.process.stdin, pickle.HIGHEST_PROTOCOL)
            self.process.stdin.flush()

    def _receive(self) -> tuple[bool, Any] | None:
        while True:
            with contextlib.suppress(queue.Empty):
                return self._replies.get(timeout=_PATIENCE)

    def _listen(self) -> None:
        assert self.process.stdout
        try:
            with self.process.stdout as pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
                while True:
                    self._replies.put(pickle.load(pipe))
        finally:
            self._replies.put(None)

    def _cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=5)
        code = self.process.returncode or 0
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        lines = []
        with contextlib.suppress(OSError):
            lines = self._log.read_text(errors="replace").splitlines()
        last_words = [line for line in lines[-1:] if not line.startswith(("INFO", "WARNING"))]
        return ": ".join([str(cause), *last_words])


_workers: list[Worker] = []
_inherited: list[Worker] = []


def run(spec: InterpreterSpec, feeds: list[Array] | None) -> list[Array]:
    """The outputs of a model. With no feeds, only load it and check that it can run."""
    with _idle_worker(spec.path) as worker:
        return worker.run(spec, feeds)


def forget(path: str) -> None:
    """Free what the workers hold for a model. Safe in a finalizer: it waits for nothing."""
    for worker in list(_workers):
        if path in worker.loaded:
            worker.loaded.discard(path)
            worker.unwanted.append(path)
            worker.tidy()


@contextlib.contextmanager
def _idle_worker(path: str) -> Iterator[Worker]:
    """A worker for this thread alone: one that has the model loaded, if that is free."""
    for worker in sorted(_workers, key=lambda worker: path not in worker.loaded):
        if worker.lock.acquire(blocking=False):
            if worker.is_sound:
                break
            worker.kill()
    else:
        worker = Worker()
        worker.lock.acquire()
        _workers.append(worker)
    try:
        yield worker
    finally:
        worker.lock.release()
        worker.tidy()


def _fetch(exchange: IO[bytes], dtype: str, shape: tuple[int, ...]) -> Array:
    result = np.empty(shape, dtype)
    exchange.readinto(result)  # type: ignore[attr-defined]
    return result


def _environment() -> dict[str, str]:
    """Ours, with the folders that NumPy and LiteRT were found in, however they got on the path."""
    specs = map(importlib.util.find_spec, ("numpy", "ai_edge_litert"))
    folders = [str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin]
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    search_path = os.pathsep.join([*inherited, *dict.fromkeys(folders)])
    return os.environ | {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"}


@atexit.register
def _kill_all() -> None:
    for worker in list(_workers):
        worker.kill()


def _disown_all() -> None:
    """A forked child must neither use its parent's workers nor keep their pipes open."""
    with Path(os.devnull).open("wb") as nowhere:
        for worker in _workers:
            assert worker.process.stdin
            os.dup2(nowhere.fileno(), worker.process.stdin.fileno(), inheritable=False)
    _inherited.extend(_workers)  # closing a pipe here could wait on a thread that is gone
    _workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
