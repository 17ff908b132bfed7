"""What the model is measured with: the two models, the data, and its first samples."""

from itertools import islice
from typing import Any

import numpy as np

from tensorlab._core.errors import collecting_warnings
from tensorlab._ops.entry import entry_of
from tensorlab._render.formatting import format_shape, plural
from tensorlab._runtime.input_ranges import RangeWatch, held_range
from tensorlab._runtime.samples import samples
from tensorlab._widgets.history import Version
from tensorlab._widgets.photos import Photos
from tensorlab._widgets.sample_source import SampleSource
from tensorlab._widgets.views.base import Frame
from tensorlab._widgets.views.path.step import PathView

_SHOWN = 24


class DataView(PathView):
    module = "path/data"
    topics = ("measurements",)

    _kept: tuple[object, Frame] = None, {}

    def frame(self, exact: bool) -> Frame:
        sources, opened = self.state.sources, self.state.history.original
        about = sources.data, sources.photos, sources.reference, sources.labels
        if self._kept[0] != about:
            self._kept = about, {
                "model": _model_card(opened),
                "reference": sources.reference and _model_card(sources.reference.version),
                "is_quantized": opened.types.is_integer,
                "data": self._data_card(),
                "samples": self._samples(),
            }  # fmt: skip
        return self._kept[1]

    def _data_card(self) -> dict[str, Any] | None:
        sources = self.state.sources
        data, photos = sources.data, sources.photos
        if photos:
            title, classes = plural(len(photos.found), "photo"), len(set(photos.found.labels or ()))
        elif data:
            title, classes = plural(data.count, "sample"), 0
        else:
            return None
        labels = f"{classes:,} class{'es' * (classes > 1)}" if classes else "no labels"
        facts = ["with labels" if sources.labels else labels]
        if data is None:
            return {"title": title, "facts": facts, "caveat": _CHOOSE_A_SCALING}
        span, caveat = self._values(data)
        lines = [", ".join(filter(None, [*facts, span])), _scaling_origin(photos)]
        return {"title": title, "facts": lines, "caveat": caveat}

    def _values(self, data: SampleSource) -> tuple[str | None, str | None]:
        """The range of the first samples, and a complaint if the opened model cannot hold it."""
        first = list(islice(samples(data.graph, data.given), _SHOWN))
        entry = entry_of(data.graph, None)
        watch = RangeWatch(entry, [entry])
        with collecting_warnings() as complaints:
            for sample in first:
                watch.add(sample)
            watch.report()
        arrays = [sample[0] for sample in first if sample and sample[0].size]
        if not arrays or arrays[0].dtype.kind not in "iuf":
            return None, None
        low, high = np.min([x.min() for x in arrays]), np.max([x.max() for x in arrays])
        subset = f" in the first {len(first)}" * (len(first) < data.count)
        return f"values from {low:.3g} to {high:.3g}{subset}", next(iter(complaints), None)

    def _samples(self) -> list[dict[str, Any]]:
        data, photos = self.state.sources.data, self.state.sources.photos
        if photos is None:
            urls = data.thumbnails(range(min(data.count, _SHOWN))) if data else []
            return [{"picture": url, "name": f"#{n}"} for n, url in enumerate(urls) if url]
        found = photos.found
        count = min(len(found), _SHOWN)
        numbers = [at * len(found) // count for at in range(count)]  # class folders come in turn
        chosen = found[numbers]
        labels = chosen.labels if self.state.sources.labels is None else None
        names = [chosen.classes[n] if chosen.classes else str(n) for n in labels or ()]
        return [
            {"picture": url, "name": chosen.names[at], "label": names[at] if names else None}
            for at, url in enumerate(photos.thumbnails(numbers))
        ]


_CHOOSE_A_SCALING = "Nothing says how this model scales its pixels: choose under Pixels, above."


def _scaling_origin(photos: Photos | None) -> str | None:
    if photos is None or photos.guess is None or photos.guess[0] != photos.scaling:
        return None
    return f"scaled by {photos.guess[1].partition(', ')[0]}"


def _model_card(version: Version) -> dict[str, Any]:
    graph, facts = version.graph, []
    for key in entry_of(graph, None).inputs[:1]:
        tensor, held = graph.tensor(key), held_range(graph, key)
        span = f", for {held[0]:.3g} to {held[1]:.3g}" if held else ""
        facts.append(f"takes {tensor.dtype} {format_shape(tensor.shape)}{span}")
    return {
        "title": graph.name,
        "facts": [f"{version.types.activations or 'float'} activations", *facts],
    }
