"""The one pass over a model's constants that all checks on values share."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from tensorlab._compute.threads import stream, stream_sized
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.graph import Graph, Key, Subgraph
from tensorlab._core.quantization import parameters_at
from tensorlab._core.storage import PIECE, Box, boxes
from tensorlab._formats import constants
from tensorlab._formats.scales import corrected_axis
from tensorlab._formats.workers import run_shared
from tensorlab._ops.inference import final_uses
from tensorlab._ops.operators import rule_of

_TASK_VALUES = 64 * PIECE


@dataclass
class Measure:
    nans: int = 0
    infs: int = 0
    largest: float = 0.0
    """The largest finite magnitude: a real value for floats, a step count for codes."""
    lowest_codes: int = 0
    """How many codes are the lowest of their type, such as -128."""
    peaks: Array | None = None
    """For the codes of a weight or a bias, each channel's largest `abs(code - zero_point)`."""
    sums: Array | None = None
    """Each channel's sum of the same."""


def measure_all(graph: Graph, keys: list[Key], executor: Executor | None) -> dict[Key, Measure]:
    """Workers get the model's path and some keys."""
    done = run_shared(_measure_some, [graph], list(_in_tasks(graph, keys)), "lint", executor)
    return dict(chain.from_iterable(done))


def _in_tasks(graph: Graph, keys: list[Key]) -> Iterator[list[Key]]:
    task, size = [], 0
    for key in keys:
        task.append(key)
        if (size := size + graph.tensor(key).count) >= _TASK_VALUES:
            yield task
            task, size = [], 0
    if task:
        yield task


def _measure_some(graph: Graph, keys: list[Key]) -> list[tuple[Key, Measure]]:
    jobs = [(_load(graph, key), _channel_axis(graph, key)) for key in keys]
    measures = stream_sized(lambda job: _measure(*job), jobs, lambda job: job[0].count)
    return list(zip(keys, measures, strict=True))


def _load(graph: Graph, key: Key) -> TensorData:
    """Without the warning about a misplaced axis, which is a finding here."""
    tensor = graph.tensor(key)
    if tensor.quant and (axis := corrected_axis(graph.subgraphs[key[0]], tensor)) is not None:
        alone = Subgraph((replace(tensor, quant=replace(tensor.quant, axis=axis)),), (), (), ())
        return constants.load(Graph(graph.format, (alone,)), (0, 0))
    return constants.load(graph, key)


def _channel_axis(graph: Graph, key: Key) -> int | None:
    """The axis of output channels, for the weight or bias of a convolution or the like."""
    subgraph, shape = graph.subgraphs[key[0]], graph.tensor(key).shape
    for use in final_uses(subgraph, key[1]):
        op = subgraph.operators[use.operator]
        axis = rule_of(op).operand(use.position).axis_in(shape)
        as_stored = subgraph.tensors[op.inputs[use.position]].shape == shape
        if rule_of(op).affine and as_stored and axis is not None:
            return axis
    return None


def _measure(data: TensorData, axis: int | None) -> Measure:
    total = Measure()
    work = partial(_of_floats, data)
    if data.dtype.numpy.kind != "f":
        work = partial(_of_codes, data, axis)
        if axis is not None and data.count:
            total.peaks, total.sums = np.zeros((2, data.shape[axis]))
    for box, part in zip(boxes(data.shape), stream(work, boxes(data.shape)), strict=True):
        total.nans += part.nans
        total.infs += part.infs
        total.lowest_codes += part.lowest_codes
        total.largest = max(total.largest, part.largest)
        if axis is not None and total.peaks is not None and total.sums is not None:
            assert part.peaks is not None
            total.peaks[box[axis]] = np.maximum(total.peaks[box[axis]], part.peaks)
            total.sums[box[axis]] += part.sums
    return total


def _of_floats(data: TensorData, box: Box) -> Measure:
    values = data.real(box)
    low, high = values.min(), values.max()
    if np.isfinite(low) and np.isfinite(high):  # either one is NaN if any value is
        return Measure(largest=float(max(-low, high)))
    largest = np.abs(values).max(where=np.isfinite(values), initial=0)
    return Measure(int(np.isnan(values).sum()), int(np.isinf(values).sum()), float(largest))


def _of_codes(data: TensorData, axis: int | None, box: Box) -> Measure:
    codes = data.stored(box)
    steps: Array = codes.astype(np.float32 if codes.itemsize == 1 else np.float64)
    if data.quantization is not None:
        zero_point = parameters_at(data.quantization, box)[1]
        steps -= zero_point.astype(steps.dtype)
    steps = np.abs(steps)
    lowest = int(np.count_nonzero(codes == data.dtype.limits[0]))
    if axis is None:
        return Measure(largest=float(steps.max()), lowest_codes=lowest)
    others = tuple(at for at in range(steps.ndim) if at != axis)
    peaks, sums = steps.max(others), steps.sum(others, np.float64)
    return Measure(largest=float(peaks.max()), lowest_codes=lowest, peaks=peaks, sums=sums)
