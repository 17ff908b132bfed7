"""A model's cost in words, for its summary, the report and the shell."""

import pandas as pd

from tensorlab._render.formatting import format_bytes, plural


def format_macs(macs: float) -> str:
    """`12.5 M`."""
    for unit in ("", " k", " M", " G"):
        if macs < 999.5:
            return f"{macs:.3g}{unit}"
        macs /= 1000
    return f"{macs:,.1f} T"


def cost_facts(table: pd.DataFrame) -> list[str]:
    """The totals of a table from `cost`, and where the operators run unless that is no news."""
    totals, counts = table.attrs, table["runs_on"].value_counts()
    facts = [
        f"{format_macs(totals['macs'])} MACs, {format_bytes(totals['peak_bytes'])} of activations "
        f"at the peak, a TFLite Micro arena of about {format_bytes(totals['arena_bytes'])}"
    ]
    places = {"npu": "on the NPU", "cpu": "on the CPU", "none": "without a kernel"}
    if counts.get("cpu", 0) < len(table):
        parts = (f"{counts[key]:,} {text}" for key, text in places.items() if key in counts)
        facts.append(f"{plural(len(table), 'operator')} on {totals['target']}: {', '.join(parts)}")
    return facts
