"""Giving a constant a gain for each channel, which is applied as its values are read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorlab._core.data import BoxValues, TensorData
from tensorlab._core.dtypes import FLOAT32, Array
from tensorlab._core.storage import Box
from tensorlab._formats.rescalings import Action, Rescaling
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.rewrites.labels import with_rank

Step = tuple[Action, Array]


def along(vector: Array, axis: int, rank: int) -> Array:
    return vector.reshape([-1 if each == axis % rank else 1 for each in range(rank)])


def rescale_constant(
    editor: Editor,
    node: Node,
    position: int,
    steps: Sequence[Step],
    change: tuple[str, str],
    name: str = "",
) -> None:
    """Apply steps that broadcast against an operand, and report and record those that matter."""
    data = editor.data(node.op.inputs[position])
    rescaling, rank = Rescaling(), len(data.shape)
    for action, operand in steps:
        if (operand != (action != "add")).any():
            # Beyond the constant's rank it has axes of size 1, which the operator would add anyway.
            own = operand.reshape(operand.shape[max(operand.ndim - rank, 0) :])
            rescaling = rescaling.then(action, with_rank(own, rank))
    if rescaling.steps:
        data = replace(data, values=_Rescaled(data, rescaling))
        index = editor.set_constant(node, position, data, *change, name)
        for step in rescaling.steps:
            editor.note_rescaling(index, *step)


class _Rescaled(BoxValues):
    def __init__(self, source: TensorData, rescaling: Rescaling) -> None:
        super().__init__(source.shape, FLOAT32)
        self._source, self._rescaling = source, rescaling

    def compute(self, box: Box) -> Array:
        return np.asarray(self._rescaling.apply(self._source.real(box), box))
