"""How far a model's outputs are from the float model's, as a score and as a loss that adds up."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from tensorlab._analysis.judged import judged_outputs, origin
from tensorlab._analysis.rankings import RankedTensor, in_matching_order, ranked_outputs
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, ArgumentTypeError, check_choice
from tensorlab._core.graph import Graph, Key
from tensorlab._ops.entry import Entry
from tensorlab._runtime.frames import state_positions
from tensorlab._runtime.loop import feed
from tensorlab._runtime.samples import Sample
from tensorlab._runtime.session import Session

Outputs = Sequence[TensorData]

_OTHER_COLUMNS = {
    "subgraph", "id", "name", "kind", "scheme", "nbytes", "note", "chosen", "sqnr", "operator",
}  # fmt: skip
_LEAST_PROBABILITY = 1e-12


class OutputScore(NamedTuple):
    sqnr: float
    value: float
    """The metric's own number, which for the metric `sqnr` is the same again."""


def noise_of(sqnr: float) -> float:
    """Noise as a share of the signal. Unlike decibels, that of independent errors adds up."""
    return float(10 ** min(-sqnr / 10, 300))


def sqnr_of(noise: float) -> float:
    return -10 * math.log10(noise) if noise else math.inf


def mean_sqnr(sums: Array) -> float:
    """From a row of signal and noise for each output."""
    ratios = [noise and (noise / signal if signal else math.inf) for signal, noise in sums.tolist()]
    return sqnr_of(sum(ratios) / len(ratios))


class Metric(NamedTuple):
    """SQNR, which is always measured, and perhaps a number to average over the samples."""

    name: str
    judged: tuple[int, ...]
    """The positions of the outputs that hold real values, and not indices or text."""
    ranked: Mapping[int, RankedTensor]
    of_sample: Callable[[Outputs, Outputs], float] | None = None
    is_users: bool = False

    def without_state(self, entry: Entry, sample: Sample) -> Self:
        """A stream's state counts by its effect on later frames, unless there is nothing else."""
        state = {given for _, given in state_positions(entry, sample)}
        others = tuple(at for at in self.judged if at not in state)
        return self._replace(judged=others or self.judged)


class Scorer:
    """The reducer for a metric. It takes the outputs of the reference and then of the model."""

    def __init__(self, metric: Metric) -> None:
        self._metric, self._total, self._count = metric, 0.0, 0
        self._energies = np.zeros((len(metric.judged), 2))

    def add(self, sides: Sequence[Outputs]) -> None:
        wanted, got = sides[0], sides[-1]
        rows = in_matching_order(self._metric.ranked, wanted, got)
        self._energies += [energies(wanted[i].real(), rows[i].real()) for i in self._metric.judged]
        self._total += self._metric.of_sample(wanted, got) if self._metric.of_sample else 0.0
        self._count += 1

    def empty(self) -> Self:
        return type(self)(self._metric)

    def merge(self, later: Self) -> None:
        self._energies += later._energies
        self._total += later._total
        self._count += later._count

    @property
    def score(self) -> OutputScore:
        """Every output counts the same."""
        sqnr = mean_sqnr(self._energies)
        return OutputScore(sqnr, sqnr if self._metric.name == "sqnr" else self._total / self._count)


def score_sessions(
    metric: Metric, sessions: Sequence[Session], samples: Iterable[Sample]
) -> OutputScore:
    """The score of the last session's outputs, with the first as the reference."""

    def run(sample: Sample) -> list[Outputs]:
        return [list(map(session(sample).__getitem__, session.outputs)) for session in sessions]

    return feed(run, samples, Scorer(metric)).score


