"""Keeping a resource variable as codes, where all that reads it is integer.

This runs on the finished graph, because a variable is shared by subgraphs: one gives it its first
value, and others read and write it.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.editing import operator
from tensorlab._core.graph import Change, Graph, Tensor
from tensorlab._core.quantization import Quantization
from tensorlab._formats.constants import quantization_of
from tensorlab._numerics.arithmetic import round_away
from tensorlab._passes.editor import Editor, Node
from tensorlab._targets import Target

Access = tuple[Editor, Node]

_ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")


def variable_of(editor: Editor, access: Node) -> tuple[object, ...] | None:
    """What names the variable in every subgraph; None if its handle was passed in."""
    handle = editor.producer(access.op.input(0))
    if handle is None or handle.op.type != "VAR_HANDLE":
        return None
    return handle.op.option("container", ""), handle.op.option("shared_name", "")


def quantize_variables(
    graph: Graph, changes: list[Change], target: Target
) -> tuple[Graph, list[Change]]:
    numbers = (
        n
        for n, s in enumerate(graph.subgraphs)
        if any(op.type == "VAR_HANDLE" for op in s.operators)
    )
    editors = [Editor(graph, number) for number in numbers]
    accesses: dict[object, list[Access]] = defaultdict(list)
    for editor in editors:
        for handle in editor.nodes("VAR_HANDLE"):
            for node in (node for index in handle.op.outputs for node in editor.readers(index)):
                if node.op.type not in _ACCESSES:  # it is passed on, to accesses that we cannot see
                    return graph, changes
                accesses[variable_of(editor, node)].append((editor, node))
    settled: set[tuple[int, int]] = set()
    for each in accesses.values():
        if found := _integer_form(graph, each, target):
            for editor, node in each:
                change = _read_codes if node.op.type == "READ_VARIABLE" else _write_codes
                settled |= {(editor.number, index) for index in change(editor, node, *found)}
    changes = [change for change in changes if (change.subgraph, change.id) not in settled]
    for editor in editors:
        graph, changes = editor.finish(graph), changes + editor.changes
    return graph, changes


def _integer_form(
    graph: Graph, accesses: list[Access], target: Target
) -> tuple[Tensor, Quantization] | None:
    """The first of the integer copies that are made of its value, if nothing reads the floats."""
    copies = []
    for editor, node in accesses:
        value = (*node.op.inputs, *node.op.outputs)[-1]
        if not editor.is_float(value):
            return None
        if node.op.type == "READ_VARIABLE":
            readers = editor.readers(value)
            if value in editor.outputs or any(each.op.type != "QUANTIZE" for each in readers):
                return None
            copies += [(editor.number, each.op.outputs[0]) for each in readers]
    types = {graph.tensor(key).dtype.name for key in copies}
    if len(types) != 1 or not types <= set(target.variable_types):
        return None
    grid = quantization_of(graph, copies[0])
    return (graph.tensor(copies[0]), grid) if grid else None


def _has_grid(editor: Editor, index: int, like: Tensor, grid: Quantization) -> bool:
    tensor = editor.tensors[index]
    if tensor.dtype != like.dtype or not editor.original.has(index):
        return False
    return (
        tensor.quant is like.quant or quantization_of(editor.graph, (editor.number, index)) == grid
    )


def _read_codes(editor: Editor, read: Node, like: Tensor, grid: Quantization) -> list[int]:
    """Returns the tensors whose rows in `changes` no longer hold."""
    value, gone = read.op.outputs[0], []
    editor.update(value, dtype=like.dtype, quant=like.quant)
    for conversion in editor.readers(value):
        copy = conversion.op.outputs[0]
        if _has_grid(editor, copy, like, grid) and copy not in editor.outputs:
            for node in editor.readers(copy):
                inputs = tuple(value if index == copy else index for index in node.op.inputs)
                editor.replace(node, replace(node.op, inputs=inputs))
            editor.remove(conversion)
            editor.drop(copy)
            gone.append(copy)
    editor.report(value, "quantized", f"{like.dtype}: the variable holds codes")
    return [value, *gone]


def _write_codes(editor: Editor, write: Node, like: Tensor, grid: Quantization) -> list[int]:
    handle, value = write.op.inputs
    if editor.is_constant(value):
        steps = round_away(editor.data(value).real() / grid.scale) + grid.zero_point
        codes = TensorData.of(
            np.clip(steps, *like.dtype.limits), dtype=like.dtype, quantization=grid
        )
        reason = f"{like.dtype}, with the parameters of its variable"
        editor.set_constant(write, 1, codes, "quantized", reason)
        editor.drop_unread_constants()
        return [handle, value]
    source, maker = value, editor.producer(value)
    if (
        maker
        and maker.op.type == "DEQUANTIZE"
        and editor.tensors[maker.op.inputs[0]].dtype == like.dtype
    ):
        source = maker.op.inputs[0]
    if not _has_grid(editor, source, like, grid):
        name = f"{editor.name(source)}_Quantize"
        copy = editor.add(
            replace(editor.tensors[value], name=name, dtype=like.dtype, quant=like.quant)
        )
        version = 2 if like.dtype.bits > 8 else 1
        editor.insert(operator("QUANTIZE", [source], [copy], version=version), write)
        editor.report(copy, "inserted", f"QUANTIZE of {editor.name(source)!r}, for its variable")
        source = copy
    editor.set_input(write, 1, source)
    if maker and not (editor.readers(value) or value in editor.outputs):
        editor.remove(maker)
        editor.drop(value)
        return [handle, value]
    return [handle]
