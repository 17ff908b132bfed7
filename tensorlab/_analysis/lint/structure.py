"""Checks on how tensors, operators and signatures are wired."""

from collections import Counter

from tensorlab._analysis.lint.subject import Finding, Findings, Subject
from tensorlab._core.graph import ABSENT, Operator
from tensorlab._formats.scales import block_tables
from tensorlab._ops.operators import rule_of
from tensorlab._passes.compaction import emptied_tensors
from tensorlab._targets import ethos_u, is_quantizable

EXPORT_AGAIN = "Export the model again, or undo the edit that changed it."


def _output_of(s: Subject, op: Operator) -> int | None:
    return next(filter(s.subgraph.has, op.outputs), None)


def indices_out_of_range(s: Subject) -> Findings:
    has, there = s.subgraph.has, f"and the subgraph has {len(s.tensors)} tensors."
    for side, indices in (("input", s.subgraph.inputs), ("output", s.subgraph.outputs)):
        for index in indices:
            if not has(index):
                yield Finding(
                    None, f"An {side} of the subgraph is tensor {index}, {there}", EXPORT_AGAIN
                )
    for at, op in enumerate(s.subgraph.operators):
        optional = (i for i in (*op.inputs, *(op.intermediates or ())) if i != ABSENT)
        for index in dict.fromkeys((*optional, *op.outputs)):
            if not has(index):
                message = f"{s.label(at)} names tensor {index}, {there}"
                yield Finding(_output_of(s, op), message, EXPORT_AGAIN)
        for field, number in (op.options or {}).items():
            if field.endswith("subgraph_index") and not 0 <= number < len(s.graph.subgraphs):
                message = f"{s.label(at)} has {field} {number}, and the model has no such subgraph."
                yield Finding(_output_of(s, op), message, EXPORT_AGAIN)


def missing_operands(s: Subject) -> Findings:
    for at, op in enumerate(s.subgraph.operators):
        rule = rule_of(op)
        if not (is_quantizable(op) or rule.flow != "none"):
            continue
        absent = [p for p in (rule.affine or (0,))[:2] if op.input(p) == ABSENT]
        if absent or not op.outputs:
            what = f"input {absent[0]}" if absent else "output"
            yield Finding(_output_of(s, op), f"{s.label(at)} lacks its {what}.", EXPORT_AGAIN)


def several_producers(s: Subject) -> Findings:
    origins = dict.fromkeys(s.subgraph.inputs, "is an input of the subgraph")
    for at, op in s.operators.items():
        for index in op.outputs:
            tensor = s.tensors[index]
            origin = origins.get(index) or (tensor.is_constant and "is a constant")
            if origin and not tensor.is_variable:
                message = f"{s.label(at)} writes this tensor, which {origin} too."
                yield Finding(index, message, "Give the operator an output tensor of its own.")
            origins[index] = f"is written by {s.label(at)}"


def _is_given(s: Subject, index: int) -> bool:
    """Whether a tensor has a value before any operator runs."""
    tensor = s.tensors[index]
    stored = tensor.is_constant or tensor.external_buffer or tensor.damage or tensor.count == 0
    return bool(stored) or tensor.is_variable or index in s.subgraph.inputs


def _is_scratch(s: Subject, index: int) -> bool:
    return any(
        s.subgraph.operators[at].custom_code == ethos_u.COMPILED and position in ethos_u.SCRATCH
        for at, position in s.subgraph.uses.get(index, ())
    )


def undefined_tensors(s: Subject) -> Findings:
    for index in sorted({*s.subgraph.uses, *filter(s.subgraph.has, s.subgraph.outputs)}):
        if index not in s.subgraph.producers and not (_is_given(s, index) or _is_scratch(s, index)):
            uses = s.subgraph.uses.get(index)
            reader = f"{s.label(uses[0].operator)} reads" if uses else "The subgraph returns"
            yield Finding(
                index,
                f"{reader} this tensor, which has no data and is neither an input nor computed.",
                "Make it an input or a constant, or restore the operator that wrote it.",
            )


def operators_out_of_order(s: Subject) -> Findings:
    first_writers = {i: at for at, op in reversed(s.operators.items()) for i in op.outputs}
    for index, uses in s.subgraph.uses.items():
        writer, reader = first_writers.get(index, -1), uses[0].operator
        if writer >= reader and not _is_given(s, index):
            message = (
                f"{s.label(reader)} reads this tensor before {s.label(writer)} has written it."
            )
            yield Finding(index, message, "Sort the operators so that each follows its inputs.")


def signature_mismatches(s: Subject) -> Findings:
    fix = "Point the signature at the subgraph's inputs and outputs, or remove it."
    for signature in s.graph.signatures:
        title = f"The signature {signature.key!r}"
        if s.number == 0 and not 0 <= signature.subgraph < len(s.graph.subgraphs):
            yield Finding(
                None, f"{title} names subgraph {signature.subgraph}, which is absent.", fix
            )
        if signature.subgraph != s.number:
            continue
        for side, ports, real in (
            ("input", signature.inputs, s.subgraph.inputs),
            ("output", signature.outputs, s.subgraph.outputs),
        ):
            strays = [(name, index) for name, index in ports if index not in real]
            for name, index in strays:
                message = (
                    f"{title} takes tensor {index} for its {side} {name!r}, but that is no {side}."
                )
                yield Finding(index if s.subgraph.has(index) else None, message, fix)
            left_out = set(filter(s.subgraph.has, real)) - {index for _, index in ports}
            for index in sorted(left_out) if side == "input" and not strays else ():
                yield Finding(index, f"{title} gives no way to set this input.", fix)


def shape_signature_mismatches(s: Subject) -> Findings:
    for index, tensor in enumerate(s.tensors):
        shape, signature = tensor.shape, tensor.shape_signature
        if signature and (
            len(signature) != len(shape)
            or any(size not in (-1, real) for size, real in zip(signature, shape, strict=True))
        ):
            message = f"Its shape signature {signature} does not fit its shape {shape}."
            yield Finding(index, message, "Repeat the shape there, with -1 for each dynamic axis.")


def repeated_names(s: Subject) -> Findings:
    counts = Counter(tensor.name for tensor in s.tensors if tensor.name)
    for index, tensor in enumerate(s.tensors):
        if (count := counts.pop(tensor.name, 0)) > 1:
            yield Finding(
                index,
                f"{count} tensors of this subgraph have this name, so tools that go by "
                "name mix them up.",
                "Rename them in the exporter; here, use (subgraph, id) as the key.",
            )


def unused_tensors(s: Subject) -> Findings:
    subgraph = s.subgraph
    used = {*subgraph.uses, *subgraph.producers, *subgraph.inputs, *subgraph.outputs}
    used.update(index for op in subgraph.operators for index in op.intermediates or ())
    used.update(index for tensor in s.tensors for index in block_tables(tensor))
    used |= emptied_tensors(s.graph, s.number)  # no file will have them
    for index, tensor in enumerate(s.tensors):
        if index not in used:
            size = f", which stores {tensor.nbytes:,} bytes" if tensor.is_constant else ""
            fix = "Drop it: m.extract(m.inputs, m.outputs) keeps only what is used."
            yield Finding(index, f"No operator reads or writes this tensor{size}.", fix)


def unused_buffers(s: Subject) -> Findings:
    buffers = s.graph.buffers
    for at in s.graph.unused_buffers if s.number == 0 else ():
        if at < len(buffers) and (blob := buffers[at]) is not None:
            message = f"Buffer {at} holds {blob.nbytes:,} bytes that no tensor or metadata names."
            yield Finding(None, message, "Export the model again to leave it out.")
