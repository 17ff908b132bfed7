"""Names short enough for a row. Converters repeat themselves at both ends of a name, as in
`Net/Net/Conv2d_3/weights_quant/FakeQuantWithMinMaxVars`, so no fixed end can be cut."""

import re
from collections import defaultdict
from weakref import WeakKeyDictionary

from tensorlab._core.graph import Graph, Key

_ROOM = 34  # letters

_HOLDERS: WeakKeyDictionary[Graph, dict[str, set[str]]] = WeakKeyDictionary()


def short_name(graph: Graph, key: Key) -> str:
    """A long name is cut down to the parts that tell it from the model's other names."""
    name = graph.tensor(key).name
    parts = _parts(name)
    if len(name) <= _ROOM or len(parts) < 2:
        return name or f"tensor {key[1]}"
    holders = _holders(graph)
    places = {part: at for at, part in reversed(list(enumerate(parts)))}
    rarest, *others = sorted(places, key=lambda part: (len(holders[part]), places[part]))
    kept, rivals = {places[rarest]}, holders[rarest]
    for part in others:
        if len(fewer := rivals & holders[part]) < len(rivals):
            kept, rivals = kept | {places[part]}, fewer
    for at in range(min(kept) + 1, len(parts)):  # what follows a layer's name says what it is
        if len(_joined(name, kept | {at})) > _ROOM:
            break
        kept.add(at)
    is_ambiguous = any(other != name and set(_parts(other)) == set(parts) for other in rivals)
    return _joined(name, kept) + f" ({key[1]})" * is_ambiguous


def _parts(name: str) -> list[str]:
    return re.split("[/;]", name)


def _joined(name: str, kept: set[int]) -> str:
    pieces = re.split("([/;])", name)
    text = ""
    for at, part in enumerate(pieces[::2]):
        if at in kept:
            text += pieces[2 * at - 1] + part if at - 1 in kept else part
        elif not text.endswith("…"):
            text += "…"
    return text


def _holders(graph: Graph) -> dict[str, set[str]]:
    """The names that hold each part."""
    if graph not in _HOLDERS:
        holders = defaultdict(set)
        for name in graph.keys_by_name:
            for part in _parts(name):
                holders[part].add(name)
        _HOLDERS[graph] = holders
    return _HOLDERS[graph]
