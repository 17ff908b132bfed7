"""Why a weight, a bias or another constant does harm. The first cause that fits is given."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import numpy as np

from tensorlab._analysis.diagnose.fixes import NOTHING, Fixes
from tensorlab._analysis.diagnose.observations import Observation
from tensorlab._analysis.diagnose.sources import Source
from tensorlab._analysis.diagnose.twin import Twin
from tensorlab._analysis.diagnose.wording import Cause, Explanation, count, number, percent, span
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Key, Operator
from tensorlab._core.quantization import parameters_at
from tensorlab._core.storage import Box, boxes
from tensorlab._formats.constants import load
from tensorlab._ops.inference import role_of
from tensorlab._ops.operators import rule_of
from tensorlab._passes.integer.finite_masks import HUGE

_AGAIN = (
    "Check that both files come from the same checkpoint, and quantize the reference again. "
    "If it was changed on purpose, compare with the float model that has the change."
)
_AT_LIMIT = 1 - 1e-6


def layer_input(twin: Twin, key: Key) -> Key | None:
    """What a weight is multiplied with, if that can be observed."""
    for op in twin.readers([key]) if key[0] == twin.entry.subgraph else []:
        if (affine := rule_of(op).affine) and role_of(twin.model, key) == "weight":
            source = key[0], op.inputs[affine[0]]
            return None if twin.graph.tensor(source).is_constant else source
    return None


class ChangedConstant:
    """The model's values of a constant beside the reference's. Both are read a piece at a time."""

    def __init__(
        self, twin: Twin, source: Source, observed: Mapping[Key, Observation], is_harmful: bool
    ) -> None:
        self.twin, self.key, self.fixes, self.is_harmful = twin, source.key, Fixes(twin), is_harmful
        self.own, self.exact = source.weights[source.key], twin.exact[source.key]
        self.is_bias = role_of(twin.model, self.key) == "bias"
        self.layer: Operator | None = next(iter(twin.readers([self.key])), None)
        self.input = observed.get(layer_input(twin, self.key) or self.key)
        self.bits, self.grid = self.own.dtype.bits, self.own.quantization
        self.has_codes = self.grid is not None and self.own.dtype.kind == "int"
        sums = np.sum([self._sums(box) for box in boxes(self.own.shape)], axis=0)
        self.signal, self.noise, self.unexplained, self.allowed, self.cut_off, self.clipped = sums
        ends = np.array([(x.min(), x.max()) for x in map(self.exact.real, boxes(self.own.shape))])
        self.range = float(ends[:, 0].min()), float(ends[:, 1].max())

    def _sums(self, box: Box) -> list[float]:
        with np.errstate(all="ignore"):
            own, exact = (
                np.nan_to_num(each.real(box, np.float64)) for each in (self.own, self.exact)
            )
            held, step = exact, np.abs(exact) * 2.0 ** -(self.bits // 2)
            if self.grid is not None:
                scale, zero_point, _ = parameters_at(self.grid, box)
                step = np.broadcast_to(np.abs(scale), exact.shape)
                if self.has_codes:
                    ends = ((limit - zero_point) * np.abs(scale) for limit in self.own.dtype.limits)
                    held = np.clip(exact, *ends)
                elif self.own.dtype.numpy.kind == "f":  # the steps of small floats grow with them
                    step = np.maximum(step, np.abs(exact) / 4)
            parts = (exact, own - exact, own - held, step, exact - held)
            energies = [float(np.square(part).sum()) for part in parts]
            return [*energies, float(np.count_nonzero(np.abs(exact - held) > step))]

    @property
    def ends(self) -> tuple[float, float]:
        if self.grid is None or not self.has_codes or self.is_bias:
            return math.nan, math.nan
        scale, zero_point = np.abs(self.grid.scale), self.grid.zero_point
        low, high = ((limit - zero_point) * scale for limit in self.own.dtype.limits)
        return float(low.min()), float(high.max())

    @property
    def step(self) -> float:
        return float(np.median(np.abs(self.grid.scale))) if self.grid else math.nan

    @property
    def relative(self) -> str:
        return percent(math.sqrt(self.noise / self.signal)) if self.signal else "all"

    @cached_property
    def axis(self) -> int | None:
        """That of the output channels."""
        return self.own.channel_axis if len(self.own.shape) > 1 else None

    def pieces(self) -> Iterator[tuple[Box, Array, Array]]:
        """With the reference's values, and the errors."""
        for box in boxes(self.own.shape):
            exact = self.exact.real(box, np.float64)
            yield box, exact, self.own.real(box, np.float64) - exact

    def explain(self, cause: Cause, message: str, fix: str) -> Explanation:
        return Explanation(self.key, cause, message, fix, self.ends, self.range)

    def more_bits(self) -> str:
        if finer := self.fixes.finer_weights(self.key, self.layer, self.bits):
            return f"Give it more bits: {finer}."
        return self.fixes.optimize("rounds weights so that their errors cancel on your data")


