"""A `Graph` as flatbuffer tables in one dialect, refusing by name what that cannot hold."""

from collections.abc import Sequence

from tensorlab._core.dtypes import Array, Format
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.graph import (
    BlockDetails,
    CustomDetails,
    Foreign,
    Graph,
    MXDetails,
    Operator,
    OperatorCode,
    QuantParams,
    Signature,
    Sparsity,
    Subgraph,
    Tensor,
    VariantType,
)
from tensorlab._formats.flatbuffer import layouts
from tensorlab._formats.flatbuffer.numbering import BufferNumbers, operator_codes
from tensorlab._formats.flatbuffer.options import EXTENDED_CODE, operator_number, write_options
from tensorlab._formats.flatbuffer.wire_writer import Node, Table, array, numbers, raw
from tensorlab._formats.scales import unstorable_values

_VERSIONS: dict[Format, int] = {"circle": 0, "tflite": 3}
_LOWEST_TFLITE_VERSION = {"BROADCAST_TO": 2}  # TICO writes 1, which LiteRT never had
_INDEX_TAGS = {name: tag for tag, name in layouts.INDEX_TYPES.items()}
_REFUSALS_SHOWN = 5


def model_table(graph: Graph, format: Format, buffers: BufferNumbers, tables: list[Table]) -> Table:
    """The root table, given one table for each of `buffers`."""
    builder = _Builder(graph, format, buffers)
    root = builder.model(tables)
    if refusals := builder.refusals:
        more = len(refusals) - _REFUSALS_SHOWN
        listed = "; ".join(refusals[:_REFUSALS_SHOWN]) + (f"; and {more} more" if more > 0 else "")
        remedy = f"Save it as .{graph.format}" if format != graph.format else "Use another scheme"
        raise UnsupportedError(f"a {format} file cannot hold {graph.name}: {listed}. {remedy}")
    return root


