"""Saying what is wrong with the first of a device's tensors that differs, if it is a usual slip."""

from dataclasses import replace

import pandas as pd

from tensorlab._analysis.compare.alignment import Alignment
from tensorlab._analysis.compare.dumps import Dump
from tensorlab._analysis.compare.dumps import aligned as in_shape_of
from tensorlab._analysis.vectors.mistakes import explain
from tensorlab._analysis.vectors.replay import Replay
from tensorlab._core.storage import ArrayValues
from tensorlab._runtime.samples import Sample
from tensorlab._runtime.session import Session


def explain_divergence(
    frame: pd.DataFrame, aligned: Alignment, sample: Sample, kernels: str | None
) -> None:
    """Adds to the first row's note, and sets `attrs["cause"]`."""
    entry, leads_a = aligned.lead.entry, aligned.lead is aligned.a
    dump, side = (aligned.b.side, "a") if leads_a else (aligned.a.side, "b")
    frame.attrs["cause"] = None
    if not (entry and isinstance(dump, Dump) and frame.attrs["first_divergence"]):
        return
    key = (int(frame[f"subgraph_{side}"][0]), int(frame[f"id_{side}"][0]))
    twins = {aligned.lead_key(p): dump.tensors[p.b if leads_a else p.a] for p in aligned.computed}
    if key not in twins or twins[key].dtype != entry.graph.tensor(key).dtype:
        return
    with Session(entry.graph, "all", aligned.lead.signature, kernels) as session:
        replay = Replay(entry, session(sample), session.kernels)
    dumped = {
        other: replace(own, values=ArrayValues(moved.stored()))
        for other, own in replay.values.items()
        if other in twins and (moved := in_shape_of(twins[other], own)) and moved.dtype == own.dtype
    }
    if key in dumped and (cause := explain(replay, key, dumped[key].stored(), dumped)):
        frame.attrs["cause"] = cause
        frame.loc[0, "note"] = f"{frame['note'][0]}; {cause}"
