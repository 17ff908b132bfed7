"""Quantizing one tensor: its scales are found at once, and its codes when they are read."""

from dataclasses import replace

import numpy as np

from tensorlab._compute.threads import stream
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import GGML_BLOCK, Array, DType, TargetName
from tensorlab._core.errors import ArgumentError, UnsupportedError, warn
from tensorlab._core.quantization import Quantization
from tensorlab._core.schemes import Scheme, family_of
from tensorlab._core.storage import ArrayValues, Values
from tensorlab._numerics.codecs import codec_for
from tensorlab._numerics.fitting import MASK, Clip, Fit, encode_run, fit
from tensorlab._numerics.groups import Blocks, Channels, Groups, Span

DESCRIPTION = "fake_quantize"
"""The note that describes the FakeQuantize which gave a tensor its values."""


def quantize(
    data: TensorData,
    scheme: Scheme,
    target: TargetName,
    *,
    axis: int | None = None,
    clip: Clip | None = None,
    eager: bool = False,
) -> TensorData:
    """Quantize the real values of `data`, and warn of any that could not be kept.

    `axis` is that of the channels; blocks run along the last. `clip` bounds the ranges.
    `eager` keeps the codes in memory, which saves reading the values a second time.
    """
    codec, groups = codec_for(scheme, target), groups_for(data, scheme, axis)
    codes = np.empty(data.count, codec.dtype.numpy) if eager else None
    found = fit(data, codec, groups, clip=_checked_clip(clip, scheme), codes=codes)
    if loss := loss_of(found):
        warn(f"{called(data)} at {scheme}: {loss}")
    return encoded(data, found, codes)


def quantize_with(
    data: TensorData, dtype: DType, quantization: Quantization, target: TargetName, *, narrow: bool
) -> TensorData:
    """Lazy codes of 2 to 16 bits for given parameters, per tensor or per channel.

    `narrow` leaves out the lowest code, as symmetric weights do.
    """
    assert quantization.block_shape is None
    axis = quantization.axis
    groups = Groups(data.shape) if axis is None else Channels(data.shape, axis)
    tables = {"scale": quantization.scale.ravel(), "zero_point": quantization.zero_point.ravel()}
    scheme = Scheme(dtype.name, granularity=quantization.granularity, symmetric=narrow)
    return encoded(data, Fit(codec_for(scheme, target), groups, tables))


def groups_for(data: TensorData, scheme: Scheme, axis: int | None = None) -> Groups:
    """Which values share a scale; raises if the tensor cannot take the scheme."""
    name = called(data)
    if not data.dtype.is_numeric:
        raise UnsupportedError(f"{name} holds {data.dtype} values, which cannot be quantized")
    if scheme.method == "gptq":
        raise UnsupportedError(
            f"gptq needs the layer's inputs: call model.quantize('{scheme}', data=...)"
        )
    if scheme.block_size:
        if not data.shape:
            raise ArgumentError(f"{name} is a scalar, which has no blocks: use int8/tensor")
        if family_of(scheme) == "ggml" and data.shape[-1] % GGML_BLOCK:
            raise UnsupportedError(
                f"{scheme} needs a last axis that is a multiple of {GGML_BLOCK}, and {name} has "
                f"shape {data.shape}: reshape it, or use int4/block32, which allows a short block"
            )
        return Blocks(data.shape, scheme.block_size)
    plain_vector = len(data.shape) == 1 and data.dims[0] not in ("O", "C")
    if axis is None and not plain_vector:
        axis = data.channel_axis
    if scheme.granularity == "channel" and axis is not None:
        return Channels(data.shape, axis % len(data.shape))
    return Groups(data.shape)


def encoded(data: TensorData, found: Fit, codes: Array | None = None) -> TensorData:
    """`data` as `found` encodes it."""
    tables, quantization = found.tables, None
    if tables:
        zero_point = tables.get("zero_point", np.zeros((), np.int64))
        quantization = found.groups.quantization(tables["scale"], zero_point, tables.get("offset"))
    values = _Codes(data, found) if codes is None else ArrayValues(codes)
    return recoded(data, found.codec.dtype, values, quantization)


def recoded(
    data: TensorData, dtype: DType, values: Values, quantization: Quantization | None
) -> TensorData:
    """The same tensor in other codes. It keeps the notes that are still true."""
    notes = {name: note for name, note in data.notes.items() if name != DESCRIPTION}
    return replace(data, dtype=dtype, values=values, quantization=quantization, notes=notes)


def loss_of(found: Fit) -> str | None:
    """What a user must be told about the values that a fit gave up."""
    outliers, codec = found.outliers, found.codec
    if not found.tables:
        lost = outliers.huge + outliers.infinities * (codec.dtype.name == "float8_e4m3fn")
        if lost:
            return f"{lost} of its values exceed the largest {codec.dtype}, and saturate"
    elif any(outliers):
        masks = f" (huge is beyond {MASK:g}, as in attention masks)" if outliers.huge else ""
        nans = "" if family_of(codec.scheme) == "float" else " NaN becomes zero, and"
        return f"the ranges leave out {outliers}{masks};{nans} large values saturate"
    return codec.misfit(found.tables, found.peak)


def called(data: TensorData) -> str:
    """A tensor in a message, where it may have no name."""
    return repr(data.name) if data.name else "the tensor"


def _checked_clip(clip: Clip | None, scheme: Scheme) -> Clip | None:
    if clip is None:
        return None
    if scheme.granularity == "none":
        raise ArgumentError(f"{scheme} has no scales, so clip would change nothing")
    try:
        low, high = map(float, clip)
    except (TypeError, ValueError):
        raise ArgumentError(f"clip is a pair (low, high), not {clip!r}") from None
    if not -MASK <= low < high <= MASK:
        raise ArgumentError(f"clip needs finite bounds with low below high, not {clip!r}")
    return low, high


class _Codes(Values):
    def __init__(self, source: TensorData, found: Fit) -> None:
        self._source = source
        self._fit = found
        self.is_narrow = found.codec.is_narrow

    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        dtype = self._fit.codec.dtype.numpy
        spans = self._fit.groups.spans((start, stop))
        if not spans:
            return np.empty(0, dtype)
        first, last = spans[0][0], spans[-1][1]
        exact = (first, last) == (start, stop)
        codes = out if exact and out is not None else np.empty(last - first, dtype)

        def fill(span: Span) -> None:
            encode_run(self._source, self._fit, span, codes[span[0] - first : span[1] - first])

        list(stream(fill, spans))
        return codes[start - first : stop - first]
