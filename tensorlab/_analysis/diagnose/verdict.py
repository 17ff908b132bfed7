"""The verdict, and the few sentences that sum a diagnosis up."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tensorlab._analysis.diagnose.outputs import Totals
from tensorlab._analysis.diagnose.twin import Twin
from tensorlab._analysis.diagnose.wording import Cause, Explanation, count, decibels, percent
from tensorlab._ops.operators import rule_of

HEALTHY_SQNR = 20
RUINED_SQNR = 10
USABLE_AGREEMENT = 0.9
"""A classifier that still picks the reference's class so often is not ruined, whatever its SQNR."""
_SCORING = ("SOFTMAX", "LOG_SOFTMAX", "LOGISTIC")
_DOMINANT = 0.5

_PHRASES: dict[Cause, str] = {
    "rounding": "ordinary rounding",
    "coarse-range": "a range that is too wide",
    "clipping": "clipping",
    "unused-range": "range that no reader sees",
    "uneven-channels": "uneven channels under one scale",
    "too-few-bits": "too few bits",
    "weights-differ": "values that are not the reference's",
    "bias-differs": "a bias that is not the reference's",
    "shifted-mean": "a shifted mean",
    "starved-branch": "a branch that a join leaves too few levels",
    "lost-epsilon": "an epsilon lost to the grid",
    "lost-mask": "an attention mask that no grid can hold",
    "overflow": "integer overflow",
    "input-mismatch": "data that does not fit the input",
    "kernel-arithmetic": "a kernel that strays from exact arithmetic",
    "graph-differs": "a difference between the two graphs",
}


class Row(NamedTuple):
    explanation: Explanation
    share: float
    alone: float = math.nan
    """The output's SQNR if this were the only source."""


def verdict_of(twin: Twin, totals: Totals, worst_part: float) -> str:
    """`worst_part` is the SQNR of the output, or the branch of one, that is worst off."""
    sqnr = min(totals.sqnr, worst_part)
    if sqnr >= HEALTHY_SQNR:
        return "healthy"
    has_classes = len(totals.yardstick.parts) == 1 and _is_classifier(twin)
    is_usable = has_classes and (totals.agreement or 0) >= USABLE_AGREEMENT and sqnr > 0
    return "degraded" if sqnr >= RUINED_SQNR or is_usable else "ruined"


def summarize(
    twin: Twin,
    totals: Totals,
    worst_part: float,
    rows: Sequence[Row],
    mended: float,
    verdict: str,
    subject: str,
) -> str:
    """`mended` is the SQNR with all the rows mended, and `subject` what it was measured on."""
    samples = count(totals.count, "sample")
    if totals.sqnr == math.inf:
        return (
            f"{subject.capitalize()} equals the reference's on {samples}. There is nothing to mend."
        )
    first = f"On {samples}, {subject} has an SQNR of {decibels(totals.sqnr)} against the reference"
    if not math.isfinite(totals.sqnr):
        first = (
            f"On {samples}, {subject} holds NaN or infinity, or is not zero where the reference is"
        )
    elif worst_part < min(totals.sqnr - 3, HEALTHY_SQNR):
        first += f", but its worst part has only {decibels(worst_part)}"
    elif totals.agreement is not None and _is_classifier(twin):
        first += f", and the same top-1 for {percent(totals.agreement)} of them"
    for operator in dict.fromkeys(each.operator for each in totals.yardstick.ranked.values()):
        first += f" (the rows that {operator} ranked are matched by likeness)"
    if not rows:
        return f"{first}. No tensor accounts for a noticeable part of the error."
    return " ".join([f"{first}.", *_blame(twin, rows, totals.sqnr, mended, verdict)])


def _is_classifier(twin: Twin) -> bool:
    """An embedding has the same shape as class scores, but seldom ends in one of these."""
    op = twin.last_step(twin.entry.outputs[0])
    return op is not None and (op.type in _SCORING or rule_of(op).affine is not None)


def _blame(twin: Twin, rows: Sequence[Row], sqnr: float, mended: float, verdict: str) -> list[str]:
    (key, cause, *_), share = rows[0].explanation, rows[0].share
    where, part = twin.title(twin.root(key)), percent(share)
    if cause == "input-mismatch":
        return [
            f"The data does not fit the range of the input {where}, which usually means that it "
            "was prepared differently than for calibration.",
            f"Data that fits would remove {part} of the error.",
        ]
    if verdict == "healthy":
        if cause == "rounding":
            return [f"That is ordinary rounding, of which the largest part, {part}, is in {where}."]
        return [
            f"That is good, although {part} of the error comes from {_PHRASES[cause]} in {where}."
        ]
    if share >= _DOMINANT:
        return [
            f"The main cause is {_PHRASES[cause]} in {where}: mending that alone removes {part} "
            "of the error."
        ]
    causes: defaultdict[Cause, float] = defaultdict(float)
    for row in rows:
        causes[row.explanation.cause] += row.share
    leading = sorted(filter(causes.__getitem__, causes), key=causes.__getitem__)[:-3:-1]
    commonest = ", then ".join(_PHRASES[cause] for cause in leading)
    after = f"would give {decibels(mended)}" if math.isfinite(mended) else "would remove it"
    if mended <= sqnr:
        after = "showed no gain on these samples, as errors can cancel: try more of them"
    every = {1: "the row", 2: "both rows"}.get(len(rows), f"all {len(rows)} rows")
    return [
        f"No single tensor is to blame: the worst, {where}, accounts for {part} of the error"
        + (f", and the leading cause is {commonest}." if commonest else "."),
        f"Mending {every} below {after}.",
    ]
