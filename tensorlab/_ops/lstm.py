"""The operands of a fused LSTM, by position."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorlab._core.graph import ABSENT, Operator, Tensor
from tensorlab._ops.operators import fused_activation

LSTMS = ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")


class Gate(NamedTuple):
    weight: int
    recurrent_weight: int
    peephole: int | None
    bias: int
    norm_gain: int


GATES = {
    "input": Gate(1, 5, 9, 12, 20),
    "forget": Gate(2, 6, 10, 13, 21),
    "cell": Gate(3, 7, None, 14, 22),
    "output": Gate(4, 8, 11, 15, 23),
}
PROJECTION, PROJECTION_BIAS, OUTPUT_STATE, CELL_STATE = 16, 17, 18, 19


def variants(op: Operator) -> list[str]:
    """How the layer differs from the plain LSTM that Keras and PyTorch have."""
    found = {
        "no input gate": op.input(GATES["input"].weight) == ABSENT,
        "peepholes": op.input(11) != ABSENT,
        "a projection": op.input(PROJECTION) != ABSENT,
        "layer normalization": op.input(GATES["forget"].norm_gain) != ABSENT,
    }
    return [name for name, is_there in found.items() if is_there]


def integer_obstacle(op: Operator, tensors: Sequence[Tensor]) -> str | None:
    """Why no integer LSTM can take the place of this one."""
    if op.option("kernel_type", "FULL") != "FULL" or len(op.inputs) <= CELL_STATE:
        return "only the full form of the LSTM has an integer kernel"
    if fused_activation(op) != "TANH":
        return f"the integer kernel would use TANH where this cell has {fused_activation(op)}"
    states = (OUTPUT_STATE, CELL_STATE)
    if not all(op.inputs[at] != ABSENT and tensors[op.inputs[at]].is_variable for at in states):
        return "its states are not variables"
    given = {at: tensors[i] for at, i in enumerate(op.inputs) if i != ABSENT and at not in states}
    if not all(tensor.is_constant for at, tensor in given.items() if at):
        return "a weight or a bias is computed, and the integer kernel needs constants"
    for gate in GATES.values():
        matrices = [given.get(at) for at in (gate.weight, gate.recurrent_weight)]
        is_whole = gate.bias in given and all(m and len(m.shape) == 2 for m in matrices)
        if not is_whole and (any(matrices) or gate is not GATES["input"]):
            return "the integer kernel needs two full matrices and a bias for each gate"
    return None
