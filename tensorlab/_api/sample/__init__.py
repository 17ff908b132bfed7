"""The bundled models and their held-out data, made by `scripts/make_*sample.py`."""

from pathlib import Path

import numpy as np

from tensorlab._api.model import Model
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import check_choice
from tensorlab._formats.flatbuffer.reader import read_model

_FOLDER = Path(__file__).parent
PATHS = {"digits": _FOLDER / "digits.circle", "uneven": _FOLDER / "uneven.tflite"}


def sample(name: str = "digits") -> Model:
    """A small float CNN that reads 8×8 handwritten digits, exported to circle by Samsung's TICO.

    Its layers are `conv`, `depthwise`, `pointwise`, `hidden` and `logits`, each with a `/weight`
    and a `/bias`. `"uneven"` is a smaller TFLite model for the same digits, which plain int8 harms:
    it was trained to have channels of very different sizes.

    >>> tl.sample()["conv/weight"].shape
    (32, 3, 3, 1)
    """
    return Model(read_model(PATHS[check_choice("name", name, tuple(PATHS))]))


def sample_data() -> tuple[Array, Array]:
    """Images that the sample was not trained on, in the range 0 to 1, and the digit in each.

    They come from "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI
    Machine Learning Repository, CC BY 4.0), by way of scikit-learn.

    >>> inputs, labels = tl.sample_data()
    >>> inputs.shape, labels.shape
    ((360, 8, 8, 1), (360,))
    """
    with np.load(_FOLDER / "digits.npz") as arrays:
        return arrays["images"], arrays["labels"]
