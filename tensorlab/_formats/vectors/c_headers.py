"""A C99 header for each layer, and the program that computes the layers from them."""

import re
import textwrap
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from tensorlab._core.data import TensorData
from tensorlab._core.errors import UnsupportedError
from tensorlab._core.integer_layer import IntegerLayer

_MAX_RANK = 8
_PER_LINE = 16


def write_layer(path: Path, layer: IntegerLayer) -> None:
    """The file's stem is the layer's identifier."""
    name, title = path.stem, _plain(f"{layer.operator} {layer.type} {layer.name}")
    fields = {"name": f'"{title}"', "kernel": layer.kernel.upper()}
    if layer.rounding:
        fields["rounding"] = f"ROUND_{layer.rounding.upper()}"
    fields |= {role: _tensor(f"{name}_{role}", data) for role, data in layer.arrays.items()}
    fields |= {parameter: str(value) for parameter, value in layer.parameters.items()}
    with path.open("w", encoding="ascii", newline="\n") as out:
        out.write(f'// Operator {title}\n#pragma once\n#include "vectors.h"\n\n')
        for role, data in layer.arrays.items():
            values = data.stored().reshape(-1)
            element = "double" if values.dtype.kind == "f" else f"{values.dtype.name}_t"
            out.write(f"static const {element} {name}_{role}[{values.size}] = {{\n")
            for start in range(0, values.size, _PER_LINE):
                out.write(
                    f"  {', '.join(map(repr, values[start : start + _PER_LINE].tolist()))},\n"
                )
            out.write("};\n")
        body = "".join(f".{field} = {value},\n" for field, value in fields.items())
        out.write(f"\nstatic const Layer {name} = {{\n{textwrap.indent(body, '  ')}}};\n")


def write_checker(folder: Path, headers: Sequence[str]) -> None:
    includes = "".join(f'#include "{header}"\n' for header in headers)
    listed = "".join(f"  &{header.removesuffix('.h')},\n" for header in headers)
    text = f"#pragma once\n{includes}\nstatic const Layer *const layers[] = {{\n{listed}}};\n"
    (folder / "layers.h").write_bytes(text.encode())
    for name in ("check.c", "vectors.h"):
        (folder / name).write_bytes((files(__package__) / name).read_bytes())


def _tensor(identifier: str, data: TensorData) -> str:
    if len(data.shape) > _MAX_RANK:
        raise UnsupportedError(f"the C headers hold at most {_MAX_RANK} axes: use format='npz'")
    shape = ", ".join(map(str, data.shape or (1,)))
    return f"{{{identifier}, {data.dtype.numpy.itemsize}, {len(data.shape) or 1}, {{{shape}}}}}"


def _plain(text: str) -> str:
    """A model's text must not end a comment or a string, or make a trigraph."""
    return re.sub(r"[^A-Za-z0-9 /;:.,_-]|/(?=/)", "_", text)[:200]
