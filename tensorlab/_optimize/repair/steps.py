"""The record of what `optimize` tried, as it goes and as a table."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import pandas as pd

_COLUMNS: dict[str, Any] = {
    "step": str,
    "kept": bool,
    "sqnr": float,
    "nbytes": "int64",
    "seconds": float,
    "note": str,
}


class Step(NamedTuple):
    step: str
    kept: bool
    sqnr: float
    nbytes: int
    seconds: float
    note: str
    metric: tuple[str, float] | None = None
    """The name and value of a metric other than SQNR."""


_listener: ContextVar[Callable[[Step], object] | None] = ContextVar("listener", default=None)


@contextmanager
def watching_steps(listener: Callable[[Step], object]) -> Iterator[None]:
    """Tell `listener` of each step in this block. It cancels by raising KeyboardInterrupt."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def announce(step: Step) -> None:
    if listener := _listener.get():
        listener(step)


def step_table(steps: Sequence[Step]) -> pd.DataFrame:
    table = pd.DataFrame([step[:-1] for step in steps], columns=list(_COLUMNS)).astype(_COLUMNS)
    if metrics := [step.metric for step in steps if step.metric]:
        name = metrics[0][0]
        table.insert(3, "metric" if name in _COLUMNS else name, [value for _, value in metrics])
    return table
