"""From what a user typed to a tensor's identity."""

from collections.abc import Iterable
from numbers import Integral

from tensorlab._core.errors import ArgumentTypeError, TensorKeyError, suggest
from tensorlab._core.graph import Graph, Key

KeyLike = str | int | tuple[int, int]
"""A name, an index in subgraph 0, or `(subgraph, index)`."""


def resolve(graph: Graph, key: object) -> Key:
    """The one tensor that `key` names."""
    return _by_name(graph, key) if isinstance(key, str) else _by_position(graph, *position_in(key))


def position_in(key: object) -> Key:
    """The subgraph and the index in any key but a name."""
    match key:
        case Integral() if not isinstance(key, bool):
            return 0, int(key)
        case (Integral() as number, Integral() as index):
            return int(number), int(index)
        case object(subgraph=Integral() as number, id=Integral() as index):
            return int(number), int(index)  # a TensorInfo, or a row of a table
    raise ArgumentTypeError(f"a tensor's key is a name, an index or (subgraph, index), not {key!r}")


def resolve_all(graph: Graph, keys: object) -> list[Key]:
    """The tensors that one key, or a collection of keys, names. A pair of integers is one key."""
    is_pair = isinstance(keys, tuple) and [isinstance(n, Integral) for n in keys] == [True, True]
    is_row = isinstance(getattr(keys, "id", None), Integral)
    if is_pair or is_row or isinstance(keys, str) or not isinstance(keys, Iterable):
        return [resolve(graph, keys)]
    return [resolve(graph, key) for key in keys]


def mention(graph: Graph, key: Key) -> str:
    """How a message names a tensor."""
    return f"tensor {graph.tensor(key).name!r} {key} of {graph.name}"


def shortest_key(graph: Graph, key: Key) -> KeyLike:
    """The key that a person would type: the name, if it is unique."""
    name = graph.tensor(key).name
    return name if name and len(graph.keys_by_name[name]) == 1 else key


def _by_name(graph: Graph, name: str) -> Key:
    match graph.keys_by_name.get(name, []):
        case [key]:
            return key
        case []:
            hint = suggest(name, graph.keys_by_name)
            raise TensorKeyError(f"{graph.name} has no tensor named {name!r}.{hint}")
        case keys:
            listed = ", ".join(map(str, keys[:12])) + (", ..." if len(keys) > 12 else "")
            raise TensorKeyError(
                f"{graph.name} has {len(keys)} tensors named {name!r}: "
                f"pick one by (subgraph, index) from {listed}"
            )


def _by_position(graph: Graph, number: int, index: int) -> Key:
    if not 0 <= number < len(graph.subgraphs):
        raise TensorKeyError(
            f"{graph.name} has no subgraph {number}: it has {len(graph.subgraphs)}"
        )
    if not graph.subgraphs[number].has(index):
        raise TensorKeyError(
            f"{graph.name} has no tensor {index} in subgraph {number}, "
            f"which has {len(graph.subgraphs[number].tensors)} tensors"
        )
    return number, index


def has_key(graph: Graph, key: object) -> bool:
    if isinstance(key, str):
        return key in graph.keys_by_name
    try:
        resolve(graph, key)
    except (TensorKeyError, ArgumentTypeError):
        return False
    return True
