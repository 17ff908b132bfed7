"""Turning compressed weights back into float32 constants, which the other passes start from."""

from collections.abc import Iterable

import numpy as np

from tensorlab._core.dtypes import FLOAT32
from tensorlab._core.graph import Change, Graph, Key
from tensorlab._formats.constants import load
from tensorlab._ops.inference import role_of
from tensorlab._passes.constants import Constant
from tensorlab._passes.wiring import WeightWiring


def compressed_constants(graph: Graph, number: int) -> list[Constant]:
    """The constants of a subgraph that stand for float32 values, in some other form."""
    consts = (
        Constant(graph, (number, index))
        for index, tensor in enumerate(graph.subgraphs[number].tensors)
        if tensor.is_constant and (tensor.dtype != FLOAT32 or tensor.sparsity)
    )
    return [
        const for const in consts if role_of(graph, const.key) != "scales" and not const.obstacle()
    ]


def restore_weights(graph: Graph, numbers: Iterable[int]) -> tuple[Graph, list[Change]]:
    """The graph without the operators that decode constants. Every tensor keeps its index."""
    wiring = WeightWiring(graph, graph.target)
    firsts: dict[object, Key] = {}
    for const in (const for number in numbers for const in compressed_constants(graph, number)):
        data, tensor = load(graph, const.key), const.tensor
        wiring.put(const.key, data.dequantized(np.float32), dynamic=False)
        identity = (tensor.data, tensor.sparsity, data.dtype, data.shape, data.quantization)
        wiring.share(const.key, firsts.setdefault(identity, const.key))
        report = wiring.editor(const.key[0]).report
        stored = f"sparse {tensor.dtype}" if tensor.sparsity else tensor.dtype
        report(const.key[1], "decoded", f"it was stored as {stored}; its real values were used")
        for index in const.unpacking.results:
            report(index, "removed", f"it only held the real values of {tensor.name!r}")
    return wiring.finish(), wiring.changes
