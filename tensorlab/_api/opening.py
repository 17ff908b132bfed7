"""Opening a model, a recipe or a dump."""

import os
from collections.abc import Mapping
from typing import Any

import xarray as xr

from tensorlab._api.model import Model
from tensorlab._arrays.convert import to_array
from tensorlab._core.keys import KeyLike
from tensorlab._formats.dumps.read.reader import Source as DumpSource
from tensorlab._formats.dumps.read.reader import read_tensor
from tensorlab._formats.flatbuffer.reader import read_model
from tensorlab._formats.sources import Source


def open(source: Source) -> Model:
    """Open a circle or TFLite model from a path, bytes or a binary file, told apart by content.

    Given a path, only the structure is read; values are fetched from the file when needed.
    C source that holds a model as an array, as `xxd -i` writes, is read whole.

    >>> tl.sample().save("digits.tflite")
    >>> tl.open("digits.tflite").format
    'tflite'
    """
    return Model(read_model(source))


def from_recipe(
    text_or_path: str | os.PathLike[str], *, seed: int = 0, format: str | None = None
) -> Model:
    """Build a model from a recipe in the language of ONE's tflchef and circlechef.

    `seed` decides the values of `gaussian` fillers. The model is circle unless `format` is
    `"tflite"`, or the recipe was written from a TFLite model; either can be saved as the other.

    >>> m = tl.from_recipe('''
    ...     operand { name: "x" type: FLOAT32 shape { dim: 3 } }
    ...     operand { name: "b" shape { dim: 3 } filler { tag: "constant" arg: "0.5" } }
    ...     operand { name: "y" shape { dim: 3 } }
    ...     operation { type: "Add" input: "x" input: "b" output: "y" }
    ...     input: "x" output: "y"
    ... ''')
    >>> m["b"].values.tolist()
    [0.5, 0.5, 0.5]
    """
    from tensorlab._formats.recipes.reader import read_recipe

    return Model(read_recipe(text_or_path, seed=seed, format=format))


def read_dump(
    path: DumpSource,
    *,
    key: KeyLike | None = None,
    era: str | None = None,
    description: Mapping[str, Any] | None = None,
) -> xr.DataArray:
    """One tensor from a dump of any format: a file, a folder, bytes or a stream.

    `key` picks among several, by name, file name or the model's own key. `era` says whose
    precision codes a binary IEB file has: an OpenVINO release such as `"2024.1"`, or `"IE"`,
    `"A"`, `"B"` or `"C"`. `description` explains raw bytes that have no JSON file beside them.

    >>> q = tl.sample()["logits/weight"].tl.quantize("int4/block32")
    >>> _ = q.tl.dump("w.npz")
    >>> tl.read_dump("w.npz").tl.real().equals(q.tl.real())
    True
    >>> tl.read_dump(bytes([1, 2, 255]), description={"dtype": "int8", "shape": [3]}).values
    array([ 1,  2, -1], dtype=int8)
    """
    data = read_tensor(path, key, era, description=description)
    return to_array(data).copy()  # to be writable; a lazy array stays lazy