class _Builder:
    def __init__(self, graph: Graph, format: Format, buffers: BufferNumbers) -> None:
        self.graph = graph
        self.format = format
        self.converting = format != graph.format
        self.buffers = buffers
        self.refusals: list[str] = []
        self.codes = [code for code in operator_codes(graph) if self.holds(code)]
        self.code_index = {code: at for at, code in reversed(list(enumerate(self.codes)))}

    def holds(self, code: OperatorCode) -> bool:
        if code.type.startswith("UNKNOWN_"):
            return not self.converting
        return self.format == "circle" or operator_number(code.type) >= 0

    def model(self, buffers: list[Table]) -> Table:
        graph = self.graph
        if graph.external_buffers and self.format == "circle":
            self.refusals.append("it refers to buffers in other files")
        metadata = [
            (entry.name, self.buffers.of(entry.data, entry.buffer)) for entry in graph.metadata
        ]
        return Table(
            layouts.MODEL,
            [
                _VERSIONS[self.format] if self.converting else graph.version,
                [self.operator_code(code) for code in self.codes],
                [self.subgraph(subgraph) for subgraph in graph.subgraphs],
                graph.description,
                buffers,
                numbers(graph.metadata_buffers or None),
                _named_indices(metadata) or None,
                [_signature(signature) for signature in graph.signatures] or None,
                [Table(layouts.ONE_REF, [name]) for name in graph.external_groups] or None,
                [Table(layouts.EXTERNAL_BUFFER, one) for one in graph.external_buffers] or None,
            ],
        )

    def operator_code(self, code: OperatorCode) -> Table:
        number, version = operator_number(code.type), code.version
        if self.converting and self.format == "tflite":
            version = max(version, _LOWEST_TFLITE_VERSION.get(code.type, 1))
        old_code = number if -128 <= number < EXTENDED_CODE else EXTENDED_CODE
        return Table(layouts.OPERATOR_CODE, [old_code, code.custom_code, version, number])

    def subgraph(self, subgraph: Subgraph) -> Table:
        if subgraph.data_format and self.format == "tflite":
            self.refusals.append(f"subgraph {subgraph.name!r} is marked channels-first")
        return Table(
            layouts.SUBGRAPH[self.format],
            [
                [self.tensor(tensor) for tensor in subgraph.tensors],
                numbers(subgraph.inputs),
                numbers(subgraph.outputs),
                [self.operator(index, op) for index, op in enumerate(subgraph.operators)],
                subgraph.name,
                *([subgraph.data_format] if self.format == "circle" else []),
                subgraph.debug_metadata_index,
            ],
        )

    def tensor(self, tensor: Tensor) -> Table:
        is_circle, code = self.format == "circle", tensor.dtype.code(self.format)
        if code is None:
            self.refuse(tensor, f"is {tensor.dtype}")
        elif reason := unstorable_values(tensor):
            self.refuse(tensor, reason)
        if tensor.compression and not is_circle:
            self.refuse(tensor, "is compressed")
        return Table(
            layouts.TENSOR[self.format],
            [
                numbers(tensor.shape) if tensor.has_shape or tensor.shape else None,
                code,
                self.buffers.of_tensor(tensor),
                tensor.name,
                tensor.quant and self.quantization(tensor, tensor.quant),
                tensor.is_variable,
                tensor.sparsity and _sparsity(tensor.sparsity),
                numbers(tensor.shape_signature),
                tensor.has_rank,
                list(map(self.variant, tensor.variants)) if tensor.variants else None,
                tensor.compression if is_circle else tensor.external_buffer,
            ],
        )

    def variant(self, variant: VariantType) -> Table:
        shape, dtype, has_rank = variant
        return Table(layouts.VARIANT, [numbers(shape), dtype.code(self.format), has_rank])

    def quantization(self, tensor: Tensor, quant: QuantParams) -> Table:
        floats = [array(vector, "float32") for vector in (quant.min, quant.max, quant.scale)]
        zero_point = array(quant.zero_point, "int64")
        return Table(layouts.QUANTIZATION, [*floats, zero_point, *self.details(tensor), quant.axis])

    def details(self, tensor: Tensor) -> tuple[int, Node | None]:
        tags = layouts.DETAILS_TAGS[self.format]
        match tensor.quant.details if tensor.quant else None:
            case None:
                return 0, None
            case Foreign() as foreign if not self.converting:
                return foreign.tag, foreign
            case CustomDetails(data):
                return tags["custom"], Table(layouts.ONE_REF, [raw(data)])
            case MXDetails(axis) if "mx" in tags:
                return tags["mx"], Table(layouts.MX, [axis])
            case BlockDetails(scales, zero_points, size, shape, axes):
                if self.format == "circle" and shape and set(shape[:-1]) <= {1}:
                    size, shape = shape[-1], None
                if self.format == "tflite" or (shape is None and axes is None):
                    extra = numbers(shape if axes is None else axes)
                    tag = tags["blockwise" if axes is None else "multi_axis"]
                    return tag, Table(layouts.BLOCKS, [scales, zero_points, size, extra])
        self.refuse(tensor, "has a kind of quantization that the format lacks")
        return 0, None

    def operator(self, index: int, op: Operator) -> Table:
        tag, options, code_index = 0, None, self.code_index.get(op.code)
        try:
            if code_index is None:
                raise UnsupportedError("is not one of its operators")
            tag, options = write_options(op, self.format)
        except UnsupportedError as reason:
            self.refusals.append(f"operator {index} ({op.label}) {reason}")
        unions = [(tag, options), (0, None)]
        if tag > layouts.SECOND_UNION:
            unions = [(0, None), (tag - layouts.SECOND_UNION, options)]
        return Table(
            layouts.OPERATOR,
            [
                code_index,
                numbers(op.inputs),
                numbers(op.outputs),
                *unions[0],
                raw(op.custom_options),
                op.custom_options_format,
                numbers(op.mutating_inputs, "?"),
                numbers(op.intermediates),
                None,
                None,
                *unions[1],
                op.debug_metadata_index,
            ],
        )

    def refuse(self, tensor: Tensor, reason: str) -> None:
        self.refusals.append(f"tensor {tensor.name!r} {reason}")


def _named_indices(pairs: Sequence[tuple[str, int]]) -> list[Table]:
    return [Table(layouts.NAME_AND_INDEX, pair) for pair in pairs]


def _signature(signature: Signature) -> Table:
    ends = _named_indices(signature.inputs), _named_indices(signature.outputs)
    return Table(layouts.SIGNATURE, [*ends, signature.key, signature.subgraph])


def _sparsity(sparsity: Sparsity) -> Table:
    levels = [
        Table(
            layouts.SPARSE_LEVEL,
            [
                level.compressed,
                level.dense_size,
                *_indices(level.segments),
                *_indices(level.indices),
            ],
        )
        for level in sparsity.levels
    ]
    return Table(
        layouts.SPARSITY, [numbers(sparsity.traversal_order), numbers(sparsity.block_map), levels]
    )


def _indices(vector: Array | None) -> tuple[int, Table | None]:
    if vector is None:
        return 0, None
    dtype = vector.dtype.name if vector.dtype.name in _INDEX_TAGS else "int32"
    return _INDEX_TAGS[dtype], Table(layouts.ONE_REF, [array(vector, dtype)])
