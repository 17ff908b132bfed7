"""The entry point of `Model.quantize`, which checks that the arguments go together."""

from dataclasses import replace
from functools import partial
from typing import Any

from tensorlab._core.errors import ArgumentError, warn
from tensorlab._core.graph import Change, Graph
from tensorlab._core.schemes import Scheme
from tensorlab._formats.plans import PlanRecord
from tensorlab._optimize.collapse import checked
from tensorlab._optimize.devices import warn_of_the_rest, with_device_defaults
from tensorlab._optimize.gains import warn_of_poor_gain
from tensorlab._optimize.options import QuantizeOptions
from tensorlab._optimize.pipeline import Built, run_pipeline
from tensorlab._optimize.plan.applying import apply_plan

_INTEGER_ONLY = ("ranges", "input_type", "output_type", "calibration")


def quantize(
    graph: Graph,
    scheme: str | Scheme | PlanRecord | None = None,
    *,
    verified: tuple[Graph, Graph, list[Change]] | None = None,
    check: bool = True,
    **arguments: Any,
) -> Built:
    """`verified` is the model that a plan was made for, and the result that was measured."""
    if isinstance(scheme, PlanRecord):
        options = _planned(scheme, QuantizeOptions(**arguments))
        is_same = not options.given(*_INTEGER_ONLY, "data", "overrides")
        if is_same and verified and verified[0] is graph:
            return verified[1:]
        return checked(partial(apply_plan, graph, scheme), graph, options, check)
    options = with_device_defaults(graph, QuantizeOptions(scheme, **arguments))
    refuse_unused(options, *_INTEGER_ONLY, *([] if options.has_gptq else ["data"]))
    result, changes = checked(partial(run_pipeline, graph), graph, options, check)
    if result is graph and not options.has_gptq:
        warn(f"no weight of {graph.name} was quantized: the result's `changes` say why")
    else:
        warn_of_poor_gain(graph, result, changes, options)
        warn_of_the_rest(result)
    return result, changes


def _planned(plan: PlanRecord, asked: QuantizeOptions) -> QuantizeOptions:
    options = replace(
        asked, activations=plan.activations, target=plan.target, signature=plan.signature
    )
    refuse_unused(options, *_INTEGER_ONLY)
    for name in asked.given("activations", "target"):
        if (value := getattr(asked, name)) != (planned := getattr(plan, name)):
            raise ArgumentError(
                f"the plan has {name}={planned!r}, not {value!r}: leave the argument out, "
                "or make a plan with it"
            )
    return options


def refuse_unused(options: QuantizeOptions, *names: str) -> None:
    if not options.is_integer and (unused := options.given(*names)):
        raise ArgumentError(
            f"{unused[0]} would change nothing, as only the weights are quantized: add "
            'activations="int8" (or "uint8", "int16") for a full-integer model'
        )
