"""Finding photos on disk, and decoding them to pixels of a given size."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, ArgumentTypeError, FormatError, MissingFileError
from tensorlab._formats.datasets import natural_order
from tensorlab._formats.files import as_path, file_errors

if TYPE_CHECKING:
    from PIL.Image import Image

RESIZES = ("crop", "stretch", "pad")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
"""By the number of channels."""

_DECODERS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# HEIC cannot be decoded. It is listed so that a phone's photos get an error, and are not skipped.
_SUFFIXES = ".jpg .jpeg .jpe .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm .avif .heic .heif"
_SAMPLE_SUFFIXES = (".npy", ".bin", ".raw", ".dat", ".data")
_DRAFT_HEADROOM = 3
"""A JPEG is decoded at a fraction of its size while that leaves this many times what is needed."""


def is_photo(name: str | Path) -> bool:
    return Path(name).suffix.lower() in _SUFFIXES.split() and not _is_hidden(Path(name).name)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def holds_photos(data: object) -> bool:
    """Whether a `data` argument names photos, and not files of prepared samples."""
    if isinstance(data, list | tuple):
        return bool(data) and all(map(_names_photo, data))
    if not isinstance(data, str | os.PathLike):
        return False
    if not (place := as_path(data)).is_dir():
        return is_photo(place) or (not place.exists() and any(map(is_photo, _matches(place))))
    with file_errors(place):
        names = [file.name for file in place.iterdir()]
    if prepared := sum(name.lower().endswith(_SAMPLE_SUFFIXES) for name in names):
        return sum(map(is_photo, names)) > prepared
    return next(iter(_walk(place)), None) is not None


def _names_photo(item: object) -> bool:
    """A string could also be a sample for a model that takes text."""
    if isinstance(item, str):
        return is_photo(item) and Path(item).is_file()
    return isinstance(item, Path) and is_photo(item)


def find_photos(source: object) -> tuple[Path, list[str]]:
    """The folder that holds the photos of a folder, a glob or a list, and their paths within it."""
    if isinstance(source, str | os.PathLike):
        place = as_path(source)
        if place.is_dir():
            return place.absolute(), _sorted_names(_walk(place), place, source)
        if not place.exists():
            if not glob.has_magic(str(place)):
                raise MissingFileError(f"{source}: no such folder or file")
            root = next(parent for parent in place.parents if not glob.has_magic(str(parent)))
            found = (
                p
                for match in _matches(place)
                for p in (_walk(match) if match.is_dir() else [match])
            )
            return root.absolute(), _sorted_names(set(filter(is_photo, found)), root, source)
        source = [place]
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise ArgumentTypeError(
            f"photos come from a folder, a glob or a list of paths, not {type(source).__name__}"
        )
    paths = [Path(os.path.abspath(as_path(item))) for item in source]  # noqa: PTH100  (keeps links)
    if missing := next((path for path in paths if not path.is_file()), None):
        raise MissingFileError(f"{missing}: no such file")
    if not paths:
        raise ArgumentError("the list of photos is empty")
    root = Path(os.path.commonpath([path.parent for path in paths]))
    return root, [path.relative_to(root).as_posix() for path in paths]


def _matches(pattern: Path) -> Iterable[Path]:
    return map(Path, glob.iglob(str(pattern), recursive=True))  # noqa: PTH207  (it may be absolute)


def _walk(root: Path) -> Iterable[Path]:
    seen = set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        seen.add(real := Path(folder).resolve())
        subfolders[:] = [
            name
            for name in subfolders
            if not _is_hidden(name) and (real / name).resolve() not in seen
        ]
        yield from (Path(folder, name) for name in files if is_photo(name))


def _sorted_names(paths: Iterable[Path], root: Path, source: object) -> list[str]:
    names = sorted((path.relative_to(root).as_posix() for path in paths), key=natural_order)
    if not names:
        raise ArgumentError(f"{source} has no photos: the suffixes looked for are {_SUFFIXES}")
    return names


def read_photo(path: Path, size: tuple[int, int] | None, channels: int, resize: str) -> Array:
    """Pixels as uint8 in HWC order. `size` is the height and width; None keeps the photo's own."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    with file_errors(path), path.open("rb") as file:
        try:
            Image.init()
            opened = Image.open(file, formats=[name for name in _DECODERS if name in Image.OPEN])
            if size:
                opened.draft(None, (_DRAFT_HEADROOM * max(size),) * 2)
            ImageOps.exif_transpose(opened, in_place=True)
            photo = _with_8_bits(opened).convert(MODES[channels])
        except UnidentifiedImageError:
            raise FormatError(
                f"{path} is not a photo in a format that can be read ({', '.join(_DECODERS)}): "
                "convert or remove it"
            ) from None
        except Exception as error:  # each decoder has its own ways to fail
            raise FormatError(
                f"{path} is a broken photo ({error}): replace or remove it"
            ) from error
    pixels = np.asarray(_resized(photo, size[1], size[0], resize) if size else photo)
    return pixels.reshape(*pixels.shape[:2], channels)


def _with_8_bits(photo: "Image") -> "Image":
    """Pillow would clip deeper values to 255, where they have to be scaled."""
    from PIL import Image

    if photo.mode.startswith("I"):
        return Image.fromarray(np.clip(np.rint(np.asarray(photo) / 257), 0, 255).astype(np.uint8))
    return photo.convert("RGBA") if photo.mode == "P" else photo


def _resized(photo: "Image", width: int, height: int, resize: str) -> "Image":
    from PIL import Image

    bilinear = Image.Resampling.BILINEAR
    if resize == "stretch":
        return photo.resize((width, height), bilinear)
    scale = (max if resize == "crop" else min)(width / photo.width, height / photo.height)
    wide, high = (max(round(side * scale), 1) for side in photo.size)
    left, top = abs(wide - width) // 2, abs(high - height) // 2
    if resize == "pad":
        padded = Image.new(photo.mode, (width, height))
        padded.paste(photo.resize((wide, high), bilinear), (left, top))
        return padded
    # The same as scaling all and cutting on whole pixels, with no large picture in between.
    box = (
        left * photo.width / wide,
        top * photo.height / high,
        (left + width) * photo.width / wide,
        (top + height) * photo.height / high,
    )
    return photo.resize((width, height), bilinear, box)
