import json
import shutil
import subprocess
import warnings
from dataclasses import replace
from fractions import Fraction
from importlib.util import find_spec
from itertools import pairwise
from math import floor

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.editing import operator
from tensorlab._core.fixed_point import rescale
from tests import corpus
from tests.analysis.vectors.zoo import ZOO, zoo
from tests.builders import Builder, cnn

pytestmark = pytest.mark.filterwarnings("ignore:no vectors were written", "ignore:.*model larger")
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
MICRO = pytest.param(
    "tflm", marks=pytest.mark.skipif(not find_spec("tflite_micro"), reason="no TFLite Micro")
)
KERNELS = {"litert": "reference", "tflm": "tflm"}
REAL = [f"public/tflite/{name}.tflite" for name in ("kws_int8", "resnet8_int8", "vww_int8")]
REAL += [f"public/circle/kernels/{name}.circle" for name in ("depthwiseconv2d_int8", "s8_conv_2d")]
IMAGES = np.random.default_rng(0).normal(size=(4, 1, 8, 8, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def net():
    return cnn().quantize(activations="int8", data=list(IMAGES))


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def check(folder):
    build = "cc -std=c99 -Wall -Wextra -pedantic -Werror -fsanitize=undefined *.c -o check"
    subprocess.run(build, shell=True, cwd=folder, check=True)
    return subprocess.run([folder / "check"], capture_output=True, text=True)


def assert_equal_to_runtime(model, sample, folder, target):
    table = model.dump_vectors(folder, sample, format="npz", target=target)
    trace = model.run(sample, keep="all", kernels=KERNELS[target])
    for layer in manifest(folder)["layers"]:
        expected = trace[layer["arrays"]["output"]["id"]].values
        assert np.load(folder / layer["file"])["output"].tobytes() == expected.tobytes()
    return table


def test_the_rounding_rules_agree_with_exact_fractions():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.integers(-(2**20), 2**20, 500), np.arange(-64, 64)])
    multiplier = np.concatenate([rng.integers(2**30, 2**31, 500), np.full(128, 2**30)])
    shift = rng.integers(-12, 3, x.size)

    def up(value):
        return floor(value + Fraction(1, 2))

    once, twice = [], []
    for a, m, s in zip(x.tolist(), multiplier.tolist(), shift.tolist(), strict=True):
        once.append(up(a * m * Fraction(2) ** (s - 31)))
        high = up(Fraction(a * m * 2 ** max(s, 0), 2**31))
        twice.append(int(np.sign(high)) * up(Fraction(abs(high), 2 ** max(-s, 0))))
    assert rescale(x, multiplier, shift, "single").tolist() == once
    assert rescale(x, multiplier, shift, "double").tolist() == twice != once


@needs_cc
@pytest.mark.parametrize("target", ["litert", MICRO])
@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_every_kernel_equals_the_runtime_in_numpy_and_in_c(tmp_path, activations, target):
    skipped = {"elu", "relu_0_to_1", *(() if target == "litert" else ("gelu", "relu_n1_to_1"))}
    names = [name for name in ZOO if name not in skipped]
    model, sample = zoo(names, activations, target)
    table = assert_equal_to_runtime(model, sample, tmp_path / "npz", target)
    assert set(table.type[table.file == ""]) <= {"RESHAPE", "MAXIMUM", "MINIMUM"}
    assert set(table.name) >= set(names)
    dense = table.set_index("name").loc["dense"]
    usual = "double" if activations == "int8" else "short"
    assert dense.rounding == ("float" if target == "litert" else usual)
    assert bool(dense.note) == (dense.rounding != "double")
    model.dump_vectors(tmp_path / "c", sample)
    assert check(tmp_path / "c").returncode == 0


@pytest.mark.parametrize("target", ["litert", MICRO])
def test_int4_weights_and_rarer_activations(tmp_path, target):
    names = ["conv", "depthwise", "dense", "elu", "relu_0_to_1"]
    model, sample = zoo(names, "int8", target, scheme="int4/tensor")
    assert all(assert_equal_to_runtime(model, sample, tmp_path, target).file)


