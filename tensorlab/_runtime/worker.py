"""The program that hosts a runtime, which may abort or never return.

It is run as a script and imports only NumPy and that runtime, so that it starts fast. Requests
arrive on stdin as pickled `(method, arguments)`; a `run` gets a pickled `(succeeded, value)` in
reply. The value of a failure is its message, and how long the log was before the request.
"""

import contextlib
import ctypes
import os
import pickle
import queue
import shutil
import sys
import threading
from io import FileIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Layout = tuple[str, tuple[int, ...], int]
"""The type, shape and position of an array that waits in the exchange file."""

# The second resolver leaves out XNNPACK, which refuses some models that the plain kernels run and
# reports its failures under no operator's number.
_RESOLVERS = {
    "reference": ("BUILTIN_REF",),
    "optimized": ("AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"),
}
_ALIGNMENT = 64
_PIPE_BYTES = 1 << 12
"""Larger results go through a file, which takes a third of the time."""


class LiteRTModel:
    """A model file, and an interpreter that is ready to run it.

    With `single_use` each run gets a new one, as the model has state that cannot be reset.
    """

    def __init__(self, path: str, kernels: str, threads: int, single_use: bool) -> None:
        self._path = path
        self._resolvers = _RESOLVERS[kernels]
        self._threads = threads
        self._single_use = single_use
        self._interpreter: Any = None
        self._is_fresh = True

    def run(self, feeds: list[Array] | None, resume: bool) -> list[Array]:
        """Views of the outputs, valid until the next run. With no feeds, only get ready."""
        if resume:
            return self._invoke(feeds, resume)
        if self._interpreter and (self._is_fresh or not self._single_use):
            with contextlib.suppress(RuntimeError, ValueError):
                return self._invoke(feeds)
        for resolver in self._resolvers[:-1]:
            with contextlib.suppress(RuntimeError, ValueError):
                return self._start(resolver, feeds)
        try:
            return self._start(self._resolvers[-1], feeds)
        except Exception:
            self._interpreter = None
            raise

    def _start(self, resolver: str, feeds: list[Array] | None) -> list[Array]:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        self._interpreter = None  # never two copies of the packed weights
        # On Windows LiteRT cannot open every name, and the parent cannot delete what it has open.
        content = Path(self._path).read_bytes() if sys.platform == "win32" else None
        self._interpreter = Interpreter(
            None if content else self._path,
            content,
            num_threads=self._threads,
            experimental_op_resolver_type=OpResolverType[resolver],
        )
        inputs = self._interpreter.get_input_details()
        self._shapes = {tensor["index"]: tuple(tensor["shape"]) for tensor in inputs}
        self._inputs = [tensor["index"] for tensor in inputs]
        self._outputs = [
            (tensor["index"], np.dtype(tensor["dtype"]).kind in "SO")
            for tensor in self._interpreter.get_output_details()
        ]
        self._is_allocated, self._is_fresh = False, True
        return self._invoke(feeds)

    def _invoke(self, feeds: list[Array] | None, resume: bool = False) -> list[Array]:
        interpreter = self._interpreter
        given = dict(zip(self._inputs, feeds or [], strict=False))
        for index, feed in given.items():
            if feed.shape != self._shapes[index]:
                interpreter.resize_tensor_input(index, feed.shape)
                self._shapes[index], self._is_allocated = feed.shape, False
        if not self._is_allocated:
            interpreter.allocate_tensors()
            self._is_allocated = True
        if feeds is None:
            return []
        self._is_fresh = False
        if not resume:
            interpreter.reset_all_variables()
        for index, feed in given.items():
            interpreter.set_tensor(index, feed)
        interpreter.invoke()
        return [self._output(index, is_text) for index, is_text in self._outputs]

    def _output(self, index: int, is_text: bool) -> Array:
        found: Array
        try:
            found = (
                self._interpreter.get_tensor(index)
                if is_text
                else self._interpreter.tensor(index)()
            )
        except ValueError:  # LiteRT has no pointer to give for a tensor with no elements
            details = next(t for t in self._interpreter.get_output_details() if t["index"] == index)
            if details["shape"].all():
                raise
            found = np.empty(details["shape"], object if is_text else details["dtype"])
        return np.asarray(found)


