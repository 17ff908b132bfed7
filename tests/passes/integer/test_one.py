"""Target "one", against ONE's own expected numbers and its order of steps."""

import json

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.dtypes import DTYPES
from tensorlab._formats.constants import load
from tensorlab._passes.context import IntegerRequest, Precision
from tensorlab._passes.integer.pipeline import IntegerQuantizer
from tensorlab._targets import ONE
from tests import corpus
from tests.builders import Builder, cnn
from tests.integer import grid, noise, reasons, sqnr

GRANULARITY = {"layer": "tensor", "channel": "channel"}

# The differences that the corpus's README explains, as ours minus ONE's.
TIED_ZERO_POINT = [
    f"{model}.{case}"
    for model in ("Conv2D_004", "FullyConnected_003")
    for case in ("layer.uint8", "channel.int16.config")
]
BIAS_DIFFERENCE = {
    f"{model}.{case}": difference
    for model, difference in {
        "Conv2D_004": [-1, -1],
        "DepthwiseConv2D_002": [-1, 0, 1, 2],
        "FullyConnected_003": [0, 1, 1, -2],
    }.items()
    for case in ("channel.int16", "layer.uint8.config")
}
RECORDS_OF = {"DepthwiseConv2D_002.channel.int16.config": "DepthwiseConv2D_002.layer.uint8"}


def records_of(path, model):
    case = json.loads(path.with_stem(RECORDS_OF.get(path.stem, path.stem)).read_text())
    shapes = [model._graph.tensor((0, i)).shape for i in model._graph.subgraphs[0].inputs]
    return [
        [np.array(flat, np.float32).reshape(shape) for flat, shape in zip(r, shapes, strict=True)]
        for r in case["records"]
    ]


def scheme_of(case):
    return f"{case['dtype']}/{GRANULARITY[case['granularity']]}"


@pytest.mark.parametrize("path", corpus.files("quantization/*.json"))
def test_case_from_recipe_to_saved_file(path, tmp_path):
    case = json.loads(path.read_text())
    model = tl.from_recipe(corpus.ROOT / "recipes" / case["recipe"])
    full = {"activations": case["dtype"], "data": records_of(path, model)}
    options = {} if case["mode"] == "weights" else full | {"overrides": case["config"]}
    model.quantize(scheme_of(case), target="one", **options).save(tmp_path / "q.circle")
    saved = tl.open(tmp_path / "q.circle")
    assert "error" not in set(saved.lint().severity)
    assert case["expected"]["quantization"]
    for name, expected in case["expected"]["quantization"].items():
        q = saved.info(name).quantization
        tie = int(path.stem in TIED_ZERO_POINT and name in ("ker", "weight"))
        if "scale" in expected:
            np.testing.assert_allclose(q.scale, expected["scale"], rtol=1e-6)
        if "zero_point" in expected:
            np.testing.assert_array_equal(q.zero_point, np.add(expected["zero_point"], tie))
        if "weights" in expected:
            shift = BIAS_DIFFERENCE.get(path.stem, 0) if name == "bias" else tie
            wanted = np.ravel(expected["weights"]) + shift
            np.testing.assert_array_equal(saved[name].values.ravel(), wanted)


@pytest.mark.parametrize("path", corpus.files("quantization/*int8.json", "quantization/*16.json"))
def test_case_records_its_ranges_on_rounded_weights(path):
    case = json.loads(path.read_text())
    model = tl.from_recipe(corpus.ROOT / "recipes" / case["recipe"])
    scheme = tl.Scheme(scheme_of(case))
    request = IntegerRequest(Precision.of(ONE, DTYPES[case["dtype"]], scheme))
    rounded = IntegerQuantizer(model._graph, ONE, request).graph_to_calibrate()
    for expected in case["expected"]["fake_quantization"].values():
        weight = load(rounded, (0, rounded.subgraphs[0].operators[0].inputs[1])).real()
        np.testing.assert_allclose(weight, expected["weights"], rtol=1e-6, atol=1e-6)
    ranges = tl.Model(rounded).calibrate(records_of(path, model), method="percentile")
    for name, expected in case["expected"]["record_minmax"].items():
        found = ranges.set_index("name").loc[name, ["min", "max"]].tolist()
        assert found == pytest.approx([expected["min"], expected["max"]], rel=1e-5, abs=1e-5)


