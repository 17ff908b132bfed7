"""Whether LiteRT runs a model right, going by its description."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from tensorlab._core.errors import warn
from tensorlab._core.graph import Graph, Operator, Subgraph
from tensorlab._formats.grids import grid_of, is_encoded, is_small_float, reads_codes
from tensorlab._ops.operators import rule_of
from tensorlab._ops.weights import StoredWeight, encoding_of
from tensorlab._passes.decompositions import is_circle_only
from tensorlab._targets import LITERT, TARGETS
from tensorlab._targets.encodings import can_be_decoded


class Obstacle(NamedTuple):
    """A way in which LiteRT would not compute what the model says."""

    kind: Literal["lacking", "unlike ONE", "off the specification"]
    """Only what is `lacking` cannot be run at all. A file that is off the specification runs as it
    would on a device, since showing that is the point."""
    reason: str


_INT8_WEIGHTS = ("int8/tensor", "int8/channel")
_COMPUTED = ("int2", "int4", "int8", "uint8", "int16", "int32", "int64", "float16")


def find_obstacle(graph: Graph) -> Obstacle | None:
    """The first of the gravest kind."""
    found: dict[str, Obstacle] = {}
    for number, subgraph in enumerate(graph.subgraphs):
        for op in subgraph.operators:
            for obstacle in _obstacles(graph, number, op):
                if obstacle.kind == "lacking":
                    return obstacle
                found.setdefault(obstacle.kind, obstacle)
    return found.get("unlike ONE") or found.get("off the specification")


def warn_of_obstacle(graph: Graph, path: object) -> None:
    """For a model that was quantized for ONE, and has gone into a TFLite file."""
    if obstacle := find_obstacle(graph):
        warn(
            f"{path} holds a model that was quantized for ONE, and {obstacle.reason}: "
            "save it as .circle, or quantize with target='litert'"
        )


def _obstacles(graph: Graph, number: int, op: Operator) -> Iterator[Obstacle]:
    subgraph, kernel = graph.subgraphs[number], f"{LITERT.title}'s {op.label}"
    is_foreign = TARGETS[graph.target].format != LITERT.format
    for index in filter(subgraph.has, (*op.inputs, *op.outputs)):
        key, name = (number, index), subgraph.tensors[index].name
        if not (is_encoded(graph, key) or is_small_float(subgraph, op, index)):
            continue
        encoding = encoding_of(graph.tensor(key).dtype, grid_of(graph, key))
        if _can_read(graph, number, op, index, encoding):
            if is_foreign and (difference := _unlike_one(graph, number, op, index)):
                yield Obstacle("unlike ONE", f"{kernel} {difference} ({name!r})")
        elif _is_int8_layer(subgraph, op) and encoding.removesuffix("/asym") in _INT8_WEIGHTS:
            fault = "zero points" if encoding.endswith("/asym") else "channel axis"
            yield Obstacle("off the specification", f"{kernel} may ignore the {fault} of {name!r}")
        else:
            yield Obstacle("lacking", f"{kernel} cannot take {name!r} as {encoding}")


def _is_int8_layer(subgraph: Subgraph, op: Operator) -> bool:
    results = [subgraph.tensors[index].dtype.name for index in op.outputs]
    return rule_of(op).affine is not None and results == ["int8"]


def _can_read(graph: Graph, number: int, op: Operator, index: int, encoding: str) -> bool:
    subgraph = graph.subgraphs[number]
    tensor, rule = subgraph.tensors[index], rule_of(op)
    results = [subgraph.tensors[i].dtype.name for i in op.outputs if subgraph.has(i)]
    is_decoded = op.type in ("DEQUANTIZE", "CAST") and can_be_decoded(tensor.dtype)
    if is_circle_only(op) or not (tensor.dtype.name in _COMPUTED or is_decoded):
        return False
    if reads_codes(graph, number, op, index):
        return True
    if index in op.outputs or op.type == "CUSTOM":
        return "/tensor" in encoding and tensor.dtype.bits >= 8
    position = op.inputs.index(index)
    grid = grid_of(graph, (number, index))
    weight = StoredWeight(subgraph, op, position, tensor.dtype, tensor.shape, grid)
    if results == ["float32"] and (tensor.is_constant or LITERT.support(op).reads_weights):
        return LITERT.reads(weight) and (
            not (grid and grid.block_shape) or _has_half_scales(weight)
        )
    if rule.affine and position == rule.affine[1]:
        return bool(results) and LITERT.reads(weight, results[0])
    return "/tensor" in encoding or rule.operand(position).role == "bias"


def _has_half_scales(blocks: StoredWeight) -> bool:
    tensors = blocks.subgraph.tensors
    quant = tensors[blocks.op.inputs[blocks.position]].quant
    scales = getattr(quant and quant.details, "scales", None)
    return scales is not None and tensors[scales].dtype.name == "float16"


def _unlike_one(graph: Graph, number: int, op: Operator, index: int) -> str | None:
    """How LiteRT would stray from what a circle file means by this operand."""
    dtype, row = graph.tensor((number, index)).dtype.name, LITERT.support(op)
    grid = grid_of(graph, (number, index))
    if grid is None or not op.outputs:
        return None
    if index in op.outputs:
        fixed = row.fixed_output.get(dtype)
        is_off = fixed and not np.allclose(fixed, (grid.scale, grid.zero_point), 1e-4, 0)
        return "fixes another output scale" if is_off else None
    result = grid_of(graph, (number, op.outputs[0]))
    if result is None:
        is_hybrid = row.reads_weights and not row.weight_only
        is_meant = op.option("asymmetric_quantize_inputs", False)
        return "would also round the activations" if is_hybrid and not is_meant else None
    if LITERT.passes_forward(op) and result != grid and dtype not in row.rescales:
        return "does not rescale its input"
    return None
