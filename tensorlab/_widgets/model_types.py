"""The types that a model computes in, which its edits keep unless the user chooses others."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from tensorlab._core.graph import Graph, Tensor
from tensorlab._ops.operators import rule_of
from tensorlab._passes.constants import Constant
from tensorlab._targets import TARGETS


class ModelTypes(NamedTuple):
    """As `Model.quantize` takes them."""

    activations: str | None
    input_type: str | None = None
    output_type: str | None = None

    @classmethod
    def of(cls, graph: Graph) -> "ModelTypes":
        layers = [
            (number, op.input(affine[0]), op.input(affine[1]))
            for number, subgraph in enumerate(graph.subgraphs)
            for op in subgraph.operators
            if (affine := rule_of(op).affine)
            if subgraph.has(op.input(affine[0])) and subgraph.has(op.input(affine[1]))
        ]
        inputs = (graph.tensor((number, source)) for number, source, _ in layers)
        if integer := _commonest(tensor for tensor in inputs if _is_coded(tensor)):
            main = graph.subgraphs[0]
            sides = (
                [main.tensors[i] for i in s if main.has(i)] for s in (main.inputs, main.outputs)
            )
            return cls(integer, *(_commonest(filter(_is_real, side)) for side in sides))
        weights = (Constant(graph, (number, weight)) for number, _, weight in layers)
        is_hybrid = any(_is_coded(weight.tensor) and weight.is_hybrid for weight in weights)
        return cls("dynamic" if is_hybrid else None)

    @property
    def is_integer(self) -> bool:
        return self.activations not in (None, "dynamic")

    def for_target(self, name: str) -> "ModelTypes":
        """The nearest that a target writes: LiteRT's uint8 models are int8 inside today."""
        if not self.is_integer:
            return self
        target = TARGETS[name]
        inner = (
            self.activations if self.activations in target.weights else next(iter(target.weights))
        )
        edges = (edge if edge != inner and edge in target.edge_types else None for edge in self[1:])
        return ModelTypes(inner, *edges)


def _is_coded(tensor: Tensor) -> bool:
    return (
        tensor.dtype.kind == "int" and tensor.quant is not None and tensor.quant.scale is not None
    )


def _is_real(tensor: Tensor) -> bool:
    return tensor.dtype.kind == "float" or (_is_coded(tensor) and tensor.dtype.bits <= 16)


def _commonest(tensors: Iterable[Tensor]) -> str | None:
    counts = Counter(tensor.dtype.name for tensor in tensors)
    return counts.most_common(1)[0][0] if counts else None
