"""Checks on the parameters that an operator promises: its input's, or fixed ones."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from tensorlab._analysis.lint.subject import Finding, Findings, Grid, Subject
from tensorlab._core.graph import Operator
from tensorlab._ops.operators import rule_of

_TOLERANCE = 1e-6


def _close(a: Grid, b: Grid) -> bool:
    return a.zero_point == b.zero_point and math.isclose(a.scale, b.scale, rel_tol=_TOLERANCE)


def _keeps_parameters(s: Subject, op: Operator) -> bool:
    rule = rule_of(op)
    if s.target == "one":
        return rule.one.forward
    rescales = (op.type, s.tensors[op.outputs[0]].dtype.name) == ("CONCATENATION", "uint8")
    return (rule.keeps_scale or rule.copies) and not rescales


def _ties(s: Subject) -> Iterator[tuple[int, list[int]]]:
    """Each operator that only moves codes, and its tensors, the most authoritative first."""
    for at, op in s.operators.items():
        if _keeps_parameters(s, op):
            inputs = [index for index in op.inputs if index >= 0]
            tensors = [*op.outputs, *inputs] if rule_of(op).merges else [*inputs, *op.outputs]
            dtype = s.tensors[op.outputs[0]].dtype
            yield (
                at,
                [
                    i
                    for i in tensors
                    if s.tensors[i].dtype == dtype and dtype.bits <= 16 and s.grid(i)
                ],
            )


def _families(ties: list[tuple[int, list[int]]]) -> Iterator[dict[int, int]]:
    """Groups of tensors that must all agree, each with an operator that ties it in."""
    links: dict[int, list[tuple[int, list[int]]]] = {}
    for tie in ties:
        for index in tie[1]:
            links.setdefault(index, []).append(tie)
    while links:
        family: dict[int, int] = {}
        pending = [next(iter(links))]
        for index in pending:
            for at, tensors in links.pop(index, ()):
                family.setdefault(index, at)
                pending += [other for other in tensors if other in links]
        yield family


def changed_parameters(s: Subject) -> Findings:
    """Along a chain of such operators, the tensor that is outvoted is the one at fault."""
    for family in _families(list(_ties(s))):
        grids = {index: grid for index in family if (grid := s.grid(index))}
        usual = Counter(grids.values()).most_common(1)[0][0]
        model = next(index for index, grid in grids.items() if grid == usual)
        for index, grid in grids.items():
            if not _close(grid, usual):
                yield Finding(
                    index,
                    f"It has {grid}, but {s.label(family[index])} does not rescale, and ties it to "
                    f"{s.name(model)}, which has {usual}.",
                    "Give them the same parameters, or put a QUANTIZE between them.",
                )


def _fixed_outputs(s: Subject) -> Iterator[tuple[int, int, Grid, Grid, Grid | None]]:
    """Outputs that lack their fixed grid: operator, tensor, its grid, the target's, TFLite's."""
    for at, op in s.operators.items():
        index = op.outputs[0]
        # In a recurrent layer, which ONE does not quantize, the option is about the cell.
        fused = s.target == "one" and rule_of(op).one.quantizes
        fused = fused and op.option("fused_activation_function") == "TANH"
        rule, name = rule_of(replace(op, type="TANH") if fused else op), s.tensors[index].dtype.name
        specified = Grid(*rule.fixed_output[name]) if name in rule.fixed_output else None
        wanted = specified
        if s.target == "one" and name != "int8":  # int8 circle files were quantized by TFLite
            wanted = Grid(*rule.one.fixed_output[name]) if name in rule.one.fixed_output else None
        if wanted and (grid := s.grid(index)) and not _close(grid, wanted):
            yield at, index, grid, wanted, specified


def wrong_fixed_outputs(s: Subject) -> Findings:
    for at, index, grid, wanted, specified in _fixed_outputs(s):
        if not (specified and _close(grid, specified)):
            message = f"It has {grid}, but {s.label(at)} always writes {wanted}."
            yield Finding(index, message, f"Give it {wanted}.")


def tflite_fixed_outputs(s: Subject) -> Findings:
    for at, index, grid, wanted, specified in _fixed_outputs(s):
        if specified and _close(grid, specified):
            message = f"It has TFLite's {grid}, where ONE's quantizer gives {s.label(at)} {wanted}."
            yield Finding(index, message, "Check that your backend takes it, or use ONE's values.")
