"""Inserting QUANTIZE and DEQUANTIZE wherever a tensor is needed in another type."""

from dataclasses import replace

from tensorlab._core.dtypes import DType
from tensorlab._core.editing import operator
from tensorlab._core.errors import ArgumentError
from tensorlab._passes.integer.draft import Draft
from tensorlab._passes.integer.records import Range, Step

_VERSIONS = {("QUANTIZE", "int16"): 2, ("DEQUANTIZE", "int8"): 2, ("DEQUANTIZE", "int16"): 3}


def insert_conversions(draft: Draft) -> None:
    """A tensor has the type of its producer; readers that want another share one copy."""
    copies: dict[tuple[int, DType | None], int] = {}
    unwritten = set(draft.readers()) - set(draft.producers()) - set(draft.inputs)
    empty = {index for index in draft.activations(unwritten) if not draft.tensors[index].count}
    draft.ranges |= dict.fromkeys(empty, Range(0, 0))

    def as_type(index: int, dtype: DType | None, reader: str) -> int:
        if index in empty:  # a constant without values has no data to show that it is one
            empty.remove(index)
            _set_type(draft, index, dtype)
        held = draft.types.get(index)
        if held == dtype or not draft.activations([index]):
            return index
        if (index, dtype) not in copies:
            direct = not (held and dtype) or (held.name, dtype.name) in draft.rules.requantizes
            source = index if direct else as_type(index, None, reader)
            copies[index, dtype] = convert(draft, source, dtype, reader)
        return copies[index, dtype]

    for index in draft.activations(draft.inputs):
        _set_type(draft, index, _edge_type(draft, index, draft.request.input_type))
    steps, draft.steps = draft.steps, []
    for step in steps:
        dtype = step.layer.activations if step.layer else None
        inputs = [as_type(index, dtype, step.op.label) for index in step.op.inputs]
        step.op = replace(step.op, inputs=tuple(inputs))
        draft.steps.append(step)
        for index in draft.activations(step.op.outputs):
            _set_type(draft, index, dtype)
    draft.outputs = [
        as_type(index, _edge_type(draft, index, draft.request.output_type), "the model's output")
        for index in draft.outputs
    ]


def convert(draft: Draft, source: int, dtype: DType | None, reader: str) -> int:
    """Append a step that copies an activation into a type, or to float, and return the copy."""
    kind = "QUANTIZE" if dtype else "DEQUANTIZE"
    like = draft.tensors[source]
    name = f"{like.name}_{kind.title()}"
    copy = draft.add(replace(like, name=name, quant=None, is_variable=False))
    if dtype:
        _require_range(draft, source)
        draft.types[copy] = dtype
    draft.ranges[copy] = draft.ranges[source]
    version = _VERSIONS.get((kind, (dtype or draft.types[source]).name), 1)
    draft.steps.append(Step(operator(kind, [source], [copy], version=version), converts=True))
    wanted = dtype or "float32"
    draft.report(copy, "inserted", f"{kind} of {like.name!r} to {wanted}, for {reader}")
    return copy


def _edge_type(draft: Draft, index: int, wanted: DType | None) -> DType | None:
    if wanted and index in draft.masks:
        draft.report(
            index,
            "kept",
            "it stays float: it holds an attention mask or infinities, beyond any scale",
        )
        return None
    return wanted


def _set_type(draft: Draft, index: int, dtype: DType | None) -> None:
    if dtype:
        _require_range(draft, index)
        draft.types[index] = dtype


def _require_range(draft: Draft, index: int) -> None:
    if index not in draft.ranges:
        raise ArgumentError(
            f"ranges has no row for {draft.mention(index)}: add one, or pass data= as well, "
            "to calibrate what is missing"
        )
