"""Each description against its real runtime, both ways: what it calls right is right there, and
what it calls missing or wrong is."""

from functools import cache
from itertools import permutations, product

import pytest

from tensorlab._core.editing import operator
from tensorlab._ops.operators import rule_of
from tensorlab._runtime.placement import placements
from tensorlab._targets import TARGETS
from tests.targets.cases import CASES, Real
from tests.targets.runtimes import JUDGES, as_it_is, left_on_cpu, run_all
from tests.targets.specimens import QUANTIZED, conversion, error_of, specimen, with_weights

TOLERANCE = 0.025
"""Of the output's range: three steps of eight bits."""


def forms_of(name, target):
    """Every type for an operator's plain case, and for the others the types that it has."""
    case = CASES[name]
    op, is_plain = operator(case.type, (), ()), name == case.type
    if not any(isinstance(operand, Real) for operand in case.operands):
        yield name, "float32"
        return
    has_weights = bool(rule_of(op).affine)
    for dtype in ("float32", *QUANTIZED):
        wraps = (target.name, case.type, dtype) == ("onert", "SUM", "uint8")  # if it saturates
        if (is_plain or dtype in target.types(op)) and not wraps:
            yield name, dtype
        if dtype != "float32" and dtype in target.types(op):
            if has_weights:
                yield name, dtype, True
            elif is_plain and not any(case.results):
                yield name, dtype, False, True
    if is_plain and not has_weights:
        yield from ((name, dtype) for dtype in ("int32", "int64", "bool"))


@cache
def specimens_for(target):
    found = {}
    for form in (form for name in CASES for form in forms_of(name, TARGETS[target])):
        try:
            found[form] = specimen(*form)
        except (RuntimeError, ValueError):  # whole numbers can make it divide by zero
            assert form[1] in ("int32", "int64", "bool"), form
    return found


def claim(graph, target):
    ((place,),) = placements(graph, TARGETS[target])
    return place


def assert_claims_hold(target, specimens):
    format, runtimes = TARGETS[target].format, JUDGES[target]
    jobs = [(as_it_is(s.graph, format), s.inputs, len(s.expected)) for s in specimens.values()]
    answers = zip(*(run_all(runtime, jobs) for runtime in runtimes), strict=True)
    disagreements = []
    for (form, s), results in zip(specimens.items(), answers, strict=True):
        errors = [r if isinstance(r, str) else error_of(s.graph, s.expected, r) for r in results]
        is_refused = any(isinstance(error, str) for error in errors)
        is_right = not is_refused and max(errors) < TOLERANCE
        place = claim(s.graph, target)
        if place.fails == is_right:
            disagreements.append(f"{form}: {place[:2]}, measured {str(errors)[:120]}")
    assert not disagreements, "\n".join(disagreements)


@pytest.mark.parametrize("target", JUDGES)
def test_every_operator_and_type(target):
    assert_claims_hold(target, specimens_for(target))


@pytest.mark.parametrize("target", JUDGES)
def test_every_conversion(target):
    types = ("float32", *QUANTIZED)
    forms = [("QUANTIZE", held, to) for held in types for to in QUANTIZED]
    forms += [("DEQUANTIZE", held, "float32") for held in QUANTIZED]
    forms += [("CAST", *pair) for pair in permutations((*types, "int32", "int64", "bool"), 2)]
    specimens = {form: conversion(*form) for form in forms}
    assert_claims_hold(target, specimens)
    for pair in TARGETS[target].requantizes:
        if {*pair} <= {*QUANTIZED}:
            assert not claim(specimens["QUANTIZE", *pair].graph, target).fails


@pytest.mark.parametrize("target", JUDGES)
def test_every_encoding_of_weights(target):
    schemes = [f"{t}/{form}" for t in ("int8", "int4", "uint8") for form in ("tensor", "channel")]
    layers = ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"]
    floats = [*layers, "BATCH_MATMUL constant", "EMBEDDING_LOOKUP", "GATHER table"]
    forms = list(product(floats, ["float32"], [*schemes, "int16/tensor"]))
    forms += product(layers, ["int8", "int16"], ["int4/tensor", "int4/channel"])
    assert_claims_hold(target, {form: with_weights(*form) for form in forms})


def test_what_vela_puts_on_the_npu():
    def is_worth_compiling(name, dtype, *more):
        is_plain = name == CASES[name].type
        is_telling = is_plain or name.endswith(("large", "computed"))
        return dtype == "int8" or (dtype == "int16" and is_telling) or (is_plain and not more)

    npu = TARGETS["ethos-u"].npu.types
    specimens = {
        form: s
        for form, s in specimens_for("ethos-u").items()
        if is_worth_compiling(*form) and form[1] not in ("int64", "bool")
        if CASES[form[0]].type in npu or form[1:] == ("int8",)
    }
    counts = left_on_cpu([as_it_is(s.graph) for s in specimens.values()])
    disagreements = [
        f"{form}: {place[:2]}, measured {count}"
        for (form, s), count in zip(specimens.items(), counts, strict=True)
        if ((place := claim(s.graph, "ethos-u")).runs_on == "npu") != (count == 0)
        or (count is None and place.runs_on != "none")
    ]
    assert not disagreements, "\n".join(disagreements)
