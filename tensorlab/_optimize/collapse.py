"""A quick look at whether an integer model still works, on the first of its calibration samples."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tensorlab._analysis.judged import before_the_choice
from tensorlab._core.errors import TensorlabError, collecting_warnings, warn
from tensorlab._core.graph import Graph
from tensorlab._optimize.options import QuantizeOptions
from tensorlab._optimize.pipeline import Built
from tensorlab._runtime.frames import Sample, frame_of
from tensorlab._runtime.samples import sample_count, samples

COLLAPSED_DB = 10.0
"""With less, the error is over 30% of the output."""
_SAMPLES, _FRAMES = (16, 4), (6, 64)
"""One in how many is checked, and the most. On a stream, errors take some frames to build up."""


def checked(
    build: Callable[[QuantizeOptions], Built], graph: Graph, options: QuantizeOptions, check: bool
) -> Built:
    """`build(options)`, with a warning if that makes an integer model whose output is lost."""
    if not check or not options.is_integer or options.data is None:
        return build(options)
    data = _PeekedData(graph, options.data, options.signature)
    built = build(replace(options, data=data))
    _warn_of_collapse(graph, built[0], data.first, options.signature)
    return built


class _PeekedData:
    """Data that keeps its first samples for the check as it is read: it may be a generator."""

    def __init__(self, graph: Graph, data: object, signature: str | None) -> None:
        self._source, self.total = (graph, data, signature), sample_count(data)
        self.first: list[Sample] = []

    def __iter__(self) -> Iterator[Sample]:
        self.first = []
        for sample in samples(*self._source):
            share, most = _FRAMES if frame_of(sample) else _SAMPLES
            if len(self.first) < (min(max(self.total // share, 1), most) if self.total else most):
                self.first.append(sample)
            yield sample

    def __length_hint__(self) -> int:
        return self.total or 0


def _warn_of_collapse(
    reference: Graph, result: Graph, first: Sequence[Sample], signature: str | None
) -> None:
    from tensorlab._analysis.evaluate import evaluate

    # A model that does not run here may yet run on its device, and calibration has told of NaN.
    table = None
    with suppress(TensorlabError), collecting_warnings():
        models = {
            "float": before_the_choice(reference, signature),
            "integer": before_the_choice(result, signature),
        }
        table = evaluate(models, first, by="output", signature=signature)
    if table is None or (ruined := table[table["sqnr"] < COLLAPSED_DB].sort_values("sqnr")).empty:
        return
    name, sqnr = ruined.iloc[0][["output", "sqnr"]]
    others = f", and so have {len(ruined) - 1} more" if len(ruined) > 1 else ""
    warn(
        f"the output {name!r} of {reference.name} has collapsed{others}: its SQNR is "
        f"{sqnr:.1f} dB on the first {len(first)} sample(s). tl.diagnose(model, quantized, data) "
        "says why, and model.optimize(data) repairs what it can; check=False skips this check"
    )
