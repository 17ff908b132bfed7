"""Each cause is planted, must come first, and must go away when its fix is carried out."""

import ast
import re
from dataclasses import replace

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.dtypes import DTYPES
from tensorlab._core.keys import resolve
from tensorlab._formats.scales import params_of
from tensorlab._passes.editor import Editor
from tests.builders import Builder, cnn
from tests.passes.rewrites.harness import rewritten, samples_for
from tests.passes.rewrites.test_norms import block, litert_torch
from tests.stateful import FRAMES, STATE, passed_state, variable_state

pytestmark = pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(8, 1, 8, 8, 3)).astype(np.float32)
ROWS = RNG.normal(size=(48, 1, 16)).astype(np.float32)


def integer(m, data, scheme=None, **how):
    return m.quantize(
        scheme, **{"activations": "int8", "data": data, "calibration": "minmax"} | how
    )


def noise(m, q, data):
    wanted, got = (np.array([x.run(s).outputs[0].tl.real().values for s in data]) for x in (m, q))
    return np.square(wanted - got).sum() / np.square(wanted).sum()


def first(m, q, data, **how):
    row = tl.diagnose(m, q, data, **how).iloc[0]
    return row["name"], row.cause


def arguments(fix):
    """Those of the call of quantize that a fix spells out."""
    call = ast.parse(re.search(r"quantize\(\.\.\..*\)(?=\.)", fix)[0], mode="eval").body
    return {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}


def dense(b, x, name, weight, bias=None, **options):
    weight = np.asarray(weight, np.float32)
    operands = [x, b.add_constant(f"{name}/weight", weight), -1]
    if bias is not None:
        operands[2] = b.add_constant(f"{name}/bias", np.float32(bias))
    return b.op("FULLY_CONNECTED", operands, name, (1, len(weight)), **options)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def regridded(q, name, low, high):
    """As another converter might have left it."""
    editor, scale = Editor(q._graph), (high - low) / 255
    grid = tl.Quantization(scale, zero_point=round(-128 - low / scale))
    editor.update(resolve(q._graph, name)[1], quant=params_of(grid))
    return tl.Model(editor.finish())


@pytest.mark.parametrize("layer", ["conv", "depthwise", "logits"])
@pytest.mark.parametrize(("factor", "cause"), [(60, "coarse-range"), (1 / 25, "clipping")])
def test_a_wrong_range_is_blamed_and_not_its_victims(layer, factor, cause):
    m = cnn()
    low, high = m.calibrate(IMAGES).set_index("name").loc[layer, ["min", "max"]]
    q = integer(m, IMAGES, ranges={layer: (low * factor, high * factor)})
    row = tl.diagnose(m, q, IMAGES).iloc[0]
    assert (row["name"], row.cause) == (layer, cause)
    assert (row.data_min, row.data_max) == pytest.approx((low, high), rel=1e-4)
    mended = integer(m, IMAGES, **arguments(row.fix))
    assert row.share == pytest.approx(1 - noise(m, mended, IMAGES) / noise(m, q, IMAGES), abs=0.03)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("depthwise/bias", lambda b: b + 1, "bias-differs"),
        ("conv/weight", lambda w: w[::-1].copy(), "weights-differ"),
    ],
)
def test_constants_that_are_not_the_references(name, change, cause):
    m = cnn()
    assert first(m, integer(m.replace({name: change(m[name].values)}), IMAGES), IMAGES) == (
        name,
        cause,
    )


@pytest.mark.parametrize("target", ["litert", "tflm"])
def test_four_bits_and_a_fix_that_the_target_has(target):
    m = cnn()
    q = integer(m, IMAGES, overrides={"fc/weight": "int4/tensor"}, target=target)
    row = tl.diagnose(m, q, IMAGES).iloc[0]
    assert (row["name"], row.cause, row.operator) == (
        "fc/weight",
        "too-few-bits",
        "FULLY_CONNECTED",
    )
    mended = integer(m, IMAGES, target=target, **arguments(row.fix))
    assert noise(m, mended, IMAGES) < noise(m, q, IMAGES) / 5


