"""`data` in any of its forms, as a stream of checked samples."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from typing import Any, cast

import xarray as xr

from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, ArgumentTypeError, TensorlabError
from tensorlab._core.graph import Graph
from tensorlab._formats.datasets import read_samples
from tensorlab._ops.entry import entry_of
from tensorlab._runtime.inputs import Inputs

_FORMS = "an array or an iterable of samples, or the path of a data set"
_BATCH_SAMPLES = 32
_BATCH_BYTES = 4 << 20

Sample = list[Array]
"""An array for each input, in their order."""


def samples(graph: Graph, data: object, signature: str | None = None) -> Iterator[Sample]:
    """Each sample's arrays, in the order of the inputs. `data` is read once, a sample at a time.

    Floats for a quantized input stay real. The arrays are copies, so a generator may reuse its own.
    """
    inputs = Inputs(entry_of(graph, signature))
    return _checked(inputs, data, _split(data, inputs), graph.name)


def sample_count(data: object) -> int | None:
    """The number of samples, where that is known without reading them."""
    if isinstance(data, Mapping):
        return sample_count(next(iter(data.values()), None))
    if isinstance(data, str | bytes) or not isinstance(data, Sized) or not getattr(data, "ndim", 1):
        return None
    return len(_samples_first(data))


def batches(stream: Iterable[Sample]) -> Iterator[list[Sample]]:
    """Groups of samples that are small enough to send to a worker."""
    batch: list[Sample] = []
    nbytes = 0
    for sample in stream:
        batch.append(sample)
        nbytes += sum(array.nbytes for array in sample)
        if len(batch) == _BATCH_SAMPLES or nbytes >= _BATCH_BYTES:
            yield batch
            batch, nbytes = [], 0
    if batch:
        yield batch


def _checked(inputs: Inputs, data: object, stream: Iterable[object], name: str) -> Iterator[Sample]:
    number = -1
    for number, sample in enumerate(stream):
        try:
            arrays = inputs.fit(sample)
        except (ArgumentError, ArgumentTypeError) as error:
            hint = "" if number else _misreading(inputs, data, sample)
            raise type(error)(f"sample {number}: {error}{hint}") from None
        yield [array.copy() for array in arrays]
    if number < 0:
        raise ArgumentError(
            f"the data for {name} has no samples; if it is a generator, it may be used up"
        )


def _misreading(inputs: Inputs, data: Any, first: Any) -> str:
    """What `data` seems to be in place of samples, found by trying what else would fit."""

    def fits(guess: Callable[[], object]) -> bool:
        with suppress(TensorlabError, TypeError, LookupError):
            return bool(inputs.fit(guess()))
        return False

    if fits(lambda: data):
        return ". The data is one sample, and should be many: pass [sample]"
    if len(inputs.each) > 1 and isinstance(data, list | tuple):
        is_columns = fits(lambda: [column[0] for column in data])
        return ". The data has all samples of each input: pass zip(*data)" * is_columns
    if any(isinstance(x, tuple) and len(x) == 2 for x in (data, first)) and fits(lambda: first[0]):
        return ". The data looks like (inputs, labels): pass only the inputs"
    if fits(lambda: data[: inputs.each[0].sizes[0]]):
        return ". Each sample of the data is a whole batch: reshape it so"
    return ""


def _split(data: object, inputs: Inputs) -> Iterable[object]:
    if isinstance(data, str | os.PathLike):
        return read_samples(data, [input.names for input in inputs.each])
    if isinstance(data, Mapping):
        return _side_by_side(data)
    return _rows(data)


def _rows(data: object) -> Iterator[object]:
    try:
        if not isinstance(data, bytes | bytearray):
            return iter(_samples_first(data))
    except TypeError:
        pass
    hint = ": call it, and pass what it returns" if callable(data) else ""
    raise ArgumentTypeError(f"data must be {_FORMS}, not {type(data).__name__}{hint}")


def _samples_first(data: Any) -> Collection[object]:
    """In a single layout such as HWCN the samples lie along N; any other dim in front is theirs."""
    if isinstance(data, xr.DataArray) and "N" in data.dims and str(data.dims[0]) in set("CDHW"):
        data = data.transpose("N", ...)
    return cast(Collection[object], data)


def _side_by_side(columns: Mapping[object, object]) -> Iterator[dict[object, object]]:
    """Samples from a dict that has all the samples of each input."""
    streams = {name: _rows(column) for name, column in columns.items()}
    end = object()
    while streams:
        sample = {name: next(stream, end) for name, stream in streams.items()}
        ended = [name for name, value in sample.items() if value is end]
        if len(ended) == len(sample):
            return
        if ended:
            raise ArgumentError(f"data has fewer samples for {ended[0]!r} than for other inputs")
        yield sample
