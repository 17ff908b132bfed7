"""Checks that a tensor's bytes, scales and type fit its shape and the operators that read it."""

from tensorlab._analysis.lint.structure import EXPORT_AGAIN
from tensorlab._analysis.lint.subject import Finding, Findings, Subject
from tensorlab._core.dtypes import TARGET_OF, DType
from tensorlab._core.errors import FormatError
from tensorlab._core.graph import CustomDetails, Foreign, Operator, Tensor
from tensorlab._formats.scales import has_misplaced_axis, read_quantization
from tensorlab._ops.operators import rule_of

_FORMAT_OF = {target: format for format, target in TARGET_OF.items()}
_SAME_TYPES = frozenset(
    [
        "ADD",
        "SUB",
        "MUL",
        "DIV",
        "MAXIMUM",
        "MINIMUM",
        "SQUARED_DIFFERENCE",
        "CONCATENATION",
        "PACK",
        "ADD_N",
    ]
)


def _is_foreign(tensor: Tensor) -> bool:
    """Whether a tensor may be sound, but is stored in a way that we cannot read."""
    details = tensor.quant.details if tensor.quant else None
    return not tensor.damage and bool(
        tensor.external_buffer
        or tensor.compression
        or tensor.dtype.kind in ("opaque", "mx")
        or isinstance(details, CustomDetails | Foreign)
    )


def _faults(s: Subject) -> list[tuple[int, Tensor, str]]:
    found = ((index, s.faults.get((s.number, index))) for index in range(len(s.tensors)))
    return [(index, s.tensors[index], fault) for index, fault in found if fault]


def _scale_fault(s: Subject, tensor: Tensor) -> str | None:
    if tensor.dtype.kind != "int" or tensor.damage or min(tensor.shape, default=0) < 0:
        return None
    try:
        read_quantization(s.subgraph, tensor)
    except FormatError as fault:
        return str(fault)
    return None


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def unchecked_tensors(s: Subject) -> Findings:
    for index, tensor, fault in _faults(s):
        if _is_foreign(tensor):
            fix = "Check it with the tool that wrote it."
            yield Finding(index, f"This tensor was not checked: {fault}.", fix)


def damaged_tensors(s: Subject) -> Findings:
    for index, tensor, fault in _faults(s):
        if not _is_foreign(tensor) and fault != _scale_fault(s, tensor):
            yield Finding(index, _sentence(fault), EXPORT_AGAIN)


def miscounted_scales(s: Subject) -> Findings:
    fix = "Store one scale and one zero point for the tensor, or one of each for every channel."
    for index, tensor in enumerate(s.tensors):
        quant = tensor.quant
        if quant is None or tensor.dtype.kind != "int" or _is_foreign(tensor):
            continue
        scales, zeros = (0 if v is None else v.size for v in (quant.scale, quant.zero_point))
        if (s.number, index) in s.faults and (fault := _scale_fault(s, tensor)):
            yield Finding(index, _sentence(fault), fix)
        elif scales and zeros != scales and quant.details is None:
            yield Finding(index, f"It has {scales} scales but {zeros} zero points.", fix)


def ragged_blocks(s: Subject) -> Findings:
    for index, tensor in enumerate(s.tensors):
        q = s.quantization(index) if tensor.quant and tensor.quant.details else None
        if (
            q
            and q.block_shape
            and any(n % b for n, b in zip(tensor.shape, q.block_shape, strict=True))
        ):
            message = f"Blocks of {q.block_shape} do not divide its shape {tensor.shape}."
            yield Finding(index, message, "Choose a block size that divides the axis, or channels.")


def wrong_axes(s: Subject) -> Findings:
    for index, tensor in enumerate(s.tensors):
        q = s.quantization(index) if tensor.quant else None
        if q is None or q.axis is None or tensor.quant is None:
            continue
        if has_misplaced_axis(tensor):
            message = f"Its scales claim axis {tensor.quant.axis}, but it has only one axis."
            yield Finding(index, message, "Set the axis to 0: m.replace({key: m[key]}) does so.")
        else:
            yield from _axis_against_readers(s, index, q.axis)


