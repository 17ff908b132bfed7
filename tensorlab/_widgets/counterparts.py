"""The same tensor in another model: in an earlier version, or in a reference."""

from tensorlab._analysis.compare.matching import match
from tensorlab._analysis.compare.units import Units
from tensorlab._core.graph import Key
from tensorlab._formats import constants
from tensorlab._widgets.data_sources import Sources
from tensorlab._widgets.history import History, Version


class Counterparts:
    def __init__(self, history: History, sources: Sources) -> None:
        self._history, self._sources = history, sources
        self._twins: dict[tuple[Version, Version], dict[Key, Key]] = {}

    def translate(self, key: Key, source: Version, destination: Version) -> Key | None:
        found: Key | None = key
        if source.root is not destination.root:
            found = self._twins_between(source.root, destination.root).get(key)
        if found is None or not destination.graph.subgraphs[found[0]].has(found[1]):
            return None
        # Edits append tensors, and two edits can append different ones under one key.
        is_appended = not destination.root.graph.subgraphs[found[0]].has(found[1])
        names = source.graph.tensor(key).name, destination.graph.tensor(found).name
        return None if is_appended and names[0] != names[1] else found

    def source_of(self, key: Key) -> tuple[Version, Key]:
        """Where a constant of the working copy is at its best: in the reference, or as opened.

        If Optimize has rescaled its channels, those values no longer suit the layers around it.
        """
        current = self._history.current
        edits = reversed([version for version in current.lineage() if version.title])
        for version in (self._sources.baseline, current.root, *edits):
            if version.title and key not in version.rescalings:
                continue
            twin = self.translate(key, current, version)
            if twin is None or constants.fault_of(version.graph, twin):
                continue
            if self.units(version, twin, key).rescalings:
                continue
            tensor = version.graph.tensor(twin)
            if tensor.is_constant and tensor.shape == current.graph.tensor(key).shape:
                return version, twin
        return current, key

    def units(self, version: Version, twin: Key, key: Key) -> Units:
        """From those of a tensor of `version` to those of the working copy's `key`."""
        return Units.of(version.rescalings, self._history.current.rescalings, {key: twin})

    def title_of(self, version: Version) -> str:
        if version.title:
            return "Optimized model"
        return "Original" if version.root is self._history.original else "Reference"

    def _twins_between(self, one: Version, other: Version) -> dict[Key, Key]:
        if (one, other) not in self._twins:
            twins = self._twins[one, other] = match(one.graph, other.graph)
            self._twins[other, one] = {theirs: ours for ours, theirs in twins.items()}
        return self._twins[one, other]
