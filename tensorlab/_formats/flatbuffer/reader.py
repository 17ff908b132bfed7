"""A circle or TFLite file as a `Graph`. Only structure is read."""

import math

from tensorlab._compute.garbage import collector_paused
from tensorlab._core.dtypes import Array, DType, Format, dtype_from_code
from tensorlab._core.errors import FormatError
from tensorlab._core.graph import (
    BlockDetails,
    CustomDetails,
    ExternalBuffer,
    Foreign,
    Graph,
    Metadata,
    MXDetails,
    Operator,
    OperatorCode,
    QuantParams,
    Signature,
    SparseLevel,
    Sparsity,
    Subgraph,
    Tensor,
    VariantType,
)
from tensorlab._core.limits import MAX_SHAPE_LENGTH
from tensorlab._core.storage import Blob, MemoryBlob
from tensorlab._formats.c_arrays.reader import is_c_source, read_array
from tensorlab._formats.flatbuffer import layouts
from tensorlab._formats.flatbuffer.archive import find_archive
from tensorlab._formats.flatbuffer.identify import identify
from tensorlab._formats.flatbuffer.options import operator_type, read_options
from tensorlab._formats.flatbuffer.wire_reader import WireReader
from tensorlab._formats.sources import Slice, Source, open_source, source_name

_MAX_PADDING = 64


def read_model(source: Source) -> Graph:
    name = source_name(source)
    blob = open_source(source, lambda head: is_c_source(head, name) or identify(head, name))
    return read_blob(MemoryBlob(read_array(blob, name)) if is_c_source(blob, name) else blob, name)


@collector_paused()
def read_blob(blob: Blob, name: str) -> Graph:
    format = identify(blob, name)
    try:
        graph = _ModelReader(blob, format).graph(name)
    except FormatError as fault:
        raise FormatError(
            f"{name} is a truncated or damaged {format} file: {fault}. Export or copy it again"
        ) from None
    object.__setattr__(graph, "source", blob)
    return graph


