"""Reading an `operand` message."""

from dataclasses import replace

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dims import unnamed
from tensorlab._core.dtypes import DTYPES, FLOAT32, GGML_BLOCK, Array
from tensorlab._core.graph import (
    ABSENT,
    BlockDetails,
    Key,
    MXDetails,
    QuantParams,
    SparseLevel,
    Sparsity,
    Tensor,
)
from tensorlab._core.limits import MAX_EAGER_VALUES, MAX_FILLER_VALUES, MAX_RANK, MAX_VALUES_IN_ALL
from tensorlab._core.quantization import Quantization
from tensorlab._core.schema import enum_values
from tensorlab._core.storage import Blob, MemoryBlob
from tensorlab._formats.recipes import fillers, messages
from tensorlab._formats.recipes.messages import ProtoMessage, boolean, int32, string
from tensorlab._formats.recipes.noise import Noise
from tensorlab._formats.recipes.stored import holding, stored_count
from tensorlab._formats.recipes.vocabulary import INDEX_TYPES

OPERAND_FIELDS = (
    "name", "type", "shape", "shape_signature", "filler", "quant", "mx_quant", "is_variable",
    "sparsity", "make_sparse", "block_quant", "real_name", "has_rank", "buffer",
)  # fmt: skip

_SIZE = messages.integer(0, 2**31 - 1, " An unknown size is 1 here and -1 in shape_signature.")
_INDEX_TYPE = messages.enum(
    {"SparseIdxVecType_NONE": 0} | {n: i for i, n in enumerate(INDEX_TYPES, 1)}
)


