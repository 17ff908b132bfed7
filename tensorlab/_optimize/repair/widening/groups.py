"""The operators that are widened together, and how they are spelt in int16."""

from collections.abc import Container, Iterator

from tensorlab._core.dtypes import DTYPES
from tensorlab._core.editing import operator
from tensorlab._core.graph import Operator
from tensorlab._ops.operators import fused_activation, rule_of
from tensorlab._passes.context import Context
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.formulas import Formula
from tensorlab._passes.rewrites.norm_finding import find_norms
from tensorlab._passes.rewrites.norms import LEAST_LENGTH, rewrite_norm
from tensorlab._targets import Kernel

INT16 = DTYPES["int16"]

_STEEP_AT_ZERO = ("LOG", "RSQRT", "SQRT")
_FLOORS = ("ADD", "MAXIMUM")


def group_operators(editor: Editor) -> list[list[Node]]:
    """The nodes with a float result: a norm or a LOG with its floor together, the rest alone."""
    groups = {node: [node] for node in editor.nodes() if editor.activations(node.op.outputs)}
    found = [norm.nodes for norm in find_norms(editor)]
    found += [[*_centring(editor, node), node] for node in editor.nodes("L2_NORMALIZATION")]
    found += [[*_floor(editor, node), node] for node in editor.nodes(*_STEEP_AT_ZERO)]
    for nodes in found:
        members = [node for node in nodes if node in groups]
        if all(len(groups[node]) == 1 for node in members):
            groups |= dict.fromkeys(members, members)
    return [nodes for node, nodes in groups.items() if node is nodes[-1]]


def spell_for_int16(editor: Editor, context: Context, results: Container[int]) -> None:
    """Write anew the norms with these results, around operators that have an int16 kernel."""
    for norm in find_norms(editor):
        if norm.result in results:
            rewrite_norm(editor, context, norm, INT16)
    for node in editor.nodes("L2_NORMALIZATION"):
        is_wanted = node.op.outputs[0] in results and fused_activation(node.op) == "NONE"
        if is_wanted and not _has_int16_kernel(editor, context, node.op):
            _divide_by_length(editor, context, node)


def _has_int16_kernel(editor: Editor, context: Context, op: Operator) -> bool:
    return isinstance(context.target.kernel(op, editor.tensors, INT16), Kernel)


def _divide_by_length(editor: Editor, context: Context, node: Node) -> None:
    """RSQRT is the second choice: its table is coarse for rows that are far from the longest."""
    f, (x,), count = Formula(editor, node), node.op.inputs, len(editor.tensors)
    squares = f.reduce("SUM", f.emit("MUL", x, x), (len(f.shape(x)) - 1,))
    squares = f.clamp(squares, LEAST_LENGTH**2, None)
    root, quotient = operator("SQRT", [squares], [squares]), operator("DIV", [x, squares], [x])
    if all(_has_int16_kernel(editor, context, op) for op in (root, quotient)):
        f.emit("DIV", x, f.emit("SQRT", squares))
    else:
        f.emit("MUL", x, f.emit("RSQRT", squares))
    f.replace_node()
    if signature := editor.tensors[x].shape_signature:
        for index in editor.activations(range(count, len(editor.tensors))):
            last = signature[-1] if editor.shape(index) == f.shape(x) else 1
            editor.update(index, shape_signature=(*signature[:-1], last))
    editor.report(node.op.outputs[0], "rewritten", "L2_NORMALIZATION has no int16 kernel")


def _before(editor: Editor, node: Node) -> Iterator[Node]:
    """Backwards along the chain that only this node reads."""
    while len(inputs := editor.activations(node.op.inputs)) == 1 and editor.sole_reader(inputs[0]):
        if not (maker := editor.producer(inputs[0])):
            return
        yield (node := maker)


def _floor(editor: Editor, node: Node) -> list[Node]:
    """What keeps a node's input above zero: a constant that is added, or a lower bound."""
    chain: list[Node] = []
    for maker in _before(editor, node):
        chain.insert(0, maker)
        if maker.op.type in _FLOORS and editor.float_constants(maker):
            return chain
        if not rule_of(maker.op).copies:
            break
    return []


def _centring(editor: Editor, node: Node) -> list[Node]:
    """What `rewrite_norms` puts before an L2_NORMALIZATION: a MEAN, a SUB and epsilon's PADV2."""
    chain: list[Node] = []
    for maker, kind in zip(_before(editor, node), ("PADV2", "SUB"), strict=False):
        if maker.op.type != kind:
            break
        chain.insert(0, maker)
    mean = editor.producer(chain[0].op.inputs[1]) if len(chain) == 2 else None
    return [mean, *chain] if mean and mean.op.type == "MEAN" else chain[-1:]
