"""For each float operator, the gradient of an input from the gradient of the result."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Operator
from tensorlab._numerics.windows import PADDING, PatchLayer, window_taps
from tensorlab._ops.operators import by_type, fused_activation

_CLAMPS = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


class Call(NamedTuple):
    """One run of an operator, and the position of the input whose gradient is wanted."""

    op: Operator
    at: int
    operand: Callable[[int], Array]
    y: Array
    g: Array
    """The gradient of `y`, taken back through any fused activation."""

    @property
    def x(self) -> Array:
        return self.operand(self.at)

    @property
    def other(self) -> Array:
        return self.operand(1 - self.at)


def before_activation(op: Operator, result: Array, gradient: Array) -> Array:
    """The gradient of what went into the operator's fused activation."""
    if (name := fused_activation(op)) in _CLAMPS:
        return _unclamped(name, result, gradient)
    return gradient * (1 - result * result) if name == "TANH" else gradient


def input_gradient(call: Call) -> Array | None:
    """None if the operator has no rule for that input."""
    rule = _RULES.get(call.op.type)
    if rule is None or (spread := rule(call)) is None:
        return None
    shape = call.x.shape
    if spread.shape == shape:
        return spread.astype(np.float32, copy=False)
    spread = np.broadcast_to(spread, np.broadcast_shapes(spread.shape, shape))
    padded = (1,) * (spread.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return np.asarray(spread.sum(axes, np.float32)).reshape(shape)


def _unclamped(name: str, result: Array, gradient: Array) -> Array:
    low, high = _CLAMPS[name]
    return np.asarray(gradient * ((result > low) & (result < high)))


def _layer(c: Call) -> Array | None:
    if c.at != (2 if c.op.type == "TRANSPOSE_CONV" else 0):
        return None
    weight = c.operand(1)
    return PatchLayer(c.op, weight.shape, c.x.shape, c.y.shape).backward(c.g, weight)


def _matmul(c: Call) -> Array:
    flips = [c.op.option(name, False) for name in ("adjoint_lhs", "adjoint_rhs")]
    other = c.other if flips[1 - c.at] else c.other.mT
    product: Array = other @ c.g if c.at else c.g @ other
    return product.mT if flips[c.at] else product


def _pool(c: Call) -> Array:
    from tensorlab._compute.gradient_loops import scatter

    window = c.op.option("filter_height"), c.op.option("filter_width")
    taps, pixels = window_taps(c.op, window, c.x.shape, c.y.shape), c.x.reshape(-1, c.x.shape[3])
    shares = (taps != PADDING)[:, :, None]
    if c.op.type == "MAX_POOL_2D":
        shares = shares & (pixels[taps] == c.y.reshape(len(taps), 1, -1))
    each = c.g.reshape(len(taps), 1, -1) / shares.sum(1, np.float32, keepdims=True).clip(1)
    out = np.zeros((len(pixels) + 1, pixels.shape[1]), np.float32)
    scatter(each * shares, taps, out)
    return out[:-1].reshape(c.x.shape)


def _bilinear(c: Call) -> Array:
    def blend(axis: int) -> Array:
        source, result = c.x.shape[axis], c.y.shape[axis]
        inset = int(c.op.option("align_corners", False) and result > 1)
        half = c.op.option("half_pixel_centers", False) / 2
        places = (np.arange(result) + half) * (source - inset) / (result - inset) - half
        distances = np.abs(places.clip(0, source - 1) - np.arange(source)[:, None])
        return np.asarray(np.maximum(1 - distances, 0), np.float32)

    batch, height, width, depth = c.y.shape
    rows = blend(1) @ c.g.reshape(batch, height, -1)
    return np.asarray(blend(2) @ rows.reshape(batch, -1, width, depth))


def _reduction(c: Call) -> Array:
    axes = {axis % c.x.ndim for axis in c.operand(1).ravel().tolist()}
    kept = [1 if axis in axes else size for axis, size in enumerate(c.x.shape)]
    gradient = c.g.reshape(kept)
    if c.op.type in ("REDUCE_MAX", "REDUCE_MIN"):
        return np.asarray(gradient * (c.x == c.y.reshape(kept)))
    return gradient * (c.y.size / c.x.size if c.op.type == "MEAN" else 1)


def _select(c: Call) -> Array:
    chosen = c.operand(0)
    if c.op.type == "SELECT" and chosen.ndim == 1:  # it chooses whole rows
        chosen = chosen.reshape(-1, *[1] * (c.y.ndim - 1))
    return np.asarray(c.g * (chosen == (c.at == 1)))


def _gelu(c: Call) -> Array:
    """By the form with a tanh, which is within a thousandth of the other."""
    square = c.x * c.x
    tanh = np.tanh(c.x * (0.7978846 + 0.0356774 * square))
    slope = 1 + tanh + c.x * (1 - tanh * tanh) * (0.7978846 + 0.1070322 * square)
    return np.asarray(c.g * slope / 2)


def _along_y(c: Call) -> Array:
    return np.asarray((c.g * c.y).sum(-1, keepdims=True))


def _length(rows: Array) -> Array:
    return np.asarray(np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-6))


