"""A model as an array of bytes in C source, which is how firmware takes it."""

import os

_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp")


def has_c_suffix(path: str | os.PathLike[str]) -> bool:
    return os.fsdecode(path).lower().endswith(_SUFFIXES)
