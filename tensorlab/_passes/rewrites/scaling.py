"""A weight with a gain for each channel, which is applied as the values are read."""

from dataclasses import replace

import numpy as np

from tensorlab._core.data import BoxValues, TensorData
from tensorlab._core.dtypes import FLOAT32, Array
from tensorlab._core.storage import Box


def scaled(weight: TensorData, gain: Array, axis: int) -> TensorData:
    return replace(weight, values=_Scaled(weight, gain, axis))


class _Scaled(BoxValues):
    def __init__(self, weight: TensorData, gain: Array, axis: int) -> None:
        super().__init__(weight.shape, FLOAT32)
        self._weight, self._axis = weight, axis
        self._gain = gain.astype(np.float32).reshape(-1, *[1] * (len(weight.shape) - axis - 1))

    def compute(self, box: Box) -> Array:
        return np.asarray(self._weight.real(box) * self._gain[box[self._axis]])
