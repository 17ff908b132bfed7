"""A stack of fully connected layers of any size, written without ever being in memory."""

from pathlib import Path

import numpy as np

from tensorlab._core.dtypes import FLOAT32, Array
from tensorlab._core.editing import operator
from tensorlab._core.graph import Graph, Subgraph, Tensor
from tensorlab._core.storage import Blob
from tensorlab._formats.flatbuffer.writer import save_model
from tensorlab._passes.editor import Editor

_NOISE = np.random.default_rng(0).normal(0, 0.03, 1 << 20).astype(np.float32).view(np.uint8)


class _Noise(Blob):
    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes

    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        return np.resize(_NOISE[: stop - start], stop - start)


def write_stack(path: Path, layers: int, width: int) -> Path:
    """Each layer has three tensors, and 4 * width * (width + 1) bytes."""
    editor = Editor(Graph("circle", (Subgraph((), (), (), ()),)))
    x = editor.add(Tensor("input", FLOAT32, (16, width)))
    editor.inputs = [x]
    for layer in range(layers):
        weight = Tensor(f"{layer}/weight", FLOAT32, (width, width), _Noise(4 * width * width))
        bias = Tensor(f"{layer}/bias", FLOAT32, (width,), _Noise(4 * width))
        operands = [x, editor.add(weight), editor.add(bias)]
        x = editor.add(Tensor(f"{layer}/output", FLOAT32, (16, width)))
        editor.insert(operator("FULLY_CONNECTED", operands, [x]))
    editor.outputs = [x]
    save_model(editor.finish(), path)
    return path