class _ModelReader:
    def __init__(self, blob: Blob, format: Format) -> None:
        self.wire = WireReader(blob)
        self.format = format
        self.codes: list[OperatorCode] = []
        self.buffers: list[Blob | None] = []
        self.overruns: dict[int, tuple[int, int]] = {}
        """The start and size of each buffer that reaches past the end of the file."""
        self.used: set[int] = set()
        self.has_outside_buffers = False
        self.data_end = 0

    def graph(self, name: str) -> Graph:
        wire = self.wire
        version, codes, subgraphs, description, buffers, listed, metadata, signatures, *external = (
            wire.table(wire.u32(0), layouts.MODEL)
        )
        groups, references = external if self.format == "tflite" else (None, None)
        self.codes = [self.operator_code(at) for at in wire.tables(codes)]
        self.buffers = [self.buffer(index, at) for index, at in enumerate(wire.tables(buffers))]
        if len(self.overruns) > 1:
            raise FormatError(f"{len(self.overruns)} of its buffers reach past its end")
        graphs = tuple(self.subgraph(at) for at in wire.tables(subgraphs))
        if not graphs:
            raise FormatError("it has no subgraph")
        entries = tuple(self.metadata(*pair) for pair in self.named_indices(metadata))
        return Graph(
            self.format,
            graphs,
            version=version,
            description=wire.text(description),
            signatures=tuple(self.signature(at) for at in wire.tables(signatures)),
            metadata=entries,
            name=name,
            outside_buffers=self.has_outside_buffers,
            archive=find_archive(wire.blob, self.data_end),
            external_groups=tuple(self.external_group(at) for at in wire.tables(groups)),
            external_buffers=tuple(self.external_buffer(at) for at in wire.tables(references)),
            operator_codes=tuple(self.codes),
            buffers=tuple(self.buffers),
            unused_buffers=tuple(i for i, b in enumerate(self.buffers) if b and i not in self.used),
            metadata_buffers=wire.numbers(listed) or (),
        )

    def operator_code(self, position: int) -> OperatorCode:
        old_code, custom_code, version, code = self.wire.table(position, layouts.OPERATOR_CODE)
        type = operator_type(old_code, code, self.format)
        return OperatorCode(type, self.wire.text(custom_code), version)

    def buffer(self, index: int, position: int) -> Blob | None:
        data, start, size = self.wire.table(position, layouts.BUFFER)
        if start > 1:
            self.has_outside_buffers = True
        elif data is not None:
            start, size = data + 4, self.wire.u32(data)
        else:
            return None
        if size and start + size > self.wire.size:
            self.overruns[index] = start, size
            size = max(0, self.wire.size - start)
        if not size:
            return None
        self.data_end = max(self.data_end, start + size)
        return Slice(self.wire.blob, start, size)

    def metadata(self, name: str, index: int) -> Metadata:
        if index in self.overruns:
            raise FormatError(f"its metadata {name!r} reaches past its end")
        self.used.add(index)
        return Metadata(name, self.buffers[index] if index < len(self.buffers) else None, index)

    def named_indices(self, position: int | None) -> tuple[tuple[str, int], ...]:
        pairs = (self.wire.table(at, layouts.NAME_AND_INDEX) for at in self.wire.tables(position))
        return tuple((self.wire.text(name) or "", index) for name, index in pairs)

    def signature(self, position: int) -> Signature:
        inputs, outputs, key, subgraph = self.wire.table(position, layouts.SIGNATURE)
        ends = self.named_indices(inputs), self.named_indices(outputs)
        return Signature(self.wire.text(key), subgraph, *ends)

    def external_group(self, position: int) -> str:
        return self.wire.text(*self.wire.table(position, layouts.ONE_REF)) or ""

    def external_buffer(self, position: int) -> ExternalBuffer:
        id, group, offset, length, packing = self.wire.table(position, layouts.EXTERNAL_BUFFER)
        return ExternalBuffer(id, group, offset, length, self.wire.text(packing))

    def subgraph(self, position: int) -> Subgraph:
        wire = self.wire
        tensors, inputs, outputs, operators, name, *data_format, debug_index = wire.table(
            position, layouts.SUBGRAPH[self.format]
        )
        return Subgraph(
            tuple(map(self.tensor, wire.tables(tensors))),
            tuple(self.operator(index, at) for index, at in enumerate(wire.tables(operators))),
            wire.numbers(inputs) or (),
            wire.numbers(outputs) or (),
            wire.text(name),
            data_format[0] if data_format else 0,
            debug_index,
        )

    def tensor(self, position: int) -> Tensor:
        wire, is_circle = self.wire, self.format == "circle"
        shape, code, buffer, name, quant, variable, sparsity, signature, ranked, variants, last = (
            wire.table(position, layouts.TENSOR[self.format])
        )
        sizes = wire.numbers(shape) or ()
        if len(sizes) > MAX_SHAPE_LENGTH:
            raise FormatError(f"a tensor claims {len(sizes):,} axes")
        dtype = dtype_from_code(code, self.format)
        self.used.add(buffer)
        return Tensor(
            wire.text(name) or "",
            dtype,
            sizes,
            self.buffers[buffer] if buffer < len(self.buffers) else None,
            None if quant is None else self.quantization(quant),
            wire.numbers(signature),
            bool(variable),
            None if sparsity is None else self.sparsity(sparsity),
            shape is not None,
            bool(ranked),
            () if variants is None else tuple(map(self.variant, wire.tables(variants))),
            last if is_circle else 0,
            0 if is_circle else last,
            buffer,
            self.buffer_damage(buffer, dtype, sizes),
        )

    def buffer_damage(self, index: int, dtype: DType, shape: tuple[int, ...]) -> str | None:
        if index and index >= len(self.buffers):
            return f"it names buffer {index}, but the file has only {len(self.buffers)}"
        if index not in self.overruns:
            return None
        start, size = self.overruns[index]
        # A buffer of the right size, where it should be, was cut off. Any other is one bad number.
        if start <= self.wire.size + _MAX_PADDING and size == dtype.nbytes(math.prod(shape)):
            raise FormatError(f"it ends {start + size - self.wire.size:,} bytes early")
        return f"its buffer ends at byte {start + size:,}, beyond the end of the file"

    def variant(self, position: int) -> VariantType:
        shape, code, has_rank = self.wire.table(position, layouts.VARIANT)
        dtype = dtype_from_code(code, self.format)
        return VariantType(self.wire.numbers(shape), dtype, bool(has_rank))

    def quantization(self, position: int) -> QuantParams:
        wire = self.wire
        low, high, scale, zero_point, tag, details, axis = wire.table(
            position, layouts.QUANTIZATION
        )
        return QuantParams(
            wire.array(scale, "float32"),
            wire.array(zero_point, "int64"),
            axis,
            wire.array(low, "float32"),
            wire.array(high, "float32"),
            self.details(tag, details) if tag and details is not None else None,
        )

    def details(
        self, tag: int, position: int
    ) -> BlockDetails | MXDetails | CustomDetails | Foreign:
        wire, tags = self.wire, layouts.DETAILS_TAGS[self.format]
        if tag == tags["custom"]:
            return CustomDetails(wire.vector(*wire.table(position, layouts.ONE_REF)) or b"")
        if tag == tags.get("mx"):
            return MXDetails(*wire.table(position, layouts.MX))
        if tag not in tags.values():
            return wire.foreign(position, self.format, tag)
        scales, zero_points, block_size, extra = wire.table(position, layouts.BLOCKS)
        if tag == tags["blockwise"]:
            return BlockDetails(scales, zero_points, block_size, wire.numbers(extra) or None)
        return BlockDetails(scales, zero_points, block_size, axes=wire.numbers(extra) or ())

    def sparsity(self, position: int) -> Sparsity:
        order, block_map, levels = self.wire.table(position, layouts.SPARSITY)
        return Sparsity(
            self.wire.numbers(order) or (),
            self.wire.numbers(block_map) or (),
            tuple(self.sparse_level(at) for at in self.wire.tables(levels)),
        )

    def sparse_level(self, position: int) -> SparseLevel:
        format, dense_size, *vectors = self.wire.table(position, layouts.SPARSE_LEVEL)
        segments, indices = self.index_vector(*vectors[:2]), self.index_vector(*vectors[2:])
        return SparseLevel(bool(format), dense_size, segments, indices)

    def index_vector(self, tag: int, position: int | None) -> Array | None:
        if position is None or tag not in layouts.INDEX_TYPES:
            return None
        (values,) = self.wire.table(position, layouts.ONE_REF)
        return self.wire.array(values, layouts.INDEX_TYPES[tag])

    def operator(self, index: int, position: int) -> Operator:
        wire = self.wire
        (
            code_index, inputs, outputs, tag, options, custom, custom_format, mutating,
            intermediates, large_start, large_size, tag2, options2, debug_index,
        ) = wire.table(position, layouts.OPERATOR)  # fmt: skip
        if code_index >= len(self.codes):
            raise FormatError(f"operator {index} has code {code_index} of only {len(self.codes)}")
        code = self.codes[code_index]
        if tag2 and not tag:
            tag, options = layouts.SECOND_UNION + tag2, options2
        table, fields, foreign = read_options(wire, self.format, code.type, tag, options)
        return Operator(
            code.type,
            wire.numbers(inputs) or (),
            wire.numbers(outputs) or (),
            table,
            fields,
            code.version,
            code.custom_code,
            wire.bytes_at(large_start, large_size) if large_start > 1 else wire.vector(custom),
            custom_format,
            wire.numbers(mutating, "?"),
            wire.numbers(intermediates),
            debug_index,
            foreign,
            index,
        )