def _lost_mask(c: ChangedConstant) -> Explanation | None:
    if c.range[0] > -HUGE or c.is_bias or c.layer is None or rule_of(c.layer).affine:
        return None
    own, hidden = c.own.real(), c.exact.real() <= -HUGE
    facts = f"It is a mask that hides places with {number(c.range[0])} in the reference"
    if not c.is_harmful:
        return c.explain(
            "rounding", f"{facts}, and with {number(own[hidden].max())} here.", NOTHING
        )
    spoilt = np.abs(own - c.exact.real())[~hidden].max(initial=0)
    effect = f"and the places that it should leave alone move by up to {number(spoilt)}"
    effect = effect if spoilt else "which does not hide them"
    return c.explain(
        "lost-mask",
        f"{facts}. Here they get {number(own[hidden].max())}, {effect}.",
        "Make the mask finite and just deep enough, about 20 below the lowest score, before "
        "converting. quantize() does that by itself.",
    )


def _lost_epsilon(c: ChangedConstant) -> Explanation | None:
    if (
        c.own.count != 1
        or c.own.real().any()
        or not c.layer
        or c.layer.type not in ("ADD", "MAXIMUM")
    ):
        return None
    kept = c.fixes.keep_float(c.key)
    return c.explain(
        "lost-epsilon",
        f"It is {number(c.range[1])} in the reference, which {c.own.dtype} rounds to zero.",
        f"Keep it in float: {kept}." if kept else "Keep it in float32, or use a larger epsilon.",
    )


def _saturated_bias(c: ChangedConstant) -> Explanation | None:
    if not (c.is_bias and c.has_codes and c.clipped):
        return None
    worst = int(np.abs(c.own.real() - c.exact.real()).argmax())
    wanted, held = c.exact.real().flat[worst], c.own.real().flat[worst]
    return c.explain(
        "overflow",
        f"{c.clipped:.0f} of its {count(c.own.count, 'value')} do not fit {c.own.dtype} at the "
        f"layer's scale. Channel {worst} should be {number(wanted)}, and is {number(held)}.",
        "Widen the weight scale of those channels until the bias fits. quantize() does that by "
        "itself, so quantize the reference again.",
    )


def _differing_bias(c: ChangedConstant) -> Explanation | None:
    if not c.is_bias or c.unexplained <= c.allowed:
        return None
    own, exact = c.own.real().ravel(), c.exact.real().ravel()
    worst, errors = int(np.abs(own - exact).argmax()), own - exact
    message = (
        f"It differs from the reference's bias by more than rounding: by "
        f"{number(errors.mean())} on average, and most in channel {worst}, which is "
        f"{number(own[worst])} in place of {number(exact[worst])}."
    )
    claimed = load(c.twin.model, c.key).quantization
    if claimed and c.grid and not np.allclose(claimed.scale, c.grid.scale, rtol=1e-3, atol=0):
        message += " Its scale is not that of the layer's sums, which is the one that kernels use."
    return c.explain("bias-differs", message, _AGAIN)


def _differing_weights(c: ChangedConstant) -> Explanation | None:
    if c.unexplained <= c.allowed:
        return None
    rounding = math.sqrt(c.allowed / 12 / c.signal) if c.signal else 0
    limit = f"Rounding to {c.own.dtype} would explain {percent(rounding)}" if c.bits < 32 else ""
    size = math.sqrt(c.noise / c.signal) if c.signal else math.inf
    amount = f"{c.relative} of their size" if size < 2 else f"{number(size)} times their size"
    message = (
        f"Its values differ from the reference's by {amount}. {limit or 'Nothing here is rounded'}."
    )
    return c.explain("weights-differ", message, _AGAIN)


def _clipping(c: ChangedConstant) -> Explanation | None:
    if c.cut_off <= c.noise / 2 or not c.clipped:
        return None
    return c.explain(
        "clipping",
        f"Its values run from {span(c.range)}, and {percent(c.clipped / c.own.count)} of them lie "
        f"beyond what their scale covers, which is at most {span(c.ends)}.",
        "Quantize it again with scales that cover its extremes, as quantize() does by default.",
    )


