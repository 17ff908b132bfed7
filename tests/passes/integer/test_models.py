"""Whole models for both targets: edges, shared constants, islands, masks, and real networks."""

from dataclasses import replace

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.graph import Signature
from tests import corpus
from tests.builders import Builder, cnn
from tests.integer import KERNELS, grid, interpreter_of, invoke, litert, noise, reasons, sqnr
from tests.passes.layers import layer

IMAGES = noise((1, 8, 8, 3), 6)
PRECISIONS = [("litert", "int8"), ("litert", "int16"), ("one", "uint8"), ("one", "int16")]
every_precision = pytest.mark.parametrize(("target", "dtype"), PRECISIONS)


def full(model, data, target="litert", dtype="int8", **options):
    scheme = "int8" if target == "litert" else dtype
    result = model.quantize(scheme, activations=dtype, data=data, target=target, **options)
    assert "error" not in set(result.lint().severity)
    return result


def closeness(model, quantized, sample, target="litert"):
    """The worst SQNR of any output; for LiteRT, on any of its kernels."""
    expected = litert(model, sample)
    if target == "one":
        runs = [[out.tl.real().values for out in quantized.run(list(sample)).outputs]]
    else:
        runs = [litert(quantized, sample, kernels) for kernels in KERNELS]
    return min(sqnr(*pair) for run in runs for pair in zip(expected, run, strict=True))


def edge_types(model):
    subgraph = model._graph.subgraphs[0]
    return [subgraph.tensors[i].dtype.name for i in (*subgraph.inputs, *subgraph.outputs)]


@every_precision
def test_the_sample_keeps_its_accuracy_and_its_keys(target, dtype, tmp_path):
    model, (inputs, labels) = tl.sample(), tl.sample_data()
    q = full(model, inputs[:40], target, dtype)
    q.save(path := tmp_path / ("q.circle" if target == "one" else "q.tflite"))
    saved = tl.open(path)
    assert saved.tensors.name.tolist() == model.tensors.name.tolist()
    assert "float32" not in set(saved.tensors.dtype)
    assert set(reasons(q, "quantized")) == set(model.tensors.name) - {"flat/shape"}
    guesses = [saved.run(image).outputs[0].values.argmax() for image in inputs[300:]]
    assert np.mean(guesses == labels[300:]) > 0.96


@pytest.mark.parametrize(("dtype", "versions"), [("int8", [3, 3, 1, 4]), ("int16", [4, 5, 1, 7])])
def test_litert_follows_the_specification(dtype, versions):
    q = full(cnn(), IMAGES, dtype=dtype)
    assert [op.version for op in q._graph.subgraphs[0].operators] == versions
    weight, bias = q.info("depthwise/weight"), q.info("depthwise/bias")
    assert (weight.dtype, bias.dtype) == ("int8", "int32" if dtype == "int8" else "int64")
    assert weight.quantization.axis == 3 and not weight.quantization.zero_point.any()
    assert np.abs(q["depthwise/weight"].values).max(axis=(0, 1, 2)).tolist() == [127] * 8
    product = np.float32(grid(q, "conv")[1]) * weight.quantization.scale
    np.testing.assert_array_equal(bias.quantization.scale, product)
    assert grid(q, "flat") == grid(q, "depthwise")
    assert grid(q, "conv")[2] == (-128 if dtype == "int8" else 0)


@every_precision
@pytest.mark.parametrize("edge", ["float32", "uint8", "int16"])
def test_input_and_output_types(target, dtype, edge):
    model = cnn()
    signature = Signature("serve", 0, (("x", 0),), (("y", model.info("logits").id),))
    model = tl.Model(replace(model._graph, signatures=(signature,)))
    q = full(model, IMAGES, target, dtype, input_type=edge, output_type=edge)
    assert edge_types(q) == [edge, edge]
    assert q.info("conv").dtype == q.info("logits").dtype == dtype
    assert q._graph.signatures[0].outputs == (("y", q._graph.subgraphs[0].outputs[0]),)
    assert closeness(model, q, IMAGES[:1], target) > 25


