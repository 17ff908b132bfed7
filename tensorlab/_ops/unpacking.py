"""The operators that stand between a stored weight and its layers, only to decode it.

LiteRT's DEQUANTIZE cannot do blocks, bfloat16 or float8, so such weights pass through a chain of
ordinary operators that work on the raw codes. Chains are told by their form, never by a name.
"""

from typing import NamedTuple

from tensorlab._core.graph import ABSENT, BlockDetails, Operator, Subgraph, Tensor, Use

DECODERS = frozenset({"DEQUANTIZE", "DENSIFY"})

_SCALING = ("CAST MUL", "CAST SUB MUL")
_BLOCK_SCALING = ("CAST RESHAPE MUL RESHAPE", "CAST RESHAPE SUB MUL RESHAPE")
_WIDENING = {
    "bfloat16": ("CAST",),
    "float8_e4m3fn": ("BITCAST CAST GATHER",),
    "float8_e5m2": ("BITCAST CAST GATHER",),
}
_LONGEST_CHAIN = 5


class Unpacking(NamedTuple):
    operators: list[int]
    """The positions of the decoding operators."""
    results: list[int]
    """The tensors that hold the constant's values again: their shape is the same."""
    uses: list[Use]
    """Where the constant or those tensors are put to work."""


def unpacking_of(subgraph: Subgraph, index: int) -> Unpacking:
    """How a constant reaches its layers. A decoder that gives a model's output is a layer."""
    found = Unpacking([], [], [])
    holders = [index]
    for holder in holders:
        for use in subgraph.uses.get(holder, ()):
            chain = _chain_from(subgraph, subgraph.tensors[holder], use)
            result = subgraph.operators[chain[-1]].outputs[0] if chain else index
            if result in holders or result in subgraph.outputs:
                found.uses.append(use)
            else:
                found.operators.extend(chain)
                found.results.append(result)
                holders.append(result)
    return found


def unpacked_constants(subgraph: Subgraph) -> dict[int, int]:
    """The constant behind each tensor that a chain of arithmetic decodes."""
    sources = (op.input(0) for op in subgraph.operators if op.type in ("CAST", "BITCAST"))
    constants = (i for i in sources if subgraph.has(i) and subgraph.tensors[i].is_constant)
    return {result: i for i in constants for result in unpacking_of(subgraph, i).results}


def unpacking_steps(subgraph: Subgraph) -> set[int]:
    """The operators that decode weights by arithmetic, and those that prepare their scales."""
    weights = set(unpacked_constants(subgraph).values())
    pending = [at for index in weights for at in unpacking_of(subgraph, index).operators]
    steps: set[int] = set()
    while pending:
        if (at := pending.pop()) not in steps:
            steps.add(at)
            operands = subgraph.operators[at].inputs
            pending += [subgraph.producers[i] for i in operands if i in subgraph.producers]
    return steps


def _chain_from(subgraph: Subgraph, tensor: Tensor, use: Use) -> list[int]:
    """The decoding operators that start at a use of the tensor; none if it is a layer's."""
    forms, types = _chain_forms(tensor), []
    chain: list[int] = []
    for _ in range(_LONGEST_CHAIN):
        op = subgraph.operators[use.operator]
        result = op.outputs[0] if len(op.outputs) == 1 else ABSENT
        if not subgraph.has(result) or use.position != int(op.type == "GATHER"):
            break
        if op.type in DECODERS and not chain:
            return [use.operator] if len(op.inputs) == 1 else []
        if not forms or not _has_stored_operands(subgraph, op, use.position):
            break
        chain.append(use.operator)
        types.append(op.type)
        if " ".join(types) in forms:
            real = subgraph.tensors[result]
            return chain if (real.dtype.name, real.shape) == ("float32", tensor.shape) else []
        if len(following := subgraph.uses.get(result, [])) != 1 or result in subgraph.outputs:
            break
        use = following[0]
    return []


def _chain_forms(tensor: Tensor) -> tuple[str, ...]:
    """Arithmetic on integers that have no scales is the model's own."""
    if not tensor.is_constant:
        return ()
    if tensor.dtype.kind != "int" or tensor.quant is None:
        return _WIDENING.get(tensor.dtype.name, ())
    if isinstance(tensor.quant.details, BlockDetails):
        return _BLOCK_SCALING
    return () if tensor.quant.scale is None else _SCALING


def _has_stored_operands(subgraph: Subgraph, op: Operator, codes_at: int) -> bool:
    """Whether all operands but the codes are constants, at most cast and reshaped."""

    def is_stored(index: int) -> bool:
        for type in ("RESHAPE", "CAST"):
            at = subgraph.producers.get(index)
            step = None if at is None else subgraph.operators[at]
            if step and step.type == type and len(step.outputs) == 1:
                index = step.input(0)
        is_constant = subgraph.has(index) and subgraph.tensors[index].is_constant
        return is_constant and index not in subgraph.producers

    return all(is_stored(index) for at, index in enumerate(op.inputs) if at != codes_at)
