"""Turning compressed weights back into float32 constants, which the other passes start from."""

from collections.abc import Iterable, Iterator

import numpy as np

from tensorlab._core.dtypes import FLOAT32
from tensorlab._core.graph import Change, Graph, Key
from tensorlab._formats.constants import load
from tensorlab._ops.inference import role_of
from tensorlab._passes.layers import Site
from tensorlab._passes.rewiring import WeightWiring


def compressed_constants(graph: Graph, number: int) -> list[Site]:
    """The constants of a subgraph that stand for float32 values, in some other form."""
    sites = (
        Site(graph, (number, index))
        for index, tensor in enumerate(graph.subgraphs[number].tensors)
        if tensor.is_constant and (tensor.dtype != FLOAT32 or tensor.sparsity)
    )
    return [site for site in sites if role_of(graph, site.key) != "scales" and not site.obstacle()]


def restore_weights(graph: Graph, numbers: Iterable[int]) -> tuple[Graph, list[Change]]:
    """The graph without the operators that decode constants. Every tensor keeps its index."""
    wiring = WeightWiring(graph, graph.target)
    changes: list[Change] = []
    firsts: dict[object, Key] = {}
    for site in (site for number in numbers for site in compressed_constants(graph, number)):
        data, tensor = load(graph, site.key), site.tensor
        wiring.put(site.key, data.dequantized(np.float32), dynamic=False)
        identity = (tensor.data, tensor.sparsity, data.dtype, data.shape, data.quantization)
        wiring.share(site.key, firsts.setdefault(identity, site.key))
        changes += _changes(site)
    return wiring.finish(), changes


def _changes(site: Site) -> Iterator[Change]:
    tensor, number = site.tensor, site.key[0]
    stored = f"sparse {tensor.dtype}" if tensor.sparsity else tensor.dtype
    reason = f"it was stored as {stored}; its real values were used"
    yield Change(*site.key, tensor.name, "decoded", reason)
    for index in site.unpacking.results:
        reason = f"it only held the real values of {tensor.name!r}"
        yield Change(number, index, site.graph.tensor((number, index)).name, "removed", reason)
