"""Many tensors on their way into one dump, and the record of what became of each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import pandas as pd

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import DType
from tensorlab._core.errors import ArgumentError, UnsupportedError
from tensorlab._core.graph import Graph, Key, Tensor
from tensorlab._formats.dumps import manifest
from tensorlab._formats.dumps.catalog import DumpFormat
from tensorlab._formats.dumps.containers import hdf5, qparam, raw
from tensorlab._formats.dumps.description import Json, key_fields, to_json
from tensorlab._formats.dumps.entries import stored_tables
from tensorlab._formats.dumps.folders import Create, safe_stem
from tensorlab._formats.dumps.write.conversion import Fitted
from tensorlab._formats.dumps.write.preparing import DumpRequest, prepare

_COLUMNS = ["subgraph", "id", "name", "file", "dtype", "shape", "layout", "remarks"]


@dataclass
class DumpCollection:
    request: DumpRequest
    items: Iterable[tuple[Key | None, TensorData]]
    graph: Graph | None = None
    with_activations: bool = False
    written: list[Json] = field(default_factory=list)
    skipped: list[Json] = field(default_factory=list)
    _converted: list[str] = field(default_factory=list)
    _missed: list[str] = field(default_factory=list)

    def prepared(self) -> Iterator[tuple[Key | None, TensorData, Fitted]]:
        """Each tensor that the format can hold. A layout that fits none of them is a mistake."""
        laid_out, refusal = False, None
        for key, data in self.items:
            try:
                try:
                    fitted = prepare(data, self.request)
                    laid_out = True
                except ArgumentError as error:
                    refusal = refusal or error
                    fitted = prepare(data, replace(self.request, layout=None))
            except UnsupportedError as error:
                self.skip(
                    key, data.name, str(error), self._is_unwanted(data.dtype, data.quantization)
                )
            else:
                yield key, data, fitted
        if refusal and not laid_out:
            raise ArgumentError(f"the layout {self.request.layout} fits no tensor: {refusal}")

    def activations(self) -> Iterator[tuple[Key, Tensor, Json]]:
        if self.graph and self.with_activations:
            for key, tensor in self.graph.tensors():
                scaled = tensor.quant is not None and tensor.quant.scale is not None
                if not (tensor.is_constant or self._is_unwanted(tensor.dtype, scaled)):
                    yield key, tensor, stored_tables(self.graph, key) if self.request.scales else {}

    def record(self, key: Key | None, file: str, source: TensorData, fitted: Fitted) -> None:
        self.written.append(manifest.entry(key, file, source, fitted))
        if fitted.conversions:
            self._converted.append(f"{source.name!r}: {fitted.conversions[0]}")

    def skip(self, key: Key | None, name: str, reason: str, harmless: bool = False) -> None:
        self.skipped.append({**key_fields(key), "name": name, "reason": reason})
        if not harmless:
            self._missed.append(reason)

    def _is_unwanted(self, dtype: DType, scales: object) -> bool:
        """q-implant has no use for shapes and indices, so they are not worth a warning."""
        return self.request.format.capacity.needs_scales and dtype.kind != "float" and not scales

    def warnings(self) -> Iterator[str]:
        see = "The table that dump returns lists them"
        if self._converted:
            yield (
                f"converted {len(self._converted)} of {len(self.written)} tensors, with their "
                f"real values unchanged ({self._converted[0]}). {see}"
            )
        if self._missed:
            total = len(self.written) + len(self.skipped)
            yield f"left out {len(self._missed)} of {total} tensors ({self._missed[0]}). {see}"
        elif not self.written:
            yield "there were no tensors with values to dump"
        if inserted := next(self._unknown_to_q_implant(), None):
            yield (
                f"q-implant cannot take this dump: it looks each name up in the float model, which "
                f"has no QUANTIZE operators and so no {inserted!r}. Give all activations one type"
            )

    def _unknown_to_q_implant(self) -> Iterator[str]:
        if self.graph and self.with_activations and self.request.format.name == "qparam":
            for subgraph in self.graph.subgraphs:
                outputs = (
                    i for op in subgraph.operators if op.type == "QUANTIZE" for i in op.outputs
                )
                yield from (subgraph.tensors[i].name for i in outputs if subgraph.has(i))

    def table(self) -> pd.DataFrame:
        rows = [
            {**row, "shape": tuple(row["shape"]), "remarks": "; ".join(row["remarks"])}
            for row in self.written
        ]
        rows += [{**row, "remarks": f"left out: {row['reason']}"} for row in self.skipped]
        return pd.DataFrame(rows, columns=_COLUMNS)


def dump_hdf5(collection: DumpCollection, writer: hdf5.Hdf5Writer) -> None:
    for key, source, fitted in collection.prepared():
        graph = collection.graph
        stored = stored_tables(graph, key) if graph and key and collection.with_activations else {}
        collection.record(key, writer.add(key, fitted.data, stored), source, fitted)
    for _, tensor, tables in collection.activations():
        if tensor.name:
            writer.add_parameters(tensor.name, tables)


def dump_folder(collection: DumpCollection, create: Create) -> None:
    row = collection.request.format
    if row.holds == "folder_of_many":
        _dump_qparam(collection, qparam.QparamWriter(create))
    else:
        for position, (key, source, fitted) in enumerate(collection.prepared()):
            file = safe_stem(position, source.name) + row.suffix
            _dump_file(row, fitted, file, create)
            collection.record(key, file, source, fitted)
    document = manifest.document(row.name, collection.written, collection.skipped, collection.graph)
    with create(manifest.NAME) as out:
        out.write(to_json(document))


def _dump_file(row: DumpFormat, fitted: Fitted, file: str, create: Create) -> None:
    assert row.write is not None
    with create(file) as out:
        row.write(fitted, out)
    if row.sidecar:
        with create(file + raw.SIDECAR) as out:
            out.write(to_json(row.sidecar(fitted)))


def _dump_qparam(collection: DumpCollection, writer: qparam.QparamWriter) -> None:
    for key, source, fitted in collection.prepared():
        try:
            file = writer.add(safe_stem(writer.count, source.name), fitted.data)
        except UnsupportedError as error:
            collection.skip(key, source.name, str(error))
        else:
            collection.record(key, file, source, fitted)
    for key, tensor, tables in collection.activations():
        try:
            stem = safe_stem(writer.count, tensor.name)
            writer.add_parameters(stem, tensor.name, tensor.dtype, tables)
        except UnsupportedError as error:
            collection.skip(key, tensor.name, str(error))
    if not writer.count:
        raise UnsupportedError(
            "q-implant holds only quantized tensors, and there are none: quantize the model first"
        )
    writer.finish()
