"""What is said of a source, and the spelling of the numbers in it."""

import math
from typing import Literal, NamedTuple

from tensorlab._core.graph import Key

Cause = Literal[
    "rounding", "coarse-range", "clipping", "unused-range", "uneven-channels", "too-few-bits",
    "weights-differ", "bias-differs", "shifted-mean", "starved-branch", "lost-epsilon", "lost-mask",
    "overflow", "input-mismatch", "kernel-arithmetic", "graph-differs",
]  # fmt: skip
"""Codes are stable: people filter by them."""


class Explanation(NamedTuple):
    key: Key
    """The model's tensor that is at fault."""
    cause: Cause
    message: str
    fix: str
    grid: tuple[float, float] = (math.nan, math.nan)
    values: tuple[float, float] = (math.nan, math.nan)
    """The ends of its grid and of its values, where they are evidence."""


def shortened(name: str, longest: int = 48) -> str:
    """Converters make names of hundreds of characters, of which the end says most."""
    return name if len(name) <= longest else "..." + name[3 - longest :]


def number(value: float) -> str:
    """Three digits, without an exponent for ordinary sizes."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value + 0.0:.3g}"


def span(ends: tuple[float, float]) -> str:
    return f"{number(ends[0])} to {number(ends[1])}"


def percent(share: float) -> str:
    """Never 0% for a few, nor 100% for nearly all."""
    if 0 < share < 0.0095:
        return f"{100 * share:.1g}%" if share >= 1e-5 else "under 0.001%"
    return "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def decibels(sqnr: float) -> str:
    return f"{sqnr:.1f} dB"
