"""Which tensors an override means."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal, NamedTuple

from tensorlab._compute.garbage import collector_paused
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
    matcher = _Matcher(graph)
    parsed = [
        matcher.match(pattern, None if scheme is None else Scheme.parse(scheme))
        for pattern, scheme in overrides.items()
    ]
    return sorted(parsed, key=lambda override: _WEAKEST_FIRST.index(override.kind))


@collector_paused()
def resolve_overrides(
    graph: Graph, overrides: object, layers: Mapping[Key, list[Key]]
) -> dict[Key, Scheme | None]:
    """The scheme of each constant that an override means.

    `layers` maps each weight to the outputs of the layers that use it, since naming a layer
    means its weights. Other constants are meant only by their own key.
    """
    parsed = parse_overrides(graph, overrides)
    winners: dict[Key, Override] = {}
    for override, meant in zip(parsed, weights_meant(graph, parsed, layers), strict=True):
        if not meant:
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


def weights_meant(
    graph: Graph, overrides: Iterable[Override], layers: Mapping[Key, list[Key]]
) -> list[list[Key]]:
    """For each override, the constants that it means: none, if it names a layer without any."""
    weights_of: dict[Key, list[Key]] = {}
    for weight, outputs in layers.items():
        for output in outputs:
            weights_of.setdefault(output, []).append(weight)

    def meant(override: Override) -> list[Key]:
        if override.kind == "key" and graph.tensor(override.keys[0]).is_constant:
            return override.keys
        if override.kind == "glob" and (named := [key for key in override.keys if key in layers]):
            return named
        return sorted({weight for key in override.keys for weight in weights_of.get(key, ())})

    return list(map(meant, overrides))


class _Matcher:
    """Indexes the graph once, as a plan or a script may give an override for every weight."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def match(self, pattern: object, scheme: Scheme | None) -> Override:
        graph = self.graph
        if not isinstance(pattern, str):
            return Override(pattern, "key", scheme, [keys.resolve(graph, pattern)])
        if pattern in self._outputs:
            return Override(pattern, "operator", scheme, self._outputs[pattern])
        if pattern in graph.keys_by_name:
            return Override(pattern, "key", scheme, [keys.resolve(graph, pattern)])
        if found := self._glob(pattern):
            return Override(pattern, "glob", scheme, found)
        raise TensorKeyError(
            f"the override {pattern!r} matches no tensor and no operator type of {graph.name}."
            f"{suggest(pattern, [*self._outputs, *graph.keys_by_name])}"
        )

    def _glob(self, pattern: str) -> list[Key]:
        """Only names that begin with the pattern's plain start are tried."""
        names, start = self._sorted_names, re.split(r"[*?[]", pattern, maxsplit=1)[0]
        at, found = bisect_left(names, start), []
        while at < len(names) and names[at].startswith(start):
            if fnmatchcase(names[at], pattern):
                found += self.graph.keys_by_name[names[at]]
            at += 1
        return sorted(found)

    @cached_property
    def _sorted_names(self) -> list[str]:
        return sorted(self.graph.keys_by_name)

    @cached_property
    def _outputs(self) -> dict[str, list[Key]]:
        """By operator type."""
        outputs: dict[str, list[Key]] = {}
        for number, subgraph in enumerate(self.graph.subgraphs):
            for op in subgraph.operators:
                written = [(number, index) for index in op.outputs if subgraph.has(index)]
                outputs.setdefault(op.label, []).extend(written)
        return outputs
