"""Worker processes: started on first use, kept warm, and replaced when they die.

A call has a worker to itself. Another thread that calls meanwhile gets another worker, so that an
endless or fatal model holds up nobody else.
"""

import atexit
import contextlib
import importlib.util
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import uuid
from collections import deque
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.errors import missing_extra
from tensorlab._formats.workers import scratch_errors, scratch_folder, stop_if_abandoned

_SCRIPT = Path(__file__).with_name("worker.py")
_FEW_RESULTS = 16
_PATIENCE = 0.1
"""Seconds to wait at a time: some kinds of interrupt are only noticed between waits."""

# An interrupt of other work must not end an idle worker.
if sys.platform == "win32":
    _APART = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
else:
    _APART: dict[str, Any] = {"start_new_session": True}

Runs = list[list[Array] | None]
"""The inputs of each run. With None, the model is only loaded and checked."""


class Runtime(NamedTuple):
    """A library that workers host. Each has its own, as a bad kernel can overwrite any memory."""

    title: str
    module: str
    extra: str
    purpose: str
    """What needs the extra, for the message that asks for it."""

    def check_installed(self) -> None:
        if importlib.util.find_spec(self.module) is None:
            raise missing_extra(self.module.replace("_", "-"), self.extra, self.purpose)


class InterpreterSpec(NamedTuple):
    """All that a worker needs to know in order to run a model."""

    runtime: Runtime
    path: str
    options: dict[str, object]


class InterpreterError(Exception):
    """The runtime raised `message`, after it had `printed` something."""

    def __init__(self, message: str, printed: str) -> None:
        self.message, self.printed = message, printed


class CrashError(Exception):
    """The worker died; this says how."""


def scratch_file(suffix: str) -> Path:
    """A new name in the folder that workers remove if this process is killed."""
    folder = scratch_folder() / "run"
    with scratch_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{uuid.uuid4().hex}{suffix}"


def remove_scratch_file(path: Path) -> None:
    """Windows refuses while any program has it open. It then goes at exit, with its folder."""
    with contextlib.suppress(OSError):
        path.unlink()


class Worker:
    """One process. Only the thread that holds `lock` may talk to it."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.lock = threading.Lock()
        self.loaded: set[str] = set()
        self.unwanted: deque[str] = deque()
        self._exchange = scratch_file(".results")
        self._log = self._exchange.with_suffix(".log")
        with scratch_errors(self._exchange), self._log.open("wb") as log:
            self._exchange.touch()
            # Not `multiprocessing`, whose children Dask's workers may not have.
            self.process = subprocess.Popen(
                [sys.executable, "-P", _SCRIPT, runtime.module, self._exchange],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._exchange.anchor,  # Windows deletes no folder that a process works in
                env=_environment(runtime),
                **_APART,
            )
        self._replies: queue.SimpleQueue[tuple[bool, Any] | None] = queue.SimpleQueue()
        threading.Thread(target=self._listen, name="tensorlab-worker", daemon=True).start()

    @property
    def is_sound(self) -> bool:
        """A kernel can live for weeks, and lose its worker or its files to the system meanwhile."""
        return self.process.poll() is None and self._exchange.exists()

    def run(self, spec: InterpreterSpec, runs: Runs, resume: bool) -> list[list[Array]]:
        self.loaded.add(spec.path)
        _latest[spec.path] = self
        try:
            self._send("run", spec.path, spec.options, runs, resume)
            reply = self._receive()
        except BaseException:  # runtimes ignore signals, and a late reply would mislead us
            self.kill()
            raise
        if reply is None:
            cause = self._cause_of_death()
            self.kill()
            raise CrashError(cause)
        succeeded, results = reply
        if not succeeded:
            message, log_position = results
            raise InterpreterError(message, self._printed(log_position))
        with scratch_errors(self._exchange), self._exchange.open("rb") as exchange:
            return [_fetch(exchange, outputs) for outputs in results]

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
        remove_scratch_file(self._exchange)
        remove_scratch_file(self._log)

    def _send(self, method: str, *arguments: object) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError, ValueError):  # a dead worker shows in the reply
            pickle.dump((method, arguments), self.process.stdin, pickle.HIGHEST_PROTOCOL)
            self.process.stdin.flush()

    def _receive(self) -> tuple[bool, Any] | None:
        while True:
            stop_if_abandoned()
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

    def _printed(self, since: int = 0) -> str:
        with contextlib.suppress(OSError):
            return self._log.read_bytes()[since:].decode(errors="replace")
        return ""

    def _cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=5)
        code = self.process.returncode or 0
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        lines = self._printed().splitlines()
        last_words = [line for line in lines[-1:] if not line.startswith(("INFO", "WARNING"))]
        return ": ".join([str(cause), *last_words])


_workers: list[Worker] = []
_inherited: list[Worker] = []
_latest: dict[str, Worker] = {}
"""The worker that ran each model last, and so has the values of its variables."""


def run(spec: InterpreterSpec, runs: Runs, resume: bool = False) -> list[list[Array]]:
    """The outputs of each run. With `resume`, variables keep their values from the run before."""
    worker = _worker_with_state(spec.path) if resume else _idle_worker(spec)
    try:
        return worker.run(spec, runs, resume)
    finally:
        worker.lock.release()
        worker.tidy()


def forget(path: str) -> None:
    """Free what the workers hold for a model. Safe in a finalizer: it waits for nothing."""
    _latest.pop(path, None)
    for worker in list(_workers):
        if path in worker.loaded:
            worker.loaded.discard(path)
            worker.unwanted.append(path)
            worker.tidy()


def _worker_with_state(path: str) -> Worker:
    """The worker that ran the model last, locked for this thread."""
    if (worker := _latest.get(path)) is None or worker not in _workers:
        raise CrashError("the process that held its state has ended")
    worker.lock.acquire()
    return worker


def _idle_worker(spec: InterpreterSpec) -> Worker:
    """A worker that is locked for this thread: one that has the model loaded, if that is free."""
    for worker in sorted(_workers, key=lambda worker: spec.path not in worker.loaded):
        if worker.runtime == spec.runtime and worker.lock.acquire(blocking=False):
            if worker.is_sound:
                break
            worker.kill()
    else:
        worker = Worker(spec.runtime)
        worker.lock.acquire()
        _workers.append(worker)
        # Now, so that at exit workers end before the folder goes in which they have files open.
        atexit.unregister(_kill_all)
        atexit.register(_kill_all)
    return worker


def _fetch(exchange: IO[bytes], outputs: list[Any]) -> list[Array]:
    """One run's results. Many share one block of memory, which takes far fewer page faults."""
    waiting = [at for at, got in enumerate(outputs) if isinstance(got, tuple)]
    for group in [waiting] if len(waiting) > _FEW_RESULTS else ([at] for at in waiting):
        start, (dtype, shape, last) = outputs[group[0]][2], outputs[group[-1]]
        block = np.empty(last - start + np.dtype(dtype).itemsize * math.prod(shape), np.uint8)
        exchange.seek(start)
        exchange.readinto(block)  # type: ignore[attr-defined]
        for at in group:
            dtype, shape, position = outputs[at]
            outputs[at] = np.ndarray(shape, dtype, block, position - start)
    return outputs


def _environment(runtime: Runtime) -> dict[str, str]:
    """Ours, with the folders that NumPy and the runtime were found in, however that was."""
    specs = map(importlib.util.find_spec, ("numpy", runtime.module))
    folders = [str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin]
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    search_path = os.pathsep.join([*inherited, *dict.fromkeys(folders)])
    return os.environ | {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"}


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
