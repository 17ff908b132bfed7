"""From a photo to the array that one input of one model takes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.grids import is_encoded
from tensorlab._formats.photos import MODES, read_photo
from tensorlab._formats.tflite_metadata import Normalization, model_metadata
from tensorlab._ops.inference import dims_of
from tensorlab._runtime.images import Preprocessing
from tensorlab._runtime.input_ranges import held_range

USUAL_SCALINGS = {
    "-1 to 1": Normalization((127.5,), (127.5,)),
    "0 to 1": Normalization((0,), (255,)),
    "0 to 255": Normalization((0,), (1,)),
    "-128 to 127": Normalization((128,), (1,)),
    "ImageNet's statistics": Normalization((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
}
_TOLERANCE = 0.03
"""Of the range's width. Calibration photos need not reach pure black and white."""


class PhotoReader:
    """`twins` are this input in other versions of the model, which may know its normalization."""

    def __init__(
        self,
        graph: Graph,
        key: Key,
        asked: Preprocessing,
        twins: Sequence[tuple[Graph, Key]] = (),
    ) -> None:
        self._tensor = tensor = graph.tensor(key)
        self._title = f"input {tensor.name!r} of {graph.name}"
        self._asked = asked
        self._layout = self._layout_of(tensor.shape, dims_of(graph, key))
        sizes = dict(zip(self._layout, tensor.shape, strict=True))
        declared = dict(zip(self._layout, tensor.shape_signature or (), strict=False))
        if sizes.get("N", 1) != 1 and declared.get("N") != -1:
            raise ArgumentError(
                f"{self._title} takes {sizes['N']} photos at a time: use the model's with_batch(1)"
            )
        self._channels = sizes.get("C", 1)
        self._size = self._size_of((sizes["H"], sizes["W"]), -1 in map(declared.get, "HW"))
        self._takes_pixels = tensor.dtype.kind == "int" and not is_encoded(graph, key)
        if self._takes_pixels and asked.normalization is None:
            normalization = USUAL_SCALINGS[
                "-128 to 127" if tensor.dtype.name == "int8" else "0 to 255"
            ]
        else:
            normalization = asked.normalization or self._guess([(graph, key), *twins])
        if not {len(normalization.mean), len(normalization.std)} <= {1, self._channels}:
            raise ArgumentError(
                f"{self._title} has {self._channels} channel(s), but {normalization}"
            )
        self.normalization = normalization
        self._mean, self._std = (np.array(part, np.float32) for part in normalization)

    def __call__(self, path: Path) -> Array:
        pixels = read_photo(path, self._size, self._channels, self._asked.resize)
        if self._asked.bgr and self._channels > 1:
            pixels = pixels[..., [2, 1, 0, 3][: self._channels]]
        real: Array = (pixels.astype(np.float32) - self._mean) / self._std
        if self._takes_pixels:
            real = np.rint(real).astype(np.int64)
        full = real[None].transpose(["NHWC".index(axis) for axis in self._with_all_axes])
        lacking = tuple(
            at for at, axis in enumerate(self._with_all_axes) if axis not in self._layout
        )
        return np.ascontiguousarray(full.squeeze(lacking))

    @property
    def _with_all_axes(self) -> str:
        return "NCHW" if "CH" in self._layout else "NHWC"

    def _layout_of(self, shape: tuple[int, ...], dims: Sequence[str]) -> str:
        layouts = {4: ["NHWC", "NCHW"], 3: ["HWC", "NHW", "CHW"], 2: ["HW"]}.get(len(shape), [])
        fitting = [
            layout
            for layout in layouts
            if (sizes := dict(zip(layout, shape, strict=True))).get("C", 1) in MODES
            and (layout != "NHW" or sizes["N"] == 1)
            and (len(shape) == 4 or min(sizes["H"], sizes["W"]) > 1)
        ]
        if not fitting:
            raise ArgumentError(
                f"{self._title} has the shape {shape}, which is not that of a photo with 1, 3 or "
                "4 channels: prepare the samples yourself, and pass arrays"
            )
        return "".join(dims) if "".join(dims) in fitting else fitting[0]

    def _size_of(self, declared: tuple[int, int], is_dynamic: bool) -> tuple[int, int] | None:
        asked = self._asked.size
        if is_dynamic:
            return asked or (None if 1 in declared else declared)
        if asked not in (None, declared):
            raise ArgumentError(f"{self._title} takes photos of {declared}: leave out size={asked}")
        return declared

    def _guess(self, versions: Sequence[tuple[Graph, Key]]) -> Normalization:
        for normalization, source in _evidence(versions):
            warn(f"photos are scaled with {normalization}, from {source}")
            return normalization
        choices = "; ".join(f"{each} for {name}" for name, each in USUAL_SCALINGS.items())
        raise ArgumentError(
            f"nothing says how pixels are scaled for {self._title}: give mean and std, as in "
            f"tl.images(photos, mean=..., std=...) or --mean and --std. The usual ones: {choices}"
        )


def _evidence(versions: Sequence[tuple[Graph, Key]]) -> Iterator[tuple[Normalization, str]]:
    for graph, (number, index) in versions:
        position = graph.subgraphs[number].inputs.index(index)
        found = model_metadata(graph).normalizations.get(position)
        if found and not number and np.isfinite([*found.mean, *found.std]).all() and all(found.std):
            yield found, f"the metadata of {graph.name}"
    for graph, key in versions:
        if held := held_range(graph, key):
            # A symmetric grid fits both 0 to 1 and -1 to 1, and so tells nothing.
            fitting = [each for each in USUAL_SCALINGS.values() if _gives_range(each, *held)]
            if len(fitting) == 1:
                ends = f"{held[0]:.3g} to {held[1]:.3g}"
                yield fitting[0], f"the range of the input of {graph.name}, {ends}"


def _gives_range(normalization: Normalization, low: float, high: float, bits: int) -> bool:
    mean, std = map(np.array, normalization)
    black, white = float((-mean / std).min()), float(((255 - mean) / std).max())
    if bits > 8 and abs(low + high) < _TOLERANCE * high:
        black = -(white := max(white, -black))
    return max(abs(low - black), abs(high - white)) <= _TOLERANCE * (white - black)
