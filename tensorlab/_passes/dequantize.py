"""From any quantized graph to the float one with the same real weights."""

import math
from dataclasses import replace

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import FLOAT32
from tensorlab._core.editing import with_input
from tensorlab._core.graph import Change, Graph, Operator, Subgraph
from tensorlab._core.quantization import Quantization, accumulator_scale
from tensorlab._formats.constants import load
from tensorlab._formats.grids import CONVERSIONS, grid_of, is_encoded, is_small_float, reads_codes
from tensorlab._formats.packings import encode
from tensorlab._ops.operators import fused_activation, rule_of
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.formulas import Formula
from tensorlab._passes.integer.restoring import restore_weights
from tensorlab._targets import Call
from tensorlab._targets.versions import version_of


def dequantize(graph: Graph) -> tuple[Graph, list[Change]]:
    """Tensors keep their keys. A graph with nothing quantized is returned as it is."""
    numbers = range(len(graph.subgraphs))
    restored, changes = restore_weights(graph, numbers)
    result = restored
    for number in numbers:
        editor = Editor(restored, number)
        widening = Widening(editor)
        for index in sorted(widening.widened):
            editor.report(index, "dequantized", f"it was {editor.original.tensors[index].dtype}")
        for node in editor.nodes():
            if node not in widening.conversions:
                _restore_clamp(editor, node)
                _select_float_kernel(editor, node)
        for node in widening.conversions:
            _bypass(widening, node)
        editor.drop_unread_constants()
        result = editor.finish(result)
        changes += editor.changes
    return (replace(result, quantized_for=None), changes) if changes else (graph, [])


class Widening:
    """Makes each quantized tensor of a subgraph float32. The conversions are left to the caller."""

    def __init__(self, editor: Editor) -> None:
        self.editor, self._graph, self._number = editor, editor.graph, editor.number
        indices = range(len(editor.tensors))
        self.encoded = {i for i in indices if is_encoded(self._graph, (self._number, i))}
        self.widened: set[int] = set()
        for index in self.encoded:
            self._widen(index)
        for node in editor.nodes():
            op = self._with_real_options(self._with_real_operands(node.op))
            if op is not node.op:
                editor.replace(node, op)
        self.conversions = dict.fromkeys(
            node
            for node in editor.nodes(*CONVERSIONS)
            if node.op.input(0) in self.widened or self.encoded.intersection(node.op.outputs)
        )
        """The nodes, in order, that now convert from float32 to float32, which no kernel does."""

    def copy(self, node: Node) -> None:
        """Replace a conversion by something that hands its input on unchanged."""
        source, output = node.op.inputs[0], node.op.outputs[0]
        if self.editor.is_constant(source):
            self.editor.update(output, dtype=FLOAT32, data=self.editor.tensors[source].data)
            self.editor.remove(node)
        else:
            (formula := Formula(self.editor, node)).times(source, 1)
            formula.replace_node()

    def _grid(self, index: int) -> Quantization | None:
        return grid_of(self._graph, (self._number, index))

    def _widen(self, index: int, data: TensorData | None = None) -> None:
        if index not in self.widened:
            self.widened.add(index)
            if data is None and self.editor.is_constant(index):
                data = load(self._graph, (self._number, index))
            blob = None if data is None else encode(data.dequantized(np.float32))
            self.editor.update(index, dtype=FLOAT32, quant=None, data=blob, sparsity=None)

    def _with_real_operands(self, op: Operator) -> Operator:
        original = self.editor.original
        for position, index in enumerate(op.inputs):
            if index in self.encoded and reads_codes(self._graph, self._number, op, index):
                codes = self.editor.add(replace(original.tensors[index], quant=None))
                op = with_input(op, position, codes)
            elif original.has(index) and _is_small_constant(original, op, index):
                self._widen(index)
        self._widen_unscaled_bias(op)
        return op

    def _with_real_options(self, op: Operator) -> Operator:
        options = dict(op.options or {})
        if options.get("quantized_bias_type", "float32") != "float32":
            options["quantized_bias_type"] = "float32"
        if op.type in ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM") and op.input(19) in self.encoded:
            # The cell state never leaves the kernel, where it saturates at the end of its grid.
            grid = self._grid(op.input(19))
            reach = float(grid.scale) * np.iinfo(np.int16).max if grid else np.inf
            options["cell_clip"] = min(options.get("cell_clip") or reach, reach)
        if options == (op.options or {}) and op.intermediates is None:
            return op
        return replace(op, options=options or op.options, intermediates=None)

    def _widen_unscaled_bias(self, op: Operator) -> None:
        """Integer kernels never read a bias's scale, so some files leave it out."""
        x, weight, bias = map(op.input, rule_of(op).affine or (len(op.inputs),) * 3)
        if not self.editor.is_constant(bias) or self.editor.tensors[bias].dtype.kind != "int":
            return
        if (first := self._grid(x)) and (second := self._grid(weight)):
            unit = accumulator_scale(first.scale, second.scale).astype(np.float32)
            self._widen(bias, TensorData.of(self.editor.data(bias).stored() * unit))


def _is_small_constant(subgraph: Subgraph, op: Operator, index: int) -> bool:
    return subgraph.tensors[index].is_constant and is_small_float(subgraph, op, index)


def _restore_clamp(editor: Editor, node: Node) -> None:
    """Converters leave out a RELU where the layer's grid starts at zero, and so does its work."""
    op = node.op
    if not (rule_of(op).affine or op.type == "ADD") or fused_activation(op) != "NONE":
        return
    for index in filter(editor.original.has, op.outputs):
        grid = grid_of(editor.graph, (editor.number, index))
        dtype = editor.original.tensors[index].dtype
        if grid is None or grid.granularity != "tensor" or grid.zero_point != dtype.limits[0]:
            continue
        readers = editor.readers(index)
        if readers and all(reader.op.type in ("RELU", "RELU6") for reader in readers):
            continue
        high = float(grid.scale) * (dtype.limits[1] - dtype.limits[0])
        clamp = "RELU6" if math.isclose(high, 6, rel_tol=1e-3) else "RELU"
        editor.set_options(node, fused_activation_function=clamp)
        editor.report(index, "clamped", f"by a fused {clamp}, as its grid ran from 0 to {high:.4g}")


def _select_float_kernel(editor: Editor, node: Node) -> None:
    """An integer kernel's version would keep older runtimes from loading the float one."""
    op = node.op
    operands = filter(editor.original.has, (*op.inputs, *op.outputs))
    if any(editor.original.tensors[i].dtype != editor.tensors[i].dtype for i in operands):
        version = version_of(Call(op, editor.tensors))
        node.op = replace(op, version=min(op.version, version))
    if op.option("asymmetric_quantize_inputs"):
        editor.set_options(node, asymmetric_quantize_inputs=False)


def _bypass(widening: Widening, node: Node) -> None:
    """Remove a conversion. The model's inputs and outputs keep their names."""
    editor, source, result = widening.editor, node.op.inputs[0], node.op.outputs[0]
    maker = editor.producer(source)
    if result not in editor.outputs:
        kept, gone = source, result
    elif maker and source not in editor.outputs:
        kept, gone = result, source
        editor.set_outputs(maker, *(kept if i == gone else i for i in maker.op.outputs))
    else:
        widening.copy(node)
        return
    editor.remove(node)
    for reader in editor.readers(gone):
        inputs = tuple(kept if index == gone else index for index in reader.op.inputs)
        editor.replace(reader, replace(reader.op, inputs=inputs))
    editor.drop(gone)
    editor.report(gone, "removed", f"it was {editor.name(kept)!r} in another type")
