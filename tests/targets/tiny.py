"""A made-up accelerator. A real target is a file like this one, and an entry in `TARGETS`."""

from tensorlab._ops.operators import by_type
from tensorlab._targets.description import Support, Target


def _too_wide(op, tensors):
    return "it has over 16 outputs" if tensors[op.inputs[1]].shape[0] > 16 else None


_OPERATORS = {
    "FULLY_CONNECTED": Support(("int8",), refuses=_too_wide),
    "LOGISTIC": Support(("int8",), fixed_output={"int8": (1 / 128, -128)}),
    "RELU RELU6": Support(("int8",), keeps_scale=True),
}

TINY = Target(
    name="tiny",
    title="Tiny",
    format="tflite",
    operators=by_type(_OPERATORS),
    weights={"int8": ("int8/tensor",)},
    edge_types=("float32", "int8"),
    requantizes=frozenset(),
    bias_bits={"int8": 30},
    usual_schemes={None: ("int8",), "int8": ("int8",)},
    offered_activations=("int8",),
    measured_types=(),
    also_runs=lambda op: True,
    severities={"float-island": "error"},
)
