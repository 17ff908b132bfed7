"""`manifest.json`: which file of a folder holds which tensor, and all that the file cannot say."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tensorlab._core.data import TensorData
from tensorlab._core.fixed_point import ROUNDINGS
from tensorlab._core.graph import Graph, Key
from tensorlab._core.quantization import Quantization
from tensorlab._formats.dumps import description
from tensorlab._formats.dumps.description import MARK, VERSION, Json
from tensorlab._formats.dumps.entries import DumpedTensor
from tensorlab._formats.dumps.multipliers import integer_layers
from tensorlab._formats.dumps.write.conversion import Fitted, unfit

NAME = "manifest.json"


def entry(key: Key | None, file: str, source: TensorData, fitted: Fitted) -> Json:
    """What the file holds; under `source`, the tensor that it was made from."""
    original = description.describe(source)
    return {
        **description.key_fields(key),
        "file": file,
        **description.describe(fitted.data),
        "layout": fitted.layout,
        "axes": fitted.axes,
        "added_axes": fitted.added_axes,
        "remarks": list(fitted.remarks),
        "source": {
            **{field: original[field] for field in ("dtype", "shape", "layout")},
            **_parameters(source.quantization),
        },
    }


def _parameters(quantization: Quantization | None) -> Json:
    if quantization is None:
        return {}
    if quantization.block_shape is not None:  # millions of scales belong in the files alone
        return {"block_shape": quantization.block_shape}
    return description.parameter_arrays(quantization)


def document(format: str, tensors: list[Json], skipped: list[Json], graph: Graph | None) -> Json:
    kernels = next((tensor.get("notes", {}).get("kernels") for tensor in tensors), None)
    layers = list(integer_layers(graph, kernels)) if graph else []
    return {
        MARK: VERSION,
        "format": format,
        "model": graph and graph.name,
        "tensors": tensors,
        "skipped": skipped,
        "layers": layers,
        "rounding_rules": {layer["rounding"]: ROUNDINGS[layer["rounding"]] for layer in layers},
    }


def scan(manifest: Json, load_file: Callable[[str], TensorData]) -> list[DumpedTensor]:
    return [
        DumpedTensor(
            description.key_in(t), str(t["name"]), str(t["file"]), partial(_load, t, load_file)
        )
        for t in manifest["tensors"]
    ]


def _load(facts: Mapping[str, Any], load_file: Callable[[str], TensorData]) -> TensorData:
    data = description.described(load_file(facts["file"]), facts)
    data = unfit(data, facts["axes"], int(facts["added_axes"]))
    q, source = data.quantization, facts["source"]
    if q is not None and q.axis is not None and "scale" in source and "axis" not in source:
        single = Quantization(
            source["scale"], zero_point=q.zero_point.flat[0] if q.scale.size else 0
        )
        if (q.scale == single.scale).all():  # IEB repeats a tensor's one scale for each channel
            return replace(data, quantization=single)
    return data
