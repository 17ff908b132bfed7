"""A model cut apart, so that each layer can be fed values from elsewhere."""

from collections.abc import Iterable
from dataclasses import replace

from tensorlab._analysis.compare.topology import Topology
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.grids import is_encoded
from tensorlab._ops.entry import Entry
from tensorlab._passes.editor import Editor


def cut_apart(entry: Entry, keys: Iterable[Key]) -> tuple[Graph, list[Key]]:
    """A graph that computes the same tensors, but whose layers read new inputs in their place.

    Those follow the model's own inputs, and stand for the keys that are returned.
    """
    graph, subgraph = entry.graph, entry.graph.subgraphs[entry.subgraph]
    # What is computed from weights alone stays, so that the layer that uses it is blamed.
    computed = subgraph.uses.keys() - Topology(subgraph).fixed
    fed = [key for key in keys if key[1] in computed and _holds_reals(graph, key)]
    editor = Editor(graph, entry.subgraph)
    new = {i: editor.add(replace(subgraph.tensors[i], is_variable=False)) for _, i in fed}
    editor.inputs += new.values()
    for node in editor.nodes():
        inputs = tuple(new.get(index, index) for index in node.op.inputs)
        editor.replace(node, replace(node.op, inputs=inputs))
    return editor.finish(), fed


def _holds_reals(graph: Graph, key: Key) -> bool:
    """Sizes and indices are left to the model: another side's could be out of range."""
    tensor = graph.tensor(key)
    return bool(tensor.count) and (tensor.dtype.kind == "float" or is_encoded(graph, key))
