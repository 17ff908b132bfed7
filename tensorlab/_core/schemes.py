"""One row per kind of scheme, and the one spelling of schemes."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple, TypeVar

from tensorlab._core.dtypes import DTYPES, DType
from tensorlab._core.errors import ArgumentError, ArgumentTypeError, suggest

N = TypeVar("N", int, float)
Family = Literal["integer", "float", "ggml", "mx", "binary"]

_SPELLING = (
    "dtype[/granularity][/sym or asym][/method], such as int8, uint8/tensor, int4/block32/mse"
)
_DEFAULT_PERCENTILE = "percentile99.99"


class SchemeKind(NamedTuple):
    """What may follow a scheme's first part. In each tuple, the first entry is the default."""

    stored: str
    family: Family
    granularities: tuple[str, ...]
    symmetries: tuple[str, ...] = ("sym",)
    methods: tuple[str, ...] = ("minmax",)


_GROUPED = ("channel", "tensor", "block")
_METHODS = ("minmax", "percentile", "mse", "gptq")

KINDS: dict[str, SchemeKind] = {
    **{
        f"{sign}int{bits}": SchemeKind(f"{sign}int{bits}", "integer", _GROUPED, sides, _METHODS)
        for sign, sides in (("", ("sym", "asym")), ("u", ("asym", "sym")))
        for bits in range(2, 17)
    },
    "float32": SchemeKind("float32", "float", ("none",)),
    "float16": SchemeKind("float16", "float", ("none",)),
    "bfloat16": SchemeKind("bfloat16", "float", ("none",)),
    "float8": SchemeKind("float8_e4m3fn", "float", ("none", *_GROUPED)),
    "float8_e5m2": SchemeKind("float8_e5m2", "float", ("none", *_GROUPED)),
    "mxint8": SchemeKind("mxint8", "mx", ("block32",)),
    "mxfp4": SchemeKind("mxfp4", "mx", ("block32",)),
    "q4_0": SchemeKind("ggml_q4_0", "ggml", ("block32",)),
    "q4_1": SchemeKind("ggml_q4_1", "ggml", ("block32",), ("asym",)),
    "q8_0": SchemeKind("ggml_q8_0", "ggml", ("block32",)),
    "binary": SchemeKind("bin", "binary", _GROUPED, methods=("mse",)),
}

# A tensor's type names its scheme too, so that what a table shows can be typed back.
_NAME_OF_STORED = {kind.stored: name for name, kind in KINDS.items()}

_PARTS = {
    "granularity": re.compile(r"none|tensor|channel|block[0-9]{1,9}"),
    "symmetry": re.compile(r"sym|asym"),
    "method": re.compile(r"minmax|mse|gptq|percentile([0-9]{1,3}(\.[0-9]{1,12})?)?"),
}


@dataclass(frozen=True, init=False, repr=False)
class Scheme:
    """How to quantize: the parsed form of `dtype[/granularity][/sym or asym][/method]`.

    Parts that are left out get their defaults, and keywords replace parts of the text.

    >>> print(tl.Scheme("int4/block32/mse"))
    int4/block32/sym/mse
    >>> tl.Scheme("uint8", granularity="tensor")
    Scheme('uint8/tensor/asym/minmax')
    """

    dtype: str
    """`int2` to `uint16`, `float16`, `bfloat16`, `float8`, `mxfp4`, `q4_0`, `binary`..."""
    granularity: str
    """`tensor`, `channel` or `block32`; `none` for floats without scales."""
    symmetric: bool
    method: str
    """`minmax`, `percentile99.9`, `mse` or `gptq`."""

    def __init__(
        self,
        dtype: "str | Scheme",
        *,
        granularity: str | None = None,
        symmetric: bool | None = None,
        method: str | None = None,
    ) -> None:
        if not isinstance(dtype, str | Scheme):
            raise ArgumentTypeError(f"a scheme is text ({_SPELLING}), not {type(dtype).__name__}")
        if symmetric not in (None, True, False):
            raise ArgumentError(f"symmetric is True or False, not {symmetric!r}")
        text = str(dtype)
        symmetry = None if symmetric is None else "sym" if symmetric else "asym"
        keywords = {"granularity": granularity, "symmetry": symmetry, "method": method}
        try:
            name, parts = _split(text)
            parts |= {part: str(word) for part, word in keywords.items() if word is not None}
            fields = _complete(name, parts)
        except ArgumentError as error:
            raise ArgumentError(f"scheme {text[:80]!r}: {error}") from None
        self.__dict__.update(fields)

    @classmethod
    def parse(cls, text: "str | Scheme") -> "Scheme":
        """The scheme that `text` spells; a scheme is returned as it is.

        >>> tl.Scheme.parse("int8/asym/percentile99.9").percentile
        99.9
        """
        if isinstance(text, str) and cls is Scheme:
            return _parsed(text)
        return text if isinstance(text, Scheme) else cls(text)

    @property
    def block_size(self) -> int | None:
        """The number of values in a block; None for other granularities."""
        return _number_after("block", self.granularity, int)

    @property
    def percentile(self) -> float | None:
        """The percentile at which values are clipped; None for other methods."""
        return _number_after("percentile", self.method, float)

    def __str__(self) -> str:
        kind = KINDS[self.dtype]
        if self.granularity == "none" or len(kind.granularities) == 1:
            return self.dtype  # the format leaves nothing else to choose
        return (
            f"{self.dtype}/{self.granularity}/{'sym' if self.symmetric else 'asym'}/{self.method}"
        )

    def __repr__(self) -> str:
        return f"Scheme({str(self)!r})"


