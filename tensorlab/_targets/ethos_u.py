"""Arm's Ethos-U55 and U65, as Vela compiles for them. TFLite Micro runs what they cannot."""

import math
from dataclasses import replace

from tensorlab._core.graph import Operator, Subgraph
from tensorlab._ops.lstm import variants
from tensorlab._ops.operators import fused_activation, rule_of
from tensorlab._targets import limits as say
from tensorlab._targets.calls import OUTPUT, Call
from tensorlab._targets.description import Accelerator
from tensorlab._targets.limits import AVOIDED, REWRITTEN, Limit, Test, constant, refused
from tensorlab._targets.specification import types_by_operator
from tensorlab._targets.tflm import TFLM

COMPILED = "ethos-u"
"""The custom operator that Vela writes."""
SCRATCH = (2, 3)
"""Its operands that are only room to work in."""

_TYPES = {
    "int8 uint8 int16 int32": """ADD EXPAND_DIMS MIRROR_PAD MUL NEG RESHAPE SQUEEZE SUB SUM
        TRANSPOSE""",
    "int8 uint8 int16": """ABS AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D EXP
        FULLY_CONNECTED LEAKY_RELU LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM PACK PAD PADV2 QUANTIZE
        REDUCE_MAX REDUCE_MIN RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESIZE_BILINEAR
        RESIZE_NEAREST_NEIGHBOR SLICE SOFTMAX SPLIT SPLIT_V SQUARED_DIFFERENCE STRIDED_SLICE TANH
        TILE TRANSPOSE_CONV UNPACK""",
    "int8 int16": "LOG PRELU RSQRT UNIDIRECTIONAL_SEQUENCE_LSTM",
    "int8 uint8": "ARG_MAX GELU HARD_SWISH",
    "int8": "BATCH_MATMUL ELU",
}

_LAYERS = "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV"
_REDUCTIONS = "MEAN REDUCE_MAX REDUCE_MIN SUM"
_COMPUTED = "its weight and its bias must be constant"
_MOST_WEIGHTS = 127 * 65536 // 64
"""For one output. Vela bounds the sum of their sizes, and a code's usual size is under 64."""


def _on_cpu(operators: str, test: Test, reason: str, fix: str = say.CHANGE_THE_MODEL) -> Limit:
    return Limit("cpu", operators, test, reason, fix)


def _strides(c: Call) -> tuple[int, int]:
    return c.option("stride_h", 1), c.option("stride_w", 1)


def _window(c: Call) -> tuple[int, ...]:
    if "POOL" in c.op.type:
        return c.option("filter_height", 1), c.option("filter_width", 1)
    return c.shape(1)[1:3]


def _is_padded(c: Call) -> bool:
    """SAME may add nothing, and Vela goes by what it adds."""
    sides = zip(c.shape(0)[1:3], c.shape(OUTPUT)[1:3], _strides(c), _window(c), strict=True)
    return any((after - 1) * stride + window > before for before, after, stride, window in sides)


def _strides_too_far(c: Call) -> bool:
    is_dilated = c.option("dilation_h_factor", 1) > 1 or c.option("dilation_w_factor", 1) > 1
    sides = zip(_strides(c), c.shape(OUTPUT)[1:3], strict=True)
    taken = [stride for stride, size in sides if size > 1]
    return max(taken, default=1) > 3 and (is_dilated or _is_padded(c))


def _transposes_oddly(c: Call) -> bool:
    strides, image, window = _strides(c), c.shape(2)[1:3], _window(c)
    is_line = strides in ((1, 2), (2, 1)) and image[at := strides.index(1)] == window[at] == 1
    return not (strides in ((1, 1), (2, 2)) or is_line)


def _resizes_oddly(c: Call) -> bool:
    before, after = c.shape(0)[1:3], c.shape(OUTPUT)[1:3]
    if before in ((1, 1), after):
        return False
    less = int(c.option("align_corners", False))
    factors = {
        (new - less) / (old - less) for old, new in zip(before, after, strict=True) if new > 1
    }
    is_centred = c.op.type == "RESIZE_BILINEAR" and c.option("half_pixel_centers")
    return len(factors) != 1 or not factors <= ({2} if is_centred else {2, 4, 8})