def test_a_uint8_output_holds_the_very_same_numbers():
    q = full(cnn(), IMAGES, output_type=np.uint8)
    _, scale, zero_point = grid(q, "logits")
    assert grid(q, "logits_Quantize") == ("uint8", scale, zero_point + 128)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"depthwise": "int16"}, ["int8", "int16", "int8", "int8"]),
        ({"depthwise/weight": None}, ["int8", "float32", "float32", "int8"]),
        ({"DEPTHWISE_CONV_2D": None, "*/weight": "int4"}, ["int8", "int8", "int4", "int8"]),
        ({"depthwise*": "float32", "logits": "int16"}, ["int8", "float32", "float32", "int16"]),
    ],
)
def test_mixed_precision_on_litert(overrides, expected):
    q = full(cnn(), IMAGES, overrides=overrides)
    assert [
        q.info(n).dtype for n in ("conv", "depthwise", "depthwise/weight", "logits")
    ] == expected
    assert edge_types(q) == ["int8", "int8"]
    assert closeness(cnn(), q, IMAGES[:1]) > (10 if "int4" in expected else 25)


def dense(b, x, name, weight, bias=None):
    operands = [x, weight] if bias is None else [x, weight, bias]
    return b.op("FULLY_CONNECTED", operands, name, (1, b.tensors[weight].shape[0]))


@every_precision
@pytest.mark.parametrize("faint", [0, 1e-12, 1e-40])
def test_a_near_dead_channel_keeps_its_bias(target, dtype, faint):
    b = Builder()
    weight = b.add_constant("w", np.array([[1, -1], [faint, faint]], np.float32))
    bias = b.add_constant("b", np.array([0, 0.5], np.float32))
    model = b.model(dense(b, b.input("x", (1, 2)), "y", weight, bias))
    data = noise((1, 2), 4) / 1000
    q = full(model, data, target, dtype)
    assert q["b"].tl.real().values[1] == pytest.approx(0.5, rel=1e-6)
    assert list(reasons(q, "widened")) == ([] if (target, dtype) == ("one", "int16") else ["w"])
    assert closeness(model, q, data[:1], target) > 40


@every_precision
def test_a_dead_output_still_runs(target, dtype):
    b = Builder()
    x, weight = b.input("x", (1, 2)), b.add_constant("w", np.full((2, 2), -500, np.float32))
    y = b.op("FULLY_CONNECTED", [x, weight], "y", (1, 2), fused_activation_function="RELU")
    model = b.model(b.op("SUB", [x, x], "nothing", (1, 2)), y)
    data = np.abs(noise((1, 2), 3)) * 1000
    q = full(model, data, target, dtype)
    assert "widened" in reasons(q, "quantized")["y"]
    assert not any(out.tl.real().any() for out in q.run(data[0]).outputs)


@every_precision
def test_a_shared_constant_is_split_only_where_parameters_differ(target, dtype):
    b = Builder()
    weight, bias = b.weight("w", 4, 4), b.weight("b", 4)
    x = dense(b, dense(b, b.input("x", (1, 4)), "first", weight, bias), "second", weight, bias)
    model = b.model(b.op("ADD", [x, bias], "sum", (1, 4)))
    data = noise((1, 4), 4)
    q = full(model, data, target, dtype, calibration="minmax")
    assert list(reasons(q, "split")) == ["b_1", "b_2"]
    assert closeness(model, q, data[:1], target) > 25


def test_a_layer_with_computed_weights_or_a_misshapen_bias_stays_float():
    b = Builder()
    x = b.op("RELU", [b.input("x", (1, 4))], "relu", (1, 4))
    odd = dense(b, x, "odd", b.weight("w", 4, 4), b.weight("b", 3))
    model = b.model(dense(b, x, "square", x), odd)
    ranges = dict.fromkeys(("x", "relu", "odd", "square"), (0, 1))
    kept = reasons(model.quantize(activations="int8", ranges=ranges), "kept")
    assert "computed" in kept["square"] and "shape" in kept["odd"]


