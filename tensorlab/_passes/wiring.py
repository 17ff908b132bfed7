"""Connecting a weight to its float layers, so that they compute with its real values."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tensorlab._compute.threads import stream
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import FLOAT32, INT32, TARGET_OF, Array, TargetName
from tensorlab._core.editing import operator
from tensorlab._core.graph import Change, Graph, Key, Operator
from tensorlab._core.quantization import parameters_at
from tensorlab._core.storage import boxes
from tensorlab._formats.constants import load
from tensorlab._formats.packings import unpack
from tensorlab._formats.scales import block_tables, is_tabled
from tensorlab._ops.operators import rule_of
from tensorlab._ops.unpacking import unpacking_of
from tensorlab._passes.constants import Constant
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.formulas import Formula
from tensorlab._targets import TARGETS
from tensorlab._targets.encodings import Route, decoder_for, reads_directly

WEIGHTS_ONLY = "weights_only"
"""A note on stored data: its layers are meant to keep float precision, in whichever format."""

_ROUTES: dict[Route, str] = {
    "direct": "read by its layer's own kernel",
    "lookup": "GATHER became EMBEDDING_LOOKUP",
    "DEQUANTIZE": "decoded by DEQUANTIZE",
    "CAST": "decoded by CAST and arithmetic",
    "BITCAST": "decoded through a table",
}
_WIDENED = "float32, as XNNPACK refuses a hybrid layer whose bias is float16"


class WeightWiring:
    """Stores weights, each once, and gives their layers whatever decodes them."""

    def __init__(self, graph: Graph, target: TargetName) -> None:
        self._graph, self._target = graph, target
        self.changes: list[Change] = []  # of all subgraphs, in order
        self.editors: dict[int, Editor] = {}
        self._nodes: dict[int, list[Node]] = {}  # by their position in `graph`

    def editor(self, number: int) -> Editor:
        if number not in self.editors:
            self.editors[number] = Editor(self._graph, number)
            self.editors[number].changes = self.changes
            self._nodes[number] = self.editors[number].nodes()
        return self.editors[number]

    def put(self, key: Key, data: TensorData, *, dynamic: bool) -> set[Route]:
        """Store `data` and wire it."""
        uses = self.unwire(key)
        self.editor(key[0]).store(key[1], replace(data, notes={WEIGHTS_ONLY: not dynamic}))
        return self._wire(key, data, uses, dynamic)

    def rewire(self, key: Key) -> None:
        """Wire a weight anew, for float kernels."""
        self._wire(key, self.editor(key[0]).data(key[1]), self.unwire(key), dynamic=False)

    def share(self, key: Key, twin: Key) -> None:
        """Use the buffers of a tensor that was given the same data, in any subgraph."""
        editor, theirs = self.editor(key[0]), self.editor(twin[0]).tensors
        ours = [key[1], *block_tables(editor.tensors[key[1]])]
        for one, same in zip(ours, [twin[1], *block_tables(theirs[twin[1]])], strict=True):
            editor.update(one, data=theirs[same].data)

    def uses(self, key: Key) -> list[tuple[Node, int]]:
        """The nodes that put a weight to work, in order, with its position in each."""
        uses = unpacking_of(self.editor(key[0]).original, key[1]).uses
        return [(self._nodes[key[0]][at], position) for at, position in sorted(uses)]

    def unwire(self, key: Key) -> list[tuple[Node, int]]:
        """Remove the weight's decoders, and return the places that now read it as it is."""
        editor, uses = self.editor(key[0]), self.uses(key)
        for node, position in uses:
            editor.set_input(node, position, key[1])
        positions = unpacking_of(editor.original, key[1]).operators
        decoders = [self._nodes[key[0]][at] for at in positions]
        for node in decoders:  # grows by those that only prepared their scales
            editor.remove(node)
            for index in {*node.op.inputs, *node.op.outputs} - {key[1]}:
                maker = editor.producer(index)
                if maker and maker not in decoders and not editor.readers(index):
                    decoders.append(maker)
                editor.drop(index)
        return uses

    def finish(self, *, trim: bool = False) -> Graph:
        graph = self._graph
        for editor in self.editors.values():
            if trim:
                editor.trim()
            graph = editor.finish(graph)
        return graph

    def finish_for_kernels(self) -> Graph:
        """The trimmed graph, in which hybrid layers have float32 biases."""
        graph = self.finish(trim=True)
        biases = WeightWiring(graph, graph.target)
        for key, bias in graph.constants():
            is_half = key[0] in self.editors and bias.dtype.name == "float16"
            if is_half and _is_hybrid_bias(graph, key):
                biases.put(key, load(graph, key).dequantized(np.float32), dynamic=False)
                self.editor(key[0]).report(key[1], "dequantized", _WIDENED)
        return biases.finish(trim=True)

    def describe(self, data: TensorData, routes: set[Route], dynamic: bool) -> Iterator[str]:
        """How a weight reaches its layers, and who can run that, as clauses for a report."""
        dtype, q = data.dtype, data.quantization
        is_storable = dtype.kind == "ggml" or (dtype.kind != "mx" and is_tabled(data))
        formats = [format for format in TARGET_OF if is_storable and dtype.code(format) is not None]
        if not formats:
            yield "it can be run here, but no file holds it"
            return
        yield from (words for route, words in _ROUTES.items() if route in routes)
        if dynamic and not routes <= {"direct", "lookup"}:
            yield "no hybrid kernel reads it"
        runtime = TARGETS[self._target]
        if runtime.format not in formats:
            yield f"only a .{formats[0]} file holds it"
        elif q and q.block_size and (known := runtime.block_types) and dtype.name not in known:
            schemes = " or ".join(name.removeprefix("ggml_") for name in known)
            yield f"{runtime.title}'s own tools read blocks only as {schemes}"

    def _wire(
        self, key: Key, data: TensorData, uses: list[tuple[Node, int]], dynamic: bool
    ) -> set[Route]:
        editor, real = self.editor(key[0]), None
        routes: set[Route] = set()
        for node, position in uses if data.dtype != FLOAT32 else ():
            op, f = node.op, Formula(editor, node, inherit=False)
            if reads_directly(editor.original, op, position, data, self._target, dynamic=dynamic):
                routes.add("direct")
                if dynamic and op.type == "FULLY_CONNECTED":
                    editor.set_options(node, asymmetric_quantize_inputs=True)
            elif self._can_look_up(editor, op, position, data):
                routes.add("lookup")
                editor.replace(node, replace(_look_up(f, op), origin=op.origin))
            else:
                routes.add(route := decoder_for(data, self._target))
                real = _decode(f, key[1], data, route) if real is None else real
                editor.set_input(node, position, real)
        return routes

    def _can_look_up(self, editor: Editor, op: Operator, position: int, data: TensorData) -> bool:
        """Whether a GATHER picks whole rows, which EMBEDDING_LOOKUP does on the codes."""
        if op.type != "GATHER" or position or op.option("batch_dims"):
            return False
        operands = (*op.inputs, *op.outputs)
        if (len(op.inputs), len(op.outputs)) != (2, 1) or not all(map(editor.has, operands)):
            return False
        dynamic_axes = (editor.tensors[op.outputs[0]].shape_signature or ()).count(-1)
        if op.option("axis", 0) not in (0, -len(data.shape)) or dynamic_axes > 1:
            return False
        lookup = Operator("EMBEDDING_LOOKUP", op.inputs[::-1], op.outputs)
        is_read = reads_directly(editor.original, lookup, 1, data, self._target, dynamic=False)
        return is_read and len(data.shape) > 1


