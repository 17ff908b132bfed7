"""A small float model for each way in which an integer kernel can be called."""

import numpy as np

from tests.builders import Builder

IMAGE = (1, 9, 10, 4)
STRIDES = {"stride_h": 2, "stride_w": 1}


def _conv(b, x):
    operands = [x, b.weight("w", 6, 3, 2, 4), b.weight("b", 6)]
    return b.op("CONV_2D", operands, "y", (1, 5, 10, 6), padding="SAME", **STRIDES)


def _dilated(b, x):
    options = {"dilation_h_factor": 2, "dilation_w_factor": 3, "fused_activation_function": "RELU6"}
    operands = [x, b.weight("w", 6, 3, 2, 4), b.weight("b", 6)]
    return b.op("CONV_2D", operands, "y", (1, 3, 7, 6), padding="VALID", **STRIDES, **options)


def _grouped(b, x):
    operands = [x, b.weight("w", 6, 2, 4, 2), b.weight("b", 6)]
    return b.op("CONV_2D", operands, "y", (1, 5, 10, 6), padding="SAME", **STRIDES)


def _depthwise(b, x):
    options = {"depth_multiplier": 2, "fused_activation_function": "RELU", "padding": "SAME"}
    operands = [x, b.weight("w", 1, 3, 4, 8), b.weight("b", 8)]
    return b.op("DEPTHWISE_CONV_2D", operands, "y", (1, 5, 10, 8), **STRIDES, **options)


def _transposed(padding, shape):
    def build(b, x):
        operands = [b.ints("shape", shape), b.weight("w", 3, 3, 4, 4), x, b.weight("b", 3)]
        return b.op("TRANSPOSE_CONV", operands, "y", shape, padding=padding, **STRIDES)

    return build


def _dense(has_bias):
    def build(b, x):
        bias = b.weight("b", 7) if has_bias else -1
        return b.op("FULLY_CONNECTED", [x, b.weight("w", 7, 4), bias], "y", (90, 7))

    return build


def _product(shape, output, **options):
    return lambda b, x: b.op("BATCH_MATMUL", [x, b.input("z", shape)], "y", output, **options)


def _binary(type, shape, **options):
    return lambda b, x: b.op(type, [x, b.input("z", shape)], "y", IMAGE, **options)


def _pool(type):
    options = {"filter_height": 3, "filter_width": 2, "padding": "SAME", **STRIDES}
    return lambda b, x: b.op(type, [x], "y", (1, 5, 10, 4), **options)


def _mean(axes, shape, keep_dims):
    return lambda b, x: b.op("MEAN", [x, b.ints("axes", axes)], "y", shape, keep_dims=keep_dims)


def _unary(type, **options):
    return lambda b, x: b.op(type, [x], "y", IMAGE, **options)


ZOO = {
    "conv": _conv,
    "dilated": _dilated,
    "grouped": _grouped,
    "depthwise": _depthwise,
    "transposed": _transposed("SAME", (1, 18, 10, 3)),
    "transposed valid": _transposed("VALID", (1, 19, 13, 3)),
    "dense": _dense(True),
    "dense without bias": _dense(False),
    "product": _product((9, 4, 5), (1, 9, 10, 5)),
    "adjoint product": _product((1, 1, 5, 10), (1, 9, 4, 5), adjoint_lhs=True, adjoint_rhs=True),
    "add": _binary("ADD", IMAGE, fused_activation_function="RELU"),
    "sub": _binary("SUB", (10, 1)),
    "mul": _binary("MUL", (1, 1, 1, 4)),
    "average": _pool("AVERAGE_POOL_2D"),
    "max": _pool("MAX_POOL_2D"),
    "mean of pixels": _mean([1, 2], (1, 1, 1, 4), True),
    "mean of channels": _mean([-1], (1, 9, 10), False),
    "softmax": _unary("SOFTMAX", beta=1.5),
    "leaky": _unary("LEAKY_RELU", alpha=0.2),
    "prelu": lambda b, x: b.op("PRELU", [x, b.weight("alpha", 1, 1, 4)], "y", IMAGE),
    **{
        type.lower(): _unary(type)
        for type in ("RELU", "RELU6", "RELU_N1_TO_1", "LOGISTIC", "TANH", "HARD_SWISH", "GELU")
    },
    "elu": _unary("ELU"),
    "relu_0_to_1": _unary("RELU_0_TO_1"),
}


def zoo(names, activations, target, seed=0, scheme="int8/channel"):
    """The named layers side by side, as one integer model, and a sample for it."""
    b = Builder(seed)
    outputs = []
    for name in names:
        outputs.append(ZOO[name](b, b.input("x", IMAGE)))
        b.update(outputs[-1], name=name)
    model = b.model(*outputs)
    sample = [b.rng.normal(0.5, 2, port.shape).astype(np.float32) for port in model.inputs]
    return model.quantize(scheme, activations=activations, data=[sample], target=target), sample