class OperandReader:
    """Reads the operands of all graphs, which share the limits and may share buffers."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._total = self._eager = 0
        self._buffers: dict[int, Blob | None] = {}

    def read(self, message: ProtoMessage, key: Key) -> Tensor:
        shape = _dims(message, "shape", _SIZE)
        if shape and len(shape) > MAX_RANK:
            raise message.error(f"{len(shape)} dims are beyond the limit of {MAX_RANK}", "shape")
        tensor = Tensor(
            message.get("real_name", string, message.require("name", string)),
            message.get("type", messages.tensor_type, FLOAT32),
            shape or (),
            quant=_quantization(message),
            shape_signature=_dims(message, "shape_signature", int32),
            is_variable=message.get("is_variable", boolean, False),
            sparsity=_sparsity(message),
            has_shape=shape is not None,
            has_rank=message.get("has_rank", boolean, False),
        )
        if not (filler := message.child("filler", ("tag", "arg"))):
            return tensor
        if filler.require("tag", fillers.filler_tag) == "hex":
            tensor = replace(tensor, data=MemoryBlob(fillers.read_hex(filler)))
        else:
            tensor = self._filled(tensor, filler, key, message.get("make_sparse", boolean, False))
        data = tensor.data if tensor.data and tensor.data.nbytes else None
        if (label := message.get("buffer", int32)) is not None:
            first = self._buffers.setdefault(label, data)
            if (first and first.nbytes) != (data and data.nbytes):
                raise message.error(f"expected one size for all users of buffer {label}", "buffer")
            data = first
        return replace(tensor, data=data)

    def _filled(self, tensor: Tensor, filler: ProtoMessage, key: Key, make_sparse: bool) -> Tensor:
        count = tensor.count if make_sparse else stored_count(tensor)
        if not tensor.count and not make_sparse:
            count = fillers.argument_count(filler)
        self._spend(filler, tensor, count, eager=make_sparse or tensor.dtype.kind == "string")
        values = fillers.read_values(filler, tensor.dtype, Noise(self._seed, key))
        data = TensorData(tensor.name, tensor.dtype, (count,), unnamed(1), values)
        if make_sparse:
            if not tensor.shape or not count or tensor.dtype.kind not in ("float", "int"):
                raise filler.error("expected make_sparse on numbers with at least one axis")
            stored, sparsity = _compressed(
                data.stored().reshape(-1, tensor.shape[-1]), tensor.shape
            )
            tensor = replace(tensor, sparsity=sparsity)
            data = TensorData.of(stored, tensor.name, dtype=tensor.dtype)
        elif tensor.dtype.kind == "ggml":
            data = _with_unit_scales(data, filler)
        return holding(tensor, data)

    def _spend(self, filler: ProtoMessage, tensor: Tensor, count: int, *, eager: bool) -> None:
        self._total += count
        self._eager += count * eager
        for used, limit, scope in [
            (count, MAX_FILLER_VALUES, "one filler"),
            (self._total, MAX_VALUES_IN_ALL, "all fillers"),
            (self._eager, MAX_EAGER_VALUES, "all strings and make_sparse operands"),
        ]:
            if used > limit:
                raise filler.error(
                    f"operand {tensor.name!r} goes beyond the limit of {limit:,} values "
                    f"for {scope}: make its shape smaller"
                )


def _with_unit_scales(data: TensorData, filler: ProtoMessage) -> TensorData:
    """GGML keeps its scales among the values, so a gaussian filler has to bring some."""
    if data.count % GGML_BLOCK:
        raise filler.error(f"expected a multiple of {GGML_BLOCK} values for {data.dtype}")
    scale = np.broadcast_to(np.float32(1), data.count // GGML_BLOCK)
    offset = 0 if data.dtype.name == "ggml_q4_1" else None
    return replace(data, quantization=Quantization(scale, block_shape=[GGML_BLOCK], offset=offset))


def _dims(parent: ProtoMessage, name: str, kind: messages.Kind[int]) -> tuple[int, ...] | None:
    message = parent.child(name, ("dim",))
    return tuple(message.all("dim", kind)) if message else None


def _quantization(operand: ProtoMessage) -> QuantParams | None:
    details = _details(operand)
    quant = operand.child("quant", ("min", "max", "scale", "zero_point", "quantized_dimension"))
    if not quant:
        return QuantParams(details=details) if details else None
    if "mx_quant" in operand:
        raise operand.error("expected either quant or mx_quant, not both", "mx_quant")

    def vector(name: str, dtype: type = np.float32) -> Array | None:
        values = quant.all(name, messages.float32 if dtype is np.float32 else messages.int64)
        return np.array(values, dtype) if values else None

    axis = quant.get("quantized_dimension", int32, 0)
    return QuantParams(
        vector("scale"), vector("zero_point", np.int64), axis, vector("min"), vector("max"), details
    )


def _details(operand: ProtoMessage) -> BlockDetails | MXDetails | None:
    if mx := operand.child("mx_quant", ("axis",)):
        return MXDetails(mx.get("axis", int32, 0))
    fields = ("scales", "zero_points", "block_size", "block_shape", "axes")
    if not (block := operand.child("block_quant", fields)):
        return None
    return BlockDetails(
        block.require("scales", int32),
        block.get("zero_points", int32, ABSENT),
        block.get("block_size", int32, 0),
        _dims(block, "block_shape", int32),
        _dims(block, "axes", int32),
    )


def _sparsity(operand: ProtoMessage) -> Sparsity | None:
    message = operand.child("sparsity", ("traversal_order", "block_map", "dim_metadata"))
    if not message:
        return None
    fields = ("format", "dense_size", "array_segments", "array_indices")
    levels = tuple(
        SparseLevel(
            level.get("format", messages.enum(enum_values("DimensionType"))) == "SPARSE_CSR",
            level.get("dense_size", int32, 0),
            _index_vector(level, "array_segments"),
            _index_vector(level, "array_indices"),
        )
        for level in message.children("dim_metadata", fields)
    )
    order, blocks = _dims(message, "traversal_order", int32), _dims(message, "block_map", int32)
    return Sparsity(order or (), blocks or (), levels)


def _index_vector(level: ProtoMessage, name: str) -> Array | None:
    if not (message := level.child(name, ("dim", "type"))):
        return None
    if (type := message.get("type", _INDEX_TYPE)) not in INDEX_TYPES:
        if "dim" in message:
            raise message.error(f"expected a type in {name}: one of {', '.join(INDEX_TYPES)}")
        return None
    dtype = DTYPES[INDEX_TYPES[type]]
    return np.array(message.all("dim", messages.integer(*dtype.limits)), dtype.numpy)


def _compressed(rows: Array, shape: tuple[int, ...]) -> tuple[Array, Sparsity]:
    """The values that are not zero, and the layout with a compressed last axis that finds them."""
    segments = np.concatenate([[0], np.count_nonzero(rows, axis=1).cumsum()]).astype(np.int32)
    last = SparseLevel(True, 0, segments, rows.nonzero()[1].astype(np.int32))
    levels = (*(SparseLevel(False, size) for size in shape[:-1]), last)
    stored = rows[rows != 0]
    # Without a byte of data, a tensor of nothing but zeros would stop being a constant.
    return stored if stored.size else rows[0, :1], Sparsity(tuple(range(len(shape))), (), levels)
