"""Reading an `operation` message."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from tensorlab._core.errors import suggest
from tensorlab._core.graph import ABSENT, Operator
from tensorlab._core.schema import OptionField, enum_values, option_fields, options_table_of
from tensorlab._formats.recipes import messages, vocabulary
from tensorlab._formats.recipes.custom import CUSTOM, encode_options
from tensorlab._formats.recipes.messages import Expected, Kind, ProtoMessage, int32, string
from tensorlab._formats.recipes.syntax import Block, Token

_FIELDS = (
    "type", "input", "output", "version", "custom_code", "extype",
    "intermediate", "mutating_input", "custom_options", "options_table", "omit",
)  # fmt: skip


@cache
def operation_fields() -> Collection[str]:
    return dict.fromkeys([*_FIELDS, *_message_names()])


@cache
def _message_names() -> Collection[str]:
    types = [type for type in enum_values("BuiltinOperator") if type != "CUSTOM"]
    custom = [row.message for row in CUSTOM.values() if row.message]
    return dict.fromkeys([*map(vocabulary.message_name, types), *custom])


def operand_index(indices: Mapping[str, int], *, optional: bool = False) -> Kind[int]:
    """Looks a name up among a graph's operands."""

    def convert(token: Token) -> int:
        name = string(token)
        if name in indices or (optional and not name):
            return indices.get(name, ABSENT)
        raise Expected("the name of one of this graph's operands", suggest(name, indices))

    return convert


def read_operation(message: ProtoMessage, indices: Mapping[str, int]) -> Operator:
    operand = operand_index(indices, optional=True)
    type, custom_code = _identity(message)
    table, options = (None, None) if type == "CUSTOM" else _builtin_options(message, type)
    return Operator(
        type,
        tuple(message.all("input", operand)),
        tuple(message.all("output", operand)),
        table,
        options,
        version=message.get("version", int32, 1),
        custom_code=custom_code,
        custom_options=_custom_options(message, custom_code),
        mutating_inputs=tuple(message.all("mutating_input", messages.boolean)) or None,
        intermediates=tuple(message.all("intermediate", operand)) or None,
    )


def _identity(message: ProtoMessage) -> tuple[str, str | None]:
    spelled = message.require("type", string)
    # Older recipes name a custom operator in `type`, with or without `extype`.
    only_custom = (
        spelled in CUSTOM and vocabulary.folded(spelled) not in vocabulary.operator_types()
    )
    if only_custom or message.get("extype", string) == "Custom":
        return "CUSTOM", message.get("custom_code", string, spelled)
    type = message.require("type", _operator_type)
    return type, message.require("custom_code", string) if type == "CUSTOM" else None


def _operator_type(token: Token) -> str:
    types = vocabulary.operator_types()
    if re.fullmatch(r"UNKNOWN_-?[0-9]{1,9}", token.text):
        return token.text
    if found := types.get(vocabulary.folded(token.text)):
        return found
    raise Expected("an operator", suggest(token.text, map(vocabulary.spelling, types.values())))


def _options_table(token: Token) -> str | None:
    tables = [*enum_values("BuiltinOptions"), *enum_values("BuiltinOptions2")]
    if string(token) not in tables:
        raise Expected("an options table of the schema", suggest(token.text, tables))
    return None if token.text == "NONE" else token.text


def _builtin_options(message: ProtoMessage, type: str) -> tuple[str | None, dict[str, Any] | None]:
    name = vocabulary.message_name(type)
    table = message.get("options_table", _options_table, vocabulary.default_table(type))
    described = table or options_table_of(type)
    options = _options(
        message, name, described or "", option_fields(described) if described else ()
    )
    omitted = message.all("omit", string)
    if not table or "options" in omitted or (type in vocabulary.TAG_ONLY and name not in message):
        return table, None
    for field in option_fields(table):
        if field.is_vector and field.name in omitted:
            options[field.name] = None
    return table, options


def _custom_options(message: ProtoMessage, custom_code: str | None) -> bytes | None:
    given: bytes | None = message.get("custom_options", messages.binary)
    if custom_code is None:
        return given
    custom = CUSTOM.get(custom_code)
    if custom is None:
        _warn_of_other_messages(message, None)
        return given
    options = _options(message, custom.message, "", custom.fields)
    return encode_options(custom, options) if given is None else given or None


def _options(
    operation: ProtoMessage, name: str | None, table: str, fields: Sequence[OptionField]
) -> dict[str, Any]:
    """Every field's value, from the operation's message called `name` or by default."""
    _warn_of_other_messages(operation, name)
    spellings = {
        vocabulary.field_name(field, chef): field
        for chef in ("tflchef", "circlechef")
        for field in fields
    }
    options = {field.name: vocabulary.field_default(table, field) for field in fields}
    if name and (message := operation.child(name, spellings)):
        for spelled in message.node.values:
            field = spellings[spelled]
            read = message.all if field.is_vector else message.require
            value: Any = read(spelled, _kind_of(field))
            options[field.name] = tuple(value) if field.is_vector else value
    return options


def _warn_of_other_messages(operation: ProtoMessage, own: str | None) -> None:
    """ONE ignores another operator's message, and some of its recipes have one."""
    for name, values in operation.node.values.items():
        foreign = name != own and name in _message_names()
        if foreign and any(not isinstance(value, Block) or value.values for value in values):
            reads = f"only {own}" if own else "no options"
            operation.warn(f"{name} is ignored, as this operation reads {reads}", name)


def _kind_of(field: OptionField) -> Kind[Any]:
    if field.enum == "TensorType":
        return lambda token: messages.tensor_type(token).name
    if field.enum:
        return messages.enum(enum_values(field.enum))
    if field.code in (plain := {"s": string, "?": messages.boolean, "f": messages.float32}):
        return plain[field.code]
    limits = np.iinfo(field.code)
    return messages.integer(limits.min, limits.max)