def test_range_that_no_reader_sees():
    b = Builder()
    wide = dense(
        b, b.input("x", (1, 16)), "wide", normal(64, 16) * np.logspace(-1, 1.5, 64)[:, None]
    )
    m = b.model(b.op("LOGISTIC", [wide], "y", (1, 64)))
    q = regridded(integer(m, ROWS), "wide", -400, 400)
    row = tl.diagnose(m, q, ROWS).iloc[0]
    assert (row["name"], row.cause) == ("wide", "unused-range") and "LOGISTIC" in row.message
    assert arguments(row.fix)["ranges"]["wide"] == pytest.approx((-6.24, 6.24))


def lopsided():
    gains, b = np.r_[300, np.ones(15)], Builder()
    x = dense(b, b.input("x", (1, 16)), "first", np.eye(16))
    hidden = dense(b, x, "hidden", normal(16, 16) * gains[:, None])
    return b.model(dense(b, hidden, "y", normal(4, 16) * np.r_[0, np.ones(15)]))


@pytest.mark.parametrize(
    ("target", "activations", "wider"),
    [("litert", "int8", "int16"), ("one", "uint8", "int16"), ("onert", "uint8", None)],
)
def test_uneven_activations_are_widened_as_the_target_allows(target, activations, wider):
    m, how = lopsided(), {"target": target, "activations": activations}
    q = integer(m, ROWS, **how)
    row = tl.diagnose(m, q, ROWS).set_index("name").loc["hidden"]
    assert row.cause == "uneven-channels"
    assert arguments(row.fix) == {"overrides": {"hidden": wider, "y": wider}}
    mended = integer(m, ROWS, **how, **arguments(row.fix))
    assert 1 - noise(m, mended, ROWS) / noise(m, q, ROWS) > row.share - 0.02


def test_uneven_weights_under_one_scale():
    m = lopsided()
    row = tl.diagnose(m, m.quantize("int8/tensor"), ROWS).iloc[0]
    assert (row["name"], row.cause) == ("hidden/weight", "uneven-channels")
    assert arguments(row.fix) == {"overrides": {"hidden/weight": "int8/channel"}}


def test_rounded_weights_shift_the_mean_of_a_layer_whose_input_is_far_from_zero():
    b, weight = Builder(), normal(8, 16)
    m = b.model(dense(b, b.input("x", (1, 16)), "y", weight, -100 * weight.sum(1)))
    assert first(m, m.quantize("int8"), ROWS + 100) == ("y/weight", "shifted-mean")


def test_a_starved_branch_counts_although_the_whole_output_looks_fine():
    b = Builder()
    x = b.input("x", (1, 16))
    score = b.op("LOGISTIC", [dense(b, x, "logit", normal(4, 16))], "score", (1, 4))
    box = dense(b, x, "box", normal(4, 16) * 15, [150] * 4)
    m = b.model(b.op("CONCATENATION", [box, score], "y", (1, 8), axis=1))
    table = tl.diagnose(m, integer(m, ROWS), ROWS)
    assert table.loc[0, ["name", "cause"]].tolist() == ["score", "starved-branch"]
    assert table.attrs["sqnr"] > 30 and table.attrs["verdict"] == "ruined"


def test_an_epsilon_is_lost_in_the_variance_and_not_in_what_follows():
    b = Builder()
    x = b.input("x", (1, 16))
    power = b.op("MUL", [x, x], "power", (1, 16))
    floored = b.op("ADD", [power, b.add_constant("eps", np.float32([1e-3]))], "floored", (1, 16))
    m = b.model(dense(b, b.op("LOG", [floored], "log", (1, 16)), "y", normal(4, 16)))
    q = regridded(regridded(integer(m, ROWS), "power", 0, 20), "floored", 0, 20.001)
    row = tl.diagnose(m, q, ROWS).iloc[0]
    assert (row["name"], row.cause) == ("power", "lost-epsilon") and "0.001" in row.message


