"""Making operator records, and copies of them with one thing changed."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tensorlab._core.graph import Operator
from tensorlab._core.schema import complete_options, options_table_of


def operator(
    type: str, inputs: Iterable[int], outputs: Iterable[int], *, version: int = 1, **options: Any
) -> Operator:
    """A builtin operator. Options that are left out get the flatbuffer's defaults."""
    table = options_table_of(type)
    fields = complete_options(table, options) if table else None
    return Operator(type, tuple(inputs), tuple(outputs), table, fields, version)


def with_input(op: Operator, position: int, index: int) -> Operator:
    before = map(op.input, range(position))
    return replace(op, inputs=(*before, index, *op.inputs[position + 1 :]))
