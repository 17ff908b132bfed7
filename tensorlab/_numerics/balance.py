"""The gains for channels that make rounding noise least.

Each source of noise is a product of squared norms of vectors whose entries are multiplied and
divided by gains. A sum of those is convex in the gains' logarithms, so it has a single minimum.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorlab._core.dtypes import Array

PEAK = 12
"""The order of the norm that stands for a maximum, and is smooth."""
_ROUNDS = 40
_PULL_TO_ONE = 1e-4
_LARGEST_GAIN = 1024


class Norm(NamedTuple):
    """The norm of `sizes * gains[up] / gains[down]`. Channel 0 always has the gain 1."""

    order: int
    sizes: Array
    up: Array | int = 0
    down: Array | int = 0

    def squared(self, gains: Array) -> float:
        entries = self.sizes * gains[self.up] / gains[self.down]
        top = entries.max()
        return float(top * np.linalg.norm(entries / top, self.order)) ** 2 if top > 0 else 0.0


class Noise(NamedTuple):
    factor: float
    norms: Sequence[Norm]

    def power(self, gains: Array) -> float:
        return self.factor * float(np.prod([norm.squared(gains) for norm in self.norms]))


def least_noise_gains(noises: Sequence[Noise], is_free: Array) -> Array:
    """A gain for each channel, which is 1 where it is not free."""
    logs, ones = np.zeros(is_free.size), np.ones(is_free.size)
    noises = [noise for noise in noises if 0 < noise.power(ones) < np.inf]
    for _ in range(_ROUNDS if noises else 0):
        # What raising each gain would save, and what it would cost. They are equal at the minimum.
        saved, cost = np.zeros((2, logs.size))
        for noise in noises:
            power, shares = noise.factor, []
            for norm in noise.norms:
                entries = norm.sizes * np.exp(logs[norm.up] - logs[norm.down])
                share = (entries / (top := entries.max())) ** norm.order
                power *= top**2 * (total := share.sum()) ** (2 / norm.order)
                shares.append(share / total)
            for norm, share in zip(noise.norms, shares, strict=True):
                for side, channels in ((cost, norm.up), (saved, norm.down)):
                    if isinstance(channels, np.ndarray):
                        np.add.at(side, channels, power * share)
        pull = _PULL_TO_ONE * (saved + cost)[is_free].mean() + 1e-300
        step = np.log((saved + pull / np.exp(logs)) / (cost + pull * np.exp(logs))) / PEAK
        logs = np.clip(logs + step * is_free, -np.log(_LARGEST_GAIN), np.log(_LARGEST_GAIN))
    return np.asarray(np.exp(logs))
