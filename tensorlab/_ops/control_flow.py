"""Where a tensor that is handed to IF or WHILE is put to work."""

from collections.abc import Iterator
from typing import NamedTuple

from tensorlab._core.extraction import callees
from tensorlab._core.graph import Graph, Key, Operator
from tensorlab._ops.unpacking import unpacking_of


class Reading(NamedTuple):
    subgraph: int
    op: Operator
    position: int


def readings_within(graph: Graph, op: Operator, position: int) -> Iterator[Reading]:
    """The operators that read an operand in the subgraphs that `op` calls, at any depth."""
    keys = _parameters(graph, op, position)
    for number, index in keys:  # grows as calls are found
        subgraph = graph.subgraphs[number]
        for at, place in unpacking_of(subgraph, index).uses:
            reader = subgraph.operators[at]
            keys += [key for key in _parameters(graph, reader, place) if key not in keys]
            yield Reading(number, reader, place)


def _parameters(graph: Graph, op: Operator, position: int) -> list[Key]:
    """The inputs of the called subgraphs that hold an operand's values throughout."""
    if op.type not in ("IF", "WHILE"):
        return []
    position -= op.type == "IF"  # its first operand is the condition
    called = {n: graph.subgraphs[n] for n in callees(op) if 0 <= n < len(graph.subgraphs)}
    if not all(0 <= position < len(subgraph.inputs) for subgraph in called.values()):
        return []
    body = called.get(op.option("body_subgraph_index", -1))
    if body and body.outputs[position : position + 1] != (body.inputs[position],):
        return []  # only the first value of something that the loop changes
    return [(n, s.inputs[position]) for n, s in called.items() if s.has(s.inputs[position])]
