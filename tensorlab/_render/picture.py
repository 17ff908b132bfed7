"""A tensor as a still picture, for notebooks that are read without a kernel."""

import struct
import zlib
from base64 import b64encode
from html import escape

import numpy as np

from tensorlab._core.dims import layout_name
from tensorlab._core.dtypes import Array
from tensorlab._render.displayed import Displayed
from tensorlab._render.formatting import format_shape
from tensorlab._render.histograms import Bins, histogram, step_of
from tensorlab._render.tiles import Viewport, color_limits, tile

_HEIGHT, _HEATMAP_WIDTH, _GAP, _BARS, _BAR_WIDTH = 132, 396, 16, 56, 4

# A picture has 64 colors: none, the histogram's, the mark for NaN and infinity, and a ramp.
_CLEAR, _BAR, _NOT_FINITE, _FIRST_SHADE, _SHADES = 0, 1, 2, 3, 61
_FIXED = [(0, 0, 0), (59, 125, 224), (255, 0, 170)]
_RAMP = [(11, 47, 107), (37, 99, 201), (143, 186, 240), (247, 247, 245),
         (246, 182, 124), (217, 96, 15), (110, 36, 4)]  # fmt: skip


def picture_png(subject: Displayed) -> bytes:
    """A heatmap with a histogram to its right; of a sample, if the tensor is large."""
    data, reading = subject.data, subject.reading(exact=False)._replace(other=None)
    viewport = Viewport.default(data.shape, data.dims)
    cells = tile(reading, viewport, (_HEIGHT // 2, _HEATMAP_WIDTH // 2)).layers[0]
    low, high = float(subject.summary["min"]), float(subject.summary["max"])
    bins = histogram(reading, low, high, _BARS, step_of(data))
    gap = np.full((_HEIGHT, _GAP), _CLEAR)
    return _png(np.hstack([_stretched(_shades(cells), _HEATMAP_WIDTH), gap, _bars(bins)]))


def picture_html(subject: Displayed, png: bytes) -> str:
    """The picture, with a caption that gives its scales."""
    data, summary = subject.data, subject.summary
    facts = f"{data.dtype} {format_shape(data.shape)} {layout_name(data.dims).strip('?')}"
    sampled = " (of a sample)" if subject.reading(exact=False).is_sample else ""
    return (
        f"<div><p><b><code>{escape(data.name or '(unnamed)')}</code></b> {escape(facts)}</p>"
        f'<img alt="Heatmap and histogram" src="data:image/png;base64,{b64encode(png).decode()}">'
        f"<p><small>Heatmap and histogram{sampled} of real values from {summary['min']:.4g} (blue) "
        f"to {summary['max']:.4g} (orange); mean {summary['mean']:.4g}, standard deviation "
        f"{summary['std']:.4g}.</small></p></div>"
    )


def _shades(cells: Array) -> Array:
    _, usual, largest = color_limits(cells)
    finite = np.isfinite(cells)
    values = np.where(finite, cells, 0)
    level = np.sign(values) * np.interp(np.abs(values), [0, usual, largest], [0, 0.72, 1])
    return np.where(finite, _FIRST_SHADE + np.rint((level + 1) / 2 * (_SHADES - 1)), _NOT_FINITE)


def _bars(bins: Bins) -> Array:
    heights = np.ceil(bins.counts / max(bins.counts.max(), 1) * _HEIGHT)
    filled = np.arange(_HEIGHT, 0, -1)[:, None] <= heights
    return _stretched(np.where(filled, _BAR, _CLEAR), _BARS * _BAR_WIDTH)


def _stretched(image: Array, width: int) -> Array:
    rows, columns = image.shape
    down, across = np.arange(_HEIGHT) * rows // _HEIGHT, np.arange(width) * columns // width
    return np.asarray(image[np.ix_(down, across)])


def _png(pixels: Array) -> bytes:
    """Encode indexed colors. The format is this short, so it is not worth an imaging library."""
    stops, shades = np.linspace(0, 1, len(_RAMP)), np.linspace(0, 1, _SHADES)
    ramp = np.stack([np.interp(shades, stops, part) for part in zip(*_RAMP, strict=True)], axis=1)
    lines = np.pad(pixels.astype(np.uint8), ((0, 0), (1, 0)))  # each starts with "no filter"
    chunks = {
        b"IHDR": struct.pack(">2I5B", pixels.shape[1], pixels.shape[0], 8, 3, 0, 0, 0),
        b"PLTE": np.vstack([_FIXED, ramp]).astype(np.uint8).tobytes(),
        b"tRNS": b"\0",
        b"IDAT": zlib.compress(lines.tobytes()),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in chunks.items()
    )
