"""Outputs that join branches of very different sizes, such as a detector's boxes and scores.

The large branch would hide any error in the small one, so each is judged on its own.
"""

from collections.abc import Sequence

import numpy as np

from tensorlab._analysis.diagnose.outputs import Part, Run, Yardstick
from tensorlab._analysis.diagnose.twin import Twin
from tensorlab._analysis.lint.heuristics import FEWEST_BRANCH_STEPS
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Key


def by_branches(twin: Twin, runs: Sequence[Run], yardstick: Yardstick) -> Yardstick:
    parts = []
    for output, position in enumerate(yardstick.positions):
        labels = _branch_labels(twin, twin.entry.outputs[position])
        wanted = [run.wanted[output].reshape(-1) for run in runs]
        if labels is None or any(values.size != labels.size for values in wanted):
            parts.append(Part(output))
            continue
        low, high = np.min(wanted, axis=0), np.max(wanted, axis=0)
        widths = np.array(
            [high[labels == n].max() - low[labels == n].min() for n in np.unique(labels)]
        )
        is_small = (widths > 0) & (widths * 256 < FEWEST_BRANCH_STEPS * (high.max() - low.min()))
        small = np.isin(labels, np.unique(labels)[is_small])
        is_mixed = small.any() and not small.all()
        parts += [Part(output, small), Part(output, ~small)] if is_mixed else [Part(output)]
    return yardstick._replace(parts=parts)


def _branch_labels(twin: Twin, key: Key) -> Array | None:
    """For each value of an output, which input of the CONCATENATION before it gave it."""
    op = twin.last_step(key)
    if op is None or op.type != "CONCATENATION":
        return None
    shapes = [twin.model.tensor((key[0], index)).shape for index in op.inputs]
    try:
        branches = [np.full(shape, at, np.int32) for at, shape in enumerate(shapes)]
        return np.concatenate(branches, op.option("axis", 0)).reshape(-1)
    except ValueError:  # the shapes in the file are stale
        return None
