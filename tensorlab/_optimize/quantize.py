"""The entry point of `Model.quantize`."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

from tensorlab._core.errors import ArgumentError, warn
from tensorlab._core.graph import Change, Graph
from tensorlab._core.schemes import Scheme, choose_target
from tensorlab._formats.plans import PlanRecord
from tensorlab._formats.qconfig import is_config
from tensorlab._optimize.compensated import asks_for_gptq, quantize_compensated
from tensorlab._optimize.integer_model import quantize_integer
from tensorlab._optimize.plan.applying import apply_plan
from tensorlab._passes.weights import choose_schemes, quantize_weights


def quantize(
    graph: Graph,
    scheme: str | Scheme | PlanRecord | None = None,
    *,
    verified: tuple[Graph, Graph, list[Change]] | None = None,
    activations: str | None = None,
    data: object = None,
    ranges: object = None,
    overrides: object = None,
    input_type: str | None = None,
    output_type: str | None = None,
    target: str | None = None,
    calibration: str | None = None,
    executor: Executor | None = None,
) -> tuple[Graph, list[Change]]:
    """`Model.quantize`. `verified` is the model that a plan was made for, and what it gave."""
    integer_only = {
        "ranges": ranges,
        "input_type": input_type,
        "output_type": output_type,
        "calibration": calibration,
    }
    options: dict[str, Any] = integer_only | {"data": data, "overrides": overrides}
    if isinstance(scheme, PlanRecord):
        if scheme.activations in (None, "dynamic"):
            _refuse_unused(integer_only)
        for name, asked in (("activations", activations), ("target", target)):
            if asked is not None and asked != (planned := getattr(scheme, name)):
                raise ArgumentError(
                    f"the plan has {name}={planned!r}, not {asked!r}: leave the argument out, "
                    "or make a plan with it"
                )
        if verified and verified[0] is graph and all(v is None for v in options.values()):
            return verified[1:]
        return apply_plan(graph, scheme, executor=executor, **options)
    options |= {"target": target, "executor": executor}
    is_integer = activations not in (None, "dynamic") or is_config(overrides)
    if asks_for_gptq(scheme, overrides):
        _refuse_unused({} if is_integer else integer_only)
        return quantize_compensated(graph, scheme, activations, **options)
    if is_integer:
        return quantize_integer(graph, scheme, activations, **options)
    _refuse_unused(integer_only | {"data": data})
    if scheme is None and overrides is None:
        scheme = "int8"
    result, changes = quantize_weights(
        graph,
        choose_schemes(graph, None if scheme is None else Scheme.parse(scheme), overrides),
        target=choose_target(target, graph.target),
        dynamic=activations == "dynamic",
        executor=executor,
    )
    if result is graph:
        warn(f"no weight of {graph.name} was quantized: the result's `changes` say why")
    return result, changes


def _refuse_unused(arguments: Mapping[str, object]) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ArgumentError(
                f"{name} would change nothing, as only the weights are quantized: add "
                'activations="int8" (or "uint8", "int16") for a full-integer model'
            )
