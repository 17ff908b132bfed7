"""Where a model's bytes are, and how it is called."""

from collections import Counter
from typing import Any, NamedTuple

from tensorlab._analysis.cost import holdings
from tensorlab._core.graph import Graph, Key
from tensorlab._render.names import short_name

_MOST_LAYERS = 240
_LEAST_PROGRAM = 1024  # bytes of custom options: fewer are only settings


class LayerSize(NamedTuple):
    """The constants that an operator reads, named after the largest of them."""

    key: Key | None
    name: str
    operator: str
    dtype: str
    nbytes: int
    label: str
    """The name, shortened."""


class ByteBreakdown(NamedTuple):
    layers: list[LayerSize]
    """Largest first. The smallest, if there are very many, are summed in one without a key."""
    by_type: list[tuple[str, int]]
    by_operator: list[tuple[str, int]]


def bytes_of(graph: Graph) -> ByteBreakdown:
    """The bytes of the constants. A shared buffer counts once, for its first reader.

    A compiler such as the Edge TPU's puts program and weights into a custom operator's options.
    """
    held: dict[object, list[Key]] = {}
    operators: dict[object, str] = {}
    by_type: Counter[str] = Counter()
    for key, owner, at in holdings(graph):
        tensor, subgraph = graph.tensor(key), graph.subgraphs[key[0]]
        layer = ("unread", owner) if at is None else (key[0], at)
        operators[layer] = "unused" if at is None else subgraph.operators[at].label
        held.setdefault(layer, []).append(key)
        by_type[tensor.dtype.name] += tensor.nbytes
    layers = [_layer(graph, keys, operators[layer]) for layer, keys in held.items()]
    for number, subgraph in enumerate(graph.subgraphs):
        for at, op in enumerate(subgraph.operators):
            if (nbytes := len(op.custom_options or b"")) >= _LEAST_PROGRAM:
                output = next(((number, i) for i in op.outputs if subgraph.has(i)), None)
                name = f"options of {op.custom_code or op.type} #{at}"
                layers.append(LayerSize(output, name, op.label, "custom options", nbytes, name))
                by_type["custom options"] += nbytes
    layers.sort(key=lambda layer: -layer.nbytes)
    by_operator: Counter[str] = Counter()
    for found in layers:
        by_operator[found.operator] += found.nbytes
    if rest := layers[_MOST_LAYERS:]:
        total = sum(found.nbytes for found in rest)
        name = f"{len(rest):,} smaller layers"
        layers[_MOST_LAYERS:] = [LayerSize(None, name, "", "", total, name)]
    return ByteBreakdown(layers, by_type.most_common(), by_operator.most_common())


def _layer(graph: Graph, keys: list[Key], operator: str) -> LayerSize:
    main = max(keys, key=lambda key: graph.tensor(key).count)
    tensor, nbytes = graph.tensor(main), sum(graph.tensor(key).nbytes for key in keys)
    return LayerSize(
        main, tensor.name, operator, tensor.dtype.name, nbytes, short_name(graph, main)
    )


def interface_of(graph: Graph) -> dict[str, Any]:
    """Inputs, outputs, signatures and metadata."""

    def ports(indices: tuple[int, ...]) -> list[dict[str, Any]]:
        tensors = ((at, graph.tensor((0, at))) for at in indices if graph.subgraphs[0].has(at))
        return [
            {
                "key": (0, at),
                "name": t.name,
                "dtype": t.dtype.name,
                "shape": t.shape_signature or t.shape,
            }
            for at, t in tensors
        ]

    return {
        "inputs": ports(graph.subgraphs[0].inputs),
        "outputs": ports(graph.subgraphs[0].outputs),
        "signatures": [
            {
                "name": signature.key or "",
                "inputs": [name for name, _ in signature.inputs],
                "outputs": [name for name, _ in signature.outputs],
            }
            for signature in graph.signatures
        ],
        "metadata": [
            (entry.name, entry.data.nbytes if entry.data else 0) for entry in graph.metadata
        ],
        "description": graph.description,
    }