def quantized(builder, *outputs, dtype="uint8", ranges, **options):
    model = builder.model(*outputs, format="circle")
    result = model.quantize(dtype, activations=dtype, ranges=ranges, **options)
    assert "error" not in set(result.lint().severity)
    return result


def uint8(low, high):
    scale = (high - low) / 255
    return "uint8", pytest.approx(scale), int(-low / scale + 0.5)


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point", "codes"),
    [
        ("uint8", 15 / 255, 119, [136, 153, 68, 51, 34, 221, 0, 255]),
        ("int16", 8 / 32767, 0, [4096, 8192, -12288, -16384, -20479, 24575, -28671, 32767]),
    ],
)
def test_concatenation_hands_its_parameters_to_its_inputs(dtype, scale, zero_point, codes):
    b = Builder()
    fixed = b.add_constant("fixed", np.array([[1, 2, -3, -4, -5, 6, -7, 8]], np.float32))
    out = b.op("CONCATENATION", [b.input("x", (1, 4)), fixed], "out", (1, 12), axis=1)
    q = quantized(b, out, dtype=dtype, ranges={"x": (-5, 5), "out": (-7, 8)})
    assert grid(q, "x") == grid(q, "fixed") == grid(q, "out")
    assert grid(q, "out") == (dtype, pytest.approx(scale), zero_point)
    assert q["fixed"].values.ravel().tolist() == codes


def test_an_input_with_two_readers_keeps_its_parameters():
    b = Builder()
    x = b.input("x", (1, 4))
    out = b.op("CONCATENATION", [x, b.op("EXP", [x], "exp", (1, 4))], "out", (2, 4))
    q = quantized(b, out, ranges={"x": (-1, 2), "exp": (0, 7), "out": (-1, 7)})
    assert (grid(q, "x"), grid(q, "exp")) == (uint8(-1, 2), uint8(-1, 7))


def test_a_fused_concatenation_passes_nothing_back():
    b = Builder()
    operands = [b.input("x", (4,)), b.add_constant("fixed", np.array([-1, 3], np.float32))]
    out = b.op("CONCATENATION", operands, "out", (6,), fused_activation_function="RELU")
    q = quantized(b, out, ranges={"x": (-2, 5), "out": (0, 5)})
    assert (grid(q, "x"), grid(q, "fixed")) == (uint8(-2, 5), uint8(-1, 3))


def test_max_pool_mean_and_mul_keep_their_own_ranges():
    b = Builder()
    pool = {"stride_w": 2, "stride_h": 2, "filter_width": 2, "filter_height": 2}
    x = b.op("MAX_POOL_2D", [b.input("x", (1, 4, 4, 2))], "pool", (1, 2, 2, 2), **pool)
    x = b.op("MEAN", [x, b.ints("axes", [1, 2])], "mean", (1, 2))
    x = b.op("MUL", [x, b.add_constant("gain", np.array([-7, 8], np.float32))], "mul", (1, 2))
    ranges = {"x": (-5, 4), "pool": (-2, 4), "mean": (-1, 2), "mul": (-9, 16)}
    q = quantized(b, x, ranges=ranges)
    assert {name: grid(q, name) for name in ranges} == {n: uint8(*r) for n, r in ranges.items()}
    assert q["gain"].values.tolist() == [0, 255]
    assert (q.info("axes").dtype, q.info("axes").quantization) == ("int32", None)


def test_transposed_convolution_takes_its_input_from_the_third_place():
    b = Builder()
    signs = np.tile([1, 1, -1, -1, 1, -1], 3)
    kernel = b.add_constant("kernel", (np.arange(1, 19) * signs).astype("f").reshape(1, 3, 3, 2))
    bias = b.add_constant("bias", np.array([3], np.float32))
    operands = [b.ints("shape", [1, 4, 4, 1]), kernel, b.input("x", (1, 4, 4, 2)), bias]
    out = b.op("TRANSPOSE_CONV", operands, "out", (1, 4, 4, 1), stride_w=1, stride_h=1)
    q = quantized(b, out, ranges={"x": (0, 2.55), "out": (-40, 40)})
    assert q["kernel"].values.ravel().tolist()[:6] == [138, 146, 109, 102, 167, 87]
    assert q.info("kernel").quantization.zero_point.item() == 131
    assert q["bias"].item() == round(3 / (0.01 * 35 / 255))


