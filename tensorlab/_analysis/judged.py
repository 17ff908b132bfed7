"""Which of a model's outputs hold values whose error means something."""

from collections.abc import Sequence

from tensorlab._analysis.rankings import DETECTION
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.grids import is_encoded

_SAME_VALUES = ("QUANTIZE", "DEQUANTIZE", "CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def judged_outputs(graph: Graph, outputs: Sequence[Key]) -> list[Key]:
    """Those that hold real values, if there are any besides indices and counts."""
    numeric = [key for key in outputs if graph.tensor(key).dtype.is_numeric]
    if not numeric:
        raise UnsupportedError(
            f"{graph.name} has no numeric output to judge: cut it at one with extract()"
        )
    return [key for key in numeric if not holds_whole_numbers(graph, key)] or numeric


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
