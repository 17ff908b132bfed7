"""Finding the tensors in a dump. Files are told by their content, not by their suffix."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import PurePosixPath

from tensorlab._core.data import TensorData
from tensorlab._core.errors import FileError, FormatError, warn
from tensorlab._core.storage import Blob
from tensorlab._formats.dumps import manifest
from tensorlab._formats.dumps.containers import hdf5, ieb, ieb_text, numpy_files, qparam, raw
from tensorlab._formats.dumps.description import MARK, Json, from_json, versioned
from tensorlab._formats.dumps.entries import DumpedTensor
from tensorlab._formats.dumps.folders import Folder, zip_folder
from tensorlab._formats.dumps.payload import head, reading
from tensorlab._formats.flatbuffer.identify import format_in

_ZIP_MAGIC = b"PK"
_OPENVINO_NAME = re.compile(r"#(\d+)_(.*?)(?:_iter(\d+))?_(in|out|blb)(\d+)\.ieb")
_RAW_SUFFIXES = (".bin", ".raw")
_NAMING_SUFFIXES = (".npz", ".h5", ".hdf5", *_RAW_SUFFIXES)
"""Files that know their tensors' names."""
_DUMP_SUFFIXES = (".ieb", ".npy", ".txt", *_NAMING_SUFFIXES)
_SIBLINGS_CONSULTED = 256


@dataclass(frozen=True)
class Scanner:
    """Reads the files of one folder, which serve as hints for each other."""

    locate: Callable[[], Folder]
    era: str | None = None

    @cached_property
    def folder(self) -> Folder:
        return self.locate()

    def all_files(self) -> list[DumpedTensor]:
        """A folder of ours, of q-implant's or of a simulator's."""
        names = self.folder.names
        if manifest.NAME in names and MARK in (listing := self._json(manifest.NAME)):
            return self._listed(listing)
        if qparam.INDEX in names:
            return qparam.scan(self.folder, self._json(qparam.INDEX))
        return [found for name in sorted(names, key=_run_order) for found in self._loose(name)]

    def file(self, name: str, blob: Blob) -> list[DumpedTensor]:
        """The tensors in one file; `name` is empty for a stream."""
        read = self._reader(name, blob)
        # Raw bytes can begin like any format, so their description has the first say.
        may_be_raw = read is None or PurePosixPath(name).suffix.lower() in _RAW_SUFFIXES
        if may_be_raw and (sidecar := self._sidecar_of(name)):
            try:
                return [self._named(name, raw.read(blob, self._json(sidecar)))]
            except FormatError:
                if read is None:
                    raise
        if read is None:
            raise FormatError(_what_is_wrong(name, head(blob, 8)))
        found = read()
        return found if isinstance(found, list) else [self._named(name, found)]

    def check_head(self, name: str, start: Blob) -> None:
        """Refuse a pipe or a stream that `file` would refuse, before the rest is read."""
        if not (self._reader(name, start) or self._sidecar_of(name)):
            raise FormatError(_what_is_wrong(name, head(start, 8)))

    def _reader(
        self, name: str, blob: Blob
    ) -> Callable[[], TensorData | list[DumpedTensor]] | None:
        start = head(blob, 8)
        if start == hdf5.MAGIC:
            return partial(hdf5.scan, blob)
        if start.startswith(_ZIP_MAGIC):
            return lambda: self._archive(zip_folder(blob))
        if start.startswith(ieb.MAGIC):
            by_openvino = _OPENVINO_NAME.fullmatch(name) is not None
            hints = ieb.Hints(name or "the dump", self.era, lambda: self._eras, by_openvino)
            return partial(ieb.read, blob, hints)
        if start.startswith(numpy_files.MAGIC):
            return partial(numpy_files.read_npy, blob)
        return partial(ieb_text.read, blob) if ieb_text.is_text_dump(blob) else None

    def _archive(self, archive: Folder) -> TensorData | list[DumpedTensor]:
        if numpy_files.is_our_npz(archive):
            return numpy_files.read_npz(archive)
        return Scanner(lambda: archive, self.era).all_files()

    def _listed(self, listing: Json) -> list[DumpedTensor]:
        if versioned(listing)["format"] == "qparam":
            files = qparam.scan(self.folder, self._json(qparam.INDEX))
            loaders = {found.place: found.load for found in files}
            return manifest.scan(listing, lambda name: loaders[name]())
        return manifest.scan(listing, Scanner(lambda: self.folder, "IE")._single)

    def _single(self, name: str) -> TensorData:
        blob = self.folder.open(name)
        with reading(name):
            found = self.file(name, blob)
            if len(found) != 1:
                raise FormatError(f"it holds {len(found)} tensors, where one is expected")
            return found[0].load()

    def _loose(self, name: str) -> Iterator[DumpedTensor]:
        """A file in a folder without an index, unless it is a log or the like."""
        suffix = PurePosixPath(name).suffix.lower()
        if suffix not in _DUMP_SUFFIXES or PurePosixPath(name).name.startswith("._"):
            return
        if suffix == ".txt" and not ieb_text.is_text_dump(self.folder.open(name)):
            return
        if suffix in _RAW_SUFFIXES and not self._sidecar_of(name):
            warn(f"{name} was passed over: raw bytes need a description in {name}{raw.SIDECAR}")
        elif suffix in _NAMING_SUFFIXES:
            with reading(name):
                yield from self.file(name, self.folder.open(name))
        else:
            yield DumpedTensor(None, _tensor_name(name), name, partial(self._single, name))

    def _sidecar_of(self, name: str) -> str | None:
        options, path = [name + raw.SIDECAR], PurePosixPath(name)
        if path.suffix.lower() in _RAW_SUFFIXES:
            options.append(str(path.with_suffix(raw.SIDECAR)))
        return next((other for other in options if other in self.folder.names), None)

    def _json(self, name: str) -> Json:
        with reading(name):
            return from_json(self.folder.open(name))

    def _named(self, file: str, data: TensorData) -> DumpedTensor:
        if parts := _OPENVINO_NAME.fullmatch(PurePosixPath(file).name):
            index, node, iteration, side, port = parts.groups()
            notes = {"execution_index": int(index), "node": node, "port": side + port}
            data = replace(data, notes=notes | ({"iteration": int(iteration)} if iteration else {}))
        return DumpedTensor.loaded(None, file, replace(data, name=data.name or _tensor_name(file)))

    @cached_property
    def _eras(self) -> frozenset[str]:
        return ieb.eras_of(islice(self._ieb_files(), _SIBLINGS_CONSULTED))

    def _ieb_files(self) -> Iterator[Blob]:
        try:
            names = sorted(name for name in self.folder.names if name.lower().endswith(".ieb"))
            yield from map(self.folder.open, names)
        except FileError:  # a hint that cannot be read is no hint
            return


