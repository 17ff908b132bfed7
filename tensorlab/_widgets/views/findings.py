"""Lint's table as `shared/findings.js` draws it."""

from typing import Any

import pandas as pd

from tensorlab._core.graph import Graph
from tensorlab._core.keys import has_key
from tensorlab._render.names import short_name
from tensorlab._widgets.advice import for_clicks

_MOST_FINDINGS = 200


def lint_frame(
    graph: Graph, findings: pd.DataFrame, per_code: int = _MOST_FINDINGS
) -> dict[str, Any]:
    listed = findings.groupby("code").head(per_code).head(_MOST_FINDINGS).astype(object)
    rows = listed.where(listed.notna(), None).to_dict("records")
    return {
        "counts": findings["severity"].value_counts().to_dict(),
        "findings": [_worded(graph, row) for row in rows],
    }


def _worded(graph: Graph, finding: dict[Any, Any]) -> dict[str, Any]:
    key = finding["subgraph"], finding["id"]
    label = short_name(graph, key) if has_key(graph, key) else finding["name"]
    return {**finding, "label": label, "fix": for_clicks(finding["fix"] or "")}
