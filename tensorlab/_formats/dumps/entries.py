"""A tensor found in a dump, and its quantization in the form that ONE's files share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Graph, Key
from tensorlab._core.quantization import Quantization
from tensorlab._formats.dumps.description import with_parameters


class DumpedTensor(NamedTuple):
    """A tensor in a dump. Listing a dump reads no values."""

    key: Key | None
    name: str
    place: str
    """Its file, or its group in an HDF5 file."""
    load: Callable[[], TensorData]

    @classmethod
    def loaded(cls, key: Key | None, place: str, data: TensorData) -> "DumpedTensor":
        return cls(key, data.name, place, lambda: data)


def one_tables(quantization: Quantization | None) -> dict[str, Array]:
    """A quantization as circle stores it: vectors, and an axis even for a single scale."""
    if quantization is None:
        return {}
    return {
        "scale": quantization.scale.reshape(-1),
        "zero_point": quantization.zero_point.reshape(-1),
        "quantized_dimension": np.array(quantization.axis or 0, np.int32),
    }


def with_one_tables(data: TensorData, scale: Array, zero_point: Array, axis: int) -> TensorData:
    """The inverse of `one_tables`."""
    if len(data.shape) == 1:
        axis = 0  # old converters gave a bias the axis of its filter
    channels = axis if scale.size != 1 else None
    return with_parameters(data, {"scale": scale, "zero_point": zero_point, "axis": channels})


def stored_tables(graph: Graph, key: Key) -> dict[str, Array]:
    """A tensor's quantization table just as the model has it."""
    if (quant := graph.tensor(key).quant) is None:
        return {}
    vectors = {name: getattr(quant, name) for name in ("min", "max", "scale", "zero_point")}
    tables = {name: array for name, array in vectors.items() if array is not None and array.size}
    return {**tables, "quantized_dimension": np.array(quant.axis, np.int32)}