def _coarse_range(c: ChangedConstant) -> Explanation | None:
    if not c.has_codes or c.is_bias or not 0 < max(map(abs, c.range)) < max(map(abs, c.ends)) / 4:
        return None
    return c.explain(
        "coarse-range",
        f"Its scales cover {span(c.ends)}, but its values only run from {span(c.range)}, so "
        f"rounding changes them by {c.relative}.",
        "Quantize it again with scales that fit its values, as quantize() does by default.",
    )


def _few_bits(c: ChangedConstant) -> Explanation | None:
    if c.bits >= 8:
        return None
    message = (
        f"As {c.own.dtype} it has {2**c.bits} levels, which changes its values by {c.relative}."
    )
    return c.explain("too-few-bits", message, c.more_bits())


def _uneven_channels(c: ChangedConstant) -> Explanation | None:
    if not (c.is_harmful and c.has_codes and c.grid and c.grid.granularity == "tensor"):
        return None
    if c.axis is None or c.own.shape[c.axis] < 2:
        return None
    peaks = np.zeros(c.own.shape[c.axis])
    others = tuple(axis for axis in range(len(c.own.shape)) if axis != c.axis)
    for box, exact, _ in c.pieces():
        peaks[box[c.axis]] = np.maximum(peaks[box[c.axis]], np.abs(exact).max(others))
    quiet = float(np.quantile(peaks[peaks > 0], 0.25, method="lower")) if peaks.any() else 0
    if quiet >= peaks.max() / 5:
        return None
    evened = c.fixes.optimize("evens out channels between layers")
    per_channel = c.fixes.finer_weights(c.key, c.layer, 0)
    return c.explain(
        "uneven-channels",
        f"Its {count(len(peaks), 'channel')} share one scale. Channel {peaks.argmax()} reaches "
        f"{number(peaks.max())}, but a quarter of them stay within {number(quiet)}, which is "
        f"{count(round(quiet / c.step), 'step')} from zero.",
        f"Give each channel a scale: {per_channel}. If the device needs one scale, use "
        "optimize(data), which evens out channels."
        if per_channel
        else evened,
    )


def _shifted_mean(c: ChangedConstant) -> Explanation | None:
    """Rounding errors times the mean of the input, which no averaging behind the layer removes."""
    if not (c.is_harmful and c.input and c.layer and c.axis is not None):
        return None
    if c.input.rows.shape[1] != c.own.shape[-1] or len(c.input.rows) < 2:
        return None
    means, variances = c.input.rows.mean(0), c.input.rows.var(0)
    shifts, spread = np.zeros(c.own.shape[c.axis]), 0.0
    others = tuple(axis for axis in range(len(c.own.shape)) if axis != c.axis)
    for box, _, errors in c.pieces():
        shifts[box[c.axis]] += (errors * means[box[-1]]).sum(others)
        spread += float((errors**2 * variances[box[-1]]).sum())
    if (shifted := float(np.square(shifts).sum())) <= 2 * spread:
        return None
    worst = int(np.abs(shifts).argmax())
    return c.explain(
        "shifted-mean",
        f"Its input is far from zero on average, so its rounding errors add up and do not cancel. "
        f"The mean of output channel {worst} moves by {number(shifts[worst])}, and such shifts are "
        f"about {percent(shifted / (shifted + spread))} of the error that it makes.",
        c.fixes.optimize("corrects the layer's bias for this"),
    )


def _rounding(c: ChangedConstant) -> Explanation:
    form = f"{c.own.dtype}" + (
        f" with a scale per {c.grid.granularity.rstrip('0123456789')}" if c.grid else ""
    )
    facts = f"Rounding to {form} changes its values by {c.relative}."
    if not c.is_harmful:
        return c.explain("rounding", facts, NOTHING)
    if c.is_bias and c.has_codes:
        return c.explain(
            "coarse-range",
            f"Its step of {number(c.step)} is the product of the layer's input and weight scales, "
            f"which changes its values by {c.relative}.",
            "Narrow the range of the layer's input, or of its weights.",
        )
    message = f"{facts} The output is sensitive to it, and {c.bits} bits are too few."
    return c.explain("too-few-bits", message, c.more_bits())


_TESTS: list[Callable[[ChangedConstant], Explanation | None]] = [
    _lost_mask, _lost_epsilon, _saturated_bias, _differing_bias, _differing_weights, _clipping,
    _coarse_range, _few_bits, _uneven_channels, _shifted_mean,
]  # fmt: skip


def explain_constant(constant: ChangedConstant) -> Explanation:
    return next(filter(None, (test(constant) for test in _TESTS)), None) or _rounding(constant)
