"""One description for each runtime: its kernels, their versions and their scale rules.

Records and stored files hold a target's name. Code looks the description up and asks it, and
never tests the name.
"""

from tensorlab._core.dtypes import TargetName
from tensorlab._core.errors import check_choice
from tensorlab._core.graph import Operator
from tensorlab._targets.calls import Call
from tensorlab._targets.description import Kernel, Refusal, Target, Verdict
from tensorlab._targets.ethos_u import ETHOS_U
from tensorlab._targets.litert import LITERT
from tensorlab._targets.one import ONE
from tensorlab._targets.onert import ONERT
from tensorlab._targets.tflm import TFLM

__all__ = ["LITERT", "ONE", "TARGETS", "Call", "Kernel", "Refusal", "Target", "Verdict"]

TARGETS: dict[TargetName, Target] = {
    target.name: target for target in (ONE, LITERT, TFLM, ETHOS_U, ONERT)
}


def choose_target(target: object, default: TargetName | None) -> TargetName:
    """The target that the user named, else that of the model or tensor, else LiteRT."""
    if target is None:
        return default or LITERT.name
    return check_choice("target", target, TARGETS)


def is_quantizable(op: Operator) -> bool:
    """Whether any target has an integer kernel for the operator."""
    return any(target.has_integer_kernel(op) for target in TARGETS.values())
