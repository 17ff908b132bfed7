"""How many multiply-accumulates an operator's convolutions and matrix products take."""

from collections.abc import Callable, Sequence

from tensorlab._core.graph import Operator, Tensor
from tensorlab._ops.operators import by_type, rule_of

Counter = Callable[[Operator, Sequence[Tensor | None], Tensor], int]
"""Gets the operator, its inputs and its first output."""


def _size(tensor: Tensor | None, axis: int) -> int:
    return tensor.shape[axis] if tensor and -len(tensor.shape) <= axis < len(tensor.shape) else 0


def _per_channel(weight: Tensor | None, axis: int) -> int:
    return weight.count // size if weight and (size := _size(weight, axis)) else 0


def _filter(output_axis: int) -> Counter:
    """Each output value is a sum over its channel's share of the weight, padding included."""
    return lambda op, inputs, output: output.count * _per_channel(inputs[1], output_axis)


def _transposed(position: int) -> Counter:
    """Each input value is multiplied by its channel's share of the weight."""
    return lambda op, inputs, output: (
        image.count * _per_channel(inputs[1], -1) if (image := inputs[position]) else 0
    )


def _product(op: Operator, inputs: Sequence[Tensor | None], output: Tensor) -> int:
    """The left matrix has a row for each row of the result, whichever way it lies."""
    rows = _size(output, -2)
    return output.count * (_size(inputs[0], -1) * _size(inputs[0], -2) // rows) if rows else 0


def _recurrent(op: Operator, inputs: Sequence[Tensor | None], output: Tensor) -> int:
    """Every matrix is applied once for each sample and step."""
    weights = (t for at, t in enumerate(inputs) if t and rule_of(op).operand(at).role == "weight")
    return _per_channel(inputs[0], -1) * sum(t.count for t in weights if len(t.shape) == 2)


_COUNTERS = by_type(
    {
        "CONV_2D FULLY_CONNECTED": _filter(0),
        "DEPTHWISE_CONV_2D CONV_3D": _filter(-1),
        "TRANSPOSE_CONV CONV_3D_TRANSPOSE": _transposed(2),
        "CUSTOM:Convolution2DTransposeBias": _transposed(0),
        "BATCH_MATMUL CUSTOM:BatchMatMulV2 CUSTOM:MatMul": _product,
        """BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN GRU LSTM RNN SVDF
        UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN""": _recurrent,
    }
)


def macs_of(op: Operator, tensors: Sequence[Tensor], *, inserts_zeros: bool = False) -> int:
    """With `inserts_zeros`, a transposed convolution is an ordinary one on an enlarged input."""
    counter = (
        _filter(0) if inserts_zeros and op.type == "TRANSPOSE_CONV" else _COUNTERS.get(op.label)
    )
    if counter is None or not op.outputs or not 0 <= op.outputs[0] < len(tensors):
        return 0
    indices = map(op.input, range(max(len(op.inputs), 3)))
    inputs = [tensors[i] if 0 <= i < len(tensors) else None for i in indices]
    return max(counter(op, inputs, tensors[op.outputs[0]]), 0)
