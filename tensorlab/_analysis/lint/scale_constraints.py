"""Checks on the parameters that an operator promises: its input's, or fixed ones."""

import math
from collections import Counter
from collections.abc import Iterator

from tensorlab._analysis.lint.subject import Finding, Findings, Subject
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._ops.operators import rule_of

_TOLERANCE = 1e-6


def _close(a: TensorGrid, b: TensorGrid) -> bool:
    return a.zero_point == b.zero_point and math.isclose(a.scale, b.scale, rel_tol=_TOLERANCE)


def _ties(s: Subject) -> Iterator[tuple[int, list[int]]]:
    """Each operator that only moves codes, and its tensors, the most authoritative first."""
    for at, op in s.operators.items():
        dtype = s.tensors[op.outputs[0]].dtype
        if s.target.passes_forward(op) and dtype.name not in s.target.support(op).rescales:
            inputs = [index for index in op.inputs if index >= 0]
            tensors = [*op.outputs, *inputs] if rule_of(op).merges else [*inputs, *op.outputs]
            alike = (i for i in tensors if s.tensors[i].dtype == dtype and dtype.bits <= 16)
            yield at, list(filter(s.grid, alike))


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


def _off_fixed_outputs(s: Subject) -> Iterator[tuple[int, int, TensorGrid, TensorGrid, bool]]:
    """Outputs that lack their fixed grid: operator, tensor, its grid, the target's, and whether
    it has that of the specification."""
    for at, op in s.operators.items():
        index, last = op.outputs[0], s.target.last_step(op)
        dtype = s.tensors[index].dtype
        specified = s.specification.fixed_output(last, dtype)
        # A type that the target does not write came in with an imported model.
        is_imported = dtype.name in s.specification.weights and dtype.name not in s.target.weights
        fixed = specified if is_imported else s.target.fixed_output(last, dtype)
        if dtype.name in s.target.support(op).rescales:
            continue
        if fixed and (grid := s.grid(index)) and not _close(grid, TensorGrid(dtype, *fixed)):
            is_specified = specified is not None and _close(grid, TensorGrid(dtype, *specified))
            yield at, index, grid, TensorGrid(dtype, *fixed), is_specified


def wrong_fixed_outputs(s: Subject) -> Findings:
    for at, index, grid, wanted, is_specified in _off_fixed_outputs(s):
        if not is_specified:
            message = f"It has {grid}, but {s.label(at)} always writes {wanted}."
            yield Finding(index, message, f"Give it {wanted}.")


def tflite_fixed_outputs(s: Subject) -> Findings:
    whose = f"{s.target.title}'s"
    for at, index, grid, wanted, is_specified in _off_fixed_outputs(s):
        if is_specified:
            yield Finding(
                index,
                f"It has TFLite's {grid}, where {whose} quantizer gives {s.label(at)} {wanted}.",
                f"Check that your backend takes it, or use {whose} values.",
            )
