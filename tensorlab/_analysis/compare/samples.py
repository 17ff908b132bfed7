"""The samples that a comparison runs on: the user's, or the inputs found in a dump."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from tensorlab._analysis.compare.alignment import Alignment
from tensorlab._analysis.compare.dumps import Dump, comparable
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError
from tensorlab._core.graph import Graph, Key
from tensorlab._core.keys import mention
from tensorlab._runtime.ports import Port
from tensorlab._runtime.samples import Sample, samples


def sample_stream(aligned: Alignment, data: object) -> Iterator[Sample] | None:
    """None if only stored values can be compared. Two dumps make one sample without inputs."""
    graph, signature = aligned.lead.side, aligned.lead.signature
    if not isinstance(graph, Graph):
        if data is not None:
            raise ArgumentError("both sides are dumps, so nothing runs on `data`: leave it out")
        return iter([[]])
    if not aligned.has_dump:
        others = [side for side in (aligned.b.side,) if isinstance(side, Graph)]
        return None if data is None else samples(graph, data, signature, others)
    if data is None:
        return samples(graph, [_dumped_inputs(aligned)], signature) if aligned.computed else None
    first = list(islice(samples(graph, data, signature), 2))
    if len(first) > 1:
        raise ArgumentError("a dump is one run, so `data` must be the one sample that made it")
    return iter(first)


def _dumped_inputs(aligned: Alignment) -> Sample:
    entry, leads_a = aligned.lead.entry, aligned.lead is aligned.a
    dump = (aligned.b if leads_a else aligned.a).side
    assert entry and isinstance(dump, Dump)
    twins = {aligned.lead_key(p): dump.tensors[p.b if leads_a else p.a] for p in aligned.computed}
    sample = []
    for key in entry.inputs:
        found = _as_input(entry.graph, key, twins[key]) if key in twins else "it is not there"
        if isinstance(found, str):
            raise ArgumentError(
                f"{dump.name} does not give the input {mention(entry.graph, key)}: {found}. "
                "Pass the sample that the dump was made from, as data=[inputs]"
            )
        sample.append(found)
    return sample


def _as_input(graph: Graph, key: Key, given: TensorData) -> Array | str:
    """A dumped tensor in an input's shape, or why it does not fit."""
    tensor = graph.tensor(key)
    is_resized = -1 in (tensor.shape_signature or ()) and given.count != tensor.count
    blank = np.zeros(given.shape if is_resized else tensor.shape, tensor.dtype.numpy)
    found = comparable(Port(graph, key).receive(blank, False, {}), given, dumped=(False, True))
    if isinstance(found, str):
        return found
    own, fitted = found
    return fitted.real() if own.dtype.kind == "float" or own.quantization else fitted.stored()
