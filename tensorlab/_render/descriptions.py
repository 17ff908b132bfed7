"""What is said of a tensor beside its pictures."""

import json
from typing import Any

import numpy as np

from tensorlab._analysis.tables import options_text
from tensorlab._core.data import TensorData
from tensorlab._core.graph import Graph, Key, Operator, Subgraph
from tensorlab._core.quantization import Quantization
from tensorlab._formats.constants import fault_of, quantization_of
from tensorlab._ops.inference import dims_of, final_uses, role_of
from tensorlab._ops.operators import rule_of
from tensorlab._render.formatting import plural
from tensorlab._render.names import short_name

Description = dict[str, Any]

_MOST_DECODERS = 6


def describe_data(data: TensorData) -> Description:
    """A tensor on its own."""
    return {
        "name": data.name,
        "dtype": data.dtype.name,
        "shape": data.shape,
        "dims": data.dims,
        "nbytes": data.dtype.nbytes(data.count),
        "quantization": describe_scales(data.quantization),
    }


def operator_of(graph: Graph, key: Key) -> int | None:
    """The one that writes an activation, or the first that puts a constant to work."""
    subgraph = graph.subgraphs[key[0]]
    if not graph.tensor(key).is_constant:
        return subgraph.producers.get(key[1])
    return min((use.operator for use in final_uses(subgraph, key[1])), default=None)


def layer_parts(graph: Graph, key: Key) -> list[Description]:
    """The weights, bias and output of a tensor's layer, other than that tensor."""
    subgraph, at = graph.subgraphs[key[0]], operator_of(graph, key)
    if at is None:
        return []
    op, parts = subgraph.operators[at], list[tuple[str, int]]()
    for position, index in enumerate(op.inputs):
        role = rule_of(op).operand(position).role
        if role in ("weight", "bias") and (stored := _stored(subgraph, index)) is not None:
            parts.append((role, stored))
    if parts:
        parts += [("output", index) for index in op.outputs[:1] if subgraph.has(index)]
    return [{"role": role, "key": (key[0], index)} for role, index in parts if index != key[1]]


def _stored(subgraph: Subgraph, index: int) -> int | None:
    """The constant behind an operand, through the operators that decode it."""
    for _ in range(_MOST_DECODERS):
        if not subgraph.has(index) or subgraph.tensors[index].is_constant:
            break
        maker = subgraph.producers.get(index)
        index = -1 if maker is None else subgraph.operators[maker].input(0)
    return index if subgraph.has(index) and subgraph.tensors[index].is_constant else None


def describe_tensor(graph: Graph, key: Key) -> Description:
    """A tensor in its model, with the operators around it."""
    tensor, subgraph = graph.tensor(key), graph.subgraphs[key[0]]
    producer = subgraph.producers.get(key[1])
    uses = final_uses(subgraph, key[1]) if tensor.is_constant else subgraph.uses.get(key[1], [])

    def operator(at: int) -> Description:
        return {"id": at, "type": subgraph.operators[at].label}

    return {
        "key": key,
        "name": tensor.name,
        "label": short_name(graph, key),
        "dtype": tensor.dtype.name,
        "shape": tensor.shape,
        "dims": dims_of(graph, key),
        "role": role_of(graph, key),
        "nbytes": tensor.nbytes,
        "quantization": None
        if fault_of(graph, key)
        else describe_scales(quantization_of(graph, key)),
        "producer": None if producer is None else operator(producer),
        "consumers": [operator(at) for at in dict.fromkeys(use.operator for use in uses)],
    }


def describe_operators(graph: Graph, key: Key) -> list[Description]:
    """The operator that writes a tensor, and all that read it, with their options."""
    described, operators = describe_tensor(graph, key), graph.subgraphs[key[0]].operators
    around = [("from", described["producer"]), *(("into", op) for op in described["consumers"])]
    return [
        {"relation": relation, **op, "options": options_of(operators[op["id"]])}
        for relation, op in around
        if op
    ]


def options_of(op: Operator) -> list[tuple[str, str]]:
    """Each option's name and value, as text."""
    options = json.loads(options_text(op))
    texts = ((name, str(value)) for name, value in options.items() if value is not None)
    return [(name, text if len(text) <= 120 else f"{text[:120]}…") for name, text in texts]


def scale_rows(quantization: Quantization, start: int, stop: int) -> list[list[str]]:
    """The place and the parameters of some channels or blocks, with every digit."""
    q = quantization
    tables = [table for table in (q.scale, q.zero_point, q.offset) if table is not None]
    places = (np.unravel_index(at, q.scale.shape) for at in range(start, stop))
    return [
        [", ".join(map(str, place)) or "all", *(str(table[place]) for table in tables)]
        for place in places
    ]


def describe_scales(quantization: Quantization | None) -> str | None:
    if quantization is None:
        return None
    if quantization.block_size:
        return f"a scale per block of {quantization.block_size}"
    scale, zero_point = quantization.scale, quantization.zero_point
    if quantization.axis is None:
        return f"scale {scale:.4g}, zero point {zero_point}"
    low, high = scale.min(initial=np.inf), scale.max(initial=-np.inf)
    return f"{plural(scale.size, 'scale')} from {low:.3g} to {high:.3g}"


def size_with_scales(data: TensorData) -> int:
    """The bytes of a tensor's values and parameters, as a model file would hold them."""
    nbytes, quantization = data.dtype.nbytes(data.count), data.quantization
    if quantization is None or data.dtype.block_header:
        return nbytes
    scale = quantization.scale
    if data.dtype.kind == "mx":
        return nbytes + scale.size
    if quantization.block_shape is None:
        return nbytes + 12 * scale.size  # a float32 scale and an int64 zero point
    with np.errstate(over="ignore"):
        width = 2 if np.array_equal(scale, scale.astype(np.float16)) else 4
    return nbytes + (width + 4 * bool(quantization.zero_point.any())) * scale.size
