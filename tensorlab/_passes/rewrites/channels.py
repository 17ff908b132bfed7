"""Which channels may be given a gain that the layers around them undo.

Each output channel of a layer gets a number, which follows its values through the graph. Channels
that are added together are *tied*, and need one gain. A channel is *pinned* to the gain 1 if it
meets an operator for which `f(g * x)` is not `g * f(x)`, or leaves the model.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.graph import ABSENT
from tensorlab._ops.operators import by_type, fused_activation, rule_of
from tensorlab._passes.editor import Editor, Layer, Node
from tensorlab._passes.rewrites.labels import (
    RESHAPES,
    along_last,
    compact,
    constant_axes,
    rearranged,
    varies_only_last,
    with_rank,
)

FIXED = 0
"""The number of all channels that no layer can scale."""


@dataclass(frozen=True, eq=False)
class Scaler:
    """An operator whose constant can undo gains on its input, and put others on its output."""

    node: Node
    source: int
    weight_at: int
    bias_at: int | None
    """None for a plain vector of gains, in a MUL or a norm."""
    input_axis: int
    output_axis: int
    inputs: Array
    """The channel at each position along the weight's `input_axis`."""
    outputs: Array

    @property
    def result(self) -> int:
        return self.node.op.outputs[0]

    @property
    def is_dense(self) -> bool:
        return self.input_axis != self.output_axis


