"""Every judge matches the rows of a ranked list, whichever operator ranked them."""

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.dtypes import DTYPES
from tensorlab._core.editing import operator
from tensorlab._core.graph import Tensor
from tests.builders import Builder

BOXES = np.float32([[n, n, n + 0.9, n + 0.9] for n in range(6)])
DATA = np.float32([[[1, 0]]])


def detector(ranking):
    """Two scores are so close that they swap when the weights are rounded to int8."""
    b = Builder()
    weight = np.float32([[0.901, 2], [0.9, 3.02], [0.1, 1], [0.5, 1], [0.2, 1], [0, 1]])
    operands = [b.input("x", (1, 2)), b.add_constant("w", weight), -1]
    scores = b.op("FULLY_CONNECTED", operands, "logits", (1, 6))
    scores = b.op("RESHAPE", [scores, b.ints("shape", [6])], "scores", (6,))
    boxes, most = b.add_constant("anchors", BOXES), b.ints("k", 3)
    best, places, count = (
        b.add(Tensor(name, DTYPES[dtype], shape))
        for name, dtype, shape in [
            ("best", "float32", (3,)),
            ("places", "int32", (3,)),
            ("count", "int32", ()),
        ]
    )
    limits = [b.add_constant(f"limit{n}", np.array(x, "f4")) for n, x in enumerate([0.5, 0, 0])]
    inputs, outputs = {
        "TOPK_V2": ([scores, most], [best, places]),
        "NON_MAX_SUPPRESSION_V4": ([boxes, scores, most, *limits[:2]], [places, count]),
        "NON_MAX_SUPPRESSION_V5": ([boxes, scores, most, *limits], [places, best, count]),
    }[ranking]
    b.operators.append(operator(ranking, inputs, outputs))
    classes = b.op("CAST", [places], "classes", (3,))
    return b.model(b.op("GATHER", [boxes, places], "boxes", (3, 4)), classes, *outputs)


@pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")
@pytest.mark.parametrize("ranking", ["TOPK_V2", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"])
def test_rows_that_swap_places_are_no_error(ranking):
    m = detector(ranking)
    q = m.quantize(overrides={"w": "int8"})
    assert [x.run(DATA[0])["places"].values.tolist() for x in (m, q)] == [[0, 1, 3], [1, 0, 3]]
    scores = tl.evaluate([m, q], DATA)
    assert scores.sqnr[1] > 40 and scores.agreement[1] == 1 and ranking in scores.note[0]
    assert "classes" not in tl.evaluate([m, q], DATA, by="output").output.tolist()
    assert tl.compare(m, q, DATA).set_index("name_a").sqnr["boxes"] == np.inf
    found = tl.diagnose(m, q, DATA).attrs
    assert found["verdict"] == "healthy" and found["sqnr"] == pytest.approx(scores.sqnr[1])
    assert m.sensitivity(DATA, ["int8"]).set_index("name").sqnr["w"] == pytest.approx(found["sqnr"])
