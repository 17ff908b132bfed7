"""Fitting a layer to the inputs that it really gets, so that it gives what the float layer gave.

Arrays have a first axis for the layer's groups of channels. A weight is (groups, outputs, width).
"""

import math
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._numerics.gptq import DAMPING, error_feedback, round_in_turn

_MAX_COLUMNS = 1536
"""A wider weight is fitted in runs of columns, since the work grows with their cube."""
_RIDGES = (10.0, 1.0, 0.1, 0.01, 0.001)
"""In units of each input's variance. They are tried in turn, while the error falls."""
_SHRINKS, _WORTH_GOING_ON = (1.0, 0.85, 0.7, 0.55, 0.4, 0.3), 0.97
"""Factors on min-max scales, tried while each leaves less than this share of the error."""
_DOUBT = 0.1
"""GPTQ's damping where there are as many examples as inputs."""
_LEAST_SHARE, _ENERGY_FLOOR = 0.1, 0.05
"""What every example's weight and every input's variance get on top, as parts of their means."""
_TINY = 1e-30


class Examples(NamedTuple):
    """Each array has a column for each example, in the order of the samples."""

    inputs: Array
    targets: Array
    importance: Array
    """The squared gradient of each target."""


class CodeRange(NamedTuple):
    """What a weight may be rounded to. Arrays have an entry for each output, or only one."""

    zero_point: Array
    limits: tuple[int, int]
    finest: Array
    """The least scale."""


class LayerFit:
    """Least squares in which the examples that matter to the model's output count for more.

    Means are left to the bias, if there is one, so weights are fitted to the variation alone.
    """

    def __init__(self, examples: Examples, has_bias: bool = True) -> None:
        self._examples, self._has_bias = examples, has_bias
        worth = examples.importance.mean(2, keepdims=True)
        self._worth = worth + (worth.mean() / 1000 or 1)
        width = examples.inputs.shape[1]
        count = math.ceil(width / _MAX_COLUMNS)
        ends = pairwise(width * n // count for n in range(count + 1))
        self._spans = [slice(*pair) for pair in ends]

    def bias(self, weight: Array) -> Array:
        """The bias that leaves no mean error with this weight."""
        inputs, targets, importance = self._examples
        shares = _shares(importance)
        return np.asarray(((targets - weight @ inputs) * shares).sum(2)).ravel()

    def refit(self, weight: Array) -> Array:
        """Ridge regression towards `weight`. The last third of the examples picks its strength."""
        weight, targets = weight.copy(), self._centred(self._examples.targets)
        early, late = np.s_[..., : (cut := targets.shape[2] * 2 // 3)], np.s_[..., cut:]
        for span, hessian in zip(self._spans, self._hessians, strict=True):
            x, missing = self._inputs[:, span], targets - weight @ self._inputs
            prior = _energies(hessian)[..., None] * np.eye(x.shape[1], dtype=np.float32)
            seen, pull = hessian - x[late] @ x[late].mT, x[early] @ missing[early].mT
            best, least = None, self._loss(missing[late])
            for ridge in _RIDGES:
                change = np.linalg.solve(seen + ridge * prior, pull).mT
                if not (loss := self._loss(missing[late] - change @ x[late])) < least:
                    break
                best, least = ridge, loss
            if best:
                weight[..., span] += np.linalg.solve(hessian + best * prior, x @ missing.mT).mT
        return weight

    def round(self, weight: Array, allowed: CodeRange) -> tuple[Array, Array]:
        """GPTQ's codes, and their scales: those of min-max, or finer ones that do better."""
        zero_point, (lowest, highest), finest = allowed
        rooms = np.maximum(np.where(weight > 0, highest - zero_point, zero_point - lowest), 1)
        axes = tuple(axis for axis, size in enumerate(finest.shape) if size == 1)
        widest = (np.abs(weight) / rooms).max(axes, keepdims=True)
        codes, scale, least = np.zeros_like(weight), widest, np.full(finest.shape, np.inf)
        for shrink in _SHRINKS:
            tried = np.maximum(widest * shrink, finest).astype(np.float32)
            found, losses = self._round_with(weight, tried, allowed)
            loss = (losses * self._worth).sum(axes, keepdims=True)
            before, is_better = least.sum(), ~(loss >= least)
            codes, scale = np.where(is_better, found, codes), np.where(is_better, tried, scale)
            if (least := np.minimum(loss, least)).sum() >= _WORTH_GOING_ON * before:
                break
        return codes, scale

    def _round_with(self, weight: Array, scale: Array, allowed: CodeRange) -> tuple[Array, Array]:
        """The codes, and each output's squared error."""
        codes, losses = np.empty_like(weight), np.zeros(self._worth.shape)
        for span, hessian, plan in zip(self._spans, self._hessians, self._feedback, strict=True):
            order, feedback, damping = plan
            values = np.take_along_axis(weight[..., span].mT, order[..., None], 1)
            steps, zeros = (np.broadcast_to(x.mT, values.shape) for x in (scale, allowed[0]))
            found = round_in_turn(values, steps, zeros, allowed.limits, feedback)
            np.put_along_axis(codes[..., span].mT, order[..., None], found, 1)
            error = (codes[..., span] - allowed.zero_point) * scale - weight[..., span]
            losses += ((error @ hessian + error * damping[:, None]) * error).sum(2, keepdims=True)
        return codes, losses

    @cached_property
    def _emphasis(self) -> Array:
        return _shares(self._examples.importance.sum(1, keepdims=True))

    @cached_property
    def _inputs(self) -> Array:
        return self._centred(self._examples.inputs)

    @cached_property
    def _hessians(self) -> list[Array]:
        return [self._inputs[:, span] @ self._inputs[:, span].mT for span in self._spans]

    @cached_property
    def _feedback(self) -> list[tuple[Array, Array, Array]]:
        """With few examples for its width, a Hessian is trusted less."""
        count = self._inputs.shape[2]
        dampings = (
            max(DAMPING, _DOUBT * h.shape[1] / count) * _energies(h) for h in self._hessians
        )
        return [(*error_feedback(h, d), d) for h, d in zip(self._hessians, dampings, strict=True)]

    def _centred(self, columns: Array) -> Array:
        centred: Array = columns - columns @ self._emphasis.mT * self._has_bias
        centred *= np.sqrt(self._emphasis)
        return centred

    def _loss(self, errors: Array) -> float:
        return float((np.square(errors).sum(2, keepdims=True) * self._worth).sum())


def _shares(importance: Array) -> Array:
    """Weights that add up to 1. One draw of a gradient is noisy, so it is tempered."""
    size = np.sqrt(importance)
    size += _LEAST_SHARE * size.mean(2, keepdims=True) + _TINY
    return np.asarray(size / size.sum(2, keepdims=True))


def _energies(hessian: Array) -> Array:
    """The variance of each input, with a floor for those that hardly moved."""
    own = np.einsum("gii->gi", hessian)
    floored = own + _ENERGY_FLOOR * own.mean(1, keepdims=True)
    return np.where(floored > _TINY, floored, 1)
