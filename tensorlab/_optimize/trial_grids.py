"""The full-integer model whose grids `sensitivity` and `plan` try one at a time."""

from dataclasses import replace

from tensorlab._analysis.sensitivity.job import SensitivityJob
from tensorlab._core.errors import UnsupportedError, collecting_warnings
from tensorlab._core.graph import Graph
from tensorlab._ops.entry import entry_of
from tensorlab._optimize.options import QuantizeOptions
from tensorlab._optimize.pipeline import run_pipeline


def quantized_for_trials(job: SensitivityJob, *, as_planned: bool = False) -> Graph | None:
    """What `quantize` gives for the job; None without integer activations that the target has.

    A plan is built from the job's own ranges, and so is any signature but the first.
    """
    if not job.is_integer:
        return None
    options = QuantizeOptions(None, job.activations, target=job.target, executor=job.executor)
    if as_planned or entry_of(job.graph, job.signature).subgraph:
        options = replace(options, ranges=job.ranges)
    else:
        options = replace(options, data=job.samples, ranges=job.given_ranges)
    try:
        with collecting_warnings():
            return run_pipeline(job.graph, options)[0]
    except UnsupportedError:
        return None
