"""Getting modules and frames to the browser."""

import math
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parent

_IMPORT = re.compile(r'^import \{[^}]*\} from "(\.\.?/[\w/]+\.js)";\n', re.MULTILINE)


@cache
def bundle(name: str) -> str:
    """A view's module, joined with those that it imports: anywidget cannot fetch a second file.

    They end up in one scope, so their top-level names must differ.
    """
    texts: dict[Path, str] = {}

    def include(path: Path) -> None:
        text = path.read_text("utf-8")
        for imported in _IMPORT.findall(text):
            include((path.parent / imported).resolve())
        texts.setdefault(path, _IMPORT.sub("", text))

    include(FOLDER / f"{name}.js")
    return "\n".join(texts.values())


@cache
def styles(*names: str) -> str:
    paths = (FOLDER / f"{name}.css" for name in names)
    return "\n".join(path.read_text("utf-8") for path in paths if path.exists())


def encode(value: Any, buffers: list[bytes]) -> Any:
    """JSON for a frame. Arrays and bytes move to `buffers`, and arrive as flat typed arrays."""
    match value:
        case str() | int() | None:
            return value
        case float():
            return float(value) if math.isfinite(value) else {"$number": _js_name(value)}
        case np.generic():
            return encode(value.item(), buffers)
        case bytes():
            return encode(np.frombuffer(value, np.uint8), buffers)
        case np.ndarray():
            kind = value.dtype.name if value.dtype in (np.float32, np.uint8) else "float64"
            buffers.append(value.astype(kind, copy=False).tobytes())
            return {"$array": kind, "at": len(buffers) - 1}
        case Mapping():
            return {key: encode(item, buffers) for key, item in value.items()}
        case tuple() if hasattr(value, "_asdict"):
            return encode(value._asdict(), buffers)
    return [encode(item, buffers) for item in value]


def _js_name(value: float) -> str:
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
