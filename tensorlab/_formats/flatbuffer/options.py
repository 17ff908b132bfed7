"""Operator codes and options, between their numbers in a file and their names in a record."""

from collections.abc import Mapping
from typing import Any

from tensorlab._core.dtypes import Format, dtype_from_code, dtype_of
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.graph import Foreign, Operator
from tensorlab._core.schema import (
    OptionField,
    enum_names,
    enum_values,
    option_fields,
    options_table_of,
)
from tensorlab._formats.flatbuffer.layouts import SECOND_UNION, options_layout
from tensorlab._formats.flatbuffer.wire_reader import WireReader
from tensorlab._formats.flatbuffer.wire_writer import Node, Table, numbers, raw

EXTENDED_CODE = 127
"""In the old one-byte field, this says to look in the 32-bit one."""

_FIRST_CIRCLE_ONLY_TAG = 247
_CIRCLE_ONLY_VALUES = {"SHUFFLED16x1FLOAT32"}
_PLAIN_TYPES: dict[str, type] = {"?": bool, "f": float}
_TAG_MOVED_IN_0_6 = ("UNSORTED_SEGMENT_SUM", "ATAN2")


def operator_type(old_code: int, code: int, format: Format) -> str:
    # TFLite's max(old_code, code) would turn circle 0.3's negative codes into ADD.
    number = code if old_code in (0, EXTENDED_CODE) else old_code
    name = enum_names("BuiltinOperator").get(number)
    return name if name and (number >= 0 or format == "circle") else f"UNKNOWN_{number}"


def operator_number(type: str) -> int:
    known = enum_values("BuiltinOperator")
    return known[type] if type in known else int(type.removeprefix("UNKNOWN_"))


def read_options(
    wire: WireReader, format: Format, type: str, tag: int, position: int | None
) -> tuple[str | None, dict[str, Any] | None, Foreign | None]:
    """An operator's table name, its known fields, and its bytes if there is more than we know."""
    if not tag:
        return None, None, None
    union = "BuiltinOptions2" if tag > SECOND_UNION else "BuiltinOptions"
    table = enum_names(union).get(tag % SECOND_UNION)
    if table is None or (format == "tflite" and _FIRST_CIRCLE_ONLY_TAG <= tag < SECOND_UNION):
        return None, None, wire.foreign(position, format, tag)
    if type in _TAG_MOVED_IN_0_6:
        table = options_table_of(type) or table
    if position is None:
        return table, None, None
    fields = option_fields(table)
    values = wire.table(position, options_layout(table))
    options = {f.name: _decode(wire, format, f, v) for f, v in zip(fields, values, strict=True)}
    has_more = wire.has_slots_from(position, fields[-1].slot + 1 if fields else 0)
    return table, options, wire.foreign(position, format, tag) if has_more else None


def write_options(op: Operator, format: Format) -> tuple[int, Node | None]:
    """An operator's tag and table."""
    if foreign := op.foreign_options:
        if foreign.format != format:
            raise UnsupportedError(f"has options from a newer {foreign.format} schema")
        return foreign.tag, foreign if foreign.body else None
    if op.options_table is None:
        return 0, None
    tag = enum_values("BuiltinOptions").get(op.options_table)
    tag = tag or SECOND_UNION + enum_values("BuiltinOptions2")[op.options_table]
    if op.options is None:
        return tag, None
    values = [_encode(field, op.options, format) for field in option_fields(op.options_table)]
    return tag, Table(options_layout(op.options_table), values)


def _decode(wire: WireReader, format: Format, field: OptionField, value: Any) -> Any:
    if field.code == "s":
        return wire.text(value)
    if field.is_vector:
        return wire.numbers(value, field.code)
    if field.enum == "TensorType":
        return dtype_from_code(value, format).name
    if field.enum:
        return enum_names(field.enum).get(value, value)
    return _PLAIN_TYPES.get(field.code, int)(value)


def _encode(field: OptionField, options: Mapping[str, Any], format: Format) -> Any:
    value = options.get(field.name)
    if value is None or field.code == "s":
        return value
    if field.is_vector:
        return raw(bytes(value)) if field.code == "B" else numbers(value, field.code)
    if not field.enum or not isinstance(value, str):
        return value
    if field.enum == "TensorType":
        number = dtype_of(value).code(format)
    elif format == "circle" or value not in _CIRCLE_ONLY_VALUES:
        number = enum_values(field.enum)[value]
    else:
        number = None
    if number is None:
        raise UnsupportedError(f"has {field.name} {value}")
    return number