def test_a_mask_that_went_into_the_grid():
    def attention(depth):
        b = Builder()
        mask = b.add_constant("mask", np.float32([[0] * 12 + [depth] * 4]))
        masked = b.op("ADD", [b.input("x", (1, 16)), mask], "masked", (1, 16))
        return b.model(b.op("SOFTMAX", [masked], "y", (1, 16), beta=1.0))

    m = attention(-1e4)
    assert tl.diagnose(m, integer(m, ROWS), ROWS).attrs["verdict"] == "healthy"
    stretched = regridded(integer(m, ROWS), "masked", -1e4, 4)
    assert first(m, stretched, ROWS) == ("masked", "lost-mask")
    assert first(m, integer(attention(-1), ROWS), ROWS) == ("mask", "lost-mask")


def test_a_bias_that_does_not_fit():
    b = Builder()
    m = b.model(dense(b, b.input("x", (1, 16)), "y", normal(4, 16) * 1e-7, [5, -5, 3, 2]))
    editor = Editor((q := integer(m, ROWS))._graph)
    for name in ("y/weight", "y/bias"):  # what a converter gives that does not widen the scales
        index = q.info(name).id
        quant = editor.tensors[index].quant
        editor.update(index, quant=replace(quant, scale=quant.scale / 8))
    assert first(m, tl.Model(editor.finish()), ROWS) == ("y/bias", "overflow")


def test_sums_that_overflow_in_the_kernel():
    b = Builder()
    m = b.model(dense(b, b.input("x", (1, 2048)), "y", np.ones((2, 2048)), [0, 0]))
    data = np.abs(RNG.normal(1, 0.05, (4, 1, 2048))).astype(np.float32)
    editor = Editor((q := integer(m, data, activations="int16"))._graph)
    bias = editor.data(index := q.info("y/bias").id)
    narrow = type(bias).of(bias.stored(), dtype=DTYPES["int32"], quantization=bias.quantization)
    editor.store(index, narrow)
    editor.set_options(editor.nodes()[0], quantized_bias_type="int32")
    assert first(m, tl.Model(editor.finish()), data, kernels="reference") == ("y", "overflow")


@pytest.mark.parametrize(("calibrated", "fed"), [(255, 1), (1, 255)])
@pytest.mark.parametrize("input_type", [None, "float32"])
def test_wrong_preprocessing_is_the_only_row(calibrated, fed, input_type):
    m, pixels = cnn(), RNG.random(IMAGES.shape, np.float32)
    table = tl.diagnose(m, integer(m, pixels * calibrated, input_type=input_type), pixels * fed)
    assert table[["name", "kind", "cause"]].values.tolist() == [
        ["image", "input", "input-mismatch"]
    ]
    gain = float(re.search(r"x \* ([\d.]+)", table.fix[0])[1])
    assert gain == pytest.approx(calibrated / fed, rel=0.01) and table.share[0] > 0.9


def test_a_wrong_range_on_the_input_alone_is_not_put_down_to_the_data():
    m = cnn()
    assert first(m, integer(m, IMAGES, ranges={"image": (-200, 200)}), IMAGES) == (
        "image",
        "coarse-range",
    )


def test_a_hybrid_kernel_rounds_its_input():
    m, data = lopsided(), ROWS
    assert first(m, m.quantize(activations="dynamic"), data) == ("y", "too-few-bits")


def test_an_operator_with_other_options():
    editor = Editor((m := cnn())._graph)
    editor.set_options(editor.nodes()[1], fused_activation_function="RELU_N1_TO_1")
    assert first(m, integer(tl.Model(editor.finish()), IMAGES), IMAGES) == (
        "depthwise",
        "graph-differs",
    )


@pytest.mark.parametrize(
    ("model", "state", "name"), [(passed_state, STATE, "state_out"), (variable_state, None, "new")]
)
def test_both_ends_of_a_state_are_one_row(model, state, name):
    m, frames = model(), tl.stream(FRAMES[:16], state=state)
    row = tl.diagnose(m, integer(m, frames, ranges={name: (0, 900)}), frames).iloc[0]
    assert (row["name"], row.cause) == (name, "coarse-range")
    assert row.share > 0.95 and "tl.stream" in row.fix


