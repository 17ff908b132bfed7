"""Golden vectors: each integer layer of one run, with all that it takes to compute it again.

`layers` prepares an operator as a runtime does, and `replay` checks that against the runtime.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from numbers import Integral

import pandas as pd

from tensorlab._analysis.tables import printable, typed_frame
from tensorlab._analysis.vectors import layers
from tensorlab._analysis.vectors.replay import Replay, Values
from tensorlab._compute.progress import track
from tensorlab._core.data import TensorData
from tensorlab._core.errors import ArgumentError, UnsupportedError, check_choice, suggest, warn
from tensorlab._core.graph import Graph, Key, Tensor
from tensorlab._core.integer_layer import IntegerLayer
from tensorlab._core.keys import mention
from tensorlab._formats.files import PathLike
from tensorlab._formats.vectors import LeftOut, Style, write_vectors
from tensorlab._ops.entry import Entry, entry_of
from tensorlab._runtime.lowering import isolate
from tensorlab._runtime.session import ENGINES, Session
from tensorlab._targets import TARGETS, choose_target

__all__ = ["Style", "accumulator", "dump_vectors"]

_COLUMNS = {
    "operator": "int64",
    **dict.fromkeys(["type", "name", "file", "rounding", "note"], object),
}


def dump_vectors(
    graph: Graph,
    path: PathLike,
    inputs: object,
    operators: object,
    style: Style,
    rounding: str,
    target: str | None,
    signature: str | None,
) -> pd.DataFrame:
    check_choice("rounding", rounding, ("double", "single"))
    entry = entry_of(graph, signature)
    chosen = _chosen(entry, operators)
    if not any(tensor.dtype.name in ("int8", "int16") for tensor in _outputs(entry, chosen)):
        raise UnsupportedError(
            f"golden vectors are for int8 and int16 layers, and these of {graph.name} are not: "
            "make an integer model with quantize(activations='int8', data=...)"
        )
    kernels = TARGETS[choose_target(target, graph.target)].kernels or "reference"
    obstacle = ENGINES[kernels].find_obstacle(isolate(graph, entry.subgraph))
    if obstacle and obstacle.kind == "lacking":
        raise UnsupportedError(
            f"golden vectors come from a runtime, and none runs {graph.name}: {obstacle.reason}"
        )
    with Session(graph, "all", signature, kernels) as session:
        replay = Replay(entry, session.run(inputs), kernels)
    facts = {"model": graph.name, "subgraph": entry.subgraph, "kernels": kernels}
    found = track(_layers(replay, chosen, rounding), "Computing layers", len(chosen))
    rows = write_vectors(path, found, style, facts | {"rounding": rounding})
    frame = typed_frame(
        ([printable(c) if isinstance(c, str) else c for c in r] for r in rows), _COLUMNS
    )
    if left_out := Counter(frame["type"][frame["file"] == ""]):
        kinds = ", ".join(f"{count} {type}" for type, count in left_out.items())
        warn(f"no vectors were written for {kinds}: the table and the manifest say why")
    return frame


def _outputs(entry: Entry, chosen: Iterable[int]) -> Iterator[Tensor]:
    subgraph = entry.graph.subgraphs[entry.subgraph]
    written = (index for at in chosen for index in subgraph.operators[at].outputs)
    return (subgraph.tensors[index] for index in written if subgraph.has(index))


def _layers(replay: Replay, chosen: set[int], rounding: str) -> Iterator[IntegerLayer | LeftOut]:
    for index, layer in replay.layers(rounding, chosen):
        if isinstance(layer, str):
            name = next((tensor.name for tensor in _outputs(replay.entry, [index])), "")
            yield LeftOut(index, replay.operators[index].label, name, layer)
        elif layer.rounding in (None, rounding):
            yield layer
        else:
            note = f"this kernel does not use {rounding} rounding, but the rule {layer.rounding!r}"
            yield replace(layer, note=note)


def _chosen(entry: Entry, operators: object) -> set[int]:
    """Each is an operator's number, a type of operator, or the name of an operator's output."""
    subgraph = entry.graph.subgraphs[entry.subgraph]
    count, types = len(subgraph.operators), [op.label for op in subgraph.operators]
    if operators is None:
        return set(range(count))
    is_one = isinstance(operators, str) or not isinstance(operators, Iterable)
    chosen: set[int] = set()
    for given in [operators] if is_one else operators:  # type: ignore[attr-defined]
        if isinstance(given, Integral) and 0 <= int(given) < count:
            chosen.add(int(given))
        elif not isinstance(given, str):
            raise ArgumentError(f"the operators are numbered from 0 to {count - 1}, not {given!r}")
        elif given in types:
            chosen |= {at for at, type in enumerate(types) if type == given}
        elif given in entry.graph.keys_by_name or given in entry.output_names:
            chosen.add(_producer(entry, entry.resolve(given)))
        else:
            names = [*types, *(subgraph.tensors[index].name for index in subgraph.producers)]
            raise ArgumentError(
                f"no operator has the type or the output {given!r}.{suggest(given, names)}"
            )
    if not chosen:
        raise ArgumentError("operators is empty: leave it out to dump all of them")
    return chosen


def _producer(entry: Entry, key: Key) -> int:
    producers = entry.graph.subgraphs[entry.subgraph].producers
    if key[0] != entry.subgraph or key[1] not in producers:
        raise ArgumentError(
            f"no operator writes {mention(entry.graph, key)}: name a layer's output"
        )
    return producers[key[1]]


def accumulator(entry: Entry, key: Key, fetch: Callable[[list[Key]], Values]) -> TensorData:
    """The sums behind the tensor `key`. `fetch` gives activations of the run."""
    index, graph = _producer(entry, key), entry.graph
    op = graph.subgraphs[entry.subgraph].operators[index]
    subject = f"{mention(graph, key)} has no accumulator"
    if op.type not in layers.LINEAR:
        raise UnsupportedError(
            f"{subject}: it is written by {op.label}, not by {', '.join(layers.LINEAR)}"
        )
    keys = [(entry.subgraph, tensor) for tensor in (*op.inputs, key[1]) if tensor >= 0]
    values = fetch([key for key in keys if not graph.tensor(key).is_constant])
    try:
        return layers.accumulator(Replay(entry, values, "").run_of(index))
    except UnsupportedError as error:
        raise UnsupportedError(f"{subject}: {error}") from None
