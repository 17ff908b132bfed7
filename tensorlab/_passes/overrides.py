"""Which tensors an override means."""

from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from tensorlab._core import keys
from tensorlab._core.errors import ArgumentTypeError, TensorKeyError, suggest, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._core.schemes import Scheme

Overrides = Mapping[keys.KeyLike, "str | Scheme | None"]
"""Schemes by key, glob or operator type. None leaves a tensor as it is."""

_WEAKEST_FIRST = ("operator", "glob", "key")


class Override(NamedTuple):
    pattern: object
    kind: Literal["operator", "glob", "key"]
    scheme: Scheme | None
    keys: list[Key]
    """The tensors that it names; for an operator type, the outputs of those operators."""


def parse_overrides(graph: Graph, overrides: object) -> list[Override]:
    """The overrides in the order to apply them: a key beats a glob, and a glob an operator type.

    Among equals the later one wins.
    """
    if overrides is None:
        return []
    if not isinstance(overrides, Mapping):
        raise ArgumentTypeError(
            "overrides is a dict from keys, globs or operator types to schemes, such as "
            f"{{'conv*': 'int8', 'FULLY_CONNECTED': None}}, not {type(overrides).__name__}"
        )
    parsed = [
        _match(graph, pattern, None if scheme is None else Scheme.parse(scheme))
        for pattern, scheme in overrides.items()
    ]
    return sorted(parsed, key=lambda override: _WEAKEST_FIRST.index(override.kind))


def resolve_overrides(
    graph: Graph, overrides: object, layers: Mapping[Key, list[Key]]
) -> dict[Key, Scheme | None]:
    """The scheme of each constant that an override means.

    `layers` maps each weight to the outputs of the layers that use it, since naming a layer
    means its weights. Other constants are meant only by their own key.
    """
    parsed = parse_overrides(graph, overrides)
    winners: dict[Key, Override] = {}
    for override in parsed:
        if not (meant := list(_weights_meant(graph, override, layers))):
            raise _no_weight(graph, override, layers)
        winners.update(dict.fromkeys(meant, override))
    obeyed = {override.pattern for override in winners.values()}
    for override in parsed:
        if override.pattern not in obeyed:
            warn(
                f"the override {override.pattern!r} changes nothing, as others take all its "
                "weights: a key beats a glob, a glob an operator type, and else the later wins"
            )
    return {key: override.scheme for key, override in winners.items()}


def _no_weight(graph: Graph, override: Override, weights: Iterable[Key]) -> TensorKeyError:
    if others := [key for key in override.keys if graph.tensor(key).is_constant]:
        hint = f" Give other constants by their own key, as in {graph.tensor(others[0]).name!r}."
    else:
        hint = suggest(str(override.pattern), (graph.tensor(key).name for key in weights))
    return TensorKeyError(
        f"the override {override.pattern!r} matches no weight of {graph.name} that can be "
        f"quantized.{hint}"
    )


def _weights_meant(
    graph: Graph, override: Override, layers: Mapping[Key, list[Key]]
) -> Iterator[Key]:
    named = set(override.keys)
    if override.kind == "key" and graph.tensor(override.keys[0]).is_constant:
        yield override.keys[0]
    elif override.kind == "glob" and not named.isdisjoint(layers):
        yield from (key for key in layers if key in named)
    else:
        yield from (key for key, outputs in layers.items() if not named.isdisjoint(outputs))


def _match(graph: Graph, pattern: object, scheme: Scheme | None) -> Override:
    if not isinstance(pattern, str):
        return Override(pattern, "key", scheme, [keys.resolve(graph, pattern)])
    outputs: dict[str, list[Key]] = {}
    for number, subgraph in enumerate(graph.subgraphs):
        for op in subgraph.operators:
            written = [(number, index) for index in op.outputs if subgraph.has(index)]
            outputs.setdefault(op.label, []).extend(written)
    if pattern in outputs:
        return Override(pattern, "operator", scheme, outputs[pattern])
    if pattern in graph.keys_by_name:
        return Override(pattern, "key", scheme, [keys.resolve(graph, pattern)])
    if found := [key for key, tensor in graph.tensors() if fnmatchcase(tensor.name, pattern)]:
        return Override(pattern, "glob", scheme, found)
    raise TensorKeyError(
        f"the override {pattern!r} matches no tensor and no operator type of {graph.name}."
        f"{suggest(pattern, [*outputs, *graph.keys_by_name])}"
    )
