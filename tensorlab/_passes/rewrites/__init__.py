"""Rewrites that keep what a model computes for all inputs, in a form that rounds better."""

from functools import partial

from tensorlab._passes.context import Context, Pass
from tensorlab._passes.editor import Editor
from tensorlab._passes.rewrites.batch_norms import fold_batch_norms
from tensorlab._passes.rewrites.equalization import equalize, smooth
from tensorlab._passes.rewrites.gains import keep_gains_in_muls
from tensorlab._passes.rewrites.norms import rewrite_norms
from tensorlab._passes.rewrites.operators import (
    fold_activations,
    multiply_by_inverses,
    pool_with_means,
)
from tensorlab._passes.rewrites.rotation import rotate_norms


def fully_reported(rewrite: Pass) -> Pass:
    """The pass, followed by a row in `changes` for every other tensor that it touched."""

    def run(editor: Editor, context: Context) -> None:
        used, count = set(filter(editor.is_used, range(len(editor.tensors)))), len(editor.changes)
        noted = len(editor.rescaled)
        rewrite(editor, context)
        editor.changes[count:] = [row for row in editor.changes[count:] if editor.is_used(row.id)]
        reported = {change.id for change in editor.changes[count:]}
        rescaled = {index for index, _, _ in editor.rescaled[noted:]}
        for index in sorted(set(range(len(editor.tensors))) - reported):
            if index in used and not editor.is_used(index):
                editor.drop(index)
                editor.report(index, "removed", "the rewritten model does without it")
            elif index not in used and editor.is_used(index):
                editor.report(index, "inserted", "the rewritten model needs it")
            elif index in rescaled:
                editor.report(index, "rescaled", "its channels have other units now")
        editor.drop_unread_constants()
        editor.trim(len(editor.original.tensors))

    return run


_IN_ORDER: dict[str, Pass] = {
    "fold batch norms": partial(fold_batch_norms, keeps_tensors=False),
    "fold activations": fold_activations,
    "divide by multiplying": multiply_by_inverses,
    "pool with means": pool_with_means,
    "rotate norms": rotate_norms,
    "rewrite norms": rewrite_norms,
    "equalize": equalize,
    "smooth": smooth,
    "gains in a MUL": keep_gains_in_muls,
}
REWRITES = {name: fully_reported(rewrite) for name, rewrite in _IN_ORDER.items()}
"""By the name of the step, in the order to try them."""