@pytest.mark.parametrize("type", ["ADD", "SUB"])
def test_an_int16_sum_that_only_shifts_is_alike_in_both_builds(tmp_path, type):
    b = Builder()
    sample = [b.rng.uniform(-1, 1, (1, 256)).astype(np.float32) for _ in "ab"]
    model = b.model(b.op(type, [b.input(name, (1, 256)) for name in "ab"], "y", (1, 256)))
    steps = {"a": 2**-12, "b": 2**-15, "y": 2**-12}
    ranges = {name: (-32767 * step, 32767 * step) for name, step in steps.items()}
    graph = model.quantize(activations="int16", ranges=ranges)._graph
    (subgraph,) = graph.subgraphs
    shifting = replace(subgraph, operators=(operator(type, [0, 1], [2], pot_scale_int16=True),))
    model = tl.Model(graph.with_subgraph(0, shifting))
    (file,) = assert_equal_to_runtime(model, sample, tmp_path / "double", "litert").file
    model.dump_vectors(tmp_path / "single", sample, format="npz", rounding="single")
    once, twice = (np.load(tmp_path / rounding / file) for rounding in ("single", "double"))
    assert twice["left_shift"] == 0 and (once["output"] == twice["output"]).all()


@pytest.mark.parametrize("target", ["litert", MICRO])
@pytest.mark.parametrize("path", corpus.files(*REAL))
def test_real_models_equal_the_runtime(tmp_path, path, target):
    model = tl.open(path)
    sample = np.random.default_rng(0).integers(-128, 128, model.inputs[0].shape, np.int8)
    table = assert_equal_to_runtime(model, sample, tmp_path, target)
    assert set(table.type[table.file == ""]) <= {"RESHAPE"}


@needs_cc
def test_single_rounding_feeds_each_layer_from_the_last(tmp_path):
    inputs, _ = tl.sample_data()
    model = tl.sample().quantize(activations="int8", data=inputs[:8], target="litert")
    for rounding in ("single", "double"):
        model.dump_vectors(tmp_path / rounding, inputs[:1], format="npz", rounding=rounding)
    layers = manifest(tmp_path / "single")["layers"]
    once, twice = (
        [np.load(tmp_path / r / x["file"]) for x in layers] for r in ("single", "double")
    )
    assert np.abs(once[0]["output"].astype(int) - twice[0]["output"]).max() == 1
    for before, after in pairwise(once):
        assert before["output"].tobytes() == after["input"].tobytes()
    model.dump_vectors(tmp_path / "c", inputs[:1], rounding="single")
    assert check(tmp_path / "c").returncode == 0


@needs_cc
def test_the_checker_computes_and_takes_any_name(tmp_path):
    b, name = Builder(), 'a */ "??/ \\\n#error é %s'
    operands = [b.input("x", (1, 4)), b.weight("w", 2, 4), b.weight("b", 2)]
    sample = np.float32([[1, -2, 3, 0.5]])
    model = b.model(b.op("FULLY_CONNECTED", operands, name, (1, 2)))
    (file,) = model.quantize(activations="int8", data=[sample]).dump_vectors(tmp_path, sample).file
    assert check(tmp_path).stdout == "1 of 1 layers match\n"
    header = tmp_path / file
    header.write_text(header.read_text().replace("_weight[8] = {\n  ", "_weight[8] = {\n  1 ^ "))
    failed = check(tmp_path)
    assert failed.returncode == 1 and "accumulator[0]" in failed.stdout


@pytest.mark.parametrize(("activations", "target"), [("int8", "litert"), ("uint8", "one")])
def test_accumulators_are_the_plain_sums(activations, target):
    model = cnn().quantize(activations=activations, data=list(IMAGES), target=target)
    trace = model.run(IMAGES[0], keep="all")

    def centred(array):
        return (array.astype(np.int64) - array.zero_point).values

    x = np.pad(centred(trace["image"]), [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))
    sums = np.einsum("nhwiyx,oyxi->nhwo", windows, centred(model["conv/weight"]))
    found = trace.accumulator("conv")
    assert found.dims == ("N", "H", "W", "C") and found.dtype == np.int32
    np.testing.assert_array_equal(found, sums + model["conv/bias"].values)
    step = float(trace["conv"].scale)
    np.testing.assert_allclose(found.tl.real().clip(0), trace["conv"].tl.real(), atol=step)
    assert model.run(IMAGES[0]).accumulator("conv").identical(found)


