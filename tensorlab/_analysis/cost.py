"""What a model costs on a device: arithmetic, memory, and where each operator runs."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import pandas as pd

from tensorlab._analysis.tables import printable, typed_frame
from tensorlab._compute.garbage import collector_paused
from tensorlab._core.dtypes import Format
from tensorlab._core.errors import FormatError, UnsupportedError, collecting_warnings, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.flatbuffer.writer import saved_size
from tensorlab._formats.scales import block_tables
from tensorlab._ops.inference import final_uses
from tensorlab._ops.lifetimes import Timeline
from tensorlab._ops.macs import macs_of
from tensorlab._passes.saving import fit_for
from tensorlab._passes.shape_inference import ShapeConflict, entries
from tensorlab._passes.static_shapes import at_declared_sizes
from tensorlab._runtime.placement import placed_operators
from tensorlab._targets import TARGETS, Target, choose_target
from tensorlab._targets.arena import arena_bytes

_COLUMNS = {
    "subgraph": "int64", "id": "int64", "type": str, "macs": "int64", "weight_bytes": "int64",
    "live_bytes": "int64", "runs_on": str, "reason": str,
}  # fmt: skip
_LARGEST = (1 << 63) - 1


class Holding(NamedTuple):
    """A constant, and the first operator that puts it to work."""

    key: Key
    owner: Key
    """The constant itself, or the one whose block parameters it holds."""
    operator: int | None


@collector_paused()
def cost(graph: Graph, target: str | None = None) -> pd.DataFrame:
    chosen = TARGETS[choose_target(target, graph.target)]
    sized = _sized(graph)
    live, weights = live_bytes(sized), Counter[tuple[int, int | None]]()
    for key, _, at in holdings(graph):
        weights[key[0], at] += graph.tensor(key).nbytes
    rows = []
    for number, at, place in placed_operators(graph, chosen):
        subgraph = sized.subgraphs[number]
        op = subgraph.operators[at]
        macs = macs_of(op, subgraph.tensors, inserts_zeros=place.runs_on == "npu")
        sizes = (min(max(n, 0), _LARGEST) for n in (macs, weights[number, at], live[number, at]))
        reason = f"silently wrong: {place.reason}" if place.is_wrong else place.reason
        rows.append((number, at, printable(op.label), *sizes, place.runs_on, printable(reason)))
    table = typed_frame(rows, _COLUMNS)
    table.attrs = {
        "macs": sum(table["macs"].tolist()),
        "file_bytes": _file_bytes(graph, chosen),
        "peak_bytes": max(live.values(), default=0),
        "arena_bytes": arena_bytes(_as_saved(graph, "tflite")),
        "target": chosen.name,
    }
    return table


def live_bytes(graph: Graph) -> dict[Key, int]:
    """By subgraph and operator. A subgraph that is called also counts what its caller holds."""
    found: dict[Key, int] = {}
    numbers = range(len(graph.subgraphs))
    for number in [*filter(numbers.__contains__, entries(graph)), *numbers]:
        if (number, 0) not in found:
            found = Timeline(graph, number).live_bytes() | found
    return found


def holdings(graph: Graph) -> Iterator[Holding]:
    """Each buffer once. An operator that only decodes a weight passes it on to its layer."""
    owners = {(key[0], i): key for key, tensor in graph.constants() for i in block_tables(tensor)}
    seen: set[int] = set()
    for key, tensor in graph.constants():
        if id(tensor.data) not in seen:
            seen.add(id(tensor.data))
            owner = owners.get(key, key)
            use = min(final_uses(graph.subgraphs[key[0]], owner[1]), default=None)
            yield Holding(key, owner, None if use is None else use.operator)


def _sized(graph: Graph) -> Graph:
    """A dynamic batch is 1 on a device. Any other dynamic size is a guess that needs saying."""
    main = graph.subgraphs[0]
    for tensor in (main.tensors[index] for index in main.inputs if main.has(index)):
        if -1 in (tensor.shape_signature or tensor.shape)[1:]:
            warn(
                f"the size of {tensor.name!r} is dynamic, so the cost is for {tensor.shape}, as "
                "the file declares it: choose another with with_shapes"
            )
    with suppress(ShapeConflict, FormatError):  # lint says what is wrong
        return at_declared_sizes(graph)
    return graph


def _as_saved(graph: Graph, format: Format) -> Graph:
    if graph.source is not None and format == graph.format:
        return graph
    with collecting_warnings():  # saving will give them
        return fit_for(graph, format)


def _file_bytes(graph: Graph, target: Target) -> int | None:
    """None if no file of the target's format can hold the model."""
    if graph.source is not None and target.format == graph.format:
        return graph.source.nbytes
    with suppress(UnsupportedError, FormatError):
        return saved_size(_as_saved(graph, target.format), target.format)
    return None
