"""What went wrong in a runtime, told in terms of the user's own model."""

import re
import textwrap

import numpy as np

from tensorlab._core.errors import RunError
from tensorlab._core.graph import Graph, Operator
from tensorlab._ops.operators import rule_of

_NODE = re.compile(r"Node number (\d+) \(.*?\) failed to (?:prepare|invoke)\.?")
_MISSING = re.compile(r"builtin opcode '(\w+)' version '(\d+)'|unresolved custom op: ([^\s.]+)")
_SOURCE_FOLDER = re.compile(r"\S*/(?=\w+\.(?:cc|h):)")
_GIST_LENGTH = 240


def cannot_run(graph: Graph, number: int, at: int, cause: str) -> RunError:
    """The error for operator `at` of subgraph `number`."""
    subgraph = graph.subgraphs[number]
    op = subgraph.operators[at]
    where = f" in subgraph {number}" if number else ""
    writes = [subgraph.tensors[index].name for index in op.outputs if subgraph.has(index)]
    result = f", which writes {writes[0]!r}," if writes else ""
    return RunError(
        f"{graph.name}: operator {at} ({op.label}){where}{result} cannot run: {cause}. "
        "Cut out the part before or after it with extract(inputs, outputs), and run that"
    )


def gist(message: str) -> str:
    """The runtime's own words, on one line."""
    plain = _SOURCE_FOLDER.sub("", _NODE.sub(" ", message))
    return textwrap.shorten(plain, _GIST_LENGTH, placeholder=" (and more)").rstrip(".") or "failed"


def refused(graph: Graph, number: int, lowered: Graph, message: str, kernels: str) -> RunError:
    """The error for LiteRT's `message` about `lowered`, made from subgraph `number`."""
    operators = lowered.subgraphs[0].operators
    nodes = [int(node) for node in _NODE.findall(message)]  # the last is the outermost
    culprit = operators[nodes[-1]] if nodes and nodes[-1] < len(operators) else None
    cause = f"LiteRT says: {gist(message)}"
    if missing := _MISSING.search(message):
        culprit = next((op for op in operators if _is_meant(op, missing)), culprit)
        cause = f"LiteRT has no kernel for {missing[3] or f'{missing[1]} version {missing[2]}'}"
        if kernels == "reference" and missing[1]:
            cause += " among the reference ones, so try kernels='optimized'"
    elif "Select TensorFlow op" in message:
        cause = "it needs TensorFlow, which LiteRT does not include"
    if culprit is None or culprit.origin is None:
        return RunError(f"{graph.name} cannot run: {cause}. lint() may show the fault")
    return cannot_run(graph, number, culprit.origin, cause)


def _is_meant(op: Operator, missing: re.Match[str]) -> bool:
    if missing[3]:
        return op.custom_code == missing[3]
    return (op.type, op.version) == (missing[1], int(missing[2]))


def crashed(graph: Graph, number: int, cause: str, runtime: str) -> RunError:
    """The error for a dead worker, with the likeliest reason that the file shows."""
    suspicion = _suspect(graph, number) or "lint() may show the fault"
    return RunError(
        f"{runtime} crashed on {graph.name} ({cause}); this process is unharmed. {suspicion}. "
        "To find the operator, run parts of the model: extract(inputs, outputs)"
    )


def _suspect(graph: Graph, number: int) -> str | None:
    subgraph = graph.subgraphs[number]
    for at, op in enumerate(subgraph.operators):
        for index in filter(subgraph.has, (*op.inputs, *op.outputs)):
            tensor = subgraph.tensors[index]
            scale = tensor.quant.scale if tensor.quant else None
            if tensor.dtype.name not in ("int8", "uint8", "int16") or rule_of(op).copies:
                continue
            if scale is None or not scale.size or not (np.isfinite(scale) & (scale > 1e-20)).all():
                return (
                    f"The likely cause is operator {at} ({op.label}), "
                    f"whose tensor {tensor.name!r} has no usable scale"
                )
    return None
