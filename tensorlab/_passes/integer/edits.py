"""Small edits that several passes make."""

from dataclasses import replace

from tensorlab._core.editing import SubgraphEditor, operator
from tensorlab._core.graph import Operator


def with_options(op: Operator, **options: object) -> Operator:
    """The operator with some options changed, even if the file gave it no table."""
    fresh = operator(op.type, (), (), **{**(op.options or {}), **options})
    return replace(op, options_table=fresh.options_table, options=fresh.options)


def drop_unread_constants(editor: SubgraphEditor) -> None:
    """Empty the constants that lost their last reader. They keep their place, as ids are keys."""
    read = {index for op in editor.operators for index in op.inputs} | set(editor.outputs)
    for index in editor.original.uses.keys() - read:
        if editor.tensors[index].is_constant:
            editor.update(index, data=None, shape=(0,), shape_signature=None, quant=None)