class LossScale(NamedTuple):
    """Between a metric's values and losses, which are 0 at best and add up over tensors."""

    perfect: float
    """The value for the float model itself. An infinite one marks a metric in decibels."""
    sign: float = 1.0
    """1 if errors raise the value, -1 if they lower it."""

    def loss(self, value: float) -> float:
        if math.isnan(value):
            return math.inf
        if math.isinf(self.perfect):
            return noise_of(-self.sign * value)
        return max(self.sign * (value - self.perfect), 0.0)

    def value(self, loss: float) -> float:
        if math.isinf(self.perfect):
            return -self.sign * sqnr_of(loss)
        return self.perfect + self.sign * loss

    @classmethod
    def of(cls, perfect: float, values: Iterable[float]) -> "LossScale":
        """Worse is the way that quantizing moves the value on the whole."""
        if math.isinf(perfect):
            return cls(perfect, -math.copysign(1, perfect))
        drift = sum(value - perfect for value in values if math.isfinite(value))
        return cls(perfect, math.copysign(1, drift))


def metric_for(graph: Graph, outputs: list[Key], metric: object) -> Metric:
    keys, ranked = judged_outputs(graph, outputs), ranked_outputs(graph, outputs)
    judged = tuple(at for at, key in enumerate(outputs) if key in keys)
    if callable(metric):
        name = getattr(metric, "__name__", "")
        name = name if name.isidentifier() and name not in _OTHER_COLUMNS else "metric"
        return Metric(name, judged, ranked, partial(users_value, name, metric), is_users=True)
    if check_choice("metric", metric, ("sqnr", "kl")) == "sqnr":
        return Metric("sqnr", judged, ranked)
    judged = tuple(at for at in judged if graph.tensor(outputs[at]).shape[-1:] != (1,))
    if not judged:
        raise ArgumentError(
            f"kl needs logits along an output's last axis, and {graph.name} has one value there: "
            "use sqnr, or a function of your own"
        )
    are_probabilities = {at: origin(graph, outputs[at])[0] == "SOFTMAX" for at in judged}
    return Metric("kl", judged, ranked, partial(_mean_kl, are_probabilities))


def _mean_kl(are_probabilities: dict[int, bool], wanted: Outputs, got: Outputs) -> float:
    each = [_kl(wanted[at].real(), got[at].real(), flag) for at, flag in are_probabilities.items()]
    return sum(each) / len(each)


def users_value(name: str, function: Callable[..., Any], wanted: Outputs, got: Outputs) -> float:
    result = function(_as_arrays(wanted), _as_arrays(got))
    try:
        return float(np.asarray(result).item())
    except (TypeError, ValueError):
        raise ArgumentTypeError(
            f"the metric {name!r} must return one number for a sample's "
            f"(reference, output), not {repr(result)[:80]}"
        ) from None


def _as_arrays(outputs: Outputs) -> Array | list[Array]:
    """Copies, which the user's function is free to change."""
    arrays = [np.array(data.real() if data.quantization else data.stored()) for data in outputs]
    return arrays[0] if len(arrays) == 1 else arrays


def energies(wanted: Array, got: Array) -> tuple[float, float]:
    """Signal and noise, where the reference is finite. A new NaN or shape is infinite noise."""
    if wanted.shape != got.shape:
        return 0.0, math.inf
    if not (finite := np.isfinite(wanted)).all():
        wanted, got = wanted[finite], got[finite]
    with np.errstate(all="ignore"):
        signal, noise = (np.square(part, dtype=float).sum() for part in (wanted, got - wanted))
    return float(signal), math.inf if math.isnan(noise) else float(noise)


def _kl(wanted: Array, got: Array, are_probabilities: bool) -> float:
    """The mean over all rows of the divergence of `got` from `wanted`, in nats."""
    if wanted.shape != got.shape:
        return math.inf
    with np.errstate(all="ignore"):
        log_p, log_q = (_log_softmax(side, are_probabilities) for side in (wanted, got))
        p = np.exp(log_p)
        mean = float(np.sum(p * (log_p - log_q), axis=-1, where=p > 0).mean())
    return math.inf if math.isnan(mean) else max(mean, 0.0)


def _log_softmax(values: Array, are_probabilities: bool) -> Array:
    logits: Array = np.array(values, np.float64, ndmin=1)
    if are_probabilities:
        logits = np.log(np.maximum(logits, _LEAST_PROBABILITY))
    logits -= logits.max(-1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(-1, keepdims=True))
    return logits
