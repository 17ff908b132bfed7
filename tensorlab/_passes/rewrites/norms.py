"""Layer and RMS norms in a form that survives rounding.

Exporters write a norm with a variance and its inverse root as tensors. Those span far more than 8
bits can hold, and `x * root - mean * root` then cancels. L2_NORMALIZATION keeps both inside one
kernel. Where there is none, the mean is at least subtracted first.
"""

import math

import numpy as np

from tensorlab._core.dtypes import DType
from tensorlab._ops.operators import rule_of
from tensorlab._passes.context import Context
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.formulas import Formula
from tensorlab._passes.rewrites.norm_finding import FoundNorm, find_norms
from tensorlab._passes.rewrites.scaling import rescale_constant
from tensorlab._targets import Kernel

LEAST_LENGTH = 1e-6
"""L2_NORMALIZATION divides by the length of a row, or by this if that is more."""
_LARGEST_L2_RANK = 4


def rewrite_norms(editor: Editor, context: Context) -> None:
    for norm in find_norms(editor):
        rewrite_norm(editor, context, norm, context.request.default.activations)


def rewrite_norm(editor: Editor, context: Context, norm: FoundNorm, dtype: DType) -> list[Node]:
    """Spell one norm for activations of a type, and return the nodes that compute it now."""

    def runs(nodes: list[Node]) -> bool:
        kernels = (context.target.kernel(node.op, editor.tensors, dtype) for node in nodes)
        return all(isinstance(kernel, Kernel) for kernel in kernels)

    if len(norm.nodes) == 1 and runs(norm.nodes):
        return norm.nodes
    last, count = norm.nodes[-1], len(editor.tensors)
    for form, spell in (("L2_NORMALIZATION", _by_length), ("RSQRT", _by_root)):
        start, f = last.previous, Formula(editor, last)
        factor = spell(f, norm)
        written = _between(start, last)
        if factor and runs(written) and context.admits(norm.result):
            _finish(f, norm, factor)
            written = _between(start, last)
            editor.remove(*norm.nodes)
            editor.report(norm.result, "rewritten", f"its norm is written anew, around {form}")
            for index in range(count, len(editor.tensors)):
                _inherit_dynamic_axes(editor, index, norm)
            return written
        editor.remove(*written)
        editor.drop(*range(count, len(editor.tensors)))
        editor.trim(count)
        if norm.result in context.skip:
            break
    return norm.nodes


def epsilon_element(editor: Editor, norm: FoundNorm) -> float | None:
    """The one more element in each row that makes L2_NORMALIZATION this norm, if any does."""
    shape = editor.shape(norm.source)
    element = math.sqrt(max(norm.epsilon, 0) * shape[-1])
    fits = norm.axes == (len(shape) - 1,) and len(shape) <= _LARGEST_L2_RANK
    return element if fits and element >= LEAST_LENGTH else None


def _between(start: Node, stop: Node) -> list[Node]:
    found = []
    while (start := start.next) is not stop:
        found.append(start)
    return found


def _centred(f: Formula, norm: FoundNorm) -> int:
    x = norm.source
    return f.emit("SUB", x, f.reduce("MEAN", x, norm.axes)) if norm.is_centred else x


def _by_length(f: Formula, norm: FoundNorm) -> float | None:
    """Write the norm but for a factor, which is returned."""
    shape = f.shape(norm.source)
    rank, width = len(shape), shape[-1]
    if (extra := epsilon_element(f.editor, norm)) is None:
        return None
    padding = f.constant([[0, 0]] * (rank - 1) + [[0, 1]], "int32")
    longer = (*shape[:-1], width + 1)
    padded = f.emit("PADV2", _centred(f, norm), padding, f.constant(extra), shape=longer)
    bounds = (f.constant(values, "int32") for values in ([0] * rank, shape, [1] * rank))
    whole_axes = 2 ** (rank - 1) - 1
    f.emit(
        "STRIDED_SLICE",
        f.emit("L2_NORMALIZATION", padded),
        *bounds,
        shape=shape,
        end_mask=whole_axes,
    )
    return math.sqrt(width)


def _by_root(f: Formula, norm: FoundNorm) -> float | None:
    x = _centred(f, norm)
    variance = f.reduce("MEAN", f.emit("MUL", x, x), norm.axes)
    f.emit("MUL", x, f.emit("RSQRT", f.plus(variance, norm.epsilon)))
    return 1.0


def _finish(f: Formula, norm: FoundNorm, factor: float) -> None:
    """Apply the gain and the shift. A lone factor goes into the readers' constants if it can."""
    editor, gain = f.editor, norm.gain
    assert f.node
    (y,) = f.node.previous.op.outputs
    if isinstance(gain, int):
        y = f.emit("MUL", y, gain)
        mul = f.node.previous
        if editor.is_constant(gain):
            _multiply(editor, mul, 1, factor, norm)
        elif factor != 1:
            f.times(y, factor)
    elif gain.size == 1 and not norm.shift.any() and (places := _absorbers(editor, norm.result)):
        for node, position in places:
            _multiply(editor, node, position, gain.item() * factor, norm)
        if gain.item() * factor != 1:
            editor.note_rescaling(norm.result, "divide", gain.item() * factor)
    elif (gain * factor != 1).any():
        y = f.emit("MUL", y, f.constant(gain * factor))
    if norm.shift.any():
        f.emit("ADD", y, f.constant(norm.shift))
    f.deliver(norm.result)


def _multiply(editor: Editor, node: Node, position: int, factor: float, norm: FoundNorm) -> None:
    change = "rescaled", f"it took in a factor from the norm {editor.name(norm.result)!r}"
    rescale_constant(editor, node, position, [("multiply", np.array(factor))], change)


def _absorbers(editor: Editor, index: int) -> list[tuple[Node, int]]:
    """The constants that a tensor is multiplied with, if that is all that happens to it."""
    found = []
    for node in editor.readers(index):
        constants, affine = editor.float_constants(node), rule_of(node.op).affine
        if node.op.type == "MUL" and len(constants) == 1:
            found.append((node, next(iter(constants))))
        elif affine and affine[1] in constants and editor.owns(node, affine[1]):
            found.append((node, affine[1]))
        else:
            return []
    return [] if index in editor.outputs else found


def _inherit_dynamic_axes(editor: Editor, index: int, norm: FoundNorm) -> None:
    signature = editor.tensors[norm.source].shape_signature
    if signature and editor.producer(index):
        sizes = zip(signature, editor.shape(index), strict=True)
        editor.update(index, shape_signature=tuple(-1 if old < 0 else new for old, new in sizes))