def test_rounded_activations_shift_the_mean_of_channels_that_hardly_vary():
    b, centres = Builder(), np.float32((np.arange(16) * 16 + 0.4) / 255)
    m = b.model(dense(b, b.input("x", (1, 16)), "y", np.ones((1, 16)), [0.01 - centres.sum()]))
    data = centres + ROWS * np.float32(1e-5)
    q = integer(m, data, ranges={"x": (0, 1), "y": (-0.05, 0.05)})
    row = tl.diagnose(m, q, data).iloc[0]
    assert (row["name"], row.cause) == ("x", "shifted-mean")
    assert float(re.search(r"moves by (\S+),", row.message)[1]) == pytest.approx(-0.4 / 255, 0.02)


def test_a_kernel_that_ignores_a_scale():
    b = Builder()
    pool = {"filter_width": 2, "filter_height": 2, "stride_w": 2, "stride_h": 2}
    m = b.model(b.op("MAX_POOL_2D", [b.input("x", (1, 8, 8, 3))], "y", (1, 4, 4, 3), **pool))
    q = regridded(integer(m, IMAGES), "y", -8, 8)
    assert first(m, q, IMAGES, kernels="reference") == ("y", "kernel-arithmetic")


def test_an_embedding_is_not_excused_by_its_largest_element():
    b = Builder()
    x = b.input("x", (1, 16))
    m = b.model(
        b.op("ADD", [x, b.add_constant("lead", np.float32([[6] + [0] * 15]))], "y", (1, 16))
    )
    found = tl.diagnose(m, integer(m, ROWS, ranges={"x": (-0.2, 0.2)}), ROWS).attrs
    assert 0 < found["sqnr"] < 10 and found["verdict"] == "ruined"


def test_an_integer_reference_is_not_taken_for_another_function():
    m = cnn()
    table = tl.diagnose(integer(m, IMAGES), integer(m, IMAGES, activations="int16"), IMAGES)
    assert "dequantize()" in table.fix[0] and "rounds its activations too" in table.message[0]


def test_a_fix_for_a_variable_widens_its_layers_and_can_be_carried_out():
    m, loud = variable_state(), np.float32([100] + [1] * 7)
    m, frames = m.replace({"w": m["w"].values / loud}), tl.stream(FRAMES[:16] * loud)
    q = integer(m, frames)
    fix = arguments(tl.diagnose(m, q, frames).set_index("name").fix["new"])
    _, before, after = tl.evaluate([m, q, integer(m, frames, **fix)], frames).sqnr
    assert set(fix["overrides"].values()) == {"int16"} and after > before + 10


def test_a_model_with_rotated_norms_is_not_accused_of_wrong_weights():
    m = block(litert_torch, loud=100, count=1)
    data = samples_for(m, 4)
    q = integer(rewritten(m, "rotate norms")[0], data, target="litert")
    table = tl.diagnose(m, q, data)
    assert table.attrs["sqnr"] == pytest.approx(-10 * np.log10(noise(m, q, data)), abs=0.5)
    assert not {"weights-differ", "bias-differs"} & set(table.cause)
    assert not table.message.str.contains("do not compute the same").any()
    assert "allow='int16'" in table.fix[0]


def test_class_numbers_are_judged_by_their_scores():
    b = Builder()
    scores = dense(b, b.input("x", (1, 16)), "h", normal(10, 16))
    picked = b.op("ARG_MAX", [scores, b.ints("axis", 1)], "y", (1,), "int32", output_type="int32")
    m, cut = b.model(picked), b.model(scores)
    found = tl.diagnose(m, integer(m, ROWS), ROWS).attrs
    assert found["verdict"] == "healthy" and "class is picked" in found["summary"]
    assert found["sqnr"] == pytest.approx(
        -10 * np.log10(noise(cut, integer(cut, ROWS), ROWS)), 0.02
    )
    with pytest.warns(tl.TensorlabWarning, match="'h' of model has collapsed"):
        integer(m, ROWS, ranges={"h": (-4000, 4000)})