def _axis_against_readers(s: Subject, index: int, axis: int) -> Findings:
    """DEQUANTIZE honours any axis, so only the operators that read the codes count."""
    rank = len(s.tensors[index].shape)
    for at, op, position in s.readers(index):
        rule = rule_of(op)
        wanted = rule.operand(position).channel_axis
        if wanted is not None and wanted % rank != axis:
            yield Finding(
                index,
                f"Its scales run along axis {axis}, but {s.label(at)} applies them along "
                f"axis {wanted % rank}.",
                f"Quantize it again, per channel along axis {wanted % rank}.",
            )
        elif wanted is None and rule.versions and not rule.copies:
            yield Finding(
                index,
                f"It has a scale for each channel, but {s.label(at)} uses only one for this input.",
                "Quantize it per tensor.",
            )


def _computed_types(s: Subject) -> list[DType]:
    """LiteRT's arithmetic kernels give their output the inputs' type, whatever the file says."""
    types = [tensor.dtype for tensor in s.tensors]
    for op in s.operators.values():
        given = {types[index] for index in op.inputs if index >= 0}
        if op.type in _SAME_TYPES and len(given) == 1:
            types[op.outputs[0]] = given.pop()
    return types


def disagreeing_types(s: Subject) -> Findings:
    types = _computed_types(s)
    for at, op in s.operators.items():
        affine, wanted = rule_of(op).affine, types[op.outputs[0]]
        if op.type in _SAME_TYPES:
            strays = [i for i in op.inputs if i >= 0 and types[i] != wanted]
        elif affine and (source := op.input(affine[0])) >= 0 and types[source].kind == "int":
            strays = [i for i in map(op.input, affine) if i >= 0 and types[i].kind == "float"]
            wanted = types[source]
        else:
            continue
        for index in strays:
            yield Finding(
                index,
                f"It is {types[index]}, but {s.label(at)} computes in {wanted}.",
                "Quantize all of the operator's operands or none, or convert this one first.",
            )


def stale_result_types(s: Subject) -> Findings:
    for index, (tensor, computed) in enumerate(zip(s.tensors, _computed_types(s), strict=True)):
        if tensor.dtype != computed:
            writer = s.label(s.subgraph.producers[index])
            message = f"{writer} gives {computed}, but its output is declared as {tensor.dtype}."
            yield Finding(
                index, message, "Correct the declared type: not every runtime overrides it."
            )


def _is_storable(s: Subject, tensor: Tensor) -> bool:
    return tensor.dtype.code(_FORMAT_OF[s.target]) is not None


def unstorable_types(s: Subject) -> Findings:
    for index, tensor in enumerate(s.tensors):
        if not _is_storable(s, tensor):
            yield Finding(
                index,
                f"It is {tensor.dtype}, which a {_FORMAT_OF[s.target]} file cannot store.",
                "Use it for trials only, and pick another scheme for the model that you save.",
            )


def unrunnable_weights(s: Subject) -> Findings:
    """Encodings that LiteRT refuses, or runs with wrong results and no complaint."""
    for index, tensor in enumerate(s.tensors):
        if tensor.is_constant and tensor.dtype.name != "float32" and _is_storable(s, tensor):
            q = s.quantization(index)
            granularity = "none" if q is None else "block" if q.block_shape else q.granularity
            for at, op, position in s.readers(index):
                is_weight = rule_of(op).operand(position).role == "weight"
                if is_weight and _misreads(s, op, tensor, granularity):
                    form = tensor.dtype.name + (f" per {granularity}" if q else "")
                    yield Finding(
                        index,
                        f"LiteRT has no correct kernel for {s.label(at)} with weights of {form}.",
                        "Quantize the float model again, with target='litert'.",
                    )


def _misreads(s: Subject, op: Operator, weight: Tensor, granularity: str) -> bool:
    name, output = weight.dtype.name, s.tensors[op.outputs[0]].dtype
    if op.type == "GATHER":
        return granularity != "none" and output.kind == "float"
    if op.type == "EMBEDDING_LOOKUP":
        return name == "float16" and output != weight.dtype
    if not rule_of(op).affine or (weight.dtype.kind == "float" and output == weight.dtype):
        return False
    if granularity == "block":
        return (op.type, name) != ("FULLY_CONNECTED", "int4")
    if name == "uint8":
        return granularity == "channel"
    return name not in ("int8", "int4", "int2")
