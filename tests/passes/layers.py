"""One-layer models, and LiteRT itself to run their saved files."""

import numpy as np
import pytest

from tests.builders import Builder

WINDOW = {"stride_w": 1, "stride_h": 1, "padding": "VALID"}


def conv(b, channels=32, seen=32):
    x = b.input("x", (2, 4, 4, channels))
    operands = [x, b.weight("w", 6, 3, 3, seen), b.weight("bias", 6)]
    return b.op("CONV_2D", operands, "y", (2, 2, 2, 6), **WINDOW)


def depthwise(b):
    operands = [b.input("x", (1, 4, 4, 16)), b.weight("w", 1, 3, 3, 32), b.weight("bias", 32)]
    return b.op("DEPTHWISE_CONV_2D", operands, "y", (1, 2, 2, 32), depth_multiplier=2, **WINDOW)


def transposed(b):
    size, x = b.ints("size", [1, 6, 6, 5]), b.input("x", (1, 4, 4, 32))
    return b.op(
        "TRANSPOSE_CONV", [size, b.weight("w", 5, 3, 3, 32), x], "y", (1, 6, 6, 5), **WINDOW
    )


def dense(b, width=64, rows=7):
    operands = [b.input("x", (1, 3, width)), b.weight("w", rows, width), -1]
    return b.op("FULLY_CONNECTED", operands, "y", (1, 3, rows), keep_num_dims=True)


def matmul(b):
    return b.op("BATCH_MATMUL", [b.input("x", (2, 3, 8)), b.weight("w", 8, 32)], "y", (2, 3, 32))


def gather(b, width=64):
    return b.op(
        "GATHER", [b.weight("w", 9, width), b.input("x", (1, 5), "int64")], "y", (1, 5, width)
    )


def columns(b):
    return b.op("GATHER", [b.weight("w", 4, 32), b.input("x", (5,), "int32")], "y", (4, 5), axis=1)


def lookup(b):
    return b.op(
        "EMBEDDING_LOOKUP", [b.input("x", (5,), "int32"), b.weight("w", 9, 64)], "y", (5, 64)
    )


def tied(b):
    rows = gather(b)
    return b.op("FULLY_CONNECTED", [rows, 0, -1], "logits", (1, 5, 9), keep_num_dims=True)


LAYERS = {
    "conv": conv,
    "odd conv": lambda b: conv(b, 3, 3),
    "grouped conv": lambda b: conv(b, 64, 32),
    "depthwise": depthwise,
    "transposed": transposed,
    "dense": dense,
    "odd dense": lambda b: dense(b, 33),
    "one row": lambda b: dense(b, 32, 1),
    "matmul": matmul,
    "gather": gather,
    "odd gather": lambda b: gather(b, 33),
    "columns": columns,
    "lookup": lookup,
    "tied": tied,
}


def layer(name, format="tflite"):
    b = Builder()
    return b.model(LAYERS[name](b), format=format)


def run_file(model, path, *, xnnpack=True):
    """Save a model and run the file on seeded inputs."""
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    model.save(path)
    kinds = litert.OpResolverType
    interpreter = litert.Interpreter(
        model_content=path.read_bytes(),
        experimental_op_resolver_type=kinds.AUTO
        if xnnpack
        else kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    interpreter.allocate_tensors()
    rng = np.random.default_rng(1)
    for port in interpreter.get_input_details():
        is_float = port["dtype"] == np.float32
        values = rng.normal(size=port["shape"]) if is_float else rng.integers(0, 9, port["shape"])
        interpreter.set_tensor(port["index"], values.astype(port["dtype"]))
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def sqnr(values, reference):
    noise = np.square(values - reference.astype(float)).sum()
    return 10 * np.log10(np.square(reference.astype(float)).sum() / max(noise, 1e-30))
