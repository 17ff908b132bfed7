"""Why the grid of an activation does harm. The first cause that the evidence bears out is given."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from tensorlab._analysis.diagnose.fixes import NOTHING, Fixes
from tensorlab._analysis.diagnose.observations import Observation
from tensorlab._analysis.diagnose.sources import Source, data_inputs, ends_of
from tensorlab._analysis.diagnose.twin import Twin
from tensorlab._analysis.diagnose.wording import Cause, Explanation, count, number, percent, span
from tensorlab._analysis.lint.heuristics import FEWEST_BRANCH_STEPS
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Key, Operator
from tensorlab._formats.constants import load
from tensorlab._ops.operators import rule_of
from tensorlab._passes.integer.finite_masks import HUGE

_SINGULAR = ("RSQRT", "SQRT", "LOG", "DIV", "POW")
"""Near zero, these turn a small error into a large one."""
_SQUARES = (("SQUARED_DIFFERENCE", 2), ("SQUARE", 1), ("MUL", 1))
"""Types, with the number of different inputs."""
_MOSTLY = 0.99
_ENOUGH_ROWS = 8
_ENOUGH_VALUES = 200


def keys_to_observe(twin: Twin, source: Source) -> list[Key]:
    """The tensors that are rounded, the branches that are joined, and what is left of a sum."""
    return list(dict.fromkeys([source.key, *source.grids, *_branches(twin, source)]))


def _branches(twin: Twin, source: Source) -> list[Key]:
    makers = filter(None, map(twin.maker, [*source.grids, *source.copies]))
    joined = (i for op in makers if op.type in ("CONCATENATION", "PACK") for i in data_inputs(op))
    keys = ((source.key[0], index) for index in joined)
    return [key for key in keys if not twin.model.tensor(key).is_constant]


class Suspect:
    """A source's grid beside the values that it has to hold."""

    def __init__(
        self, twin: Twin, source: Source, observed: Mapping[Key, Observation], is_harmful: bool
    ) -> None:
        self.twin, self.source, self.observed, self.fixes = twin, source, observed, Fixes(twin)
        self.key, self.own, self.is_harmful = source.key, observed[source.key], is_harmful
        self.grid = source.grids.get(source.key) or next(iter(source.grids.values()))
        self.ends, self.step = ends_of(self.grid), self.grid.scale
        self.total = 2**self.grid.dtype.bits
        self.maker = twin.maker(twin.root(self.key))

    def levels(self, ends: tuple[float, float]) -> int:
        """How many of the grid's values those in a range are rounded to."""
        low, high = np.round(np.clip(ends, *self.ends) / self.step)
        return int(high - low) + 1

    def of_total(self, ends: tuple[float, float]) -> str:
        return f"{self.levels(ends):,} of its {self.total:,} levels"

    def needed(self, ends: tuple[float, float]) -> float:
        """The part of the grid that one calibrated on this range would cover."""
        low, high = min(ends[0], 0), max(ends[1], 0)
        width = 2 * max(-low, high) if self.grid.dtype.bits > 8 else high - low
        return width / (self.ends[1] - self.ends[0])

    @cached_property
    def errors(self) -> Array:
        rounded = np.clip(np.round(self.own.rows / self.step) * self.step, *self.ends)
        return np.asarray(rounded.clip(*self.own.window) - self.own.rows)

    @cached_property
    def readers(self) -> list[Operator]:
        """Those that do more with the values than hand them on."""
        return self.twin.readers([*self.source.grids, *self.source.copies])

    @property
    def is_fixed(self) -> bool:
        """Whether the kernel dictates the grid."""
        maker = self.twin.maker(self.key)
        return bool(maker and self.twin.target.fixed_output(maker, self.grid.dtype))

    def explain(self, cause: Cause, message: str, fix: str, key: Key | None = None) -> Explanation:
        seen = self.observed[key or self.key]
        return Explanation(key or self.key, cause, message, fix, self.ends, (seen.low, seen.high))

    def widen(self, first: str = "") -> str:
        return self.fixes.widen(self.source, first=first)


def _lost_mask(s: Suspect) -> Explanation | None:
    if s.own.deepest_mask is None or s.ends[0] > -HUGE / 2:
        return None
    return s.explain(
        "lost-mask",
        f"It holds an attention mask of {number(s.own.deepest_mask)}, which stretches each step of "
        f"its grid to {number(s.step)}. The scores beside the mask, from "
        f"{span((s.own.low, s.own.high))}, are left {s.of_total((s.own.low, s.own.high))}.",
        "Make the mask just deep enough, about 20 below the lowest score, before converting. "
        "quantize() does that for a constant mask, and keeps any other out of the grid.",
    )