def _enlarges_a_batch(c: Call) -> bool:
    is_trivial = c.shape(0)[1:3] in ((1, 1), c.shape(OUTPUT)[1:3])
    return c.is_quantized and c.shape(0)[0] > 1 and not (is_trivial or _resizes_oddly(c))


def _is_awkward_mean(c: Call) -> bool:
    shape = (1, 1, 1, 1, *c.shape(0))[-max(len(c.shape(0)), 4) :]
    reduces_depth = len(c.shape(0)) - 1 in c.axes
    return math.prod(shape[:-3]) > 1 or (reduces_depth and 1 not in shape[-3:])


def _is_long_mean(c: Call) -> bool:
    is_wide = any(c.shape(0)[axis] > 4096 for axis in c.axes)
    return is_wide or c.reduced > {"int16": 1 << 16, "uint8": 1 << 23}.get(c.dtype, 1 << 24)


def _steps_oddly(c: Call) -> bool:
    steps = c.values(3)
    return min(steps) < 0 or any(step > 1 for step in (*steps[:-3], steps[-1]))


def _has_computed_weights(c: Call) -> bool:
    is_product = c.op.type == "FULLY_CONNECTED" and c.dtype == "int8"
    affine = rule_of(c.op).affine
    return bool(affine and (c.is_computed(affine[2]) or (c.is_computed(1) and not is_product)))


def _has_bool_edge(c: Call) -> bool:
    operands = (index for index in c.op.inputs + c.op.outputs if index in c.edges)
    return any(c.tensors[index].dtype.name == "bool" for index in operands)


def _has_dynamic_axis(c: Call) -> bool:
    tensors = (c.tensor(at) for at in (c.main, OUTPUT))
    return any(-1 in (tensor.shape_signature or ())[1:] for tensor in tensors)


def _spells_a_dilation(subgraph: Subgraph, op: Operator) -> bool:
    """Vela makes one dilated convolution of SPACE_TO_BATCH_ND, a layer and BATCH_TO_SPACE_ND."""

    def writer(of: Operator) -> Operator | None:
        at = subgraph.producers.get(of.input(0))
        return None if at is None else subgraph.operators[at]

    def only_reader(of: Operator) -> Operator | None:
        uses = [use for index in of.outputs for use in subgraph.uses.get(index, ())]
        return subgraph.operators[uses[0].operator] if len(uses) == 1 else None

    neighbour = {"SPACE_TO_BATCH_ND": only_reader, "BATCH_TO_SPACE_ND": writer}.get(op.type)
    if not neighbour or not (layer := neighbour(op)):
        return False
    before, after = writer(layer), only_reader(layer)
    return (
        layer.type in ("CONV_2D", "DEPTHWISE_CONV_2D")
        and fused_activation(layer) == "NONE"
        and Call(layer, subgraph.tensors).is_quantized
        and bool(before and before.type == "SPACE_TO_BATCH_ND" and only_reader(before))
        and bool(after and after.type == "BATCH_TO_SPACE_ND")
    )


