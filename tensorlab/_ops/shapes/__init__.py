"""The shapes of an operator's outputs, from its operands."""

from tensorlab._ops.operators import by_type, rule_of
from tensorlab._ops.shapes import layers, moves
from tensorlab._ops.shapes.operands import (
    Disagreement,
    Operands,
    Shape,
    Unknown,
    can_match,
    declared_shape,
)

__all__ = ["Disagreement", "Operands", "Shape", "can_match", "declared_shape", "output_shapes"]

_RULES = by_type(layers.ROWS | moves.ROWS)


def output_shapes(call: Operands) -> list[Shape] | None:
    """None if there is no telling. Raises `Disagreement` if the operands do not fit each other."""
    default = layers.elementwise if rule_of(call.op).flow == "broadcast" else None
    if (rule := _RULES.get(call.op.label, default)) is None:
        return None
    try:
        found = rule(call)
    except Unknown:
        return None
    shapes = found if isinstance(found, list) else [found]
    return shapes if len(shapes) == len(call.op.outputs) else None
