"""From a `filler` message to a constant's values, which are computed when they are read."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensorlab._core.dtypes import DTYPES, Array, DType
from tensorlab._core.errors import suggest
from tensorlab._core.storage import Values
from tensorlab._formats.packings import as_stored
from tensorlab._formats.recipes.messages import Batch, Expected, ProtoMessage, string
from tensorlab._formats.recipes.noise import Noise, value_range
from tensorlab._formats.recipes.syntax import Token, as_bytes

_TAGS = ("explicit", "constant", "gaussian", "hex")
_BOOLEANS = dict.fromkeys(["T", "t", "TRUE", "true", "1"], True) | dict.fromkeys(
    ["F", "f", "FALSE", "false", "0"], False
)

# ONE reads numbers as C does, by their longest prefix: "0.5f" is 0.5, and as an integer "1.5" is 1.
_INTEGER_PREFIX = re.compile(r"\s*[+-]?[0-9]{1,40}")
_FLOAT_PREFIX = re.compile(
    r"""\s*[+-]?(?: (?P<hex>0x[0-9a-f]+\.?[0-9a-f]*(?:p[+-]?[0-9]+)?)
                  | (?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)? | inf | nan )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True)
class _Padded(Values):
    """Some values, and then one value for ever."""

    head: Array
    rest: object

    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        given = self.head[start:stop]
        if given.size == stop - start:
            return given
        values = np.empty(stop - start, self.head.dtype) if out is None else out
        values[: given.size], values[given.size :] = given, self.rest
        return values


@dataclass(frozen=True)
class _Gaussian(Values):
    noise: Noise
    dtype: DType
    mean: float
    spread: float

    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        with np.errstate(over="ignore"):
            drawn = self.noise.read(start, stop) * self.spread + self.mean
        # As in ONE, integers are clamped and then cut toward zero.
        return as_stored(drawn.clip(*value_range(self.dtype)), self.dtype)


def filler_tag(token: Token) -> str:
    if string(token) not in _TAGS:
        raise Expected(f"one of {', '.join(_TAGS)}", suggest(token.text, _TAGS))
    return token.text


def argument_count(filler: ProtoMessage) -> int:
    return sum(len(batch.texts) for batch in filler.batches("arg"))


def read_values(filler: ProtoMessage, dtype: DType, noise: Noise) -> Values:
    """An endless run of values: the caller takes as many as the operand holds."""
    tag = filler.require("tag", filler_tag)
    if dtype.kind in ("mx", "opaque") or (dtype.kind == "ggml" and tag != "gaussian"):
        raise filler.error(f'expected the tag "hex", as {dtype} has no plain values', "tag")
    if tag == "gaussian":
        return _gaussian(filler, dtype, noise)
    given = _arguments(filler, dtype)
    if tag == "explicit":
        return _Padded(given, b"" if dtype.kind == "string" else 0)
    if not given.size:
        raise filler.error("expected an arg: the value of the constant filler")
    return _Padded(given[:1], given[0])


def read_hex(filler: ProtoMessage) -> bytes:
    try:
        return b"".join(bytes.fromhex("".join(batch.texts)) for batch in filler.batches("arg"))
    except ValueError:
        raise filler.error("expected pairs of hexadecimal digits in each arg", "arg") from None


def _gaussian(filler: ProtoMessage, dtype: DType, noise: Noise) -> Values:
    if dtype.kind not in ("float", "int", "ggml"):
        raise filler.error(f'expected the tag "explicit" or "constant" for {dtype}', "tag")
    given = _arguments(filler, DTYPES["float64"])
    if given.size != 2 or not np.isfinite(given).all() or given[1] < 0:
        raise filler.error("expected two args: a finite mean, and a deviation of 0 or more", "arg")
    return _Gaussian(noise, dtype, *given.tolist())


def _arguments(filler: ProtoMessage, dtype: DType) -> Array:
    if dtype.kind == "complex":
        parts = _arguments(filler, DTYPES[f"float{dtype.bits // 2}"])
        return np.pad(parts, (0, parts.size % 2)).view(dtype.numpy)
    arrays = [_batch(filler, batch, dtype) for batch in filler.batches("arg")]
    values = as_stored(np.concatenate(arrays) if arrays else np.empty(0), dtype)
    values.flags.writeable = False
    return values


def _batch(filler: ProtoMessage, batch: Batch, dtype: DType) -> Array:
    if dtype.kind == "string":
        return np.array([as_bytes(text) for text in batch.texts], object)
    if (values := _plain_numbers(batch.texts, dtype)) is not None:
        return values
    parse, parsed = _PARSERS[dtype.kind], []
    for index, text in enumerate(batch.texts):
        try:
            parsed.append(parse(text, dtype))
        except Expected as wrong:
            token = batch.token_at(index)
            raise filler.source.error(token.at, f"expected {wrong.what}, found {token}") from None
    return np.array(parsed, dtype.numpy)


def _plain_numbers(texts: list[str], dtype: DType) -> Array | None:
    """The quick way, for arguments that need neither cutting nor wrapping nor an error."""
    joined = "".join(texts)
    if dtype.kind == "bool" or "_" in joined or not joined.isascii():
        return None
    try:
        with np.errstate(over="raise"):
            values = np.array(
                list(map(float if dtype.kind == "float" else int, texts)), dtype.numpy
            )
    except (ValueError, ArithmeticError):
        return None
    fits = (
        dtype.kind == "float" or dtype.limits[0] <= values.min() <= values.max() <= dtype.limits[1]
    )
    return values if fits else None


def _float(text: str, dtype: DType) -> object:
    if not (match := _FLOAT_PREFIX.match(text)):
        raise Expected("a number")
    try:
        with np.errstate(over="raise"):
            return dtype.numpy.type(float.fromhex(match[0]) if match["hex"] else float(match[0]))
    except ArithmeticError:
        raise Expected(f"a number that fits {dtype}") from None


def _integer(text: str, dtype: DType) -> int:
    low, high = dtype.limits
    if match := _INTEGER_PREFIX.match(text):
        value = int(match[0])
        if dtype.bits == 8:  # ONE wraps these, and its recipes rely on that
            return (value - low) % 256 + low
        if low <= value <= high:
            return value
    raise Expected(f"an integer from {low} to {high}")


def _boolean(text: str, dtype: DType) -> bool:
    if text not in _BOOLEANS:
        raise Expected(f"one of {', '.join(_BOOLEANS)}")
    return _BOOLEANS[text]


_PARSERS: dict[str, Callable[[str, DType], object]] = {
    "float": _float,
    "int": _integer,
    "bool": _boolean,
}
