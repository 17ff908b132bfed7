"""Compiling loops with numba.

Importing numba is slow, so modules of loops (`*_loops.py`) are imported inside the functions that
first need them.
"""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")


def kernel(*, fastmath: frozenset[str] = frozenset()) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Compile a loop on its first call, free of the GIL, and cache it on disk where possible.

    `fastmath` lists LLVM's flags. Never pass `nnan` or `ninf` where such values can occur.
    """
    options = {"nogil": True, "fastmath": set(fastmath) or False, "error_model": "numpy"}

    def decorate(loop: Callable[P, R]) -> Callable[P, R]:
        uncached = numba.njit(**options)(loop)
        try:
            current = numba.njit(cache=True, **options)(loop)
        except RuntimeError:  # no writable place for a cache
            current = uncached

        @functools.wraps(loop)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            nonlocal current
            try:
                return cast(R, current(*args, **kwargs))
            except Exception:  # a damaged or full cache raises almost anything; a real fault recurs
                failed, current = current, uncached
            result = cast(R, uncached(*args, **kwargs))
            if failed is not uncached:
                with suppress(OSError):
                    failed.recompile()  # empties the cache, so that the next process can fill it
            return result

        return call

    return decorate


def inline(helper: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that kernels call. It must live in their file, or their cache goes stale."""
    return cast(Callable[P, R], numba.njit(inline="always", error_model="numpy")(helper))
