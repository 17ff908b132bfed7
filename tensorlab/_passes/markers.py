"""The marks of quantization-aware training: FAKE_QUANT, and QUANTIZE followed by DEQUANTIZE."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tensorlab._core.dtypes import Array, DType
from tensorlab._core.errors import FormatError
from tensorlab._core.graph import Operator
from tensorlab._core.quantization import Quantization, parameters_at
from tensorlab._core.storage import ArrayValues
from tensorlab._formats.constants import quantization_of
from tensorlab._numerics.arithmetic import round_away
from tensorlab._ops.operators import fused_activation, rule_of
from tensorlab._passes.context import Range
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.formulas import Formula


class Levels(NamedTuple):
    """The values that a tensor was rounded to: a grid, and its first and last code."""

    grid: Quantization
    lowest: int
    highest: int

    @classmethod
    def of(cls, grid: Quantization, dtype: DType) -> "Levels":
        return cls(grid, *dtype.limits)

    @property
    def range(self) -> Range:
        """The range from which a type of the same width gets the very same grid."""
        scale, zero_point = self.grid.scale.astype(np.float64), self.grid.zero_point
        low, high = self.lowest - zero_point, self.highest - zero_point
        if self.highest - self.lowest == 254:  # a narrow range leaves out one of 256 codes
            low, high = low - (low < 0), high + (low == 0)
        elif self.highest - self.lowest > 255 and (low == -high - 1).all():
            low = -high  # wider activations are symmetric
        return Range(float((low * scale).min()), float((high * scale).max()))

    def round(self, values: Array) -> Array:
        scale, zero_point, _ = parameters_at(self.grid, [slice(0, n) for n in values.shape])
        codes = np.clip(round_away(values / scale) + zero_point, self.lowest, self.highest)
        return np.asarray((codes - zero_point) * scale, np.float32)


@dataclass
class Marked:
    """What the markers of one subgraph said, by tensor."""

    levels: dict[int, Levels] = field(default_factory=dict)
    moved: dict[int, int] = field(default_factory=dict)
    """The tensor that took the place of each one that is gone."""


def fold_markers(editor: Editor, *, only_constants: bool = False) -> Marked:
    """Remove the markers. Weights take the rounded values; activations only note their grid."""
    marked, markers = Marked(), dict(_markers(editor))
    if only_constants:
        markers = {node: each for node, each in markers.items() if _marks_constant(editor, node)}
    for node in editor.nodes("DEQUANTIZE"):
        if node in markers and (quantize := editor.producer(codes := node.op.inputs[0])):
            editor.set_input(node, 0, quantize.op.inputs[0])  # the pair is now one node
            if not editor.readers(codes):
                editor.remove(quantize)
                editor.drop(codes)
    for node, levels in markers.items():
        kept, gone = _fold(editor, node, markers, marked)
        marked.levels[kept] = levels
        if gone != kept:
            marked.moved[gone] = kept
            editor.drop(gone)
            editor.report(gone, "removed", f"{editor.name(kept)!r} took its place, and its grid")
    editor.drop_unread_constants()
    return marked


def _markers(editor: Editor) -> Iterator[tuple[Node, Levels]]:
    """The nodes that write rounded values as floats."""
    for node in editor.nodes("FAKE_QUANT", "DEQUANTIZE"):
        source = node.op.input(0)
        if len(node.op.outputs) != 1 or not editor.is_float(node.op.outputs[0]):
            continue
        if node.op.type == "FAKE_QUANT":
            if editor.is_float(source):
                yield node, _nudged(editor, node.op)
        elif (maker := editor.producer(source)) and maker.op.type == "QUANTIZE":
            readers = {reader.op.type for reader in editor.readers(source)}
            is_pair = readers == {"DEQUANTIZE"} and source not in editor.outputs
            grid = quantization_of(editor.graph, (editor.number, source))
            if is_pair and editor.is_float(maker.op.input(0)) and grid and is_usable(grid):
                yield node, Levels.of(grid, editor.tensors[source].dtype)


def _marks_constant(editor: Editor, node: Node) -> bool:
    first = editor.producer(node.op.inputs[0]) if node.op.type == "DEQUANTIZE" else node
    is_inner = node.op.outputs[0] not in editor.outputs
    return first is not None and is_inner and editor.is_constant(first.op.inputs[0])


def is_usable(grid: Quantization) -> bool:
    return grid.block_shape is None and bool((np.isfinite(grid.scale) & (grid.scale > 0)).all())


def _nudged(editor: Editor, op: Operator) -> Levels:
    """As in TensorFlow, the range is shifted until zero lies on a code."""
    low, high, bits = op.option("min", 0.0), op.option("max", 0.0), op.option("num_bits", 0)
    if not (-np.inf < low < high < np.inf and 2 <= bits <= 16):
        raise FormatError(
            f"the FAKE_QUANT that writes {editor.mention(op.outputs[0])} has the range {low} to "
            f"{high} in {bits} bits, which gives no grid: export the model again after training"
        )
    lowest, highest = int(op.option("narrow_range", False)), (1 << bits) - 1
    scale = (np.float32(high) - np.float32(low)) / np.float32(highest - lowest)
    zero_point = np.clip(round_away(lowest - np.float32(low) / scale), lowest, highest)
    return Levels(Quantization(scale, zero_point=zero_point), lowest, highest)


def _fold(
    editor: Editor, node: Node, markers: Mapping[Node, Levels], marked: Marked
) -> tuple[int, int]:
    """Returns the tensor that now stands for the rounded values, and the one that it replaces."""
    source, result, levels = node.op.inputs[0], node.op.outputs[0], markers[node]
    if result not in editor.outputs and editor.is_constant(source):
        data = editor.data(source)
        rounded = replace(data, values=ArrayValues(levels.round(data.real())))
        source = editor.set_constant(node, 0, rounded, "rounded", "to its grid from training")
        return _bypass(editor, node, source, result)
    if source in marked.levels:
        agrees = marked.levels[source] == levels
    else:
        agrees = all(markers.get(reader) == levels for reader in editor.readers(source))
    if agrees and editor.sole_reader(source) and (maker := editor.producer(source)):
        editor.set_outputs(maker, *(result if i == source else i for i in maker.op.outputs))
        editor.remove(node)
        if levels.range.low == 0 and rule_of(maker.op).affine:
            _fuse_relu(editor, maker)
        return result, source
    if agrees and not {source, result} & {*editor.outputs}:
        return _bypass(editor, node, source, result)
    # The source is also needed as it is. A product with 1 rescales it on every target.
    (formula := Formula(editor, node)).times(source, 1)
    formula.replace_node()
    return result, result


def _fuse_relu(editor: Editor, node: Node) -> None:
    """A range that starts at zero does a RELU's work, which a wider type would leave undone."""
    if fused_activation(node.op) == "NONE":
        editor.set_options(node, fused_activation_function="RELU")


def _bypass(editor: Editor, node: Node, source: int, result: int) -> tuple[int, int]:
    editor.remove(node)
    for reader in editor.readers(result):
        inputs = tuple(source if index == result else index for index in reader.op.inputs)
        editor.replace(reader, replace(reader.op, inputs=inputs))
    return source, result