def test_an_empty_constant_needs_no_range():
    b = Builder()
    parts = [b.input("x", (2, 4)), b.weight("nothing", 0, 4)]
    q = full(b.model(b.op("CONCATENATION", parts, "y", (2, 4))), noise((2, 4), 2))
    assert q.operators.type.tolist() == ["CONCATENATION"] and grid(q, "nothing") == grid(q, "y")


def test_a_float_reader_keeps_the_original_constant():
    b = Builder()
    weight = b.weight("w", 4, 4)
    model = b.model(dense(b, dense(b, b.input("x", (1, 4)), "first", weight), "second", weight))
    q = full(model, noise((1, 4), 2), overrides={"second": None})
    assert (q.info("w").dtype, q.info("w_1").dtype) == ("float32", "int8")


def test_an_operator_without_a_kernel_stays_float_between_conversions():
    b = Builder()
    x = dense(b, b.input("x", (1, 4)), "first", b.weight("w", 4, 4))
    x = b.op("COS", [b.op("SIN", [x], "sin", (1, 4))], "cos", (1, 4))
    model = b.model(dense(b, x, "second", b.weight("v", 4, 4)))
    q = full(model, data := noise((1, 4), 4))
    assert q.operators.type.tolist()[1:-1] == ["DEQUANTIZE", "SIN", "COS", "QUANTIZE"]
    assert "no int8 kernel" in reasons(q, "kept")["sin"]
    assert closeness(model, q, data[:1]) > 30


def test_litert_converts_only_the_merged_inputs_that_cannot_adapt():
    b = Builder()
    x = b.input("x", (1, 4))
    free = b.op("RESHAPE", [b.op("RELU", [x], "relu", (1, 4)), b.ints("s", [1, 4])], "r", (1, 4))
    parts = [free, b.op("LOGISTIC", [x], "gate", (1, 4)), b.op("ADD", [x, x], "twice", (1, 4))]
    model = b.model(b.op("CONCATENATION", parts, "all", (3, 4)))
    q = full(model, data := noise((1, 4), 4))
    assert list(reasons(q, "inserted")) == ["gate_Quantize"]
    assert grid(q, "relu") == grid(q, "gate_Quantize") == grid(q, "all")
    assert closeness(model, q, data[:1]) > 30


def attention(kind, depth):
    b = Builder()
    scores = b.input("scores", (1, 8, 8))
    visible = np.tri(8, dtype=bool)[None]
    mask = np.where(visible, 0, depth).astype(np.float32)
    data = [[each] for each in noise((1, 8, 8), 3)]
    if kind == "select":
        operands = [
            b.add_constant("visible", visible),
            scores,
            b.add_constant("mask", mask[0, 0, 1:2]),
        ]
        masked = b.op("SELECT_V2", operands, "masked", (1, 8, 8))
    elif kind == "constant":
        masked = b.op("ADD", [scores, b.add_constant("mask", mask)], "masked", (1, 8, 8))
    else:
        masked = b.op("ADD", [scores, b.input("mask", (1, 8, 8))], "masked", (1, 8, 8))
        data = [[*sample, mask] for sample in data]
    weights = b.op("SOFTMAX", [masked], "weights", (1, 8, 8), beta=1.0)
    return b.model(weights), data


@pytest.mark.parametrize(("target", "dtype"), PRECISIONS[:3])
@pytest.mark.parametrize("depth", [-1e4, -1e9, np.finfo("f").min, -np.inf])
@pytest.mark.parametrize("kind", ["constant", "select", "input"])
def test_attention_masks_still_hide_and_leave_steps_for_the_scores(kind, depth, target, dtype):
    model, data = attention(kind, depth)
    q = full(model, data, target, dtype, calibration="minmax")
    if kind == "input":
        assert set(reasons(q, "kept")) == {"mask", "masked", "weights"}
    else:
        assert list(reasons(q, "clamped")) == ["mask"] and "float32" not in set(q.tensors.dtype)
    assert closeness(model, q, data[0], target) > 30