def _is_hybrid_bias(graph: Graph, key: Key) -> bool:
    const, subgraph = Constant(graph, key), graph.subgraphs[key[0]]
    weights = [
        op.input(affine[1])
        for op, operand in const.layers
        if operand.role == "bias" and (affine := rule_of(op).affine)
    ]
    is_hybrid = any(subgraph.has(i) and Constant(graph, (key[0], i)).is_hybrid for i in weights)
    return is_hybrid and not const.obstacle()


def _decode(f: Formula, index: int, data: TensorData, route: Route) -> int:
    name, shape, q = f.editor.name(index), data.shape, data.quantization
    result = f"{name}_unpacked"
    if route == "DEQUANTIZE":
        return f.emit("DEQUANTIZE", index, name=f"{name}_dequantized", dtype="float32")
    if route == "BITCAST":
        octets = f.emit("BITCAST", index, name=f"{name}_bytes", dtype="uint8")
        codes = f.cast(octets, "int32", f"{name}_codes")
        table = f.constant(_value_of_each_byte(data), name=f"{name}_table")
        return f.emit("GATHER", table, codes, name=result, shape=shape)
    if q is None:
        return f.cast(index, "float32", result)
    codes = f.cast(index, "float32", f"{name}_codes")
    if q.block_size is None:
        scale, zero_point, _ = parameters_at(q, [slice(0, size) for size in shape])
        tables = enumerate([scale, zero_point] if zero_point.any() else [scale])
        operands = [f.constant(np.atleast_1d(t), name=f"{name}_table{at}") for at, t in tables]
        return _scale(f, codes, operands, name, result)
    count = data.count // q.block_size
    blocks = f.reshape(codes, (count, q.block_size), f"{name}_blocks")
    operands = [_column(f, table, count) for table in block_tables(f.editor.tensors[index])]
    return f.reshape(_scale(f, blocks, operands, name, f"{name}_scaled"), shape, result)


