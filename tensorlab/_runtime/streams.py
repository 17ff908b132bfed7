"""Sequences of frames, through which a model keeps its state."""

import copy
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, ArgumentTypeError, TensorlabError, suggest, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.grids import grid_of, is_encoded
from tensorlab._ops.entry import Entry
from tensorlab._runtime.frames import End, Frame, Link, input_ends, output_ends


@dataclass(frozen=True, eq=False, repr=False)
class Stream:
    """One sequence of frames, from `tl.stream`. It goes wherever `data` does."""

    _frames: Any
    _state: Mapping[object, object]

    def __len__(self) -> int:
        if isinstance(self._frames, str | os.PathLike):
            raise ArgumentTypeError("the frames of a file are only counted when a model reads it")
        is_columns = isinstance(self._frames, Mapping)
        return len(next(iter(self._frames.values()), ()) if is_columns else self._frames)

    def __getitem__(self, part: slice) -> Self:
        """A slice is a shorter stream, which starts from a fresh state."""
        if not isinstance(part, slice) or isinstance(self._frames, str | os.PathLike):
            raise ArgumentTypeError("only a stream in memory can be cut, and only by a slice")
        if isinstance(self._frames, Mapping):
            return replace(self, _frames={name: each[part] for name, each in self._frames.items()})
        return replace(self, _frames=self._frames[part])

    def __repr__(self) -> str:
        is_file = isinstance(self._frames, str | os.PathLike)
        frames = self._frames if is_file else f"{len(self):,} frames"
        return f"<tensorlab stream: {frames}{f', state {self._state}' if self._state else ''}>"


def make_stream(frames: object, state: object) -> Stream:
    if not isinstance(state, Mapping | None):
        raise ArgumentTypeError(
            f"state is a dict from each input to the output that feeds it, not {state!r}"
        )
    if isinstance(frames, Stream):
        return replace(frames, _state=frames._state if state is None else dict(state))
    if isinstance(frames, Mapping):
        frames = {name: _lasting(column) for name, column in frames.items()}
    return Stream(_lasting(frames), dict(state or {}))


def _lasting(frames: object) -> object:
    """An iterator can be read only once, and may reuse its arrays."""
    return list(map(copy.deepcopy, frames)) if isinstance(frames, Iterator) else frames


def links_of(stream: Stream, entry: Entry) -> tuple[Link, ...]:
    links = []
    for fed, given in stream._state.items():
        link = Link(_end(entry, "input", fed), _end(entry, "output", given))
        first = entry.graph.tensor(entry.inputs[link.input.position])
        second = entry.graph.tensor(entry.outputs[link.output.position])
        if first.count != second.count and -1 not in (second.shape_signature or ()):
            raise ArgumentError(
                f"state: the output {second.name!r} {second.shape} of {entry.graph.name} cannot "
                f"feed the input {first.name!r} {first.shape}"
            )
        links.append(link)
    if len({link.input.position for link in links}) == len(entry.inputs):
        raise ArgumentError(f"state takes every input of {entry.graph.name}: leave one for frames")
    return tuple(links)


def _end(entry: Entry, side: str, given: object) -> End:
    is_input = side == "input"
    keys, ends = (
        (entry.inputs, input_ends(entry)) if is_input else (entry.outputs, output_ends(entry))
    )
    # A conversion at the model's edge adds to the name that the float model had.
    for name in (given, f"{given}_Dequantize", f"{given}_Quantize"):
        if named := [end for end in ends if name in end.names]:
            return named[0]
    try:
        return ends[keys.index(entry.resolve(given))]
    except (TensorlabError, ValueError):
        names = [end.names[0] for end in ends]
        raise ArgumentError(
            f"state: {given!r} is no {side} of {entry.graph.name}, which has "
            f"{', '.join(map(repr, names[:12]))}. Write state={{input: output}}."
            f"{suggest(str(given), names)}"
        ) from None


def has_variables(graph: Graph) -> bool:
    """Whether the runtime keeps values from one run to the next."""
    return any(
        any(op.type == "ASSIGN_VARIABLE" for op in subgraph.operators)
        or any(tensor.is_variable for tensor in subgraph.tensors)
        for subgraph in graph.subgraphs
    )


class CarriedState:
    """What one model's last frame left for the next."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._last: Frame | None = None
        self._links: tuple[Link, ...] = ()
        self._sources: dict[int, Key] = {}
        self._values: dict[int, TensorData] = {}

    def resumes(self, frame: Frame | None) -> bool:
        return frame is not None and frame.follows(self._last)

    def fed(self, position: int, blank: Array) -> Array:
        """An input's array in a frame that resumes: the state, if that input takes it."""
        if (data := self._values.get(position)) is None:
            return blank
        graph, key = self._entry.graph, self._entry.inputs[position]
        dtype = graph.tensor(key).dtype
        if (data.dtype, data.quantization) == (dtype, grid_of(graph, key)):
            values = data.stored()
        else:
            values = data.real().astype(np.float32 if is_encoded(graph, key) else dtype.numpy)
        return values.reshape(blank.shape) if values.size == blank.size else values

    def remember(self, frame: Frame | None, results: Mapping[Key, TensorData]) -> None:
        if (links := frame.links if frame else ()) != self._links:
            pairs = (link.positions(self._entry) for link in links)
            self._sources = {fed: self._entry.outputs[given] for fed, given in pairs}
            self._links = links
            self._warn_of_two_grids()
        self._last = frame
        self._values = {position: results[key] for position, key in self._sources.items()}

    def _warn_of_two_grids(self) -> None:
        graph = self._entry.graph
        for position, output in self._sources.items():
            fed = self._entry.inputs[position]
            first, second = grid_of(graph, fed), grid_of(graph, output)
            if first and second and first != second:
                warn(
                    f"the state {graph.tensor(fed).name!r} of {graph.name} has another scale or "
                    f"zero point than {graph.tensor(output).name!r}. It was converted between "
                    "frames, so firmware that copies the codes will do worse: quantize with "
                    "data=tl.stream(..., state=...)"
                )
