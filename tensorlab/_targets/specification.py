"""The rules for scales in TFLite's quantization specification, which most targets follow."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tensorlab._ops.operators import by_type
from tensorlab._targets.description import Support

Extras = Mapping[str, Mapping[str, Any]]

_ANY_SCALES = {"int16": {"pot_scale_int16": False}}  # or it takes scales for powers of two
_ZERO_TO_ONE = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (1 / 32768, 0)}
_AROUND_ZERO = {"int8": (1 / 128, 0), "uint8": (1 / 128, 128), "int16": (1 / 32768, 0)}
_BELOW_ZERO = {"int8": (1 / 16, 127), "uint8": (1 / 16, 255)}
_NO_RESCALING = "its integer kernel cannot rescale its operands"

_RULES = {
    "ADD SUB": Support(options=_ANY_SCALES, limits_multiplier=True),
    "LOGISTIC SOFTMAX": Support(fixed_output=_ZERO_TO_ONE),
    "TANH L2_NORMALIZATION": Support(fixed_output=_AROUND_ZERO),
    "LOG_SOFTMAX": Support(fixed_output=_BELOW_ZERO),
    "AVERAGE_POOL_2D RESIZE_BILINEAR REVERSE_SEQUENCE": Support(keeps_scale=True),
    "CONCATENATION": Support(rescales=("uint8",)),
    "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL": Support(
        avoided="rounding its operands would change the answer for values that are close"
    ),
    "ADD_N CAST": Support(avoided=_NO_RESCALING),
    "DYNAMIC_UPDATE_SLICE FILL": Support(keeps_scale=True, avoided=_NO_RESCALING),
    "QUANTIZE DEQUANTIZE": Support(avoided="it is a conversion already"),
}


def types_by_operator(types: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """From a table of the operators that have kernels for each list of types."""
    return by_type({names: tuple(kinds.split()) for kinds, names in types.items()})


def kernels(types: Mapping[str, str], extras: Extras) -> dict[str, Support]:
    """A target's rows: the specification's rules, with types, and further fields for some."""
    rows = by_type(_RULES)
    fields = {name: {"types": kinds} for name, kinds in types_by_operator(types).items()}
    for name, given in (*fields.items(), *by_type(extras).items()):
        rows[name] = replace(rows.get(name, Support()), **given)
    return rows
