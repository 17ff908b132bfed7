"""Files as firmware writes them: bare bytes or hex, which only the model can make sense of."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from tensorlab._analysis.compare.dumps import LOOSE, Dump, match_listings
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, FormatError, collecting_warnings, warn
from tensorlab._core.graph import Key
from tensorlab._core.keys import mention
from tensorlab._core.limits import MAX_HEX_BYTES, MAX_HEX_BYTES_PER_VALUE
from tensorlab._formats import vectors
from tensorlab._formats.dumps import manifest
from tensorlab._formats.dumps.containers import qparam, raw
from tensorlab._formats.dumps.read.reader import read_many
from tensorlab._formats.files import file_errors, read_text
from tensorlab._formats.vectors import hex_files
from tensorlab._ops.entry import Entry
from tensorlab._ops.inference import dims_of
from tensorlab._ops.operators import rule_of

_RAW, _HEX = (".bin", ".raw"), (".hex", ".mem")
_NUMBERED = re.compile(
    r"(?<![a-z])(?:(?P<tensor>tensor|t)|(?P<operator>operator|op|layer|node))"
    r"[-_ ]?(?P<number>\d{1,9})",
    re.IGNORECASE,
)
_NAMING = "name each file after its tensor, or as tensor_12.bin or op_3.bin"


def read_dumps(path: Path, entry: Entry | None) -> Dump:
    """`entry` is the model that the file or folder will be compared with, if any."""
    return (entry and _read_firmware(path, entry)) or Dump.of(path.name, read_many(path))


def _read_firmware(path: Path, entry: Entry) -> Dump | None:
    """None if nothing at `path` needs the model in order to be read."""
    with file_errors(path):
        files = sorted(p for p in path.iterdir() if p.is_file()) if path.is_dir() else [path]
    if (golden := vectors.read_activations(path)) is not None:
        found = {(entry.subgraph, index): data for index, data in golden.items()}
        return Dump(path.name, {k: _like(entry, k, v) for k, v in found.items()}, is_exact=True)
    if {manifest.NAME, qparam.INDEX} & {file.name for file in files}:
        files = [file for file in files if _is_bare(file)]
    files = [file for file in files if not file.name.startswith(".")]
    bare = [file for file in files if _is_bare(file)]
    keys = _by_name(entry, bare)
    arrays = {f: read_many(f)[0][1] for f in files if f.suffix.lower() == ".npy"}
    named = _by_name(entry, list(arrays))
    keys |= _by_number(entry, [f for f in [*bare, *arrays] if f not in keys | named], arrays)
    if not keys:
        if bare and len(bare) == len(files):
            raise ArgumentError(f"nothing in {path.name} matches {entry.graph.name}: {_NAMING}")
        return None
    if strays := [file.name for file in bare if file not in keys]:
        warn(f"passed over {', '.join(strays[:5])}{'...' * (len(strays) > 5)}: {_NAMING}")
    tensors: dict[Key, TensorData] = {}
    for file, key in keys.items():
        data = arrays.get(file) or _like(entry, key, _values(file, entry, key))
        if key in tensors and not np.array_equal(tensors[key].stored().flat, data.stored().flat):
            raise ArgumentError(
                f"{file.name} and another file differ on {mention(entry.graph, key)}"
            )
        tensors[key] = replace(data, name=entry.graph.tensor(key).name)
    is_exact = any(file in keys for file in bare) and all(
        data.dtype.kind == "int" or key in entry.inputs for key, data in tensors.items()
    )
    others = _others(path, [f for f in files if f not in keys and f not in bare], set(keys))
    return Dump(path.name, tensors | dict(others), is_exact)


def _is_bare(file: Path) -> bool:
    descriptions = (file.with_name(file.name + raw.SIDECAR), file.with_suffix(raw.SIDECAR))
    is_raw = file.suffix.lower() in _RAW and not any(map(Path.exists, descriptions))
    return is_raw or file.suffix.lower() in _HEX


def _others(folder: Path, rest: list[Path], taken: set[Path]) -> Iterator[tuple[Key, TensorData]]:
    """The dumps that describe themselves, beside those that do not."""
    if any(file.suffix.lower() in (".npy", ".npz", ".ieb", ".h5", *_RAW) for file in rest):
        with collecting_warnings():  # that the raw files were passed over
            found = [data for _, data in read_many(folder)]
        stems = {file.stem for file in taken}
        yield from (((LOOSE, at), data) for at, data in enumerate(found) if data.name not in stems)


def _by_name(entry: Entry, files: list[Path]) -> dict[Path, Key]:
    tensors = {key: (entry.graph.tensor(key).name, 0) for key in entry.activations()}
    pairs = match_listings(tensors, {(LOOSE, at): (f.stem, 0) for at, f in enumerate(files)})
    return {files[pair.b[1]]: pair.a for pair in pairs}


def _by_number(
    entry: Entry, files: list[Path], arrays: Mapping[Path, TensorData]
) -> dict[Path, Key]:
    """A number alone is a tensor's or an operator's, whichever makes all the sizes fit."""

    def fits(file: Path, key: Key | None) -> bool:
        if key is None or file in arrays:
            return key is not None and arrays[file].count == entry.graph.tensor(key).count
        try:
            _values(file, entry, key)
        except FormatError:
            return False
        return True

    keys: dict[Path, Key] = {}
    plain: dict[Path, int] = {}
    for file in files:
        if found := _NUMBERED.search(file.stem):
            key = _numbered(entry, file, int(found["number"]), is_operator=bool(found["operator"]))
            if key is None and file not in arrays:
                kind = "operator" if found["operator"] else "computed tensor"
                raise ArgumentError(
                    f"{file.name}: {entry.graph.name} has no {kind} {found['number']}"
                )
            keys |= {file: key} if key and (file not in arrays or fits(file, key)) else {}
        elif digits := re.fullmatch(r"\D*(\d{1,9})(?:\D.*)?", file.stem):
            plain[file] = int(digits[1])
    readings = [
        {
            file: _numbered(entry, file, number, is_operator=is_operator)
            for file, number in plain.items()
        }
        for is_operator in (False, True)
    ]
    fitting = [found for found in readings if all(fits(*each) for each in found.items())]
    if len(fitting) == 2 and fitting[0] != fitting[1]:
        if any(file not in arrays for file in plain):
            first = next(iter(plain))
            raise ArgumentError(f"{first.name} may number a tensor or an operator: {_NAMING}")
        return keys
    return keys | {file: key for found in fitting for file, key in found.items() if key}


def _numbered(entry: Entry, file: Path, number: int, *, is_operator: bool) -> Key | None:
    operators = entry.graph.subgraphs[entry.subgraph].operators
    if is_operator and number < len(operators):
        op = operators[number]
        port = re.search(r"(?i)[-_.](in|out)(?:put)?[-_]?(\d?)$", file.stem)
        side, position = (port[1].lower(), port[2]) if port else ("out", "")
        first = (rule_of(op).affine or [0])[0] if side == "in" else 0
        tensors = (op.inputs if side == "in" else op.outputs)[int(position or first) :]
        number = tensors[0] if tensors else -1
    elif is_operator:
        return None
    key = (entry.subgraph, number)
    return key if entry.graph.subgraphs[key[0]].has(number) else None


def _values(file: Path, entry: Entry, key: Key) -> Array:
    tensor, subject = entry.graph.tensor(key), mention(entry.graph, key)
    dtype, is_hex = tensor.dtype.numpy, file.suffix.lower() in _HEX
    with file_errors(file):
        size, needed = file.stat().st_size, tensor.count * dtype.itemsize
        if is_hex and size <= MAX_HEX_BYTES_PER_VALUE * tensor.count + (1 << 16):
            return hex_files.read(
                read_text(file, MAX_HEX_BYTES), f"{file.name}, for {subject},", tensor.count, dtype
            )
        if size != needed or is_hex:
            raise FormatError(
                f"{file.name} has {size:,} bytes, but {subject} is {tensor.shape} of "
                f"{tensor.dtype}, which takes {needed:,}"
            )
        return np.fromfile(file, dtype.newbyteorder("<")).astype(dtype)


def _like(entry: Entry, key: Key, values: Array) -> TensorData:
    graph = entry.graph
    if not graph.subgraphs[key[0]].has(key[1]) or values.size != graph.tensor(key).count:
        raise ArgumentError(f"these vectors are not of {graph.name}: tensor {key[1]} does not fit")
    tensor = graph.tensor(key)
    return TensorData.of(values.reshape(tensor.shape), tensor.name, dims=dims_of(graph, key))