def _tensor_name(file: str) -> str:
    """A file's name without its suffix. OpenVINO's give `node`, `node:1` or `node:in0`."""
    if parts := _OPENVINO_NAME.fullmatch(PurePosixPath(file).name):
        node, side, port = parts[2], parts[4], parts[5]
        return f"{node}:{side}{port}" if side != "out" else node + f":{port}" * (port != "0")
    return file.removesuffix(PurePosixPath(file).suffix)


def _run_order(file: str) -> tuple[list[int], list[int | str]]:
    """By OpenVINO's execution index, inputs first; other names by their numbers: 2 before 10."""
    natural = [int(p) if at % 2 else p for at, p in enumerate(re.split(r"([0-9]+)", file))]
    if parts := _OPENVINO_NAME.fullmatch(PurePosixPath(file).name):
        return [0, int(parts[1]), int(parts[3] or 0), parts[4] == "out"], natural
    return [1], natural


def _what_is_wrong(name: str, start: bytes) -> str:
    if format_in(start):
        return "it is a model, not a dump: open it with tl.open"
    if start == b"version ":
        return "it is a Git LFS pointer, not a dump: run git lfs pull"
    if not name or name.lower().endswith(_RAW_SUFFIXES):
        beside = f" in {name}{raw.SIDECAR}, or" if name else ""
        return f"it is no known dump, and raw bytes need their description{beside} as description="
    return "it is not an IEB, npy, npz or HDF5 dump" if start else "the file is empty"