def test_an_infinite_operand_keeps_its_operator_float():
    b = Builder()
    far = b.add_constant("far", np.array([0, np.inf], np.float32))
    x = b.op("RELU", [b.op("SUB", [b.input("x", (2,)), far], "less", (2,))], "y", (2,))
    q = full(model := b.model(x), data := np.abs(noise((2,), 4)))
    assert "'far'" in reasons(q, "kept")["less"]
    assert "'less'" in reasons(q, "kept")["y"]
    assert closeness(model, q, data[:1]) > 25


@pytest.mark.parametrize("activations", [None, "dynamic"])
@pytest.mark.parametrize("scheme", ["float16", "bfloat16", "int8", "int8/block32", "int16/asym"])
def test_compressed_weights_are_decoded_first(scheme, activations):
    compressed = cnn().quantize(scheme, activations=activations)
    assert compressed.calibrate(IMAGES[:1]).name.equals(cnn().calibrate(IMAGES[:1]).name)
    q = full(compressed, IMAGES)
    assert q.tensors.query("constant").nbytes.sum() < 5600  # no table of scales is left behind
    assert q.operators.type.tolist() == cnn().operators.type.tolist()
    assert q.info("fc/weight").dtype == "int8" and "fc/weight" in reasons(q, "decoded")
    assert closeness(cnn(), q, IMAGES[:1]) > 25


def test_a_looked_up_table_is_decoded_first():
    model, ids = layer("tied"), [np.array([[1, 8, 0, 3, 5]])]
    q = full(model.quantize("int8"), ids)
    assert closeness(model, q, ids) > 25
    assert "unmatched" not in set(tl.compare(model, q, ids).match)


@pytest.mark.parametrize(("target", "dtype"), [("litert", "int8"), ("one", "uint8")])
def test_lint_finds_a_branch_that_concatenation_starved(target, dtype, tmp_path):
    b = Builder()
    x = b.input("x", (1, 4))
    parts = [
        b.op("MUL", [x, b.add_constant(f"{name}/gain", np.float32([gain]))], name, (1, 4))
        for name, gain in [("boxes", 300), ("scores", 1)]
    ]
    model = b.model(b.op("CONCATENATION", parts, "y", (1, 8), axis=1))
    q = full(model, noise((1, 4), 8), target, dtype)
    assert "spans only" in reasons(q, "quantized")["scores"]
    q.save(tmp_path / "m.circle")
    found = tl.open(tmp_path / "m.circle").lint()
    assert found[["code", "name"]].to_numpy().tolist() == [["starved-branch", "scores"]]


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_model_for_litert_means_the_same_in_a_circle_file(dtype, tmp_path):
    model, data = attention("constant", -1e4)
    (q := full(model, data, "litert", dtype)).save(tmp_path / "m.circle")
    reopened = tl.open(tmp_path / "m.circle")
    assert "error" not in set(reopened.lint().severity)
    assert reopened.run(data[0]).kernels == "optimized"
    np.testing.assert_array_equal(reopened.run(data[0])["weights"], q.run(data[0])["weights"])


def test_a_model_for_one_warns_in_a_tflite_file(tmp_path):
    with pytest.warns(tl.TensorlabWarning, match=r"for ONE.*'conv/weight'.*\.circle"):
        full(cnn(), IMAGES, "one", "uint8").save(tmp_path / "m.tflite")


@pytest.mark.parametrize("depth", [-1e4, -np.inf])
def test_compare_blames_a_lost_mask_and_not_a_shallower_one(depth):
    model, data = attention("constant", depth)
    table = tl.compare(model, full(model, data), data).set_index("name_a")
    assert min(table.sqnr["masked"], table.added_sqnr["masked"]) > 25
    lost = tl.compare(model, attention("constant", 0)[0], data)
    assert lost.name_a[0] == "masked" and lost.added_sqnr[0] < 1