class ChannelMap:
    """With `gains`, the vector of a MUL or an RMS_NORM is a `Scaler`, as a layer's weight is."""

    def __init__(self, editor: Editor, *, gains: bool = False) -> None:
        self.editor, self._gains = editor, gains
        self.labels: dict[int, Array] = {}
        self.scalers: list[Scaler] = []
        self.terms: list[tuple[Node, int]] = []
        """The constants that are added to channels, and must be scaled with them."""
        self._pinned = {FIXED}
        self._ties: list[Array] = [np.zeros((2, 1), int)]
        self.count = 1
        layers = {layer.node: layer for layer in editor.layers()}
        for node in editor.nodes():
            if not (node in layers and self._layer(layers[node])):
                self._follow(node)
            if fused_activation(node.op) not in ("NONE", "RELU"):
                self._pin(*node.op.outputs)
        self._pin(*editor.outputs)
        self.group = _lowest_tied(self.count, np.concatenate(self._ties, axis=1))
        """For each channel, the lowest one that it is tied to."""
        self.is_free = ~np.isin(self.group, self.group[list(self._pinned)])

    def _of(self, index: int) -> Array:
        return self.labels.get(index, np.full((1,) * len(self.editor.shape(index)), FIXED))

    def _pin(self, *tensors: int) -> None:
        for index in tensors:
            if index in self.labels:
                self._pinned.update(self.labels[index].ravel().tolist())

    def _freedom(self, index: int) -> int:
        labels = set(self._of(index).ravel().tolist())
        return self.editor.tensors[index].count if labels - self._pinned else 0

    def _add_scaler(
        self, node: Node, source: int, at: tuple[int, int | None], axes: tuple[int, int], ins: Array
    ) -> Array:
        count = self.editor.shape(node.op.inputs[at[0]])[axes[1]]
        outputs = np.arange(self.count, self.count + count)
        self.count += count
        self.scalers.append(Scaler(node, source, *at, *axes, ins, outputs))
        return along_last(outputs, len(self.editor.shape(node.op.outputs[0])))

    def _layer(self, layer: Layer) -> bool:
        editor, node, (source, weight, bias) = self.editor, layer.node, layer.operands
        shape, axes = editor.shape(weight), (layer.weight_axis("I"), layer.weight_axis("O"))
        if not (
            len(shape) == len(rule_of(node.op).operand(layer.weight_at).layout)
            and editor.is_float(source)
            and editor.tensors[source].count > 0
            and editor.shape(node.op.outputs[0])[-1:] == (shape[axes[1]],)
            and (bias == ABSENT or editor.shape(bias)[-1:] == (shape[axes[1]],))
            and node.op.option("weights_format", "DEFAULT") == "DEFAULT"
            and editor.owns(node, layer.weight_at)
        ):
            return False
        if (inputs := self._columns(node, source, shape[axes[0]])) is None:
            self._pin(source)
            inputs = np.full(shape[axes[0]], FIXED)
        at = (layer.weight_at, layer.bias_at)
        self.labels[node.op.outputs[0]] = self._add_scaler(node, source, at, axes, inputs)
        return True

    def _columns(self, node: Node, source: int, count: int) -> Array | None:
        """The channel that each of a weight's input positions is multiplied with."""
        labels, shape = self._of(source), self.editor.shape(source)
        if node.op.type == "FULLY_CONNECTED" and math.prod(shape) % count == 0:
            labels, shape = compact(np.broadcast_to(labels, shape).reshape(-1, count)), (count,)
        if not varies_only_last(labels):
            return None
        vector = np.broadcast_to(labels.ravel(), shape[-1:])
        if node.op.type == "DEPTHWISE_CONV_2D":
            vector = vector.repeat(count // vector.size)
        return vector if vector.size == count else None  # not so in a grouped convolution

    def _follow(self, node: Node) -> None:
        op, editor = node.op, self.editor
        tensors = [*op.outputs, *op.inputs[:1]]
        is_plain = all(editor.has(i) and editor.tensors[i].count > 0 for i in tensors)
        rule = _RULES.get(op.type) if is_plain and len(op.outputs) == 1 and op.inputs else None
        labels = rule(self, node) if rule and editor.is_float(op.outputs[0]) else None
        if labels is None:
            self._pin(*op.inputs)
        elif labels.any():
            self.labels[op.outputs[0]] = with_rank(labels, len(editor.shape(op.outputs[0])))

    # Each rule gives the labels of the output, or None, which pins the inputs.

    def _same(self, node: Node) -> Array | None:
        self._pin(*node.op.inputs[1:])
        return self._of(node.op.inputs[0])

    def _curved(self, node: Node) -> Array | None:
        """The channels are pinned, and still say which of them later layers rely on."""
        self._pin(*node.op.inputs)
        return self._of(node.op.inputs[0])

    def _spatial(self, node: Node) -> Array | None:
        return labels if varies_only_last(labels := self._of(node.op.inputs[0])) else None

    def _moved(self, node: Node) -> Array | None:
        return rearranged(self.editor, node, self._of(node.op.inputs[0]))

    def _reduced(self, node: Node) -> Array | None:
        labels, axes = self._of(node.op.inputs[0]), constant_axes(self.editor, node)
        if axes is None or any(labels.shape[axis] > 1 for axis in axes):
            return None
        return labels if node.op.option("keep_dims") else labels.squeeze(tuple(set(axes)))

    def _resized(self, node: Node) -> Array | None:
        """Padding or slicing, which must leave the axes of the channels as they are."""
        op, editor = node.op, self.editor
        labels, before = self._of(op.inputs[0]), editor.shape(op.inputs[0])
        after = editor.shape(op.outputs[0])
        if len(before) != len(after) or not all(map(editor.is_constant, op.inputs[1:])):
            return None
        last = editor.data(op.inputs[-1]).real()
        if op.type == "PADV2" and not np.isin(last, (0, -np.inf, np.inf)).all():
            return None
        if op.type == "STRIDED_SLICE" and ((last < 1).any() or op.option("new_axis_mask")):
            return None
        sizes = zip(labels.shape, before, after, strict=True)
        return labels if all(size == 1 or old == new for size, old, new in sizes) else None

    def _joined(self, node: Node) -> Array | None:
        parts = [self._of(index) for index in node.op.inputs]
        axis = node.op.option("axis", 0) % max(parts[0].ndim, 1)
        shape, wide = np.max([part.shape for part in parts], axis=0), []
        for part, index in zip(parts, node.op.inputs, strict=True):
            shape[axis] = self.editor.shape(index)[axis]
            wide.append(np.broadcast_to(part, shape))
        joined = compact(np.concatenate(wide, axis))
        signature = self.editor.tensors[node.op.outputs[0]].shape_signature
        return None if signature and signature[axis] == -1 and joined.shape[axis] > 1 else joined

    def _summed(self, node: Node) -> Array | None:
        if len(constants := self.editor.float_constants(node)) == 1:
            ((position, constant),) = constants.items()
            labels = self._of(node.op.inputs[1 - position])
            count = self.editor.tensors[constant].count
            if math.prod(np.broadcast_shapes(labels.shape, self.editor.shape(constant))) > count:
                return None
            self.terms.append((node, position))
            return labels
        pair = np.broadcast_arrays(*map(self._of, node.op.inputs))
        self._ties.append(np.stack(pair).reshape(2, -1))
        return np.asarray(np.maximum(*pair))

    def _multiplied(self, node: Node) -> Array | None:
        """One factor carries the gain, such as the features under a squeeze-excite gate."""
        for position, constant in self.editor.float_constants(node).items():
            source = node.op.inputs[1 - position]
            if self._is_gain(node, position, source):
                axis = len(self.editor.shape(constant)) - 1
                inputs = self._columns(node, source, self.editor.shape(constant)[-1])
                if inputs is not None:
                    return self._add_scaler(node, source, (position, None), (axis, axis), inputs)
        carrier, other = sorted(node.op.inputs, key=self._freedom, reverse=True)
        self._pin(other)
        return self._of(carrier if carrier in self.labels else other)

    def _normalized(self, node: Node) -> Array | None:
        source = node.op.inputs[0]
        if node.op.input(2) != ABSENT or not self._is_gain(node, 1, source):
            return None
        self._pin(source)
        shape = self.editor.shape(node.op.inputs[1])
        axes = (len(shape) - 1,) * 2
        return self._add_scaler(node, source, (1, None), axes, np.full(shape[-1], FIXED))

    def _is_gain(self, node: Node, position: int, source: int) -> bool:
        if not (self._gains and position in self.editor.float_constants(node)):
            return False
        count = self.editor.tensors[node.op.inputs[position]].count
        shapes = {self.editor.shape(i)[-1:] for i in (source, node.op.inputs[position])}
        return count > 1 and shapes == {(count,)} and not self.editor.is_constant(source)

    def _product(self, node: Node) -> Array | None:
        """The columns of the right matrix become the result's, as with attention's values."""
        left, right = node.op.inputs
        labels = self._of(right)
        labels = labels.swapaxes(-1, -2) if node.op.option("adjoint_rhs") else labels
        self._pin(left)
        return labels if labels.shape[-2] == 1 else None


_RULES: dict[str, Callable[[ChannelMap, Node], Array | None]] = by_type(
    {
        "ABS BROADCAST_TO DIV LEAKY_RELU NEG PRELU RELU": ChannelMap._same,
        "ELU GELU HARD_SWISH LOGISTIC RELU6 RELU_N1_TO_1 TANH": ChannelMap._curved,
        """AVERAGE_POOL_2D BATCH_TO_SPACE_ND L2_POOL_2D MAX_POOL_2D RESIZE_BILINEAR
        RESIZE_NEAREST_NEIGHBOR SPACE_TO_BATCH_ND""": ChannelMap._spatial,
        " ".join(("TRANSPOSE", *RESHAPES)): ChannelMap._moved,
        "MEAN REDUCE_MAX REDUCE_MIN SUM": ChannelMap._reduced,
        "MIRROR_PAD PAD PADV2 SLICE STRIDED_SLICE TILE": ChannelMap._resized,
        "CONCATENATION": ChannelMap._joined,
        "ADD MAXIMUM MINIMUM SUB": ChannelMap._summed,
        "MUL": ChannelMap._multiplied,
        "RMS_NORM": ChannelMap._normalized,
        "BATCH_MATMUL": ChannelMap._product,
    }
)


def _lowest_tied(count: int, ties: Array) -> Array:
    group = np.arange(count)
    while (group[ties[0]] != group[ties[1]]).any():
        ends = group[ties]
        np.minimum.at(group, ends.max(axis=0), ends.min(axis=0))
        while (group[group] != group).any():
            group = group[group]
    return group