def _clipping(s: Suspect) -> Explanation | None:
    rounding_noise = s.own.count * s.step**2 / 12
    if s.own.clipping_noise <= 2 * rounding_noise or s.is_fixed:
        return None
    return s.explain(
        "clipping",
        f"Its values run from {span(s.own.seen)}, but its grid only covers {span(s.ends)}, so "
        f"{percent(s.own.clipped / s.own.count)} of them are clipped.",
        s.fixes.recalibrate(s.twin.root(s.key), s.own.seen),
    )


def _coarse_range(s: Suspect) -> Explanation | None:
    whole = (s.own.low, s.own.high)
    if s.needed(whole) > 1 / 4 or s.is_fixed or not s.own.count:
        return None
    return s.explain(
        "coarse-range",
        f"Its grid covers {span(s.ends)}, but its values only run from {span(whole)}, so they "
        f"use {s.of_total(whole)}.",
        s.fixes.recalibrate(s.twin.root(s.key), s.own.seen),
    )


def _lost_epsilon(s: Suspect) -> Explanation | None:
    """The small term that keeps a logarithm or a division finite."""
    singular = [op for op in s.readers if op.type in _SINGULAR]
    makers = filter(None, map(s.twin.maker, s.source.grids))
    terms = [(s.key[0], i) for op in makers if op.type in ("ADD", "MAXIMUM") for i in op.inputs]
    constants = [key for key in terms if s.twin.graph.tensor(key).is_constant]
    sizes = [float(np.abs(load(s.twin.graph, key).real()).max(initial=0)) for key in constants]
    zeros = float(np.mean(np.abs(s.own.rows) < s.step / 2))
    if not (singular and sizes and 0 < min(sizes) < s.step / 2 and zeros):
        return None
    return s.explain(
        "lost-epsilon",
        f"The epsilon of {number(min(sizes))} that keeps its {singular[0].type} away from zero is "
        f"lost in a grid whose step is {number(s.step)}, and {percent(zeros)} of its values, "
        f"which reach {number(s.own.high)}, are rounded to zero.",
        s.fixes.widen(s.source, finest=float(np.quantile(np.abs(s.own.rows), 0.01))),
    )


def _starved_branch(s: Suspect) -> Explanation | None:
    spans = {key: s.observed[key].seen for key in _branches(s.twin, s.source)}
    varied = {key: ends for key, ends in spans.items() if ends[0] < ends[1]}
    key = min(varied, key=lambda key: s.levels(varied[key]), default=None)
    if key is None or s.levels(varied[key]) > FEWEST_BRANCH_STEPS * s.total // 256:
        return None
    is_output = any(each in s.twin.entry.outputs for each in s.twin.forms(s.key))
    apart = "Give the branches as separate outputs" if is_output else "Join the branches later"
    return s.explain(
        "starved-branch",
        f"Its values run from {span(varied[key])}, but it is joined with far larger ones in "
        f"{s.twin.title(s.key)}. Their common grid covers {span(s.ends)}, which leaves it "
        f"{s.levels(varied[key]):,} of {s.total:,} levels.",
        s.widen(f"{apart}, or scale them to similar ranges before the join."),
        key,
    )


def _unused_range(s: Suspect) -> Explanation | None:
    if s.needed(s.own.seen) > (0.7 if s.is_harmful else 1 / 4) or s.is_fixed:
        return None
    if s.needed(s.own.seen) > 0.8 * s.needed((s.own.low, s.own.high)):
        return None
    low, high = s.own.window
    ignored = [f"below {number(low)}"] * (low > s.own.low) + [f"above {number(high)}"] * (
        high < s.own.high
    )
    readers = " and ".join(dict.fromkeys(op.type for op in s.readers))
    pinned = s.fixes.pin(s.twin.root(s.key), s.own.seen)
    return s.explain(
        "unused-range",
        f"Its grid covers {span(s.ends)}, but values {' or '.join(ignored)} make no difference to "
        f"the {readers} after it. Those that do, from {span(s.own.seen)}, get "
        f"{s.of_total(s.own.seen)}.",
        f"Cut the range to what is read: {pinned}." if pinned else s.fixes.optimize("cuts ranges"),
    )


def _inherited_range(s: Suspect) -> Explanation | None:
    """A pool must keep its input's grid, although averages are far smaller."""
    for key in s.source.grids:
        maker, seen = s.twin.maker(key), s.observed[key].seen
        if maker and maker.type == "AVERAGE_POOL_2D" and s.needed(seen) < 1 / 4:
            is_global = s.twin.model.tensor(key).shape[1:3] == (1, 1)
            as_mean = s.fixes.optimize("turns such a pool into a MEAN with a grid of its own")
            return s.explain(
                "coarse-range",
                f"AVERAGE_POOL_2D has to keep its input's grid, which covers {span(s.ends)}. The "
                f"averages only run from {span(seen)}, so they use {s.of_total(seen)}.",
                s.widen(as_mean if is_global else ""),
                key,
            )
    return None


