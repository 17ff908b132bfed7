"""Finding a dump's tensors among a model's, or another dump's, and making them comparable."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from tensorlab._analysis.compare.matching import Pair
from tensorlab._analysis.compare.pairing import alike, squeezed
from tensorlab._core.data import TensorData
from tensorlab._core.dims import is_unnamed
from tensorlab._core.graph import Key
from tensorlab._core.rearrange import permute

LOOSE = -1
"""Stands for the subgraph of a dumped tensor that does not say where it came from."""


@dataclass(frozen=True)
class Dump:
    """Tensors that were computed elsewhere, in the order of execution."""

    name: str
    tensors: Mapping[Key, TensorData]
    is_exact: bool = False
    """Whether these are a firmware's integer codes, which should equal the model's bit for bit."""

    @classmethod
    def of(cls, name: str, items: Iterable[tuple[Key | None, TensorData]]) -> "Dump":
        return cls(name, {key or (LOOSE, at): data for at, (key, data) in enumerate(items)})


Listing = Mapping[Key, tuple[str, int]]
"""The name and the number of values of each tensor, in the order of execution."""


def match_listings(a: Listing, b: Listing) -> list[Pair]:
    """By key and name, then by name however a file system has spelled it, then by order."""
    pairs = [
        Pair(key, key, "key") for key in a if key[0] != LOOSE and b.get(key, [None])[0] == a[key][0]
    ]
    ones, others = dict(a), dict(b)

    def remove(found: Iterable[Pair]) -> None:
        for pair in found:
            del ones[pair.a], others[pair.b]

    remove(pairs)
    for spell_a, spell_b in _SPELLINGS:
        left = [(spell_a(name), key) for key, (name, _) in ones.items() if spell_a(name)]
        right = [(spell_b(name), key) for key, (name, _) in others.items()]
        found = [Pair(one, other, "name") for one, other in alike(left, right)]
        remove(found)
        pairs += found
    return pairs


def match_in_order(a: Listing, b: Listing) -> list[Pair]:
    """Two runs can go through the same tensors only if all their sizes are the same."""
    sizes = [[count for _, count in side.values()] for side in (a, b)]
    if len(a) < 2 or sizes[0] != sizes[1]:
        return []
    return [Pair(one, other, "order") for one, other in zip(a, b, strict=True)]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_")


def _without_prefix(name: str) -> str:
    """Simulators put a step number or the operator's type in front."""
    return _plain(name).partition("_")[2]


_Spelling = Callable[[str], str]
_SPELLINGS: list[tuple[_Spelling, _Spelling]] = [
    (str, str),
    (_plain, _plain),
    (_plain, _without_prefix),
    (_without_prefix, _plain),
]


def aligned(data: TensorData, like: TensorData) -> TensorData | None:
    """`data` in the shape of `like`, if the two can be the same tensor."""
    is_named = not any(map(is_unnamed, data.dims))
    if is_named and data.dims != like.dims and sorted(data.dims) == sorted(like.dims):
        turned = permute(data, [data.dims.index(dim) for dim in like.dims])
        data = turned if turned.shape == like.shape else data  # some writers call anything NCHW
    if data.shape == like.shape:
        return data
    ours, theirs = squeezed(data.shape), squeezed(like.shape)
    if data.count != like.count:
        return None
    if ours == theirs or len(ours) < 2:
        whole = data.quantization is None or data.quantization.granularity == "tensor"
        return replace(data if whole else data.dequantized(), shape=like.shape, dims=like.dims)
    for axes in [(0, 2, 3, 1), (0, 3, 1, 2)] if len(data.shape) == 4 else []:
        if tuple(data.shape[axis] for axis in axes) == like.shape:
            return permute(data, axes)
    return None


def comparable(
    a: TensorData, b: TensorData, *, dumped: tuple[bool, bool]
) -> tuple[TensorData, TensorData] | str:
    """The pair in one shape and with scales for bare codes, or why there is no such pair."""
    for moves_a in (True, False) if dumped[0] else (False,):
        if moved := aligned(a, b) if moves_a else aligned(b, a):
            a, b = (moved, b) if moves_a else (a, moved)
            break
    else:
        return f"the shapes differ: {a.shape} and {b.shape}"
    a, b = (_with_scales(a, b) if dumped[0] else a), (_with_scales(b, a) if dumped[1] else b)
    for data, other, is_dumped in [(a, b, dumped[0]), (b, a, dumped[1])]:
        if is_dumped and _is_bare(data) and other.dtype.kind == "float":
            return f"the dump has {data.dtype} codes without scales: use the quantized model"
    return a, b


def _is_bare(data: TensorData) -> bool:
    return data.dtype.kind == "int" and data.quantization is None


def _with_scales(data: TensorData, other: TensorData) -> TensorData:
    return replace(data, quantization=other.quantization) if _is_bare(data) else data
