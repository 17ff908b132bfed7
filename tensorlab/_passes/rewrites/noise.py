"""A model of the noise that rounding adds, for any gains on the channels.

Each rounded weight and activation adds noise, which is counted relative to the signal there. A
channel weighs as much as the layers that read it make of it.
"""

from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np

from tensorlab._compute.threads import stream
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import Array
from tensorlab._core.schemes import stored_type
from tensorlab._core.storage import PIECE, Box, boxes
from tensorlab._numerics.balance import PEAK, Noise, Norm
from tensorlab._passes.context import Channels, Context
from tensorlab._passes.rewrites.channels import FIXED, ChannelMap, Scaler

_TRUST = 0.7
"""The faint channels are the likeliest to grow on other data, so a channel's share of the widest
range is raised to this power."""
_LEAST_SHARE = 1e-3
_WIDE_BITS = 16


class WeightSizes(NamedTuple):
    rows: Array
    """The largest magnitude for each output channel."""
    columns: Array
    """For each input channel, how near it typically comes to its row's largest."""
    weighing: Array
    """How much an error in each input channel counts."""
    taps: int


class NoiseModel:
    """`wide` are the activations that will have 16 bits or more."""

    def __init__(
        self,
        channels: ChannelMap,
        context: Context,
        seen: Mapping[int, Channels],
        wide: Container[int] = (),
    ) -> None:
        self._channels, self._context, self._seen, self._wide = channels, context, seen, wide
        self._weighing = np.zeros(channels.count)
        self._sizes: dict[Scaler, WeightSizes] = {}
        for scaler in reversed(channels.scalers):
            data = channels.editor.data(scaler.node.op.inputs[scaler.weight_at])
            sizes = _measure(data, scaler, self.weighing(scaler.result, scaler.outputs))
            np.add.at(self._weighing, channels.group[scaler.inputs], sizes.weighing)
            self._sizes[scaler] = sizes

    def weighing(self, index: int, labels: Array) -> Array:
        """What an error in each channel of a tensor costs, if its whole signal is worth 1."""
        groups = self._channels.group[labels]
        found = np.where(groups == FIXED, 0, self._weighing[groups])
        found = found + 1e-3 * found.mean() if found.any() else np.ones(found.size)
        return np.asarray(found / (found @ self._seen[index].power or np.inf))

    def of_activation(
        self, index: int, labels: Array, groups: Array, ends: Array | None = None
    ) -> Noise:
        """`groups` say which gain each channel takes. `ends` replace the lows and highs seen."""
        low, high = self._seen[index][:2] if ends is None else ends
        sizes = np.maximum(-low, high)
        span = (max(high.max(), 0) - min(low.min(), 0)) / (sizes.max() or 1)
        # A channel that the samples never woke may be of any size.
        shares = np.where(sizes > 0, sizes / (sizes.max() or 1) + _LEAST_SHARE, 1)
        step = Norm(PEAK, sizes.max() * shares**_TRUST, up=groups)
        spread = Norm(2, np.sqrt(self.weighing(index, labels)), down=groups)
        return Noise(span**2 / 4.0 ** self._bits(index), [step, spread])

    def of_weight(self, scaler: Scaler, inputs: Array | int, outputs: Array) -> Noise:
        """`inputs` and `outputs` say which gain each channel takes."""
        rows, columns, _, taps = self._sizes[scaler]
        weighing = self.weighing(scaler.result, scaler.outputs)
        bits, per_tensor = self._rounding(scaler)
        factor, power = taps * 4 / 4.0**bits, self._seen[scaler.source].power
        if scaler.node.op.type == "RMS_NORM":
            power = self._seen[scaler.result].power / np.maximum(rows, 1e-9) ** 2
        if not scaler.is_dense:
            power = power.repeat(rows.size // power.size)
            spread = Norm(2, np.sqrt(weighing * (power + 1e-4 * power.mean())), inputs, outputs)
            return Noise(factor * per_tensor, [Norm(PEAK, rows, outputs, inputs), spread])
        signal = Norm(2, np.sqrt(np.resize(power, columns.size)), up=inputs)
        norms = [Norm(PEAK, columns, down=inputs), signal]
        if not per_tensor:
            return Noise(factor * float(weighing @ rows**2), norms)
        spread = Norm(2, np.sqrt(weighing), down=outputs)
        return Noise(factor, [*norms, Norm(PEAK, rows, up=outputs), spread])

    def _bits(self, index: int) -> int:
        return _WIDE_BITS if index in self._wide else self._context.request.default.activations.bits

    def _rounding(self, scaler: Scaler) -> tuple[int, bool]:
        """The bits of a scaler's constant, and whether it has a single scale."""
        scheme = self._context.request.default.weights
        if scaler.bias_at is not None:
            return stored_type(scheme).bits, scheme.granularity == "tensor"
        is_exact = self._context.target.support(scaler.node.op).scale_per_value
        bits = max(self._bits(scaler.source), self._bits(scaler.result))
        return bits, not (is_exact and scheme.granularity == "channel")


def _measure(weight: TensorData, scaler: Scaler, weighing: Array) -> WeightSizes:
    """One pass over a weight, in pieces."""
    axes = (scaler.output_axis, scaler.input_axis)
    others = tuple(axis for axis in range(len(weight.shape)) if axis not in axes)
    taps = int(np.prod([weight.shape[axis] for axis in others]))
    if not scaler.is_dense:
        sizes = np.abs(weight.real(dtype=np.float64))
        return WeightSizes(sizes.max(others), np.ones(1), weighing * (sizes**2).sum(others), taps)

    def measure(box: Box) -> tuple[Array, Array, Array]:
        sizes = np.abs(weight.real(box)).reshape(-1, taps, weight.shape[-1])
        rows = sizes.max(axis=(1, 2))
        weighed = np.einsum("o,oti,oti->i", weighing[box[0]].astype(np.float32), sizes, sizes)
        sizes /= np.where(rows > 0, rows, 1)[:, None, None]
        np.maximum(sizes, 1e-3, out=sizes)  # or the power would give slow subnormal numbers
        return rows, np.power(sizes, PEAK, out=sizes).sum(axis=(0, 1)), weighed

    whole_rows = boxes(weight.shape, max(PIECE, weight.count // weight.shape[0]))
    rows, peaks, weighed = zip(*stream(measure, whole_rows), strict=True)
    columns = (np.sum(peaks, 0, float) / weight.shape[0]) ** (1 / PEAK)
    return WeightSizes(np.concatenate(rows, dtype=float), columns, np.sum(weighed, 0, float), taps)
