"""The buffer and operator-code indices of a graph once saved: the file's own, where they can be."""

from numbers import Integral

from tensorlab._core.errors import ArgumentTypeError, TensorKeyError
from tensorlab._core.graph import Graph, OperatorCode, Tensor
from tensorlab._core.storage import Blob
from tensorlab._formats.metadata import follow_operators


class BufferNumbers:
    def __init__(self, graph: Graph) -> None:
        old = graph.buffers
        wanted = dict.fromkeys(
            [tensor.data for _, tensor in graph.tensors()]
            + [entry.data for entry in graph.metadata]
            + [
                old[at]
                for at in (*graph.unused_buffers, *graph.metadata_buffers)
                if 0 <= at < len(old)
            ]
        )
        self.blobs: list[Blob | None] = [blob if blob in wanted else None for blob in old] or [None]
        known = set(self.blobs)
        self.blobs += [blob for blob in wanted if blob not in known]
        self._index = {blob: at for at, blob in reversed(list(enumerate(self.blobs)))}

    def of(self, blob: Blob | None, former: int) -> int:
        """Whatever had an empty buffer of its own keeps that one."""
        is_still_empty = former < len(self.blobs) and self.blobs[former] is None
        return former if blob is None and is_still_empty else self._index[blob]

    def of_tensor(self, tensor: Tensor) -> int:
        if tensor.data is None and tensor.damage:  # stay out of range; do not pass for healthy
            return max(tensor.buffer, len(self.blobs))
        return self.of(tensor.data, tensor.buffer)


def operator_codes(graph: Graph) -> list[OperatorCode]:
    """An edit drops the codes that nothing uses any more, as a runtime may refuse them."""
    if graph.source is not None:
        return list(graph.operator_codes)
    used = dict.fromkeys(op.code for subgraph in graph.subgraphs for op in subgraph.operators)
    return list(dict.fromkeys(code for code in graph.operator_codes if code in used) | used)


def buffer_bytes(graph: Graph, index: int) -> bytes:
    if not isinstance(index, Integral):
        raise ArgumentTypeError(f"a buffer's index is an integer, not {index!r}")
    blobs = BufferNumbers(follow_operators(graph)).blobs
    if not 0 <= index < len(blobs):
        raise TensorKeyError(f"{graph.name} has no buffer {index}: it has {len(blobs)}")
    blob = blobs[index]
    return blob.tobytes() if blob else b""
