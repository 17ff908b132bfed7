"""Connecting a weight to its float layers, so that they compute with its real values."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from heapq import heappop, heappush

import numpy as np

from tensorlab._compute.threads import stream
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import DTYPES, FLOAT32, INT32, Array, DType, Target
from tensorlab._core.editing import SubgraphEditor, operator, with_input
from tensorlab._core.graph import Operator, Subgraph, Tensor, Use
from tensorlab._core.quantization import parameters_at
from tensorlab._core.storage import boxes
from tensorlab._formats.constants import store
from tensorlab._formats.packings import unpack
from tensorlab._formats.scales import block_tables
from tensorlab._ops.unpacking import unpacking_of
from tensorlab._targets.encodings import Route, decoder_for, reads_directly

WEIGHTS_ONLY = "weights_only"
"""A note on stored data: its layers are meant to keep float precision, in whichever format."""

_REMOVED = Operator("REMOVED", (), ())


class Rewiring(SubgraphEditor):
    """Edits each weight once. Operators keep their positions until `finish`."""

    def __init__(self, subgraph: Subgraph, target: Target) -> None:
        super().__init__(subgraph)
        self._target = target
        self._inserted: dict[int, list[Operator]] = {}
        self._at = 0  # the layer being wired, in front of which operators are inserted
        self._vacant = list(_vacancies(subgraph))  # a heap
        self._vacant_by_name = {self.tensors[index].name: index for index in self._vacant}
        self._released = set(self._vacant)
        self._table_users = Counter(t for tensor in self.tensors for t in block_tables(tensor))

    def add(self, tensor: Tensor) -> int:
        """Reuses the places of an earlier wiring, so that edit after edit leaves no litter."""
        if not self._vacant:
            return super().add(tensor)
        index = heappop(self._vacant)
        evicted = self.tensors[index]
        self._vacant_by_name.pop(evicted.name, None)
        if (namesake := self._vacant_by_name.pop(tensor.name, None)) is not None:
            self.tensors[namesake], self._vacant_by_name[evicted.name] = evicted, namesake
        self._names.discard(evicted.name if namesake is None else tensor.name)
        super().add(tensor)
        self.tensors[index] = self.tensors.pop()
        return index

    def put(self, index: int, data: TensorData, *, dynamic: bool) -> set[Route]:
        """Store `data` and wire it."""
        uses = self._unwire(index)
        for table in block_tables(self.tensors[index]):
            if self._table_users[table] == 1:
                self._release(table)
        self.update(index, quant=None)
        store(self, index, replace(data, notes={WEIGHTS_ONLY: not dynamic}))
        return self._wire(index, data, uses, dynamic)

    def overwrite(self, index: int, data: TensorData) -> None:
        """Store `data` of the type that the tensor's operators already read."""
        if self.tensors[index].sparsity:
            self._unwire(index)
        store(self, index, data)

    def share(self, index: int, other: "Rewiring", twin: int) -> None:
        """Use the buffers of a tensor that was given the same data, in any subgraph."""
        ours = [index, *block_tables(self.tensors[index])]
        for one, same in zip(ours, [twin, *block_tables(other.tensors[twin])], strict=True):
            self.update(one, data=other.tensors[same].data)

    def rewire(self, index: int, data: TensorData) -> None:
        """Wire a weight anew, for float kernels; `data` is what it holds already."""
        self._wire(index, data, self._unwire(index), dynamic=False)

    def drop_vacancies(self) -> None:
        """Remove the unused places at the end, which changes no other tensor's index."""
        self._vacant.sort()
        while self._vacant and self._vacant[-1] == len(self.tensors) - 1:
            self._vacant.pop()
            self._vacant_by_name.pop(self.tensors.pop().name, None)

    def finish(self) -> Subgraph:
        steps = ([*self._inserted.get(at, ()), op] for at, op in enumerate(self.operators))
        operators = tuple(op for step in steps for op in step if op is not _REMOVED)
        return replace(super().finish(), operators=operators)

    def _unwire(self, index: int) -> list[Use]:
        """Remove the weight's decoders, and hand it to its layers as it is."""
        unpacking = unpacking_of(self.original, index)
        own = {index, *block_tables(self.tensors[index])}
        removed = list(unpacking.operators)
        for at in removed:
            op, self.operators[at] = self.operators[at], _REMOVED
            for operand in op.inputs:
                if operand in own or len(self.original.uses.get(operand, ())) != 1:
                    continue
                if (producer := self.original.producers.get(operand)) is None:
                    self._release(operand)
                elif producer not in removed:
                    removed.append(producer)
            for result in op.outputs:
                self._release(result)
        for at, position in unpacking.uses:
            self.operators[at] = with_input(self.operators[at], position, index)
        return sorted(unpacking.uses)

    def _release(self, index: int) -> None:
        if index not in self._released:
            self._released.add(index)
            self.update(index, data=None, shape=(0,), shape_signature=None)
            heappush(self._vacant, index)
            self._vacant_by_name[self.tensors[index].name] = index

    def _wire(self, index: int, data: TensorData, uses: list[Use], dynamic: bool) -> set[Route]:
        if self.tensors[index].dtype == FLOAT32:
            return set()
        routes: set[Route] = set()
        real = None
        for at, position in uses:
            op, self._at = self.operators[at], at
            if reads_directly(self.original, op, position, data, self._target, dynamic=dynamic):
                routes.add("direct")
                if dynamic and op.type == "FULLY_CONNECTED":
                    options = {**(op.options or {}), "asymmetric_quantize_inputs": True}
                    self.operators[at] = _with_options(op, options)
            elif self._can_look_up(op, position, data):
                routes.add("lookup")
                self._look_up(op)
            else:
                routes.add(route := decoder_for(data))
                real = self._decode(index, data, route) if real is None else real
                self.operators[at] = with_input(op, position, real)
        return routes

    def _emit(
        self,
        type: str,
        inputs: list[int],
        name: str,
        shape: tuple[int, ...],
        dtype: DType = FLOAT32,
    ) -> int:
        """Insert an operator in front of the current layer, and return its output."""
        output = self.add(Tensor(name, dtype, shape))
        # CAST's options only repeat the types, whose numbers differ between the formats.
        op = (Operator if type == "CAST" else operator)(type, tuple(inputs), (output,))
        self._inserted.setdefault(self._at, []).append(op)
        return output

    def _reshape(self, source: int, name: str, shape: tuple[int, ...]) -> int:
        sizes = self.add_constant(f"{name}_shape", np.array(shape, np.int32))
        return self._emit("RESHAPE", [source, sizes], name, shape)

    def _decode(self, index: int, data: TensorData, route: Route) -> int:
        name, shape, q = self.tensors[index].name, data.shape, data.quantization
        if route == "DEQUANTIZE":
            return self._emit("DEQUANTIZE", [index], f"{name}_dequantized", shape)
        if route == "BITCAST":
            octets = self._emit("BITCAST", [index], f"{name}_bytes", shape, DTYPES["uint8"])
            codes = self._emit("CAST", [octets], f"{name}_codes", shape, INT32)
            table = self._floats(f"{name}_table", _value_of_each_byte(data))
            return self._emit("GATHER", [table, codes], f"{name}_unpacked", shape)
        if q is None:
            return self._emit("CAST", [index], f"{name}_unpacked", shape)
        codes = self._emit("CAST", [index], f"{name}_codes", shape)
        if q.block_size is None:
            scale, zero_point, _ = parameters_at(q, [slice(0, size) for size in shape])
            tables = [scale, zero_point] if zero_point.any() else [scale]
            operands = [self._floats(f"{name}_table{at}", t) for at, t in enumerate(tables)]
            return self._scale(codes, operands, name, f"{name}_unpacked")
        count = data.count // q.block_size
        blocks = self._reshape(codes, f"{name}_blocks", (count, q.block_size))
        operands = [self._column(table, count) for table in block_tables(self.tensors[index])]
        scaled = self._scale(blocks, operands, name, f"{name}_scaled")
        return self._reshape(scaled, f"{name}_unpacked", shape)

    def _floats(self, name: str, table: Array) -> int:
        return self.add_constant(name, np.array(table, np.float32, ndmin=1))

    def _column(self, table: int, count: int) -> int:
        """A block table as float32, with a row per block."""
        tensor = self.tensors[table]
        if tensor.dtype != FLOAT32:
            table = self._emit("CAST", [table], f"{tensor.name}_float", tensor.shape)
        return self._reshape(table, f"{tensor.name}_column", (count, 1))

    def _scale(self, codes: int, operands: list[int], name: str, result: str) -> int:
        shape = self.tensors[codes].shape
        for zero_point in operands[1:]:
            codes = self._emit("SUB", [codes, zero_point], f"{name}_centred", shape)
        return self._emit("MUL", [codes, operands[0]], result, shape)

    def _can_look_up(self, op: Operator, position: int, data: TensorData) -> bool:
        """Whether a GATHER picks whole rows, which EMBEDDING_LOOKUP does on the codes."""
        if op.type != "GATHER" or position or op.option("batch_dims"):
            return False
        operands = (*op.inputs, *op.outputs)
        if (len(op.inputs), len(op.outputs)) != (2, 1) or not all(map(self.original.has, operands)):
            return False
        dynamic_axes = (self.tensors[op.outputs[0]].shape_signature or ()).count(-1)
        if op.option("axis", 0) not in (0, -len(data.shape)) or dynamic_axes > 1:
            return False
        lookup = Operator("EMBEDDING_LOOKUP", op.inputs[::-1], op.outputs)
        is_read = reads_directly(self.original, lookup, 1, data, self._target, dynamic=False)
        return is_read and len(data.shape) > 1

    def _look_up(self, gather: Operator) -> None:
        """EMBEDDING_LOOKUP takes only a vector of int32, and GATHER ids of any shape and width."""
        (table, ids), result = gather.inputs[:2], self.tensors[gather.outputs[0]]
        given = self.tensors[ids]
        if given.dtype != INT32:
            ids = self._emit("CAST", [ids], f"{result.name}_ids", given.shape, INT32)
            self.update(ids, shape_signature=given.shape_signature)
        if len(given.shape) == 1:
            last = operator("EMBEDDING_LOOKUP", [ids, table], gather.outputs)
        else:
            flat = self.add_constant(f"{result.name}_flat_shape", np.array([-1], np.int32))
            ids = self._emit("RESHAPE", [ids, flat], f"{result.name}_flat", (given.count,), INT32)
            shape = (given.count, *self.tensors[table].shape[1:])
            rows = self._emit("EMBEDDING_LOOKUP", [ids, table], f"{result.name}_rows", shape)
            sizes = list(result.shape_signature or result.shape)
            if -1 in sizes:
                self.update(ids, shape_signature=(-1,))
                self.update(rows, shape_signature=(-1, *shape[1:]))
            elif given.shape:
                sizes[0] = -1  # so that the batch can still be resized
            final = self.add_constant(f"{result.name}_shape", np.array(sizes, np.int32))
            last = operator("RESHAPE", [rows, final], gather.outputs)
        self.operators[self._at] = replace(last, origin=gather.origin)


def _vacancies(subgraph: Subgraph) -> Iterator[int]:
    """The tensors that an earlier edit released."""
    ports = {*subgraph.inputs, *subgraph.outputs}
    ports.update(index for op in subgraph.operators for index in op.intermediates or ())
    for index, tensor in enumerate(subgraph.tensors):
        is_wired = index in ports or index in subgraph.uses or index in subgraph.producers
        if tensor.shape == (0,) and tensor.data is None and not is_wired:
            yield index


def _value_of_each_byte(data: TensorData) -> Array:
    """Without NaN and infinity unless the weight has some, as they would look like damage."""
    table = unpack(np.arange(256, dtype=np.uint8), data.dtype)
    is_finite = all(stream(lambda box: np.isfinite(data.stored(box)).all(), boxes(data.shape)))
    return np.where(np.isfinite(table), table, 0) if is_finite else table


def _with_options(op: Operator, options: dict[str, object]) -> Operator:
    fresh = operator(op.type, op.inputs, op.outputs, version=op.version, **options)
    return replace(op, options_table=fresh.options_table, options=fresh.options)