_RULES: dict[str, Callable[[Call], Array | None]] = by_type(
    {
        "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV": _layer,
        "BATCH_MATMUL": _matmul,
        "AVERAGE_POOL_2D MAX_POOL_2D": _pool,
        "RESIZE_BILINEAR": _bilinear,
        "MEAN SUM REDUCE_MAX REDUCE_MIN": _reduction,
        "RESHAPE SQUEEZE EXPAND_DIMS": lambda c: c.g.reshape(c.x.shape),
        "TRANSPOSE": lambda c: c.g.transpose(np.argsort(c.operand(1) % c.g.ndim)),
        "SELECT SELECT_V2": _select,
        "MAXIMUM MINIMUM": lambda c: c.g * (c.x == c.y),
        "ADD ADD_N BROADCAST_TO CAST": lambda c: c.g,
        "SUB": lambda c: -c.g if c.at else c.g,
        "MUL": lambda c: c.g * c.other,
        "DIV": lambda c: -c.g * c.y / c.x if c.at else c.g / c.other,
        "SQUARED_DIFFERENCE": lambda c: 2 * c.g * (c.x - c.other),
        "POW": lambda c: None if c.at else c.g * c.other * c.x ** (c.other - 1),
        "SQUARE": lambda c: 2 * c.g * c.x,
        "SQRT": lambda c: c.g / (2 * c.y),
        "RSQRT": lambda c: c.g * c.y / (-2 * c.x),
        "NEG": lambda c: -c.g,
        "ABS": lambda c: c.g * np.sign(c.x),
        "EXP": lambda c: c.g * c.y,
        "LOG": lambda c: c.g / c.x,
        "SIN": lambda c: c.g * np.cos(c.x),
        "COS": lambda c: -c.g * np.sin(c.x),
        " ".join(_CLAMPS): lambda c: _unclamped(c.op.type, c.y, c.g),
        "LEAKY_RELU": lambda c: np.where(c.x > 0, c.g, c.g * c.op.option("alpha", 0.0)),
        "PRELU": lambda c: None if c.at else np.where(c.x > 0, c.g, c.g * c.other),
        "ELU": lambda c: c.g * np.minimum(c.y + 1, 1),
        "GELU": _gelu,
        "HARD_SWISH": lambda c: c.g * np.where(np.abs(c.x) < 3, c.x / 3 + 0.5, c.x > 0),
        "LOGISTIC": lambda c: c.g * c.y * (1 - c.y),
        "TANH": lambda c: c.g * (1 - c.y * c.y),
        "SOFTMAX": lambda c: c.y * (c.g - _along_y(c)) * c.op.option("beta", 1.0),
        "LOG_SOFTMAX": lambda c: c.g - np.exp(c.y) * c.g.sum(-1, keepdims=True),
        "L2_NORMALIZATION": lambda c: (c.g - c.y * _along_y(c)) / _length(c.x),
    }
)
