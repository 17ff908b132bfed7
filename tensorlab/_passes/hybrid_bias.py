"""The last step of an edit to a model's weights, and the words that report one."""

from collections.abc import Iterator

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import TARGET_OF, TargetName
from tensorlab._core.graph import Change, Graph, Key
from tensorlab._formats.constants import load
from tensorlab._formats.scales import is_tabled
from tensorlab._ops.operators import rule_of
from tensorlab._passes.layers import Site
from tensorlab._passes.rewiring import WeightWiring
from tensorlab._targets import TARGETS
from tensorlab._targets.encodings import Route

_ROUTES: dict[Route, str] = {
    "direct": "read by its layer's own kernel",
    "lookup": "GATHER became EMBEDDING_LOOKUP",
    "DEQUANTIZE": "decoded by DEQUANTIZE",
    "CAST": "decoded by CAST and arithmetic",
    "BITCAST": "decoded through a table",
}
_WIDENED = "float32, as XNNPACK refuses a hybrid layer whose bias is float16"


def finish(wiring: WeightWiring) -> tuple[Graph, list[Change]]:
    """The edited graph, in which hybrid layers have float32 biases, and the biases changed."""
    graph = wiring.finish(trim=True)
    halves = [
        key
        for key, tensor in graph.constants()
        if key[0] in wiring.editors
        and tensor.dtype.name == "float16"
        and _is_hybrid_bias(graph, key)
    ]
    wiring = WeightWiring(graph, graph.target)
    for key in halves:
        wiring.put(key, load(graph, key).dequantized(np.float32), dynamic=False)
    changes = [Change(*key, graph.tensor(key).name, "dequantized", _WIDENED) for key in halves]
    return wiring.finish(trim=True), changes


def describe(
    data: TensorData, routes: set[Route], target: TargetName, dynamic: bool
) -> Iterator[str]:
    """How a weight reaches its layers, and who can run that, as clauses for a report."""
    dtype, q = data.dtype, data.quantization
    is_storable = dtype.kind == "ggml" or (dtype.kind != "mx" and is_tabled(data))
    formats = [format for format in TARGET_OF if is_storable and dtype.code(format) is not None]
    if not formats:
        yield "it can be run here, but no file holds it"
        return
    yield from (words for route, words in _ROUTES.items() if route in routes)
    if dynamic and not routes <= {"direct", "lookup"}:
        yield "no hybrid kernel reads it"
    runtime = TARGETS[target]
    if runtime.format not in formats:
        yield f"only a .{formats[0]} file holds it"
    elif q and q.block_size and (known := runtime.block_types) and dtype.name not in known:
        schemes = " or ".join(name.removeprefix("ggml_") for name in known)
        yield f"{runtime.title}'s own tools read blocks only as {schemes}"


def _is_hybrid_bias(graph: Graph, key: Key) -> bool:
    site, subgraph = Site(graph, key), graph.subgraphs[key[0]]
    weights = [
        op.input(affine[1])
        for op, operand in site.layers
        if operand.role == "bias" and (affine := rule_of(op).affine)
    ]
    is_hybrid = any(subgraph.has(i) and Site(graph, (key[0], i)).is_hybrid for i in weights)
    return is_hybrid and not site.obstacle()
