"""Telling the user when quantizing gained little or nothing."""

from collections import Counter

from tensorlab._core.errors import UnsupportedError, warn
from tensorlab._core.graph import Change, Graph
from tensorlab._core.schemes import Scheme
from tensorlab._core.storage import Blob
from tensorlab._optimize.options import QuantizeOptions
from tensorlab._optimize.plan.sizes import file_size
from tensorlab._passes.constants import Constant

_PADDING = 1024
"""Growth of up to this many bytes is put down to tables and padding, if the constants shrank."""


def warn_of_poor_gain(
    graph: Graph, result: Graph, changes: list[Change], options: QuantizeOptions
) -> None:
    """Overrides are the user's own choice of what to keep, and float32 a request to grow."""
    if options.weights == Scheme.parse("float32"):
        return
    if options.overrides is None:
        _warn_of_kept_weights(graph, changes)
    _warn_of_growth(graph, result)


def _warn_of_kept_weights(graph: Graph, changes: list[Change]) -> None:
    """Weights are counted by their values, since sparse and quantized ones take few bytes."""
    kept = {(row.subgraph, row.id): row.reason for row in changes if row.action == "kept"}
    edited = {(row.subgraph, row.id) for row in changes if row.action == "quantized"}
    total, reasons = 0, Counter[str]()
    for key, tensor in graph.constants():
        if len(tensor.shape) < 2 or (tensor.dtype.kind != "float" and not tensor.quant):
            continue
        total += tensor.count
        if key not in edited:
            places = (key, *Constant(graph, key).outputs)
            if reason := next((kept[place] for place in places if place in kept), None):
                reasons[reason] += tensor.count
    if reasons.total() > total / 2:
        warn(
            f"{reasons.total() / total:.0%} of the weights of {graph.name} were not quantized. "
            f"The main reason in `changes` is: {reasons.most_common(1)[0][0]}"
        )


def _warn_of_growth(graph: Graph, result: Graph) -> None:
    stored, now_stored = (sum(b.nbytes for b in _blobs(each)) for each in (graph, result))
    if now_stored < stored / 3:  # no scales make up for that, and laying out a file takes time
        return
    try:
        before = graph.source.nbytes if graph.source else file_size(graph, graph.format)
        after = file_size(result, graph.format)
    except UnsupportedError:  # a scheme that can be tried, and not saved
        return
    if after <= before + (0 if now_stored > stored else _PADDING):
        return
    cause = "scales and added operators take more than the weights save"
    if sum(bool(t.sparsity) for _, t in graph.constants()) > sum(
        bool(t.sparsity) for _, t in result.constants()
    ):
        cause = "its sparse weights became dense"
    elif now_stored > stored + _PADDING:
        cause = "its constants were stored in fewer bytes before"
    warn(f"quantizing makes {graph.name} larger, from {before:,} to {after:,} bytes, as {cause}")


def _blobs(graph: Graph) -> set[Blob]:
    return {tensor.data for _, tensor in graph.tensors() if tensor.data}
