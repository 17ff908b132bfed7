"""Whether the target can run what a rewrite would write."""

from tensorlab._core.graph import Operator
from tensorlab._passes.context import Context
from tensorlab._passes.editor import Editor
from tensorlab._targets import Kernel


def can_run(editor: Editor, context: Context, op: Operator) -> bool:
    """Whether there is an integer kernel for it. With float activations no new operator helps."""
    dtype = context.request.default.activations
    return isinstance(context.target.kernel(op, editor.tensors, dtype), Kernel)
