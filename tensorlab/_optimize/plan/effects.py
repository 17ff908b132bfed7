"""From measured effects to the options of the knapsack: what each costs, and what it loses."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import pandas as pd

from tensorlab._analysis.gptq import TensorScheme
from tensorlab._analysis.sensitivity import perfect_value
from tensorlab._analysis.sensitivity.job import SensitivityJob
from tensorlab._analysis.sensitivity.metrics import LossScale, noise_of
from tensorlab._analysis.tables import printable
from tensorlab._compute.progress import track
from tensorlab._core.dtypes import DTYPES, FLOAT32, Format
from tensorlab._core.errors import (
    ArgumentError,
    ArgumentTypeError,
    TensorlabError,
    UnsupportedError,
    collecting_warnings,
    warn,
)
from tensorlab._core.graph import Graph, Key
from tensorlab._core.keys import mention, resolve
from tensorlab._core.schemes import Scheme, family_of, stored_type
from tensorlab._formats.plans import Point
from tensorlab._numerics.gptq import is_compensated
from tensorlab._ops.operators import rule_of
from tensorlab._optimize.options import QuantizeOptions
from tensorlab._optimize.pipeline import run_pipeline
from tensorlab._optimize.plan.sizes import bytes_in_file, quickest
from tensorlab._passes.constants import Constant
from tensorlab._passes.weights import quantizable
from tensorlab._targets import TARGETS
from tensorlab._targets.encodings import can_be_decoded

FLOAT = Scheme("float32")
_RANKS = 1024


class SchemeOption(NamedTuple):
    scheme: Scheme
    cost: int
    loss: float
    noise: float


class TiedWeights(NamedTuple):
    """Tensors on one buffer, which take one scheme: giving them two would store it twice."""

    keys: list[Key]
    options: list[SchemeOption]


def runnable(job: SensitivityJob, schemes: Iterable[Scheme], format: Format) -> list[Scheme]:
    """The schemes that the target can run from a file. The user is told of the others."""
    verdicts = {scheme: _obstacle(job, scheme, format) for scheme in schemes}
    refusals = "; ".join(obstacle for obstacle in verdicts.values() if obstacle)
    if all(verdicts.values()):
        usual = ", ".join(map(str, job.schemes(None)))
        raise UnsupportedError(f"no scheme is left to plan with: {refusals}. Try {usual}")
    if refusals:
        warn(f"the plan leaves some schemes out: {refusals}")
    return [scheme for scheme, obstacle in verdicts.items() if not obstacle]


def _obstacle(job: SensitivityJob, scheme: Scheme, format: Format) -> str | None:
    if scheme == FLOAT:
        return None
    if job.is_integer:
        try:
            TARGETS[job.target].weight_scheme(DTYPES[_activations_with(job, scheme)], scheme)
        except UnsupportedError as error:
            return str(error)
        return None
    dtype = stored_type(scheme)
    block_types = TARGETS[job.target].block_types or ()
    runs = dtype.name in block_types if family_of(scheme) == "ggml" else can_be_decoded(dtype)
    if not runs or dtype.code(format) is None:
        return f"target {job.target!r} cannot run {scheme} from a {format} file"
    return None


def _activations_with(job: SensitivityJob, scheme: Scheme) -> str:
    """In ONE a layer's activations have the type of its weights, so choosing one chooses both."""
    target, default = TARGETS[job.target], str(job.activations)
    follows = scheme.dtype in target.weights and not target.takes(DTYPES[default], scheme.dtype)
    return scheme.dtype if follows else default


