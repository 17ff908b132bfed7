"""MediaPipe's custom transposed convolution, which only its own runtime and XNNPACK have."""

import struct
from dataclasses import replace

from tensorlab._core.editing import operator
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.graph import Change, Graph, Operator
from tensorlab._passes.context import Context, rewrite
from tensorlab._passes.editor import Editor
from tensorlab._passes.formulas import Formula

TRANSPOSE_BIAS = "CUSTOM:Convolution2DTransposeBias"

_OPTIONS = struct.Struct("<3i")  # the C struct itself: padding, then the strides of W and H
_PADDINGS = {1: "SAME", 2: "VALID"}


def with_builtin_twins(graph: Graph) -> tuple[Graph, list[Change]]:
    is_found = any(op.label == TRANSPOSE_BIAS for s in graph.subgraphs for op in s.operators)
    return rewrite(graph, _use_builtin_twins) if is_found else (graph, [])


def _use_builtin_twins(editor: Editor, context: Context) -> None:
    for node in editor.nodes("CUSTOM"):
        if node.op.label != TRANSPOSE_BIAS:
            continue
        try:
            transposed_convolution(formula := Formula(editor, node), node.op)
        except UnsupportedError:
            continue  # it stays, like any other custom operator
        formula.replace_node()
        reason = f"{node.op.custom_code} became TRANSPOSE_CONV, which computes the same"
        editor.report(node.op.outputs[0], "replaced", reason)


def transposed_convolution(f: Formula, op: Operator) -> None:
    raw = (op.custom_options or b"").ljust(_OPTIONS.size, b"\0")
    padding, stride_w, stride_h = _OPTIONS.unpack_from(raw)
    operands = op.inputs + op.outputs
    ranks = [len(f.shape(index)) if f.editor.has(index) else None for index in operands]
    if padding not in _PADDINGS or min(stride_w, stride_h) < 1 or ranks != [4, 4, 1, 4]:
        raise UnsupportedError("its options or its operands are not those that MediaPipe writes")
    x, weight, bias, output = operands
    shape = f.constant(f.shape(output), "int32", f"{f.editor.name(output)}_shape")
    twin = operator(
        "TRANSPOSE_CONV",
        [shape, weight, x, bias],
        [output],
        version=3,  # the first with a bias
        padding=_PADDINGS[padding],
        stride_w=stride_w,
        stride_h=stride_h,
    )
    f.put(replace(twin, origin=op.origin))
