"""The weights of layers inside IF and WHILE, whose activations calibration cannot see."""

from tensorlab._core.errors import warn
from tensorlab._core.extraction import callees
from tensorlab._core.graph import Change, Graph, Key
from tensorlab._core.schemes import Scheme
from tensorlab._numerics.gptq import uncompensated
from tensorlab._passes.constants import Constant
from tensorlab._passes.context import IntegerRequest
from tensorlab._passes.weights import layer_outputs, quantize_weights
from tensorlab._targets import Target


def branch_weights(graph: Graph) -> dict[Key, list[Key]]:
    """Those that lie in a called subgraph or are passed to one, with their layers' outputs."""
    called = {n for subgraph in graph.subgraphs for op in subgraph.operators for n in callees(op)}
    weights = layer_outputs(graph) if called else {}
    return {k: outs for k, outs in weights.items() if k[0] in called or Constant(graph, k).passed}


def quantize_branch_weights(
    graph: Graph, target: Target, request: IntegerRequest
) -> tuple[Graph, list[Change]]:
    weights = branch_weights(graph)
    schemes = {key: _scheme(target, request, {key, *outs}) for key, outs in weights.items()}
    if not any(schemes.values()):
        return graph, []
    settled = {key: each for key, each in request.settled.items() if schemes.get(key)}
    graph, changes = quantize_weights(graph, schemes, target=target.name, settled=settled)
    warn(
        f"the layers inside the control flow of {graph.name} get quantized weights, but still "
        "compute in float, as calibration cannot see their activations"
    )
    return graph, [change for change in changes if (change.subgraph, change.id) in schemes]


def _scheme(target: Target, request: IntegerRequest, names: set[Key]) -> Scheme | None:
    """An override that only sets the type of a layer's activations leaves the default."""
    activations, default = request.default
    asked = [each.scheme for each in request.overrides if not names.isdisjoint(each.keys)]
    scheme = (default, *asked)[-1]
    if scheme is None or scheme.dtype == "float32":
        return None
    return uncompensated(scheme if target.takes(activations, scheme.dtype) else default)
