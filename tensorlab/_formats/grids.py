"""Which tensors stand for real values that they do not hold as plain floats."""

from tensorlab._core.graph import Graph, Key, Operator, Subgraph
from tensorlab._core.quantization import Quantization
from tensorlab._formats.constants import quantization_of
from tensorlab._ops.operators import rule_of

CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")
_SMALL_FLOATS = ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")


def grid_of(graph: Graph, key: Key) -> Quantization | None:
    """A tensor's quantization. Exporters also leave scales on indices, where they mean nothing."""
    tensor = graph.tensor(key)
    if tensor.quant is None and not tensor.is_constant:
        return None
    is_wide = tensor.dtype.kind == "int" and tensor.dtype.bits > 16
    if is_wide and not _holds_reals(graph.subgraphs[key[0]], key[1]):
        return None
    return quantization_of(graph, key)


def _holds_reals(subgraph: Subgraph, index: int) -> bool:
    """Whether wide integers are a bias, a layer's sums, converted values, or a copy of such."""
    found = [index]
    for each in found:  # grows with the tensors that these were copied from
        for at, position in subgraph.uses.get(each, []):
            reader = subgraph.operators[at]
            if reader.type in CONVERSIONS or rule_of(reader).operand(position).role == "bias":
                return True
        if each in subgraph.producers:
            maker = subgraph.operators[subgraph.producers[each]]
            rule = rule_of(maker)
            if maker.type in CONVERSIONS or rule.affine:
                return True
            if rule.copies and each == maker.outputs[0]:  # the second of TOPK_V2 holds indices
                operands = enumerate(maker.inputs)
                copied = {i for at, i in operands if rule.operand(at).role != "parameter"}
                found += copied.difference(found)
    return False


def is_encoded(graph: Graph, key: Key) -> bool:
    """Whether the stored values stand for other, real ones."""
    return graph.tensor(key).dtype.kind in ("ggml", "mx") or grid_of(graph, key) is not None


def reads_codes(graph: Graph, number: int, op: Operator, index: int) -> bool:
    """Whether an operator takes a quantized constant's codes, for others to scale them later."""
    tensors = graph.subgraphs[number].tensors
    if not tensors[index].is_constant or tensors[index].dtype.kind != "int":
        return False
    return op.type in ("CAST", "BITCAST") or (
        rule_of(op).copies
        and all(tensors[i].dtype.kind == "int" for i in op.outputs)
        and not any(is_encoded(graph, (number, i)) for i in op.outputs)
    )


def is_small_float(subgraph: Subgraph, op: Operator, index: int) -> bool:
    """Whether an operator has to widen this operand in order to give float32."""
    return (
        subgraph.tensors[index].dtype.name in _SMALL_FLOATS
        and op.type != "CAST"
        and any(subgraph.tensors[i].dtype.name == "float32" for i in op.outputs)
    )
