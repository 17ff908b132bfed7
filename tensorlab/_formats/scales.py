"""From a file's quantization table to a checked `Quantization`, and back.

Faults are raised as clauses about the tensor; `constants` adds its name.
"""

import math
from collections.abc import Callable

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import FormatError
from tensorlab._core.graph import ABSENT, BlockDetails, MXDetails, QuantParams, Subgraph, Tensor
from tensorlab._core.quantization import LazyTable, Quantization
from tensorlab._core.scale_tables import block_counts
from tensorlab._formats import ggml
from tensorlab._formats.packings import EncodedBlob, decode
from tensorlab._ops.operators import rule_of


def read_quantization(subgraph: Subgraph, tensor: Tensor) -> Quantization | None:
    """The parameters that apply to a tensor. Those on a float tensor do not."""
    if isinstance(tensor.data, EncodedBlob) and not is_tabled(tensor.data.data):
        return tensor.data.data.quantization
    if tensor.dtype.kind == "ggml" and tensor.data is not None:
        return ggml.quantization_in(tensor.data, tensor.dtype, tensor.shape)
    if tensor.quant is None or tensor.dtype.kind not in ("int", "mx"):
        return None
    match tensor.quant.details:
        case None:
            return _from_vectors(subgraph, tensor, tensor.quant)
        case BlockDetails() as details:
            return _from_tables(subgraph, tensor, details)
        case MXDetails():
            return None
    raise FormatError("its quantization details are custom, or from a newer schema")


def is_tabled(data: TensorData) -> bool:
    """Whether a quantization table can say all that there is to say about a tensor's scales.

    A model file applies no scales to floats and has no offsets, and GGML's are in its blocks.
    """
    q = data.quantization
    return q is None or (data.dtype.kind in ("int", "mx") and q.offset is None)


def unstorable_values(tensor: Tensor) -> str | None:
    """Why no file can hold what an edit put into a tensor, as a clause; None if one can."""
    dtype = tensor.dtype
    if dtype.circle is None and dtype.tflite is None:
        return f"is {dtype}"
    if not isinstance(tensor.data, EncodedBlob) or dtype.kind == "ggml":
        return None
    if dtype.kind == "mx":
        return f"is a constant of {dtype}, which has no byte layout"
    return (
        None
        if is_tabled(tensor.data.data)
        else f"is {dtype} with scales that a file would not apply"
    )


def corrected_axis(subgraph: Subgraph, tensor: Tensor) -> int | None:
    """For scales that do not fit the axis that they name: the one that they must be for.

    That is the only axis that fits them, or else the one that the tensor's readers need. Old
    converters gave a depthwise bias the axis of its weights, and the weights axis 0.
    """
    quant = tensor.quant
    if quant is None or quant.details or quant.scale is None or quant.scale.size < 2:
        return None
    fitting = set(_axes_of_size(tensor, quant.scale.size))
    if quant.axis in fitting:
        return None
    if len(fitting) > 1:
        fitting &= {
            rule_of(subgraph.operators[at]).operand(position).axis_in(tensor.shape)
            for index, uses in subgraph.uses.items()
            if subgraph.tensors[index] is tensor
            for at, position in uses
        }
    return fitting.pop() if len(fitting) == 1 else None


def _axes_of_size(tensor: Tensor, size: int) -> list[int]:
    return [axis for axis, each in enumerate(tensor.shape) if each == size]


def params_of(quantization: Quantization) -> QuantParams:
    """The table for parameters per tensor or per channel."""
    vectors = quantization.scale.reshape(-1), quantization.zero_point.reshape(-1)
    return QuantParams(*vectors, quantization.axis or 0)


def quant_table(data: TensorData, add: Callable[[str, Array], int]) -> QuantParams | None:
    """The table for `data`. Block parameters go to `add`, which makes a tensor of them."""
    q = data.quantization
    if q is None or not is_tabled(data):
        return None
    block, size = q.block_shape, q.block_size
    if block is None or size is None:
        return params_of(q)
    scale, zero_point = q.scale, q.zero_point
    with np.errstate(over="ignore"):
        half = scale.astype(np.float16)
    scales = add("scales", half if (half == scale).all() else scale)
    zero_points = add("zero_points", zero_point.astype(np.int32)) if zero_point.any() else ABSENT
    shape = None if block[-1] == size else block
    return QuantParams(details=BlockDetails(scales, zero_points, size, shape))


def block_tables(tensor: Tensor) -> list[int]:
    """The tensors that hold this one's block parameters."""
    details = tensor.quant.details if tensor.quant else None
    if not isinstance(details, BlockDetails):
        return []
    return [index for index in (details.scales, details.zero_points) if index >= 0]


def _from_vectors(subgraph: Subgraph, tensor: Tensor, quant: QuantParams) -> Quantization | None:
    if quant.scale is None or not quant.scale.size:
        return None
    count = quant.scale.size
    zeros: Array = np.zeros(1, np.int64)
    if quant.zero_point is not None and quant.zero_point.size:
        zeros = quant.zero_point
    if zeros.size not in (1, count):
        raise FormatError(f"it has {count} scales but {zeros.size} zero points")
    if count == 1:
        return Quantization(quant.scale, zero_point=zeros)
    axis = quant.axis if (meant := corrected_axis(subgraph, tensor)) is None else meant
    if axis not in (fitting := _axes_of_size(tensor, count)):
        others = f", and could be for axis {' or '.join(map(str, fitting))}" if fitting else ""
        raise FormatError(
            f"its {count} scales do not fit axis {axis} of its shape {tensor.shape}{others}"
        )
    return Quantization(quant.scale, zero_point=zeros if zeros.size > 1 else zeros[0], axis=axis)


def _from_tables(subgraph: Subgraph, tensor: Tensor, details: BlockDetails) -> Quantization:
    block = _block_shape(tensor.shape, details)
    shape = block_counts(tensor.shape, block)

    def table(index: int, what: str, dtype: type) -> LazyTable:
        holder = subgraph.tensors[index] if subgraph.has(index) else None
        if holder is None or holder.data is None or holder.dtype.kind not in ("float", "int"):
            raise FormatError(f"its block {what} should be in tensor {index}, which has no numbers")
        needed = math.prod(shape)
        if holder.count != needed or holder.data.nbytes != holder.dtype.nbytes(needed):
            raise FormatError(f"it needs {needed} block {what}, which tensor {index} does not hold")
        return LazyTable(decode(holder.data, holder.dtype, shape), shape, dtype)

    zeros = table(details.zero_points, "zero points", np.int64) if details.zero_points >= 0 else 0
    scale = table(details.scales, "scales", np.float32)
    return Quantization(scale, zero_point=zeros, block_shape=block)


def _block_shape(shape: tuple[int, ...], details: BlockDetails) -> tuple[int, ...]:
    if details.axes is not None:
        block = [1 if axis in details.axes else max(size, 1) for axis, size in enumerate(shape)]
        if details.block_size > 0 and block:
            block[-1] = details.block_size
    else:
        block = list(details.block_shape or [*[1] * (len(shape) - 1), details.block_size])
    if not shape or len(block) != len(shape) or min(block) <= 0:
        raise FormatError(f"blocks of {tuple(block)} do not fit its shape {shape}")
    return tuple(block)