def _column(f: Formula, table: int, count: int) -> int:
    """A block table as float32, with a row per block."""
    name = f.editor.name(table)
    floats = table if f.editor.is_float(table) else f.cast(table, "float32", f"{name}_float")
    return f.reshape(floats, (count, 1), f"{name}_column")


def _scale(f: Formula, codes: int, operands: list[int], name: str, result: str) -> int:
    for zero_point in operands[1:]:
        codes = f.emit("SUB", codes, zero_point, name=f"{name}_centred", shape=f.shape(codes))
    return f.emit("MUL", codes, operands[0], name=result, shape=f.shape(codes))


def _look_up(f: Formula, gather: Operator) -> Operator:
    """EMBEDDING_LOOKUP takes only a vector of int32, and GATHER ids of any shape and width."""
    editor, (table, ids) = f.editor, gather.inputs
    given, result = editor.tensors[ids], editor.tensors[gather.outputs[0]]
    name = result.name
    if given.dtype != INT32:
        ids = f.cast(ids, "int32", f"{name}_ids")
        editor.update(ids, shape_signature=given.shape_signature)
    if len(given.shape) == 1:
        return operator("EMBEDDING_LOOKUP", [ids, table], gather.outputs)
    flat = f.constant([-1], "int32", f"{name}_flat_shape")
    ids = f.emit("RESHAPE", ids, flat, name=f"{name}_flat", shape=(given.count,))
    shape = (given.count, *f.shape(table)[1:])
    rows = f.emit("EMBEDDING_LOOKUP", ids, table, name=f"{name}_rows", shape=shape, dtype="float32")
    sizes = list(result.shape_signature or result.shape)
    if -1 in sizes:
        editor.update(ids, shape_signature=(-1,))
        editor.update(rows, shape_signature=(-1, *shape[1:]))
    elif given.shape:
        sizes[0] = -1  # so that the batch can still be resized
    return operator("RESHAPE", [rows, f.constant(sizes, "int32", f"{name}_shape")], gather.outputs)


def _value_of_each_byte(data: TensorData) -> Array:
    """Without NaN and infinity unless the weight has some, as they would look like damage."""
    table = unpack(np.arange(256, dtype=np.uint8), data.dtype)
    is_finite = all(stream(lambda box: np.isfinite(data.stored(box)).all(), boxes(data.shape)))
    return np.where(np.isfinite(table), table, 0) if is_finite else table
