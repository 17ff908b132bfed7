"""Files of samples, read one sample at a time: NumPy's two formats and ONE's three."""

import io
import math
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.errors import FormatError, MissingFileError, TensorlabError
from tensorlab._core.limits import MAX_PIPED_BYTES, MAX_SAMPLE_BYTES
from tensorlab._formats.files import as_path, check_size, file_errors, text_of
from tensorlab._formats.sources import scratch_parent

_NPY, _ZIP, _HDF5 = b"\x93NUMPY", b"PK\x03\x04", b"\x89HDF\r\n\x1a\n"
_PIECE_BYTES = 1 << 20
_CLUTTER = ("thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Raw:
    """Bytes whose type and shape only the model knows."""

    source: str
    data: bytes


Sample = Array | Raw | list[Array | Raw]
"""A list has an item for each input. A lone `Raw` holds them all, back to back."""


def read_samples(path: str | os.PathLike[str], inputs: Sequence[Sequence[str]]) -> Iterator[Sample]:
    """The samples of a file or folder, told by content. `inputs` has the names of each input."""
    place = as_path(path)
    if place.is_dir():
        return _folder(place)
    samples = _file(place, inputs)
    next(samples)  # a file that cannot be opened is refused now, and not when it is read
    return cast(Iterator[Sample], samples)


def _file(path: Path, inputs: Sequence[Sequence[str]]) -> Iterator[Sample | None]:
    """None once it is open, and then its samples. It is opened only once, as it may be a pipe."""
    with file_errors(path), path.open("rb") as given:
        start = given.peek(len(_HDF5))
        yield None
        if start.startswith(_NPY):
            with _reading(path, ".npy"):
                yield from _rows(given, path)[1]
        elif start.startswith((_ZIP, _HDF5)):
            with _seekable(given, path) as file:
                yield from _npz(file, path, inputs) if start.startswith(_ZIP) else _hdf5(file, path)
        else:
            yield from _file_list(given, path, len(inputs))


@contextmanager
def _seekable(file: BinaryIO, path: Path) -> Iterator[IO[bytes]]:
    if file.seekable():
        yield file
        return
    with tempfile.TemporaryFile(dir=scratch_parent()) as copy:
        while piece := file.read(_PIECE_BYTES):
            check_size(path, copy.tell() + len(piece), MAX_PIPED_BYTES)
            copy.write(piece)
        yield copy


@contextmanager
def _reading(path: Path, form: str) -> Iterator[None]:
    try:
        with file_errors(path):
            yield
    except TensorlabError:
        raise
    except Exception as error:  # NumPy, zipfile and h5py each have their own ways to fail
        raise FormatError(f"{path} is not a readable {form} file: {error}") from error


def _rows(file: IO[bytes], path: Path) -> tuple[int, Iterator[Array]]:
    """The number of items along the first axis of a stream in `.npy` format, and those items."""
    is_old = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read(file)
    if dtype.hasobject or not shape:
        raise ValueError("it must hold a plain array whose first axis counts the samples")

    check_size(f"a sample of {path}", math.prod(shape[1:]) * dtype.itemsize, MAX_SAMPLE_BYTES)

    def take(shape: tuple[int, ...]) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        if len(data := file.read(nbytes)) < nbytes:
            raise ValueError("it ends early")
        return np.frombuffer(data, dtype).reshape(shape)

    if is_fortran:  # each sample is strewn over the whole file
        return shape[0], iter(take(shape[::-1]).T)
    return shape[0], (take(shape[1:]) for _ in range(shape[0]))


def _npz(file: IO[bytes], path: Path, inputs: Sequence[Sequence[str]]) -> Iterator[Sample]:
    with _reading(path, ".npz"), zipfile.ZipFile(file) as archive, ExitStack() as opened:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        chosen = [_member(path, list(members), inputs, at) for at in range(len(inputs))]
        columns = [
            _rows(opened.enter_context(archive.open(members[name])), path) for name in chosen
        ]
        counts = {name: count for name, (count, _) in zip(chosen, columns, strict=True)}
        if len(set(counts.values())) > 1:
            raise FormatError(f"the arrays of {path} differ in their numbers of samples: {counts}")
        yield from map(list, zip(*(rows for _, rows in columns), strict=True))


def _member(path: Path, members: list[str], inputs: Sequence[Sequence[str]], at: int) -> str:
    only = members if len(members) == len(inputs) == 1 else []
    for name in (*inputs[at], f"input_{at}", f"arr_{at}", *only):
        if name in members:
            return name
    raise FormatError(
        f"{path} has no array for input {inputs[at][0]!r}, only {', '.join(members[:12])}: "
        f"name one after the input or 'input_{at}', or load it and pass the array"
    )


def _hdf5(stream: IO[bytes], path: Path) -> Iterator[Sample]:
    import h5py

    with _reading(path, "HDF5"), h5py.File(stream, "r") as file:
        if not isinstance(file.get("value"), h5py.Group):
            raise FormatError(f"{path} lacks ONE's layout for data: /value/<sample>/<input>")
        is_raw = "rawData" in file["value"].attrs
        for record in _numbered(file["value"]):
            datasets = list(_numbered(record))
            check_size(f"a sample of {path}", sum(d.nbytes for d in datasets), MAX_SAMPLE_BYTES)
            arrays = [np.asarray(dataset[()]) for dataset in datasets]
            yield [Raw(f"{path}:{record.name}", a.tobytes()) if is_raw else a for a in arrays]


def _numbered(group: Any) -> Iterator[Any]:
    return (group[name] for name in sorted(group, key=int))


def _file_list(file: BinaryIO, path: Path, inputs: int) -> Iterator[Sample]:
    try:
        text = text_of(file, path)
    except FormatError as error:
        raise FormatError(
            f"{path} is not .npy, .npz, HDF5 or a text file in UTF-8 that lists raw files. "
            "If it is a raw sample, pass its folder"
        ) from error
    for number, line in enumerate(text.splitlines(), 1):
        if line := line.strip():
            # A line for a single input is one name, which may then hold spaces.
            names = [line.strip('"')] if inputs == 1 else re.findall(r'"[^"]*"|\S+', line)
            yield [_sample_file(_find(name.strip('"'), path, number)) for name in names]


def _find(name: str, listing: Path, line: int) -> Path:
    """ONE takes names from the working folder; people also mean the list's own."""
    for folder in (listing.parent, Path()):
        if os.path.isfile(found := folder / os.path.expanduser(name)):  # noqa: PTH111, PTH113
            return found
    raise MissingFileError(
        f"{listing}, line {line}: there is no file {name[:200]!r}, "
        "beside this list or in the working folder"
    )


def _folder(path: Path) -> Iterator[Sample]:
    with file_errors(path):
        files = [file for file in path.iterdir() if file.is_file()]
    for file in sorted(files, key=lambda file: natural_order(file.name)):
        if not file.name.startswith(".") and file.name.lower() not in _CLUTTER:
            yield _sample_file(file)


def natural_order(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def _sample_file(path: Path) -> Array | Raw:
    with _reading(path, ".npy"):
        check_size(f"the sample {path}", path.stat().st_size, MAX_SAMPLE_BYTES)
        data = path.read_bytes()
        return np.load(io.BytesIO(data)) if data.startswith(_NPY) else Raw(str(path), data)
