"""Checks that the target's kernels take each operator, and compute it rightly."""

from collections.abc import Iterator

from tensorlab._analysis.lint.subject import Finding, Findings, Subject
from tensorlab._core.graph import Graph
from tensorlab._runtime.placement import Placement, placed_operators
from tensorlab._targets import TARGETS, Call, Target
from tensorlab._targets.limits import QUANTIZE_FOR_IT, Outcome
from tensorlab._targets.versions import version_of


def _judged(s: Subject, outcome: Outcome, what: str) -> Findings:
    for at, verdict in s.verdicts.items():
        if verdict.outcome == outcome and verdict.reason:
            outputs = filter(s.subgraph.has, s.subgraph.operators[at].outputs)
            message = f"{s.target.title} {what.format(s.label(at))}: {verdict.reason}."
            yield Finding(next(outputs, None), message, verdict.fix.format(target=s.target.name))


def unsupported_operators(s: Subject) -> Findings:
    return _judged(s, "refused", "cannot run {}")


def wrong_results(s: Subject) -> Findings:
    return _judged(s, "wrong", "computes {} wrongly, without an error")


def operators_on_the_cpu(s: Subject) -> Findings:
    return _judged(s, "cpu", "leaves {} to the CPU")


def _siblings(s: Subject) -> Iterator[Target]:
    """Once for a model: what they find may lie in any subgraph."""
    if s.number == 0:
        yield from (TARGETS[name] for name in s.target.siblings)


def wrong_elsewhere(s: Subject) -> Findings:
    """Only where the sibling takes the whole file: if it refuses any part, nothing is silent."""
    for sibling in _siblings(s):
        places = list(placed_operators(s.graph, sibling))
        if any(place.runs_on == "none" for *_, place in places):
            continue
        if _has_unread_buffers(s.graph, sibling) and sibling.micro:  # others crash on them
            yield _outside_buffers(sibling)
        alike: dict[Placement, list[tuple[int, int]]] = {}
        for number, at, place in places:
            is_new = number > 0 or not s.fails_already(at)
            if place.is_wrong and is_new:
                alike.setdefault(place, []).append((number, at))
        for place, ((number, at), *others) in alike.items():
            op = s.graph.subgraphs[number].operators[at]
            where = f" of subgraph {number}" if number else ""
            more = f" and {len(others)} more" if others else ""
            yield Finding(
                None if number else next(filter(s.subgraph.has, op.outputs), None),
                f"{sibling.title} takes this file too, and computes {op.label} (operator {at}"
                f"{where}){more} wrongly, without an error: {place.reason}.",
                f"Nothing, unless it is for {sibling.title}. {place.fix}",
            )


def _has_unread_buffers(graph: Graph, target: Target) -> bool:
    return graph.outside_buffers and not target.reads_outside_buffers and any(graph.constants())


def _outside_buffers(target: Target) -> Finding:
    return Finding(
        None,
        f"Its weights lie behind the flatbuffer, where {target.title} does not read them.",
        f"{QUANTIZE_FOR_IT.format(target=target.name)}, which keeps them inside.",
    )


def outside_buffers(s: Subject) -> Findings:
    if s.number == 0 and _has_unread_buffers(s.graph, s.target):
        yield _outside_buffers(s.target)


def dynamic_inputs(s: Subject) -> Findings:
    for index in filter(s.subgraph.has, s.subgraph.inputs if s.number == 0 else ()):
        if -1 in (s.tensors[index].shape_signature or ()):
            yield Finding(
                index,
                f"It has a dynamic axis, so {s.target.title} refuses to run until the caller sets "
                "its shape.",
                "Fix the shape with with_shapes().",
            )


def low_versions(s: Subject) -> Findings:
    """Saving raises the versions of a model that was quantized here, or is converted."""
    if s.graph.format != "tflite" or s.graph.quantized_for:
        return
    told = set()
    for at, op in s.operators.items():
        needed = version_of(Call(op, s.tensors))
        if op.version < needed and _old_runtimes_misread(s, at) and op.code not in told:
            told.add(op.code)
            yield Finding(
                op.outputs[0],
                f"{s.label(at)} has version {op.version}, but its weights need version {needed}. "
                "An older runtime would load it and may misread them.",
                "Quantize the float model again, which sets the versions.",
            )


def _old_runtimes_misread(s: Subject, at: int) -> bool:
    """They refuse a type that they lack, but not scales that they do not expect."""
    call = Call(s.operators[at], s.tensors)
    return call.type(-1) == "float32" and call.weights.endswith("/channel")