class Effects:
    """What each tensor does alone, and the options that follow from it."""

    def __init__(self, job: SensitivityJob, rows: Iterable[tuple[TensorScheme, Point]]) -> None:
        self._job = job
        self.weights: dict[TensorScheme, Point] = {}
        self._activations: dict[Key, Point] = {}
        self._uniform = cache(partial(_uniformly, job))
        for choice, point in rows:
            if job.graph.tensor(choice.key).is_constant:
                self.weights[choice] = point
            elif job.is_integer and self._uniform(None).tensor(choice.key).dtype != FLOAT32:
                self._activations[choice.key] = point
        self.has_gptq = any(is_compensated(choice.scheme) for choice in self.weights)
        perfect = perfect_value(job, self.has_gptq)
        self.scale = LossScale.of(perfect, (point.value for point in self.weights.values()))

    def of(self, choice: TensorScheme) -> Point:
        """What one tensor costs and does; NaN for one that was not measured."""
        nbytes = self._job.graph.tensor(choice.key).nbytes
        if choice.scheme == FLOAT:
            return Point(nbytes, math.inf, self.scale.perfect)
        return self.weights.get(choice, Point(0, math.nan, math.nan))

    def groups(self, schemes: list[Scheme], format: Format) -> list[TiedWeights]:
        graph = self._job.graph
        measured: dict[Key, list[Scheme]] = {}
        for key, scheme in sorted(self.weights, key=lambda c: (c.key, str(c.scheme))):
            is_possible = scheme in schemes and self._is_obeyed(key, scheme)
            measured.setdefault(key, []).extend([scheme] if is_possible else [])
        twins: dict[object, list[Key]] = {}
        for key in quantizable(graph):
            twins.setdefault((graph.tensor(key).data, graph.tensor(key).shape), []).append(key)
        wanted = [keys for keys in twins.values() if any(key in measured for key in keys)]
        return [self._group(keys, measured, format) for keys in track(wanted, "Sizing options")]

    def floor(self, groups: list[TiedWeights]) -> tuple[float, float]:
        """The loss and noise of the activations that no choice of weights changes."""
        graph = self._job.graph
        chosen = {
            out for group in groups for key in group.keys for out in Constant(graph, key).outputs
        }

        def is_rounded_anew(key: Key) -> bool:
            subgraph = graph.subgraphs[key[0]]
            at = subgraph.producers.get(key[1])
            return at is None or not rule_of(subgraph.operators[at]).copies

        keys = filter(is_rounded_anew, sorted(self._activations.keys() - chosen))
        return self._total(self._activations[key] for key in keys)

    def _is_obeyed(self, key: Key, scheme: Scheme) -> bool:
        """A layer with no integer kernel for a scheme gets another, or stays float."""
        if not self._job.is_integer or scheme == FLOAT:
            return True
        return self._uniform(quickest(scheme)).tensor(key).dtype == stored_type(scheme)

    def _group(
        self, keys: list[Key], measured: Mapping[Key, list[Scheme]], format: Format
    ) -> TiedWeights:
        job, seen = self._job, [key for key in keys if key in measured]
        shared = [s for s in measured[seen[0]] if all(s in measured[key] for key in seen)]
        if FLOAT not in shared and not (job.is_integer and shared):
            shared.append(FLOAT)
        options, structures = [], sorted(set(map(quickest, shared)), key=str)
        for scheme in shared:
            points = [self.of(TensorScheme(key, scheme)) for key in seen]
            if job.is_integer:
                points += self._outputs_rounded(seen, scheme)
            # Ties in size go by the scheme, so that the smallest plan is known before measuring.
            rank = structures.index(quickest(scheme))
            cost = bytes_in_file(job, keys, scheme, format) * _RANKS + rank
            options.append(SchemeOption(scheme, cost, *self._total(points)))
        return TiedWeights(keys, options)

    def _outputs_rounded(self, keys: list[Key], scheme: Scheme) -> list[Point]:
        """The effects of these layers' outputs, at the width that goes with the scheme."""
        if scheme == FLOAT:
            return []
        job = self._job
        bits = DTYPES[_activations_with(job, scheme)].bits - DTYPES[str(job.activations)].bits
        share = 4.0**-bits  # each bit halves the step
        outputs = (out for key in keys for out in Constant(job.graph, key).outputs)
        return [
            point._replace(
                sqnr=point.sqnr - 10 * math.log10(share),
                value=self.scale.value(self.scale.loss(point.value) * share),
            )
            for point in map(self._activations.get, outputs)
            if point
        ]

    def _total(self, points: Iterable[Point]) -> tuple[float, float]:
        pairs = [(self.scale.loss(point.value), noise_of(point.sqnr)) for point in points]
        return sum(loss for loss, _ in pairs), sum(noise for _, noise in pairs)


def _uniformly(job: SensitivityJob, scheme: Scheme | None) -> Graph:
    """The full-integer model with one scheme for all weights, by default the target's."""
    activations = job.activations if scheme is None else _activations_with(job, scheme)
    options = QuantizeOptions(scheme, activations, ranges=job.ranges, target=job.target)
    with collecting_warnings():
        return run_pipeline(job.graph, options)[0]


def rows_of(job: SensitivityJob, frame: object) -> Iterable[tuple[TensorScheme, Point]]:
    """A sensitivity table, checked against the model."""
    if not isinstance(frame, pd.DataFrame):
        raise ArgumentTypeError(
            f"sensitivity is the table from sensitivity(), not {type(frame).__name__}"
        )
    columns = ["subgraph", "id", "name", "scheme", "nbytes", "sqnr", job.metric.name]
    if job.metric.name not in frame:  # the titles of a file are read in lower case
        frame = frame.rename(columns={job.metric.name.lower(): job.metric.name})
    if missing := [column for column in columns if column not in frame]:
        raise ArgumentError(
            f"the sensitivity table has no column {missing[0]!r}: "
            "pass the metric that it was measured with"
        )
    found: dict[TensorScheme, Point] = {}
    for row, cells in enumerate(frame[columns].to_numpy(object), 1):
        try:
            choice, point = _row(job, dict(zip(columns, cells, strict=True)))
            if found.setdefault(choice, point) != point:
                raise ArgumentError("an earlier row has other figures for its scheme: keep one")
        except TensorlabError as error:
            place = f"the sensitivity table, row {row} ({cells[2]!r})"
            raise type(error)(f"{place}: {error}") from None
    return found.items()


def _row(job: SensitivityJob, cells: Mapping[str, Any]) -> tuple[TensorScheme, Point]:
    def number(column: str) -> float:
        with suppress(TypeError, ValueError):
            value = float(cells[column])
            if not math.isnan(value) or column == job.metric.name != "sqnr":  # others can give NaN
                return value
        problem = "is empty" if pd.isna(cells[column]) else f"is {cells[column]!r}, not a number"
        raise ArgumentError(f"its {column} {problem}: mend it, or delete the row")

    def count(column: str) -> int:
        if not (value := number(column)).is_integer() or not 0 <= value < 2**53:
            raise ArgumentError(f"its {column} is {cells[column]!r}, not a whole number from 0 up")
        return int(value)

    key = resolve(job.graph, (count("subgraph"), count("id")))
    name = "" if pd.isna(cells["name"]) else str(cells["name"])
    if printable(job.graph.tensor(key).name) not in (name, name.strip()):
        raise ArgumentError(
            f"here that is {mention(job.graph, key)}, so the table was made for another model: "
            "measure this one"
        )
    point = Point(count("nbytes"), number("sqnr"), number(job.metric.name))
    return TensorScheme(key, Scheme.parse(cells["scheme"])), point