def _squares(s: Suspect) -> Explanation | None:
    """The terms of a variance, whose range is the square of another tensor's."""
    op, zeros = s.maker, float(np.mean(np.abs(s.own.rows) < s.step / 2))
    is_square = op and (op.type, len(set(op.inputs))) in _SQUARES
    if not is_square or zeros < 1 / 2:
        return None
    return s.explain(
        "coarse-range",
        f"It holds squares, of which the largest is {number(s.own.high)}. That makes each step "
        f"{number(s.step)}, so {percent(zeros)} of its values are rounded to zero, and their sum "
        "comes out too small.",
        s.widen(s.fixes.optimize("rewrites norms so that no squares are stored")),
    )


def _uneven_channels(s: Suspect) -> Explanation | None:
    rows = s.own.rows
    if len(rows) < _ENOUGH_ROWS or s.is_fixed:
        return None
    widths = rows.max(0) - rows.min(0)
    live = widths[widths > 0]
    if len(live) < 2 or (typical := float(np.quantile(live, 0.5, method="lower"))) > live.max() / 5:
        return None
    return s.explain(
        "uneven-channels",
        f"Its {count(len(widths), 'channel')} share one grid. Channel {widths.argmax()} spans "
        f"{number(live.max())}, but half of them span at most {number(typical)}, which is "
        f"{int(typical / s.step) + 1:,} of its {s.total:,} levels.",
        s.widen(s.fixes.optimize("evens out channels where the layers around them allow")),
    )


def _outliers(s: Suspect) -> Explanation | None:
    values = s.own.rows[s.own.rows != 0]
    if values.size < _ENOUGH_VALUES or s.is_fixed:
        return None
    low, high = np.quantile(values, [(1 - _MOSTLY) / 2, (1 + _MOSTLY) / 2]).tolist()
    if s.needed((low, high)) > 1 / 4:
        return None
    return s.explain(
        "coarse-range",
        f"A few large values stretch its grid to {span(s.ends)}. {_MOSTLY:.0%} of its values lie "
        f"between {number(low)} and {number(high)}, where they have {s.of_total((low, high))}.",
        s.widen(s.fixes.optimize("searches for ranges that give up rare values")),
    )


def _shifted_mean(s: Suspect) -> Explanation | None:
    """Errors that a layer behind it would average out, if they did not all point one way."""
    shifts, noise = s.errors.mean(0), float(np.square(s.errors).mean())
    if len(s.errors) < 4 * _ENOUGH_ROWS or np.square(shifts).mean() <= noise / 2:
        return None
    worst = int(np.abs(shifts).argmax())
    return s.explain(
        "shifted-mean",
        f"Its values vary little compared with its step of {number(s.step)}, so each channel is "
        f"mostly rounded the same way. The mean of channel {worst} moves by "
        f"{number(shifts[worst])}, and such shifts are "
        f"{percent(float(np.square(shifts).mean()) / noise)} of its error.",
        s.widen(s.fixes.optimize("corrects the biases behind it")),
    )


def _rounding(s: Suspect) -> Explanation:
    signal, noise = (float(np.square(each).sum()) for each in (s.own.rows, s.errors))
    local = f", which leaves it {10 * np.log10(signal / noise):.0f} dB" if signal and noise else ""
    facts = f"Its values, from {span(s.own.seen)}, are rounded in steps of {number(s.step)}{local}."
    if s.is_fixed and s.maker:
        facts += f" {s.maker.type} allows no other grid."
    if not s.is_harmful:
        return s.explain("rounding", facts, NOTHING)
    singular = next((op for op in s.readers if op.type in _SINGULAR), None)
    why = f"the {singular.type} after it magnifies errors in small values" if singular else ""
    why = why or "the output is sensitive to it"
    is_sum = s.maker and not rule_of(s.maker).copies
    fits = "The range suits them, but " if is_sum and not s.is_fixed else "But "
    message = f"{facts} {fits}{why}, and {s.grid.dtype.bits} bits are too few."
    return s.explain("too-few-bits", message, s.widen())


_Test = Callable[[Suspect], Explanation | None]
_FAULTS: list[_Test] = [
    _lost_mask, _clipping, _coarse_range, _lost_epsilon, _starved_branch, _unused_range,
]  # fmt: skip
_WEAKNESSES: list[_Test] = [_inherited_range, _squares, _uneven_channels, _outliers, _shifted_mean]
"""Most tensors show one of these a little, so they only count where there is harm to explain."""


def explain_activation(suspect: Suspect) -> Explanation:
    tests = _FAULTS + _WEAKNESSES * suspect.is_harmful
    return next(filter(None, (test(suspect) for test in tests)), None) or _rounding(suspect)
