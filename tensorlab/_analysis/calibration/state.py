"""What calibration has to say about a model's state."""

import re
from collections.abc import Sequence

import pandas as pd

from tensorlab._core.errors import ArgumentError, warn
from tensorlab._core.graph import Graph, Key, Operator, Subgraph
from tensorlab._core.keys import mention
from tensorlab._ops.entry import Entry
from tensorlab._runtime.frames import Sample, frame_of, input_ends, output_ends, state_positions

_ADVICE = "If it runs frame by frame, pass data=tl.stream(frames"
_STATE_NAME = "state(?!ful|s)"
"""A transformer's `hidden_states` are no state, nor is all that TensorFlow calls stateful."""


def with_feeds(table: pd.DataFrame, entry: Entry, sample: Sample) -> pd.DataFrame:
    """For a stream with state, a column in which each such output names the input that it feeds."""
    feeds = {
        entry.outputs[given][1]: entry.graph.tensor(entry.inputs[fed]).name
        for fed, given in state_positions(entry, sample)
    }
    return table.assign(feeds=[feeds.get(index, "") for index in table["id"]]) if feeds else table


def state_end(graph: Graph, output: Key, fed: str) -> tuple[Key, int]:
    """A cell of that column as the input, and the position of the output."""
    subgraph = graph.subgraphs[output[0]]
    inputs = [index for index in subgraph.inputs if subgraph.tensors[index].name == fed]
    if not inputs or output[1] not in subgraph.outputs:
        raise ArgumentError(
            f"ranges says that {mention(graph, output)} feeds {fed!r}, but only an output can "
            "feed, and only an input be fed: empty that cell"
        )
    return (output[0], inputs[0]), subgraph.outputs.index(output[1])


def warn_of_unseen_state(entry: Entry, sample: Sample, blank: Sequence[Key]) -> bool:
    """`blank` are the inputs that held only zeros. Says whether the warning explains those."""
    graph, frame = entry.graph, frame_of(sample)
    if frame is None and any(_has_lasting_state(subgraph) for subgraph in graph.subgraphs):
        warn(
            f"{graph.name} keeps state in variables, but each sample was run from a fresh state, "
            f"so the ranges miss what later frames hold. {_ADVICE})"
        )
    if (frame and frame.links) or not (pairs := _likely_state(entry, blank)):
        return False
    warn(
        f"{graph.name} seems to pass its state from an output to an input, but nothing fed it "
        f"back, so the two get different ranges. {_ADVICE}, state={pairs})"
    )
    return len(pairs) >= len(blank)


def _has_lasting_state(subgraph: Subgraph) -> bool:
    """A layer that is given a whole sequence fills its state within one run."""
    types = {op.type for op in subgraph.operators}
    return {"READ_VARIABLE", "ASSIGN_VARIABLE"} <= types or any(
        any(subgraph.has(i) and subgraph.tensors[i].is_variable for i in op.inputs)
        and _steps(subgraph, op) == 1
        for op in subgraph.operators
    )


def _steps(subgraph: Subgraph, op: Operator) -> int:
    shape = subgraph.tensors[op.inputs[0]].shape
    return (
        shape[0 if op.option("time_major") else 1]
        if "SEQUENCE" in op.type and len(shape) > 2
        else 1
    )


def _likely_state(entry: Entry, blank: Sequence[Key]) -> dict[str, str]:
    """Inputs that are zero or are called state, each with an output of the same shape."""
    graph, found = entry.graph, dict[str, str]()
    for key, fed in zip(entry.inputs, input_ends(entry), strict=True):
        if key in blank or re.search(_STATE_NAME, fed.names[0].lower()):
            outputs = zip(entry.outputs, output_ends(entry), strict=True)
            fitting = [
                end.names[0]
                for output, end in outputs
                if graph.tensor(output).shape == graph.tensor(key).shape
                and end.names[0] not in found.values()
            ]
            if fitting:
                found[fed.names[0]] = next((n for n in fitting if "state" in n.lower()), fitting[0])
    return found if len(found) < len(entry.inputs) else {}
