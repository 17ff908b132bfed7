"""Saying why a model is worse than its reference."""

from concurrent.futures import Executor

import pandas as pd

from tensorlab._api.model import Model
from tensorlab._api.opening import open
from tensorlab._formats.files import PathLike


def diagnose(
    reference: Model | PathLike,
    model: Model | PathLike,
    data: object,
    *,
    target: str | None = None,
    signature: str | None = None,
    kernels: str | None = None,
    executor: Executor | None = None,
) -> pd.DataFrame:
    """Why `model` is worse than `reference` on `data`: a row for each cause, the worst first.

    Both are models or paths. Each of the model's grids, weights and biases is measured by what it
    does to the output. A row has the tensor (`subgraph`, `id`, `name`, `kind`, `operator`), a
    stable `cause`, the `share` of the output's error that goes away when this row alone is mended,
    a `message` with the numbers, and a `fix` that works on `target`, by default the model's own.

    `attrs` has the `verdict` (`"healthy"`, `"degraded"` or `"ruined"`), a `summary` and the
    output's `sqnr`. `signature` and `kernels` are as in `Model.run`.

    >>> m, (inputs, _) = tl.sample(), tl.sample_data()
    >>> q = m.quantize(activations="uint8", data=inputs[:50], ranges={"conv": (0, 100)})
    >>> table = tl.diagnose(m, q, inputs[:16])
    >>> table.loc[0, ["name", "cause"]].tolist()
    ['conv', 'coarse-range']
    """
    from tensorlab._analysis import diagnose as analysis
    from tensorlab._render.diagnosis import Diagnosis

    one, other = (each if isinstance(each, Model) else open(each) for each in (reference, model))
    table = analysis.diagnose(
        one._graph,
        other._graph,
        data,
        target=target,
        signature=signature,
        kernels=kernels,
        executor=executor,
    )
    shown = Diagnosis(table)
    shown.attrs = table.attrs
    return shown
