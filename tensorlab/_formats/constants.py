"""Between a graph's tensors and `TensorData`, whatever the encoding."""

import math

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import GGML_BLOCK
from tensorlab._core.errors import FormatError, TensorKeyError, warn
from tensorlab._core.graph import Graph, Key, Tensor
from tensorlab._core.keys import mention
from tensorlab._core.limits import MAX_RANK, MAX_TENSOR_BYTES
from tensorlab._core.quantization import Quantization
from tensorlab._core.storage import ArrayValues, Blob, Values
from tensorlab._formats import sparse
from tensorlab._formats.packings import EncodedBlob, decode, string_offsets
from tensorlab._formats.scales import corrected_axis, read_quantization
from tensorlab._ops.inference import dims_of, role_of


def load(graph: Graph, key: Key) -> TensorData:
    """A constant's values, which are not read yet."""
    tensor = graph.tensor(key)
    quantization = quantization_of(graph, key)
    if tensor.data is None and (tensor.count or key[1] in graph.subgraphs[key[0]].producers):
        raise TensorKeyError(
            f"{mention(graph, key)} has no stored values: its role is {role_of(graph, key)}. "
            'Describe it with m.info(key), or compute it with m.run(inputs, keep="all")'
        )
    if quantization and (axis := corrected_axis(graph.subgraphs[key[0]], tensor)) is not None:
        warn(
            f"{graph.name} has {len(tensor.shape)}-D tensors whose scales claim another axis than "
            f"{axis}, which is the one that fits them: they are read along axis {axis}"
        )
    values = _values(tensor)
    dims = dims_of(graph, key)
    return TensorData(
        tensor.name, tensor.dtype, tensor.shape, dims, values, quantization, graph.target
    )


def quantization_of(graph: Graph, key: Key) -> Quantization | None:
    """The parameters that apply to any tensor. Raises if the tensor has a fault."""
    try:
        return _checked_quantization(graph, key)
    except FormatError as fault:
        raise FormatError(
            f"{mention(graph, key)} cannot be read: {fault}. The other tensors are not affected"
        ) from None


def fault_of(graph: Graph, key: Key) -> str | None:
    """Why a tensor cannot be read, as a clause about it; None if it can."""
    try:
        _checked_quantization(graph, key)
    except FormatError as fault:
        return str(fault)
    return None


def _values(tensor: Tensor) -> Values:
    if tensor.data is None:
        return ArrayValues(np.empty(0, tensor.dtype.numpy))
    values = decode(tensor.data, tensor.dtype, tensor.shape)
    if tensor.sparsity is None:
        return values
    return sparse.DenseValues(values, tensor.sparsity, tensor.shape, tensor.dtype)


def _checked_quantization(graph: Graph, key: Key) -> Quantization | None:
    tensor = graph.tensor(key)
    if tensor.damage:
        raise FormatError(tensor.damage)
    if len(tensor.shape) > MAX_RANK:
        raise FormatError(f"it has {len(tensor.shape)} axes, over the limit of {MAX_RANK}")
    if tensor.external_buffer:
        raise FormatError("its values are in another file, which tensorlab does not follow")
    claimed = tensor.count or math.prod(size or 1 for size in tensor.shape)
    if tensor.dtype.nbytes(claimed) > MAX_TENSOR_BYTES:
        raise FormatError(f"its shape {tensor.shape} claims more than a terabyte")
    if tensor.data is not None and not isinstance(tensor.data, EncodedBlob):
        _check_bytes(tensor, tensor.data)
    return read_quantization(graph.subgraphs[key[0]], tensor)


def _check_bytes(tensor: Tensor, blob: Blob) -> None:
    dtype, shape = tensor.dtype, tensor.shape
    if shape and min(shape) < 0:
        raise FormatError(f"its shape {shape} has a negative size")
    if tensor.compression:
        raise FormatError("it is compressed, and circle defines no format for that")
    if dtype.kind in ("opaque", "mx"):
        raise FormatError(f"no byte layout is known for constants of type {dtype}")
    if dtype.kind == "ggml" and (not shape or shape[-1] % GGML_BLOCK):
        raise FormatError(f"its shape {shape} does not end in whole blocks of {GGML_BLOCK}")
    if tensor.sparsity is not None:
        if dtype.kind in ("string", "ggml"):
            raise FormatError(f"a {dtype} tensor cannot be sparse")
        needed = dtype.nbytes(sparse.stored_count(tensor.sparsity, shape))
        if blob.nbytes < needed:  # more is fine: tflchef pads with zeros
            raise FormatError(f"its buffer has {blob.nbytes} bytes, but its indices need {needed}")
    elif dtype.kind == "string":
        string_offsets(blob, tensor.count)
    elif blob.nbytes != (needed := dtype.nbytes(tensor.count)):
        raise FormatError(f"its buffer has {blob.nbytes} bytes, but {dtype} {shape} needs {needed}")
