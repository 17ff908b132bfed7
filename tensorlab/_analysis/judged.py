"""Which of a model's outputs hold values whose error means something."""

from collections.abc import Sequence
from dataclasses import replace

from tensorlab._analysis.rankings import DETECTION
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.grids import is_encoded
from tensorlab._ops.entry import entry_of

_SAME_VALUES = ("QUANTIZE", "DEQUANTIZE", "CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def judged_outputs(graph: Graph, outputs: Sequence[Key]) -> list[Key]:
    """Those that hold real values, if there are any besides indices and counts."""
    numeric = [key for key in outputs if graph.tensor(key).dtype.is_numeric]
    if not numeric:
        raise UnsupportedError(
            f"{graph.name} has no numeric output to judge: cut it at one with extract()"
        )
    return [key for key in numeric if not holds_whole_numbers(graph, key)] or numeric


def before_the_choice(graph: Graph, signature: str | None) -> Graph:
    """A model that gives only what ARG_MAX or ARG_MIN picks, with the scores as outputs instead.

    The distance between two class numbers means nothing. Any other model is returned as it is.
    """
    entry = entry_of(graph, signature if graph.signatures else None)
    subgraph, scores = graph.subgraphs[entry.subgraph], dict[int, int]()
    for key in entry.outputs:
        forms, (maker, _) = _traced(graph, key)
        if maker not in ("ARG_MAX", "ARG_MIN"):
            return graph
        scores[key[1]] = subgraph.operators[subgraph.producers[forms[-1][1]]].input(0)
    signatures = tuple(
        replace(each, outputs=tuple((name, scores.get(i, i)) for name, i in each.outputs))
        if each.subgraph == entry.subgraph
        else each
        for each in graph.signatures
    )
    opened = replace(subgraph, outputs=tuple(scores[index] for index in subgraph.outputs))
    return replace(graph.with_subgraph(entry.subgraph, opened), signatures=signatures)


def holds_whole_numbers(graph: Graph, key: Key) -> bool:
    """Classes, indices or a count, which detectors often give as floats."""
    forms, maker = _traced(graph, key)
    return maker in ((DETECTION, 1), (DETECTION, 3)) or any(
        graph.tensor(form).dtype.kind in ("int", "bool") and not is_encoded(graph, form)
        for form in forms
    )


def origin(graph: Graph, key: Key) -> tuple[str, int]:
    """The operator that computes a tensor's values, and which of its outputs they are."""
    return _traced(graph, key)[1]


def _traced(graph: Graph, key: Key) -> tuple[list[Key], tuple[str, int]]:
    """A tensor in its earlier types and shapes, and its origin."""
    forms, subgraph = [key], graph.subgraphs[key[0]]
    for op in reversed(subgraph.operators):
        if forms[-1][1] in op.outputs:
            if op.type not in _SAME_VALUES or not subgraph.has(op.input(0)):
                return forms, (op.label, op.outputs.index(forms[-1][1]))
            forms.append((key[0], op.input(0)))
    return forms, ("", 0)
