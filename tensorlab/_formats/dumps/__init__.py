"""Tensors as files for simulators and other tools, and back.

`containers` has a module for each kind of file, and `catalog` a row. `write` and `read` serve them
all. The other modules hold what the kinds share: descriptions, manifests, folders and payloads.
"""

from tensorlab._formats.dumps.catalog import FORMATS
from tensorlab._formats.dumps.read.reader import Source, read_many, read_tensor
from tensorlab._formats.dumps.write.writer import (
    Destination,
    DumpReport,
    header_preview,
    write_constants,
    write_many,
    write_tensor,
)

__all__ = [
    "FORMATS",
    "Destination",
    "DumpReport",
    "Source",
    "header_preview",
    "read_many",
    "read_tensor",
    "write_constants",
    "write_many",
    "write_tensor",
]