@pytest.mark.parametrize("scheme", ["float32", "float16"])
def test_each_signature_needs_its_ranges_and_shared_weights_stay_shared(scheme):
    graph = cnn()._graph if scheme == "float32" else cnn().quantize(scheme)._graph
    ends = (("x", 0),), (("y", graph.subgraphs[0].outputs[0]),)
    signatures = Signature("a", 0, *ends), Signature("b", 1, *ends)
    model = tl.Model(replace(graph, subgraphs=graph.subgraphs * 2, signatures=signatures))
    with pytest.warns(tl.TensorlabWarning, match="subgraph 1 .* stays float.*signature='b'"):
        assert "signature=" in reasons(full(model, IMAGES), "kept")["logits"]
    both = full(model, IMAGES, ranges=model.calibrate(IMAGES, signature="b"))
    weights = [both._graph.tensor(key) for key in both._graph.keys_by_name["fc/weight"]]
    assert weights[0].dtype.name == "int8" and weights[0].data is weights[1].data


@pytest.mark.parametrize(
    ("scheme", "options", "message"),
    [
        ("int8", {"activations": "uint8"}, "or pass target='one'"),
        ("int8", {"activations": "int8", "target": "one"}, "or pass target='litert'"),
        ("int4/block32", {"activations": "int8"}, "use int8/channel"),
        ("int8/asym", {"activations": "int8"}, "cannot run int8/channel/asym"),
        ("int16/tensor", {"activations": "int16", "target": "one"}, "use int16/channel"),
        ("int8", {"activations": "int8", "data": None}, "pass data="),
        ("int8", {"activations": "int8", "input_type": "int32"}, "input_type is one of"),
        ("int8", {"activations": "int8", "overrides": {"conv": "float16"}}, "override 'conv'"),
        ("int8", {"activations": "int8", "overrides": {"image": "int16"}}, "names no layer"),
        ("int8", {"activations": "int8", "overrides": {"*": None}}, "an override says so"),
        ("int8", {"activations": "int8", "data": None, "ranges": {"image": (0, 1)}}, "'conv'"),
    ],
)
def test_a_bad_request_names_the_remedy(scheme, options, message):
    with pytest.raises(tl.TensorlabError, match=message):
        cnn().quantize(scheme, **{"data": IMAGES} | options)


def test_a_damaged_model_is_refused():
    b = Builder()
    with pytest.raises(tl.TensorlabError, match=r"operator 0 \(ADD\)"):
        full(b.model(b.op("ADD", [b.input("x", (1,)), 99], "y", (1,))), IMAGES)


def public(name):
    return tl.open(corpus.ROOT / "public" / "tflite" / f"{name}.tflite")


@corpus.needs_corpus
def test_mnist_scores_on_litert():
    digits = np.load(corpus.ROOT / "public" / "mnist_200.npz")
    images = (digits["images"] / 255).astype(np.float32).reshape(-1, 1, 28, 28, 1)
    q = full(public("mnist_float"), images[::4])
    for kernels in KERNELS:
        interpreter = interpreter_of(q, kernels)
        guesses = [invoke(interpreter, [image])[0].argmax() for image in images]
        assert np.mean(guesses == digits["labels"]) >= 0.965, kernels


def crops(size, count, seed):
    """Square pieces of photographs, from 0 to 255."""
    from skimage import data

    photos = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    rng = np.random.default_rng(seed)
    for number in range(count):
        step = rng.integers(1, 288 // size + 1)
        photo = photos[number % 4][::step, ::step]
        top, left = (rng.integers(extent - size + 1) for extent in photo.shape[:2])
        yield photo[None, top : top + size, left : left + size].astype(np.float32)


def logits_of(model, images):
    subgraph = model._graph.subgraphs[0]
    interpreter = interpreter_of(model.extract(subgraph.inputs, subgraph.operators[-1].inputs))
    return np.array([invoke(interpreter, [image])[0] for image in images])


@corpus.needs_corpus
@pytest.mark.parametrize(("name", "size", "white"), [("resnet8", 32, 1), ("vww", 96, 255)])
def test_as_close_to_float_as_the_published_twin(name, size, white):
    model = public(f"{name}_float")
    q = full(model, (crop / white for crop in crops(size, 100, seed=0)))
    unseen = [crop / white for crop in crops(size, 100, seed=1)]
    expected = logits_of(model, unseen)
    ours, theirs = (sqnr(expected, logits_of(m, unseen)) for m in (q, public(f"{name}_int8")))
    assert ours >= theirs