_LIMITS = (
    refused(_LAYERS, lambda c: "int4" in c.weights, "Vela fails on int4 weights", AVOIDED),
    refused("UNIDIRECTIONAL_SEQUENCE_LSTM", say.lacks_gate_scales, "it lacks its gates' scales"),
    refused(
        "ARG_MAX HARD_SWISH UNIDIRECTIONAL_SEQUENCE_LSTM",
        lambda c: c.dtype == "float32",
        "Vela fails on it in float",
        AVOIDED,
    ),
    refused(
        "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
        _enlarges_a_batch,
        "Vela fails on it with a batch of several images",
        "Make the batch 1, with with_batch(1).",
    ),
    refused(
        "",
        _has_bool_edge,
        "Vela fails on a model with a bool input or output",
        "Make that input or output an integer, and compare it inside the model or in firmware.",
    ),
    refused("CONV_2D DEPTHWISE_CONV_2D", lambda c: c.is_quantized and c.is_computed(1), _COMPUTED),
    refused(
        "EXPAND_DIMS RESHAPE SQUEEZE",
        lambda c: c.grids_differ(0, OUTPUT),
        "Vela fails unless its input and output have one scale and zero point",
        AVOIDED,
    ),
    constant((1,), "axes", _REDUCTIONS),
    _on_cpu("", _has_dynamic_axis, "an axis after the first is dynamic", "Use with_shapes()."),
    _on_cpu(
        "QUANTIZE",
        lambda c: c.type(OUTPUT) == "int32",
        "the NPU cannot give int32",
        "Give the model int8 or int16 outputs.",
    ),
    _on_cpu(_LAYERS, lambda c: c.weights.startswith("int16"), "its weights have 16 bits", AVOIDED),
    _on_cpu(_LAYERS, _has_computed_weights, _COMPUTED),
    _on_cpu(
        "CONV_2D FULLY_CONNECTED TRANSPOSE_CONV",
        lambda c: math.prod(c.shape(1)[1:]) > _MOST_WEIGHTS * 0.8,
        "it has too many weights for each output",
    ),
    _on_cpu(
        "CONV_2D AVERAGE_POOL_2D MAX_POOL_2D",
        _strides_too_far,
        "a stride over 3 needs VALID padding and no dilation",
    ),
    _on_cpu("DEPTHWISE_CONV_2D", lambda c: max(_strides(c)) > 3, "its stride is over 3"),
    _on_cpu("TRANSPOSE_CONV", _transposes_oddly, "its strides must be 1x1 or 2x2"),
    _on_cpu(
        "AVERAGE_POOL_2D",
        lambda c: max(_window(c)) > 8 and _is_padded(c),
        "with padding, its window can be at most 8x8",
    ),
    _on_cpu(
        "AVERAGE_POOL_2D MAX_POOL_2D",
        lambda c: _window(c)[0] > 256 or c.reduced > 1 << 16,
        "its window is over 256 rows or 65,536 values",
    ),
    _on_cpu(
        "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
        _resizes_oddly,
        "the NPU enlarges by 2, 4 or 8, and bilinearly with half-pixel centres only by 2",
    ),
    _on_cpu("MEAN", _is_awkward_mean, "the NPU averages only one image, over its sides", REWRITTEN),
    _on_cpu("MEAN", _is_long_mean, "it averages too many values at once", REWRITTEN),
    _on_cpu(
        f"RESHAPE SQUEEZE {_REDUCTIONS}",
        lambda c: not c.shape(OUTPUT),
        "its result has no axes",
        "Keep an axis of size 1 in the source model.",
    ),
    _on_cpu(
        "ARG_MAX",
        lambda c: c.axes != {len(c.shape(0)) - 1} or c.shape(0)[-1] > 127,
        "the NPU searches only the last axis, of at most 127 values",
    ),
    _on_cpu(
        "BATCH_MATMUL",
        lambda c: max(c.shape(1)[-2:]) > 1 << 16,
        "a side of its matrices is over 65,536",
    ),
    _on_cpu(
        "TRANSPOSE",
        lambda c: c.dtype == "int32" and sum(a != b for a, b in enumerate(c.values(1))) > 2,
        "in int32 the NPU can only swap two axes",
    ),
    _on_cpu(
        "NEG PRELU",
        lambda c: c.planned == "int16" or (c.planned and c.op.type == "NEG"),
        "only the NPU computes it rightly, so no run here could check it",
    ),
    _on_cpu("STRIDED_SLICE", _steps_oddly, "the NPU steps only forward, along height and width"),
    _on_cpu(
        "MAXIMUM MINIMUM",
        lambda c: any(c.grids_differ(at, OUTPUT) for at in (0, 1)),
        "its input and output must have one scale and zero point",
        AVOIDED,
    ),
    _on_cpu(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        lambda c: variants(c.op) or c.planned == "int16",
        "it is not a plain int8 LSTM",
    ),
    constant((0,), "axis", "SPLIT", "cpu"),
    constant((1, 2, 3), "parameters", "MIRROR_PAD PAD SLICE STRIDED_SLICE TRANSPOSE", "cpu"),
    constant((1,), "padding", "PADV2", "cpu"),
)

_INT8_WEIGHTS = ("int8/channel", "int8/tensor")

ETHOS_U = replace(
    TFLM,
    name="ethos-u",
    title="Ethos-U",
    npu=Accelerator(types_by_operator(_TYPES), _LIMITS, COMPILED, _spells_a_dilation),
    weights=dict.fromkeys(("int8", "int16"), _INT8_WEIGHTS),
    legacy_weights={"uint8": ("uint8/tensor", "uint8/channel")},
    usual_schemes=dict.fromkeys((None, "int8", "int16"), ("int8",)),
    fixes_batch=True,
    kernels="reference",  # which the NPU is built to match
)
