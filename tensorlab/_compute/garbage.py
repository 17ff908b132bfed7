"""Keeping Python's garbage collector out of work that builds many records."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_is_paused = False


@contextmanager
def collector_paused() -> Iterator[None]:
    """For a block, or as a decorator. It must not run users' code, or leave arrays in cycles.

    The collector walks every object of the process again and again while a graph grows, and finds
    nothing, as records have no cycles. Only the pause that switched it off switches it on again.
    """
    global _is_paused
    was_enabled = gc.isenabled()
    try:
        if was_enabled:
            _is_paused = True
            gc.disable()
        yield
    finally:
        if was_enabled:
            _resume()


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


if hasattr(os, "register_at_fork"):  # an executor's worker may start during a pause
    os.register_at_fork(after_in_child=_resume)
