"""A folder of golden vectors: files for each layer, and `manifest.json`."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, FormatError, UnsupportedError, check_choice, warn
from tensorlab._core.fixed_point import ROUNDINGS
from tensorlab._core.integer_layer import IntegerLayer
from tensorlab._core.layouts import Layout
from tensorlab._core.limits import MAX_HEX_BYTES
from tensorlab._formats.dumps import manifest
from tensorlab._formats.dumps.description import Json, from_json
from tensorlab._formats.dumps.folders import disk_folder, safe_stem
from tensorlab._formats.dumps.payload import reading
from tensorlab._formats.files import PathLike, atomic_folder, file_errors, read_text
from tensorlab._formats.vectors import c_headers, hex_files

MARK, VERSION = "tensorlab_vectors", 1


class LeftOut(NamedTuple):
    operator: int
    type: str
    name: str
    reason: str


@dataclass(frozen=True)
class Style:
    format: str
    word_bits: int | None = None
    layout: Layout | None = None

    def __post_init__(self) -> None:
        check_choice("format", self.format, ("c", "hex", "npz"))
        if self.format != "hex" and (self.word_bits, self.layout) != (None, None):
            raise ArgumentError("word_bits and layout are for format='hex'")
        hex_files.check_options(self.word_bits, self.layout)


def write_vectors(
    path: PathLike, found: Iterable[IntegerLayer | LeftOut], style: Style, facts: Json
) -> list[tuple[object, ...]]:
    """Returns the operator, type, name, file, rounding and note of each."""
    layers: list[Json] = []
    left_out: list[LeftOut] = []
    with atomic_folder(path) as folder:
        for layer in found:
            if isinstance(layer, LeftOut):
                left_out.append(layer)
            else:
                layers.append(_write_layer(folder, layer, style))
        if not layers:
            first = left_out[0]
            raise UnsupportedError(
                f"there are no vectors for operator {first.operator}, {first.type}: {first.reason}"
            )
        if style.format == "c":
            c_headers.write_checker(folder, [layer["file"] for layer in layers])
        arrays = [array for layer in layers for array in layer["arrays"].values()]
        if style.layout is not None and not any("layout" in array for array in arrays):
            warn(f"no array has the dims of the layout {style.layout!r}, so all keep their order")
        document = {MARK: VERSION, "format": style.format, **facts, "rounding_rules": ROUNDINGS}
        document |= {"layers": layers, "left_out": [each._asdict() for each in left_out]}
        (folder / manifest.NAME).write_text(json.dumps(document, indent=1), encoding="ascii")
    fields = ("operator", "type", "name", "file", "rounding", "note")
    rows = [tuple(layer[field] for field in fields) for layer in layers]
    return sorted([*rows, *((*each[:3], "", None, each.reason) for each in left_out)])


def _write_layer(folder: Path, layer: IntegerLayer, style: Style) -> Json:
    stem = f"op{safe_stem(layer.operator, layer.name)}".replace("-", "_")
    arrays = {role: _described(layer, role, data) for role, data in layer.arrays.items()}
    if style.format == "c":
        file = f"{stem}.h"
        c_headers.write_layer(folder / file, layer)
    elif style.format == "npz":
        file = f"{stem}.npz"
        stored = {role: data.stored() for role, data in layer.arrays.items()}
        np.savez(folder / file, **stored, **layer.parameters)  # type: ignore[arg-type]
    else:
        file = f"{stem}.*.hex"
        for role, data in layer.arrays.items():
            name = f"{stem}.{role}.hex"
            arrays[role] |= hex_files.write(folder / name, data, style.word_bits, style.layout)
    return {
        **{field: getattr(layer, field) for field in ("operator", "type", "name", "kernel")},
        "file": file,
        "rounding": layer.rounding,
        "note": layer.note,
        "parameters": dict(layer.parameters),
        "arrays": arrays,
    }


def _described(layer: IntegerLayer, role: str, data: TensorData) -> Json:
    facts: Json = {"dtype": data.dtype.numpy.name, "shape": data.shape, "dims": data.dims}
    if role in layer.ids:
        facts |= {"id": layer.ids[role], "name": data.name}
    if (q := data.quantization) is not None and q.block_shape is None:
        facts |= {"scale": q.scale.tolist(), "zero_point": q.zero_point.tolist()}
    return facts


def read_activations(folder: Path) -> dict[int, Array] | None:
    """The inputs and outputs of the layers, by tensor id. None if this is no folder of vectors."""
    if not (folder / manifest.NAME).is_file():
        return None
    with reading(str(folder / manifest.NAME)):
        document = from_json(disk_folder(folder).open(manifest.NAME))
        if MARK not in document:
            return None
        if document[MARK] != VERSION:
            raise FormatError(
                f"it is version {document[MARK]!r} of golden vectors: upgrade tensorlab"
            )
        if document["format"] == "c":
            raise FormatError("C headers are not read back: dump with format='hex' or 'npz'")
        found = {}
        for role, layer in product(("input", "output"), document["layers"]):
            facts = layer["arrays"][role]
            if (file := folder / Path(facts.get("file", layer["file"])).name).exists():
                found[facts["id"]] = _read(file, role, facts)
        if not found:
            raise FormatError("none of the inputs and outputs that it lists is beside it")
        return found


def _read(file: Path, role: str, facts: Json) -> Array:
    if "words" not in facts:
        with file_errors(file), np.load(file) as arrays:
            return np.asarray(arrays[role])
    count = math.prod(facts.get("stored_shape") or facts["shape"])
    stored = hex_files.read(
        read_text(file, MAX_HEX_BYTES), file.name, count, np.dtype(facts["dtype"])
    )
    return hex_files.restored(stored, facts)
