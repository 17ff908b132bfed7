"""Shape rules for operators that compute: layers, pools, reductions and the like."""

import math

from tensorlab._ops.shapes.operands import (
    Operands,
    Rule,
    Shape,
    Size,
    Unknown,
    agree,
    broadcast_pair,
    count_of,
    divides,
    with_size,
)


def elementwise(call: Operands) -> Shape:
    result = call.shape(0)
    for position in range(1, len(call.op.inputs)):
        result = broadcast_pair(call, result, call.shape(position), position)
    return result


def _check_bias(call: Operands, position: int, channels: Size) -> None:
    if (bias := call.tensor(position)) and bias.is_constant:
        count = count_of(call.shape(position))
        call.require(agree(count, channels), position, f"the bias should have {channels} values")


def _slid(call: Operands, image: Shape, window: Shape) -> Shape:
    """The height and width, and first any depth, after sliding a window over N(D)HWC."""
    sizes: list[Size] = []
    for side, size, extent in zip("dhw"[-len(window) :], image[1:-1], window, strict=True):
        stride = call.op.option(f"stride_{side}", 1)
        dilation = call.op.option(f"dilation_{side}_factor", 1)
        call.require(stride > 0, 0, f"its stride is {stride}")
        if size is None or extent is None:
            sizes.append(None)
        else:
            lost = (extent - 1) * dilation if call.op.option("padding") == "VALID" else 0
            sizes.append(max(-(-(size - lost) // stride), 0))
    return tuple(sizes)


def _conv(call: Operands) -> Shape:
    x, w = call.shape(0, 4), call.shape(1, 4)
    call.require(divides(w[3], x[3]), 1, f"the filter reads {w[3]} channels of {x[3]}")
    _check_bias(call, 2, w[0])
    return (x[0], *_slid(call, x, w[1:3]), w[0])


def _depthwise(call: Operands) -> Shape:
    x, w = call.shape(0, 4), call.shape(1, 4)
    fits = agree(w[0], 1) and divides(x[3], w[3])
    call.require(fits, 1, f"the filter should be (1, H, W, a multiple of {x[3]})")
    _check_bias(call, 2, w[3])
    return (x[0], *_slid(call, x, w[1:3]), w[3])


def _transposed_conv(call: Operands) -> Shape:
    x, w = call.shape(2, 4), call.shape(1, 4)
    call.require(agree(w[3], x[3]), 1, f"the filter reads {w[3]} channels of {x[3]}")
    _check_bias(call, 3, w[0])
    _, height, width, _ = call.sizes(0, 4)
    return (x[0], height, width, w[0])


def _pool(call: Operands) -> Shape:
    x = call.shape(0, 4)
    window = (call.op.option("filter_height"), call.op.option("filter_width"))
    return (x[0], *_slid(call, x, window), x[3])


def _fully_connected(call: Operands) -> Shape:
    outputs, width = call.shape(1, 2)
    _check_bias(call, 2, outputs)
    x = call.shape(0)
    count, keeps_axes = count_of(x), call.op.option("keep_num_dims") and x
    fits = agree(x[-1], width) if keeps_axes else divides(width, count)
    call.require(fits, 1, f"the input does not split into rows of {width}")
    if keeps_axes:
        return (*x[:-1], outputs)
    return (count // width if count is not None and width else None, outputs)


def _matmul(*flags: str) -> Rule:
    def rule(call: Operands) -> Shape:
        sides = []
        for position, flag in enumerate(flags):
            shape = call.shape(position)
            call.require(len(shape) >= 2, position, "a matrix has at least 2 axes")
            sides.append((*shape[:-2], shape[-1], shape[-2]) if call.options.get(flag) else shape)
        a, b = sides
        call.require(agree(a[-1], b[-2]), 1, f"rows of {a[-1]} meet columns of {b[-2]}")
        return (*broadcast_pair(call, a[:-2], b[:-2], 1), a[-2], b[-1])

    return rule


def _conv_3d(call: Operands) -> Shape:
    x, w = call.shape(0, 5), call.shape(1, 5)
    call.require(agree(w[3], x[4]), 1, f"the filter reads {w[3]} channels of {x[4]}")
    return (x[0], *_slid(call, x, w[:3]), w[4])


def _resize(call: Operands) -> Shape:
    x = call.shape(0, 4)
    return (x[0], *call.sizes(1, 2), x[3])


def _reduce(call: Operands) -> Shape:
    if not (x := call.shape(0)):
        return x
    axes = {call.axis(axis, len(x), 1) for axis in call.integers(1)}
    if call.options.get("keep_dims"):
        return tuple(1 if axis in axes else size for axis, size in enumerate(x))
    return tuple(size for axis, size in enumerate(x) if axis not in axes)


def _top_k(call: Operands) -> list[Shape]:
    x = call.shape(0)
    return [with_size(x, call.axis(-1, len(x)), *call.sizes(1, 1))] * 2


def _recurrent(weight: int, axis: int) -> Rule:
    """A result has as many features as one axis of a weight is long."""

    def rule(call: Operands) -> Shape:
        if len(call.op.outputs) > 1:
            raise Unknown
        return (*call.shape(0)[:-1], call.shape(weight, 2)[axis])

    return rule


def _bidirectional(forward: int, backward: int, axis: int) -> Rule:
    def rule(call: Operands) -> list[Shape]:
        a, b = (call.shape(position, 2)[axis] for position in (forward, backward))
        sizes = [a and b and a + b] if call.op.option("merge_outputs") else [a, b]
        return [(*call.shape(0)[:-1], size) for size in sizes]

    return rule


def _svdf(call: Operands) -> Shape:
    filters, rank = call.shape(1, 2)[0], call.op.option("rank", 0)
    call.require(divides(rank, filters), 1, f"{filters} filters do not have a rank of {rank}")
    return (call.shape(0, 2)[0], filters and filters // rank)


def _rfft(call: Operands) -> Shape:
    height, width = call.sizes(1, 2)
    return (*call.shape(0)[:-2], height, width and width // 2 + 1)


def _range(call: Operands) -> Shape:
    try:
        start, stop, step = (call.numbers(position, 1)[0] for position in range(3))
    except Unknown:
        return (None,)
    call.require(step != 0 and math.isfinite((stop - start) / step), 2, "the range has no end")
    return (max(math.ceil((stop - start) / step), 0),)


ROWS: dict[str, Rule] = {
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise,
    "TRANSPOSE_CONV": _transposed_conv,
    "CONV_3D": _conv_3d,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _matmul("adjoint_lhs", "adjoint_rhs"),
    "CUSTOM:BatchMatMulV2": _matmul("adj_x", "adj_y"),
    "CUSTOM:MatMul": _matmul("transpose_a", "transpose_b"),
    "CUSTOM:AddV2 CUSTOM:Erf": elementwise,
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": _pool,
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": _resize,
    """ARG_MAX ARG_MIN MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM
    CUSTOM:All""": _reduce,
    "TOPK_V2": _top_k,
    "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM": _recurrent(8, 1),
    "RNN UNIDIRECTIONAL_SEQUENCE_RNN": _recurrent(1, 0),
    "BIDIRECTIONAL_SEQUENCE_LSTM": _bidirectional(8, 25, 1),
    "BIDIRECTIONAL_SEQUENCE_RNN": _bidirectional(1, 5, 0),
    "SVDF": _svdf,
    "RFFT2D": _rfft,
    "RANGE": _range,
    "CUMSUM INSTANCE_NORM LOCAL_RESPONSE_NORMALIZATION RMS_NORM": lambda call: call.shape(0),
}
