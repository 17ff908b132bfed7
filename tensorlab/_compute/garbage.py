"""Keeping Python's garbage collector out of work that builds many records."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For a block, or as a decorator. It must not run users' code, or leave arrays in cycles.

    The collector walks every object of the process again and again while a graph grows, and finds
    nothing, as records have no cycles. Only the pause that switched it off switches it on again.
    """
    was_enabled = gc.isenabled()
    try:
        if was_enabled:
            gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()