class MicroModel:
    """The same for TFLite Micro, which prints the reasons for its errors."""

    def __init__(self, path: str, arena_bytes: int, single_use: bool) -> None:
        self._path = path
        self._arena_bytes = arena_bytes
        self._single_use = single_use
        self._interpreter: Any = None
        self._is_fresh = True

    def run(self, feeds: list[Array] | None, resume: bool) -> list[Array]:
        if self._single_use and not (resume or self._is_fresh):
            self._interpreter = None
        interpreter, self._interpreter = self._interpreter or self._start(), None
        if not resume:
            interpreter.reset()
        results = [] if feeds is None else self._invoke(interpreter, feeds)
        self._interpreter, self._is_fresh = interpreter, feeds is None
        return results

    def _start(self) -> Any:
        from tflite_micro import runtime

        content = Path(self._path).read_bytes()
        self._outputs = runtime.schema_fb.Model.GetRootAs(content).Subgraphs(0).OutputsLength()
        return runtime.Interpreter.from_bytes(content, arena_size=self._arena_bytes)

    def _invoke(self, interpreter: Any, feeds: list[Array]) -> list[Array]:
        for position, feed in enumerate(feeds):
            interpreter.set_input(feed, position)
        if status := interpreter.invoke():
            raise RuntimeError(f"the run stopped with status {status}")
        return [np.asarray(interpreter.get_output(position)) for position in range(self._outputs)]


_LOADERS = {"ai_edge_litert": LiteRTModel, "tflite_micro": MicroModel}


class Host:
    """The methods that the parent can call."""

    def __init__(self, runtime: str, exchange: FileIO) -> None:
        self._load = _LOADERS[runtime]
        self._exchange = exchange
        self._models: dict[str, LiteRTModel | MicroModel] = {}

    def run(
        self, path: str, options: dict[str, Any], runs: list[list[Array] | None], resume: bool
    ) -> list[list[Any]]:
        if path not in self._models:
            self._models[path] = self._load(path, **options)
        self._exchange.seek(0)
        model = self._models[path]
        return [[self._hand_over(result) for result in model.run(feeds, resume)] for feeds in runs]

    def forget(self, path: str) -> None:
        self._models.pop(path, None)
        self._exchange.truncate(0)

    def _hand_over(self, result: Array) -> Array | Layout:
        if result.dtype.kind not in "biufc" or result.nbytes <= _PIPE_BYTES:
            return result.copy()
        rest = result.data.cast("B")
        start = self._exchange.seek(-self._exchange.tell() % _ALIGNMENT, os.SEEK_CUR)
        try:
            while rest:
                rest = rest[self._exchange.write(rest) :]
        except OSError:  # the disk is full, and the pipe is only slower
            self._exchange.seek(start)
            return result.copy()
        return result.dtype.str, result.shape, start


def _listen(pipe: BinaryIO, requests: "queue.SimpleQueue[Any]", exchange: FileIO) -> None:
    """Pass requests on. The pipe ends when the parent does, and so do we, even in mid-run."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    except (EOFError, pickle.UnpicklingError):
        folder = Path(exchange.name).parent
        for descriptor in (1, 2, exchange.fileno()):  # Windows deletes no open file
            os.dup2(0, descriptor)
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            folder.parent.rmdir()
    finally:
        os._exit(0)


def _next(requests: "queue.SimpleQueue[Any]") -> Any:
    """In a lull, hand freed memory back to the system, which glibc does not do by itself."""
    with contextlib.suppress(queue.Empty):
        return requests.get(timeout=1)
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
    return requests.get()


def _forgo_core_dumps() -> None:
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def main(runtime: str, exchange: FileIO) -> None:
    pipe, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # On Windows, loading a library hangs for as long as another thread waits on standard input.
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(2, 1)  # what the runtime prints belongs in the log
    _forgo_core_dumps()
    host = Host(runtime, exchange)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, requests, exchange), daemon=True).start()
    while True:
        method, arguments = _next(requests)
        logged = os.fstat(2).st_size
        try:
            reply = True, getattr(host, method)(*arguments)
        except Exception as error:
            reply = False, (str(error) or type(error).__name__, logged)
        if method == "run":
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()


if __name__ == "__main__":
    main(sys.argv[1], FileIO(sys.argv[2], "r+"))
