"""The same graph with random values in place of the learned ones."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tensorlab._compute.progress import track
from tensorlab._core.data import BoxValues, TensorData
from tensorlab._core.dtypes import Array, DType
from tensorlab._core.errors import warn
from tensorlab._core.graph import Change, Graph, Key, Tensor
from tensorlab._core.quantization import Quantization, dequantize, parameters_at
from tensorlab._core.storage import PIECE, Blob, Box, box_shape, box_span
from tensorlab._formats import constants
from tensorlab._formats.packings import as_stored
from tensorlab._formats.recipes.choices import FillerChoice, with_given_values, with_tensors
from tensorlab._formats.recipes.noise import Noise, check_seed, value_range
from tensorlab._formats.recipes.stored import ValueSummary, holding, moments, stored_values

_OWN_STREAM = 1  # or a model from a recipe would be refilled with the values that it has
_FITTING_ROUNDS = 32
_CLOSE_ENOUGH = 2e-3  # of the spread
_FITTING_SAMPLE = PIECE // 4

Where = Box | list[Array]


def refill(
    graph: Graph, choices: Mapping[Key, FillerChoice], seed: int
) -> tuple[Graph, list[Change]]:
    seed, graph = check_seed(seed), with_given_values(graph, choices)
    tensors: dict[Key, Tensor] = {}
    shared: dict[tuple[Blob | None, DType, int], Blob | None] = {}
    changes = []
    for key, choice in track(choices.items(), "Refilling"):
        old = graph.tensor(key)
        action, reason = "kept" if choice.values is None else "replaced", choice.reason
        if choice.generated and (new := _randomized(graph, key, Noise(seed, (*key, _OWN_STREAM)))):
            data = shared.setdefault((old.data, old.dtype, old.count), new.data)
            tensors[key], action = replace(new, data=data), "refilled"
        elif choice.generated:
            reason = "its values are all the same, so no others have their mean and spread"
        changes.append(Change(*key, old.name, action, reason))
    if all(change.action == "kept" for change in changes):
        warn(
            f"{graph.name} has nothing learned to refill: `changes` says why each constant was kept"
        )
    return _without_old_buffers(with_tensors(graph, tensors)), changes


def _without_old_buffers(graph: Graph) -> Graph:
    """Leftovers of earlier edits lie in buffers that nothing uses, and could be real weights."""
    used = {tensor.data for _, tensor in graph.constants()} | {m.data for m in graph.metadata}
    buffers = tuple(
        blob if blob in used or index in graph.metadata_buffers else None
        for index, blob in enumerate(graph.buffers)
    )
    return replace(graph, buffers=buffers)


def _randomized(graph: Graph, key: Key, noise: Noise) -> Tensor | None:
    tensor = graph.tensor(key)
    # Only a sparse tensor's stored values change, and unusable scales do not protect the codes.
    raw = tensor.sparsity or constants.fault_of(graph, key)
    data = stored_values(tensor) if raw else constants.load(graph, key)
    assert data
    if _scales_are_the_values(data) and tensor.quant and tensor.quant.scale is not None:
        scale = _lookalike(TensorData.of(tensor.quant.scale), noise)
        return replace(tensor, quant=replace(tensor.quant, scale=scale.stored())) if scale else None
    new = _lookalike(data, noise)
    return holding(tensor, new) if new else None


def _scales_are_the_values(data: TensorData) -> bool:
    """ONE stores PRELU's alpha and a norm's gain as signs, with a scale for each."""
    q = data.quantization
    if not q or q.axis is None or data.dtype.bits > 16 or data.shape[q.axis] != data.count:
        return False
    return bool((np.abs(data.stored().reshape(-1) - q.zero_point) <= 1).all())


def _lookalike(data: TensorData, noise: Noise) -> TensorData | None:
    """Random values with the same mean, spread and quantization; None if there are no others."""
    wanted = moments(data)
    if not 0 < wanted.spread < np.inf:
        return None
    where = _sample_of(data)
    sample = noise.read(0, int(np.prod([axis.size for axis in where])))
    draw = _Draw(data.dtype, data.quantization, wanted, wanted.mean, wanted.spread)
    if data.count > 2:  # a mean and a spread would give two values away
        draw = draw.fitted(sample.reshape([axis.size for axis in where]), where)
    return replace(data, values=_RandomValues(data.shape, draw, noise))


def _sample_of(data: TensorData) -> list[Array]:
    """Evenly spaced positions on each axis: all of them, unless the tensor is large."""
    sizes, spared = list(data.shape), data.quantization and data.quantization.axis
    while np.prod(sizes) > _FITTING_SAMPLE:
        axis = max(range(len(sizes)), key=lambda a: (sizes[a] > 1, a != spared, sizes[a]))
        sizes[axis] //= 2
    return [np.arange(n) * whole // n for n, whole in zip(sizes, data.shape, strict=True)]


@dataclass(frozen=True)
class _Draw:
    """Turns standard normal values into a tensor's stored values."""

    dtype: DType
    quantization: Quantization | None
    wanted: ValueSummary
    shift: float
    gain: float

    def fitted(self, noise: Array, where: Where) -> "_Draw":
        """Adjusted for what chance, rounding and clipping do to the mean and the spread."""
        draw, tried = self, []
        if self._follows_scales:
            assert self.quantization
            scale = parameters_at(self.quantization, where)[0]
            typical = np.sqrt(np.mean(np.square(scale, dtype=float)))
            draw = replace(self, gain=self.gain / (typical or 1))
        for _ in range(_FITTING_ROUNDS):
            real = draw.stored(noise, where).astype(float)
            if self.quantization:
                real = dequantize(real, self.quantization, where, np.float64)
            off, ratio = self.wanted.mean - real.mean(), real.std() / self.wanted.spread
            tried.append((abs(off) / self.wanted.spread + abs(ratio - 1), draw))
            if tried[-1][0] < _CLOSE_ENOUGH:
                break
            draw = replace(draw, shift=draw.shift + off, gain=draw.gain / max(ratio, 0.25))
        return min(tried, key=lambda attempt: attempt[0])[1]

    def stored(self, noise: Array, where: Where) -> Array:
        scale, zero_point, offset = (
            parameters_at(self.quantization, where) if self.quantization else (1, 0, None)
        )
        with np.errstate(all="ignore"):
            real = noise * (self.gain * np.abs(scale) if self._follows_scales else self.gain)
            real = (real + self.shift).clip(*self._sign_limits)
            if self.quantization:
                real = real if offset is None else real - offset
                real = np.nan_to_num(real / scale) + zero_point
        low, high = value_range(self.dtype)
        if self.dtype.kind != "float":
            real = np.rint(real)
            low += self.dtype.numpy.kind == "i"  # symmetric kernels may not take the lowest code
        return as_stored(real.clip(low, high), self.dtype)

    @property
    def _follows_scales(self) -> bool:
        """Narrow codes leave a channel with a small scale no room for the tensor's spread."""
        return self.quantization is not None and self.dtype.bits <= 16 and self.wanted.size > 2

    @property
    def _sign_limits(self) -> tuple[float, float]:
        """Values of one sign keep it: they may be variances or divisors."""
        low, high = self.wanted.low, self.wanted.high
        return low / 2 if low >= 0 else -np.inf, high / 2 if high <= 0 else np.inf


class _RandomValues(BoxValues):
    def __init__(self, shape: tuple[int, ...], draw: _Draw, noise: Noise) -> None:
        super().__init__(shape, draw.dtype)
        self._draw, self._noise = draw, noise

    def compute(self, box: Box) -> Array:
        noise = self._noise.read(*box_span(box, self.shape))
        return self._draw.stored(noise.reshape(box_shape(box)), box)
