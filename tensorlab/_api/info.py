"""`TensorInfo`: all about a tensor but its values."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from tensorlab._arrays.convert import to_array
from tensorlab._core import layouts, rearrange
from tensorlab._core.data import TensorData
from tensorlab._core.dims import Dims, is_unnamed, layout_name
from tensorlab._core.dtypes import TargetName, dtype_of
from tensorlab._core.errors import ArgumentError, FormatError, UnsupportedError
from tensorlab._core.graph import Graph, Key, Subgraph
from tensorlab._core.layouts import Layout
from tensorlab._core.quantization import Quantization, parameters_at
from tensorlab._core.scale_tables import check_fits, fitting_dtype, runs_along
from tensorlab._formats.constants import fault_of, quantization_of
from tensorlab._ops.inference import dims_of, role_of


class OperatorId(int):
    """An operator's `id` in `Model.operators`, which also knows its `type`."""

    type: str

    @classmethod
    def of(cls, subgraph: Subgraph, index: int) -> Self:
        found = cls(index)
        found.type = subgraph.operators[index].label
        return found


@dataclass(frozen=True, init=False, repr=False)
class TensorInfo:
    """A tensor's description, from `Model.info` or made by hand. Changes give a new one.

    A -1 in `shape` marks a dynamic axis.

    >>> info = tl.sample().info("conv")
    >>> info.shape, info.layout, info.producer.type
    ((1, 8, 8, 32), 'NHWC', 'CONV_2D')
    >>> tl.TensorInfo("frame", "uint8", (1, 3, 224, 224), layout="NCHW").nbytes
    150528
    """

    name: str
    dtype: str
    """The stored type, such as `"int4"`."""
    shape: tuple[int, ...]
    """The size of each axis; a dynamic one has the placeholder that the file gives, usually 1."""
    shape_signature: tuple[int, ...] | None
    """The shape with -1 for each dynamic axis; None if even the rank is unknown."""
    dims: Dims
    """The name of each axis."""
    nbytes: int
    quantization: Quantization | None
    attrs: dict[str, Any]
    """Your own attributes. They follow every change, and end up in `zeros()`."""
    subgraph: int | None = None
    id: int | None = None
    role: str | None = None
    """As in `Model.tensors`: `"weight"`, `"bias"`, `"activation"`, `"input"` and so on."""
    constant: bool = False
    producer: OperatorId | None = None
    """The `id` of the operator that writes the tensor; its `.type` names it."""
    consumers: tuple[OperatorId, ...] = ()
    """The operators that read it."""
    damage: str | None = None
    """What is wrong with the tensor in its file."""
    _target: TargetName | None = None

    def __hash__(self) -> int:
        """So that it can be a key in a dict of inputs, overrides or new values."""
        return hash((self.name, self.subgraph, self.id))

    def __init__(
        self,
        name: str,
        dtype: DTypeLike,
        shape: Sequence[int],
        *,
        layout: Layout = "...",
        quantization: Quantization | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        signature = rearrange.as_shape(shape)
        if any(size < -1 for size in signature):
            raise ArgumentError(f"{signature} is not a shape: only -1, for dynamic, is negative")
        sizes, stored = tuple(map(abs, signature)), dtype_of(dtype)
        if quantization is not None:
            check_fits(quantization, sizes)
        vars(self).update(
            name=name,
            dtype=stored.name,
            shape=sizes,
            shape_signature=signature,
            dims=layouts.dims_for(layout, sizes),
            nbytes=stored.nbytes(math.prod(sizes)),
            quantization=quantization,
            attrs=dict(attrs or {}),
        )

    @property
    def layout(self) -> str:
        """The dims as one word, with `?` for an axis that has no name.

        >>> tl.sample().info("depthwise/weight").layout
        'IHWO'
        """
        return layout_name(self.dims)

    @property
    def is_static(self) -> bool:
        """Whether the size of every axis is known before the model runs.

        >>> tl.TensorInfo("tokens", "int32", (-1, 16)).is_static
        False
        """
        return self.shape_signature is not None and min(self.shape_signature, default=0) >= 0

    def to_layout(self, layout: Layout) -> Self:
        """Move the axes into another order.

        >>> tl.sample().info("conv").to_layout("NCHW").shape
        (1, 32, 8, 8)
        """
        axes = layouts.permutation(self.dims, self.shape, layout)
        signature = self.shape_signature
        return self._with(
            shape=tuple(self.shape[axis] for axis in axes),
            shape_signature=signature and tuple(signature[axis] for axis in axes),
            dims=tuple(self.dims[axis] for axis in axes),
            quantization=rearrange.permute_quantization(self.quantization, axes),
        )

    def relabel(self, layout: Layout) -> Self:
        """Give the axes other names, and leave the shape as it is.

        >>> tl.sample().info("conv").relabel("N...C").layout
        'N??C'
        """
        return self._with(dims=layouts.dims_for(layout, self.shape))

    def reshape(self, shape: Sequence[int] | int, layout: Layout | None = None) -> Self:
        """Another shape with as many elements, in which one size may be -1.

        >>> tl.sample().info("conv").reshape((1, -1), "NC").shape
        (1, 2048)
        """
        if not self.is_static:
            raise ArgumentError(
                f"{self.name!r} has the dynamic shape {self.shape_signature}, so its element "
                "count is unknown: fix the batch with with_batch before reshaping"
            )
        new = rearrange.complete_shape(shape, self.shape)
        q = rearrange.reshape_quantization(self.quantization, self.dims, self.shape, new)
        dims = rearrange.reshaped_dims(self.dims, new, layout)
        return self._with(shape=new, shape_signature=new, dims=dims, quantization=q)

    def with_batch(self, size: int) -> Self:
        """Set the size of `N`, or else of a first axis that has no name.

        >>> tl.sample().info("image").with_batch(8).shape
        (8, 8, 8, 1)
        """
        if not isinstance(size, int | np.integer) or isinstance(size, bool) or size < 1:
            raise ArgumentError(f"a batch size is a whole number from 1 up, not {size!r}")
        if "N" not in self.dims and not (self.dims and is_unnamed(self.dims[0])):
            raise ArgumentError(
                f"{self.name!r} has no batch axis in layout {self.layout!r}: relabel one as N"
            )
        axis = self.dims.index("N") if "N" in self.dims else 0
        if size != self.shape[axis] and runs_along(self.quantization, axis):
            raise ArgumentError(
                f"{self.name!r} has scales along its batch axis, which fix its size"
            )

        def resized(shape: tuple[int, ...]) -> tuple[int, ...]:
            return (*shape[:axis], int(size), *shape[axis + 1 :])

        signature = self.shape_signature
        return self._with(
            shape=resized(self.shape), shape_signature=signature and resized(signature)
        )

    def with_dtype(self, dtype: DTypeLike) -> Self:
        """Another stored type. Scales belong to the type they were made for, and are dropped.

        >>> tl.sample().info("image").with_dtype("int4").nbytes
        32
        """
        name = dtype_of(dtype).name
        kept = self.quantization if name == self.dtype else None
        return self._with(dtype=name, quantization=kept)

    def with_attrs(self, **attrs: Any) -> Self:
        """Add attributes of your own.

        >>> tl.sample().info("image").with_attrs(camera="front").to_layout("NCHW").attrs
        {'camera': 'front'}
        """
        return self._with(attrs=self.attrs | attrs)

    def zeros(self) -> xr.DataArray:
        """A writable array of this description whose real values are 0.

        A quantized one therefore holds its zero point.

        >>> tl.sample().info("image").with_batch(2).zeros().sizes
        Frozen({'N': 2, 'H': 8, 'W': 8, 'C': 1})
        """
        dtype = dtype_of(self.dtype)
        if self.damage:
            raise FormatError(f"tensor {self.name!r} is damaged: {self.damage}")
        if dtype.kind == "opaque":
            raise UnsupportedError(f"{self.name!r} is of type {dtype}, which has no values")
        try:
            values = np.zeros(self.shape, dtype.numpy)
        except (MemoryError, ValueError):
            raise UnsupportedError(f"{self.name!r} {self.shape} does not fit in memory") from None
        if dtype.kind == "string":
            values[...] = b""
        if self.quantization is not None and self.quantization.zero_point.any():
            values[...] = parameters_at(self.quantization, [slice(0, n) for n in self.shape])[1]
        data = TensorData.of(
            values, self.name, dims=self.dims, dtype=dtype, quantization=self.quantization
        )
        array = to_array(replace(data, target=self._target, notes=self.attrs))
        return array.copy(deep=False, data=values)

    def __repr__(self) -> str:
        users = ", ".join(f"{op} {op.type}" for op in self.consumers)
        facts = {
            "key": None if self.id is None else (self.subgraph, self.id),
            "role": self.role,
            "nbytes": f"{self.nbytes:,}",
            "dynamic": None if self.is_static else self.shape_signature or "unknown rank",
            "quantization": self.quantization,
            "producer": None if self.producer is None else f"{self.producer} {self.producer.type}",
            "consumers": users,
            "damage": self.damage,
            "attrs": self.attrs,
        }
        lines = [f"  {label:<13}{fact}" for label, fact in facts.items() if fact]
        title = f"TensorInfo {self.name!r} {self.dtype} {self.shape} {self.layout}"
        return "\n".join([title.rstrip(), *lines])

    def _with(self, **changes: Any) -> Self:
        new = copy.copy(self)
        vars(new).update({"attrs": dict(self.attrs), **changes})
        dtype, count = dtype_of(new.dtype), math.prod(new.shape)
        if new.quantization is not None:
            dtype = fitting_dtype(dtype, new.quantization, new.shape)
        if (dtype.name, count) != (self.dtype, math.prod(self.shape)):
            vars(new).update(dtype=dtype.name, nbytes=dtype.nbytes(count))
        return new


def tensor_info(graph: Graph, key: Key) -> TensorInfo:
    """Describe any tensor, a damaged one included."""
    subgraph, tensor, index = graph.subgraphs[key[0]], graph.tensor(key), key[1]
    damage = fault_of(graph, key)
    producer = subgraph.producers.get(index)
    consumers = dict.fromkeys(use.operator for use in subgraph.uses.get(index, ()))
    signature = tensor.shape_signature
    if signature is None or len(signature) != len(tensor.shape):
        signature = tensor.shape
    info = TensorInfo.__new__(TensorInfo)  # the file's word is not checked as a user's is
    vars(info).update(
        name=tensor.name,
        dtype=tensor.dtype.name,
        shape=tensor.shape,
        shape_signature=signature if _has_rank(graph, key) else None,
        dims=dims_of(graph, key),
        nbytes=tensor.nbytes,
        quantization=None if damage else quantization_of(graph, key),
        attrs={},
        subgraph=key[0],
        id=index,
        role=role_of(graph, key),
        constant=tensor.is_constant,
        producer=None if producer is None else OperatorId.of(subgraph, producer),
        consumers=tuple(OperatorId.of(subgraph, at) for at in consumers),
        damage=damage,
        _target=graph.target,
    )
    return info


def _has_rank(graph: Graph, key: Key) -> bool:
    """Without a shape vector, ONE sees an unknown rank and LiteRT a scalar."""
    tensor = graph.tensor(key)
    return tensor.has_shape or tensor.has_rank or tensor.is_constant or graph.format == "tflite"


class SubgraphSummary(NamedTuple):
    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    tensor_count: int
    operator_count: int


def subgraph_summaries(graph: Graph) -> list[SubgraphSummary]:
    return [
        SubgraphSummary(s.name or "", s.inputs, s.outputs, len(s.tensors), len(s.operators))
        for s in graph.subgraphs
    ]


def signature_summaries(graph: Graph) -> dict[str, dict[str, Any]]:
    return {
        signature.key or "": {
            "subgraph": signature.subgraph,
            "inputs": {name: (signature.subgraph, at) for name, at in signature.inputs},
            "outputs": {name: (signature.subgraph, at) for name, at in signature.outputs},
        }
        for signature in graph.signatures
    }
