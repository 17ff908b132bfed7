"""xarray's own front door: `xr.open_datatree("net.circle")`.

xarray imports this module whenever it lists its engines, whatever file is being opened.
"""

import io
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import xarray as xr
from xarray.backends import BackendEntrypoint

from tensorlab._arrays.convert import NODE_VARIABLE, to_array
from tensorlab._arrays.lazy import unwrapped
from tensorlab._core import keys
from tensorlab._core.errors import ArgumentError, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.constants import fault_of, load
from tensorlab._formats.flatbuffer.identify import format_in
from tensorlab._formats.flatbuffer.reader import read_model


class TensorlabBackend(BackendEntrypoint):
    """A model as a flat tree with one lazy node per constant.

    >>> tl.sample().save("net.circle")
    >>> tree = xr.open_datatree("net.circle")
    >>> tree["conv%2Fweight"]["tensor"].tl.layout
    'OHWI'
    >>> xr.open_dataset("net.circle", group="conv/bias")["tensor"].attrs["name"]
    'conv/bias'
    """

    description = "Open the constants of circle and TFLite models"
    supports_groups = True

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        try:
            if format_in(_head(filename_or_obj)):
                return True
        except (OSError, ValueError):
            pass
        # By its suffix we also claim a missing or damaged model, to say what is wrong with it.
        is_path = isinstance(filename_or_obj, str | os.PathLike)
        return is_path and os.fsdecode(filename_or_obj).lower().endswith((".circle", ".tflite"))

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        group: keys.KeyLike | None = None,
    ) -> xr.Dataset:
        """The constant that `group` names: a node of the tree, or any key that `Model` takes."""
        graph = read_model(filename_or_obj)
        if group is None:
            raise ArgumentError(
                f"the constants of {graph.name} do not fit one Dataset: pick one with group=NAME, "
                "or open them all with xr.open_datatree"
            )
        key = _key_of(graph, group)
        if key is None:
            return _root(graph)
        return _node(graph, key).drop_vars(_as_list(drop_variables), errors="ignore")

    def open_groups_as_dict(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        group: keys.KeyLike | None = None,
    ) -> dict[str, xr.Dataset]:
        """Every constant, but for those whose own name or node is in `drop_variables`."""
        if group not in (None, "/"):
            return {
                "/": self.open_dataset(filename_or_obj, drop_variables=drop_variables, group=group)
            }
        graph, dropped = read_model(filename_or_obj), _as_list(drop_variables)
        groups = {"/": _root(graph)}
        for node, key in _nodes(graph).items():
            if node in dropped or graph.tensor(key).name in dropped:
                continue
            if fault := fault_of(graph, key):
                warn(f"{keys.mention(graph, key)} is damaged, so its node is empty: {fault}")
                groups[f"/{node}"] = xr.Dataset(attrs=_identity(graph, key) | {"damage": fault})
            else:
                groups[f"/{node}"] = _node(graph, key).drop_vars(dropped, errors="ignore")
        return groups

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> xr.DataTree:
        groups = self.open_groups_as_dict(filename_or_obj, **options)
        root = groups.pop("/")
        return xr.DataTree(root, {path[1:]: xr.DataTree(node) for path, node in groups.items()})


def _head(source: object) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source[:8])
    if isinstance(source, io.BufferedIOBase | io.RawIOBase):
        position = source.tell()
        try:
            source.seek(0)
            return source.read(8) or b""
        finally:
            source.seek(position)
    if isinstance(source, str | os.PathLike) and (path := Path(source).expanduser()).is_file():
        with path.open("rb") as stream:
            return stream.read(8)
    return b""


def _nodes(graph: Graph) -> dict[str, Key]:
    """Names are percent-escaped, and an empty or repeated one is followed by `#subgraph,id`."""
    nodes = {}
    for key, tensor in graph.constants():
        name = re.sub(r"[%/#\x00-\x1f]", lambda found: quote(found[0], safe=""), tensor.name)
        if name in (".", ".."):
            name = name.replace(".", "%2E")
        is_unique = keys.shortest_key(graph, key) != key
        nodes[name if is_unique else f"{name}#{key[0]},{key[1]}"] = key
    return nodes


def _key_of(graph: Graph, group: keys.KeyLike) -> Key | None:
    """None for the root."""
    if group == "/":
        return None
    if isinstance(group, str) and (key := _nodes(graph).get(group.removeprefix("/"))):
        return key
    return keys.resolve(graph, group)


def _root(graph: Graph) -> xr.Dataset:
    return xr.Dataset(attrs={"format": graph.format, "version": graph.version})


def _node(graph: Graph, key: Key) -> xr.Dataset:
    array = to_array(load(graph, key))
    array.data = unwrapped(array.variable)  # xarray wraps it again, as its `cache` option says
    for variable in (array.variable, *array.coords.variables.values()):
        variable.encoding["source"] = graph.name
    array.attrs["name"] = graph.tensor(key).name
    node = array.to_dataset(name=NODE_VARIABLE)
    node.attrs = _identity(graph, key)
    return node


def _identity(graph: Graph, key: Key) -> dict[str, Any]:
    return {"name": graph.tensor(key).name, "subgraph": key[0], "id": key[1]}


def _as_list(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
