"""What a sample knows about itself: its name, and its place in a stream."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError
from tensorlab._core.graph import Graph, Key
from tensorlab._ops.entry import Entry

Sample = list[Array]
"""An array for each input, in their order."""


class End(NamedTuple):
    """An input or an output, described so that it can be found in another version of the model."""

    position: int
    names: tuple[str, ...]
    """The signature's name comes before the tensor's."""

    def among(self, ends: Sequence["End"]) -> int | None:
        """The position of its twin: by name, as converters shuffle the order; else the same one."""
        for name in self.names:
            if len(named := [end.position for end in ends if name in end.names]) == 1:
                return named[0]
        return self.position if self.position < len(ends) else None


def input_ends(entry: Entry) -> list[End]:
    return _ends(entry.graph, entry.inputs, entry.input_names)


def output_ends(entry: Entry) -> list[End]:
    return _ends(entry.graph, entry.outputs, entry.output_names)


def _ends(graph: Graph, keys: Sequence[Key], named: Mapping[str, Key]) -> list[End]:
    return [
        End(at, (*(name for name in named if named[name] == key), graph.tensor(key).name))
        for at, key in enumerate(keys)
    ]


class Link(NamedTuple):
    """An output that is fed back to an input for the next frame."""

    input: End
    output: End

    def positions(self, entry: Entry) -> tuple[int, int]:
        """Among the inputs and the outputs of this model."""
        fed, given = self.input.among(input_ends(entry)), self.output.among(output_ends(entry))
        if fed is None or given is None:
            raise ArgumentError(
                f"{entry.graph.name} lacks the stream's state, from {self.output.names[0]!r} "
                f"to {self.input.names[0]!r}"
            )
        return fed, given


class Frame(NamedTuple):
    stream: int
    position: int
    links: tuple[Link, ...]

    def follows(self, last: "Frame | None") -> bool:
        return last is not None and last.stream == self.stream and last.position < self.position


class TaggedSample(list[Array]):
    """In a frame, the inputs that take state hold zeros, which a session replaces."""

    def __init__(self, arrays: Iterable[Array], title: str, frame: Frame | None = None) -> None:
        super().__init__(arrays)
        self.title, self.frame = title, frame


def like(sample: object, arrays: Iterable[Array]) -> Sample:
    """Other arrays in the place of a sample, with its name and its place in a stream."""
    if isinstance(sample, TaggedSample):
        return TaggedSample(arrays, sample.title, sample.frame)
    return list(arrays)


def frame_of(sample: object) -> Frame | None:
    """None for a sample that stands alone."""
    return sample.frame if isinstance(sample, TaggedSample) else None


def state_positions(entry: Entry, sample: object) -> list[tuple[int, int]]:
    """Each input that a sample's stream feeds back, with the output that it is fed from."""
    frame = frame_of(sample)
    return [link.positions(entry) for link in frame.links] if frame else []


def refuse_nan(reference: Graph, sample: object, outputs: Iterable[TensorData]) -> None:
    """Nothing can be measured against NaN, and leaving it out would make any model look perfect."""
    for data in outputs:
        if data.dtype.kind == "float" and np.isnan(data.stored()).any():
            title = sample.title if isinstance(sample, TaggedSample) else "a sample"
            raise ArgumentError(
                f"{title}: the output {data.name!r} of {reference.name} holds NaN, so nothing can "
                "be measured against it. Mend or drop the sample; run(keep='all') shows where "
                "NaN starts"
            )
