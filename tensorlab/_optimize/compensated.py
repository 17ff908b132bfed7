"""Quantizing a whole model in which some weights ask for `gptq`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any

from tensorlab._analysis.compensation import Choice, Sample, compensate_weights, settle
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Target
from tensorlab._core.errors import ArgumentError, TensorKeyError, warn
from tensorlab._core.graph import Change, Graph, Key
from tensorlab._core.schemes import Scheme, choose_target
from tensorlab._formats.qconfig import is_config
from tensorlab._numerics.gptq import is_compensated, uncompensated
from tensorlab._optimize.integer_model import quantize_integer
from tensorlab._passes.layers import Site
from tensorlab._passes.overrides import parse_overrides, resolve_overrides
from tensorlab._passes.weights import choose_schemes, quantizable, quantize_weights
from tensorlab._runtime.samples import samples

_NO_DATA = "gptq learns from each layer's inputs: pass data= with some real samples"


def asks_for_gptq(scheme: Any, overrides: Any) -> bool:
    is_by_pattern = isinstance(overrides, Mapping) and not is_config(overrides)
    asked = [scheme, *(overrides.values() if is_by_pattern else ())]
    return any(is_compensated(Scheme.parse(text)) for text in asked if text is not None)


def quantize_compensated(
    graph: Graph,
    scheme: Any,
    activations: str | None,
    *,
    data: object,
    overrides: object,
    target: object,
    executor: Executor | None,
    signature: str | None = None,
    **integer_only: Any,
) -> tuple[Graph, list[Change]]:
    """`Model.quantize` for any activations. `data` is held in memory, as it is run repeatedly."""
    if data is None:
        raise ArgumentError(_NO_DATA)
    default = None if scheme is None else Scheme.parse(scheme)
    is_integer = activations not in (None, "dynamic") or is_config(overrides)
    target = choose_target(target, "one" if is_config(overrides) else graph.target)
    asked = (_integer_schemes if is_integer else choose_schemes)(graph, default, overrides)
    held = list(samples(graph, data, signature))
    ready, reasons = _compensated(graph, asked, held, target, signature, executor)
    if is_integer:
        result, changes = quantize_integer(
            graph,
            _plain(default),
            activations,
            data=held,
            overrides=_plain_overrides(overrides),
            target=target,
            executor=executor,
            ready=ready,
            **integer_only,
        )
    else:
        schemes = {key: _plain(wanted) for key, wanted in asked.items()}
        options: dict[str, Any] = {"target": target, "ready": ready, "executor": executor}
        result, changes = quantize_weights(
            graph, schemes, dynamic=activations == "dynamic", **options
        )
    return result, [_reported(change, result, ready, reasons) for change in changes]


def _compensated(
    graph: Graph,
    asked: Mapping[Key, Scheme | None],
    held: Sequence[Sample],
    target: Target,
    signature: str | None,
    executor: Executor | None,
) -> tuple[dict[Key, TensorData], dict[Key, tuple[Scheme, str]]]:
    """The weights that gptq made, and what became of each request for it."""
    settled = {}
    for key, wanted in asked.items():
        if wanted is not None and is_compensated(wanted):
            scheme, reason = settle(graph, Choice(key, wanted), signature)
            if scheme is not None:
                settled[key] = scheme, reason
    choices = [
        Choice(key, scheme) for key, (scheme, _) in settled.items() if is_compensated(scheme)
    ]
    if not choices:
        warn(f"gptq suits no weight of {graph.name}: the result's `changes` say why")
    found = compensate_weights(graph, choices, held, target, signature=signature, executor=executor)
    return {choice.key: data for choice, data in found.items()}, settled


def _integer_schemes(
    graph: Graph, default: Scheme | None, overrides: object
) -> dict[Key, Scheme | None]:
    """In a full-integer model an override may also name a layer that has no weight."""
    layers = {key: Site(graph, key).outputs for key in quantizable(graph)}
    asked: dict[Key, Scheme | None] = dict.fromkeys(layers, default)
    for each in parse_overrides(graph, None if is_config(overrides) else overrides):
        with suppress(TensorKeyError):
            asked |= resolve_overrides(graph, {each.pattern: each.scheme}, layers)
    return asked


def _plain(scheme: Any) -> Scheme | None:
    return None if scheme is None else uncompensated(Scheme.parse(scheme))


def _plain_overrides(overrides: object) -> object:
    if not isinstance(overrides, Mapping) or is_config(overrides):
        return overrides
    return {pattern: _plain(scheme) for pattern, scheme in overrides.items()}


def _reported(
    change: Change,
    result: Graph,
    ready: Mapping[Key, TensorData],
    settled: Mapping[Key, tuple[Scheme, str]],
) -> Change:
    """The passes saw only `minmax`, so their report is told what gptq did."""
    key = change.subgraph, change.id
    if key not in settled or change.action not in ("quantized", "fell back"):
        return change
    scheme, reason = settled[key]
    if key in ready and ready[key].dtype != result.tensor(key).dtype:
        return change
    _, *routes = change.reason.split("; ")
    what = f"{scheme}, as {reason}" if reason else str(scheme)
    action = "fell back" if reason else "quantized"
    return change._replace(action=action, reason="; ".join([what, *routes]))
