"""Scales that name an axis which they do not fit."""

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.graph import QuantParams
from tests.builders import Builder


def depthwise(channels, axis, type="DEPTHWISE_CONV_2D"):
    b, one = Builder(), QuantParams(np.float32([0.5]), np.int64([0]))
    scales, zeros = np.linspace(0.01, 0.02, channels, dtype="f"), np.zeros(channels, np.int64)
    weight = b.add_constant("w", b.rng.integers(-9, 9, (1, 3, 3, channels), np.int8))
    bias = b.add_constant("b", zeros.astype(np.int32))
    b.update(weight, quant=QuantParams(scales, zeros, axis))
    b.update(bias, quant=QuantParams(scales / 2, zeros))
    x = b.input("x", (1, 3, 3, channels), "int8", quant=one)
    window = {"stride_w": 1, "stride_h": 1, "depth_multiplier": 1}
    operands, options = ([x, weight, bias], window) if "CONV" in type else ([x, weight], {})
    b.update(y := b.op(type, operands, "y", (1, 3, 3, channels), "int8", **options), quant=one)
    return b.model(y)


@pytest.mark.parametrize(("channels", "axis"), [(24, 0), (24, 7), (3, 0)])
def test_they_are_named_read_and_mended(channels, axis):
    """With 3 channels, three axes fit, and the operator decides."""
    wrong, right = depthwise(channels, axis), depthwise(channels, 3)
    (finding,) = wrong.lint().query("severity == 'error'").itertuples()
    assert finding.code == "scale-axis" and "they fit axis 3" in finding.message
    with pytest.warns(tl.TensorlabWarning, match="read along axis 3"):
        mended = wrong.replace({"w": wrong["w"]})
    assert mended.lint().query("severity == 'error'").empty
    assert mended["w"].tl.real().equals(right["w"].tl.real())
    sample = np.full((1, 3, 3, channels), 50, np.int8)
    assert wrong.run(sample).outputs[0].equals(right.run(sample).outputs[0])


def test_an_ambiguous_axis_is_not_guessed():
    with pytest.raises(tl.FormatError, match="could be for axis 1 or 2 or 3"):
        depthwise(3, 0, "ADD")["w"]