@lru_cache(maxsize=256)
def _parsed(text: str) -> Scheme:
    """Overrides spell the same few schemes thousands of times."""
    return Scheme(text)


def stored_type(scheme: Scheme) -> DType:
    """The type of the tensors that a scheme makes."""
    return DTYPES[KINDS[scheme.dtype].stored]


def family_of(scheme: Scheme) -> Family:
    return KINDS[scheme.dtype].family


def per_channel(scheme: Scheme) -> Scheme:
    """The nearest scheme without blocks."""
    if "channel" in KINDS[scheme.dtype].granularities:
        return replace(scheme, granularity="channel")
    return Scheme("int8")


def _number_after(prefix: str, word: str, number: type[N]) -> N | None:
    return number(word.removeprefix(prefix)) if word.startswith(prefix) else None


def _split(text: str) -> tuple[str, dict[str, str]]:
    name, *words = (word.strip() for word in text.lower().split("/"))
    name = _NAME_OF_STORED.get(name, name)
    if name not in KINDS:
        others = ", ".join(name for name, kind in KINDS.items() if kind.family != "integer")
        raise ArgumentError(
            f"unknown type {name[:80]!r}: choose int2 to int16, uint2 to uint16, {others}."
            f"{suggest(name, KINDS)}"
        )
    parts: dict[str, str] = {}
    for word in words:
        part = next((part for part, form in _PARTS.items() if form.fullmatch(word)), None)
        if part is None:
            known = ("tensor", "channel", "block32", "sym", "asym", *_METHODS)
            raise ArgumentError(
                f"unknown part {word[:80]!r}: write {_SPELLING}.{suggest(word, known)}"
            )
        if part in parts:
            raise ArgumentError(f"{parts[part]} and {word} both give the {part}: keep one")
        parts[part] = word
    return name, parts


def _complete(name: str, parts: dict[str, str]) -> dict[str, object]:
    kind = KINDS[name]
    allowed = zip(_PARTS, (kind.granularities, kind.symmetries, kind.methods), strict=True)
    chosen = []
    for part, choices in allowed:
        word = parts.get(part, choices[0])
        if not _PARTS[part].fullmatch(word) or not {word, word.rstrip("0123456789.")} & {*choices}:
            listed = " or ".join(f"{c}32" if c == "block" else c for c in choices)
            raise ArgumentError(f"the {part} of {name} is {listed}, not {word[:80]!r}")
        chosen.append(_tidy(word))
    granularity, symmetry, method = chosen
    symmetric = symmetry == "sym"
    return {"dtype": name, "granularity": granularity, "symmetric": symmetric, "method": method}


def _tidy(word: str) -> str:
    """Check a part's number and spell it one way, so that equal schemes compare equal."""
    if word == "percentile":
        return _DEFAULT_PERCENTILE
    if (size := _number_after("block", word, int)) is not None:
        if size < 2:
            raise ArgumentError("a block holds at least 2 values")
        return f"block{size}"
    if (share := _number_after("percentile", word, float)) is not None:
        if not 50 < share <= 100:
            raise ArgumentError("the percentile must be above 50 and at most 100")
        return f"percentile{share:.15g}"
    return word
