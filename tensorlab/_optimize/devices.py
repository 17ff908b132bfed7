"""Holding a quantized model to the device that it was made for."""

from dataclasses import replace

from tensorlab._core.errors import UnsupportedError, warn
from tensorlab._core.graph import Change, Graph, Key
from tensorlab._core.schemes import Scheme
from tensorlab._optimize.options import QuantizeOptions
from tensorlab._passes.static_shapes import with_shapes
from tensorlab._runtime.placement import Placement, placed_operators
from tensorlab._targets import TARGETS, Target, choose_target
from tensorlab._targets.encodings import dequantizes

_MOST_NAMED = 5


def with_device_defaults(graph: Graph, options: QuantizeOptions) -> QuantizeOptions:
    """For a device, samples or ranges ask for the integers that it is best at."""
    target = TARGETS[choose_target(options.target, graph.target)]
    if not target.is_device:
        return options
    if options.activations == "dynamic" and "dynamic" not in target.offered_activations:
        raise UnsupportedError(
            f"{target.title} has no hybrid kernels, which activations='dynamic' needs: pass "
            f"activations={next(iter(target.weights))!r} and data="
        )
    if options.activations or options.is_integer or options.has_gptq:
        return options
    if not options.given("data", "ranges"):
        return options
    return replace(options, activations=next(iter(target.weights)))


def with_fixed_batch(graph: Graph, target: Target) -> tuple[Graph, list[Change]]:
    """At its declared size, with the shape arithmetic folded. Other axes are the user's to fix."""
    inputs = [graph.tensor((0, i)) for i in graph.subgraphs[0].inputs if graph.subgraphs[0].has(i)]
    signatures = [tensor.shape_signature or () for tensor in inputs]
    if not target.fixes_batch or not any(-1 in each for each in signatures):
        return graph, []
    if sized := [t.name for t, each in zip(inputs, signatures, strict=True) if -1 in each[1:]]:
        raise UnsupportedError(
            f"{target.title} needs static shapes, and {sized[0]!r} of {graph.name} has a dynamic "
            f"axis besides its batch: quantize with_shapes({{{sized[0]!r}: shape}}) instead"
        )
    return with_shapes(graph, None)


def unreadable_halves(graph: Graph, target: Target) -> dict[Key, Scheme | None]:
    """On a device that cannot widen float16, such constants become float32, which is exact."""
    if not target.is_device or dequantizes(target.name, "float16"):
        return {}
    halves = (key for key, tensor in graph.constants() if tensor.dtype.name == "float16")
    return dict.fromkeys(halves, Scheme("float32"))


def refuse_what_fails(graph: Graph) -> None:
    """A custom operator passes, since firmware can bring its own kernel."""
    target = TARGETS[graph.target]
    places = placed_operators(graph, target) if target.is_device else ()
    failing = [
        (number, at, place)
        for number, at, place in places
        if place.fails and graph.subgraphs[number].operators[at].type != "CUSTOM"
    ]
    if failing:
        usual = f"activations={next(iter(target.weights))!r} and data="
        raise UnsupportedError(
            f"{target.title} cannot run {graph.name} like this: {_listed(graph, failing)}. "
            f"Replace what it lacks in the source model; for weights, try 'int8', or {usual}"
        )


def warn_of_the_rest(graph: Graph) -> None:
    target = TARGETS[graph.target]
    places = list(placed_operators(graph, target)) if target.is_device else []
    if custom := [each for each in places if each[2].fails]:
        warn(f"{graph.name} needs kernels of your own on {target.title}: {_listed(graph, custom)}")
    if target.npu and (slow := [each for each in places if each[2].runs_on == "cpu"]):
        warn(
            f"{len(slow)} of the {len(places)} operators of {graph.name} stay on the CPU: "
            f"{_listed(graph, slow)}. lint() says what to do"
        )


def _listed(graph: Graph, places: list[tuple[int, int, Placement]]) -> str:
    """One operator for each type and reason."""
    named: dict[tuple[str, str], str] = {}
    for number, at, place in places:
        subgraph = graph.subgraphs[number]
        op = subgraph.operators[at]
        name = next((f" {subgraph.tensors[i].name!r}" for i in op.outputs if subgraph.has(i)), "")
        named.setdefault((op.label, place.reason), f"{op.label}{name} ({place.reason})")
    shown = list(named.values())
    rest = f"; and {len(shown) - _MOST_NAMED} more kinds" if shown[_MOST_NAMED:] else ""
    return "; ".join(shown[:_MOST_NAMED]) + rest
