"""A checked request to measure a model: its float form, the data, the metric and the target."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import pandas as pd

from tensorlab._analysis.calibration import calibrate
from tensorlab._analysis.calibration.ranges import read_ranges
from tensorlab._analysis.sensitivity.metrics import Metric, metric_for
from tensorlab._core.dtypes import FLOAT32, TargetName
from tensorlab._core.errors import (
    ArgumentError,
    ArgumentTypeError,
    UnsupportedError,
    check_choice,
    warn,
)
from tensorlab._core.graph import Graph, Key
from tensorlab._core.schemes import Scheme
from tensorlab._formats.plans import ACTIVATIONS
from tensorlab._ops.entry import entry_of
from tensorlab._passes.inheriting import with_trained_weights
from tensorlab._passes.weights import quantizable, quantize_weights
from tensorlab._runtime.samples import Sample, samples
from tensorlab._targets import TARGETS, choose_target

_HELD_OUT = 4
"""With gptq, one sample in this many measures, and the others teach."""


@dataclass(frozen=True)
class SensitivityJob:
    original: Graph
    graph: Graph
    """The model with float32 weights, under the same keys."""
    weights: list[Key]
    """Those that a run of the data reaches."""
    samples: list[Sample]
    metric: Metric
    target: TargetName
    activations: str | None
    signature: str | None
    trial_samples: int | None
    executor: Executor | None
    given_ranges: object = None
    """The user's own, which win over calibrated ones."""

    @property
    def is_integer(self) -> bool:
        return self.activations not in (None, "dynamic")

    @cached_property
    def ranges(self) -> pd.DataFrame:
        method, signature = TARGETS[self.target].calibration, self.signature
        table = calibrate(
            self.graph, self.samples, method, signature=signature, executor=self.executor
        )
        given = {} if self.given_ranges is None else read_ranges(self.graph, self.given_ranges)
        for (number, index), ends in given.items():
            table.loc[(table["subgraph"] == number) & (table["id"] == index), ["min", "max"]] = (
                ends[:2]
            )
        return table

    def schemes(self, asked: object) -> list[Scheme]:
        """The schemes that the user listed, or else the target's usual ones."""
        if asked is None:
            usual = TARGETS[self.target].usual_schemes
            asked = usual.get(self.activations, usual[None])
        listed = [asked] if isinstance(asked, str | Scheme) else asked
        if not isinstance(listed, Iterable):
            raise ArgumentTypeError(f"schemes is a list such as ['int4', 'int8'], not {asked!r}")
        found = list(dict.fromkeys(map(Scheme.parse, listed)))
        if not found and not self.is_integer:
            raise ArgumentError("schemes is empty: list some, such as ['int4', 'int8']")
        return found

    def split(self, has_gptq: bool) -> tuple[list[Sample], list[Sample]]:
        """The samples that trials are measured on, evenly spread, and those for gptq.

        They are kept apart because gptq can cancel nearly all error on the data that it has seen.
        """
        total = len(self.samples)
        count = min(self.trial_samples or (held_out_count(total) if has_gptq else total), total)
        if has_gptq and count == total:
            raise ArgumentError(
                "measuring gptq needs samples to learn from besides the "
                f"{count} that it is measured on: pass more data, or a smaller trial_samples"
            )
        chosen = {total * n // count for n in range(count)}
        rest = [sample for at, sample in enumerate(self.samples) if at not in chosen]
        return [self.samples[at] for at in sorted(chosen)], rest


def held_out_count(total: int) -> int:
    """How many samples are kept from gptq, to measure on."""
    return -(-total // _HELD_OUT)


def prepare_job(
    graph: Graph,
    data: object,
    *,
    metric: object = "sqnr",
    activations: object = None,
    target: object = None,
    signature: str | None = None,
    trial_samples: object = None,
    executor: Executor | None = None,
    ranges: object = None,
) -> SensitivityJob:
    chosen = TARGETS[choose_target(target, graph.target)]
    if isinstance(activations, bool):
        activations = next(iter(chosen.weights)) if activations else None
    kind = None if activations is None else check_choice("activations", activations, ACTIVATIONS)
    if ranges is not None and kind in (None, "dynamic"):
        raise ArgumentError(
            'ranges would change nothing, as only weights are tried: add activations="int8" '
            '(or "uint8", "int16")'
        )
    entry = entry_of(graph, signature)
    others = {each.subgraph for each in graph.signatures} - {entry.subgraph}
    unmarked = with_trained_weights(graph)[0]
    weights = quantizable(unmarked)
    reached = [key for key in weights if key[0] not in others]
    if not reached and kind in (None, "dynamic"):
        raise UnsupportedError(
            f"{graph.name} has no weight that a float layer reads: start from the float model"
        )
    if len(reached) < len(weights):
        warn(
            f"{len(weights) - len(reached)} weights of {graph.name} belong to other signatures "
            "and are not measured: pick one with signature="
        )
    held = list(samples(graph, data, signature))
    return SensitivityJob(
        graph,
        _with_float_weights(unmarked, reached, chosen.name),
        reached,
        held,
        metric_for(graph, entry.outputs, metric).without_state(entry, held[0]),
        chosen.name,
        kind,
        signature,
        None if trial_samples is None else positive("trial_samples", trial_samples),
        executor,
        ranges,
    )


def positive(argument: str, value: object) -> int:
    """A count, which may be written as 92e6."""
    if not isinstance(value, Integral | float) or isinstance(value, bool):
        raise ArgumentTypeError(f"{argument} is a whole number, not {value!r}")
    if not 1 <= float(value) < float("inf"):
        raise ArgumentError(f"{argument} must be at least 1 and finite, not {value!r}")
    return int(value)


def _with_float_weights(graph: Graph, weights: list[Key], target: TargetName) -> Graph:
    stored = [key for key in weights if graph.tensor(key).dtype != FLOAT32]
    if not stored:
        return graph
    warn(
        f"{len(stored)} weights of {graph.name} are compressed already: their present values "
        "are the reference. Use the float model if you have it"
    )
    return quantize_weights(graph, dict.fromkeys(stored, Scheme("float32")), target=target)[0]
