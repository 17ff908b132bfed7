"""A subgraph as boxes and edges, with constants and their decoders folded into their operators."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Graph, Key, Operator, Subgraph
from tensorlab._formats.constants import fault_of, load
from tensorlab._ops.inference import role_of
from tensorlab._ops.operators import fused_activation, rule_of
from tensorlab._ops.unpacking import unpacking_of
from tensorlab._render.descriptions import options_of
from tensorlab._render.formatting import format_shape
from tensorlab._render.graph_layout import Link, place
from tensorlab._render.names import short_name
from tensorlab._render.search import Query

FAMILIES = ("other", "layer", "elementwise", "spatial", "conversion", "interface")
"""Kinds of node, in the order of the series colors."""

TITLE_HEIGHT, CONSTANT_HEIGHT = 26, 17
_WIDTH, _PORT_WIDTH = 232, 170
_MOST_CONSTANTS, _MOST_OUTPUTS, _MOST_VALUES = 6, 3, 5
_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE", "CAST", "FAKE_QUANT")


class DiagramNode(NamedTuple):
    title: str
    """An operator's type, or `input` or `output`."""
    family: str
    tensors: list[int]
    """What it writes; for an input or an output, that tensor."""
    constants: list[int]
    operator: int | None = None


class Diagram:
    def __init__(self, graph: Graph, number: int) -> None:
        self.graph, self.number = graph, number
        self.subgraph = graph.subgraphs[number]
        self.nodes: list[DiagramNode] = []
        self.links: list[Link] = []
        self.homes: dict[int, int] = {}
        """The node at which each tensor is shown."""
        self._connect()
        self.boxes, self.routes = place([_size(node) for node in self.nodes], self.links)

    def _connect(self) -> None:
        subgraph = self.subgraph
        stored = {index for index, tensor in enumerate(subgraph.tensors) if tensor.is_constant}
        self._decoders = decoders = _decoders(subgraph, stored)
        behind = {index: index for index in stored}
        behind |= {
            t: index for at, index in decoders.items() for t in subgraph.operators[at].outputs
        }

        reads: list[tuple[int, int]] = []
        for index in filter(subgraph.has, subgraph.inputs):
            self.nodes.append(DiagramNode("input", "interface", [index], []))
        for at, op in enumerate(subgraph.operators):
            if at not in decoders:
                operands = dict.fromkeys(filter(subgraph.has, op.inputs))
                reads += [(index, len(self.nodes)) for index in operands if index not in behind]
                constants = list(dict.fromkeys(behind[i] for i in operands if i in behind))
                outputs = list(filter(subgraph.has, op.outputs))
                self.nodes.append(DiagramNode(op.label, _family(op), outputs, constants, at))
        writers = {index: at for at, node in enumerate(self.nodes) for index in node.tensors}
        for index in filter(subgraph.has, subgraph.outputs):
            reads.append((index, len(self.nodes)))
            self.nodes.append(DiagramNode("output", "interface", [index], []))

        self.links = [Link(writers[index], at, index) for index, at in reads if index in writers]
        for at, node in reversed(list(enumerate(self.nodes))):
            self.homes.update(dict.fromkeys([*node.tensors, *node.constants], at))
        self.homes |= {t: self.homes[index] for t, index in behind.items() if index in self.homes}

    def label(self, at: int) -> dict[str, Any]:
        """The words in and around a node's box."""
        node = self.nodes[at]
        shown = node.constants[:_MOST_CONSTANTS]
        results = [self._tensor_label(index) for index in node.tensors[:_MOST_OUTPUTS]]
        shapes = ", ".join(result["shape"] for result in results)
        count, op = len(node.tensors), node.operator
        fused = "NONE" if op is None else fused_activation(self.subgraph.operators[op])
        return {
            "title": node.title,
            "operator": node.operator,
            "options": [] if op is None else options_of(self.subgraph.operators[op]),
            "activation": None if fused == "NONE" else fused,
            "tensors": results,
            "shapes": f"{count} outputs" if count > _MOST_OUTPUTS else shapes,
            "constants": [self._tensor_label(index) for index in shown],
            "more": len(node.constants) - len(shown),
        }

    def find(self, text: str) -> list[tuple[int, int]]:
        """The node and the tensor of each match for a `Query`: tensors that it numbers, and then
        each node's results before its constants."""
        query = Query(text)
        found = [
            (at, index)
            for at, node in enumerate(self.nodes)
            for index in (*node.tensors, *node.constants)
            if self.homes[index] == at and query.accepts(self.subgraph, index)
        ]
        return sorted(found, key=lambda match: not query.is_number_of(match[1]))

    def sizes(self) -> Array:
        """The bytes of each node's constants."""
        tensors = self.subgraph.tensors
        return np.array([sum(tensors[i].nbytes for i in n.constants) for n in self.nodes], float)

    def dtypes(self) -> list[str]:
        """The type of each node's largest weight, or else of its result."""
        tensors = self.subgraph.tensors
        leading = ([*self._weights(node), *node.tensors] for node in self.nodes)
        return [tensors[indices[0]].dtype.name if indices else "" for indices in leading]

    def errors(self, sqnr: Mapping[Key, float]) -> Array:
        """The SQNR of each node's result, or else of its largest weight; NaN where unmeasured."""

        def first(node: DiagramNode) -> float:
            keys = ((self.number, index) for index in (*node.tensors, *self._weights(node)))
            return next((sqnr[key] for key in keys if key in sqnr), np.nan)

        return np.array([first(node) for node in self.nodes], float)

    def worst(self, ranks: Array) -> Array:
        """Of the ranks of each node's operator and its constants' decoders; NaN for a port."""
        decoding: dict[int, float] = {}
        for at, index in self._decoders.items():
            decoding[index] = max(decoding.get(index, 0), ranks[at])
        return np.array(
            [
                np.nan
                if node.operator is None
                else max([ranks[node.operator], *(decoding.get(i, 0) for i in node.constants)])
                for node in self.nodes
            ],
            float,
        )

    def _weights(self, node: DiagramNode) -> list[int]:
        found = [i for i in node.constants if role_of(self.graph, (self.number, i)) == "weight"]
        return sorted(found, key=lambda index: -self.subgraph.tensors[index].count)

    def _tensor_label(self, index: int) -> dict[str, Any]:
        key, tensor = (self.number, index), self.subgraph.tensors[index]
        shape = format_shape(tensor.shape_signature or tensor.shape)
        is_short = tensor.is_constant and tensor.count <= _MOST_VALUES and tensor.dtype.is_numeric
        is_spelled = is_short and role_of(self.graph, key) not in ("weight", "bias")
        if is_spelled and not fault_of(self.graph, key):  # an axis says more than its shape does
            shape = f"= {', '.join(f'{n:.6g}' for n in load(self.graph, key).real().flat)}"
        return {
            "id": index,
            "name": tensor.name[:400],
            "label": tensor.name and short_name(self.graph, key)[:400],
            "role": role_of(self.graph, key),
            "dtype": tensor.dtype.name,
            "shape": shape,
            "nbytes": tensor.nbytes,
        }


def _decoders(subgraph: Subgraph, stored: set[int]) -> dict[int, int]:
    """The constant that each decoding operator serves, those that prepare its scales included."""
    served = {at: index for index in stored for at in unpacking_of(subgraph, index).operators}
    for at, op in reversed(list(enumerate(subgraph.operators))):
        readers = [use.operator for index in op.outputs for use in subgraph.uses.get(index, ())]
        if readers and all(reader in served for reader in readers):
            served[at] = served[readers[0]]
    return served


def _family(op: Operator) -> str:
    rule = rule_of(op)
    if op.type in _CONVERSIONS:
        return "conversion"
    if any(operand.role == "weight" for operand in rule.inputs):
        return "layer"
    if rule.flow == "broadcast":
        return "elementwise"
    return "spatial" if rule.output_layout else "other"


def _size(node: DiagramNode) -> tuple[float, float]:
    rows = min(len(node.constants), _MOST_CONSTANTS + 1)
    width = _PORT_WIDTH if node.operator is None else _WIDTH
    return width, TITLE_HEIGHT + (rows and rows * CONSTANT_HEIGHT + 6)
