"""Finding the range of each activation by running a model on samples."""

from concurrent.futures import Executor
from functools import partial
from itertools import chain, compress

import numpy as np
import pandas as pd

from tensorlab._analysis.calibration.methods import estimator_for
from tensorlab._analysis.calibration.observer import RangeObserver
from tensorlab._analysis.calibration.state import warn_of_unseen_state, with_feeds
from tensorlab._analysis.tables import typed_frame
from tensorlab._core.dtypes import FLOAT32, Array
from tensorlab._core.errors import ArgumentError, UnsupportedError, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._core.keys import mention
from tensorlab._ops.entry import entry_of
from tensorlab._passes.integer.restoring import compressed_constants
from tensorlab._runtime.loop import reduce_samples
from tensorlab._runtime.samples import sample_count, samples
from tensorlab._runtime.session import Session
from tensorlab._targets import TARGETS

# The ends are float64, so that pandas accepts any edit.
_COLUMNS = {"subgraph": int, "id": int, "name": str, "min": float, "max": float, "infinite": bool}


def calibrate(
    graph: Graph,
    data: object,
    method: str | None = None,
    *,
    activations: str | None = None,
    signature: str | None = None,
    executor: Executor | None = None,
) -> pd.DataFrame:
    """A row for each float activation. `data` is read once, a few samples at a time."""
    method = TARGETS[graph.target].calibration if method is None else method
    estimator = estimator_for(method, activations)
    keys = _float_activations(graph, signature)
    if not keys:
        raise UnsupportedError(
            f"{graph.name} has no float32 activation to calibrate: use the float model"
        )
    seen = RangeObserver(keys, estimator, estimator.needs_histograms)
    session = partial(Session, keep=keys, signature=signature)
    stream = samples(graph, data, signature)
    stream = chain([first := next(stream)], stream)
    reduce_samples(session, [graph], stream, seen, "Calibrating", sample_count(data), executor)
    low, high = estimator.ranges(seen.histograms)
    _check_nans(graph, keys, seen.nans, valueless=np.isnan(low))
    entry = entry_of(graph, signature)
    blank = [key for key in compress(keys, (low == 0) & (high == 0)) if key in entry.inputs]
    if not warn_of_unseen_state(entry, first, blank):
        _warn_of_blank_inputs(graph, blank)
    found = zip(keys, np.nan_to_num(low), np.nan_to_num(high), seen.infinite, strict=True)
    table = typed_frame(((*key, graph.tensor(key).name, *rest) for key, *rest in found), _COLUMNS)
    return with_feeds(table, entry, first)


def _float_activations(graph: Graph, signature: str | None) -> tuple[Key, ...]:
    """Decoded weights are left out: they are large, and are quantized from their own values."""
    entry = entry_of(graph, signature)
    sites = compressed_constants(graph, entry.subgraph)
    decoded = {index for site in sites for index in site.unpacking.results}
    keys = (key for key in entry.activations() if key[1] not in decoded)
    return tuple(key for key in keys if graph.tensor(key).dtype == FLOAT32)


def _warn_of_blank_inputs(graph: Graph, found: list[Key]) -> None:
    if found:
        others = f" (and {len(found) - 1} more inputs)" if found[1:] else ""
        warn(
            f"the range of {mention(graph, found[0])}{others} is only zero, so any other value "
            "would be clipped: calibrate on real samples, or edit the range"
        )


def _check_nans(graph: Graph, keys: tuple[Key, ...], nans: Array, valueless: Array) -> None:
    if (hopeless := nans & valueless).any():
        raise ArgumentError(
            f"{mention(graph, keys[hopeless.argmax()])} held only NaN, so it has no range: "
            "check the data, or look at its inputs with run(keep='all')"
        )
    if nans.any():
        warn(
            f"{nans.sum()} activations held NaN, which calibration ignored; "
            f"the first is {mention(graph, keys[nans.argmax()])}"
        )
