"""The few sessions that were used last, so that running a model again costs only the run."""

import threading
import weakref
from collections.abc import Hashable

from tensorlab._core.graph import Graph
from tensorlab._ops.entry import Keep
from tensorlab._runtime.session import Session, check_kernels

MAX_SESSIONS = 6
MAX_BYTES = 2 << 30
"""Of weights, in all sessions but the newest."""

_sessions: dict[tuple[int, Hashable], Session] = {}
_watched: set[int] = set()
_lock = threading.RLock()  # a finalizer can start in a thread that holds it


def prepared(
    owner: object, graph: Graph, keep: Keep, signature: str | None, kernels: str | None
) -> Session:
    """A session that is kept for `owner` until that is dropped, or newer ones push it out.

    Nothing closes it: a session frees its resources once no thread is using it.
    """
    check_kernels(kernels)
    request = keep if keep is None or keep == "all" else tuple(keep)
    key = (id(owner), (request, signature, kernels))
    with _lock:
        if session := _sessions.pop(key, None):
            _sessions[key] = session
            return session
    session = Session(graph, keep, signature, kernels)
    with _lock:
        if id(owner) not in _watched:
            _watched.add(id(owner))
            weakref.finalize(owner, _drop, id(owner))
        _sessions[key] = session
        _evict()
    return session


def _evict() -> None:
    total = 0
    for age, (key, session) in enumerate(reversed(_sessions.copy().items())):
        total += session.engine.nbytes if age else 0
        if age >= MAX_SESSIONS or total > MAX_BYTES:
            _sessions.pop(key, None)


def _drop(owner: int) -> None:
    with _lock:
        _watched.discard(owner)
        for key in _sessions.copy():
            if key[0] == owner:
                _sessions.pop(key, None)
