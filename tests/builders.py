"""Small models built in memory, so that tests need no files."""

import numpy as np

import tensorlab as tl
from tensorlab._core.dtypes import dtype_of
from tensorlab._core.editing import operator
from tensorlab._core.graph import Graph, Subgraph, Tensor
from tensorlab._passes.editor import Editor


class Builder:
    """Builds a one-subgraph model an operator at a time. Its lists can be damaged at will."""

    def __init__(self, seed=0):
        editor = Editor(Graph("tflite", (Subgraph((), (), (), ()),)))
        self.add, self.update, self.store = editor.add, editor.update, editor.store
        self._constant, self.tensors = editor.constant, editor.tensors
        self.operators, self.inputs, self.outputs = [], [], []
        self.rng = np.random.default_rng(seed)

    def add_constant(self, name, values):
        index = self._constant(values, values.dtype, name)
        if not name:
            self.update(index, name=name)
        return index

    def input(self, name, shape, dtype="float32", **fields):
        self.inputs.append(self.add(Tensor(name, dtype_of(dtype), tuple(shape), **fields)))
        return self.inputs[-1]

    def weight(self, name, *shape):
        return self.add_constant(name, self.rng.normal(0, 0.3, shape).astype(np.float32))

    def ints(self, name, values):
        return self.add_constant(name, np.array(values, np.int32))

    def op(self, type, inputs, name, shape, dtype="float32", **options):
        output = self.add(Tensor(name, dtype_of(dtype), tuple(shape)))
        self.operators.append(operator(type, inputs, [output], **options))
        return output

    def finish(self):
        parts = ("tensors", "operators", "inputs", "outputs")
        return Subgraph(**{part: tuple(getattr(self, part)) for part in parts})

    def graph(self, *outputs, format="tflite"):
        self.outputs = list(outputs)
        return Graph(format, (self.finish(),), version=3 if format == "tflite" else 0)

    def model(self, *outputs, format="tflite"):
        return tl.Model(self.graph(*outputs, format=format))


def cnn(format="tflite", seed=0):
    """Conv, depthwise and fully connected layers on a (1, 8, 8, 3) image."""
    b = Builder(seed)
    window = {"stride_w": 1, "stride_h": 1, "fused_activation_function": "RELU"}
    x = b.input("image", (1, 8, 8, 3))
    operands = [x, b.weight("conv/weight", 8, 3, 3, 3), b.weight("conv/bias", 8)]
    x = b.op("CONV_2D", operands, "conv", (1, 8, 8, 8), **window)
    operands = [x, b.weight("depthwise/weight", 1, 3, 3, 8), b.weight("depthwise/bias", 8)]
    x = b.op("DEPTHWISE_CONV_2D", operands, "depthwise", (1, 8, 8, 8), depth_multiplier=1, **window)
    x = b.op("RESHAPE", [x, b.ints("flat/shape", [1, 512])], "flat", (1, 512))
    operands = [x, b.weight("fc/weight", 10, 512), b.weight("fc/bias", 10)]
    return b.model(b.op("FULLY_CONNECTED", operands, "logits", (1, 10)), format=format)
