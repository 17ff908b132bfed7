"""`data` in any of its forms, as a stream of checked samples."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from itertools import chain
from operator import length_hint
from typing import Any, cast

import xarray as xr

from tensorlab._compute.threads import stream as in_threads
from tensorlab._core.errors import ArgumentError, ArgumentTypeError, TensorlabError
from tensorlab._core.graph import Graph
from tensorlab._formats.datasets import read_samples
from tensorlab._formats.photos import holds_photos
from tensorlab._ops.entry import Entry, entry_of
from tensorlab._runtime.frames import Frame, TaggedSample, frame_of, input_ends
from tensorlab._runtime.frames import Sample as Sample
from tensorlab._runtime.images import Images, Preprocessing, find_images
from tensorlab._runtime.input_ranges import RangeWatch
from tensorlab._runtime.inputs import Input, Inputs
from tensorlab._runtime.streams import Stream, links_of

_FORMS = "an array or an iterable of samples, or the path of a data set"
_BATCH_SAMPLES = 32
_BATCH_BYTES = 4 << 20


def samples(
    graph: Graph, data: object, signature: str | None = None, others: Sequence[Graph] = ()
) -> Iterator[Sample]:
    """Each sample's arrays, in the order of the inputs. `data` is read once, a sample at a time.

    Floats for a quantized input stay real. The arrays are copies, so a generator may reuse its own.
    `others` are versions of the model that will be fed the same samples.
    """
    entry = entry_of(graph, signature)
    twins = [entry_of(other, signature if other.signatures else None) for other in others]
    if streams := _streams_in(data):
        each = (
            _frames(entry, twins, stream, number, len(streams))
            for number, stream in enumerate(streams)
        )
        found: Iterator[Sample] = chain.from_iterable(each)
    else:
        found = _checked(_inputs(entry, twins), with_photos(data), graph.name, "sample")
    return _watched(found, RangeWatch(entry, [entry, *twins]))


def sample_count(data: object) -> int | None:
    """The number of samples or frames, where that is known without reading them."""
    if streams := _streams_in(data):
        counts = [sample_count(stream._frames) for stream in streams]
        return None if None in counts else sum(filter(None, counts))
    if isinstance(data := with_photos(data), Mapping):
        return sample_count(next(iter(data.values()), None))
    if isinstance(data, str | bytes) or not getattr(data, "ndim", 1):
        return None
    return len(_samples_first(data)) if isinstance(data, Sized) else length_hint(data) or None


def with_photos(data: object, labels: object = False) -> object:
    """A folder or a glob of photos as `tl.images` gives it, and any other data as it is."""
    return find_images(data, Preprocessing(), labels) if holds_photos(data) else data


def batches(stream: Iterable[Sample], whole_streams: bool = True) -> Iterator[list[Sample]]:
    """Groups of samples that are small enough to send to a worker, where a stream allows that."""
    batch: list[Sample] = []
    nbytes = 0
    for sample in stream:
        is_full = len(batch) >= _BATCH_SAMPLES or nbytes >= _BATCH_BYTES
        frame = frame_of(sample) if whole_streams else None
        if is_full and not (frame and frame.follows(frame_of(batch[-1]))):
            yield batch
            batch, nbytes = [], 0
        batch.append(sample)
        nbytes += sum(array.nbytes for array in sample)
    if batch:
        yield batch


def _streams_in(data: object) -> Sequence[Stream]:
    if isinstance(data, list | tuple) and data and all(isinstance(each, Stream) for each in data):
        return data
    return [data] if isinstance(data, Stream) else []


def _inputs(entry: Entry, twins: Sequence[Entry], state: Collection[int] = ()) -> Inputs:
    inputs, ends = Inputs(entry, state), input_ends(entry)
    for input in inputs.each:
        end = ends[entry.inputs.index(input.key)]
        places = ((twin, end.among(input_ends(twin))) for twin in twins)
        input.twins = [(twin.graph, twin.inputs[at]) for twin, at in places if at is not None]
    return inputs


def _frames(
    entry: Entry, twins: Sequence[Entry], stream: Stream, number: int, total: int
) -> Iterator[Sample]:
    links = links_of(stream, entry)
    blanks = {
        link.input.position: Input(entry, entry.inputs[link.input.position]).blank()
        for link in links
    }
    inputs, noun = (
        _inputs(entry, twins, blanks),
        f"stream {number}, frame" if total > 1 else "frame",
    )
    for position, sample in enumerate(
        _checked(inputs, with_photos(stream._frames), entry.graph.name, noun)
    ):
        given = iter(sample)
        arrays = [blanks[at] if at in blanks else next(given) for at in range(len(entry.inputs))]
        yield TaggedSample(arrays, sample.title, Frame(number, position, links))


def _watched(found: Iterable[Sample], watch: RangeWatch) -> Iterator[Sample]:
    for sample in found:
        watch.add(sample)
        yield sample
    watch.report()


def _checked(inputs: Inputs, data: object, name: str, noun: str) -> Iterator[TaggedSample]:
    def check(given: Iterable[object]) -> Iterator[TaggedSample]:
        number = -1
        for number, sample in enumerate(given):
            title = f"{noun} {number}" + (
                f" ({data._names[number]})" if isinstance(data, Images) else ""
            )
            try:
                arrays = [array.copy() for array in inputs.fit(sample)]
            except (ArgumentError, ArgumentTypeError) as error:
                hint = "" if number else _misreading(inputs, data, sample)
                raise type(error)(f"{title}: {error}{hint}") from None
            if isinstance(sample, TaggedSample):
                yield TaggedSample(arrays, sample.title, sample.frame)
            else:
                yield TaggedSample(arrays, title)
        if number < 0:
            raise ArgumentError(
                f"the data for {name} has no samples; if it is a generator, it may be used up"
            )

    return check(_split(data, inputs))  # what is no data at all is refused now, and not when read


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
    if isinstance(data, Images) and len(inputs.each) == 1:
        return in_threads(inputs.each[0].photo_reader(data._preprocessing), data._paths)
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
