"""Cutting, saving and pickling a model."""

from collections.abc import Iterable
from typing import Any, Self

from tensorlab._api.model.base import ModelBase
from tensorlab._core.extraction import extract
from tensorlab._core.keys import KeyLike, resolve_all
from tensorlab._core.storage import Blob
from tensorlab._formats.files import PathLike
from tensorlab._formats.flatbuffer.reader import read_blob
from tensorlab._formats.flatbuffer.writer import format_for, save_model


class Saving(ModelBase):
    def save(self, path: PathLike) -> None:
        """Write the model, as circle or TFLite according to the suffix.

        The write is all or nothing, so it is safe to save over the file that is open. What the
        format cannot hold is refused by name.

        >>> tl.sample().save("digits.tflite")
        """
        from tensorlab._passes.saving import fit_for

        graph = fit_for(self._graph, format := format_for(path))
        save_model(graph, path)
        if (graph.quantized_for, format) == ("one", "tflite"):
            from tensorlab._runtime.support import warn_of_obstacle

            warn_of_obstacle(graph, path)

    def extract(
        self, inputs: KeyLike | Iterable[KeyLike], outputs: KeyLike | Iterable[KeyLike]
    ) -> Self:
        """The part of the model that computes `outputs` from `inputs`, each a key or a list.

        Tensors keep their names and get new ids. Signatures, and metadata that describes the whole
        model, are left behind.

        >>> head = tl.sample().extract(["flat"], ["logits"])
        >>> head.operators["type"].tolist()
        ['FULLY_CONNECTED', 'FULLY_CONNECTED']
        """
        graph = self._graph
        return self._derive(extract(graph, resolve_all(graph, inputs), resolve_all(graph, outputs)))

    def __reduce__(self) -> tuple[Any, ...]:
        graph = self._graph
        if graph.source is None or self._changes:
            return type(self), (graph, self._changes)
        return type(self), (_Unread(graph.source, graph.name),)


class _Unread:
    """Pickles as a file's path, and unpickles as its graph."""

    def __init__(self, source: Blob, name: str) -> None:
        self._arguments = source, name

    def __reduce__(self) -> tuple[Any, tuple[Blob, str]]:
        return read_blob, self._arguments
