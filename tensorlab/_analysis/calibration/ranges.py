"""Checking the ranges that users hand back, perhaps after editing them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tensorlab._analysis.calibration.state import state_end
from tensorlab._core.dtypes import FLOAT32
from tensorlab._core.errors import ArgumentError, ArgumentTypeError
from tensorlab._core.graph import Graph, Key
from tensorlab._core.keys import mention, resolve
from tensorlab._passes.context import Range

_LARGEST = float(np.finfo(np.float32).max)


def read_ranges(graph: Graph, ranges: object) -> dict[Key, Range]:
    """Check a table, or a dict from keys to `(min, max)`, against the model."""
    if isinstance(ranges, pd.DataFrame):
        entries = list(_rows(graph, ranges))
    elif isinstance(ranges, Mapping):
        entries = [(resolve(graph, key), ends, False) for key, ends in ranges.items()]
    else:
        raise ArgumentTypeError(
            "ranges must be the table from calibrate() or a dict of (min, max), "
            f"not {type(ranges).__name__}"
        )
    found: dict[Key, Range] = {}
    for key, ends, infinite in entries:
        if key in found:
            raise ArgumentError(f"ranges has {mention(graph, key)} twice: keep one of the two")
        found[key] = Range(*_checked_ends(graph, key, ends), infinite)
    return found


def read_state(graph: Graph, ranges: object) -> list[tuple[Key, int]]:
    """Each input that a table's `feeds` column names, with the position of the row's output."""
    if not isinstance(ranges, pd.DataFrame) or "feeds" not in ranges:
        return []
    rows = ranges.reset_index(drop=not any(ranges.index.names)).to_dict("records")
    feeding = (row for row in rows if isinstance(row["feeds"], str) and row["feeds"])
    return [state_end(graph, _key_of(graph, row), row["feeds"]) for row in feeding]


def _rows(graph: Graph, frame: pd.DataFrame) -> Iterator[tuple[Key, Any, bool]]:
    frame = frame.reset_index(drop=not any(frame.index.names))
    if not ({"min", "max"} <= set(frame) and {"id", "name"} & set(frame)):
        raise ArgumentError(
            f"ranges needs the columns min, max and either id or name; it has {list(frame)}"
        )
    for row in frame.to_dict("records"):
        yield _key_of(graph, row), (row["min"], row["max"]), row.get("infinite") in (True, 1)


def _key_of(graph: Graph, row: Mapping[Any, Any]) -> Key:
    name, place = row.get("name"), (row.get("subgraph", 0), row.get("id"))
    if any(pd.isna(part) for part in place):
        return resolve(graph, str(name))
    # A row added by name leaves gaps in the other columns, which turns them into floats.
    key = resolve(graph, tuple(int(n) if isinstance(n, float) and n % 1 == 0 else n for n in place))
    # Exports put a quote before a name that a spreadsheet would take for a formula.
    spellings = (name, name.strip(), name.removeprefix("'")) if isinstance(name, str) else ()
    if spellings and graph.tensor(key).name not in spellings:
        raise ArgumentError(
            f"ranges calls {mention(graph, key)} {name!r}, so it was made for another model: "
            "calibrate this one, or drop the id column to match by name"
        )
    return key


def _checked_ends(graph: Graph, key: Key, ends: Any) -> tuple[float, float]:
    tensor = graph.tensor(key)
    if tensor.is_constant or tensor.dtype != FLOAT32:
        raise ArgumentError(
            f"{mention(graph, key)} is not a float32 activation: take it out of ranges"
        )
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        low = high = np.nan
    if not -_LARGEST <= low <= high <= _LARGEST:
        raise ArgumentError(
            f"the range of {mention(graph, key)} is {ends!r}: "
            "give two finite numbers, with min no greater than max"
        )
    return float(np.float32(low)), float(np.float32(high))
