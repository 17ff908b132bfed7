"""The JSON that ONE's visq writes, and its viewer in ONE-vscode reads."""

import json
import math
from collections.abc import Mapping

from tensorlab._analysis.compare.metrics import Mean, PairErrors
from tensorlab._core.errors import UnsupportedError, warn

METRICS = ("MPEIR", "MSE", "TAE", "SRMSE")

_COLOURS = "#ffffcc #ffeda0 #fed976 #feb24c #fd8d3c #fc4e2a #e31a1c #bd0026 #800026"
_DECIMALS = 4


def visq_text(model: str, measured: Mapping[str, PairErrors], metric: str) -> str:
    """`measured` has the activations by their names in `model`."""
    means = {name: _mean(errors, metric) for name, errors in measured.items()}
    known = {name: mean for name, mean in means.items() if math.isfinite(mean.value)}
    if not known:
        needs = "quantized activations" if metric == "SRMSE" else "finite activations"
        raise UnsupportedError(f"no tensor has a value for visq: its {metric} needs {needs}")
    if left_out := [name for name in means if name not in known]:
        warn(f"visq's file omits {len(left_out)} tensors with no {metric}, like {left_out[0]!r}")
    low = min(mean.low for mean in known.values()) if metric in ("MSE", "TAE") else 0.0
    high = 1.0 if metric == "MPEIR" else max(mean.high for mean in known.values())
    colours = _COLOURS.split()
    edges = [
        round(low + (high - low) * at / len(colours), _DECIMALS) for at in range(len(colours) + 1)
    ]
    bins = [{"b": edges[at], "e": edges[at + 1], "c": colour} for at, colour in enumerate(colours)]
    document = {
        "meta": {"model": model, "metric": metric, "colorscheme": bins},
        "error": [{name: round(mean.value, _DECIMALS) for name, mean in known.items()}],
    }
    return json.dumps(document, indent=2, allow_nan=False)


def _mean(errors: PairErrors, metric: str) -> Mean:
    if errors.whole and errors.whole.nonfinite:
        return Mean()
    if metric == "SRMSE":
        return Mean.of(math.sqrt(errors.mean("steps").value))
    return errors.mean(metric.lower())
