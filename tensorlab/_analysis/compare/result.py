"""The result: a row for each pair and each unmatched tensor, the likeliest culprit first."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from tensorlab._analysis.compare.alignment import Alignment, ComparedSide
from tensorlab._analysis.compare.dumps import LOOSE
from tensorlab._analysis.compare.matching import Pair
from tensorlab._analysis.compare.metrics import PairErrors
from tensorlab._analysis.tables import printable, typed_frame
from tensorlab._core.graph import Key

Row = dict[str, Any]

DEFAULT_TOLERANCE = 1e-3
"""Of the reference's largest magnitude: about what float16 arithmetic changes in one layer."""

_METRICS = (
    "sqnr", "added_sqnr", "inherited_sqnr", "mse", "added_mse", "inherited_mse",
    "max_error", "cosine", "saturation", "mpeir", "srmse", "top1",
)  # fmt: skip
_COLUMNS = {
    "kind": object, "name_a": object, "name_b": object, **dict.fromkeys(_METRICS, float),
    "nonfinite": "Int64", "diverges": bool, "match": object, "note": object,
    **dict.fromkeys(["step", "subgraph_a", "id_a", "subgraph_b", "id_b"], "Int64"),
    "operator": object,
}  # fmt: skip
_RESCALED = "its channels were rescaled, so it is measured in the units of b"
_GROUPS = {"weight": 1, "parameter": 2}


def result_frame(
    aligned: Alignment, measured: Mapping[Pair, PairErrors], *, ran: bool, tolerance: float | None
) -> pd.DataFrame:
    rows = [_matched(aligned, pair, errors, tolerance) for pair, errors in measured.items()]
    diverging = [row for row in rows if row["diverges"]] if aligned.has_dump else []
    first = min(diverging, key=lambda row: row.get("step", math.inf), default=None)
    rows.sort(key=lambda row: (row is not first, *_suspicion(row)))
    rows += _unmatched(aligned, ran)
    if first:
        first["note"] = "; ".join(filter(None, ["the first to diverge", first["note"]]))
    columns = {
        name: type for name, type in _COLUMNS.items() if name != "diverges" or aligned.has_dump
    }
    frame = typed_frame(([row.get(name) for name in columns] for row in rows), columns)
    if aligned.has_dump:
        frame.attrs["first_divergence"] = (
            first and first["name_a" if aligned.lead is aligned.a else "name_b"]
        )
    return frame


def _identity(view: ComparedSide, key: Key, side: str) -> Row:
    place = {} if key[0] == LOOSE else {f"subgraph_{side}": key[0], f"id_{side}": key[1]}
    return {f"name_{side}": printable(view.tensor(key).name), **place}


def _matched(aligned: Alignment, pair: Pair, errors: PairErrors, tolerance: float | None) -> Row:
    key = aligned.lead_key(pair)
    note = errors.note or (_RESCALED if pair.b in aligned.units.rescalings else "")
    row = {"kind": aligned.lead.kind(key), "match": pair.how, "note": printable(note)}
    row["operator"] = aligned.lead.operator(key)
    row |= _identity(aligned.a, pair.a, "a") | _identity(aligned.b, pair.b, "b")
    step = {"step": aligned.lead.steps[key]} if key in aligned.lead.steps else {}
    return row | step | _metrics(errors) | {"diverges": _diverges(errors, tolerance)}


def _metrics(errors: PairErrors) -> Row:
    if errors.whole is None:
        return {}
    whole = errors.whole.metrics()
    row = {name: whole[name] for name in ("sqnr", "mse", "max_error", "cosine")}
    for name, part in [("added", errors.added), ("inherited", errors.inherited)]:
        if part:
            found = part.metrics()
            row |= {f"{name}_sqnr": found["sqnr"], f"{name}_mse": found["mse"]}
    return row | {
        "saturation": whole["clipped"],
        "mpeir": errors.mean("mpeir").value,
        "srmse": math.sqrt(errors.mean("steps").value),
        "top1": errors.mean("top1").value,
        "nonfinite": errors.whole.nonfinite,
    }


def _diverges(errors: PairErrors, tolerance: float | None) -> bool:
    """By the layer's own error where that is known, as rounding errors grow with each layer."""
    own = errors.added or errors.whole
    if own is None:
        return bool(errors.note)  # what cannot be measured has not been shown to agree
    usual = DEFAULT_TOLERANCE * errors.peak + errors.rounding
    allowed = usual if tolerance is None else tolerance * errors.peak
    return own.metrics()["max_error"] > allowed


def _suspicion(row: Row) -> tuple[int, float, float]:
    sqnr = row["added_sqnr"] if "added_sqnr" in row else float(row.get("sqnr", math.nan))
    return _GROUPS.get(row["kind"], 0), math.inf if math.isnan(sqnr) else sqnr, row.get("step", 0)


def _unmatched(aligned: Alignment, ran: bool) -> Iterator[Row]:
    pairs, remarks = aligned.matching.pairs, aligned.matching.remarks
    for number, (side, view) in enumerate([("a", aligned.a), ("b", aligned.b)]):
        paired = {pair[number] for pair in pairs}
        # A dump of activations is not expected to hold weights, nor the other way round.
        keys = [*view.steps] if ran or not view.entry else []
        keys += view.constants if aligned.stored or not aligned.has_dump else []
        for key in keys:
            note = remarks[number].get(key, f"only in {side}")
            if key not in paired and note:
                row = {"kind": view.kind(key), "match": "unmatched", "note": note}
                row["operator"] = view.operator(key)
                step = {"step": view.steps.get(key)} if view is aligned.lead else {}
                yield row | step | _identity(view, key, side) | {"diverges": False}
