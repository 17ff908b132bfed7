"""Samples as small pictures."""

import io
from base64 import b64encode

import numpy as np

from tensorlab._core.dtypes import Array

_SIDE = 128  # pixels
_SMALLEST_SIDE = 4
_CHANNELS = (1, 3, 4)


def thumbnail(sample: Array, ends: tuple[float, float] | None = None) -> str | None:
    """A `data:` URL, or None for what is no picture. `ends` become black and white."""
    from PIL import Image

    values = np.squeeze(sample)
    if values.ndim == 3 and values.shape[-1] not in _CHANNELS and values.shape[0] in _CHANNELS:
        values = np.moveaxis(values, 0, -1)
    is_picture = values.ndim == 2 or (values.ndim == 3 and values.shape[-1] in _CHANNELS)
    if not is_picture or min(values.shape[:2]) < _SMALLEST_SIDE or values.dtype.kind not in "iuf":
        return None
    values = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
    low, high = ends or (values.min(), values.max())
    pixels = np.rint(255 * (values - low) / (high - low or 1)).clip(0, 255).astype(np.uint8)
    picture, file = Image.fromarray(pixels if pixels.ndim == 2 else pixels[..., :3]), io.BytesIO()
    is_large = max(picture.size) > _SIDE // 2
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(file, format := "jpeg" if is_large else "png", quality=85)
    return f"data:image/{format};base64,{b64encode(file.getvalue()).decode()}"