@pytest.mark.parametrize(
    ("name", "dtype", "expected"),
    [
        ("SOFTMAX", "uint8", (1 / 255, 0)),
        ("SOFTMAX", "int16", (1 / 32767, 0)),
        ("LOGISTIC", "uint8", (1 / 256, 0)),
        ("TANH", "uint8", (2 / 256, 128)),
        ("TANH", "int16", (1 / 32768, 0)),
        ("FLOOR", "uint8", (3, 85)),
        ("CEIL", "int16", (1, 0)),
    ],
)
def test_fixed_outputs_beat_the_backward_pass_and_travel_forward(name, dtype, expected):
    b = Builder()
    x = b.op(name, [b.input("x", (1, 4))], "fixed", (1, 4))
    out = b.op("RESHAPE", [x, b.ints("shape", [4])], "flat", (4,))
    ranges = dict.fromkeys(("x", "fixed", "flat"), (-230, 460))
    q = quantized(b, out, dtype=dtype, ranges=ranges, output_type=dtype)
    assert grid(q, "fixed") == grid(q, "flat") == (dtype, pytest.approx(expected[0]), expected[1])


def test_a_fused_tanh_is_fixed_and_so_is_its_conversion():
    b = Builder()
    x = b.input("x", (4,))
    x = b.op("ADD", [x, x], "sum", (4,), fused_activation_function="TANH")
    x = b.op("RESHAPE", [x, b.ints("shape", [2, 2])], "square", (2, 2))
    out = b.op("RELU", [x], "out", (2, 2))
    ranges = dict.fromkeys(("x", "sum", "square", "out"), (0, 0.5))
    q = quantized(b, out, ranges=ranges, overrides={"out": "int16"})
    assert grid(q, "sum") == ("uint8", 2 / 256, 128)
    assert grid(q, "square_Quantize") == ("int16", 1 / 32768, 0)


def test_padding_with_the_lowest_float_copies_input_to_output():
    b = Builder()
    lowest = b.add_constant("lowest", np.array([np.finfo("f").min]))
    out = b.op("PADV2", [b.input("x", (4,)), b.ints("pads", [[1, 1]]), lowest], "out", (6,))
    q = quantized(b, out, ranges={"x": (-1, 2), "out": (-9, 9)})
    assert grid(q, "out") == grid(q, "lowest") == uint8(-1, 2)
    assert q["lowest"].item() == 0


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_a_slope_is_stored_exactly_as_its_own_scales(dtype):
    b = Builder()
    alpha = np.array([[[0.25, -0.3, 0]]], np.float32)
    out = b.op("PRELU", [b.input("x", (1, 1, 3)), b.add_constant("alpha", alpha)], "out", (1, 1, 3))
    q = quantized(b, out, dtype=dtype, ranges={"x": (-1, 1), "out": (-1, 1)})
    assert q["alpha"].values.ravel().tolist() == ([1, 0, 0] if dtype == "uint8" else [1, -1, 0])
    np.testing.assert_array_equal(q["alpha"].tl.real(), alpha)


def test_neighbours_of_one_precision_have_no_conversion_between_them():
    data = noise((1, 8, 8, 3), 4)
    model = cnn("circle")
    overrides = {"depthwise": "int16", "flat": "int16"}
    q = model.quantize("uint8", activations="uint8", data=data, overrides=overrides)
    assert list(reasons(q, "inserted")) == ["conv_Quantize", "flat_Quantize"]
    assert "from the range" in reasons(q, "quantized")["flat"]
    types = q.tensors.set_index("name").dtype
    assert types[["conv/bias", "depthwise/weight", "depthwise/bias"]].tolist() == [
        "int32", "int16", "int64",
    ]  # fmt: skip
    assert sqnr(model.run(data[0]).outputs[0], q.run(data[0]).outputs[0].tl.real().values) > 25


def test_ranges_are_percentiles_of_a_model_with_rounded_weights():
    b = Builder()
    weight = b.add_constant("w", np.array([[255, 0.4]], np.float32))  # 0.4 rounds to 0
    model = b.model(b.op("FULLY_CONNECTED", [b.input("x", (1, 2)), weight], "y", (1, 1)))
    data = [np.array([[n, 1000]], np.float32) for n in range(101)]
    q = model.quantize("uint8", activations="uint8", data=data, target="one")
    assert grid(q, "y") == uint8(0, 99 * 255)
