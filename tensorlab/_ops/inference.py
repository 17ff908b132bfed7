"""What each tensor is for and what its axes mean, found from the operators around it."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np

from tensorlab._core.dims import Dims, unnamed
from tensorlab._core.graph import BlockDetails, Graph, Key, Operator, Role, Subgraph, Tensor, Use
from tensorlab._ops.operators import rule_of
from tensorlab._ops.unpacking import DECODERS, unpacked_constants, unpacking_of

_REARRANGERS = DECODERS | {"CAST", "RESHAPE", "TRANSPOSE"}
_ROLE_PRIORITY: tuple[Role, ...] = ("weight", "bias", "parameter")

_dims: WeakKeyDictionary[Subgraph, dict[int, Dims]] = WeakKeyDictionary()
_roles: WeakKeyDictionary[Subgraph, list[Role]] = WeakKeyDictionary()
_unnamed = cache(unnamed)


def dims_of(graph: Graph, key: Key) -> Dims:
    subgraph = graph.subgraphs[key[0]]
    if (known := _dims.get(subgraph)) is None:
        known = _dims[subgraph] = _AxisNames(subgraph).solve()
    return known.get(key[1]) or _unnamed(len(subgraph.tensors[key[1]].shape))


def role_of(graph: Graph, key: Key) -> Role:
    subgraph = graph.subgraphs[key[0]]
    if (roles := _roles.get(subgraph)) is None:
        roles = _roles[subgraph] = _find_roles(subgraph)
    return roles[key[1]]


def final_uses(subgraph: Subgraph, index: int, through: frozenset[str] = DECODERS) -> list[Use]:
    """Where a tensor's values are put to work, looking through operators that only decode them."""
    found, pending, seen = [], [index], {index}
    for tensor in pending:
        for use in unpacking_of(subgraph, tensor).uses:
            op = subgraph.operators[use.operator]
            if op.type not in through or use.position:
                found.append(use)
            elif op.outputs and op.outputs[0] not in seen:
                seen.add(op.outputs[0])
                pending.append(op.outputs[0])
    return found


def _find_roles(subgraph: Subgraph) -> list[Role]:
    details = [tensor.quant.details for tensor in subgraph.tensors if tensor.quant]
    tables = {i for d in details if isinstance(d, BlockDetails) for i in (d.scales, d.zero_points)}
    inputs, outputs = set(subgraph.inputs), set(subgraph.outputs)

    def role(index: int, tensor: Tensor) -> Role:
        if tensor.is_variable:
            return "variable"
        if index in inputs:
            return "input"
        is_empty_operand = (
            not tensor.count and index in subgraph.uses and index not in subgraph.producers
        )
        if tensor.is_constant or tensor.external_buffer or is_empty_operand:
            return "scales" if index in tables else _constant_role(subgraph, index)
        return "output" if index in outputs else "activation"

    return [role(index, tensor) for index, tensor in enumerate(subgraph.tensors)]


def _constant_role(subgraph: Subgraph, index: int) -> Role:
    tensor = subgraph.tensors[index]
    is_lookup = tensor.dtype.kind != "float" and tensor.dtype.bits not in (2, 4, 8)
    is_lookup = is_lookup and (tensor.quant is None or tensor.quant.scale is None)
    roles = set()
    for use in final_uses(subgraph, index, _REARRANGERS):
        op = subgraph.operators[use.operator]
        role = rule_of(op).operand(use.position).role
        # GATHER also looks up indices and strings, which nobody trained.
        roles.add("constant" if role == "weight" and op.type == "GATHER" and is_lookup else role)
    return next((role for role in _ROLE_PRIORITY if role in roles), "constant")


