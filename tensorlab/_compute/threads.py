"""Running cache-sized pieces of work across threads, in order and in bounded memory."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache
from itertools import chain, groupby, islice
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tensorlab._core.dtypes import Array

T = TypeVar("T")
R = TypeVar("R")

_PATIENCE_SECONDS = 0.05
# Large arrays start 16 bytes into a page, and AMD's Zen 3 copies a page's start there at a
# quarter of the speed.
_CACHE_LINE = 64
_SPLIT_FROM = 1 << 22

_local = threading.local()


@cache
def thread_count() -> int:
    """The cores that this process may use; beyond 16, memory is the limit."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, 16)


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:  # keyed, as threads do not survive a fork
    return ThreadPoolExecutor(
        thread_count(), "tensorlab", initializer=lambda: setattr(_local, "in_pool", True)
    )


def batched(items: Iterable[T], limit: int, cost: Callable[[T], int]) -> Iterator[list[T]]:
    """Consecutive groups, each closed once its items together cost `limit`."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        if (total := total + cost(item)) >= limit:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def share_of(total: int, least: int, most: int) -> int:
    """How much of a job to make one task: little enough that the threads finish together."""
    return max(least, min(most, total // (8 * thread_count())))


def stream(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, on the shared threads. Inside one of them, or for one item, it runs in place."""
    rest = iter(items)
    first = list(islice(rest, 2))
    if len(first) < 2 or getattr(_local, "in_pool", False):
        return map(work, chain(first, rest))
    return _on_pool(work, chain(first, rest))


def _on_pool(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """A piece that no thread picks up is done here, as they may all be waiting for the caller."""
    patience = _PATIENCE_SECONDS
    with closing(_submitted(_pool(os.getpid()), work, items, 4 * thread_count())) as tasks:
        for item, future in tasks:
            with suppress(TimeoutError):
                future.exception(patience)
            patience = 0 if future.cancel() else _PATIENCE_SECONDS
            yield work(item) if future.cancelled() else future.result()


def stream_sized(
    work: Callable[[T], R], items: Iterable[T], size: Callable[[T], int]
) -> Iterator[R]:
    """`stream` over tensors of `size` elements, for work that itself streams their pieces.

    A large one gets all threads. Others get a thread each, several at a time if they are small.
    """
    for is_large, run in groupby(items, lambda item: size(item) >= _SPLIT_FROM):
        if is_large:
            yield from map(work, run)
        else:
            batches = batched(run, _SPLIT_FROM // 4, size)
            yield from chain.from_iterable(stream(lambda batch: [*map(work, batch)], batches))


def map_ahead(
    executor: Executor, work: Callable[[T], R], items: Iterable[T], window: int
) -> Iterator[R]:
    """Results in order, with at most `window` items in flight. Stopping cancels the rest."""
    with closing(_submitted(executor, work, items, window)) as tasks:
        for _, future in tasks:
            while not future.done():  # on Windows, an interrupt is only noticed between waits
                with suppress(TimeoutError):
                    future.exception(_PATIENCE_SECONDS)
            yield future.result()


def _submitted(
    executor: Executor, work: Callable[[T], R], items: Iterable[T], window: int
) -> Generator[tuple[T, Future[R]], None, None]:
    pending: deque[tuple[T, Future[R]]] = deque()
    try:
        for item in items:
            pending.append((item, executor.submit(work, item)))
            if len(pending) >= window:
                yield pending[0]
                pending.popleft()
        while pending:
            yield pending[0]
            pending.popleft()
    finally:
        for _, future in pending:
            future.cancel()


def scratch(purpose: str, count: int, dtype: DTypeLike) -> Array:
    """This thread's reusable buffer for `purpose`, valid until it asks for that purpose again."""
    buffers: dict[str, Array] = _local.__dict__.setdefault("buffers", {})
    nbytes = count * np.dtype(dtype).itemsize
    if purpose not in buffers or buffers[purpose].size < nbytes:
        room = np.empty(nbytes + _CACHE_LINE, np.uint8)
        buffers[purpose] = room[-room.ctypes.data % _CACHE_LINE :]
    return buffers[purpose][:nbytes].view(dtype)
