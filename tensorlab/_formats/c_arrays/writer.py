"""Writing bytes as a C array, in source that is both C11 and C++11."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tensorlab._core.errors import ArgumentError, FileError
from tensorlab._formats.files import PathLike, as_path, atomic_paths, file_errors

_MARK = "// Written by tensorlab."
_ALIGNAS = "#ifndef __cplusplus\n#include <stdalign.h>\n#endif\n\n"
_WORDS = np.array([f" 0x{value:02x}," for value in range(256)], "S6")
_PER_LINE = 16
_PER_PIECE = _PER_LINE << 12


def array_name(path: PathLike) -> str:
    """`g_model` for `model.cc`. The prefix keeps it from being a keyword, or `main`."""
    return re.sub(r"[^A-Za-z0-9]+", "_", f"g_{as_path(path).stem}").rstrip("_")


def write_array(content: bytes, path: PathLike, notes: Sequence[str]) -> None:
    """A header holds the array itself. Any other file gets a header beside it that declares it."""
    source, name = as_path(path), array_name(path)
    comment = "".join(f"{line}\n" for line in (_MARK, *map(_commented, notes))) + "\n"
    guard = f"#ifndef {name.upper()}_H_\n#define {name.upper()}_H_\n\n"
    if source.suffix.lower().startswith(".h"):
        storage, opening, closing, others = "static const", guard, "\n#endif\n", {}
    else:
        header = _header_beside(source)
        storage, opening, closing = "const", f'#include "{header.name}"\n\n', ""
        others = {header: f"{comment}{guard}{_declarations(name)}\n#endif\n"}
    with atomic_paths(source, *others) as (temporary, *beside), temporary.open("xb") as file:
        start = f"alignas(16) {storage} unsigned char {name}[] = {{\n"
        file.write(f"{comment}{opening}{_ALIGNAS}{start}".encode(errors="surrogateescape"))
        file.writelines(_lines(content))
        file.write(f"}};\n{storage} unsigned int {name}_len = {len(content)};\n{closing}".encode())
        for other, text in zip(beside, others.values(), strict=True):
            other.write_bytes(text.encode())


def _commented(note: str) -> str:
    """A model's text must not end the comment, or continue it by a backslash or a trigraph."""
    plain = re.sub(r"[^ -~]|[\\?]", "_", note)
    return f"// {plain}".rstrip()


def _header_beside(source: Path) -> Path:
    header = source.with_suffix(".h")
    if re.search(r'["\\\x00-\x1f]|\?\?', header.name):
        raise ArgumentError(f"C cannot include a header named {header.name!r}: choose another name")
    with file_errors(header):
        if header.is_file():
            with header.open("rb") as file:
                if _MARK.encode() not in file.read(4096):
                    raise FileError(
                        f"saving {source.name} would replace {header}, which tensorlab did not "
                        "write: delete it, or choose another name"
                    )
    return header


def _declarations(name: str) -> str:
    return (
        '#ifdef __cplusplus\nextern "C" {\n#endif\n\n'
        f"extern const unsigned char {name}[];\nextern const unsigned int {name}_len;\n\n"
        "#ifdef __cplusplus\n}\n#endif\n"
    )


def _lines(content: bytes) -> Iterator[bytes]:
    values, width = np.frombuffer(content, np.uint8), _PER_LINE * _WORDS.itemsize
    for start in range(0, values.size, _PER_PIECE):
        text = _WORDS[values[start : start + _PER_PIECE]].tobytes()
        yield b"".join(b" %s\n" % text[at : at + width] for at in range(0, len(text), width))
