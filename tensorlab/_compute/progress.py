"""Long work: progress that anyone can watch or cancel, on any executor."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Generic, TypeVar

from tensorlab._compute.threads import map_ahead
from tensorlab._core.errors import ArgumentTypeError

T = TypeVar("T")
R = TypeVar("R")

Watcher = Callable[[str, int, int | None], None]
"""Hears a job's label, the steps done and their total. It cancels by raising KeyboardInterrupt."""

_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_LINES = 30.0
_TASKS_IN_FLIGHT = 64

_bar_in_use = threading.Lock()
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Send the progress of work in this block to `watcher`, and not to a bar."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def track(steps: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Pass `steps` through, showing a bar once they have taken a while."""
    total = len(steps) if total is None and isinstance(steps, Sized) else total
    if watcher := _watcher.get():
        watcher(label, 0, total)
        for done, step in enumerate(steps, 1):
            yield step
            watcher(label, done, total)
    else:
        yield from _with_bar(iter(steps), label, total)


def _with_bar(steps: Iterator[T], label: str, total: int | None) -> Iterator[T]:
    """Jobs nest, but only one shows a bar at a time, and quick ones cost nothing."""
    start = time.monotonic()
    for done, step in enumerate(steps, 1):
        yield step
        is_slow = time.monotonic() - start > _QUIET_SECONDS
        if is_slow and done != total and _bar_in_use.acquire(blocking=False):
            try:
                yield from _shown(steps, label, total, done)
            finally:
                _bar_in_use.release()


def _shown(steps: Iterator[T], label: str, total: int | None, done: int) -> Iterable[T]:
    from tqdm import tqdm

    if "ipykernel" in sys.modules:  # as text: a widget would be an error once the kernel is gone
        return tqdm(steps, label, total, leave=False, file=sys.stdout, initial=done)
    if sys.stderr is None:
        return steps
    if sys.stderr.isatty():
        return tqdm(steps, label, total, leave=False, initial=done)
    return _logged(steps, label, total, done)


def _logged(steps: Iterator[T], label: str, total: int | None, done: int) -> Iterator[T]:
    """A log keeps every redrawing of a bar, so it gets a plain line now and then."""
    last = time.monotonic()
    for count, step in enumerate(steps, done + 1):
        yield step
        if (now := time.monotonic()) - last >= _SECONDS_BETWEEN_LINES:
            print(f"{label}: {count}" + (f" of {total}" if total else ""), file=sys.stderr)
            last = now


def run_tasks(
    work: Callable[[T], R],
    tasks: Iterable[T],
    label: str,
    *,
    executor: Executor | None,
    total: int | None = None,
) -> Iterator[R]:
    """Results in order, computed here or on the user's executor, where both must pickle."""
    total = len(tasks) if total is None and isinstance(tasks, Sized) else total
    if executor is None:
        return track(map(work, tasks), label, total)
    if not isinstance(executor, Executor):
        raise ArgumentTypeError(
            f"executor must be a concurrent.futures executor, not {type(executor).__name__}; "
            "for Dask, pass client.get_executor()"
        )
    results = map_ahead(executor, partial(_on_sealed, work), map(_Sealed, tasks), _TASKS_IN_FLIGHT)
    return track((result.content for result in results), label, total)


class _Sealed(Generic[T]):
    """Dask takes plain containers apart, and named tuples may come back from it as bare ones."""

    def __init__(self, content: T) -> None:
        self.content = content


def _on_sealed(work: Callable[[T], R], task: _Sealed[T]) -> _Sealed[R]:
    return _Sealed(work(task.content))