class _AxisNames:
    """Names start at operators that fix a layout, and spread both ways. The first name wins."""

    def __init__(self, subgraph: Subgraph) -> None:
        self.subgraph = subgraph
        self.known: dict[int, Dims] = {}
        self.pending: deque[int] = deque()
        self.unpacked = unpacked_constants(subgraph)

    def solve(self) -> dict[int, Dims]:
        partial = []
        for index, layout in self.fixed_layouts():
            if layout.startswith("..."):
                partial.append((index, layout.removeprefix("...")))
            else:
                self.name(index, layout)
        while self.pending:
            index = self.pending.popleft()
            neighbours = [use.operator for use in self.subgraph.uses.get(index, ())]
            if index in self.subgraph.producers:
                neighbours.append(self.subgraph.producers[index])
            for at in neighbours:
                self.spread(self.subgraph.operators[at], index)
        for index, last in partial:
            self.name_last_axes(index, last)
        return self.known

    def fixed_layouts(self) -> Iterator[tuple[int, str]]:
        for op in self.subgraph.operators:
            rule = rule_of(op)
            for position, index in enumerate(op.inputs):
                if layout := rule.operand(position).layout:
                    yield index, layout
                    if index in self.unpacked:
                        yield self.unpacked[index], layout
            if rule.output_layout and op.outputs:
                yield op.outputs[0], rule.output_layout

    def shape(self, index: int) -> tuple[int, ...]:
        return self.subgraph.tensors[index].shape if self.subgraph.has(index) else ()

    def name(self, index: int, dims: Sequence[str]) -> None:
        if index not in self.known and dims and len(dims) == len(self.shape(index)):
            self.known[index] = tuple(dims)
            self.pending.append(index)

    def name_last_axes(self, index: int, last: str) -> None:
        """For a stored operand only: the same position can also take an activation."""
        chain = [index]
        while (at := self.subgraph.producers.get(chain[-1])) is not None:
            op = self.subgraph.operators[at]
            if op.type not in DECODERS or op.input(0) in chain:
                return
            chain.append(op.input(0))
        if not self.subgraph.has(chain[-1]) or not self.subgraph.tensors[chain[-1]].is_constant:
            return
        for link in chain:
            leading = self.shape(link)[: -len(last)]
            if len(last) > 1 or set(leading) <= {1}:
                self.name(link, (*unnamed(len(leading)), *last))

    def spread(self, op: Operator, source: int) -> None:
        rule, dims = rule_of(op), self.known[source]
        operands = [t for at, t in enumerate(op.inputs) if rule.operand(at).role != "parameter"]
        if not op.outputs or (source not in operands and source not in op.outputs):
            return
        if rule.flow == "permute":
            self.spread_permuted(op, source)
        elif op.type == "RESHAPE":
            other = op.input(0) if source == op.outputs[0] else op.outputs[0]
            self.name(other, _moved_ones(dims, self.shape(source), self.shape(other)))
        elif rule.flow != "none" and len(dims) == len(self.shape(op.outputs[0])):
            for index in (*operands, *op.outputs):
                shape = self.shape(index)
                is_broadcast = rule.flow == "broadcast" and max(shape, default=1) > 1
                self.name(index, dims[-len(shape) :] if is_broadcast else dims)

    def spread_permuted(self, op: Operator, source: int) -> None:
        dims, holder = self.known[source], op.input(1)
        order = self.subgraph.tensors[holder] if self.subgraph.has(holder) else None
        if order is None or order.data is None or order.dtype.name not in ("int32", "int64"):
            return
        if order.data.nbytes != order.dtype.nbytes(len(dims)):
            return
        axes = np.frombuffer(order.data.tobytes(), order.dtype.numpy) % len(dims)
        if len(set(axes.tolist())) == len(dims):
            if source == op.outputs[0]:
                self.name(op.input(0), [dims[axis] for axis in np.argsort(axes)])
            else:
                self.name(op.outputs[0], [dims[axis] for axis in axes])


def _moved_ones(dims: Dims, old: tuple[int, ...], new: tuple[int, ...]) -> Dims:
    """The names after a reshape that only moves axes of size 1, as exporters write a transpose."""
    if len(old) != len(new) or [n for n in old if n != 1] != [n for n in new if n != 1]:
        return ()
    ones = (dim for dim, size in zip(dims, old, strict=True) if size == 1)
    others = (dim for dim, size in zip(dims, old, strict=True) if size != 1)
    return tuple(next(ones if size == 1 else others) for size in new)
