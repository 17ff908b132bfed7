"""The slots of the container's tables. Where circle and TFLite collide, each has its own row."""

import struct
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

from tensorlab._core.dtypes import Format
from tensorlab._core.schema import option_fields

REF = "ref"
"""The code of a field that points to a string, a vector or a table."""

IDENTIFIERS: dict[Format, bytes] = {"circle": b"CIR0", "tflite": b"TFL3"}


class Field(NamedTuple):
    slot: int
    code: str = REF
    """A `struct` code, or `REF`."""
    default: Any = None


@dataclass(frozen=True, eq=False)
class Layout:
    """A table's fields, in the order in which the reader returns and the writer takes them."""

    fields: tuple[Field, ...]

    @cached_property
    def defaults(self) -> tuple[Any, ...]:
        return tuple(field.default for field in self.fields)


@lru_cache(256)
def vector_packer(length: int, code: str) -> struct.Struct:
    return struct.Struct(f"<{length}{code}")


def _layout(**codes: str | tuple[str, int] | None) -> Layout:
    """Fields in slot order, as a code or a code and a default. None skips a retired slot."""
    fields = []
    for slot, code in enumerate(codes.values()):
        if isinstance(code, tuple):
            fields.append(Field(slot, *code))
        elif code is not None:
            fields.append(Field(slot, code, None if code == REF else 0))
    return Layout(tuple(fields))


@cache
def options_layout(table: str) -> Layout:
    return Layout(
        tuple(
            Field(f.slot) if f.is_vector or f.code == "s" else Field(f.slot, f.code, f.raw_default)
            for f in option_fields(table)
        )
    )


# fmt: off
MODEL = _layout(
    version="I", operator_codes=REF, subgraphs=REF, description=REF, buffers=REF,
    metadata_buffer=REF, metadata=REF, signatures=REF, external_groups=REF, external_buffers=REF,
)
OPERATOR_CODE = _layout(old_code="b", custom_code=REF, version=("i", 1), code="i")
BUFFER = _layout(data=REF, offset="Q", size="Q")
NAME_AND_INDEX = _layout(name=REF, index="I")
SIGNATURE = _layout(inputs=REF, outputs=REF, key=REF, tag=None, subgraph="I")
EXTERNAL_BUFFER = _layout(id="I", group="I", offset="Q", length="Q", packing=REF)
ONE_REF = _layout(value=REF)

_SUBGRAPH = dict.fromkeys(["tensors", "inputs", "outputs", "operators", "name"], REF)
SUBGRAPH: dict[Format, Layout] = {
    "circle": _layout(**_SUBGRAPH, data_format="b", debug_metadata_index=("i", -1)),
    "tflite": _layout(**_SUBGRAPH, debug_metadata_index=("i", -1)),
}

_TENSOR = {
    "shape": REF, "type": "b", "buffer": "I", "name": REF, "quantization": REF, "is_variable": "?",
    "sparsity": REF, "shape_signature": REF, "has_rank": "?", "variants": REF,
}
TENSOR: dict[Format, Layout] = {
    "circle": _layout(**_TENSOR, compression_type="b"),
    "tflite": _layout(**_TENSOR, external_buffer="I"),
}
VARIANT = _layout(shape=REF, type="b", has_rank="?")

QUANTIZATION = _layout(
    min=REF, max=REF, scale=REF, zero_point=REF, details_tag="B", details=REF, axis="i"
)
DETAILS_TAGS: dict[Format, dict[str, int]] = {
    "circle": {"custom": 1, "mx": 2, "blockwise": 3},
    "tflite": {"custom": 1, "blockwise": 2, "multi_axis": 3},
}
MX = _layout(axis="i")
BLOCKS = _layout(scales="i", zero_points="i", block_size="i", block_shape_or_axes=REF)

SPARSITY = _layout(traversal_order=REF, block_map=REF, levels=REF)
SPARSE_LEVEL = _layout(
    format="b", dense_size="i", segments_tag="B", segments=REF, indices_tag="B", indices=REF
)
INDEX_TYPES = {1: "int32", 2: "uint16", 3: "uint8"}

OPERATOR = _layout(
    code_index="I", inputs=REF, outputs=REF, options_tag="B", options=REF, custom_options=REF,
    custom_options_format="b", mutating_inputs=REF, intermediates=REF, large_options_offset="Q",
    large_options_size="Q", options2_tag="B", options2=REF, debug_metadata_index=("i", -1),
)
# fmt: on

SECOND_UNION = 256
"""Added to a tag of `BuiltinOptions2`, so that one number tells both unions apart."""
