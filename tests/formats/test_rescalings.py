from pathlib import Path

import numpy as np

import tensorlab as tl
from tensorlab._formats.rescalings import rescalings_of


def test_a_record_of_version_1_still_reads():
    model = tl.open(Path(__file__).with_name("rescalings_version_1.tflite"))
    rescaling = rescalings_of(model._graph)[0, model.info("y").id]
    assert rescaling.apply(np.float32([[1, 1]])).tolist() == [[3, 5]]
