"""Dividing the samples into those that teach and those that judge."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from tensorlab._core.graph import Graph
from tensorlab._runtime.frames import Sample, TaggedSample, frame_of
from tensorlab._runtime.session import Session

_HELD_OUT = 4
"""One sample in this many judges."""
_MAX_LEARNED_VALUES = 10**9
"""Of activations. More would cost time and scratch space, and teach next to nothing."""
_LEARNED_SAMPLES = 32, 1024


class Split(NamedTuple):
    samples: Sequence[Sample]
    """All of them, for calibration. Nothing else learns from those that are held out."""
    learning: Sequence[Sample]
    """Inputs that a stream feeds back hold the state that the float model gave them."""
    held_out: Sequence[Sample]


def split(graph: Graph, samples: Sequence[Sample]) -> Split:
    held = _held_out(samples)
    rest = [at for at in range(len(samples)) if at not in held]
    whole, (fewest, most) = graph.subgraphs[0], _LEARNED_SAMPLES
    values = sum(whole.tensors[index].count for index in whole.producers) or 1
    count = min(max(_MAX_LEARNED_VALUES // values, fewest), most, len(rest))
    chosen = {rest[len(rest) * n // count] for n in range(count)}
    if frame_of(samples[0]) and any(
        t.is_variable or t.dtype.kind == "opaque" for t in whole.tensors
    ):
        chosen = set(rest[:count])  # variables need every frame
    learning = _with_fed_state(graph, samples, chosen)
    return Split(samples, learning, [samples[at] for at in sorted(held)])


def _held_out(samples: Sequence[Sample]) -> set[int]:
    """Whole streams if there are enough, or else the start of each, which needs no past."""

    def stream_of(at: int) -> object:
        return frame.stream if (frame := frame_of(samples[at])) else ("alone", at)

    streams = [list(run) for _, run in groupby(range(len(samples)), stream_of)]
    if len(streams) >= _HELD_OUT or len(streams) == len(samples):
        return {at for stream in streams[::_HELD_OUT] for at in stream}
    return {at for stream in streams for at in stream[: math.ceil(len(stream) / _HELD_OUT)]}


def _with_fed_state(graph: Graph, samples: Sequence[Sample], chosen: set[int]) -> list[Sample]:
    if not any(map(frame_of, samples)):
        return [samples[at] for at in sorted(chosen)]
    inputs, found = [(0, index) for index in graph.subgraphs[0].inputs], list[Sample]()
    with Session(graph, inputs) as session:
        for at, sample in enumerate(samples):
            run, frame = session(sample), frame_of(sample)
            if at in chosen:
                arrays = (run[key].stored() for key in inputs)
                found.append(TaggedSample(arrays, "a frame", frame and frame._replace(links=())))
    return found
