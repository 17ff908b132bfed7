"""ONE's quantization config: the JSON that gives single layers another type or granularity."""

import json
import os
from collections.abc import Iterator, Mapping
from statistics import mode
from typing import Any, NamedTuple

from tensorlab._core.errors import FormatError, UnsupportedError, warn
from tensorlab._core.graph import Graph, Operator, Subgraph, Tensor
from tensorlab._formats.documents import parse_json
from tensorlab._formats.files import as_path, atomic_write, read_text
from tensorlab._ops.operators import rule_of
from tensorlab._targets import ONE

_TYPES = ("uint8", "int16")
_GRANULARITIES = {"layer": "tensor", "channel": "channel"}
_DEFAULT_TYPE, _DEFAULT_GRANULARITY = "default_quantization_dtype", "default_granularity"


class Config(NamedTuple):
    dtype: str | None
    granularity: str | None
    layers: dict[str, str]
    """A scheme for the output of each layer."""


def is_config(overrides: object) -> bool:
    """Whether this is a config or its path, and not a dict from keys to schemes."""
    if isinstance(overrides, Mapping):
        return isinstance(overrides.get("layers"), list) or _DEFAULT_TYPE in overrides
    return isinstance(overrides, str | os.PathLike)


def read_config(source: Any, graph: Graph) -> Config:
    """Read a config for a model; of its alternate names, the first set that the model has wins."""
    where = "the quantization config" if isinstance(source, Mapping) else str(source)
    text = None if isinstance(source, Mapping) else read_text(as_path(source))
    try:
        return _parse(source if text is None else parse_json(text), graph)
    except FormatError as error:
        raise FormatError(f"{where}: {error}") from None


def config_of(graph: Graph) -> dict[str, Any]:
    """The config that makes circle-quantizer give each layer the precision that it has here."""
    found = [layer for subgraph in graph.subgraphs for layer in _layers_of(subgraph)]
    integer = [layer for layer in found if layer.dtype != "float32"]
    weights = {tensor.dtype.name for _, tensor in graph.constants() if _is_scaled(tensor)}
    types = {layer.dtype for layer in integer} | (weights - {"int32", "int64"})
    if not integer or not types <= set(_TYPES):
        raise UnsupportedError(
            f"ONE's config describes uint8 and int16 models, and {graph.name} is not one: "
            "quantize it with activations='uint8' or 'int16', and target='one'"
        )
    if floats := [layer.name for layer in found if layer.dtype == "float32"]:
        warn(f"ONE's config cannot keep a layer float, so it leaves out {floats[:5]}")
    # circle-quantizer gives the default type to the model's inputs and outputs.
    main = graph.subgraphs[0]
    edges = {main.tensors[index].dtype.name for index in main.inputs + main.outputs} & set(_TYPES)
    dtype = edges.pop() if len(edges) == 1 else mode(layer.dtype for layer in integer)
    kind = mode([each.kind for each in integer if each.dtype == dtype and each.kind] or ["channel"])
    others = [layer for layer in integer if (layer.dtype, layer.kind or kind) != (dtype, kind)]
    for layer in others:
        if not layer.name or len(graph.keys_by_name[layer.name]) > 1:
            raise UnsupportedError(
                f"ONE's config finds layers by name, and {layer.name!r} does not name just one "
                f"tensor of {graph.name}"
            )
    layers = [
        {"name": layer.name, "dtype": layer.dtype, "granularity": layer.kind or "channel"}
        for layer in others
    ]
    return {_DEFAULT_TYPE: dtype, _DEFAULT_GRANULARITY: kind, "layers": layers}


def write_config(config: Mapping[str, Any], path: Any) -> None:
    with atomic_write(as_path(path)) as file:
        file.write(json.dumps(config, indent=2).encode() + b"\n")


def _parse(document: Any, graph: Graph) -> Config:
    if not isinstance(document, Mapping) or not is_config(document):
        raise FormatError('expected an object with a list named "layers"')
    entries = document.get("layers", [])
    if not isinstance(entries, list) or not all(isinstance(e, Mapping) for e in entries):
        raise FormatError('"layers" must be a list of objects')
    variants = [_schemes_by_name(entries, variant) for variant in _variants(entries)]
    layers = next((v for v in variants if v.keys() <= graph.keys_by_name.keys()), variants[0])
    dtype = _choice(document, _DEFAULT_TYPE, _TYPES) if _DEFAULT_TYPE in document else None
    if _DEFAULT_GRANULARITY not in document:
        return Config(dtype, None, layers)
    return Config(dtype, _granularity(document, _DEFAULT_GRANULARITY), layers)


def _variants(entries: list[Mapping[str, Any]]) -> list[str | None]:
    alternates = [entry.get("alternate", {}) for entry in entries]
    if not all(isinstance(alternate, Mapping) for alternate in alternates):
        raise FormatError('"alternate" must be an object whose values are lists of names')
    return [None, *dict.fromkeys(key for alternate in alternates for key in alternate)]


def _schemes_by_name(entries: list[Mapping[str, Any]], variant: str | None) -> dict[str, str]:
    schemes: dict[str, str] = {}
    for entry in entries:
        names = [entry["name"]] if "name" in entry else entry.get("names")
        names = entry.get("alternate", {}).get(variant, names)
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise FormatError(f'a layer needs a "name" or a list of "names": {entry}')
        scheme = f"{_choice(entry, 'dtype', _TYPES)}/{_granularity(entry, 'granularity')}"
        for name in names:
            if name in schemes:
                raise FormatError(f"the layer {name!r} is listed twice: keep one entry")
            schemes[name] = scheme
    return schemes


def _granularity(entry: Mapping[str, Any], field: str) -> str:
    return _GRANULARITIES[_choice(entry, field, tuple(_GRANULARITIES))]


def _choice(entry: Mapping[str, Any], field: str, choices: tuple[str, ...]) -> str:
    word = str(entry.get(field)).lower()
    if word not in choices:
        raise FormatError(f'"{field}" must be {" or ".join(choices)}, not {entry.get(field)!r}')
    return word


class _LayerSetting(NamedTuple):
    name: str
    dtype: str
    kind: str | None
    """ONE's word for the granularity; None where that makes no difference."""


def _is_scaled(tensor: Tensor) -> bool:
    return tensor.quant is not None and tensor.quant.scale is not None


def _layers_of(subgraph: Subgraph) -> Iterator[_LayerSetting]:
    for op in subgraph.operators:
        if op.outputs and op.type not in ("QUANTIZE", "DEQUANTIZE"):
            output = subgraph.tensors[op.outputs[0]]
            if output.dtype.name == "float32" or _is_scaled(output):
                yield _LayerSetting(output.name, output.dtype.name, _kind_of(subgraph, op))


def _kind_of(subgraph: Subgraph, op: Operator) -> str | None:
    if not (rule_of(op).affine or ONE.support(op).scale_per_value):
        return None
    weight = subgraph.tensors[op.inputs[1]]
    if not weight.quant or weight.quant.scale is None or not weight.shape:
        return None
    if weight.quant.scale.size > 1:
        return "channel"
    has_channels = weight.shape[rule_of(op).operand(1).channel_axis or 0] > 1
    return "layer" if has_channels and weight.dtype.name == "uint8" else None
