"""Immutable records of a model's structure, the same for circle and TFLite.

A graph is changed only through the editor in `_passes`. Edits append tensors and never
renumber them, so a key means the same tensor in a model and in all that derive from it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from tensorlab._core.dtypes import TARGET_OF, Array, DType, Format, TargetName
from tensorlab._core.storage import Blob

Key = tuple[int, int]
"""A tensor's identity: its subgraph, and its index there."""

ABSENT = -1
"""The index that stands for an optional input that was left out."""


@dataclass(frozen=True, slots=True)
class BlockDetails:
    """Block parameters, which live in other tensors of the same subgraph."""

    scales: int
    zero_points: int = ABSENT
    block_size: int = 0
    block_shape: tuple[int, ...] | None = None
    axes: tuple[int, ...] | None = None
    """Set only for TFLite's multi-axis form: the axes that the scales run along."""


@dataclass(frozen=True, slots=True)
class MXDetails:
    """Marks an activation whose scales are found at run time, in blocks along `axis`."""

    axis: int


@dataclass(frozen=True, slots=True)
class CustomDetails:
    data: bytes


@dataclass(frozen=True, slots=True)
class Foreign:
    """A table from a newer schema, kept as bytes so that saving can put it back."""

    format: Format
    tag: int
    vtable: bytes
    body: bytes
    phase: int
    """The table's position modulo 8, which its wide fields rely on."""


@dataclass(frozen=True, slots=True, eq=False)
class QuantParams:
    """A quantization table just as the file has it, right or wrong. Vectors are 1-D or None.

    `constants.quantization_of` gives the checked `Quantization` that it stands for.
    """

    scale: Array | None = None
    zero_point: Array | None = None
    axis: int = 0
    min: Array | None = None
    max: Array | None = None
    details: BlockDetails | MXDetails | CustomDetails | Foreign | None = None


@dataclass(frozen=True, slots=True, eq=False)
class SparseLevel:
    """One level of a sparse traversal. Index vectors keep their type: int32, uint16 or uint8."""

    compressed: bool
    dense_size: int = 0
    segments: Array | None = None
    indices: Array | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Sparsity:
    traversal_order: tuple[int, ...]
    block_map: tuple[int, ...]
    levels: tuple[SparseLevel, ...]


class VariantType(NamedTuple):
    shape: tuple[int, ...] | None
    dtype: DType
    has_rank: bool


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    name: str
    dtype: DType
    shape: tuple[int, ...]
    data: Blob | None = None
    """The packed values of a constant; None, never empty, for any other tensor."""
    quant: QuantParams | None = None
    shape_signature: tuple[int, ...] | None = None
    """The shape with -1 for each dynamic axis."""
    is_variable: bool = False
    sparsity: Sparsity | None = None
    has_shape: bool = True
    """False where the file has no shape vector at all, which ONE reads as an unknown rank."""
    has_rank: bool = False
    variants: tuple[VariantType, ...] = ()
    compression: int = 0
    external_buffer: int = 0
    buffer: int = 0
    """The buffer index that the file gave. Only a hint: `data` decides what is saved."""
    damage: str | None = None
    """What the reader found wrong. `constants.fault_of` adds all that it can find later."""

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def nbytes(self) -> int:
        """The stored size of a constant; for other tensors, the size that they would take."""
        return self.dtype.nbytes(max(self.count, 0)) if self.data is None else self.data.nbytes


class OperatorCode(NamedTuple):
    type: str
    custom_code: str | None = None
    version: int = 1

    @property
    def label(self) -> str:
        """The type as tables show it: `CONV_2D`, `CUSTOM:Erf`, `UNKNOWN_215`."""
        return f"CUSTOM:{self.custom_code or ''}" if self.type == "CUSTOM" else self.type


@dataclass(frozen=True, slots=True, eq=False)
class Operator:
    type: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options_table: str | None = None
    """The schema's name for the options, such as `Conv2DOptions`; None for no tag."""
    options: Mapping[str, Any] | None = None
    """Every field, by its snake_case name in circle's schema; None for no table.

    Enums are names (`"RELU"`), tensor types lower-case names, vectors tuples.
    """
    version: int = 1
    custom_code: str | None = None
    custom_options: bytes | None = None
    custom_options_format: int = 0
    mutating_inputs: tuple[bool, ...] | None = None
    intermediates: tuple[int, ...] | None = None
    debug_metadata_index: int = -1
    foreign_options: Foreign | None = None
    """The options as bytes, where they have fields that our schema lacks. Saved instead."""
    origin: int | None = None
    """The operator's position in the file that it was read from, for ONE's operator table."""

    @property
    def code(self) -> OperatorCode:
        return OperatorCode(self.type, self.custom_code, self.version)

    @property
    def label(self) -> str:
        return self.code.label

    def input(self, position: int) -> int:
        """The tensor at an input position, or `ABSENT`."""
        return self.inputs[position] if position < len(self.inputs) else ABSENT

    def option(self, name: str, default: Any = None) -> Any:
        value = self.options.get(name) if self.options else None
        return default if value is None else value


