"""Inserting QUANTIZE and DEQUANTIZE wherever a tensor is needed in another type."""

from dataclasses import replace

from tensorlab._core.dtypes import DTYPES, DType
from tensorlab._core.editing import operator
from tensorlab._core.errors import ArgumentError
from tensorlab._passes.context import Context, Range
from tensorlab._passes.editor import Editor, Node

_VERSIONS = {("QUANTIZE", "int16"): 2, ("DEQUANTIZE", "int8"): 2, ("DEQUANTIZE", "int16"): 3}


def insert_conversions(editor: Editor, context: Context) -> None:
    """A tensor has the type of its producer; readers that want another share one copy."""
    copies: dict[tuple[int, DType | None], int] = {}
    read = editor.activations({index for node in editor.nodes() for index in node.op.inputs})
    empty = {i for i in read if not (editor.tensors[i].count or editor.producer(i))}
    empty -= set(editor.inputs)
    context.ranges |= dict.fromkeys(empty, Range(0, 0))

    def as_type(index: int, dtype: DType | None, node: Node | None) -> int:
        if index in empty:  # a constant without values has no data to show that it is one
            empty.remove(index)
            _set_type(editor, context, index, dtype)
        held = context.types.get(index)
        if held == dtype or not editor.activations([index]):
            return index
        if (index, dtype) not in copies:
            direct = not (held and dtype) or (held.name, dtype.name) in context.target.requantizes
            source = index if direct else as_type(index, _go_between(context, held, dtype), node)
            reader = node.op.label if node else "the model's output"
            copies[index, dtype] = convert(editor, context, source, dtype, node, reader)
        return copies[index, dtype]

    for index in editor.activations(editor.inputs):
        dtype = _edge_type(editor, context, index, context.request.input_type)
        _set_type(editor, context, index, dtype)
    for node in editor.nodes():
        dtype = context.precisions[node].activations if node in context.precisions else None
        inputs = [as_type(index, dtype, node) for index in node.op.inputs]
        editor.replace(node, replace(node.op, inputs=tuple(inputs)))
        for index in editor.activations(node.op.outputs):
            _set_type(editor, context, index, dtype)
    editor.outputs = [
        index
        if index in context.float_outputs
        else as_type(index, _edge_type(editor, context, index, context.request.output_type), None)
        for index in editor.outputs
    ]


def convert(
    editor: Editor,
    context: Context,
    source: int,
    dtype: DType | None,
    before: Node | None,
    reader: str,
) -> int:
    """Insert a node that copies an activation into a type, or to float, and return the copy."""
    kind = "QUANTIZE" if dtype else "DEQUANTIZE"
    like = editor.tensors[source]
    name = f"{like.name}_{kind.title()}"
    copy = editor.add(replace(like, name=name, quant=None, is_variable=False))
    _require_range(editor, context, source)
    context.ranges[copy] = context.ranges[source]
    _set_type(editor, context, copy, dtype)
    version = _VERSIONS.get((kind, (dtype or context.types[source]).name), 1)
    op = operator(kind, [source], [copy], version=version)
    context.conversions.add(editor.insert(op, before))
    wanted = dtype or "float32"
    editor.report(copy, "inserted", f"{kind} of {like.name!r} to {wanted}, for {reader}")
    return copy


def _go_between(context: Context, held: DType | None, wanted: DType | None) -> DType | None:
    """int8, if two conversions can go through it, and otherwise float."""
    steps = {(str(held), "int8"), ("int8", str(wanted))}
    return DTYPES["int8"] if steps <= context.target.requantizes else None


def _edge_type(editor: Editor, context: Context, index: int, wanted: DType | None) -> DType | None:
    wanted = wanted if editor.number else context.request.end_types.get(index, wanted)
    if wanted and index in context.masks:
        reason = "it stays float: it holds an attention mask or infinities, beyond any scale"
        editor.report(index, "kept", reason)
        return None
    return wanted


def _set_type(editor: Editor, context: Context, index: int, dtype: DType | None) -> None:
    if dtype:
        _require_range(editor, context, index)
        context.types[index] = dtype


def _require_range(editor: Editor, context: Context, index: int) -> None:
    if index not in context.ranges:
        lack = "ranges has no row for"
        if (inherited := context.request.inherited).ranges:
            lack = f"the ranges from {inherited.origin} have none for"
        raise ArgumentError(
            f"{lack} {editor.mention(index)}: add one to ranges=, or pass data= as well, "
            "to calibrate what is missing"
        )
