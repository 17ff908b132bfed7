"""Finding the layers to blame, and a plan that fits."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import Any

import pandas as pd

from tensorlab._api.model.base import ModelBase
from tensorlab._api.plan import Plan
from tensorlab._core.schemes import Scheme

Schemes = str | Scheme | Iterable[str | Scheme] | None
MetricLike = str | Callable[[Any, Any], float]


class Planning(ModelBase):
    def sensitivity(
        self,
        data: Any,
        schemes: Schemes = None,
        *,
        metric: MetricLike = "sqnr",
        activations: str | bool | None = None,
        target: str | None = None,
        signature: str | None = None,
        trial_samples: int | None = None,
        executor: Executor | None = None,
    ) -> pd.DataFrame:
        """What quantizing one tensor alone does to the output on `data`; the worst row is first.

        Each weight is tried at each of `schemes`, by default the target's usual ones. With a type
        in `activations`, each activation is tried too, on its calibrated range; with `"dynamic"`,
        weights are tried on hybrid kernels.

        `metric` is `"sqnr"`, `"kl"` (for logits along the last axis) or `f(reference, output)`,
        which gets one sample's output, or a list if there are several, and returns a number.
        `trial_samples` measures on only that many samples; gptq learns from the others.

        >>> inputs, _ = tl.sample_data()
        >>> blame = tl.sample().sensitivity(inputs[:8], ["int4"], metric="kl")
        >>> blame.columns.tolist()
        ['subgraph', 'id', 'name', 'kind', 'scheme', 'nbytes', 'kl', 'sqnr', 'note']
        >>> blame.kl.is_monotonic_decreasing
        True
        """
        from tensorlab._analysis.sensitivity import sensitivity
        from tensorlab._analysis.sensitivity.study import study_of

        study = study_of(
            self._graph,
            data,
            metric=metric,
            activations=activations,
            target=target,
            signature=signature,
            trial_samples=trial_samples,
            executor=executor,
        )
        return sensitivity(study, study.schemes(schemes))

    def plan(
        self,
        data: Any,
        *,
        max_bytes: float | None = None,
        min_sqnr: float | None = None,
        schemes: Schemes = None,
        metric: MetricLike = "sqnr",
        activations: str | bool | None = None,
        target: str | None = None,
        signature: str | None = None,
        trial_samples: int | None = None,
        sensitivity: pd.DataFrame | None = None,
        executor: Executor | None = None,
    ) -> Plan:
        """A scheme for each weight, chosen by its measured effect and verified on `data`.

        `max_bytes` gives the best model whose saved file is no larger; `min_sqnr` the smallest
        whose output reaches that many dB. `activations` is as in `quantize`, and the other options
        as in `sensitivity`. Pass that method's table as `sensitivity` to skip measuring again.

        >>> m, (inputs, _) = tl.sample(), tl.sample_data()
        >>> m.quantize(m.plan(inputs[:8], max_bytes=50_000)).save("small.circle")
        >>> import os
        >>> os.path.getsize("small.circle") <= 50_000
        True
        """
        from tensorlab._analysis.sensitivity.study import study_of
        from tensorlab._optimize.plan import check_goal, make_plan

        goal = check_goal(max_bytes, min_sqnr)
        study = study_of(
            self._graph,
            data,
            metric=metric,
            activations=activations,
            target=target,
            signature=signature,
            trial_samples=trial_samples,
            executor=executor,
        )
        record, built = make_plan(study, schemes, sensitivity, *goal)
        return Plan(record, (self._graph, *built))
