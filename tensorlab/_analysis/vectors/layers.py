"""An operator as an `IntegerLayer`: what a runtime works out when it prepares the kernel."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tensorlab._core.data import TensorData
from tensorlab._core.dims import Dims
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.fixed_point import nearest, q31
from tensorlab._core.graph import ABSENT, Operator
from tensorlab._core.integer_layer import IntegerLayer
from tensorlab._core.quantization import Quantization, accumulator_scale
from tensorlab._numerics import integer_softmax
from tensorlab._numerics.integer_kernels import accumulate
from tensorlab._ops.operators import fused_activation, rule_of

LINEAR = {
    "CONV_2D": "conv",
    "DEPTHWISE_CONV_2D": "depthwise",
    "TRANSPOSE_CONV": "transposed",
    "FULLY_CONNECTED": "dense",
    "BATCH_MATMUL": "matmul",
}
TABULATED = ("ELU", "GELU", "HARD_SWISH", "LOGISTIC", "TANH")
_BOUNDS = {
    "NONE": (None, None),
    "RELU": (0, None),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}


class Dialect(NamedTuple):
    """The ways in which one runtime's kernel for an operator differs from another's."""

    rounding: str = "double"
    precision: type = np.float64
    """Of the products and quotients of scales."""
    is_micro: bool = False
    """TFLite Micro has its own RELU6 and softmax tables, and no ADD that only shifts."""


@dataclass
class OperatorRun:
    """An operator with the values of one run."""

    index: int
    op: Operator
    values: Callable[[int], TensorData]
    tabulate: Callable[[], Array]
    """Gives the runtime's output for each input code."""


def prepare(call: OperatorRun, dialect: Dialect) -> IntegerLayer:
    """Raises `UnsupportedError` with the reason why there is no such layer."""
    if call.op.type not in _BUILDERS:
        raise UnsupportedError(
            "it only moves codes" if rule_of(call.op).copies else "its arithmetic is not covered"
        )
    builder = _Builder(call, dialect)
    _BUILDERS[call.op.type](builder)
    return builder.layer()


def accumulator(call: OperatorRun) -> TensorData:
    """For codes of any type and with any zero points, as in ONE's uint8 models."""
    builder = _Builder(call, Dialect(), is_strict=False)
    builder.sums()
    return builder.arrays["accumulator"]


