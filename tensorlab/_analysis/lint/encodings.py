"""Checks that a tensor's bytes, scales and type fit its shape and the operators that read it."""

from tensorlab._analysis.lint.structure import EXPORT_AGAIN
from tensorlab._analysis.lint.subject import Finding, Findings, Subject
from tensorlab._core.dtypes import DType
from tensorlab._core.errors import FormatError
from tensorlab._core.graph import CustomDetails, Foreign, Tensor
from tensorlab._core.quantization import Quantization
from tensorlab._formats.scales import corrected_axis, read_quantization
from tensorlab._ops.operators import rule_of
from tensorlab._ops.weights import StoredWeight
from tensorlab._runtime.placement import misread_weights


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
    return [(i, s.tensors[i], fault) for (n, i), fault in s.faults.items() if n == s.number]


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


def _is_ragged(q: Quantization, shape: tuple[int, ...]) -> bool:
    return any(size % block for size, block in zip(shape, q.block_shape or (), strict=False))


def ragged_blocks(s: Subject) -> Findings:
    for index, tensor in enumerate(s.tensors):
        q = s.quantization(index) if tensor.quant and tensor.quant.details else None
        if q and _is_ragged(q, tensor.shape):
            message = f"Blocks of {q.block_shape} do not divide its shape {tensor.shape}."
            yield Finding(index, message, "Choose a block size that divides the axis, or channels.")


def wrong_axes(s: Subject) -> Findings:
    for index, tensor in enumerate(s.tensors):
        q = s.quantization(index) if tensor.quant else None
        if q is None or q.axis is None or tensor.quant is None:
            continue
        if (axis := corrected_axis(s.subgraph, tensor)) is not None:
            if s.target.is_device and s.role(index) == "bias":
                continue  # their kernels never read a bias's scales
            message = (
                f"Its {q.scale.size} scales claim axis {tensor.quant.axis}, but in its shape "
                f"{tensor.shape} they fit axis {axis}."
            )
            fix = f"Set the axis to {axis}: m.replace({{key: m[key]}}) does so."
            yield Finding(index, message, fix)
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
        elif wanted is None and s.specification.has_integer_kernel(op) and not rule.copies:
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
        if rule_of(op).keeps_type and len(given) == 1:
            types[op.outputs[0]] = given.pop()
    return types


def disagreeing_types(s: Subject) -> Findings:
    types = _computed_types(s)
    for at, op in s.operators.items():
        affine, wanted = rule_of(op).affine, types[op.outputs[0]]
        if rule_of(op).keeps_type:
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
    return tensor.dtype.code(s.target.format) is not None


def unstorable_types(s: Subject) -> Findings:
    for index, tensor in enumerate(s.tensors):
        if not _is_storable(s, tensor):
            yield Finding(
                index,
                f"It is {tensor.dtype}, which a {s.target.format} file cannot store.",
                "Use it for trials only, and pick another scheme for the model that you save.",
            )


def unrunnable_weights(s: Subject) -> Findings:
    """Encodings that the target refuses, or runs with wrong results and no complaint."""
    for at, op in s.operators.items():
        if s.verdicts[at].is_failure:  # which says more
            continue
        for weight in misread_weights(s.graph, s.number, op, s.target):
            index, q = op.inputs[weight.position], weight.quantization
            if _is_storable(s, s.tensors[index]) and not _has_other_fault(weight):
                form = f" per {'block' if q.block_shape else q.granularity}" if q else ""
                yield Finding(
                    index,
                    f"{s.target.title} has no correct kernel for {s.label(at)} with weights of "
                    f"{weight.dtype}{form}.",
                    f"Quantize the float model again, with target={s.target.name!r}.",
                )


def _has_other_fault(weight: StoredWeight) -> bool:
    """Missing scales, ragged blocks, zero points and axes have checks of their own."""
    q, rule = weight.quantization, rule_of(weight.op)
    if q is None:
        return weight.dtype.kind == "int"
    is_shifted = rule.affine and weight.dtype.numpy.kind == "i" and q.zero_point.any()
    return (
        bool(is_shifted) or _is_ragged(q, weight.shape) or q.axis not in (None, weight.usual_axis)
    )
