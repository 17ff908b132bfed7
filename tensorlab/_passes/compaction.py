"""Leaving out of a file the tensors that edits have emptied.

In memory they stay, so that ids hold between a model and those made from it. In the file the last
tensors move into their places, which changes the fewest ids.
"""

from dataclasses import replace

from tensorlab._core.extraction import renumbered
from tensorlab._core.graph import Graph
from tensorlab._formats.rescalings import ENTRY, rescalings_of, with_rescalings
from tensorlab._formats.scales import block_tables

_PLAN_BY_ID = "OfflineMemoryAllocation"


def emptied_tensors(graph: Graph, number: int) -> set[int]:
    """Those that saving leaves out. A file that was not edited is saved as it is."""
    if graph.source is not None or any(entry.name == _PLAN_BY_ID for entry in graph.metadata):
        return set()
    subgraph = graph.subgraphs[number]
    empty = {i for i, t in enumerate(subgraph.tensors) if t.shape == (0,) and t.data is None}
    return empty and empty.difference(
        subgraph.inputs,
        subgraph.outputs,
        *(op.inputs + op.outputs + (op.intermediates or ()) for op in subgraph.operators),
        *map(block_tables, subgraph.tensors),
        *(dict(s.inputs + s.outputs).values() for s in graph.signatures if s.subgraph == number),
    )


def compact(graph: Graph) -> Graph:
    for number in range(len(graph.subgraphs)):
        if holes := emptied_tensors(graph, number):
            graph = _filled(graph, number, holes)
    return graph


def _filled(graph: Graph, number: int, holes: set[int]) -> Graph:
    whole = graph.subgraphs[number]
    count = len(whole.tensors) - len(holes)
    last = (index for index in range(count, len(whole.tensors)) if index not in holes)
    order = [next(last) if index in holes else index for index in range(count)]
    new = {old: at for at, old in enumerate(order)}

    def moved(ports: tuple[tuple[str, int], ...]) -> tuple[tuple[str, int], ...]:
        return tuple((name, new.get(index, index)) for name, index in ports)

    signatures = tuple(
        replace(s, inputs=moved(s.inputs), outputs=moved(s.outputs)) if s.subgraph == number else s
        for s in graph.signatures
    )
    result = replace(graph.with_subgraph(number, renumbered(whole, order)), signatures=signatures)
    if all(entry.name != ENTRY for entry in graph.metadata):
        return result
    found = rescalings_of(graph)
    rescalings = {(n, new[i] if n == number else i): each for (n, i), each in found.items()}
    return with_rescalings(result, rescalings)
