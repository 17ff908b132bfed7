"""The arena that TFLite Micro needs for a model, with its portable kernels and 64-bit pointers.

Activations and scratch share one part, laid out by a greedy planner whose steps are repeated here.
The other part holds the interpreter's records, whose sizes were measured on one-operator models.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorlab._core.dtypes import FLOAT32
from tensorlab._core.graph import Graph, Operator, Subgraph, Tensor
from tensorlab._ops.lifetimes import Timeline
from tensorlab._ops.operators import by_type, rule_of

_ALIGNMENT = 16
_INTERPRETER, _SUBGRAPH, _TENSOR, _OPERATOR, _END, _END_SCALES = 464, 16, 24, 64, 80, 24
_KERNEL_BYTES = by_type(
    {
        "DEQUANTIZE DIV EQUAL GREATER GREATER_EQUAL HARD_SWISH LESS LESS_EQUAL LOGISTIC": 32,
        "NOT_EQUAL PRELU TANH": 32,
        "ABS LEAKY_RELU LOG_SOFTMAX MUL QUANTIZE RELU RESHAPE RSQRT SQUEEZE": 48,
        "PAD PADV2 SUB": 64,
        "ADD AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D MEAN REDUCE_MAX REDUCE_MIN SUM": 80,
        "CONCATENATION FULLY_CONNECTED SOFTMAX SQUARED_DIFFERENCE SVDF": 96,
        "CONV_2D DEPTHWISE_CONV_2D STRIDED_SLICE TRANSPOSE_CONV": 128,
        "BATCH_MATMUL": 192,
        "ELU": 272,
        "UNIDIRECTIONAL_SEQUENCE_LSTM": 752,
    }
)
_OTHER_KERNELS = 12
_SOFTMAX_TABLES = 2080
_PLANNED_OFFLINE = "OfflineMemoryAllocation"
_HUGE = 1 << 40
"""Sizes are capped here, so that a damaged shape cannot overflow a sum."""
_NOTHING = Tensor("", FLOAT32, (0,))
"""Stands for an operand that is absent."""


class _Buffer(NamedTuple):
    nbytes: int
    first: int
    last: int
    offset: int = -1
    """Unless negative, the place that a compiler has chosen."""


def arena_bytes(graph: Graph) -> int:
    return _planned_bytes(list(_buffers(graph))) + _aligned(_persistent_bytes(graph))


def _aligned(nbytes: int) -> int:
    return -(-min(max(nbytes, 0), _HUGE) // _ALIGNMENT) * _ALIGNMENT


def _buffers(graph: Graph) -> Iterator[_Buffer]:
    timeline, offsets = Timeline(graph, 0), _offline_offsets(graph)
    for key, tensor in graph.tensors():
        if not tensor.is_constant and not tensor.is_variable and tensor.nbytes:
            span = timeline.tensors.get(key, (-1, -1))  # even an unused tensor gets a place
            offset = offsets[key[1]] if key[1] < len(offsets) else -1
            yield _Buffer(_aligned(tensor.nbytes), *span, offset)
    for (number, at), span in timeline.operators.items():
        subgraph = graph.subgraphs[number]
        for nbytes in _scratch(subgraph, subgraph.operators[at]):
            yield _Buffer(_aligned(nbytes), *span)


def _offline_offsets(graph: Graph) -> list[int]:
    """After a version, a subgraph and a count, the table has an offset for each tensor."""
    table = next((each.data for each in graph.metadata if each.name == _PLANNED_OFFLINE), None)
    words = np.frombuffer(table.tobytes(), "<i4", table.nbytes // 4) if table else np.empty(0)
    return list(words[3:].tolist())


def _planned_bytes(buffers: list[_Buffer]) -> int:
    """The largest buffer goes first, each into the lowest gap that is free all its life.

    Among buffers of one size, the last goes first.
    """
    order = sorted(buffers, key=lambda buffer: (buffer.offset >= 0, buffer.nbytes))[::-1]
    sizes, firsts, lasts, starts = np.array(order, np.int64).reshape(-1, 4).T.copy()
    for at, (nbytes, first, last, offset) in enumerate(order):
        if offset < 0:
            rivals = np.flatnonzero((firsts[:at] <= last) & (lasts[:at] >= first))
            rivals = rivals[starts[rivals].argsort()]
            free = np.maximum.accumulate(np.append(0, starts[rivals] + sizes[rivals]))
            starts[at] = free[np.append(starts[rivals] - free[:-1] >= nbytes, True).argmax()]
    return int((starts + sizes).max(initial=0))


def _operand(subgraph: Subgraph, op: Operator, position: int) -> Tensor:
    """Position -1 is the first output."""
    index = op.input(position) if position >= 0 else next(iter(op.outputs), -1)
    return subgraph.tensors[index] if subgraph.has(index) else _NOTHING


def _scratch(subgraph: Subgraph, op: Operator) -> Iterator[int]:
    x, second, result = (_operand(subgraph, op, position) for position in (0, 1, -1))
    is_integer = result.dtype.kind == "int"
    if rule_of(op).affine and second.dtype.name == "int4":
        yield second.count  # unpacked before each run
    if op.type == "TRANSPOSE_CONV" and is_integer:
        yield result.count * (8 if result.dtype.bits == 16 else 4)
    elif op.type in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL"):
        if op.type in ("MEAN", "SUM") and is_integer:
            yield 4 * result.count
        yield from (4 * len(x.shape), 4 * second.count)
    elif op.type == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        yield from [_operand(subgraph, op, 19).count * (2 if is_integer else 4)] * 4
    elif op.type == "SVDF" and x.shape and second.shape:
        yield 4 * x.shape[0] * second.shape[0]
        yield 4 * result.count * is_integer
    elif op.label == "CUSTOM:TFLite_Detection_PostProcess" and len(x.shape) == 3:
        boxes, detections = x.shape[1], result.count // 4
        yield from (boxes, 16 * boxes, 4 * second.count, *[4 * boxes] * 3)
        yield from [4 * boxes * detections] * 5


def _persistent_bytes(graph: Graph) -> int:
    main = graph.subgraphs[0]
    ends = [main.tensors[i] for i in (*main.inputs, *main.outputs) if main.has(i)]
    total = _INTERPRETER + sum(_END + _END_SCALES * (end.quant is not None) for end in ends)
    for subgraph in graph.subgraphs:
        total += _SUBGRAPH + _TENSOR * len(subgraph.tensors)
        total += sum(_aligned(tensor.nbytes) for tensor in subgraph.tensors if tensor.is_variable)
        total += sum(_OPERATOR + _kernel_bytes(subgraph, op) for op in subgraph.operators)
    return total + sum(_resource_variables(graph).values())


def _kernel_bytes(subgraph: Subgraph, op: Operator) -> int:
    x, weight, result = (_operand(subgraph, op, position) for position in (0, 1, -1))
    nbytes = _KERNEL_BYTES.get(op.type, _OTHER_KERNELS)
    if rule_of(op).affine and result.shape:
        scales = weight.quant.scale if weight.quant else None
        if op.type != "FULLY_CONNECTED" or (scales is not None and scales.size > 1):
            nbytes += 2 * _aligned(4 * result.shape[-1])  # multipliers and shifts, even in float
    elif op.type == "SOFTMAX" and x.dtype.name == "int16":
        nbytes += _SOFTMAX_TABLES
    elif op.type == "BATCH_MATMUL":  # its operands, transposed
        nbytes += _aligned(x.nbytes) * bool(op.option("adjoint_lhs"))
        nbytes += _aligned(weight.nbytes) * (not op.option("adjoint_rhs"))
    return nbytes


def _resource_variables(graph: Graph) -> dict[object, int]:
    """The bytes of each, by its name."""
    found = {}
    for subgraph in graph.subgraphs:
        for op in subgraph.operators:
            at = subgraph.producers.get(op.input(0)) if op.type == "ASSIGN_VARIABLE" else None
            if at is not None:
                value = _operand(subgraph, op, 1)
                found[subgraph.operators[at].option("shared_name")] = 48 + _aligned(value.nbytes)
    return found