def test_only_integer_sums_have_accumulators(net):
    with pytest.raises(tl.UnsupportedError, match=r"'flat' .* has no accumulator.*RESHAPE"):
        net.run(IMAGES[0]).accumulator("flat")
    with pytest.raises(tl.UnsupportedError, match="float32 values"):
        cnn().run(IMAGES[0]).accumulator("conv")
    with pytest.raises(tl.ArgumentError, match="no operator writes"):
        net.run(IMAGES[0]).accumulator("image")


@pytest.mark.skipif(not shutil.which("iverilog"), reason="no Icarus Verilog")
def test_verilog_reads_packed_and_blocked_words(net, tmp_path):
    options = {"format": "hex", "word_bits": 64, "layout": "nChw16c"}
    net.dump_vectors(tmp_path, IMAGES[0], operators=[0], **options)
    output = manifest(tmp_path)["layers"][0]["arrays"]["output"]
    (tmp_path / "bench.v").write_text(f"""
        module bench;
          reg [63:0] words [0:{output["words"] - 1}];
          integer i;
          initial begin
            $readmemh("{output["file"]}", words);
            for (i = 0; i < {8 * output["words"]}; i = i + 1)
              $display("%0d", $signed(words[i / 8][8 * (i % 8) +: 8]));
          end
        endmodule""")
    shown = subprocess.check_output("iverilog bench.v && vvp a.out", shell=True, cwd=tmp_path)
    codes = net.run(IMAGES[0], keep="conv", kernels="reference")["conv"].values
    expected = np.pad(codes, [(0, 0)] * 3 + [(0, 8)])
    assert list(map(int, shown.split())) == expected.ravel().tolist()


def test_operators_are_chosen_and_the_rest_are_named(net, tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table = net.dump_vectors(tmp_path, IMAGES[0], operators=["logits", "RESHAPE", 0])
    assert table.operator.tolist() == [0, 2, 3] and "1 RESHAPE" in str(caught[0].message)
    assert [(x["operator"], x["type"]) for x in manifest(tmp_path)["left_out"]] == [(2, "RESHAPE")]
    padding = {k: v for k, v in manifest(tmp_path)["layers"][0]["parameters"].items() if "pad" in k}
    assert padding == dict.fromkeys(["pad_top", "pad_bottom", "pad_left", "pad_right"], 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"operators": 9}, "numbered from 0 to 3"),
        ({"operators": "CONV2D"}, "CONV_2D"),
        ({"operators": "flat"}, "no vectors for operator 2"),
        ({"operators": []}, "empty"),
        ({"rounding": "twice"}, "double"),
        ({"format": "bin"}, "hex"),
        ({"word_bits": 32}, "format='hex'"),
        ({"format": "hex", "word_bits": 12}, "power of two"),
    ],
)
def test_a_bad_request_writes_nothing(net, tmp_path, options, message):
    with pytest.raises(tl.TensorlabError, match=message):
        net.dump_vectors(tmp_path / "golden", IMAGES[0], **options)
    assert not list(tmp_path.iterdir())


def test_a_float_model_is_told_to_be_quantized(tmp_path):
    with pytest.raises(tl.UnsupportedError, match="quantize"):
        cnn().dump_vectors(tmp_path, IMAGES[0])


def test_a_dumped_trace_says_how_its_layers_round(net, tmp_path):
    net.run(IMAGES[0], keep="all", kernels="reference").dump(tmp_path)
    assert [x["rounding"] for x in manifest(tmp_path)["layers"]] == ["double", "double", "float"]
    assert set(manifest(tmp_path)["rounding_rules"]) == {"double", "float"}
