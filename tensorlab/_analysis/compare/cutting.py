"""A model cut apart, so that each layer can be run on someone else's values of its inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tensorlab._analysis.compare.skeleton import Skeleton
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import RunError
from tensorlab._core.graph import Graph, Key
from tensorlab._passes.editor import Editor
from tensorlab._runtime.session import Session
from tensorlab._runtime.support import is_encoded

Values = Mapping[Key, TensorData]


class CutModel:
    """Computes the same tensors as `whole`, but its layers read the tensors of `theirs`."""

    def __init__(self, whole: Session, theirs: Values, signature: str | None) -> None:
        self._graph, number = whole.graph, whole.entry.subgraph
        subgraph = self._graph.subgraphs[number]
        # What is computed from weights alone stays, so that the layer that uses it is blamed.
        computed = subgraph.uses.keys() - Skeleton(subgraph).fixed
        self._keys = [
            key
            for key, data in theirs.items()
            if key[1] in computed and data.count and _holds_reals(self._graph, key)
        ]
        editor = Editor(self._graph, number)
        new = {
            i: editor.add(replace(subgraph.tensors[i], is_variable=False)) for _, i in self._keys
        }
        editor.inputs += new.values()
        for node in editor.nodes():
            inputs = tuple(new.get(index, index) for index in node.op.inputs)
            editor.replace(node, replace(node.op, inputs=inputs))
        self.session = Session(editor.finish(), whole.keys, signature, whole.kernels)

    def run(self, sample: Sequence[Array], theirs: Values) -> Values:
        if any(key not in theirs for key in self._keys):
            raise RunError("The two sides stopped agreeing on a tensor's shape")
        return self.session([*sample, *(self._fed(k, theirs[k]) for k in self._keys)])

    def _fed(self, key: Key, data: TensorData) -> Array:
        dtype = self._graph.tensor(key).dtype
        if dtype.kind == "float":
            return data.real(dtype=dtype.numpy.type)
        return np.nan_to_num(data.real(dtype=np.float32))  # no code stands for NaN


def _holds_reals(graph: Graph, key: Key) -> bool:
    """Sizes and indices are left to the model: another side's could be out of range."""
    return graph.tensor(key).dtype.kind == "float" or is_encoded(graph, key)