class _Builder:
    def __init__(self, call: OperatorRun, dialect: Dialect, *, is_strict: bool = True) -> None:
        self.call, self.op, self.dialect, self.is_strict = call, call.op, dialect, is_strict
        self.arrays: dict[str, TensorData] = {}
        self.parameters: dict[str, int] = {}
        self.ids: dict[str, int] = {}
        self.kernel = ""
        affine = rule_of(call.op).affine
        self.x = self.activation("input", call.op.input(affine[0] if affine else 0))
        self.y = self.activation("output", call.op.outputs[0])
        self.clamp(fused_activation(call.op))

    def layer(self) -> IntegerLayer:
        rounding = self.dialect.rounding if "multiplier" in self.arrays else None
        name, type = self.arrays["output"].name, self.op.type
        return IntegerLayer(
            self.call.index,
            type,
            name,
            self.kernel,
            self.arrays,
            self.parameters,
            rounding,
            self.ids,
        )

    def operand(self, role: str, index: int) -> Quantization:
        data = self.arrays[role] = self.call.values(index)
        self.ids[role], q = index, data.quantization
        if data.dtype.kind != "int" or q is None:
            raise UnsupportedError(f"its {role} holds {data.dtype} values, not codes with scales")
        if q.block_shape is not None:
            raise UnsupportedError(f"its {role} has a scale for each block, so no one integer sum")
        if not data.count:
            raise UnsupportedError(f"its {role} is empty")
        return q

    def activation(self, role: str, index: int) -> np.floating:
        """Adds an operand that has one scale, and returns that."""
        q = self.operand(role, index)
        if self.is_strict and (dtype := self.arrays[role].dtype).name not in ("int8", "int16"):
            raise UnsupportedError(f"its {role} is {dtype}, not int8 or int16")
        if q.scale.size != 1:
            raise UnsupportedError(f"its {role} has a scale for each channel")
        self.parameters[f"{role}_zero_point"] = int(q.zero_point.flat[0])
        scale: np.floating = self.dialect.precision(q.scale.flat[0])
        return scale

    def clamp(self, activation: str) -> None:
        if activation not in _BOUNDS:
            raise UnsupportedError(f"no integer kernel applies a fused {activation}")
        limits, zero = self.arrays["output"].dtype.limits, self.parameters["output_zero_point"]
        for name, bound, limit in zip(("min", "max"), _BOUNDS[activation], limits, strict=True):
            code = (
                limit if bound is None else zero + nearest(np.float32(bound) / np.float32(self.y))
            )
            self.parameters[f"output_{name}"] = int(np.clip(code, *limits))

    def vector(self, role: str, values: ArrayLike, dtype: type = np.int32) -> None:
        self.arrays[role] = TensorData.of(np.atleast_1d(np.asarray(values, dtype)), role)

    def factors(self, factors: ArrayLike) -> None:
        self.multipliers(*q31(factors))
        if self.dialect.rounding == "float":
            self.vector("factor", factors, np.float64)

    def multipliers(self, multiplier: ArrayLike, shift: ArrayLike) -> None:
        self.vector("multiplier", multiplier)
        self.vector("shift", shift)
        if self.dialect.rounding == "float":
            self.vector("factor", np.ldexp(multiplier, np.subtract(shift, 31)), np.float64)

    def window(self, size: tuple[int, ...], strided: str) -> None:
        """Strides, and the padding that SAME or VALID comes to."""
        for axis, name, before, after in [(1, "h", "top", "bottom"), (2, "w", "left", "right")]:
            stride = self.op.option(f"stride_{name}", 1)
            dilation = self.op.option(f"dilation_{name}_factor", 1)
            whole, extent = self.arrays[strided].shape[axis], (size[axis - 1] - 1) * dilation + 1
            is_same = self.op.option("padding", "SAME") == "SAME"
            steps = -(-(whole if is_same else whole - extent + 1) // stride)
            total = max((steps - 1) * stride + extent - whole, 0)
            self.parameters |= {
                f"filter_{name}": size[axis - 1],
                f"stride_{name}": stride,
                f"dilation_{name}": dilation,
                f"pad_{before}": total // 2,
                f"pad_{after}": total - total // 2,
            }

    def sums(self) -> Array:
        """Adds the weight, the bias and the accumulator, and returns the weight's scales."""
        op, self.kernel = self.op, LINEAR[self.op.type]
        affine = rule_of(op).affine or (0, 1, len(op.inputs))
        q, output = self.operand("weight", op.input(affine[1])), self.arrays["output"]
        weight = self.arrays["weight"]
        last = len(weight.shape) - 1
        by_kernel = {"depthwise": last, "matmul": last - bool(op.option("adjoint_rhs"))}
        axis = by_kernel.get(self.kernel, 0)
        # Kernels give scale n to output channel n, whichever axis the file names.
        if q.scale.size not in (1, weight.shape[axis]):
            raise UnsupportedError("its weight's scales do not run along the output channels")
        is_window = self.kernel not in ("dense", "matmul")
        self.parameters["weight_zero_point"] = 0
        if not self.is_strict and q.scale.size > 1:
            spread = [-1 if other == axis else 1 for other in range(last + 1)]
            self.arrays["weight"] = TensorData.of(weight.stored() - q.zero_point.reshape(spread))
        elif not (self.is_strict and is_window):  # int8 convolutions ignore the zero point
            self.parameters["weight_zero_point"] = int(q.zero_point.flat[0])
        if (bias := op.input(affine[2])) != ABSENT:
            self.arrays["bias"], self.ids["bias"] = self.call.values(bias), bias
            if self.arrays["bias"].dtype.kind != "int":
                raise UnsupportedError(f"its bias is {self.arrays['bias'].dtype}, not an integer")
        if self.kernel == "matmul":
            self.parameters["adj_x"] = int(op.option("adjoint_lhs", False))
            self.parameters["adj_y"] = int(op.option("adjoint_rhs", False))
        elif is_window:
            strided = "output" if self.kernel == "transposed" else "input"
            self.window(weight.shape[1:3], strided)
        self.arrays["accumulator"] = self._accumulator(q.scale, output.dims)
        return q.scale.reshape(-1)

    def _accumulator(self, weight_scale: Array, dims: Dims) -> TensorData:
        sums, scale = accumulate(self.layer()), accumulator_scale(self.x, weight_scale)
        fits = self.arrays["input"].dtype.bits <= 8 and np.abs(sums).max() < 2**31
        q = Quantization(scale, axis=sums.ndim - 1) if scale.size > 1 else Quantization(scale)
        name = f"{self.arrays['output'].name}/accumulator"
        return TensorData.of(
            sums.astype(np.int32) if fits else sums, name, dims=dims, quantization=q
        )


def _linear(b: _Builder) -> None:
    scales: Array = b.sums().astype(b.dialect.precision)
    channels = b.arrays["output"].shape[-1]
    b.factors(np.broadcast_to((b.x * scales).astype(np.float64) / float(b.y), channels))


def _add(b: _Builder) -> None:
    b.kernel, other = b.op.type.lower(), float(b.activation("other", b.op.input(1)))
    x, y, is_narrow = float(b.x), float(b.y), b.arrays["output"].dtype.bits == 8
    may_shift = b.op.option("pot_scale_int16") and not (is_narrow or b.dialect.is_micro)
    if may_shift and all(map(_is_power_of_two, (x, other, y))):
        b.dialect = b.dialect._replace(rounding="double")  # a plain shift, alike in both builds
        b.parameters["left_shift"] = 0
        b.multipliers([2**31 - 1] * 3, nearest(np.log2([x / y, other / y, 1])))
        return
    b.parameters["left_shift"] = left = 20 if is_narrow else 15
    common = 2 * max(x, other)
    b.factors([x / common, other / common, common / (2**left * y)])


def _is_power_of_two(scale: float) -> bool:
    return abs(math.log2(scale) - round(math.log2(scale))) < 1e-3


def _mul(b: _Builder) -> None:
    b.kernel = "mul"
    b.factors(b.x * b.activation("other", b.op.input(1)) / b.y)


def _pool(b: _Builder) -> None:
    b.kernel = b.op.type.lower().removesuffix("_2d")
    b.window((b.op.option("filter_height", 1), b.op.option("filter_width", 1)), "input")
    b.parameters |= {"input_zero_point": 0, "output_zero_point": 0}  # pools work on bare codes


def _mean(b: _Builder) -> None:
    b.kernel, x = "mean", b.arrays["input"]
    axes = {int(axis) % len(x.shape) for axis in b.call.values(b.op.input(1)).stored().flat}
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    b.arrays["output"] = replace(b.arrays["output"], shape=shape, dims=x.dims)
    b.parameters["count"] = count = x.count // math.prod(shape)
    multiplier, shift = map(int, q31(b.x / b.y))
    gained = min(count.bit_length() - 1, 32, 31 + shift)  # the division joins the multiplier
    b.multipliers((multiplier << gained) // count, shift - gained)


def _softmax(b: _Builder) -> None:
    b.kernel, beta = "softmax", b.op.option("beta", 1.0)
    if b.arrays["input"].dtype.bits == 8:
        b.vector("table", integer_softmax.exponentials(float(b.x) * beta))
        b.parameters["output_zero_point"] = b.parameters["output_min"]
        return
    b.factors(float(b.x * b.dialect.precision(beta)) / (10 / 65535))
    tables = integer_softmax.int16_tables(np.float32 if b.dialect.is_micro else np.float64)
    for role, table in zip(("table", "inverse_table"), tables, strict=True):
        b.vector(role, table, np.int16)


def _rectifier(b: _Builder) -> None:
    """The first factor is for inputs from zero up, and the last for those below."""
    b.kernel, factors = "rectifier", [b.x / b.y]
    if b.op.type == "PRELU":
        factors.append(b.x * b.activation("other", b.op.input(1)) / b.y)
    elif b.op.type == "LEAKY_RELU":
        factors.append(b.x * b.dialect.precision(b.op.option("alpha", 0.0)) / b.y)
    elif b.op.type == "RELU6" and b.dialect.is_micro:
        b.y, factors = b.x, [np.float64(1)]
        b.parameters["output_zero_point"] = b.parameters["input_zero_point"]
    b.clamp(b.op.type if b.op.type in _BOUNDS else "NONE")
    b.factors(factors)


def _table(b: _Builder) -> None:
    b.kernel = "table"
    b.vector("table", b.call.tabulate(), b.arrays["output"].dtype.numpy.type)
    b.parameters |= {"input_zero_point": 0, "output_zero_point": 0}  # the table includes them


_BUILDERS: Mapping[str, Callable[[_Builder], None]] = {
    **dict.fromkeys(LINEAR, _linear),
    **dict.fromkeys(["ADD", "SUB"], _add),
    "MUL": _mul,
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D"], _pool),
    "MEAN": _mean,
    "SOFTMAX": _softmax,
    **dict.fromkeys([*_BOUNDS.keys() - {"NONE"}, "LEAKY_RELU", "PRELU", "QUANTIZE"], _rectifier),
    **dict.fromkeys(TABULATED, _table),
}