class Use(NamedTuple):
    """A place where a tensor is read."""

    operator: int
    position: int


@dataclass(frozen=True, eq=False)
class Subgraph:
    """Indices are as the file gave them, so in a damaged one they can be out of range."""

    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    name: str | None = None
    data_format: int = 0
    debug_metadata_index: int = -1

    def has(self, index: int) -> bool:
        return 0 <= index < len(self.tensors)

    @cached_property
    def producers(self) -> Mapping[int, int]:
        """The operator that writes each tensor."""
        return {t: at for at, op in enumerate(self.operators) for t in op.outputs if self.has(t)}

    @cached_property
    def uses(self) -> Mapping[int, list[Use]]:
        """Where each tensor is read, in operator order. Unused tensors have no entry."""
        found: dict[int, list[Use]] = {}
        for at, op in enumerate(self.operators):
            for position, index in enumerate(op.inputs):
                if self.has(index):
                    found.setdefault(index, []).append(Use(at, position))
        return found


@dataclass(frozen=True, slots=True)
class Signature:
    key: str | None
    subgraph: int
    inputs: tuple[tuple[str, int], ...]
    outputs: tuple[tuple[str, int], ...]


class Metadata(NamedTuple):
    name: str
    data: Blob | None
    buffer: int = 0


class ExternalBuffer(NamedTuple):
    """A TFLite reference to bytes in another file."""

    id: int
    group: int
    offset: int
    length: int
    packing: str | None


@dataclass(frozen=True, eq=False)
class Graph:
    """A whole model."""

    format: Format
    subgraphs: tuple[Subgraph, ...]
    version: int = 0
    description: str | None = None
    signatures: tuple[Signature, ...] = ()
    metadata: tuple[Metadata, ...] = ()
    name: str = "model"
    """What messages call the model: its file's name, if it came from one."""
    outside_buffers: bool = False
    """Whether constants lie behind the flatbuffer even when they would fit inside."""
    archive: Blob | None = None
    """The zip that TFLite's metadata tools append."""
    external_groups: tuple[str, ...] = ()
    external_buffers: tuple[ExternalBuffer, ...] = ()
    quantized_for: TargetName | None = None
    """Whose rules an edit followed, which need not be the format's own."""
    unsaved_metadata: tuple[str, ...] = ()
    """The entries for which a file has no room."""

    # The file's own numbering, which saving keeps where it can. Edits may ignore these.
    operator_codes: tuple[OperatorCode, ...] = ()
    buffers: tuple[Blob | None, ...] = ()
    unused_buffers: tuple[int, ...] = ()
    metadata_buffers: tuple[int, ...] = ()

    source: Blob | None = field(default=None, init=False)
    """The whole file, as long as the graph is just what was read: `replace` drops it."""

    @property
    def target(self) -> TargetName:
        return self.quantized_for or TARGET_OF[self.format]

    def tensor(self, key: Key) -> Tensor:
        return self.subgraphs[key[0]].tensors[key[1]]

    def tensors(self) -> Iterator[tuple[Key, Tensor]]:
        for number, subgraph in enumerate(self.subgraphs):
            for index, tensor in enumerate(subgraph.tensors):
                yield (number, index), tensor

    def constants(self) -> Iterator[tuple[Key, Tensor]]:
        return ((key, tensor) for key, tensor in self.tensors() if tensor.is_constant)

    def with_subgraph(self, number: int, subgraph: Subgraph) -> "Graph":
        kept = self.subgraphs
        return replace(self, subgraphs=(*kept[:number], subgraph, *kept[number + 1 :]))

    @cached_property
    def keys_by_name(self) -> Mapping[str, list[Key]]:
        found: dict[str, list[Key]] = {}
        for key, tensor in self.tensors():
            found.setdefault(tensor.name, []).append(key)
        return found


class Change(NamedTuple):
    """A row of `Model.changes`: what an edit did to a tensor, and why."""

    subgraph: int
    id: int
    name: str
    action: str
    reason: str


Role = Literal[
    "input", "output", "activation", "variable", "weight", "bias", "constant", "parameter", "scales"
]
"""What a tensor is for.

A `parameter` decides an operator's behaviour (a shape, an axis, a permutation), `scales` holds
another tensor's block parameters, and `constant` is any other stored operand.
"""
