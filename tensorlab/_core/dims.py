"""Names of axes, and what they imply."""

import re
from collections.abc import Sequence
from functools import lru_cache

Dims = tuple[str, ...]


def unnamed(rank: int) -> Dims:
    return tuple(f"dim_{axis}" for axis in range(rank))


@lru_cache(maxsize=1024)
def is_unnamed(dim: str) -> bool:
    return re.fullmatch(r"dim_\d+", dim) is not None


def layout_name(dims: Sequence[str]) -> str:
    """`OHWI`; `N??C` where axes have no name; `[N,TIME]` where a name is longer than a letter."""
    return _layout_name(tuple(dims))


@lru_cache(maxsize=1024)
def _layout_name(dims: Dims) -> str:
    names = ["?" if is_unnamed(dim) else dim for dim in dims]
    return "".join(names) if all(len(name) == 1 for name in names) else f"[{','.join(names)}]"


def channel_axis(dims: Sequence[str]) -> int | None:
    """`O`, else `C`, else the second axis. A vector's is its only axis, and a scalar has none."""
    for name in ("O", "C"):
        if name in dims:
            return list(dims).index(name)
    return min(1, len(dims) - 1) if dims else None
