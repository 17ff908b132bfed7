"""The stages that make a quantized model: GPTQ where it is asked for, then the graph passes."""

from dataclasses import replace

from tensorlab._analysis.gptq import settle_weights
from tensorlab._core.errors import ArgumentError
from tensorlab._core.graph import Change, Graph, Key
from tensorlab._core.schemes import Scheme
from tensorlab._formats.qconfig import is_config
from tensorlab._optimize.devices import refuse_what_fails, unreadable_halves, with_fixed_batch
from tensorlab._optimize.integer_model import quantize_integer
from tensorlab._optimize.options import QuantizeOptions
from tensorlab._passes.context import Inherited
from tensorlab._passes.inheriting import inherit, with_trained_weights
from tensorlab._passes.lowering import lower_floats
from tensorlab._passes.overrides import parse_overrides, resolve_overrides, weights_meant
from tensorlab._passes.rewrites.mediapipe import with_builtin_twins
from tensorlab._passes.saving import ready_for_its_target
from tensorlab._passes.weights import layer_outputs, quantize_weights
from tensorlab._runtime.samples import samples
from tensorlab._targets import ONE, TARGETS, choose_target

Built = tuple[Graph, list[Change]]


def run_pipeline(graph: Graph, options: QuantizeOptions) -> Built:
    graph, replaced = with_builtin_twins(graph)
    graph, fixed = with_fixed_batch(graph, TARGETS[choose_target(options.target, graph.target)])
    graph, inherited, undone = (inherit if options.is_integer else with_trained_weights)(graph)
    result, changes = _run_stages(graph, options, inherited)
    if result is not graph:
        refuse_what_fails(result)
        result = ready_for_its_target(result)
    return result, replaced + fixed + undone + changes


def _run_stages(graph: Graph, options: QuantizeOptions, inherited: Inherited) -> Built:
    implied = ONE.name if is_config(options.overrides) else graph.target  # one-quantize's config
    target = choose_target(options.target, implied)
    executor, signature = options.executor, options.signature
    if options.has_gptq and options.data is None:
        raise ArgumentError(
            "gptq learns from each layer's inputs: pass data= with some real samples"
        )
    graph, lowered = (graph, []) if options.is_integer else lower_floats(graph, TARGETS[target])
    schemes, settled = _weight_schemes(graph, options), {}
    if options.has_gptq:
        held = list(samples(graph, options.data, signature))  # they are run more than once
        options = replace(options, data=held)
        settled = settle_weights(graph, schemes, held, target, signature, executor)
    if options.is_integer:
        return quantize_integer(graph, options, target, settled, inherited)
    dynamic = options.activations == "dynamic"
    schemes = unreadable_halves(graph, TARGETS[target]) | schemes
    graph, changes = quantize_weights(
        graph,
        schemes,
        target=target,
        dynamic=dynamic,
        settled=settled,
        trained=inherited.scales,
        executor=executor,
    )
    return graph, lowered + changes


def _weight_schemes(graph: Graph, options: QuantizeOptions) -> dict[Key, Scheme | None]:
    """What is asked of each weight. The integer passes go by layer, so only GPTQ needs it there."""
    default, overrides = options.weights, options.overrides
    if options.is_integer and not options.has_gptq:
        return {}
    if not options.is_integer and default is None and overrides is None:
        default = Scheme.parse("int8")
    layers = layer_outputs(graph)
    asked: dict[Key, Scheme | None] = dict.fromkeys(layers, default)
    if not options.is_integer:
        return asked | resolve_overrides(graph, overrides, layers)
    parsed = parse_overrides(graph, None if is_config(overrides) else overrides)
    for each, meant in zip(parsed, weights_meant(graph, parsed, layers), strict=True):
        asked |= dict.fromkeys(meant, each.scheme)
    return asked
